"""What a decision rests on beside the primary metric's first responses: refunds, repeat orders and guardrails' events.

They often come from systems of their own, so they can stop, or lag past the censoring window, while orders look sound.
"""

from typing import NamedTuple

import numpy as np

from ...agents.arrays import TINY, add_cells, with_arms
from ...agents.decisions.comparison import TOTAL
from ...agents.decisions.evidence import PairEvidence
from ...agents.state import State
from ..model.experiment import Experiment
from ..model.sums import Cells
from ..native.kernel import Array
from .feeds import SURELY_MISSED
from .steering import active_arms, control_of
from .strata import strata_of
from .tables import Tables

FIRSTS, REFUNDS = range(2)
_CHANCE = 1e-6  # that a steady feed is silent for so long
_BEYOND_CHANCE = 3.0  # standard errors
_CAUTION = 2  # times the late responses seen: the younger units' are still to come


class Silence(NamedTuple):
    goal: str | None
    arm: int | None  # None for all arms
    silent_ms: int
    due: float


class SideFeeds(State):
    counts: Array  # (2, metrics, arms): first responses, and refunds; timely or late
    newest: Array  # the same: the window of the last
    late: Array  # (2, metrics, arms, arms): what came late and its variance, weighted as the pairs' sums are

    @classmethod
    def start(cls, metrics: int) -> "SideFeeds":
        return cls(np.zeros((2, metrics, 0)), np.zeros((2, metrics, 0)), np.zeros((2, metrics, 0, 0)))

    def add_arms(self, arms: int) -> None:
        self.counts, self.newest = with_arms(self.counts, arms), with_arms(self.newest, arms)
        self.late = with_arms(self.late, arms, axes=2)

    def observe(self, tables: Tables, experiment: Experiment, evidence: PairEvidence) -> None:
        if experiment.metrics and (cells := tables.get("responses")):
            self._hear(FIRSTS, cells, "units")
            once = np.array([False, *(metric.measure == "conversion" for metric in experiment.all_metrics[1:])])
            if cells := cells[once[cells.keys["metric"]] & (cells.keys["late"] != 0)]:
                self._add_late(cells, cells.totals["units"], cells.totals["units"], experiment, evidence)
        for cells in filter(None, map(tables.get, ("flows", "late_flows"))):
            self._hear(REFUNDS, cells[cells.keys["negative"] != 0], "responses")
        if cells := tables.get("late_flows"):
            amount = np.where(cells.keys["negative"], -1, 1) * cells.totals["amount"]
            self._add_late(cells, amount, cells.totals["squared"], experiment, evidence)

    def stopped(
        self, experiment: Experiment, evidence: PairEvidence, first_window: int, until_ms: int, excused_ms: float
    ) -> Silence | None:
        """A feed that the decision rests on, and that is silent though the primary one goes on to `until_ms`."""
        active, strata = np.flatnonzero(active_arms(experiment)), strata_of(experiment)
        for kind, index, goal in _deciding_feeds(experiment):
            counts, heard_ms = self.counts[kind, index], (self.newest[kind, index] + 1) * experiment.window_ms
            silent = active[(counts[active] > 0) & (until_ms - heard_ms[active] > excused_ms)]
            for arms in [silent] * (len(silent) == len(active)) + list(silent[:, None]):
                count, from_ms = counts[arms].sum(), heard_ms[arms].max()
                before = evidence.between(0, strata.at(from_ms))[0, arms].sum()
                since = evidence.between(strata.at(from_ms), strata.at(until_ms))[0, arms].sum()
                # By time as well as by units, as those of an arm that was just ramped up are too young for refunds.
                by_time = (until_ms - from_ms) / max(from_ms - first_window * experiment.window_ms, 1)
                ratio = min(since / max(before, 1), by_time)
                if count * ratio >= SURELY_MISSED and (1 + ratio) ** -count < _CHANCE:
                    return Silence(
                        goal, int(arms[0]) if len(arms) == 1 else None, int(until_ms - from_ms), count * ratio
                    )
        return None

    def overturned(
        self, experiment: Experiment, evidence: PairEvidence, arm: int, wins: bool
    ) -> tuple[int, int] | None:
        """A metric and a rival, against which late responses undo the arm's win, or take it outside a guardrail."""
        if not self.late.any():
            return None
        timely, arms = evidence.pairs()[TOTAL], np.arange(self.late.shape[-1])
        for index, metric in enumerate(experiment.all_metrics):
            if metric.guardrail is None and not (index == 0 and wins):
                continue
            rivals = active_arms(experiment) if index == 0 else arms == control_of(experiment)
            sign = -1 if metric.better == "lower" else 1
            ratio = 1 - sign * (metric.guardrail or 0)
            late, variance = self.late[:, index]
            room, late_room = (sign * (sums[arm] - ratio * sums[:, arm]) for sums in (timely[index], late))
            error = np.sqrt(np.abs(variance[arm] + ratio**2 * variance[:, arm]))
            undone = (room > 0) & (room + _CAUTION * late_room < 0) & (late_room < -_BEYOND_CHANCE * error)
            if (undone := undone & rivals & (arms != arm)).any():
                return index, int(undone.argmax())
        return None

    def _hear(self, kind: int, cells: Cells, count: str) -> None:
        place = cells.keys["metric"], cells.keys["arm"]
        add_cells(self.counts[kind], place, cells.totals[count])
        np.maximum.at(self.newest[kind], place, cells.keys["arrival"].astype(float))

    def _add_late(
        self, cells: Cells, amount: Array, squared: Array, experiment: Experiment, evidence: PairEvidence
    ) -> None:
        if not len(evidence.units):
            return
        strata, place = strata_of(experiment), (cells.keys["metric"], cells.keys["arm"])
        stratum, which = np.unique(strata.of(cells.keys["window"], cells.keys["slice"]), return_inverse=True)
        split = np.maximum(evidence.units_around(stratum, stratum), 0)[which]
        weight = split / (split + split[np.arange(len(cells)), cells.keys["arm"]][:, None] + TINY)
        add_cells(self.late[0], place, amount[:, None] * weight)
        add_cells(self.late[1], place, squared[:, None] * weight**2)


def _deciding_feeds(experiment: Experiment) -> list[tuple[int, int, str | None]]:
    """Each one's kind, metric and goal."""
    feeds = []
    for index, metric in enumerate(experiment.all_metrics):
        if metric.guardrail is not None:
            feeds.append((FIRSTS, index, metric.goal))
        if metric.minus and (index == 0 or metric.guardrail is not None):
            feeds.append((REFUNDS, index, metric.minus))
    return feeds
