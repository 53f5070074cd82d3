"""Checks the syntax of one JSON object, and finds the wanted fields in it."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ...model.limits import MAX_NESTING
from ...native.kernel import Array, byte_at, equal_bytes, inline, lowest_bit, routine
from ..columns import ABSENT, ESCAPED, LIST, OTHER, TEXT
from ..tokens import (
    CLOSE_LIST,
    CLOSE_OBJECT,
    COLON,
    COMMA,
    DOT,
    OPEN_LIST,
    OPEN_OBJECT,
    QUOTE,
    peek,
    skip_bare,
    skip_blanks,
    skip_string,
    unescape,
)

VALID, BROKEN, NOT_OBJECT, TOO_DEEP = range(4)

# A row for each scalar of an object, and one for its end: where the text before it starts, that text's size, and the
# scalar's own size, form and path. The size is 0 once another event has had another scalar there.
_STEP = np.dtype([(name, "i8") for name in ("start", "lead", "size", "form", "path")])
_END, _UNUSABLE = -2, -3  # in place of a path
_MOST_STEPS = 500
MOST_KEYS = 62


class Keys(NamedTuple):
    """The dotted keys that are wanted, and the room in which to look for them."""

    spelling: Array  # each key's bytes, in a row of its own
    length: Array
    breaks: Array  # for each position, a bit for each key that ends there or has a dot there
    containers: int  # a bit for each key whose value is wanted even if it is a list or an object
    # For each open bracket: the keys that lead through it, the length of their common start, and the key that is it.
    levels: Array
    unescaped: Array  # a name that had escapes
    shape: Array  # of the last object that was read in full, by _STEP

    @classmethod
    def of(cls, keys: Mapping[str, bool]) -> "Keys":
        """At most MOST_KEYS, each with whether lists and objects are wanted."""
        encoded = [key.encode(errors="surrogatepass") for key in keys]
        width = max(map(len, encoded)) + 1
        breaks = np.zeros(width, np.int64)
        for bit, key in enumerate(encoded):
            breaks[[at for at, byte in enumerate(key + b".") if byte == DOT]] |= 1 << bit
        spelling = np.frombuffer(b"".join(key.ljust(width) for key in encoded) + bytes(32), np.uint8)
        containers = sum(wanted << bit for bit, wanted in enumerate(keys.values()))
        return cls(spelling, np.array(list(map(len, encoded))), breaks, containers, breaks, breaks, breaks)

    def with_room(self) -> "Keys":
        """Each buffer needs its own, since a shape points into it."""
        shape = np.empty(_MOST_STEPS + 1, _STEP)
        shape[0]["path"] = _UNUSABLE
        levels, unescaped = np.empty((MAX_NESTING + 1, 3), np.int64), np.empty(6 * len(self.breaks), np.uint8)
        return self._replace(levels=levels, unescaped=unescaped, shape=shape)


class Spans(NamedTuple):
    """The parts of a Text, with a row for each path and a column for each event."""

    start: Array
    end: Array
    form: Array


@inline
def scan_alike(data: Array, at: int, stop: int, shape: Array, found: Spans, row: int) -> tuple[int, int]:
    """Most events differ from an earlier one only in some scalars, and then all the rest need only be compared."""
    for index in range(len(shape) * (shape[0]["path"] != _UNUSABLE)):
        step = shape[index]
        whole = step["lead"] + step["size"] + (step["size"] > 0)  # a byte more, or a number might go on
        same = _common_size(data, at, data, step["start"], min(whole, stop - at))
        if same < step["lead"]:
            break
        if step["path"] == _END:
            return at + same, VALID
        if step["size"] and same == whole:
            end, form = at + whole - 1, step["form"]
        else:
            (end, form), step["size"] = _skip_scalar(data, at + step["lead"], stop), 0
            if form == ABSENT:
                break
        _mark(found, step["path"], row, at + step["lead"], end, form)
        at = end
    return at, BROKEN


@routine
def scan_object(
    data: Array, at: int, stop: int, multiline: bool, keys: Keys, found: Spans, row: int
) -> tuple[int, int]:
    """Gives its end and its flaw. Each turn reads a value, the brackets that close after it, and the next key."""
    if peek(data, at, stop) != OPEN_OBJECT:
        return at, NOT_OBJECT
    levels, shape = keys.levels, keys.shape
    depth = objects = 0  # `objects` has a bit for each open bracket, set if it is a brace
    path, onward, length = -1, -1, 0
    steps, since, reusable = 0, at, not multiline
    flaw = BROKEN
    while True:
        byte = peek(data, at, stop)
        opened = byte in (OPEN_OBJECT, OPEN_LIST)
        if opened and depth == MAX_NESTING:
            flaw = TOO_DEEP
            break
        if opened:
            depth, objects, at = depth + 1, objects << 1 | (byte == OPEN_OBJECT), at + 1
            levels[depth, 0], levels[depth, 1], levels[depth, 2] = onward, length, -1
            if path >= 0 and keys.containers >> path & 1:
                found.start[path, row], found.form[path, row] = at - 1, LIST if byte == OPEN_LIST else OTHER
                levels[depth, 2], reusable = path, False
        else:
            end, form = _skip_scalar(data, at, stop)
            _mark(found, path, row, at, end, form)
            step = shape[steps]
            step["start"], step["lead"], step["size"], step["form"], step["path"] = (
                since,
                at - since,
                end - at,
                form,
                path,
            )
            steps, since, at = min(steps + 1, _MOST_STEPS), end, end
            if form == ABSENT:
                break

        closer = skip_blanks(data, at, stop, multiline)
        while depth and peek(data, closer, stop) == (CLOSE_OBJECT if objects & 1 else CLOSE_LIST):
            if levels[depth, 2] >= 0:
                found.end[levels[depth, 2], row] = closer + 1
            depth, objects, opened, at = depth - 1, objects >> 1, False, closer + 1
            closer = skip_blanks(data, at, stop, multiline)
        if depth == 0:
            step, flaw = shape[steps], VALID
            step["start"], step["lead"], step["size"], step["path"] = since, at - since, 0, _END
            break
        if not opened and peek(data, closer, stop) != COMMA:
            break
        at, path, onward = skip_blanks(data, closer + (not opened), stop, multiline), -1, 0

        if objects & 1:
            end, form = skip_string(data, at + 1, stop)
            colon = skip_blanks(data, end + 1, stop, multiline)
            if peek(data, at, stop) != QUOTE or form == ABSENT or peek(data, colon, stop) != COLON:
                break
            if form == TEXT:
                path, onward, length = _follow(data, at + 1, end, keys, levels[depth, 0], levels[depth, 1])
            elif end - at < len(keys.unescaped):
                size = unescape(data, at + 1, end, keys.unescaped, 0)
                path, onward, length = _follow(keys.unescaped, 0, size, keys, levels[depth, 0], levels[depth, 1])
            at = skip_blanks(data, colon + 1, stop, multiline)
    if flaw != VALID or not reusable or steps == _MOST_STEPS:
        shape[0]["path"] = _UNUSABLE
    return at, flaw


@inline
def _skip_scalar(data: Array, at: int, stop: int) -> tuple[int, int]:
    if peek(data, at, stop) != QUOTE:
        return skip_bare(data, at, stop)
    end, form = skip_string(data, at + 1, stop)
    return end + 1, form


@inline
def _mark(found: Spans, path: int, row: int, start: int, end: int, form: int) -> None:
    if path >= 0:
        cell, quoted = (np.uint64(path), np.uint64(row)), form in (TEXT, ESCAPED)
        found.start[cell], found.end[cell], found.form[cell] = start + quoted, end - quoted, form


@inline
def _common_size(data: Array, at: int, other: Array, other_at: int, most: int) -> int:
    """How many bytes are the same in both, up to `most`."""
    size, room = 0, min(len(data) - at, len(other) - other_at)
    while size + 32 <= room:
        equal = equal_bytes(data, at + size, other, other_at + size)
        if size + 32 >= most or equal < 32:
            return int(min(size + equal, most))
        size += 32
    while size < min(most, room) and byte_at(data, at + size) == byte_at(other, other_at + size):
        size += 1
    return size


@inline
def _follow(data: Array, start: int, end: int, keys: Keys, through: int, common: int) -> tuple[int, int, int]:
    """The path that ends with this key, those that go on through it, and the length of their common start."""
    path, onward, length = -1, 0, common + end - start
    candidates = through & keys.breaks[length] if length < len(keys.breaks) else 0
    while candidates:
        candidate = lowest_bit(candidates)
        candidates &= candidates - 1
        if _common_size(data, start, keys.spelling, candidate * len(keys.breaks) + common, end - start) < end - start:
            continue
        if keys.length[candidate] == length:
            path = candidate
        else:
            onward |= 1 << candidate
    return path, onward, length + 1
