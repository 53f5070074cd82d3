"""Rows in lists, one list for each unit within a scope. Each list runs from its newest row to its oldest."""

from typing import NamedTuple

import numpy as np

from ...agents.state import State
from ..model.pool import Pool
from ..model.sums import pick
from ..native.kernel import Array, inline, kernel
from .table import AHEAD, NOWHERE, Index, home_slot, next_slot, occupy, probe, warm

NODE = np.dtype([("key", "u8"), ("check", "u4"), ("scope", "i4"), ("previous", "i4")])


class ListsSnapshot(State):
    nodes: Array  # of NODE
    rows: Array


class Names(NamedTuple):
    """Names some lists."""

    key: Array
    check: Array
    scope: Array

    @classmethod
    def of(cls, units: Array, scope: Array | None = None) -> "Names":
        scope = np.zeros(len(units), np.int32) if scope is None else scope.astype(np.int32)
        return cls(units["key"].copy(), units["check"].copy(), scope)


class Lists:
    def __init__(self, snapshot: ListsSnapshot) -> None:
        self._nodes, self._rows = Pool(snapshot.nodes), Pool(snapshot.rows)
        self._link(0)

    @staticmethod
    def none(row: np.dtype[np.void]) -> ListsSnapshot:
        return ListsSnapshot(np.zeros(0, NODE), np.zeros(0, row))

    def __len__(self) -> int:
        return self._rows.size

    @property
    def nodes(self) -> Array:
        return self._nodes.used

    @property
    def rows(self) -> Array:
        return self._rows.used

    def snapshot(self) -> ListsSnapshot:
        return ListsSnapshot(self.nodes, self.rows)

    def heads(self, names: Names) -> Array:
        """The newest row of each list, or NOWHERE."""
        heads = np.full(len(names.key), NOWHERE)
        if len(self):
            _find_heads(self.nodes, self._index, *names, heads)
        return heads

    def push(self, names: Names) -> slice:
        """Adds a row of zeros to each list, and says where they are."""
        added = slice(len(self), len(self) + len(names.key))
        for pool in (self._nodes, self._rows):
            pool.reserve(len(names.key))
            pool.size = added.stop
        nodes = self.nodes[added]
        nodes["key"], nodes["check"], nodes["scope"] = names
        self.rows[added].view(np.uint8)[:] = 0
        self._link(added.start if self._index.holds(len(self)) else 0)
        return added

    def walk(self, heads: Array, stops: Array | None = None) -> tuple[Array, Array]:
        """The rows from each head down to, but not at, its stop; and for each row, the index of its head."""
        stops, lengths = np.full(len(heads), NOWHERE) if stops is None else stops, np.empty(len(heads), np.int64)
        _walk(self.nodes, heads, stops, lengths, lengths[:0])
        rows = np.empty(lengths.sum(), np.int64)
        _walk(self.nodes, heads, stops, lengths, rows)
        return rows, np.arange(len(heads)).repeat(lengths)

    def keep(self, kept: Array) -> None:
        self._nodes, self._rows = Pool(pick(self.nodes, kept)), Pool(pick(self.rows, kept))
        self._link(0)

    def _link(self, first: int) -> None:
        if not first:
            self._index = Index.for_rows(len(self))
        _link_nodes(self.nodes, self._index, first)


@inline
def _find(nodes: Array, index: Index, key: np.uint64, check: int, scope: int) -> tuple[int, int]:
    slot, row = probe(index, home_slot(index, key, scope), check)
    while row != NOWHERE and (nodes[row]["key"] != key or nodes[row]["check"] != check or nodes[row]["scope"] != scope):
        slot, row = probe(index, next_slot(index, slot), check)
    return slot, row


@kernel
def _find_heads(nodes: Array, index: Index, key: Array, check: Array, scope: Array, heads: Array) -> None:
    for at in range(len(heads)):
        later = min(at + AHEAD, len(heads) - 1)
        warm(index, key[later], scope[later])
        heads[at] = _find(nodes, index, key[at], check[at], scope[at])[1]


@kernel
def _link_nodes(nodes: Array, index: Index, first: int) -> None:
    for row in range(first, len(nodes)):
        later, node = nodes[min(row + AHEAD, len(nodes) - 1)], nodes[row]
        warm(index, later["key"], later["scope"])
        slot, node["previous"] = _find(nodes, index, node["key"], node["check"], node["scope"])
        occupy(index, slot, node["check"], row)


@kernel
def _walk(nodes: Array, heads: Array, stops: Array, lengths: Array, rows: Array) -> None:
    """Measures each list, and gives as many of their rows as there is room for."""
    size = 0
    for at in range(len(heads)):
        row, first = heads[at], size
        while row > stops[at]:
            if size < len(rows):
                rows[size] = row
            row, size = nodes[row]["previous"], size + 1
        lengths[at] = size - first
