"""Whether arms got the traffic that they were meant to."""

from math import exp, lgamma, log

import numpy as np

from ..arrays import TINY, Floats, Ints, over_arms, padded, with_arms
from ..state import State

_UPDATES_KEPT = 4096  # an allocation that names an older one is passed over
_CONCENTRATION = 200  # of the alternative: true shares that are off by a few points
_ROUNDING = 0.02  # by which logged propensities may fall short of 1
_MOST_SPREAD = 1.02  # of an arm's propensities in a stratum, as their mean over their harmonic mean


class SampleRatio(State):
    weights: Floats  # (updates, arms), as a ring
    newest: int
    propensity: Floats  # (arms,): as last logged
    observed: Floats
    expected: Floats

    @classmethod
    def start(cls) -> "SampleRatio":
        return cls(np.zeros((1, 0)), 0, np.zeros(0), np.zeros(0), np.zeros(0))

    def add_arms(self, arms: int) -> None:
        self.weights, self.propensity = with_arms(self.weights, arms), with_arms(self.propensity, arms)
        self.observed, self.expected = with_arms(self.observed, arms), with_arms(self.expected, arms)

    def publish(self, update: int, weight: Floats) -> None:
        if len(self.weights) <= update:
            self.weights = padded(self.weights, min(2 * update, _UPDATES_KEPT))
        if update > self.newest + 1:  # nobody heard of those between
            self.weights[np.arange(max(self.newest + 1, update - _UPDATES_KEPT), update) % _UPDATES_KEPT] = 0
        self.weights[update % _UPDATES_KEPT], self.newest = weight, update

    @property
    def oldest(self) -> int:
        """The first update whose weights are known."""
        return max(self.newest - _UPDATES_KEPT + 1, 0)

    def weights_of(self, update: Ints) -> Floats:
        """(updates, arms). Those of one that nobody heard are all 0."""
        weights: Floats = self.weights[update % _UPDATES_KEPT]
        return weights

    def observe_updates(self, update: Ints, arm: Ints, count: Floats) -> None:
        weights = self.weights_of(update)
        count = count * weights.any(1)
        np.add.at(self.observed, arm, count)
        self.expected += count @ weights

    def observe_propensities(self, units: Floats, total: Floats, inverse_total: Floats) -> None:
        """Each is (strata, arms), oldest first. Arms with no unit in a stratum share the rest as they last did."""
        steady = (total * inverse_total <= _MOST_SPREAD * units**2 + 1e-6).all(1)
        units, seen = units[steady], units[steady] != 0
        logged = np.concatenate(([self.propensity], units / np.where(seen, inverse_total[steady] + TINY, 1)))
        latest = np.maximum.accumulate(np.arange(len(logged))[:, None] * (logged > 0))
        known = np.take_along_axis(logged, latest, 0)
        self.propensity, rest = known[-1], np.maximum(1 - over_arms(logged[1:]), 0)
        unseen = known[1:] * ~seen
        never = (known[1:] == 0) * (rest - over_arms(unseen) > _ROUNDING)
        unseen += never * (rest - over_arms(unseen)) / np.maximum(over_arms(never), 1)
        shares = logged[1:] + rest * unseen / (over_arms(unseen) + TINY)
        self.observed += units.sum(0)
        self.expected += (over_arms(units) * shares / (over_arms(shares) + TINY)).sum(0)

    def observe_pinned(self, units: Floats, pinned: Floats) -> None:
        """Each is (arms,). `pinned` is NaN for the other arms, of which only the sum is known."""
        free = np.isnan(pinned)
        others = (units + TINY) * free
        self.observed += units
        self.expected += units.sum() * np.where(free, (1 - np.nansum(pinned)) * others / (others.sum() or 1), pinned)

    def p_value(self) -> float | None:
        """One over a Dirichlet-multinomial Bayes factor, so it may be read at every update."""
        observed = np.maximum(self.observed, 0)
        if not (units := observed.sum()):
            return None
        shares = np.maximum(self.expected / units, 1e-12)
        by_arm = (
            lgamma(_CONCENTRATION * share + count) - lgamma(_CONCENTRATION * share) - count * log(share)
            for share, count in zip(shares.tolist(), observed.tolist(), strict=True)
        )
        return exp(-max(lgamma(_CONCENTRATION) - lgamma(_CONCENTRATION + units) + sum(by_arm), 0))
