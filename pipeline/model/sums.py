"""Totals by key, for keys that are short rows of integers."""

from collections.abc import Mapping, Sequence

import numpy as np

from ...agents.state import State
from ..native.kernel import Array, inline, kernel, prefetch
from .pool import Pool

_AHEAD = 16  # how many keys ahead their slots are asked for


class Cells(State):
    keys: Array  # (cells,), whose named fields are all int64
    totals: Array  # (cells,), whose named fields are all float64, which is exact for counts; or (cells, numbers)

    @classmethod
    def empty(cls, keys: str, totals: str | int, size: int = 0) -> "Cells":
        """Takes the fields' names, with spaces between."""
        numbers = np.zeros((size, totals)) if isinstance(totals, int) else np.zeros(size, fields(totals, "f8"))
        return cls(np.zeros(size, fields(keys)), numbers)

    def like(self, columns: Mapping[str, Array], size: int) -> "Cells":
        """Cells of this type, from the columns that their fields name."""
        cells = Cells(np.empty(size, self.keys.dtype), np.empty(size, self.totals.dtype))
        for part in (cells.keys, cells.totals):
            for name in part.dtype.names or ():
                part[name] = columns[name]
        return cells

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, rows: Array | slice) -> "Cells":
        if isinstance(rows, slice):
            return Cells(self.keys[rows], self.totals[rows])
        return Cells(pick(self.keys, rows), pick(self.totals, rows))

    @classmethod
    def stack(cls, parts: Sequence["Cells"]) -> "Cells":
        return cls(concatenate([part.keys for part in parts]), concatenate([part.totals for part in parts]))


class Sums:
    """Starts from some cells, or from none of their type. Cells stay in the order in which their keys first came."""

    def __init__(self, cells: Cells) -> None:
        self._none, self._width = Cells(cells.keys[:0].copy(), cells.totals[:0].copy()), matrix(cells.totals).shape[1]
        self._keys, self._totals = Pool(cells.keys[:0].copy()), Pool(np.zeros(0))
        self._slots = _slots_for(len(cells))
        if len(cells):
            self.add(cells)

    @property
    def keys(self) -> Array:
        return self._keys.used

    @property
    def totals(self) -> Array:
        """(rows, totals). Keep no view of it while cells are added."""
        return self._totals.used.reshape(len(self.keys), self._width)

    def add(self, cells: Cells) -> None:
        rows = self.rows_for(cells.keys)
        add_rows(self.totals, rows, matrix(cells.totals))

    def rows_for(self, keys: Array) -> Array:
        """Each key's row of `totals`."""
        size, rows = self._keys.size, np.empty(len(keys), np.int64)
        self._keys.reserve(len(keys))
        known = matrix(self._keys.rows, np.int64)
        if 2 * (size + len(keys)) > len(self._slots):
            self._slots = _slots_for(2 * (size + len(keys)))
            _find_rows(known[:size], known, 0, self._slots, np.empty(size, np.int64))
        self._keys.size = _find_rows(matrix(keys, np.int64), known, size, self._slots, rows)
        self._totals.reserve((self._keys.size - size) * self._width)
        self._totals.size = self._keys.size * self._width
        self.totals[size:] = 0
        return rows

    def cells(self) -> Cells:
        return _unless_zero(self._none, matrix(self.keys, np.int64).copy(), self.totals.copy())

    def last_cells(self) -> Cells:
        """As `cells`, but they take over its arrays, so it is of no more use."""
        return _unless_zero(self._none, matrix(self._keys.rows, np.int64), self.totals)


def fields(names: str, kind: str = "i8") -> np.dtype[np.void]:
    return np.dtype([(name, kind) for name in names.split()])


def combine(*parts: Cells) -> Cells:
    """One cell for each key, in the order in which the keys first came."""
    cells = Cells.stack(parts)
    keys, given, which = matrix(cells.keys, np.int64), matrix(cells.totals), np.empty(len(cells), np.int64)
    size = _find_rows(keys, known := np.empty_like(keys), 0, _slots_for(len(keys)), which)
    add_rows(totals := np.zeros((size, given.shape[1])), which, given)
    return _unless_zero(cells, known, totals)


def distinct_keys(keys: Array) -> tuple[Array, Array]:
    """The first row of each different integer, and for each row which of those it equals. Nothing is sorted."""
    rows, which = np.empty((2, len(keys)), np.int64)
    return rows[: _find_firsts(keys.astype(np.int64, copy=False), _slots_for(len(keys)), rows, which)], which


def columns_of(*tables: Array) -> dict[str, Array]:
    return {name: records[name] for records in tables for name in records.dtype.names or ()}


def filled(records: Array, columns: Mapping[str, Array | float]) -> Array:
    """Sets those of the records' fields that the columns name."""
    for name in records.dtype.names or ():
        if name in columns:
            records[name] = columns[name]
    return records


def pick(records: Array, rows: Array) -> Array:
    """By numbers or by flags. numpy's indexing would copy each record field by field."""
    return records.take(rows.nonzero()[0] if rows.dtype == bool else rows, 0)


def concatenate(parts: Sequence[Array]) -> Array:
    """numpy's own would copy each record field by field. A lone part is not copied."""
    held = [part for part in parts if len(part)] or parts[:1]
    if len(held) == 1:
        return held[0]
    whole: Array = np.concatenate([part.view(f"V{part.itemsize}") for part in held]).view(held[0].dtype)
    return whole


def matrix(records: Array, kind: type = np.float64) -> Array:
    """(records, fields): a view of records whose fields are all of one kind."""
    records = np.ascontiguousarray(records)
    return records.view(kind).reshape(len(records), len(records.dtype.names)) if records.dtype.names else records


def _slots_for(keys: int) -> Array:
    return np.zeros(2 << keys.bit_length(), np.int32)


def _unless_zero(kind: Cells, keys: Array, totals: Array) -> Cells:
    """Cells of that type, but for those whose totals have come back to zero. They take over both arrays.

    `keys` may have room to spare.
    """
    size = _drop_zeros(keys, totals)
    keys, totals = (part[:size].copy() if 2 * size < len(part) else part[:size] for part in (keys, totals))
    return Cells(_typed(kind.keys, keys), _typed(kind.totals, totals))


def _typed(kind: Array, numbers: Array) -> Array:
    return numbers.reshape(-1).view(kind.dtype) if kind.dtype.names else numbers


@kernel
def _find_rows(keys: Array, known: Array, size: int, slots: Array, rows: Array) -> int:
    """Adds new keys to the first `size` of `known`, and gives the new size. At first `rows` holds each key's slot."""
    for at in range(len(keys)):
        mixed = 0
        for part in range(keys.shape[1]):
            mixed += keys[at, part] * (0x2545F4914F6CDD1D * (2 * part + 1) ^ 0x1B03738712FAD5C9 << 2 * part + 1)
        rows[at] = _slot_of(mixed, slots)
    for at in range(len(keys)):
        prefetch(slots, rows[min(at + _AHEAD, len(keys) - 1)])
        slot = rows[at]
        while slots[slot] and not _same_key(keys, at, known, slots[slot] - 1):
            slot = slot + 1 & len(slots) - 1
        if not slots[slot]:
            for part in range(keys.shape[1]):
                known[size, part] = keys[at, part]
            slots[slot] = size = size + 1
        rows[at] = slots[slot] - 1
    return size


@kernel
def _find_firsts(keys: Array, slots: Array, rows: Array, which: Array) -> int:
    size = 0
    for at, key in enumerate(keys):
        slot = _slot_of(key, slots)
        while slots[slot] and keys[rows[slots[slot] - 1]] != key:
            slot = slot + 1 & len(slots) - 1
        if not slots[slot]:
            rows[size] = at
            slots[slot] = size = size + 1
        which[at] = slots[slot] - 1
    return size


@kernel
def _drop_zeros(keys: Array, totals: Array) -> int:
    """Moves the others to the front, and says how many they are."""
    size = 0
    for at in range(len(totals)):
        kept = False
        for total in range(totals.shape[1]):
            totals[size, total] = totals[at, total]
            kept |= totals[at, total] != 0
        for part in range(keys.shape[1] * (size < at)):
            keys[size, part] = keys[at, part]
        size += kept
    return size


@inline
def _slot_of(number: int, slots: Array) -> int:
    return ((number ^ number >> 29) * 0x3C79AC492BA7B653 >> 32) & len(slots) - 1


@inline
def _same_key(keys: Array, at: int, known: Array, row: int) -> bool:
    differing = 0
    for part in range(keys.shape[1]):
        differing |= keys[at, part] ^ known[np.uint64(row), part]
    return differing == 0


@kernel
def add_rows(totals: Array, rows: Array, more: Array) -> None:
    for at in range(len(rows)):
        for total in range(totals.shape[1]):
            totals[np.uint64(rows[at]), total] += more[at, total]
