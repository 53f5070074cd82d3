"""Scans records of mixed schemas. Only the fields that are read become JSON, until someone quotes an event."""

from collections.abc import Callable, Iterator
from functools import cached_property, lru_cache, partial
from typing import NamedTuple

import numpy as np

from ...model.limits import MAX_EVENT_BYTES, MAX_NESTING
from ...native.kernel import Array
from ..columns import BATCH_ROWS, Batch, Text, read_only
from ..decoder import Decoder
from ..formats.json_lines import LINE_BITS, Records
from . import values
from .nodes import Table, Wanted, wanted_by
from .writer import MOST_JSON_BYTES, Writer

_FLAWS = {
    values.MISFIT: "it does not fit its schema, {}",
    values.BAD_VALUE: "it does not fit its schema, {}: it holds text that is not UTF-8, or a value out of range",
    values.LEFT_OVER: "it is longer than its Avro schema allows",
    values.NO_MESSAGE: "it does not say which of its Protobuf schema's messages it is",
    values.TOO_DEEP: f"it is nested more than {MAX_NESTING} deep",
    values.TOO_MANY: "it holds too many values for its size",
    values.TOO_LONG: f"it is longer than {MAX_EVENT_BYTES >> 20} MiB",
}
_NOT_JSON = b"?"  # stands for a record that cannot be read, so that it keeps its place
_MOST_QUOTED_BYTES = 200
_wanted_by = lru_cache(64)(wanted_by)


class Reader:
    """One schema, with its table for each choice of fields."""

    def __init__(self, path: str, format: values.Format) -> None:
        self.path, self.format = path, format
        self.table: Callable[[Wanted], Table] = lru_cache(8)(lambda wanted: Table.of(format.root(wanted)))
        self.table(None)  # so that a faulty schema shows itself now


# A reader, with what a header says after the id; or why there is none; or None for JSON.
Framing = tuple[Reader, bytes] | str | None


class Framed(NamedTuple):
    records: Records  # without their prefixes
    framings: list[Framing]
    framing_of: Array

    def part(self, rows: slice) -> "Framed":
        return Framed(self.records.part(rows), self.framings, self.framing_of[rows])

    def groups(self) -> Iterator[tuple[Framing, Array]]:
        """Each framing, with its rows."""
        order = self.framing_of.astype(np.min_scalar_type(len(self.framings))).argsort(kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(self.framing_of[order])) + 1):
            yield self.framings[self.framing_of[rows[0]]], rows


class Converter:
    def scan(self, decoder: Decoder, framed: Framed) -> Iterator[Batch]:
        """A batch at a time, or less where the JSON would take much memory."""
        wanted, done, size = _wanted_by(tuple(decoder.paths)), 0, BATCH_ROWS
        while done < len(framed.framing_of):
            part = framed.part(slice(done, done + size))
            if (converted := self._as_json(part, wanted)) is None:
                size = len(part.framing_of) // 2
                continue
            (records, reasons), done = converted, done + size
            for batch in decoder.scan(records):
                for row, flaw in batch.unreadable.items() if reasons else ():
                    batch.unreadable[row] = reasons.get(int(batch.place[row]) >> LINE_BITS, flaw)
                if batch.source is not None:
                    batch.source = source = _Source(*batch.source)
                    source.whole = partial(self._whole, part, batch.place)
                yield batch

    def _as_json(self, framed: Framed, wanted: Wanted) -> tuple[Records, dict[int, str]] | None:
        """Also says, by offset, why any record cannot be read. None if they are too many."""
        data, old_start, old_end, offset, _ = framed.records
        start, end = np.zeros_like(old_start), np.full_like(old_end, len(_NOT_JSON))
        pieces, size, reasons = [_NOT_JSON], len(_NOT_JSON), {}
        for framing, rows in framed.groups():
            if isinstance(framing, str):
                reasons.update(dict.fromkeys(offset[rows].tolist(), framing))
                continue
            starts, ends = old_start[rows], old_end[rows]
            if size > MOST_JSON_BYTES:
                return None
            if framing is None:
                first = starts.min()
                text, starts, ends = data[first : ends.max()].tobytes(), starts - first, ends - first
            else:
                reader, indexes = framing
                written = self._writer.as_json(reader.format, reader.table(wanted), indexes, data, starts, ends)
                if written is None:
                    return None
                text, starts, ends = written
                if (flawed := ends < 0).any():
                    flaws = zip(offset[rows[flawed]].tolist(), ends[flawed].tolist(), strict=True)
                    reasons |= {at: _FLAWS[flaw].format(reader.path) for at, flaw in flaws}
                    rows, starts, ends = rows[~flawed], starts[~flawed], ends[~flawed]
            start[rows], end[rows], size = starts + size, ends + size, size + len(text)
            pieces.append(text)
        return framed.records._replace(data=read_only(b"".join(pieces)), start=start, end=end), reasons

    def _whole(self, framed: Framed, places: Array, row: int) -> bytes | None:
        """An event with all of its fields, or the start of it in hexadecimal if it cannot be read. None for JSON."""
        at = framed.records.offset.searchsorted(places[row] >> LINE_BITS)
        alone = framed.part(slice(at, at + 1))
        if alone.framings[alone.framing_of[0]] is None or (converted := self._as_json(alone, None)) is None:
            return None
        data, (start,), (end,), *_ = alone.records if converted[1] else converted[0]
        text: bytes = data[start:end].tobytes()
        return _NOT_JSON + text[:_MOST_QUOTED_BYTES].hex().encode() if converted[1] else text

    @cached_property
    def _writer(self) -> Writer:
        return Writer()


class _Source(Text):
    """Whoever looks at a rejected event needs to see the fields that were not read."""

    whole: Callable[[int], bytes | None]

    def cell(self, row: int, most: int = 200) -> str:
        whole = self.whole(row)
        return super().cell(row, most) if whole is None else whole[:most].decode(errors="replace")
