"""Turns one experiment's joined log into a recommended censoring window, and the cost of each other choice."""

from functools import cached_property
from math import ceil, floor, isfinite, log10

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from ...agents.arrays import Flags, Floats, Ints
from ...agents.censoring import Bounds, DelayCurve, discounted, fewest_responses, followed_for
from ...pipeline.model.clock import UNIT_MS, format_duration
from ...pipeline.model.experiment import Experiment
from ...pipeline.model.metric import Metric

RATES = (0.5, 0.7, 0.8, 0.9, 0.95, 0.99)


class Responses(Struct):
    """Each array has an entry for every response that counts: for a conversion, a unit's first."""

    unit: Ints
    arm: Ints
    age_ms: Floats  # of its allocation
    delay_ms: Floats
    reward: Floats  # what it adds to its unit's outcome
    first: Flags


class JoinedLog(Struct, dict=True):
    """One metric's. Each array has an entry for every counted allocation."""

    experiment: Experiment
    metric: Metric
    arm: Ints  # its index in the experiment
    age_ms: Floats  # when the responses end
    responses: Responses
    bytes_per_unit: float  # that the join took for them

    @cached_property
    def units_per_ms(self) -> float:
        """The middle 80% of the allocations set the pace, so that strays do not."""
        span_ms = np.ptp(np.quantile(self.age_ms, (0.1, 0.9))) / 0.8
        return float(len(self.arm) / max(span_ms, self.experiment.window_ms))


class Window(Struct):
    """A quantile of the delays and its 95% interval. `high_ms` is None when the log cannot bound it."""

    window_ms: float
    low_ms: float
    high_ms: float | None


class Group(Struct):
    """An arm, or all the arms that have too few responses to stand alone."""

    arms: list[str]
    allocations: int
    responses: int
    reward: float  # a unit's, once its response has had time to come
    rate: float  # the share of its responses to catch, after any discount
    window: Window


class Choice(Struct):
    rate: float
    window: Window
    censor_after: str | None  # the window, rounded up; None, like the costs below, if the log is too short
    first_verdict_ms: int | None = None
    pending_units: int | None = None
    memory_bytes: int | None = None
    least_memory_bytes: int | None = None  # with `remember` no longer than the window


class Advice(Struct):
    rate: float
    censor_after: str | None
    too_short: str | None  # why there is no recommendation, as a sentence
    window: Window | None
    followed_ms: float  # the longest delay that the log can show
    groups: list[Group] = []
    left_out: list[str] = []  # arms with too few responses, even taken together
    choices: list[Choice] = []


def advise(log: JoinedLog, rate: float, discount: bool) -> tuple[Advice, list[DelayCurve]]:
    """Also gives each group's curve."""
    came = log.responses
    responses, needed = np.bincount(came.arm, minlength=len(log.experiment.arms)), fewest_responses(rate)
    followed_ms = followed_for(log.age_ms) if len(log.age_ms) else 0.0
    if responses.sum() < needed:
        reason = (
            f"Catching {rate * 100:g}% takes a log of at least {needed:,} responses, and it has {responses.sum():,}."
        )
        return Advice(rate, None, reason, None, followed_ms), []

    members = [[arm] for arm in np.flatnonzero(responses >= needed).tolist()]
    thin = np.flatnonzero(responses < needed).tolist()
    if responses[thin].sum() >= needed:
        members, thin = [*members, thin], []
    units, theirs = (_rows_of(members, arm, len(responses)) for arm in (log.arm, came.arm))
    curves = [
        DelayCurve.estimate(came.delay_ms[own], came.age_ms[own], followed_for(log.age_ms[rows]), len(units))
        for rows, own in zip(units, theirs, strict=True)
    ]
    rewards = np.array(
        [
            came.reward[own].sum() / curve.share_by(log.age_ms[rows]).sum()
            for rows, own, curve in zip(units, theirs, curves, strict=True)
        ]
    )

    def shares(rate: float) -> list[float]:
        return discounted(rate, rewards).tolist() if discount else [rate] * len(curves)

    def quantiles(rate: float) -> list[Bounds]:
        return [curve.quantile(share) for curve, share in zip(curves, shares(rate), strict=True)]

    names = log.experiment.arm_names
    groups = [
        Group([names[arm] for arm in arms], len(rows), int(responses[arms].sum()), reward, share, _longest([bounds]))
        for arms, rows, reward, share, bounds in zip(
            members, units, rewards.tolist(), shares(rate), quantiles(rate), strict=True
        )
    ]
    choices = {each: _priced(log, each, _longest(quantiles(each))) for each in sorted({*RATES, rate})}
    chosen, left_out = choices[rate], sorted(names[arm] for arm in thin)
    too_short = None if chosen.censor_after else _why_too_short(groups, curves)
    advice = Advice(rate, chosen.censor_after, too_short, chosen.window, followed_ms, groups, left_out)
    return replace(advice, choices=list(choices.values())), curves


def rounded_up(duration_ms: float) -> str:
    """As `censor_after` takes it, to two figures."""
    unit = next((unit for unit, size in UNIT_MS.items() if duration_ms >= size), "ms")
    amount = max(duration_ms / UNIT_MS[unit], 1)
    step = 1 if unit == "ms" else 10.0 ** (floor(log10(amount)) - 1)
    return f"{ceil(round(amount / step, 9)) * step:g}{unit}"


def _rows_of(groups: list[list[int]], arm: Ints, arms: int) -> list[Ints]:
    by_arm = np.split(arm.argsort(), np.bincount(arm, minlength=arms).cumsum()[:-1])
    return [np.concatenate([by_arm[each] for each in group]) for group in groups]


def _longest(quantiles: list[Bounds]) -> Window:
    """One window serves all arms, so it is the longest that any needs (section 5.2 of the thesis)."""
    estimate, low, high = np.max([(each.estimate, each.low, each.high) for each in quantiles], 0).tolist()
    return Window(estimate, low, high if isfinite(high) else None)


def _priced(log: JoinedLog, rate: float, window: Window) -> Choice:
    """The costs are those of the log's own traffic, kept up. The join holds a unit for twice `remember`."""
    if window.high_ms is None:
        return Choice(rate, window, None)
    censor_after = rounded_up(window.window_ms)
    chosen = replace(log.experiment, censor_after=censor_after, remember=None)
    remember_ms = max(log.experiment.remember_ms, chosen.censor_ms) if log.experiment.remember else chosen.remember_ms
    units_per_ms, spared_ms = log.units_per_ms, chosen.censor_ms - log.responses.delay_ms[log.responses.first]
    pending_ms = chosen.censor_ms - float(np.maximum(spared_ms, 0).sum()) / len(log.arm)
    return Choice(
        *(rate, window, censor_after, chosen.window_ms + chosen.censor_ms),
        round(units_per_ms * pending_ms),
        *(round(units_per_ms * 2 * held_ms * log.bytes_per_unit) for held_ms in (remember_ms, chosen.censor_ms)),
    )


def _why_too_short(groups: list[Group], curves: list[DelayCurve]) -> str:
    group, curve = max(
        ((group, curve) for group, curve in zip(groups, curves, strict=True) if group.window.high_ms is None),
        key=lambda pair: pair[1].unseen,
    )
    whose = f"arm {group.arms[0]!r}" if len(group.arms) == 1 else "the arms with few responses"
    return (
        f"It shows delays of up to {format_duration(curve.followed_ms)} for {whose}, and as many as "
        f"{1 - curve.low[-1]:.0%} of the responses may be slower than those it holds."
    )
