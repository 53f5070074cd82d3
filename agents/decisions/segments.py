"""Lifts inside segments, and whether they differ.

A segment is too small to be cut into strata. But it does not steer traffic, so its units are weighted by the whole
experiment's split in their window, and summed in a few cohorts until their censoring has ended.
"""

from math import ceil, log

import numpy as np

from ..arrays import TINY, Flags, Floats, Ints, distinct, padded, with_arms
from ..state import State
from .comparison import POWERS, SUMS, TERMS, TOTAL, WEIGHT, WEIGHT_SQUARED, Comparison, over_tiers, powers_of
from .evidence import PairEvidence
from .sequential import SHOWN, log_factor

_COHORTS = 4  # in a censoring window
_LEAST_INFORMATION = 4.0  # below which a difference is not looked for
_UNEVEN = 5.0  # standard errors, between a segment's shares of two arms
_OWN_FIELD = 0.9  # of an arm's units. A field that tells so many from the control's describes the arm, not its units


class Cohort(State):
    last_window: int
    sums: Floats  # (SUMS, tiers, 2, segments, arms): each arm's side, and the control's against it


class SegmentEvidence(State):
    cohort_windows: int
    control: int
    first_window: int
    end_window: int
    closed: Floats  # as a cohort's sums
    cohorts: dict[int, Cohort]

    @classmethod
    def start(cls, censor_windows: float, control: int, segments: int, arms: int) -> "SegmentEvidence":
        return cls(ceil(censor_windows / _COHORTS), control, 0, 0, np.zeros((SUMS, 1, 2, segments, arms)), {})

    def add_arms(self, arms: int) -> None:
        self.closed = with_arms(self.closed, arms)
        for cohort in self.cohorts.values():
            cohort.sums = with_arms(cohort.sums, arms)

    def regroup(self, into: Ints, segments: int) -> None:
        """Each segment's sums go to the one that `into` names."""
        self.closed = regrouped(self.closed, into, segments)
        for cohort in self.cohorts.values():
            cohort.sums = regrouped(cohort.sums, into, segments)

    def restart(self, control: int) -> None:
        """Only the windows from here on can count: the units of earlier ones were weighted against another arm."""
        self.control, self.closed, self.cohorts = control, 0 * self.closed, {}
        self.first_window = self.end_window

    def add(
        self,
        window: Ints,
        tier: Ints,
        segment: Ints,
        arm: Ints,
        terms: Floats,
        splits: Floats,
        split: Ints,
        closed: int,
    ) -> None:
        """`terms` is (1 + MOMENTS, cells), with units first. `split` picks each cell's traffic among `splits`.

        The windows before `closed` are those whose censoring has ended.
        """
        self.end_window, terms = max(self.end_window, int(window.max()) + 1), terms * (window >= self.first_window)
        numbers, arms = window // self.cohort_windows, self.closed.shape[-1]
        for number in distinct(numbers).tolist():
            cohort = self.cohorts.setdefault(number, Cohort(0, np.zeros(self.closed.shape)))
            cells = np.flatnonzero(numbers == number)
            cohort.last_window = max(cohort.last_window, int(window[cells].max()))
            cohort.sums = padded(cohort.sums, 0, int(tier[cells].max()) + 1)
            # An arm's cell counts against the control, and the control's against each arm.
            own, of_control = cells[arm[cells] != self.control], cells[arm[cells] == self.control]
            cells = np.concatenate((own, of_control.repeat(arms)))
            pair = np.concatenate((arm[own], np.tile(np.arange(arms), len(of_control))))
            side = (np.arange(len(cells)) >= len(own)).astype(np.int64)
            ours, theirs = splits.take(split[cells] * arms + (arm[cells], np.where(side, pair, self.control)))
            own_terms, powers = terms.take(cells, 1), powers_of(theirs / (ours + theirs + TINY))
            place = np.ravel_multi_index((tier[cells], side, segment[cells], pair), cohort.sums.shape[1:])
            for sums, term, power in zip(cohort.sums.reshape(SUMS, -1), TERMS, POWERS, strict=True):
                np.add.at(sums, place, own_terms[term] * powers[power])
            self.close(closed, until=number + 1)

    def close(self, closed: int, until: int | None = None) -> None:
        for number in sorted(self.cohorts):
            if self.cohorts[number].last_window < closed and (until is None or number < until):
                self.closed = _sum(self.closed, self.cohorts.pop(number).sums)
        # While no responses come, nothing closes. Cohorts then grow longer, and not more in number.
        if len(self.cohorts) > 3 * _COHORTS:
            first, second = (self.cohorts[number] for number in sorted(self.cohorts)[:2])
            second.sums = _sum(second.sums, first.sums)
            del self.cohorts[min(self.cohorts)]

    def uneven(self, field: Ints, whole: PairEvidence) -> tuple[int, int, float, Floats] | None:
        """The segment and arm whose mix, unlike the control's, moves a lift most; by how much; and both its shares.

        Open cohorts count too, so that this is known before there can be a verdict. A segment may follow the clock,
        which the test's strata allow for, so what the `whole` split's moves in windows could explain is let pass.
        """
        parts = [self.closed, *(cohort.sums for cohort in self.cohorts.values())]
        weight, squared = np.sum([part[WEIGHT : WEIGHT_SQUARED + 1, 0] for part in parts], 0)
        everyone = weight[:, field == 0].sum(1, keepdims=True) + TINY
        share = weight / everyone
        gap, variance = share[0] - share[1], squared.sum(0) / everyone.prod(0) + 1e-9
        gap[:, self.control] = 0
        gap *= gap**2 > _UNEVEN**2 * variance
        if gap.any():
            gap *= gap**2 > (_UNEVEN + np.sqrt(whole.unsteadiness(self.control))) ** 2 * variance
        if not gap.any():
            return None
        fields, total = int(field.max()) + 1, np.sum([over_tiers(part)[TOTAL] for part in parts], (0, 1))
        mean = total[field == 0].sum(0) / everyone.sum(0)
        moved = gap * (total / (weight.sum(0) + TINY) - mean) / (np.abs(mean) + TINY)
        apart = regrouped(np.abs(share[0] - share[1]), field, fields) / 2
        by_field = np.abs(regrouped(moved, field, fields)) * (apart < _OWN_FIELD)
        worst, arm = divmod(int(by_field.argmax()), by_field.shape[1])
        segment = int((np.abs(gap[:, arm]) * (field == worst)).argmax())
        return segment, arm, float(by_field[worst, arm]), share[:, segment, arm]

    def compare(self, into: Ints, field: Ints, amounts: bool) -> tuple[Comparison, Flags]:
        """Each arm with the control, (groups, arms), and whether its lift there differs from that in the field's rest.

        `into` gives each segment's group, and `field` each group's field.
        """
        sums = regrouped(over_tiers(self.closed), into, len(field))
        whole = regrouped(sums, field, int(field.max()) + 1)[..., field, :]
        own, rest = (Comparison.of(part[:, 0], part[:, 1], amounts) for part in (sums, whole - sums))
        tested = (np.minimum(own.information, rest.information) > _LEAST_INFORMATION) & (rest.second.mean > 0)
        tested[:, self.control] = False
        (a, a_below, a_above), (b, b_below, b_above) = rest.first, rest.second
        ratio = np.where(tested, a / np.where(tested, b, 1), 1)
        variance = np.maximum(a_below + ratio**2 * b_above, a_above + ratio**2 * b_below) / np.where(tested, b, 1) ** 2
        information = 1 / (1 / (own.information + TINY) + 1 / (rest.information + TINY))
        needed = SHOWN + log(max(int(tested.sum()), 1))  # Bonferroni
        return own, tested & (log_factor(np.abs(own.z(ratio - 1, variance)), information) >= needed)


def regrouped(sums: Floats, into: Ints, groups: int) -> Floats:
    """Adds up the last axis but one."""
    grouped = np.zeros((*sums.shape[:-2], groups, sums.shape[-1]))
    if len(into):
        order = into.argsort(kind="stable")
        present, starts = np.unique(into[order], return_index=True)
        grouped[..., present, :] = np.add.reduceat(sums[..., order, :], starts, -2)
    return grouped


def _sum(first: Floats, second: Floats) -> Floats:
    return padded(first, 0, second.shape[1]) + padded(second, 0, first.shape[1])
