"""Rows in the order they came, found through a small hash index. Only the rows are state; the index is derived."""

import secrets
from typing import NamedTuple

import numpy as np

from ..native.kernel import Array, inline, prefetch, words_before

NOWHERE = -1
AHEAD = 64  # how many rows ahead a loop asks for the slot that it will need
NEAR = 24  # and for the row that the slot names

_U = np.uint64
_FULLEST, _EMPTIEST = 0.75, 0.5  # the index's load before and after it grows


class Index(NamedTuple):
    """Open addressing. A slot holds its row's number plus 1, under as many bits of the row's hash as still fit."""

    slots: Array  # uint32
    row_mask: int
    multiplier: np.uint64  # secret, so that nobody can choose ids that crowd one slot

    @classmethod
    def for_rows(cls, rows: int, among: int = 0) -> "Index":
        """Where only some rows are entered, `among` is how many there are in all: a slot must fit any one's number."""
        size = int(rows / _EMPTIEST) + 64
        return cls(np.zeros(size, np.uint32), (1 << max(size, among).bit_length()) - 1, _U(secrets.randbits(64) | 1))

    def holds(self, rows: int) -> bool:
        return rows <= _FULLEST * len(self.slots)


def renumbered(kept: Array) -> Array:
    """Each row's number once the others are gone. NOWHERE stays NOWHERE."""
    numbers: Array = np.append(np.where(kept, kept.cumsum(dtype=np.int32) - 1, NOWHERE), NOWHERE)
    return numbers


@inline
def home_slot(index: Index, key: np.uint64, scope: int) -> int:
    mixed = (key + _U(scope) * _U(0x9E3779B97F4A7C15)) * index.multiplier
    return int(np.int64((mixed >> _U(32)) * _U(len(index.slots)) >> _U(32)))


@inline
def warm(index: Index, key: np.uint64, scope: int) -> None:
    slot = home_slot(index, key, scope)
    prefetch(index.slots, slot)
    prefetch(index.slots, slot + 11)


@inline
def next_slot(index: Index, slot: int) -> int:
    return slot + 1 if slot + 1 < len(index.slots) else 0


@inline
def probe(index: Index, slot: int, check: int) -> tuple[int, int]:
    """The next slot from `slot` on that may hold the unit, and its row; or else the first free slot, and NOWHERE."""
    while True:
        if slot + 8 < len(index.slots):  # eight at once, since the length of a run cannot be predicted
            others = words_before(index.slots, slot, check, ~index.row_mask)
            slot += others
            if others == 8:
                continue
        held = np.int64(index.slots[_U(slot)])
        if held == 0 or (held ^ check) & ~index.row_mask == 0:
            return slot, int(held & index.row_mask) - 1
        slot = next_slot(index, slot)


@inline
def occupy(index: Index, slot: int, check: int, row: int) -> None:
    index.slots[_U(slot)] = check & ~index.row_mask | row + 1
