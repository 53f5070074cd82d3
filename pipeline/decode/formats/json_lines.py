"""Finds the wanted fields in records of JSON, checking all of the syntax and making no Python object for an event."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ...model.limits import MAX_EVENT_BYTES, MAX_NESTING, MAX_RECORD_BYTES
from ...native.kernel import Array, inline, kernel
from ..columns import ABSENT, BATCH_ROWS, ESCAPED, NULL, TEXT, Text, check_size, read_only
from ..tokens import NEWLINE, peek, skip_blanks, unescape
from .json_objects import BROKEN, NOT_OBJECT, TOO_DEEP, VALID, Keys, Spans, scan_alike, scan_object

LINE_BITS = 24  # a place is a record's offset shifted by this, plus the event's line in the record, from 0
_TOO_LONG, _EMPTY, _HUGE_RECORD = range(TOO_DEEP + 1, TOO_DEEP + 4)
FLAWS = {
    BROKEN: "it is not valid JSON",
    NOT_OBJECT: "it is not a JSON object",
    TOO_DEEP: f"it is nested more than {MAX_NESTING} deep",
    _TOO_LONG: f"it is longer than {MAX_EVENT_BYTES >> 20} MiB",
    _EMPTY: "the record is empty",
    _HUGE_RECORD: f"the record is longer than {MAX_RECORD_BYTES >> 20} MiB",
}
_ALIKE, _ONE_LINE, _MANY_LINES = range(3)  # the ways in which an event is tried, in turn


class Records(NamedTuple):
    """Spans of one buffer. Each holds one JSON event, or many as JSON Lines."""

    data: Array  # uint8, read-only, under 2 GiB
    start: Array  # int64, as are the rest
    end: Array
    offset: Array
    timestamp: Array | None = None  # only Kafka's records have one

    @classmethod
    def of_lines(cls, lines: object) -> "Records":
        data = read_only(lines)
        return cls(data, np.array([0]), np.array([len(data)]), np.array([0]))

    def part(self, rows: slice) -> "Records":
        data, start, end, offset, timestamp = self
        return Records(data, start[rows], end[rows], offset[rows], None if timestamp is None else timestamp[rows])


class Scanned(NamedTuple):
    """A row for each event."""

    columns: dict[str, Text]  # by key; one that no event has is left out
    source: Text
    flaw: Array  # VALID, or a key of FLAWS
    record: Array
    line: Array


def scan_records(records: Records, names: Sequence[str], keys: Keys, most_rows: int = BATCH_ROWS) -> Iterator[Scanned]:
    """`names` are those of `keys`. On a topic an empty or huge record is one flawed event; in a file it is not."""
    check_size(len(records.data))
    cursor = np.zeros(3, np.int64)  # the record, the bytes of it that are done, and its lines that are done
    keys, on_topic = keys.with_room(), records.timestamp is not None
    # A last row of spans holds the whole event, with its flaw in place of a form.
    shape = len(names) + 1, min(most_rows, len(records.data) // 2 + len(records.start))
    while cursor[0] < len(records.start):
        found = Spans(np.empty(shape, np.int32), np.empty(shape, np.int32), np.zeros(shape, np.uint8))
        record, line = np.empty((2, shape[1]), np.int64)
        if size := _scan(records.data, records.start, records.end, on_topic, cursor, keys, found, record, line):
            start, end, form = (part[:, :size] for part in found)
            columns = {
                name: unescaped(text) if highest == ESCAPED else text
                for at, (name, highest) in enumerate(zip(names, form.max(1).tolist(), strict=False))
                if highest != ABSENT and (text := Text(records.data, start[at], end[at], form[at]))
            }
            source = Text(records.data, start[-1], end[-1], np.full(size, TEXT, np.uint8))
            yield Scanned(columns, source, form[-1], record[:size], line[:size])


def unescaped(text: Text) -> Text:
    """Changes the spans of `text`."""
    out = np.empty(text.size, np.uint8)
    _unescape_cells(*text, out)
    return text._replace(data=read_only(out))


@kernel
def _unescape_cells(data: Array, start: Array, end: Array, form: Array, out: Array) -> None:
    size = 0
    for row in range(len(form)):
        first = size
        if form[row] == ESCAPED:
            size, form[row] = unescape(data, start[row], end[row], out, size), TEXT
        elif form[row] > NULL:
            for at in range(start[row], end[row]):
                out[size], size = data[at], size + 1
        start[row], end[row] = first, size


@kernel
def _scan(
    data: Array,
    starts: Array,
    ends: Array,
    on_topic: bool,
    cursor: Array,
    keys: Keys,
    found: Spans,
    records: Array,
    lines: Array,
) -> int:
    """Fills `found` with the events after `cursor`, and says how many there are."""
    record, done, line = cursor[0], cursor[1], cursor[2]
    row = 0
    while record < len(starts) and row < len(lines):
        at, stop = starts[record] + done, ends[record]
        while True:
            at = skip_blanks(data, at, stop, False)
            if peek(data, at, stop) == NEWLINE:
                at, line = at + 1, line + 1
            elif at + 3 <= stop and data[at] == 0xEF and data[at + 1] == 0xBB and data[at + 2] == 0xBF:
                at += 3  # a byte-order mark
            else:
                break
        end, flaw = stop, _EMPTY
        if on_topic and stop - starts[record] > MAX_RECORD_BYTES:
            flaw = _HUGE_RECORD
        elif at < stop:
            end, flaw = _scan_line(data, at, stop, done == 0, keys, found, row)
        if flaw != _EMPTY or (on_topic and done == 0):
            found.start[-1, row], found.end[-1, row], found.form[-1, row] = at, end, flaw
            records[row], lines[row] = record, line if at < stop and flaw != _HUGE_RECORD else 0
            row += 1
        done = end - starts[record]
        if end >= stop:
            record, done, line = record + 1, 0, 0
    cursor[0], cursor[1], cursor[2] = record, done, line
    return row


@inline
def _scan_line(data: Array, at: int, stop: int, first: bool, keys: Keys, found: Spans, row: int) -> tuple[int, int]:
    """Where the event ends, and its flaw. It may span lines only if it is all that its record holds."""
    limit, line_flaw = min(stop, at + MAX_EVENT_BYTES + 1), BROKEN
    for way in range(_MANY_LINES + first):
        if way == _ALIKE:
            end, flaw = scan_alike(data, at, limit, keys.shape, found, row)
        else:
            end, flaw = scan_object(data, at, limit, way == _MANY_LINES, keys, found, row)
        end = skip_blanks(data, end, limit, way == _MANY_LINES)
        if flaw == VALID and end - at <= MAX_EVENT_BYTES and (end == stop or peek(data, end, stop) == NEWLINE):
            return end, flaw
        if way == _ONE_LINE and flaw != VALID:
            line_flaw = flaw
        for path in range(len(keys.length)):
            found.form[path, row] = ABSENT
    end = at
    while end < stop and data[end] != NEWLINE:
        end += 1
    return end, _TOO_LONG if end - at > MAX_EVENT_BYTES else line_flaw
