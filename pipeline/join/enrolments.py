"""Which units are in which experiment, each by its earliest allocation."""

from typing import NamedTuple

import numpy as np

from ..model.catalog import Catalog
from ..model.events import ALLOCATIONS, Details, Events
from ..model.pool import Pool
from ..model.sums import pick
from ..native.kernel import Array, inline, kernel, prefetch
from .journal import Enrolled
from .table import AHEAD, NEAR, NOWHERE, Index, home_slot, next_slot, occupy, probe, warm

ENROLMENT = np.dtype(
    [
        ("key", "u8"),
        ("check", "u4"),
        ("second", "u4"),  # of its counted allocation; 0 once it has been merged into an earlier enrolment
        ("millisecond", "u2"),
        ("arm", "i4"),
        ("holdout", "?"),
        ("extras", "u4"),  # where its words begin among the extras
    ]
)
# An enrolment's extras are only those that its experiment needs: its segments' codes, then two words for each feature
# of its context, then these three if the experiment forgets.
LATEST_S, ARRIVED_S, RETURNING = range(-3, 0)  # its latest allocation's own time and arrival; and its first one's mark

OPENED, CONTESTED = 1, 2  # an allocation brought a new unit, or would change what is counted for a known one


class Table(NamedTuple):
    """The enrolments, as kernels see them."""

    rows: Array
    by_unit: Index
    extras: Array
    experiments: Array
    arms: Array


class Enrolments:
    expected = 0  # a guess at how many there will be, which saves growing again and again

    def __init__(self, catalog: Catalog, rows: Array, extras: Array) -> None:
        self.catalog, self._rows, self._extras = catalog, Pool(rows), Pool(extras)
        self._reindex(0)

    def __len__(self) -> int:
        return self._rows.size

    @property
    def rows(self) -> Array:
        return self._rows.used

    @property
    def extras(self) -> Array:
        return self._extras.used

    @property
    def table(self) -> Table:
        return Table(self._rows.rows, self._index, self._extras.rows, self.catalog.experiments, self.catalog.arms)

    def enrol(self, events: Events, arrived_s: int, tallies: Array) -> tuple[Enrolled, Array]:
        """Also says which allocations are OPENED, and which CONTESTED. Those wait for `reenrol`."""
        enrolled, fates, _ = self._add(events, arrived_s, tallies, 0)
        return enrolled, fates

    def reenrol(self, events: Events, arrived_s: int, tallies: Array) -> list[Enrolled]:
        enrolled, _, ousted = self._add(events, arrived_s, tallies, 2 * len(events.allocations))
        allocations = np.zeros(len(ousted.rows), ALLOCATIONS)
        allocations["arm"], allocations["holdout"] = ousted.rows["arm"], ousted.rows["holdout"]
        allocations["time"], allocations["update"] = times(ousted.rows), -1
        return [enrolled, Enrolled(allocations, np.full(len(allocations), -1, np.int8), _details(ousted, ousted.rows))]

    def details(self, rows: Array) -> Details:
        return _details(self.table, self.rows.take(rows)) if len(self.extras) else Details()

    def find(self, units: Array, experiments: Array, times_ms: Array) -> Array:
        """Each unit's first enrolment to start at or after its time, or NOWHERE."""
        found = np.empty(len(units), np.int64)
        _find_each(
            self.table, units["key"].copy(), units["check"].copy(), experiments.astype(np.int64), times_ms, found
        )
        return found

    def marks(self, rows: Array, mark: int) -> Array:
        """Where among the extras these enrolments have LATEST_S, ARRIVED_S or RETURNING."""
        enrolments = self.rows.take(rows)
        places: Array = enrolments["extras"] + self._words(enrolments) + mark
        return places

    def keep(self, kept: Array) -> None:
        rows = pick(self.rows, kept)
        if len(self.extras):
            words = self._words(rows)
            starts = words.cumsum() - words
            self._extras = Pool(self.extras[(rows["extras"] - starts).repeat(words) + np.arange(words.sum())])
            rows["extras"] = starts
        self._rows = Pool(rows)
        self._reindex(0)

    def _words(self, enrolments: Array) -> Array:
        words: Array = self.catalog.experiments["extras"][self.catalog.arms["experiment"][enrolments["arm"]]]
        return words

    def _add(self, events: Events, arrived_s: int, tallies: Array, most_ousted: int) -> tuple[Enrolled, Array, Table]:
        size, words = len(events.allocations), int(self.catalog.experiments["extras"].max())
        needed = len(self) + size
        self._rows.reserve(size)
        self._extras.reserve(size * words)
        if not self._index.holds(needed):  # it at least doubles, since each growth enters every row again
            self._reindex(max(needed + needed // 3, min(self.expected, 16 * needed)))
        batch = _Batch(
            *(events.allocations, events.segments, events.contexts.view(np.uint32), arrived_s),
            *(np.zeros(size, np.int8), np.zeros(size, np.int8), tallies, np.array([len(self), len(self.extras), 0])),
            *(np.empty(most_ousted, ENROLMENT), np.empty(most_ousted * words, np.uint32)),
        )
        _enrol_each(self.table, batch)
        self._rows.size, self._extras.size, ousted = batch.sizes.tolist()
        enrolled = Enrolled(events.allocations, batch.counts, Details(events.segments, events.contexts))
        return enrolled, batch.fates, self.table._replace(rows=batch.ousted[:ousted], extras=batch.ousted_extras)

    def _reindex(self, rows: int) -> None:
        # The old index goes before the new one's pages are touched, so the two never take memory at once.
        self._index = Index.for_rows(max(rows, len(self)))
        _index_rows(self.rows, self.catalog.arms, self._index)


def times(enrolments: Array) -> Array:
    times_ms: Array = enrolments["second"].astype(np.int64) * 1000 + enrolments["millisecond"]
    return times_ms


def _details(table: Table, enrolments: Array) -> Details:
    """Columns past those of an enrolment's own experiment mean nothing."""
    if not len(table.extras):
        return Details()
    live, start = table.experiments[table.experiments["live"]], enrolments["extras"].astype(np.int64)
    context = start + table.experiments["segments"][table.arms["experiment"][enrolments["arm"]]]
    segments = table.extras.take(start[:, None] + np.arange(live["segments"].max()), mode="clip")
    contexts = table.extras.take(context[:, None] + np.arange(2 * live["features"].max()), mode="clip")
    return Details(segments, contexts.view(np.float64))


_ROWS, _EXTRAS, _OUSTED = range(3)


class _Batch(NamedTuple):
    allocations: Array
    segments: Array
    contexts: Array  # as words
    arrived_s: int
    counts: Array
    fates: Array
    tallies: Array
    sizes: Array  # how much is in use of _ROWS, _EXTRAS and _OUSTED
    ousted: Array  # copies of the enrolments that stop counting; with no room here, such an allocation is CONTESTED
    ousted_extras: Array


@inline
def time_of(enrolment: np.void) -> int:
    return int(np.int64(enrolment["second"]) * 1000 + enrolment["millisecond"])


@inline
def is_counted(table: Table, row: int, rules: np.void) -> bool:
    """Where units are forgotten, one that says that it is returning may have been counted before."""
    return not (rules["forgets"] and table.extras[_mark(table, row, rules, RETURNING)])


@inline
def around(table: Table, key: np.uint64, check: int, experiment: int, time: int) -> tuple[int, int, int]:
    """The unit's last enrolment to start at or before `time`, its first to start after, and a free slot for another."""
    before = after = NOWHERE
    slot, row = probe(table.by_unit, home_slot(table.by_unit, key, experiment), check)
    while row != NOWHERE:
        enrolment = table.rows[row]
        start, same_unit = time_of(enrolment), enrolment["key"] == key and enrolment["check"] == check
        if same_unit and enrolment["second"] and table.arms[enrolment["arm"]]["experiment"] == experiment:
            if start <= time and (before == NOWHERE or start > time_of(table.rows[before])):
                before = row
            if start > time and (after == NOWHERE or start < time_of(table.rows[after])):
                after = row
        slot, row = probe(table.by_unit, next_slot(table.by_unit, slot), check)
    return before, after, slot


@inline
def warm_row(table: Table, key: np.uint64, check: int, experiment: int) -> None:
    """Asks for the row that `around` will look at first. Its slot should be warm by now."""
    row = probe(table.by_unit, home_slot(table.by_unit, key, experiment), check)[1]
    prefetch(table.rows, row)
    prefetch(table.rows, row + 1)  # a row may lie across two cache lines


@kernel
def _enrol_each(table: Table, batch: _Batch) -> None:
    last = len(batch.allocations) - 1
    for at in range(len(batch.allocations)):
        later, sooner = batch.allocations[min(at + AHEAD, last)], batch.allocations[min(at + NEAR, last)]
        warm(table.by_unit, later["key"], table.arms[later["arm"]]["experiment"])
        warm_row(table, sooner["key"], sooner["check"], table.arms[sooner["arm"]]["experiment"])
        allocation = batch.allocations[at]
        experiment = table.arms[allocation["arm"]]["experiment"]
        rules, tally = table.experiments[experiment], batch.tallies[experiment]
        tally["newest_ms"] = max(tally["newest_ms"], allocation["time"])
        if rules["anonymous"] or not rules["live"]:
            batch.counts[at] = rules["live"]
            continue
        before, after, slot = around(table, allocation["key"], allocation["check"], experiment, allocation["time"])
        if before == NOWHERE and after == NOWHERE:
            _begin(table, batch, at, rules, _new_row(table, batch, at, rules, slot))
            batch.fates[at] = OPENED
        else:
            _enrol_known(table, batch, at, rules, before, after, slot)


@inline
def _enrol_known(table: Table, batch: _Batch, at: int, rules: np.void, before: int, after: int, slot: int) -> None:
    """An enrolment lasts until `remember` passes with no allocation; or, unless the experiment forgets, for good.

    before          its latest + remember                 after
      |=====================|                               |===========
           x inside: a repeat       x alone: a new enrolment
                                                 x reaches `after`, and ousts it
                        x does both, and so merges `after` into `before`
    """
    allocation, remember_ms = batch.allocations[at], rules["remember_ms"]
    time, inside, reaches = allocation["time"], before != NOWHERE, before == NOWHERE
    if rules["forgets"]:
        inside = inside and time <= 1000 * np.int64(table.extras[_mark(table, before, rules, LATEST_S)]) + remember_ms
        reaches = after != NOWHERE and -(-time // 1000) * 1000 + remember_ms >= time_of(table.rows[after])
    repeats = inside and (time > time_of(table.rows[before]) or not _wins_tie(table, batch, at, rules, before))
    if (reaches or not repeats) and not len(batch.ousted):
        batch.fates[at] = CONTESTED
        return
    row = before if inside else after if reaches else _new_row(table, batch, at, rules, slot)
    arm = table.rows[row]["arm"] if repeats else allocation["arm"]
    for loser in (before if inside and not repeats else NOWHERE, after if reaches else NOWHERE):
        if loser != NOWHERE and is_counted(table, loser, rules):
            _oust(table, batch, loser, rules)
            _tally_repeat(table, batch, table.rows[loser]["arm"], arm)
    if inside and reaches:
        _prolong(table, row, rules, table.extras[_mark(table, after, rules, LATEST_S)], batch.arrived_s)
        table.rows[after]["second"] = 0
    if repeats:
        _tally_repeat(table, batch, allocation["arm"], arm)
        _prolong(table, row, rules, -(-time // 1000), batch.arrived_s)
    else:
        _begin(table, batch, at, rules, row)


@inline
def _wins_tie(table: Table, batch: _Batch, at: int, rules: np.void, row: int) -> bool:
    """By the arm's name, and last by segments and context, since some rule must hold whichever arrives first."""
    allocation, rival = batch.allocations[at], table.rows[row]
    ours = rules["forgets"] and allocation["returning"], table.arms[allocation["arm"]]["rank"], allocation["holdout"]
    theirs = not is_counted(table, row, rules), table.arms[rival["arm"]]["rank"], rival["holdout"]
    if ours != theirs:
        return bool(ours < theirs)
    for word in range(_detail_words(rules)):
        detail, kept = _detail(batch, at, rules, word), table.extras[rival["extras"] + word]
        if detail != kept:
            return bool(detail > kept)  # so a blank, which is 0, gives way
    return False


@inline
def _detail(batch: _Batch, at: int, rules: np.void, word: int) -> int:
    fields = rules["segments"]
    return int(batch.segments[at, word] if word < fields else batch.contexts[at, word - fields])


@inline
def _new_row(table: Table, batch: _Batch, at: int, rules: np.void, slot: int) -> int:
    row: int = batch.sizes[_ROWS]
    enrolment, allocation = table.rows[row], batch.allocations[at]
    enrolment["key"], enrolment["check"] = allocation["key"], allocation["check"]
    enrolment["extras"] = batch.sizes[_EXTRAS]
    occupy(table.by_unit, slot, allocation["check"], row)
    for word in range(rules["extras"]):
        table.extras[enrolment["extras"] + word] = 0
    batch.sizes[_ROWS] += 1
    batch.sizes[_EXTRAS] += rules["extras"]
    return row


@inline
def _begin(table: Table, batch: _Batch, at: int, rules: np.void, row: int) -> None:
    """Makes the allocation the enrolment's first."""
    enrolment, allocation = table.rows[row], batch.allocations[at]
    enrolment["second"], enrolment["millisecond"] = divmod(np.uint64(allocation["time"]), np.uint64(1000))
    enrolment["arm"], enrolment["holdout"] = allocation["arm"], allocation["holdout"]
    for word in range(_detail_words(rules)):
        table.extras[enrolment["extras"] + word] = _detail(batch, at, rules, word)
    if rules["forgets"]:
        table.extras[_mark(table, row, rules, RETURNING)] = allocation["returning"]
        _prolong(table, row, rules, -(-allocation["time"] // 1000), batch.arrived_s)
    if is_counted(table, row, rules):
        batch.counts[at] = 1
    else:
        _tally_repeat(table, batch, allocation["arm"], allocation["arm"])


@inline
def _prolong(table: Table, row: int, rules: np.void, latest_s: int, arrived_s: int) -> None:
    if rules["forgets"]:
        latest = _mark(table, row, rules, LATEST_S)
        table.extras[latest] = max(np.int64(table.extras[latest]), latest_s)
        table.extras[_mark(table, row, rules, ARRIVED_S)] = arrived_s


@inline
def _oust(table: Table, batch: _Batch, row: int, rules: np.void) -> None:
    at = batch.sizes[_OUSTED]
    batch.ousted[at] = table.rows[row]
    batch.ousted[at]["extras"] = start = at * (len(batch.ousted_extras) // len(batch.ousted))
    for word in range(rules["extras"]):
        batch.ousted_extras[start + word] = table.extras[table.rows[row]["extras"] + word]
    batch.sizes[_OUSTED] += 1


@inline
def _tally_repeat(table: Table, batch: _Batch, arm: int, counted_arm: int) -> None:
    tally = batch.tallies[table.arms[arm]["experiment"]]
    tally["duplicate"] += arm == counted_arm
    tally["crossover"] += arm != counted_arm


@inline
def _detail_words(rules: np.void) -> int:
    return int(rules["segments"] + 2 * rules["features"])


@inline
def _mark(table: Table, row: int, rules: np.void, mark: int) -> int:
    return int(table.rows[row]["extras"] + rules["extras"] + mark)


@kernel
def _find_each(table: Table, key: Array, check: Array, experiments: Array, times_ms: Array, found: Array) -> None:
    for at in range(len(found)):
        later = min(at + AHEAD, len(found) - 1)
        warm(table.by_unit, key[later], experiments[later])
        found[at] = around(table, key[at], check[at], experiments[at], times_ms[at] - 1)[1]


@kernel
def _index_rows(rows: Array, arms: Array, index: Index) -> None:
    for row in range(len(rows)):
        later, own = rows[min(row + 2 * AHEAD, len(rows) - 1)], rows[row]
        warm(index, later["key"], arms[later["arm"]]["experiment"])
        slot, other = probe(index, home_slot(index, own["key"], arms[own["arm"]]["experiment"]), own["check"])
        while other != NOWHERE:
            slot, other = probe(index, next_slot(index, slot), own["check"])
        occupy(index, slot, own["check"], row)
