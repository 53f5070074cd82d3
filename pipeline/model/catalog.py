"""The registry at one revision, laid out as arrays for the kernels."""

from dataclasses import dataclass

import numpy as np

from ..native.kernel import Array
from .experiment import Experiment
from .registry import Registry

CONVERSION, COUNT, SUM, REWARD = range(4)  # the measures; under a policy a conversion earns its value as a REWARD
NO_GOAL = -1
_MEASURES = {"conversion": CONVERSION, "count": COUNT, "sum": SUM}

EXPERIMENT = np.dtype(
    [
        *((name, "i8") for name in ("window_ms", "censor_ms", "remember_ms", "features", "segments")),
        ("extras", "i8"),  # words that each enrolment needs: one a segment, two a feature, and three if it forgets
        *((name, "i8") for name in ("first_metric", "end_metric")),  # codes; the first is the primary one's
        *((name, "?") for name in ("live", "anonymous", "has_policy")),
        ("forgets", "?"),  # whether a unit that stays away for `remember` is enrolled anew
    ],
    align=True,
)
ARM = np.dtype([("experiment", "i4"), ("index", "i4"), ("rank", "i4")])  # `rank` orders an experiment's arms by name
METRIC = np.dtype(
    [
        *((name, "i4") for name in ("experiment", "index", "goal", "minus", "measure")),
        ("cap", "f8"),
        ("takes_zero", "?"),  # whether any number is a response, as it is for a policy
        *((name, "?") for name in ("tallies_goal", "tallies_minus")),  # a goal's first reader does
    ],
    align=True,
)


@dataclass(frozen=True)
class Catalog:
    revision: int
    experiments: Array  # by id
    arms: Array  # by code
    metrics: Array  # by code
    experiment_ids: dict[str, int]
    arm_codes: dict[tuple[int, str], int]  # by experiment id and name
    goal_ids: dict[str, int]  # "" stands for none
    segment_fields: list[tuple[str, ...]]  # by experiment id
    sole: int | None  # the id that an allocation has if it names no experiment, while there is only one name

    @classmethod
    def of(cls, registry: Registry) -> "Catalog":
        entries = registry.by_id
        experiments, arms = np.zeros(len(entries), EXPERIMENT), np.zeros(registry.arm_count, ARM)
        arm_codes: dict[tuple[int, str], int] = {}
        goal_ids: dict[str, int] = {}
        metrics: list[tuple[object, ...]] = []
        for entry in entries:
            settings, first_metric = entry.experiment, len(metrics)
            metrics += _metrics(entry.id, settings, goal_ids)
            segments, forgets = len(settings.segments), settings.remember is not None
            extras = segments + 2 * settings.features + 3 * forgets
            experiments[entry.id] = (
                *(settings.window_ms, settings.censor_ms, settings.remember_ms),
                *(settings.features, segments, extras, first_metric, len(metrics)),
                *(entry.state != "stopped", settings.anonymous, settings.contextual, forgets),
            )
            for rank, (name, index) in enumerate(sorted((name, i) for i, name in enumerate(settings.arm_names))):
                arms[entry.arm_codes[index]] = entry.id, index, rank
                arm_codes[entry.id, name] = entry.arm_codes[index]
        return cls(
            *(registry.revision, experiments, arms, np.array(metrics, METRIC)),
            {name: entry.id for name, entry in registry.entries.items()},
            *(arm_codes, goal_ids, [tuple(entry.experiment.segments) for entry in entries]),
            entries[-1].id if len(registry.entries) == 1 else None,
        )

    @property
    def reads(self) -> Array:
        """(experiments, goals): whether any of the experiment's metrics has that goal, or is less by it."""
        reads = np.zeros((len(self.experiments), len(self.goal_ids) + 1), bool)  # the last column takes NO_GOAL
        for role in ("goal", "minus"):
            reads[self.metrics["experiment"], self.metrics[role]] = True
        return reads[:, :-1]


def _metrics(id: int, experiment: Experiment, goal_ids: dict[str, int]) -> list[tuple[object, ...]]:
    rows: list[tuple[object, ...]] = []
    read = set()
    for index, metric in enumerate(experiment.all_metrics):
        goal = goal_ids.setdefault(metric.goal or "", len(goal_ids))
        minus = NO_GOAL if metric.minus is None else goal_ids.setdefault(metric.minus, len(goal_ids))
        rewarded = index == 0 and experiment.contextual
        measure = REWARD if rewarded and metric.measure == "conversion" else _MEASURES[metric.measure]
        rows.append(
            (id, index, goal, minus, measure, metric.cap or np.inf, rewarded, goal not in read, minus not in read)
        )
        read |= {goal, minus}
    return rows
