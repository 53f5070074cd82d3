"""The four estimators of Chennu, Martin, Liyanagama and Mohr, "Smooth Sequential Optimisation with Delayed Feedback".

They count a pending response as a failure. Arrays are (*trials, arms), and equations are the paper's.
"""

from typing import ClassVar, Self

import numpy as np

from ..arrays import TINY, Floats, over_arms, with_arms
from ..history import History
from ..special import log_ndtr
from ..state import State
from .protocol import Estimate

LOG10_THRESHOLD = float(np.log10(19))  # of the paper's Bayes factor: a false discovery rate of 5%


def maximum_likelihood(allocations: Floats, responses: Floats) -> tuple[Floats, Floats]:
    """Means and variances (eq. 1-2). An arm with no allocation gets the pooled mean, and the variance of one unit."""
    pooled = over_arms(responses) / np.maximum(over_arms(allocations), 1)
    units = np.maximum(allocations, 1)
    mean = np.minimum(np.where(allocations > 0, responses / units, pooled), 1)
    off_the_ends = np.minimum(np.maximum(mean, 0.5 / (units + 1)), 1 - 0.5 / (units + 1))
    return mean, off_the_ends * (1 - off_the_ends) / units


def james_stein(mean: Floats, variance: Floats) -> tuple[Floats, Floats]:
    """Eq. 3-7, with the variance's middle term as Dimmery, Bakshy and Sekhon have it."""
    arms = mean.shape[-1]
    if arms < 4:
        return mean, variance
    apart = mean - over_arms(mean) / arms
    shrink = np.minimum(variance * (arms - 3) / (over_arms(apart**2) + TINY), 1)
    return mean - shrink * apart, (1 - shrink + shrink / arms) * variance + 2 * (shrink * apart) ** 2 / (arms - 3)


class Mle(State, tag="mle"):
    paced: ClassVar[bool] = False

    @classmethod
    def start(cls, history: History) -> Self:
        return cls()

    def add_arms(self, arms: int) -> None:
        """It keeps nothing."""

    def estimate(self, history: History, now: int, responses_until: float, memory: int | None) -> Estimate:
        return _gaussian(*maximum_likelihood(*history.totals(now, memory)))


class Veb(Mle, tag="veb"):
    def estimate(self, history: History, now: int, responses_until: float, memory: int | None) -> Estimate:
        return _gaussian(*james_stein(*maximum_likelihood(*history.totals(now, memory))))


class Useb(State, tag="useb"):
    """The average of the last `memory` estimates of `Veb` (eq. 8), at a cost that does not depend on their number.

    An estimate is (3, *trials, arms): mean, variance and 1, or zeros for an arm that had no allocation yet.
    """

    paced: ClassVar[bool] = False

    now: int | None
    memory: int | None
    newest: Floats  # not yet in the sums, since an update may be repeated
    plain: Floats  # the sum of the older ones
    ranked: Floats  # the same, the oldest counted once, the next twice, and so on
    held: int
    kept: list[Floats]  # the estimates in the sums, if they are ever to leave them

    @classmethod
    def start(cls, history: History) -> Self:
        newest, plain, ranked = np.zeros((3, 3, *history.shape))
        return cls(None, None, newest, plain, ranked, 0, [])

    def add_arms(self, arms: int) -> None:
        self.newest, self.plain, self.ranked, *self.kept = (
            with_arms(estimate, arms) for estimate in (self.newest, self.plain, self.ranked, *self.kept)
        )

    def estimate(self, history: History, now: int, responses_until: float, memory: int | None) -> Estimate:
        if memory != self.memory:
            self.plain[:], self.ranked[:], self.held, self.kept = 0, 0, 0, []
        elif now != self.now:
            self._make_room(memory)
        self.now, self.memory = now, memory
        allocations, responses = history.totals(now, memory)
        mean, variance = james_stein(*maximum_likelihood(allocations, responses))
        self.newest = np.array((mean, variance, np.ones(mean.shape))) * (allocations > 0)
        sums = self._sums()
        smoothed = np.where(sums[2] > 0, sums[:2] / np.maximum(sums[2], 1), (mean, variance))
        return _gaussian(np.clip(smoothed[0], 0, 1), np.maximum(smoothed[1], 1e-20))

    def _sums(self) -> Floats:
        return self.plain + self.newest

    def _make_room(self, memory: int | None) -> None:
        if not (self.held or self.newest.any()):
            return
        self.held += 1
        self.plain += self.newest
        self.ranked += self.held * self.newest
        if memory is not None:
            self.kept.append(self.newest)
            if self.held == memory:
                self.ranked -= self.plain
                self.plain -= self.kept.pop(0)
                self.held -= 1


class Dseb(Useb, tag="dseb"):
    """The same, with weights that fall linearly with age (eq. 9)."""

    def _sums(self) -> Floats:
        return self.ranked + (self.held + 1) * self.newest


def _gaussian(mean: Floats, variance: Floats) -> Estimate:
    sd = np.sqrt(variance)
    return Estimate(mean, sd, sd)


def log10_bayes_factors(mean: Floats, sd: Floats, min_effect: float, one_sided: bool = True) -> Floats:
    """Eq. 11, (*trials, arms, arms): for "the first arm is better than the second", or two-sided "they differ"."""
    noise = sd[..., :, None] ** 2 + sd[..., None, :] ** 2
    signal = min_effect**2 / (min_effect**2 + noise)
    z = (mean[..., :, None] - mean[..., None, :]) * np.sqrt(signal / noise)
    log_factor = (z**2 - np.log1p(min_effect**2 / noise)) / 2
    if one_sided:
        log_factor += np.log(2) + log_ndtr(z)
    factors: Floats = log_factor * (1 - np.eye(mean.shape[-1])) / np.log(10)
    return factors
