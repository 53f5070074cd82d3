"""How long an experiment will take and what it will cost, by running the product's own loop on counts."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from math import ceil, floor, log

import numpy as np
from msgspec import Struct
from scipy.special import ndtr, ndtri

from ..agents.arrays import Floats
from ..pipeline.model.clock import UNIT_MS
from ..pipeline.model.errors import LagwiseError
from ..pipeline.model.experiment import Experiment
from .baselines import start_method
from .method import Settings
from .studies.trials import play_truth
from .worlds import World

MOST_ARMS = 30
DAY_MS = UNIT_MS["d"]

_STEPS, _MOST_STEPS = 30, 200  # of the simulation: until a fixed-horizon test would end, and in all
_THREADS = 2  # drawing the responses takes half of the time, and frees the interpreter
_SLOWEST = 0.9  # the share of runs that is followed to a decision
_ARM_RUNS = 1600  # runs times arms. With two arms a median is then known to about 3%
_USUAL_STEP = 0.1  # about how far one update may move a weight, where `max_step` is not set
_LEAST_UNITS = 10  # for each arm in one step, as the verdict needs


class Baseline(Struct):
    """What is known before the launch, of the primary metric inside the censoring window."""

    units_a_day: float
    rate: float  # the share of units that respond
    mean: float
    variance: float  # of one unit's outcome
    median_delay_ms: float
    caught: float  # the share of responses that comes inside the window


class Forecast(Struct):
    """One way to split the traffic. Figures are medians over runs, and None where the runs were not followed so far."""

    budget: float | None  # None for an even split
    days: float | None  # until a decision
    days_at_worst: float | None  # for nine runs in ten
    lost: float  # until the decision, or for as long as the runs were followed
    ships_best: float  # the share of decisions that ship the better arm. Most others are ties
    followed_days: float
    curve: dict[str, list[float]]  # by `days`: the share `decided`, and what is `lost`


def fixed_horizon_days(experiment: Experiment, baseline: Baseline, lift: float) -> float:
    """The traffic for one look at the end: 80% power at a two-sided 5%, shared among the comparisons with a control."""
    arms, both = len(experiment.arms), 2 + (lift if experiment.better == "higher" else -lift)
    z = ndtri(1 - 0.025 / (arms - 1)) + ndtri(0.8)
    return float(arms * both * baseline.variance * (z / (lift * baseline.mean)) ** 2 / baseline.units_a_day)


def forecast(experiment: Experiment, baseline: Baseline, lift: float, budgets: Sequence[float]) -> list[Forecast]:
    """An even split's and then each budget's, where one arm is better by `lift` and the others equal the control."""
    with ThreadPoolExecutor(_THREADS) as threads:
        return list(threads.map(_Simulation(experiment, baseline, lift).run, (None, *budgets)))


def _as_sampled(baseline: Baseline, responses: float) -> tuple[float, float]:
    """The squared mean over the variance, and the skew of amounts, that an arm with so many responses usually shows.

    Much of a heavy tail lies beyond the largest amount in a sample. Amounts are taken to be log-normal.
    """
    sigma = max(log(baseline.rate * (1 + baseline.variance / baseline.mean**2)), 0) ** 0.5
    largest, power = -ndtri(log(2) / max(responses, 100)), np.arange(1, 4)  # the median of the largest normal score
    first, second, third = np.exp((power * sigma) ** 2 / 2) * ndtr(largest - power * sigma) / ndtr(largest)
    return float(1 / max(second / first**2 / baseline.rate - 1, 1e-9)), float(third * first / second**2)


class _Simulation:
    def __init__(self, experiment: Experiment, baseline: Baseline, lift: float) -> None:
        self._experiment, arms = experiment, len(experiment.arms)
        # Any measure is stood in for by conversions that carry as much information a day.
        lower = experiment.better == "lower"
        ratio = 1 / (1 - lift) if lower else 1 + lift
        responses = fixed_horizon_days(experiment, baseline, lift) * baseline.units_a_day * baseline.rate / arms
        odds, skew = _as_sampled(baseline, responses)
        rate = baseline.mean if experiment.measure == "conversion" else min(odds / (1 + odds), 0.2 / ratio)
        units_a_day = baseline.units_a_day * odds * (1 - rate) / rate
        self._worth = abs(baseline.mean) * baseline.units_a_day / (rate * units_a_day)  # of each such conversion
        responders = baseline.rate * baseline.units_a_day / (rate * units_a_day)
        self._moments = None if experiment.measure == "conversion" else (responders, 1, 1, skew, 1)
        rate *= 1 - lift if lower else 1
        if rate * ratio > 1:
            raise LagwiseError(f"a rate of {rate:.1%} cannot rise by {lift:.0%}")

        span_ms = fixed_horizon_days(experiment, baseline, lift) * DAY_MS + experiment.censor_ms
        step_ms = max(span_ms / _STEPS, _LEAST_UNITS * arms * DAY_MS / units_a_day)
        self._updates = max(round(step_ms / experiment.window_ms), 1)  # that one step stands for
        self._step_days = self._updates * experiment.window_ms / DAY_MS
        if not (units := round(units_a_day * self._step_days)) <= 1e9:
            raise LagwiseError("that would take billions of units; plan for a larger lift, or a shorter window")

        censor, median = (ms / DAY_MS / self._step_days for ms in (experiment.censor_ms, baseline.median_delay_ms))
        caught = max(min(baseline.caught, 0.999), rate * ratio, 0.55)
        median = min(max(median, censor * 1e-6), censor * 0.9)
        self._world = World(
            name="plan",
            arms=arms,
            rates=[rate / caught] * (arms - 1) + [rate * ratio / caught],
            delays=[f"lognormal:{median},{log(censor / median) / ndtri(min(caught, 0.999))}"],
            units=max(units, 1),
            updates=_MOST_STEPS,
            censor=censor,
        )

    def run(self, budget: float | None) -> Forecast:
        experiment, world, rng = self._experiment, self._world, np.random.default_rng(0)
        arms = len(experiment.arms)
        trials = _ARM_RUNS // arms
        pace = experiment.max_step or (_USUAL_STEP if self._updates > 1 else None)
        settings = Settings(
            "even" if budget is None else experiment.method,
            floor=experiment.least_weight,
            max_step=pace and min(pace * self._updates, 1),
            budget=budget or 0,
            censor_windows=world.censor,
            judged=True,
            margin=experiment.margin,
            moments=self._moments,
        )
        method = start_method(settings, arms, trials)
        ends, right, regrets = np.full(trials, np.inf), np.zeros(trials, bool), [np.zeros(trials)]
        for step in play_truth(world.draw(rng, (trials,)), method, rng):
            regrets.append(regrets[-1] + step.regret * self._worth)
            new = method.decided & np.isinf(ends)
            ends[new], right[new] = self._decided_at(step.window + 1), method.verdict.best[new, -1]
            if np.isfinite(ends).mean() > _SLOWEST:
                break
        return self._summary(budget, ends, right, np.array(regrets))

    def _decided_at(self, now: int) -> float:
        """In steps. The real experiment looks more often: on average it has seen enough half way through the last."""
        censor = self._world.censor
        return ceil((floor(now - censor) + censor - 0.5) * self._updates + 0.5 - 1e-9) / self._updates

    def _summary(self, budget: float | None, ends: Floats, right: Floats, regrets: Floats) -> Forecast:
        """`regrets` is (steps + 1, trials), and cumulative."""
        steps = np.arange(len(regrets))
        lost = np.median(
            [np.interp(np.minimum(steps, end), steps, own) for end, own in zip(ends, regrets.T, strict=True)], 0
        )
        days, at_worst = (
            float(end * self._step_days) if np.isfinite(end) else None
            for end in np.sort(ends)[[len(ends) // 2, ceil(_SLOWEST * len(ends)) - 1]]
        )
        curve = {"days": steps * self._step_days, "decided": (ends <= steps[:, None]).mean(1), "lost": lost}
        ships_best = float(right.sum() / max(np.isfinite(ends).sum(), 1))
        lists = {key: values.tolist() for key, values in curve.items()}
        return Forecast(budget, days, at_worst, float(lost[-1]), ships_best, lists["days"][-1], lists)
