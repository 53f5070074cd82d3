"""Batches from a file, whose format is told by its content. An event's place is its line or row, from 1."""

import json
import re
from collections.abc import Iterator
from contextlib import closing, suppress
from itertools import chain

from ..decode.columns import Batch
from ..decode.decoder import Decoder
from ..decode.formats.json_lines import Records
from ..model.limits import MAX_EVENT_BYTES
from .delimited import delimited_batches
from .streams import EventFile

# On any of the first lines, since the very first may be broken. JSON in a cell of CSV has its quotes doubled.
_JSON_LINE = re.compile(rb'(?:.*\n){0,3}?\s*\{\s*(?:"[^"]|"":|\})')
_JSON_ARRAY = re.compile(rb"\s*\[\s*[{\]]")


def read_batches(file: EventFile, decoder: Decoder) -> Iterator[Batch]:
    if file.starts_with(b"PAR1"):
        from .parquet import parquet_batches

        yield from parquet_batches(file, decoder)
        return
    with closing(file.pieces()) as pieces:
        first = next(pieces, bytearray())
        if _JSON_ARRAY.match(first) and not (file.folder and first.strip() == b"[]"):
            raise file.error("it is one JSON array; write it as JSON Lines, one event a line, with `jq -c '.[]'`")
        if first and not first.isspace():
            read = _json_batches if _JSON_LINE.match(first) else delimited_batches
            yield from read(file, chain([first], pieces), decoder)


def _json_batches(file: EventFile, pieces: Iterator[bytearray], decoder: Decoder) -> Iterator[Batch]:
    line = 1
    for piece in pieces:
        start, last = 0, line  # of its last event
        for batch in decoder.scan(Records.of_lines(piece)):
            batch.place += line
            start, last = int(batch.source.start[-1]), int(batch.place[-1])  # type: ignore[union-attr]
            file.fields = file.fields or next(filter(None, (fields_of(batch, row) for row in range(len(batch)))), [])
            yield batch
        line = last + piece.count(b"\n", start)


def fields_of(batch: Batch, row: int) -> list[str]:
    """The dotted names in one JSON event, for a message."""

    def walk(value: object, name: str) -> Iterator[str]:
        if isinstance(value, str) and value.startswith("{"):
            with suppress(ValueError):
                value = json.loads(value)
        for key, inner in value.items() if isinstance(value, dict) else ():
            yield from walk(inner, f"{name}.{key}")
        if not isinstance(value, dict):
            yield name[1:]

    if batch.source and row not in batch.unreadable:
        with suppress(RecursionError):
            return list(walk(batch.source.cell(row, MAX_EVENT_BYTES), ""))
    return []
