"""Compares two arms' mean outcomes, whatever the measure.

Units are compared only inside a stratum: a short stretch of time with one split of traffic. A unit is weighted by the
other arm's share of the two (Mantel and Haenszel 1959), so both means are over the same mix of times, and neither drift
nor shifting weights can tell them apart.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ..arrays import TINY, Flags, Floats, Ints
from .sequential import critical_z

# What is known of some units: how many have an outcome y that is not 0, and the sums of y, y², y³ and |y|.
MOMENTS = 5
# The sums of one side of a comparison, whose units have weights w. They are the first axis of an array.
SUMS = 8
WEIGHT, WEIGHT_SQUARED, RESPONDED, TOTAL, ABSOLUTE, FIRST, SECOND, THIRD = range(SUMS)
TERMS = [0, 0, 1, 2, 5, 2, 3, 4]  # which one each sums, among the number of units and then the moments
POWERS = [1, 2, 0, 1, 1, 2, 2, 2]  # and by which power of w

_USUAL_Z = 3.5  # about where the test's boundary lies: skew is allowed for at this distance
_BORROWED = 2.0  # outcomes like those of both arms together, which each arm is taken to have had too
_UNSEEN_SIZE = 20.0  # how many times larger than any seen an arm's amounts may be, while it has had none
# A test stops when luck has helped. So a share of a lift is taken back: more once there is the information that only
# small lifts wait for, and less past a z that luck does not reach.
_LUCK, _SMALL_LIFTS, _BEYOND_LUCK = (0.22, 0.4), 400, 4.2
_NO_WEIGHT = 1e-6  # what rounding may leave of units that were taken back
_TIER_BITS = 20

Other = Callable[[NDArray[Any]], NDArray[Any]]  # puts each side's figures in the place of the side that it faces


def tiers_of(log2_size: Ints) -> Ints:
    """Sums are kept apart by the outcomes' magnitude, so that a huge one that is taken back leaves no trace."""
    tiers: Ints = np.maximum(log2_size, 0) // _TIER_BITS
    return tiers


def over_tiers(sums: Floats) -> Floats:
    """From (SUMS, tiers, ...), of which the weights are in the first tier. What rounding left in an empty one goes."""
    whole: Floats = sums.sum(1, where=sums[RESPONDED] > 0.5)
    whole[:RESPONDED] = sums[:RESPONDED, 0]
    return whole


def moments(responded: Floats, total: Floats, squared: Floats, least: Floats) -> Floats:
    """(MOMENTS, cells), for cells whose outcomes lie from `least` to twice that. Cubes take them to be symmetric."""
    middle = least * np.clip(total / np.where(responded, responded, 1) / least, 1, 2)
    cubed = middle * (3 * squared - middle * (3 * total - middle * responded))
    return np.array((responded, total, squared, cubed, total * np.sign(least)))


def powers_of(weight: Floats) -> Floats:
    return np.array((weight > 0, weight, weight**2))


def pair_sums(units: Floats, outcomes: Floats) -> Floats:
    """(SUMS, ..., arms, arms): the first arm's side, against the second.

    `units` is (..., strata, arms), and broadcasts against each of `outcomes`, which is (MOMENTS, ..., strata, arms).
    """
    powers = powers_of(units[..., None, :] / (units[..., :, None] + units[..., None, :] + TINY))
    terms, sums = (units, *outcomes), np.empty((SUMS, *outcomes.shape[1:-2], *powers.shape[-2:]))
    for at, (term, power) in enumerate(zip(TERMS, POWERS, strict=True)):
        sums[at] = np.einsum("...si,...sij->...ij", terms[term], powers[power])
    return sums


class Side(NamedTuple):
    """A mean. Its error is skewed, so it has one variance for "it is truly lower" and one for "it is truly higher"."""

    mean: Floats
    below: Floats
    above: Floats


class Comparison(NamedTuple):
    """Any number of comparisons, in arrays of one shape."""

    first: Side
    second: Side
    information: Floats
    signed: Flags  # whether any outcome is below 0

    @classmethod
    def of(cls, first: Floats, second: Floats, amounts: object) -> Self:
        """Takes each side's sums. `amounts` says whether outcomes can differ in size, which conversions cannot."""
        both = cls._facing(np.stack((first, second), 1), amounts, lambda sides: np.flip(sides, -first.ndim))
        one, other = (Side(*(part[side] for part in both.first)) for side in range(2))
        return cls(one, other, both.information[0], both.signed[0])

    @classmethod
    def of_pairs(cls, sums: Floats, amounts: object) -> Self:
        return cls._facing(sums, amounts, lambda pairs: pairs.mT)

    @classmethod
    def _facing(cls, sums: Floats, amounts: object, other: Other) -> Self:
        side = _side(sums, np.asarray(amounts), other)
        size, variance = sums[ABSOLUTE] / np.maximum(sums[WEIGHT], _NO_WEIGHT), side.below + side.above
        known, signed = sums[WEIGHT] > _NO_WEIGHT, sums[TOTAL] < (1 - 1e-9) * sums[ABSOLUTE]
        information = (size + other(size)) ** 2 / (2 * (variance + other(variance)) + TINY) * (known & other(known))
        return cls(side, Side(*map(other, side)), information, signed | other(signed))

    def with_more(self, units: Floats | float) -> Self:
        """The same means, from so many times the units."""
        first, second = (Side(mean, below / units, above / units) for mean, below, above in (self.first, self.second))
        return self._replace(first=first, second=second, information=self.information * units)

    def z(self, margin: Floats | float = 0.0, margin_variance: Floats | float = 0.0) -> Floats:
        """By how many standard errors the first mean exceeds the second and `margin` times its size."""
        first, second = self.first, self.second
        ratio = 1 + margin * np.sign(second.mean)
        gap = first.mean - ratio * second.mean
        variance = np.where(gap > 0, first.below + ratio**2 * second.above, first.above + ratio**2 * second.below)
        z: Floats = gap / np.sqrt(variance + margin_variance * second.mean**2 + TINY) * (self.information > 0)
        return z

    def z_better(self, lower_is_better: bool, margin: Floats | float = 0.0) -> Floats:
        """The same for "the first is better, by more than `margin`"."""
        return -self.z(-margin) if lower_is_better else self.z(margin)

    def lift(self) -> tuple[Floats, Floats, Floats]:
        """The first mean over the second, less 1: an estimate, and the margins that the test rules out. NaN is unknown.

        The bounds are Fieller's, and need the second mean to be shown positive, or the first to be (for `low`).
        """
        (a, a_below, a_above), (b, b_below, b_above) = self.first, self.second
        reach, known = critical_z(self.information) ** 2, (self.information > 0) & (b > 0)
        luck = np.interp(self.information / (self.information + _SMALL_LIFTS), (0, 1), _LUCK)
        with np.errstate(all="ignore"):
            low = _fieller(a, b, reach * a_below, reach * b_above, reach * b_below)
            low = np.where(self.signed, low, np.fmax(low, 0))
            high = -_fieller(-a, b, reach * a_above, reach * b_above, reach * b_below)
            raw, kept = a / b, 1 - luck / (1 + (self.z() / _BEYOND_LUCK) ** 6)
            estimate = np.where(raw > 0, raw**kept, 1 + (raw - 1) * kept)
        return tuple(np.where(known, ratio - 1, np.nan) for ratio in (estimate, low, high))  # type: ignore[return-value]


def _fieller(a: Floats, b: Floats, a_doubt: Floats, b_above: Floats, b_below: Floats) -> Floats:
    """The r below a / b at which (a - r b)² = a_doubt + r² b_doubt. A larger b lowers it only while it is positive."""
    positive = (a > 0) & (a**2 >= a_doubt)
    b_doubt = np.where(positive, b_above, b_below)
    root = np.sqrt(a**2 * b_doubt + a_doubt * (b**2 - b_doubt))
    return np.where(
        positive, (a**2 - a_doubt) / (a * b + root), np.where(b**2 > b_doubt, (a * b - root) / (b**2 - b_doubt), np.nan)
    )


def _side(sums: Floats, amounts: Floats, other: Other) -> Side:
    """Each variance is recovered from a Bernstein-shaped bound (Zou and Donner 2008).

    The skew of a few outcomes is not to be trusted, as the largest has probably not come yet. So it is taken the
    cautious way between an arm's own and one that borrows from the other arm, and is enlarged while responses are few.
    """
    weight = np.maximum(sums[WEIGHT], _NO_WEIGHT)
    each = np.maximum(sums[WEIGHT_SQUARED], _NO_WEIGHT) / weight  # a typical unit's weight
    units, mean, raw = weight / each, sums[TOTAL] / weight, sums[FIRST:] / each**2
    variance = np.maximum(sums[SECOND] - mean * (2 * sums[FIRST] - mean * sums[WEIGHT_SQUARED]), 0)
    responded = np.maximum(sums[RESPONDED], 0)
    own = _skew(raw, units + 1)
    raw += (raw + other(raw)) * (_BORROWED / np.maximum(responded + other(responded), 1))
    borrowed = _skew(raw, units + 1 + _BORROWED)
    doubt = 1 + amounts * _UNSEEN_SIZE / np.sqrt(1 + responded)
    down, up = np.minimum(own, borrowed), np.maximum(own, borrowed)
    down, up = np.minimum(down, down * doubt), np.maximum(up, up * doubt)
    shift = np.array((-down, up)) * (each * _USUAL_Z / 3)
    below, above = ((np.sqrt(variance + shift**2) + shift) / weight) ** 2
    return Side(mean, below, above)


def _skew(raw: Floats, units: Floats) -> Floats:
    """The third central moment over the second, from sums of y, y² and y³: how fast variance grows with the mean."""
    first, second, third = raw / units
    skew: Floats = (third - first * (3 * second - 2 * first**2)) / (np.maximum(second - first**2, 0) + TINY)
    return skew
