"""Batches from CSV, as programs and spreadsheets save it. Every cell stays text."""

import codecs
import csv
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from typing import NamedTuple

import numpy as np

from ..decode.columns import BATCH_ROWS, ESCAPED, TEXT, Batch, Column, Text, read_only
from ..decode.decoder import Decoder
from ..decode.formats.csv_cells import OPEN_QUOTE, TOO_LONG, Rows, split_rows
from ..decode.formats.nested import follow
from ..model.limits import MAX_EVENT_BYTES
from .headers import loosely, match_columns, starts_of
from .streams import EventFile

_SEPARATORS = ",;\t|"
_MOST_TITLE_LINES = 100
_NO_HEADER = "it is not JSON, and its file has no header that names a field"
_FLAWS = {
    OPEN_QUOTE: "it opens a quote and does not close it",
    TOO_LONG: f"it is longer than {MAX_EVENT_BYTES >> 20} MiB",
}


def _as_windows_1252(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", errors="replace"), error.end


codecs.register_error("lagwise-1252", _as_windows_1252)


class _Header(NamedTuple):
    names: list[str]
    separator: str
    line: int  # its last


def delimited_batches(file: EventFile, pieces: Iterator[bytearray], decoder: Decoder) -> Iterator[Batch]:
    pieces = (_in_utf8(file, piece) for piece in pieces)
    lines = next(pieces).split(b"\n", _MOST_TITLE_LINES)
    if b"\0" in lines[0]:
        raise file.error("it is neither CSV, JSON Lines nor Parquet")
    header = _find_header([line.decode() for line in lines[:_MOST_TITLE_LINES]], decoder.paths)
    file.separator = header.separator
    columns = match_columns(file, header.names, decoder.paths)
    if file.folder and not columns:  # a lone file is refused for it, but here it would pass for ignored events
        yield from _unnamed(chain([bytearray(b"\n").join(lines)], pieces))
        return
    read = sorted({column for column, _ in columns.values()})
    wanted = np.full(len(header.names), -1)
    wanted[read] = range(len(read))

    rest, cursor = bytearray(), np.array([0, header.line + 1, 0])
    for piece in chain([bytearray(b"\n").join(lines[header.line :])], pieces, [None]):
        # `rest` is a row whose quoted cell goes on in this piece.
        text = piece if piece and not rest else rest + (piece or b"")
        data, shape = read_only(text), (len(read), min(BATCH_ROWS * 2, len(text) // 16 + 1))
        while cursor[0] < len(data):
            rows = Rows.room(*shape)
            size = split_rows(data, piece is None, ord(header.separator), wanted, cursor, rows)
            if not size:
                break
            start, end, form, line, width = (part[..., :size] for part in rows)
            texts = [_unescaped(Text(data, *parts)) for parts in zip(start, end, form, strict=True)]
            cells: dict[str, Column] = {}
            for column, own in zip(read, texts, strict=True):
                rests = {path: rest for path, (at, rest) in columns.items() if at == column}
                found = follow(own, list(rests.values()))
                cells |= {path: found[rest] for path, rest in rests.items() if rest in found}
            flawed = np.flatnonzero((width < 0) | (width > len(wanted))).tolist()
            flaws = {
                row: _FLAWS.get(width[row], f"it has {width[row]} cells, and the header has {len(wanted)}")
                for row in flawed
            }
            yield Batch(line, cells, flaws, untyped=True)
        rest = text[cursor[0] :]
        cursor[[0, 2]] -= cursor[0]


def _unnamed(pieces: Iterator[bytearray]) -> Iterator[Batch]:
    first = 1
    for piece in pieces:
        if rows := [first + at for at, line in enumerate(piece.split(b"\n")) if line.strip()]:
            yield Batch(np.array(rows), {}, dict.fromkeys(range(len(rows)), _NO_HEADER))
        first += piece.count(b"\n")


def _in_utf8(file: EventFile, piece: bytearray) -> bytearray:
    try:
        if not piece.isascii():
            piece.decode()
    except UnicodeDecodeError:
        file.note("it is not all UTF-8, so the rest was read as Windows-1252")
        return bytearray(piece.decode(errors="lagwise-1252"), "utf-8")
    return piece


def _find_header(lines: list[str], paths: list[str]) -> _Header:
    """The first row that names the most fields; or, to show the user, the first of the widest."""
    wanted, candidates = {loosely(start) for path in paths for start, _ in starts_of(path)}, [_Header([], ",", 0)]
    for separator in _SEPARATORS:
        reader = csv.reader((f"{line}\n" for line in lines), delimiter=separator, skipinitialspace=True)
        with suppress(csv.Error):
            candidates.extend(_Header(names, separator, reader.line_num) for names in reader)

    def merit(header: _Header) -> tuple[int, ...]:
        named = len(wanted & set(map(loosely, header.names)))
        return named, 0 if named else min(sum(map(bool, header.names)), 2), -header.line

    return max(candidates, key=merit)


def _unescaped(text: Text) -> Text:
    """Cells with doubled quotes are written again after the others."""
    if len(rows := np.flatnonzero(text.form == ESCAPED)):
        plain = Text.of([cell.replace('""', '"') for cell in text.cells(rows, MAX_EVENT_BYTES)])
        text.start[rows], text.end[rows] = plain.start + len(text.data), plain.end + len(text.data)
        text.form[rows] = TEXT
        return text._replace(data=read_only(np.concatenate((text.data, plain.data))))
    return text
