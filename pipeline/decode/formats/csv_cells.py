"""Splits CSV into cells (RFC 4180), making no Python object for a row. The data must end with a newline."""

from typing import NamedTuple

import numpy as np

from ...model.limits import MAX_EVENT_BYTES
from ...native.kernel import Array, byte_at, inline, kernel, lowest_bit, places_of
from ..columns import ESCAPED, NULL, TEXT
from ..tokens import NEWLINE, QUOTE, RETURN, SPACE, TAB

OPEN_QUOTE, TOO_LONG = -1, -2


class Rows(NamedTuple):
    start: Array  # (wanted columns, rows), as are the next two
    end: Array
    form: Array
    line: Array  # on which each row starts
    width: Array  # its cells up to the last that is not blank; or OPEN_QUOTE, or TOO_LONG

    @classmethod
    def room(cls, columns: int, rows: int) -> "Rows":
        (start, end), (line, width) = np.zeros((2, columns, rows), np.int32), np.empty((2, rows), np.int64)
        return cls(start, end, np.empty((columns, rows), np.uint8), line, width)


@kernel
def split_rows(data: Array, final: bool, separator: int, wanted: Array, cursor: Array, rows: Rows) -> int:
    """Fills `rows` with those after `cursor`, and says how many there are. Blank rows are passed over.

    `wanted` gives each column's place in `rows`, or -1. `cursor` holds a byte, its line, and how far the latest row
    with an open quote was followed. No cell before that point may span lines, which keeps the work linear.
    """
    at, line, followed, row = cursor[0], cursor[1], cursor[2], 0
    while at < len(data) and row < len(rows.line):
        limit = min(len(data), at + MAX_EVENT_BYTES + 1)
        end, width, lines = _split_row(data, at, limit, at >= followed, separator, wanted, rows, row)
        if width == OPEN_QUOTE and end == len(data) and not final:
            break
        if width == OPEN_QUOTE or (lines and end - at > MAX_EVENT_BYTES):
            followed, end, width, lines = max(followed, end), _cell_end(data, at, NEWLINE), OPEN_QUOTE, 0
        if width:
            rows.line[row], rows.width[row] = line, TOO_LONG if end - at > MAX_EVENT_BYTES else width
            row += 1
        at, line = end + 1, line + lines + 1
    cursor[0], cursor[1], cursor[2] = at, line, followed
    return row


@inline
def _split_row(
    data: Array, at: int, limit: int, may_span: bool, separator: int, wanted: Array, rows: Rows, row: int
) -> tuple[int, int, int]:
    """Where its last line ends, its width, and how many newlines its cells hold."""
    column = width = lines = 0
    block, ends = at, _marks(data, at, separator)  # one look finds the ends of several cells
    while True:
        start = _skip_padding(data, at, separator)
        at, form, inner = start, TEXT, 0
        if byte_at(data, start) == QUOTE:
            at, form, inner = _closing_quote(data, start + 1, limit, may_span)
            if form == NULL:
                return at, OPEN_QUOTE, 0
            block, ends = at, _marks(data, at, separator)
        while not ends:
            block, ends = block + 64, _marks(data, block + 64, separator)
        closing, at, ends = at, block + lowest_bit(ends), ends & ends - 1
        end = at
        while end > start and _is_padding(byte_at(data, end - 1)):
            end -= 1
        if closing > start and end == closing + 1:
            start, end = start + 1, closing
        elif inner:
            return at, OPEN_QUOTE, 0
        else:
            form = TEXT  # as in `"Best" shop`, where the quotes are part of the text
        if column < len(wanted) and wanted[column] >= 0:
            cell = np.uint64(wanted[column]), np.uint64(row)
            rows.start[cell], rows.end[cell], rows.form[cell] = start, end, form
        column, lines = column + 1, lines + inner
        width = column if end > start else width
        if byte_at(data, at) == NEWLINE:
            for missing in range(column, len(wanted)):
                if wanted[missing] >= 0:
                    rows.form[wanted[missing], row] = NULL
            return at, width, lines
        at += 1


@inline
def _is_padding(byte: int) -> bool:
    return byte <= SPACE and byte in (SPACE, TAB, RETURN)


@inline
def _skip_padding(data: Array, at: int, separator: int) -> int:
    while _is_padding(byte_at(data, at)) and byte_at(data, at) != separator:
        at += 1
    return at


@inline
def _closing_quote(data: Array, at: int, limit: int, may_span: bool) -> tuple[int, int, int]:
    """Where it is, the cell's form (NULL if there is no such quote), and the newlines on the way."""
    form, lines = TEXT, 0
    while at < limit:
        at = _cell_end(data, at, QUOTE)
        if byte_at(data, at) == NEWLINE:
            if not may_span:
                break
            at, lines = at + 1, lines + 1
        elif byte_at(data, at + 1) == QUOTE:
            at, form = at + 2, ESCAPED
        else:
            return at, form, lines
    return at, NULL, lines


@inline
def _cell_end(data: Array, at: int, mark: int) -> int:
    """The next `mark` or newline."""
    marks = _marks(data, at, mark)
    while not marks:
        at, marks = at + 64, _marks(data, at + 64, mark)
    return at + int(lowest_bit(marks))


@inline
def _marks(data: Array, at: int, mark: int) -> int:
    """A bit for each `mark` or newline in the next 64 bytes."""
    if at + 64 <= len(data):
        return int(places_of(data, at, mark, NEWLINE))
    marks = 0
    for bit in range(len(data) - at):
        marks |= int(byte_at(data, at + bit) in (mark, NEWLINE)) << bit
    return marks
