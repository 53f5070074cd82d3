"""The exact counts and sums that a posterior reports."""

from math import ceil

import numpy as np

from ...agents.arrays import add_cells, padded, with_arms
from ...agents.state import State
from ..model.experiment import Experiment
from ..model.limits import MAX_ARMS
from ..model.sums import Cells, distinct_keys
from ..native.kernel import Array
from ..window.tables import NANOS
from .tables import Tables, primary, tier, timely, total
from .window_queue import WindowQueue

_EXACT = ("units", "whole", "nanos")
_MOST_CLOSINGS = 1 << 14  # in a censoring window: where it has more windows, neighbours close together
CLOSED = "units responded earners earned squared"


def add_exactly(sums: Array, row: Array, outcomes: Cells) -> Array:
    """`sums` is (3, tiers, rows, arms), and may have to grow."""
    tiers = tier(outcomes)
    sums = padded(sums, 0, int(tiers.max()) + 1)
    place = np.ravel_multi_index((tiers, row, outcomes.keys["arm"]), sums.shape[1:])
    for part, name in zip(sums, _EXACT, strict=True):
        part += np.bincount(place, outcomes.totals[name], part.size).reshape(part.shape)
    return sums


def exact_total(sums: Array) -> Array:
    """(rows, arms). Small sums are divided last, which gives the float nearest to their decimal."""
    _, whole, nanos = (sums * (sums[0] != 0)).sum(1)
    summed: Array = np.where(np.abs(whole) < 1 << 23, (whole * NANOS + nanos) / NANOS, whole + nanos / NANOS) + 0.0
    return summed


class Counts(State):
    units: Array  # (arms,)
    late: Array  # (arms,): for the primary metric
    responded: Array  # (metrics, arms)
    outcomes: Array  # (3, tiers, metrics + 1, arms): for counts, sums and what units spend

    @classmethod
    def start(cls, metrics: int) -> "Counts":
        return cls(np.zeros(0), np.zeros(0), np.zeros((metrics, 0)), np.zeros((len(_EXACT), 1, metrics + 1, 0)))

    def add_arms(self, arms: int) -> None:
        for name in self.__struct_fields__:
            setattr(self, name, with_arms(getattr(self, name), arms))

    def add(self, tables: Tables) -> None:
        if cells := tables.get("allocations"):
            np.add.at(self.units, cells.keys["arm"], cells.totals["units"])
        if cells := tables.get("responses"):
            metric, arm, late = cells.keys["metric"], cells.keys["arm"], cells.keys["late"]
            add_cells(self.responded, (metric, arm), cells.totals["units"] * (1 - late))
            np.add.at(self.late, arm, cells.totals["units"] * (late * (metric == 0)))
        for cells in filter(None, map(tables.get, ("outcomes", "amounts"))):
            self.outcomes = add_exactly(self.outcomes, cells.keys["metric"], cells)


class Closed(State):
    """The primary metric's sums over the units whose censoring has ended."""

    waiting: WindowQueue
    sums: Array  # (tiers, 2, arms, CLOSED): outside the holdout and in it

    @classmethod
    def start(cls) -> "Closed":
        return cls(WindowQueue.start("closing"), np.zeros((1, 2, 0, len(CLOSED.split()))))

    def add(self, tables: Tables, experiment: Experiment) -> None:
        if cells := tables.get("allocations"):
            self._wait(cells, experiment, 0, units=cells.totals["units"])
        if (cells := tables.get("responses")) and (cells := primary(timely(cells))):
            plain = experiment.measure == "conversion" and not experiment.contextual
            names = CLOSED.split()[1 : None if plain else 2]
            self._wait(cells, experiment, 0, **dict.fromkeys(names, cells.totals["units"]))
        if cells := tables.get("rewards"):
            sums = cells.totals
            self._wait(cells, experiment, 0, earners=sums["units"], earned=sums["reward"], squared=sums["squared"])
        elif not experiment.contextual and (cells := tables.get("outcomes")) and (cells := primary(cells)):
            sums = cells.totals
            self._wait(
                cells, experiment, tier(cells), earners=sums["units"], earned=total(cells), squared=sums["squared"]
            )

    def until(self, now: int, arms: int) -> Array:
        """(CLOSED, 2, arms)."""
        self.sums = padded(self.sums, 0, 0, arms)
        if cells := self.waiting.take(now):
            keys = cells.keys
            self.sums = padded(self.sums, int(keys["tier"].max()) + 1)
            add_cells(self.sums, (keys["tier"], keys["holdout"], keys["arm"]), cells.totals)
        larger = self.sums[1:]
        sums: Array = self.sums[0] + (larger * (larger[..., 2:3] != 0)).sum(0)
        return sums.transpose(2, 0, 1)

    def _wait(self, cells: Cells, experiment: Experiment, tier: Array | int, **totals: Array) -> None:
        together = ceil(experiment.censor_ms / experiment.window_ms / _MOST_CLOSINGS)
        names = CLOSED.split()
        closing, arm = (cells.keys["closing"] // together + 1) * together - 1, cells.keys["arm"]
        holdout, tiers = cells.keys["holdout"], np.broadcast_to(tier, len(cells))
        firsts, which = distinct_keys(((2 * closing + holdout) * MAX_ARMS + arm) * (tiers.max() + 1) + tiers)
        waiting = Cells.empty("closing arm holdout tier", len(names), len(firsts))
        for name, column in zip(waiting.keys.dtype.names or (), (closing, arm, holdout, tiers), strict=True):
            waiting.keys[name] = column[firsts]
        for name, column in totals.items():
            waiting.totals[:, names.index(name)] = np.bincount(which, column)
        self.waiting.add(waiting)
