"""Sums the join's journal by arm and tumbling window."""

from collections import defaultdict
from collections.abc import Iterable
from functools import partial

import numpy as np

from ...agents.curves import BINS_PER_OCTAVE
from ...agents.sizes import size_bins
from ..join.journal import (
    ALLOCATION_TALLIES,
    DUPLICATE,
    EARLY,
    JOINED,
    LATE,
    RESPONSE_TALLIES,
    Credited,
    Enrolled,
    Journal,
    Tallied,
)
from ..model.catalog import CONVERSION, COUNT, SUM, Catalog
from ..model.events import SegmentName
from ..model.sums import Cells, Sums, columns_of, combine, distinct_keys, matrix
from ..native.kernel import Array, kernel
from .lane import Lane
from .runs import merge_runs
from .tables import DROPPED_TALLIES, MOMENT_KEYS, NANOS, TABLES, Delta, slices_of

Columns = dict[str, Array]
_NO_CELLS = {name: Cells.empty(*fields) for name, fields in TABLES.items()}
_MOST_LOOSE, _PART_COST = 20_000, 200  # in cells
_MANY = 10_000  # changes, from which summing them is worth another thread


class _Rows(Columns):
    """Some rows of many columns. A table wants few of those, so each is taken only when it is asked for.

    Use it only with `[]` and `|`: `in` and loops see just the columns taken so far.
    """

    def __init__(self, columns: Columns, rows: Array | slice) -> None:
        self._columns, self._rows = columns, rows

    def __missing__(self, name: str) -> Array:
        self[name] = column = self._columns[name][self._rows]
        return column

    def __or__(self, more: Columns) -> Columns:  # type: ignore[override]
        (both := _Rows(self, slice(None))).update(more)
        return both


class _Pile:
    """Cells that are summed as they come only once they are many. For a few, it is quicker to do so at the end."""

    def __init__(self) -> None:
        self._parts: list[Cells] = []
        self._loose = 0
        self._sums: Sums | None = None

    def add(self, cells: Cells) -> None:
        self._parts.append(cells)
        self._loose += len(cells) + _PART_COST
        if self._loose > _MOST_LOOSE:
            self._sums = self._sums or Sums(cells[:0])
            self._sums.add(Cells.stack(self._parts))
            self._parts, self._loose = [cells[:0]], 0

    def last_cells(self) -> Cells:
        if not self._sums:
            return combine(*self._parts)
        self._sums.add(Cells.stack(self._parts))
        return self._sums.last_cells()


class Windows:
    _by_experiment: Array
    _by_metric: Array

    def __init__(self, catalog: Catalog) -> None:
        self._catalog, self._lane = catalog, Lane()
        self._begin()

    def follow(self, catalog: Catalog) -> None:
        self._lane.finish()
        self._catalog = catalog
        self._by_experiment = _lengthened(self._by_experiment, len(catalog.experiments))
        self._by_metric = _lengthened(self._by_metric, len(catalog.metrics))

    def add(self, journal: Iterable[Journal]) -> None:
        for entry in journal:
            self._lane.do(partial(self._add_entry, entry), isinstance(entry, Credited) and len(entry.changes) > _MANY)

    def drain(self) -> Delta:
        """All changes since the last call."""
        self._lane.finish()
        tables = {name: cells for name, pile in self._tables.items() if len(cells := pile.last_cells())}
        moments = {experiment: sums.last_cells() for experiment, sums in self._moments.items()}
        by_experiment, by_metric, names = _changed(self._by_experiment), _changed(self._by_metric), self._segment_names
        delta = Delta(tables, moments, by_experiment, by_metric, sorted(names), **self._dropped, ignored_goals=[])
        self._begin()
        return delta

    def _begin(self) -> None:
        self._tables: dict[str, _Pile] = defaultdict(_Pile)
        self._moments: dict[int, Sums] = {}
        self._by_experiment = np.zeros(len(self._catalog.experiments), ALLOCATION_TALLIES)
        self._by_metric = np.zeros(len(self._catalog.metrics), RESPONSE_TALLIES)
        self._segment_names: set[SegmentName] = set()
        self._dropped = dict.fromkeys(DROPPED_TALLIES, 0)

    def _add_entry(self, entry: Journal) -> None:
        if isinstance(entry, Enrolled):
            self._add_allocations(entry)
        elif isinstance(entry, Credited):
            self._add_responses(entry)
        else:
            self._add_tallies(entry)

    def _add_tallies(self, tallied: Tallied) -> None:
        for ours, theirs in ((self._by_experiment, tallied.allocations), (self._by_metric, tallied.responses)):
            matrix(ours, np.int64)[:, :-1] += matrix(theirs, np.int64)[:, :-1]
            ours["newest_ms"] = np.maximum(ours["newest_ms"], theirs["newest_ms"])
        self._segment_names.update(tallied.segment_names)
        self._dropped = {tally: so_far + getattr(tallied, tally) for tally, so_far in self._dropped.items()}

    def _add_allocations(self, entry: Enrolled) -> None:
        runs, run_of = merge_runs(entry.allocations, entry.counts, self._catalog)
        columns = self._columns(runs, runs["time"])
        self._add("allocations", columns)
        segments, contexts = entry.details.segments, entry.details.contexts
        for field in range(segments.shape[1] if segments.size and len(runs) else 0):
            firsts, which = distinct_keys(run_of << 32 | (codes := segments[:, field]))
            units = np.bincount(which, entry.counts)
            firsts, units = firsts[units != 0], units[units != 0]
            own = _Rows(columns, run_of[firsts]) | {"units": units}
            self._add_segment("segment_units", own, field, codes[firsts])
        if contexts.size:
            rows = np.flatnonzero(entry.counts)
            each, zeros = _Rows(columns, run_of[rows]), np.zeros(len(rows))
            each |= {"arrival": each["window"], "units": entry.counts[rows], "responded": zeros, "reward": zeros}
            self._add_moments(each, contexts, rows)

    def _add_responses(self, entry: Credited) -> None:
        changes, metrics = entry.changes, self._catalog.metrics
        columns = self._columns(changes, changes["allocated"])
        count, status, first, metric = (columns[name] for name in ("count", "status", "first", "metric"))
        measure, primary, joined = metrics["measure"][metric], metrics["index"][metric] == 0, status == JOINED
        delay_bin = BINS_PER_OCTAVE * np.log2(1.0 + np.abs(changes["responded"] - changes["allocated"]))
        columns |= {"arrival": changes["responded"] // columns["window_ms"], "late": status == LATE}
        columns |= {"delay_bin": delay_bin, "lead_bin": delay_bin, "units": count, "responses": count}

        for tally, kind in (("joined", JOINED), ("duplicate", DUPLICATE), ("late", LATE)):
            weights = count * (changes["tallied"] & (status == kind))
            self._by_metric[tally] += np.bincount(metric, weights, len(metrics)).astype(np.int64)
        self._add("responses", columns, first)
        self._add("early", columns, status == EARLY)
        share, power = np.frexp(changes["number"])
        self._add("busy", columns | {"doublings": power - 1}, primary & (share == 0.5) & (power > 1))

        summed, moved = (measure == COUNT) | (measure == SUM), changes["before"] != changes["after"]
        if (flowing := summed & (joined | columns["late"]) & (changes["amount"] != 0)).any():
            amount = np.minimum(np.abs(changes["amount"]), metrics["cap"][metric]).round(9)
            flows = {"amount": count * amount, "squared": count * amount**2, "size_bin": size_bins(amount)}
            flows = columns | flows | {"negative": changes["amount"] < 0}
            self._add("flows", flows, flowing & joined)
            self._add("late_flows", flows, flowing & ~joined)
        for table, rows in (("outcomes", summed & moved), ("amounts", primary & (measure == CONVERSION) & moved)):
            if rows.any():
                self._add(table, _moves(_Rows(columns, rows.nonzero()[0])))
        self._add_primary(entry, columns, np.flatnonzero(primary & joined), measure == CONVERSION)

    def _add_primary(self, entry: Credited, columns: Columns, rows: Array, conversion: Array) -> None:
        """What segments and policies need of the responses that count for a primary metric."""
        has_policy = self._catalog.experiments["has_policy"][columns["experiment"][rows]]
        if not (has_policy.any() or entry.details.segments.size):
            return
        own = _Rows(columns, rows)
        own["before"], own["after"] = (
            np.where(conversion[rows], *pair) for pair in ((0, own["before"]), (1, own["after"]))
        )
        own["responded"] = own["units"] = own["count"] * own["first"]
        if entry.details.segments.size:
            moves = _moves(own | {"row": rows})
            moves["responded"] = moves["responded"] * moves["is_new"]
            for field, codes in enumerate(entry.details.segments[moves["row"]].T):
                self._add_segment("segment_outcomes", moves, field, codes)
        if not has_policy.any():
            return
        own["reward"] = own["count"] * (own["after"] - own["before"])
        own["squared"] = own["count"] * (own["after"] ** 2 - own["before"] ** 2)
        self._add("rewards", own, has_policy)
        self._add_moments(own | {"responded": np.ones(len(rows))}, entry.details.contexts, rows)

    def _columns(self, records: Array, allocated_ms: Array) -> Columns:
        experiment = self._catalog.arms["experiment"][records["arm"]]
        window_ms, censor_ms = (self._catalog.experiments[name][experiment] for name in ("window_ms", "censor_ms"))
        window, within_ms = np.divmod(allocated_ms, window_ms)
        return columns_of(records) | {
            "experiment": experiment,
            "window_ms": window_ms,
            "window": window,
            "slice": within_ms * slices_of(window_ms) // window_ms,
            "closing": (allocated_ms + censor_ms) // window_ms,
        }

    def _add(self, table: str, columns: Columns, wanted: Array | None = None) -> None:
        size = len(columns["arm"]) if wanted is None else int(np.count_nonzero(wanted))
        if size:
            own = columns if wanted is None or size == len(wanted) else _Rows(columns, wanted.nonzero()[0])
            self._tables[table].add(_NO_CELLS[table].like(own, size))

    def _add_segment(self, table: str, columns: Columns, field: int, codes: Array) -> None:
        has_field = self._catalog.experiments["segments"][columns["experiment"]] > field
        self._add(table, columns | {"field": np.full(len(codes), field), "value": codes}, has_field)

    def _add_moments(self, columns: Columns, contexts: Array, rows: Array) -> None:
        for experiment in np.unique(columns["experiment"]).tolist() if contexts.size else ():
            if features := int(self._catalog.experiments["features"][experiment]):
                own = np.flatnonzero(columns["experiment"] == experiment)
                if experiment not in self._moments:
                    self._moments[experiment] = Sums(Cells.empty(MOMENT_KEYS, features * (features + 1)))
                sums = self._moments[experiment]
                keys = np.stack([columns[name][own].astype(np.int64) for name in MOMENT_KEYS.split()], 1)
                units, rewards = (columns[name][own].astype(float) for name in ("units", "reward"))
                at = sums.rows_for(keys)
                _add_products(sums.totals, at, units, rewards, contexts[rows[own], :features].copy())


def _moves(columns: Columns) -> Columns:
    """For each change, a row that takes back the unit's old outcome and one that gives its new one."""
    outcome = np.concatenate((columns["before"], columns["after"])).round(9)
    size = len(outcome) // 2
    is_new = np.arange(2 * size) >= size
    rows = np.flatnonzero((outcome != 0) | (is_new & np.tile(columns["first"], 2)))
    outcome, is_new = outcome[rows], is_new[rows]
    moves = _Rows(columns, rows - size * is_new)
    units = moves["count"] * (2 * is_new - 1) * (outcome != 0)
    fraction, whole = np.modf(outcome)
    totals = {"whole": units * whole, "nanos": units * np.rint(fraction * NANOS), "squared": units * outcome**2}
    return moves | totals | {"units": units, "size_bin": size_bins(outcome), "is_new": is_new}


def _lengthened(tallies: Array, size: int) -> Array:
    longer = np.zeros(size, tallies.dtype)
    longer[: len(tallies)] = tallies
    return longer


def _changed(tallies: Array) -> Array:
    """With each row's number in its first field."""
    rows = np.flatnonzero(matrix(tallies, np.int64).any(1))
    changed = tallies.take(rows)
    matrix(changed, np.int64)[:, 0] = rows
    return changed


@kernel
def _add_products(sums: Array, rows: Array, units: Array, rewards: Array, contexts: Array) -> None:
    features = contexts.shape[1]
    for at in range(len(rows)):
        x, moments = contexts[at], sums[rows[at]]
        for i in range(features):
            moments[i] += rewards[at] * x[i]
            scaled, products = units[at] * x[i], moments[(i + 1) * features :]
            for j in range(features):
                products[j] += scaled * x[j]
