"""Turns records into JSON, a batch at a time."""

import msgspec
import numpy as np

from ...model.limits import MAX_EVENT_BYTES
from ...native.kernel import Array, inline, kernel, routine
from ..columns import read_only
from ..tokens import COMMA
from .nodes import (
    BOOLEAN,
    BYTES,
    DATE,
    DATE_MESSAGE,
    DECIMAL,
    DOUBLE,
    ENUM,
    FLOAT,
    INSTANT,
    INTEGER,
    LIST,
    LOCAL_TIME,
    MARKS,
    MONEY_MESSAGE,
    NULL,
    OBJECT,
    TEXT,
    TIME,
    TIMESTAMP_MESSAGE,
    UNWANTED,
    UUID,
    UUID_TEXT,
    Table,
    child_numbered,
)
from .scalars import (
    MOST_SWELLING,
    write_bytes,
    write_date,
    write_day,
    write_decimal,
    write_digits,
    write_integer,
    write_money,
    write_text,
    write_time,
    write_uuid,
    write_uuid_text,
)
from .values import BAD_VALUE, LAST, MOST_DEPTH, MOST_VALUES, NO_ROOM, TOO_LONG, VALUE, Format, Room

_WORDS = (*MARKS, "false", "true")
_LETTERS, _EDGES = read_only("".join(_WORDS).encode()), np.cumsum([0, *map(len, _WORDS)])
_RECORD_ROOM = (2 + MOST_SWELLING) * MAX_EVENT_BYTES  # the last value may start just within the limit
MOST_JSON_BYTES = 16 << 20  # from one call, but for its last record


class Writer:
    """Holds the room that the kernels work in. The system lends only the pages that they touch."""

    def __init__(self) -> None:
        self._room = Room(np.empty(2 * MOST_VALUES, VALUE), np.empty((MOST_DEPTH, 3), np.int64))
        self._out = np.empty(MOST_JSON_BYTES + _RECORD_ROOM, np.uint8)

    def as_json(
        self, format: Format, table: Table, indexes: bytes, data: Array, start: Array, end: Array
    ) -> tuple[bytes, Array, Array] | None:
        """The JSON, and where each record's starts and ends; a flaw stands in place of its end.

        None if they are too much for one call, which a lone record never is.
        """
        end = np.where(too_long := end - start > MAX_EVENT_BYTES, start, end)
        firsts, (starts, ends) = np.empty(len(start), np.int64), np.empty((2, len(start)), np.int64)
        if (used := format.read(data, (start, end), read_only(indexes), table.nodes, self._room, firsts)) == NO_ROOM:
            return None
        firsts[too_long], values = TOO_LONG, self._room.values[:used]
        floats = _spell_floats(values, table)
        size = _write_records(data, floats, table, values, firsts, self._out, starts, ends)
        return None if size == NO_ROOM else (self._out[:size].tobytes(), starts, ends)


def _spell_floats(values: Array, table: Table) -> Array:
    """Gives their shortest exact digits, or null for what is not finite, and points their values at those."""
    if not ((table.nodes["kind"] == DOUBLE) | (table.nodes["kind"] == FLOAT)).any():
        return read_only(b"")
    kinds = values["kind"].copy()
    rows = np.flatnonzero((kinds == DOUBLE) | (kinds == FLOAT))
    bits = values["number"][rows]
    with np.errstate(invalid="ignore"):
        numbers = np.where(kinds[rows] == DOUBLE, bits.view(np.float64), bits.astype(np.uint32).view(np.float32))
    text = read_only(msgspec.json.encode(numbers.tolist()))
    edges = np.concatenate([[0], np.flatnonzero(text == COMMA), [len(text) - 1]])
    values["number"][rows], values["end"][rows] = edges[:-1] + 1, edges[1:]
    return text


@kernel
def _write_records(
    data: Array, floats: Array, table: Table, values: Array, firsts: Array, out: Array, starts: Array, ends: Array
) -> int:
    size = 0
    for row in range(len(firsts)):
        if size + _RECORD_ROOM > len(out):
            return NO_ROOM
        end = firsts[row] if firsts[row] < 0 else _write_record(out, size, data, floats, table, values, firsts[row])
        starts[row], ends[row], size = size, end, max(size, end)
    return size


@inline
def _write_record(out: Array, size: int, data: Array, floats: Array, table: Table, values: Array, row: int) -> int:
    (nodes, leads), limit, opened = table, size + MAX_EVENT_BYTES, False
    while row != LAST:
        value = values[np.uint64(row)]
        if value["kind"] == UNWANTED:
            row = value["next"]
            continue
        node, kind, number, end = nodes[np.uint64(value["node"])], value["kind"], value["number"], value["end"]
        symbol = child_numbered(nodes, value["node"], number) if kind == ENUM else 0
        name = nodes[np.uint64(symbol)]
        if size + node["lead_end"] - node["lead_start"] + name["lead_end"] - name["lead_start"] > limit:
            return TOO_LONG
        size = write_bytes(out, size, leads, node["lead_start"] + opened, node["lead_end"])
        if kind <= BOOLEAN:
            word = kind if kind <= NULL else len(MARKS) + (number != 0)
            size = write_bytes(out, size, _LETTERS, _EDGES[word], _EDGES[word + 1])
        elif kind in (TEXT, BYTES):
            size = write_text(out, size, data, number, end, kind == TEXT)
        elif symbol:
            size = write_bytes(out, size, leads, name["lead_start"], name["lead_end"])
        elif kind in (INTEGER, ENUM):
            size = write_integer(out, size, number)
        elif kind in (DOUBLE, FLOAT):
            size = write_bytes(out, size, floats, number, end)
        elif kind < TIMESTAMP_MESSAGE:
            size = _write_logical(out, size, data, kind, number, end, node["scale"])
        else:
            size = _write_compound(out, size, data, kind, values, number)
        if size < 0:
            return BAD_VALUE
        row, opened = value["next"], kind in (OBJECT, LIST)
    return size if size <= limit else TOO_LONG


@routine
def _write_logical(out: Array, size: int, data: Array, kind: int, number: int, end: int, scale: int) -> int:
    if kind in (INSTANT, LOCAL_TIME, TIME):
        return write_time(out, size, 0, number, scale, kind != TIME, kind == INSTANT)
    if kind == DECIMAL:
        return write_decimal(out, size, data, number, end, scale)
    if kind == UUID:
        return write_uuid(out, size, data, number)
    if kind == UUID_TEXT:
        return write_uuid_text(out, size, data, number, end)
    return write_day(out, size, number) if kind == DATE else write_digits(out, size, number, 1)


@routine
def _write_compound(out: Array, size: int, data: Array, kind: int, values: Array, row: int) -> int:
    """From the fields that start at `row`. A message of two has its end in place of a third."""
    first, second, third = values[row]["number"], values[row + 1]["number"], values[row + 2]["number"]
    if kind == TIMESTAMP_MESSAGE:
        return write_time(out, size, first, second, 9, True, True)
    if kind == DATE_MESSAGE:
        return write_date(out, size, first, second, third)
    if kind == MONEY_MESSAGE:
        return write_money(out, size, second, third)
    return write_decimal(out, size, data, first, values[row]["end"], third)
