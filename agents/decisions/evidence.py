"""Every metric's sums by stratum, and the pairs' sums over those strata whose censoring has ended.

Strata are numbered from the Unix epoch. A row holds one, or a run of them: sparse strata are pooled as they close, and
the likest old rows are merged. A merge leaves the pairs' sums alone, so it blurs only what comes late for those rows.
"""

import numpy as np

from ..arrays import TINY, Flags, Floats, Ints, add_cells, distinct, padded, places_in, with_arms
from ..special import gamma_beyond
from ..state import State
from .comparison import MOMENTS, RESPONDED, SECOND, SUMS, THIRD, over_tiers, pair_sums

MOST_OPEN_STRATA = 720  # in a censoring window
OPEN, COUNTED, MIXED = range(3)  # a row is MIXED, and left out, if the split of traffic changed part way through it

_MOST_ROWS = 1536
_UNITS_AN_ARM = 10  # in a row. With k units, a pair of arms loses 1/k of its information
_CHANCE_SHIFT, _LEAST_SHIFT = 1e-5, 0.05  # a change of split is less likely by chance, and moves more of the traffic
_CHANCE_TURN, _HOURS_AROUND = 1e-4, 3  # the same for one that comes daily, and the hours that are compared
_CELLS_AT_ONCE = 1 << 18
_MANY_OUTCOMES, _FREAK_SHARE = 100, 0.9


class PairEvidence(State):
    strata_a_window: int  # 0 if a stratum is longer than a window
    stratum_hours: float
    closed_until: int
    bounds: Ints  # (rows, 2): each row's first and last stratum
    status: Ints  # (rows,)
    units: Floats  # (rows, arms)
    outcomes: Floats  # (rows, MOMENTS, tiers, metrics, arms)
    sums: Floats  # (SUMS, tiers, metrics, arms, arms)
    shifts: int  # of the split, inside windows
    by_hour: Floats  # (24, arms): the units, by the hour of the day

    @classmethod
    def start(cls, strata_a_window: int, stratum_hours: float, metrics: int) -> "PairEvidence":
        rows = np.zeros((0, 2), np.int64), np.zeros(0, np.int64), np.zeros((0, 0))
        outcomes, sums = np.zeros((0, MOMENTS, 1, metrics, 0)), np.zeros((SUMS, 1, metrics, 0, 0))
        return cls(strata_a_window, stratum_hours, 0, *rows, outcomes, sums, 0, np.zeros((24, 0)))

    def add_arms(self, arms: int) -> None:
        self.units, self.outcomes = with_arms(self.units, arms), with_arms(self.outcomes, arms)
        self.sums, self.by_hour = with_arms(self.sums, arms, axes=2), with_arms(self.by_hour, arms)

    def add_units(self, stratum: Ints, arm: Ints, count: Floats) -> None:
        rows = self._rows_to_change(stratum)
        add_cells(self.units, (rows, arm), count)
        add_cells(self.by_hour, (self._hour(stratum) % 24, arm), count)

    def add_conversions(self, stratum: Ints, metric: Ints, arm: Ints, count: Floats) -> None:
        self.add_outcomes(stratum, 0 * stratum, metric, arm, np.broadcast_to(count, (MOMENTS, len(count))))

    def add_outcomes(self, stratum: Ints, tier: Ints, metric: Ints, arm: Ints, moments: Floats) -> None:
        """`moments` is (MOMENTS, cells)."""
        tiers, metrics = int(tier.max()) + 1, int(metric.max()) + 1
        self.outcomes, self.sums = padded(self.outcomes, 0, 0, tiers, metrics), padded(self.sums, 0, tiers, metrics)
        self.sums[:RESPONDED] = self.sums[:RESPONDED, :1, :1]  # every metric has the same units
        rows = self._rows_to_change(stratum)
        places = np.ravel_multi_index((rows, 0, tier, metric, arm), self.outcomes.shape)
        for kind, sums in enumerate(moments):
            np.add.at(self.outcomes.reshape(-1)[kind * self.outcomes[0, 0].size :], places, sums)

    def close(self, until: int) -> None:
        """Counts the strata before `until`, and again those that have changed since they were counted."""
        self.closed_until = max(self.closed_until, until)
        if len(self._due()):
            self._pool()
            due = self._due()
            self.status[due] = np.where(self._mixed(due), MIXED, COUNTED)
            self._count(due, 1)
        if len(self.status) > _MOST_ROWS:
            self._thin()

    def pairs(self) -> Floats:
        """(SUMS, metrics, arms, arms)."""
        return over_tiers(self.sums)

    def closed_units(self, status: int = COUNTED, until: int | None = None) -> float:
        rows = slice(None if until is None else int(self.bounds[:, 1].searchsorted(until)))
        return float(((self.status[rows] == status) @ self.units[rows]).sum())

    def by_row(self) -> tuple[Floats, Floats]:
        """(rows, arms): the units, and how many of them have an outcome on the first metric."""
        return np.maximum(self.units, 0), np.maximum(self.outcomes[:, 0, :, 0].sum(1), 0)

    def between(self, start: int = 0, end: float = np.inf) -> Floats:
        """(2, arms): the same, over the rows that end at a stratum from `start` up to, but not at, `end`."""
        rows = slice(*self.bounds[:, 1].searchsorted((start, end)))
        return np.maximum((self.units[rows].sum(0), self.outcomes[rows, 0, :, 0].sum((0, 1))), 0)

    def freak(self) -> tuple[int, float] | None:
        """An arm with many outcomes on the first metric, of which one makes nearly all the variance; and its size."""
        own = self.pairs()[:, 0].diagonal(0, -2, -1)
        squares, cubes = 4 * own[SECOND], 4 * own[THIRD]
        alone = (own[RESPONDED] >= _MANY_OUTCOMES) & (cubes**2 > _FREAK_SHARE**3 * squares**3)
        arm = int((squares * alone).argmax())
        return (arm, float(np.sign(cubes[arm]) * np.sqrt(squares[arm]))) if alone.any() else None

    def units_around(self, first: Ints, last: Ints) -> Floats:
        """(spans, arms): the units in each span of strata, and before it if they are too few to tell the split."""
        so_far = np.concatenate((np.zeros((1, self.units.shape[1])), self.units.cumsum(0)))
        everyone, end = so_far.sum(1), self.bounds[:, 0].searchsorted(last, "right")
        enough = everyone.searchsorted(everyone[end] - 5 * self._fewest_units, "right") - 1
        units: Floats = so_far[end] - so_far[np.clip(enough, 0, self.bounds[:, 1].searchsorted(first))]
        return units

    def unsteadiness(self, control: int) -> Floats:
        """(arms,): the chi-squared, beyond chance, by which each one's split with the control moves inside windows."""
        if self.strata_a_window < 2 or not len(self.units):
            return np.zeros(self.units.shape[1])
        own = np.maximum(self.units, 0)
        both = own + own[:, [control]]
        _, starts, window = np.unique(self.bounds[:, 0] // self.strata_a_window, return_index=True, return_inverse=True)
        own_in_window, both_in_window = (np.add.reduceat(units, starts)[window] for units in (own, both))
        share = own_in_window / (both_in_window + TINY)
        variance = both * share * (1 - share)
        by_chance = variance * (1 - both / (both_in_window + TINY))
        excess: Floats = (((own - both * share) ** 2 - by_chance) * (variance > 1e-6) / (variance + TINY)).sum(0)
        return np.maximum(excess, 0)

    def pace(self, now: int) -> Floats:
        """(arms,): the units that each arm has lately had in a stratum."""
        units = self.units[-MOST_OPEN_STRATA:]
        if not len(units):
            return np.zeros(units.shape[1])
        so_far = units.sum(1).cumsum()
        rows = len(units) - min(int(so_far.searchsorted(so_far[-1] / 2)), len(units) - 1)
        pace: Floats = np.maximum(units[-rows:].sum(0), 0) / max(now - self.bounds[-rows, 0], 1)
        return pace

    @property
    def _fewest_units(self) -> int:
        return _UNITS_AN_ARM * int(self.units.shape[1])

    def _due(self) -> Ints:
        return np.flatnonzero((self.status == OPEN) & (self.bounds[:, 1] < self.closed_until))

    def _rows_to_change(self, stratum: Ints) -> Ints:
        rows = places_in(self.bounds[:, 1], stratum)
        missing = np.append(self.bounds[:, 0], np.iinfo(np.int64).max)[rows] > stratum
        if missing.any():
            new = distinct(stratum[missing])
            size = len(self.status) + len(new)
            self.bounds = np.concatenate((self.bounds, np.stack((new, new), 1)))
            self.status, self.units = padded(self.status, size), padded(self.units, size)
            self.outcomes = padded(self.outcomes, size)
            if size > len(new) and new[0] < self.bounds[-len(new) - 1, 0]:
                self._keep(self.bounds[:, 0].argsort())
            rows = places_in(self.bounds[:, 1], stratum)
        if (closed := self.status[rows] != OPEN).any():
            self._reopen(distinct(rows[closed]))
        return rows

    def _reopen(self, rows: Ints) -> None:
        self._count(rows, -1)
        self.status[rows] = OPEN

    def _count(self, rows: Ints, sign: int) -> None:
        rows, at_once = rows[self.status[rows] == COUNTED], max(_CELLS_AT_ONCE // self.sums[0].size, 1)
        for start in range(0, len(rows), at_once):
            part = rows[start : start + at_once]
            self.sums += sign * pair_sums(np.maximum(self.units[part], 0), np.moveaxis(self.outcomes[part], 0, -2))

    def _pool(self) -> None:
        """Joins each row that is due to the one before, while that has too few units and the split has not turned."""
        due, joins = self._due(), np.zeros(len(self.status), bool)
        before = self.units[np.maximum(due - 1, 0)].sum(1) + self._fewest_units * (due == 0)
        if before.min() >= self._fewest_units:
            return
        pooled = 0.0
        for row, units, turned in zip(due.tolist(), before.tolist(), self._turned(due).tolist(), strict=True):
            pooled = units + pooled * joins[row - 1]
            joins[row] = pooled < self._fewest_units and not turned
        leading = np.flatnonzero(joins) - 1
        self._reopen(leading[self.status[leading] != OPEN])
        self._merge(joins)

    def _hour(self, stratum: Ints) -> Ints:
        return ((stratum + 0.5) * self.stratum_hours).astype(np.int64)

    def _turned(self, rows: Ints) -> Flags:
        """Whether an hour of the day at which the split tends to change has struck since the row before."""
        near = np.arange(24)[:, None] + np.arange(-_HOURS_AROUND, _HOURS_AROUND)
        either_side = np.maximum(self.by_hour, 0)[near.T % 24].reshape(2, _HOURS_AROUND, 24, -1).sum(1)
        turns = _shifts(either_side, _CHANCE_TURN)[1][0].cumsum()
        days, hours = np.divmod(self._hour(np.array((self.bounds[rows, 0], self.bounds[rows - 1, 1]))), 24)
        struck = days * turns[-1] + turns[hours]
        return np.asarray(struck[0] > struck[1])

    def _mixed(self, rows: Ints) -> Flags:
        """Whether each row's split lies between those of its neighbours, and far from both."""
        if self.strata_a_window < 2 or self.units.shape[1] < 2:
            return np.zeros(len(rows), bool)
        around = np.clip(rows + np.array([[-1], [0], [1]]), 0, len(self.status) - 1)
        step, shifted = _shifts(np.maximum(self.units[around], 0), _CHANCE_SHIFT)
        if not shifted.any():
            return np.zeros(len(rows), bool)
        windows = self.bounds[around[0], 0] // self.strata_a_window, self.bounds[rows, 1] // self.strata_a_window
        self.shifts += int(np.count_nonzero(shifted[0] & (windows[0] == windows[1])))
        mixed: Flags = shifted.all(0) & ((step[0] * step[1]).sum(-1) > 0)
        return mixed

    def _thin(self) -> None:
        """Merges the old neighbours between which the least traffic shifted."""
        while (excess := len(self.status) - _MOST_ROWS * 7 // 8) > 0:
            second = np.arange(1, len(self.status) - MOST_OPEN_STRATA, 2)
            second = second[(self.status[second] == OPEN) == (self.status[second - 1] == OPEN)]
            if not len(second):
                return
            units = np.maximum(self.units[[second - 1, second]], 0)
            everyone = units.sum(-1) + TINY
            shifted = np.abs(np.diff(units / everyone[..., None], axis=0))[0].sum(-1) / (1 / everyone).sum(0)
            joins = np.zeros(len(self.status), bool)
            joins[second[shifted.argsort(kind="stable")[: min(excess, len(second) // 2 + 1)]]] = True
            self._merge(joins)

    def _merge(self, joins_previous: Flags) -> None:
        rows = np.flatnonzero(joins_previous)
        kept = np.flatnonzero(~joins_previous)
        into = kept[kept.searchsorted(rows) - 1]
        add_cells(self.units, (into,), self.units[rows])
        add_cells(self.outcomes, (into,), self.outcomes[rows])
        np.maximum.at(self.bounds[:, 1], into, self.bounds[rows, 1])
        np.minimum.at(self.status, into, self.status[rows])
        self._keep(kept)

    def _keep(self, rows: Ints) -> None:
        self.bounds, self.status = self.bounds[rows], self.status[rows]
        self.units, self.outcomes = self.units.take(rows, 0), self.outcomes.take(rows, 0)


def _shifts(units: Floats, chance: float) -> tuple[Floats, Flags]:
    """How each arm's share changes along the first axis, and whether the split changes by more than `chance` would."""
    everyone = units.sum(-1, keepdims=True) + TINY
    step, both = np.diff(units / everyone, axis=0), units[1:] + units[:-1]
    chi_squared = (step**2 * everyone[1:] * everyone[:-1] / (both + TINY)).sum(-1)
    by_chance = 2 * gamma_beyond((units.shape[-1] - 1) / 2, chance)
    return step, (chi_squared > by_chance) & (np.abs(step).sum(-1) > 2 * _LEAST_SHIFT)
