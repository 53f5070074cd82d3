"""Each enrolled unit's responses for each metric, in order of time, and the outcome that they add up to.

A credit keeps the unit's running total, so a response that comes in order costs one step. One that does not has the
credits after it taken back and worked out again. The journal therefore adds up to the same for any order of arrival.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from ..model.catalog import CONVERSION, COUNT, REWARD, SUM
from ..model.events import PRICE_LEFT_OUT, PRICED
from ..native.kernel import Array, inline, kernel, prefetch
from .enrolments import Enrolments, Table, around, is_counted, time_of, warm_row
from .journal import CHANGE, DUPLICATE, EARLY, JOINED, LATE, ZERO, Credited
from .lists import Lists, ListsSnapshot, Names
from .responses import counts, is_tallied
from .table import AHEAD, NEAR, NOWHERE, Index, home_slot, next_slot, occupy, probe, warm

CREDIT = np.dtype(
    [
        ("response", "i4"),
        ("enrolment", "i4"),
        ("number", "u4"),
        ("total", "f8"),  # so far, before any cap
        ("status", "u1"),
        ("first", "?"),
        ("converted", "?"),  # by this response or an earlier one, timely or late
    ]
)
_CHANGES_AT_ONCE = 1 << 15


class _Credits(NamedTuple):
    nodes: Array  # whose scope is the metric
    rows: Array
    responses: Array
    metrics: Array


class Credits:
    def __init__(self, snapshot: ListsSnapshot, enrolments: Enrolments, responses: Lists) -> None:
        self.lists, self._enrolments, self._responses = Lists(snapshot), enrolments, responses
        self.forget_ids()

    def add(self, offers: Iterable[tuple[Array, Array]]) -> Iterator[Credited]:
        """Takes rows of the held responses, and the metrics that they are for."""
        first = len(self.lists)
        for responses, metrics in offers:
            added = self.lists.push(Names.of(self._responses.nodes.take(responses), metrics))
            self.lists.rows["response"][added] = responses
        if not len(rows := np.arange(first, len(self.lists))):
            return
        _find_misplaced(self._view, first, misplaced := np.zeros(len(rows), bool))
        if misplaced.any():
            tails, list_of = self._tails(rows[misplaced], first)
            settled = np.sort(tails[tails < first])
            yield from self.describe(settled, -1)
            self._sort(tails, list_of)
            rows = np.append(settled, rows)
        yield from self.settle(rows)

    def of(self, units: Array, experiments: Array) -> Array:
        """The rows of all that is credited to each unit in its experiment, in order."""
        if not len(self.lists):
            return np.zeros(0, np.int64)
        rules = self._enrolments.catalog.experiments
        first, sizes = rules["first_metric"][experiments], (rules["end_metric"] - rules["first_metric"])[experiments]
        metrics = (first + sizes - sizes.cumsum()).repeat(sizes) + np.arange(sizes.sum())
        heads = self.lists.heads(Names.of(units.repeat(sizes), metrics))
        return np.sort(self.lists.walk(np.unique(heads))[0])

    def settle(self, rows: Array) -> Iterator[Credited]:
        """Works out these credits, which must be in order, and counts them."""
        with_ids = int(np.count_nonzero(self._responses.rows["id"][self.lists.rows["response"][rows]]))
        if with_ids and not (self._by_id.holds(self._ids + with_ids) and len(self.lists) <= self._by_id.row_mask):
            self._index_ids(rows, with_ids)
        self._ids += with_ids
        _settle_each(self._view, self._enrolments.table, self._by_id, rows)
        return self.describe(rows, 1)

    def describe(self, rows: Array, count: int) -> Iterator[Credited]:
        for first in range(0, len(rows), _CHANGES_AT_ONCE):
            changes = np.empty(len(own := rows[first : first + _CHANGES_AT_ONCE]), CHANGE)
            _describe_each(self._view, self._enrolments.table, own, count, changes)
            yield Credited(changes, self._enrolments.details(changes["enrolment"]))

    def forget_ids(self) -> None:
        """For when rows have moved. The index of ids is made again once it is needed."""
        self._by_id = Index.for_rows(0)
        self._ids = len(self._by_id.slots)

    @property
    def _view(self) -> _Credits:
        return _Credits(self.lists.nodes, self.lists.rows, self._responses.rows, self._enrolments.catalog.metrics)

    def _index_ids(self, unsettled: Array, more: int) -> None:
        has_id = self._responses.rows["id"][self.lists.rows["response"]] != 0
        has_id[unsettled] = False
        self._ids = int(np.count_nonzero(has_id))
        self._by_id = Index.for_rows(self._ids + more, among=len(self.lists))
        _index_each(self._view, self._by_id, has_id.nonzero()[0])

    def _tails(self, misplaced: Array, first_new: int) -> tuple[Array, Array]:
        """The rows of each list from its earliest misplaced response on, and which list each is of."""
        nodes = self.lists.nodes.take(misplaced)
        heads, list_of = np.unique(self.lists.heads(Names.of(nodes, nodes["scope"])), return_inverse=True)
        since_ms, stops = np.full(len(heads), np.iinfo(np.int64).max), heads.copy()
        np.minimum.at(since_ms, list_of, self._responses.rows["time"][self.lists.rows["response"][misplaced]])
        _find_stops(self._view, first_new, since_ms, stops)
        return self.lists.walk(heads, stops)

    def _sort(self, tails: Array, list_of: Array) -> None:
        _write_ranks(self._view, tails, ranks := np.empty((3, len(tails))))
        order = np.lexsort((*ranks[::-1], -list_of))[::-1]  # tails run backwards
        self.lists.rows["response"][tails] = self.lists.rows["response"][tails[order]]


@inline
def _response(credits: _Credits, row: int) -> np.void:
    response: np.void = credits.responses[credits.rows[row]["response"]]
    return response


@inline
def _rank(response: np.void) -> tuple[int, float, int]:
    """Of two at one time the larger is first, since some rule must hold whichever arrives first."""
    return response["time"], np.inf if np.isnan(response["value"]) else -response["value"], response["span_ms"]


@kernel
def _write_ranks(credits: _Credits, rows: Array, ranks: Array) -> None:
    for at, row in enumerate(rows):
        ranks[0, at], ranks[1, at], ranks[2, at] = _rank(_response(credits, row))


@kernel
def _find_misplaced(credits: _Credits, first: int, misplaced: Array) -> None:
    for at in range(len(misplaced)):
        previous = credits.nodes[first + at]["previous"]
        if previous != NOWHERE:
            misplaced[at] = _rank(_response(credits, first + at)) < _rank(_response(credits, previous))


@kernel
def _find_stops(credits: _Credits, first_new: int, since_ms: Array, stops: Array) -> None:
    for at in range(len(stops)):
        while stops[at] >= first_new or (
            stops[at] != NOWHERE and _response(credits, stops[at])["time"] >= since_ms[at]
        ):
            stops[at] = credits.nodes[stops[at]]["previous"]


@kernel
def _settle_each(credits: _Credits, table: Table, by_id: Index, rows: Array) -> None:
    for at, row in enumerate(rows):
        later, sooner = (
            credits.nodes[rows[min(at + AHEAD, len(rows) - 1)]],
            credits.nodes[rows[min(at + NEAR, len(rows) - 1)]],
        )
        warm(table.by_unit, later["key"], credits.metrics[later["scope"]]["experiment"])
        warm_row(table, sooner["key"], sooner["check"], credits.metrics[sooner["scope"]]["experiment"])
        credit, response, previous = credits.rows[row], _response(credits, row), credits.nodes[row]["previous"]
        metric = credits.metrics[credits.nodes[row]["scope"]]
        credit["enrolment"] = _enrolment_for(credits, table, row, metric["experiment"])
        credit["number"] = 1 if previous == NOWHERE else credits.rows[previous]["number"] + 1
        credit["total"], converted = _before(credits, row)

        rules, allocated = table.experiments[metric["experiment"]], time_of(table.rows[credit["enrolment"]])
        resent = response["id"] != 0 and _is_resent(credits, by_id, row)
        counted = is_counted(table, credit["enrolment"], rules)
        early = response["time"] + response["span_ms"] <= allocated
        late = response["time"] - allocated > rules["censor_ms"] or not counted
        converts = response["goal"] == metric["goal"] and (response["value"] > 0 or metric["takes_zero"])
        worth_something, once = counts(metric, response["value"]), metric["measure"] in (CONVERSION, REWARD)

        credit["first"] = converts and worth_something and counted and not (converted or resent or early)
        credit["converted"] = converted or credit["first"]
        repeat = resent or (once and not credit["first"])
        credit["status"] = (
            ZERO if not worth_something else EARLY if early else LATE if late else DUPLICATE if repeat else JOINED
        )
        if credit["status"] == JOINED or (metric["measure"] == CONVERSION and not (resent or early or late)):
            credit["total"] += _amount(metric, response)


@inline
def _enrolment_for(credits: _Credits, table: Table, row: int, experiment: int) -> int:
    """The last to start by the response's time; or the next, if it is late for that one and spans the next."""
    node, response = credits.nodes[row], _response(credits, row)
    before, after, _ = around(table, node["key"], node["check"], experiment, response["time"])
    if before != NOWHERE and after != NOWHERE:
        late = response["time"] - time_of(table.rows[before]) > table.experiments[experiment]["censor_ms"]
        spans = response["time"] + response["span_ms"] > time_of(table.rows[after])
        passed = node["previous"] != NOWHERE and credits.rows[node["previous"]]["enrolment"] == after
        return after if (late and spans) or passed else before
    return max(before, after)


@inline
def _before(credits: _Credits, row: int) -> tuple[float, bool]:
    """The enrolment's total before this credit, and whether it had converted."""
    previous = credits.nodes[row]["previous"]
    if previous == NOWHERE or credits.rows[previous]["enrolment"] != credits.rows[row]["enrolment"]:
        return 0.0, False
    return credits.rows[previous]["total"], credits.rows[previous]["converted"]


@inline
def _amount(metric: np.void, response: np.void) -> float:
    value: float = 0.0 if np.isnan(response["value"]) else response["value"]
    if metric["measure"] == COUNT:
        return 1.0 if value > 0 else 0.0
    if metric["measure"] == SUM and response["price"] == PRICE_LEFT_OUT:
        return 0.0
    if metric["measure"] == SUM and response["goal"] == metric["minus"]:
        return -abs(value)
    return value if response["price"] == PRICED or metric["measure"] != CONVERSION else 0.0


@inline
def _is_resent(credits: _Credits, by_id: Index, row: int) -> bool:
    """Whether an earlier credit has its unit, metric, goal and id. If none has, it is entered as the one that does."""
    node, response = credits.nodes[row], _response(credits, row)
    check = node["check"] ^ np.uint32(response["id"] >> np.uint64(32))
    slot, other = probe(by_id, home_slot(by_id, node["key"] + response["id"], node["scope"]), check)
    while other != NOWHERE:  # an entry may be stale, since sorting moves responses between credits
        rival, sent = credits.nodes[other], _response(credits, other)
        same_list = (rival["key"], rival["check"], rival["scope"]) == (node["key"], node["check"], node["scope"])
        if other < row and same_list and (sent["id"], sent["goal"]) == (response["id"], response["goal"]):
            return True
        slot, other = probe(by_id, next_slot(by_id, slot), check)
    occupy(by_id, slot, check, row)
    return False


@kernel
def _index_each(credits: _Credits, by_id: Index, rows: Array) -> None:
    for row in rows:
        _is_resent(credits, by_id, row)


@kernel
def _describe_each(credits: _Credits, table: Table, rows: Array, count: int, changes: Array) -> None:
    for at in range(len(rows)):
        prefetch(table.rows, credits.rows[rows[min(at + NEAR, len(rows) - 1)]]["enrolment"])
        change, credit, response = changes[at], credits.rows[rows[at]], _response(credits, rows[at])
        enrolment, code = table.rows[credit["enrolment"]], credits.nodes[rows[at]]["scope"]
        metric, allocated = credits.metrics[code], time_of(enrolment)
        change["count"], change["enrolment"], change["metric"] = count, credit["enrolment"], code
        change["arm"], change["holdout"], change["allocated"] = enrolment["arm"], enrolment["holdout"], allocated
        change["responded"] = response["time"] if credit["status"] == EARLY else max(response["time"], allocated)
        change["status"], change["first"], change["number"] = credit["status"], credit["first"], credit["number"]
        change["origin"], change["tallied"] = response["origin"], is_tallied(metric, response["goal"])
        change["amount"] = _amount(metric, response)
        change["before"] = min(max(_before(credits, rows[at])[0], -metric["cap"]), metric["cap"])
        change["after"] = min(max(credit["total"], -metric["cap"]), metric["cap"])
