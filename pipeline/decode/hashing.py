"""Hashes of cells of text. Murmur3 (x64, 128 bits) makes the keys that are stored; a quicker one tells names apart."""

from collections.abc import Callable, Mapping

import numpy as np

from ..model.sums import distinct_keys
from ..native.kernel import Array, inline, kernel, word_at
from .columns import FALSE, INTEGER, NULL, TEXT, TRUE, Text

BLANK, UNKNOWN, NOT_TEXT = -1, -2, -3

_U = np.uint64
_C1, _C2 = _U(0x87C37B91114253D5), _U(0x4CF5AD432745937F)


class Names:
    """Numbers, looked up by a name within a scope. Names are told apart by their 64-bit fingerprints."""

    def __init__(self, numbers: Mapping[tuple[int, str], int]) -> None:
        size = 8 << len(numbers).bit_length()
        self._hashes, self._numbers = np.zeros(size, _U), np.full(size, UNKNOWN, np.int32)
        scopes = np.array([scope for scope, _ in numbers], np.int32)
        hashes = _fingerprints(Text.of([name for _, name in numbers]), scopes)
        for hashed, number in zip(hashes.tolist(), numbers.values(), strict=True):
            slot = hashed % size
            while self._numbers[slot] != UNKNOWN:
                slot = (slot + 1) % size
            self._hashes[slot], self._numbers[slot] = hashed, number

    def find(self, text: Text, scopes: Array | None = None) -> Array:
        """Each cell's number, or BLANK, UNKNOWN or NOT_TEXT."""
        found = np.empty(len(text.form), np.int32)
        _find(*text, np.zeros_like(found) if scopes is None else scopes, self._hashes, self._numbers, found)
        return found


def hash_cells(text: Text, seeds: Array | None = None) -> tuple[Array, Array]:
    """The hash's first 64 bits, and its next 32."""
    size = len(text.form)
    key, check = np.zeros(size, _U), np.zeros(size, np.uint32)
    _hash_cells(*text, np.zeros(size, np.int32) if seeds is None else seeds, key, check)
    return key, check


def distinct(text: Text, seeds: Array | None = None) -> tuple[Array, Array]:
    """A row for each different cell, and for each row which of those it equals."""
    return distinct_keys(_fingerprints(text, seeds).view(np.int64))


def each_distinct(text: Text, read: Callable[[str], object], most: int = 200) -> Array:
    """What `read` makes of each cell, calling it once for each different one. No cell may be ABSENT or NULL."""
    rows, which = distinct(text)
    readings: Array = np.array(list(map(read, text.cells(rows, most))))[which]
    return readings


def _fingerprints(text: Text, seeds: Array | None) -> Array:
    prints = np.zeros(len(text.form), _U)
    _fingerprint_each(*text, np.zeros(len(prints), np.int32) if seeds is None else seeds, prints)
    return prints


@kernel
def _fingerprint_each(data: Array, start: Array, end: Array, form: Array, seeds: Array, prints: Array) -> None:
    for row in range(len(form)):
        if form[row] > NULL:
            prints[row] = _fingerprint(data, start[row], end[row], seeds[row])


@inline
def _fingerprint(data: Array, start: int, end: int, seed: int) -> np.uint64:
    """Murmur3's last step alone, on each word in turn."""
    mixed = _U(seed << 32 | end - start) * _C1
    while start + 8 < end:
        mixed, start = _finish(mixed ^ word_at(data, start)), start + 8
    return _finish(mixed ^ _tail(data, start, end))


@kernel
def _hash_cells(data: Array, start: Array, end: Array, form: Array, seeds: Array, key: Array, check: Array) -> None:
    for row in range(len(form)):
        if form[row] > NULL:
            key[row], check[row] = _murmur3(data, start[row], end[row], seeds[row])


@kernel
def _find(
    data: Array, start: Array, end: Array, form: Array, scopes: Array, hashes: Array, numbers: Array, found: Array
) -> None:
    last = _U(len(hashes) - 1)
    for row in range(len(form)):
        if form[row] <= NULL or start[row] == end[row]:
            found[row] = BLANK
        elif form[row] != TEXT and form[row] != INTEGER and form[row] != TRUE and form[row] != FALSE:
            found[row] = NOT_TEXT
        else:
            hashed = _fingerprint(data, start[row], end[row], scopes[row])
            slot = hashed & last
            while hashes[slot] != hashed and numbers[slot] != UNKNOWN:
                slot = slot + _U(1) & last
            found[row] = numbers[slot]


@inline
def _murmur3(data: Array, start: int, end: int, seed: int) -> tuple[np.uint64, np.uint64]:
    h1 = h2 = _U(np.uint32(seed))
    at = start
    while at + 16 <= end:
        h1 = (_rotate(h1 ^ _rotate(word_at(data, at) * _C1, 31) * _C2, 27) + h2) * _U(5) + _U(0x52DCE729)
        h2 = (_rotate(h2 ^ _rotate(word_at(data, at + 8) * _C2, 33) * _C1, 31) + h1) * _U(5) + _U(0x38495AB5)
        at += 16
    h1 ^= _rotate(_tail(data, at, end) * _C1, 31) * _C2 ^ _U(end - start)
    h2 ^= _rotate(_tail(data, at + 8, end) * _C2, 33) * _C1 ^ _U(end - start)
    h1, h2 = _finish(h1 + h2), _finish(h1 + h2 + h2)
    return h1 + h2, h1 + h2 + h2


@inline
def _tail(data: Array, at: int, end: int) -> np.uint64:
    """Up to eight bytes as a word."""
    size, word = min(end - at, 8), _U(0)
    if size > 0 and at + 8 <= len(data):
        word = word_at(data, at) & ~_U(0) >> _U(64 - 8 * size)
    else:
        for byte in range(size):
            word |= _U(data[at + byte]) << _U(8 * byte)
    return word


@inline
def _rotate(word: np.uint64, bits: int) -> np.uint64:
    return word << _U(bits) | word >> _U(64 - bits)


@inline
def _finish(word: np.uint64) -> np.uint64:
    word = (word ^ word >> _U(33)) * _U(0xFF51AFD7ED558CCD)
    word = (word ^ word >> _U(33)) * _U(0xC4CEB9FE1A85EC53)
    return word ^ word >> _U(33)
