"""Segments' values as codes, and the names that a report may need for them."""

import numpy as np

from ..model.catalog import Catalog
from ..model.events import NO_SEGMENTS, SegmentName
from ..model.limits import MAX_NAME_LENGTH, MAX_SEGMENT_VALUES_KEPT
from ..model.sums import distinct_keys
from ..native.kernel import Array
from .columns import Batch, Coded, Text
from .fields import names_of
from .hashing import Names, distinct, hash_cells

_PLAIN = Text.of(["", "true", "false"])
_RESPELLED = Names(
    {(0, word): at for at, words in enumerate(("NULL \\N", "True TRUE", "False FALSE")) for word in words.split()}
)


def read_segments(batch: Batch, rows: Array, experiments: Array, catalog: Catalog) -> tuple[Array, list[SegmentName]]:
    """For the allocations in these rows of the batch."""
    if not (width := int(catalog.experiments["segments"].max(initial=0, where=catalog.experiments["live"]))):
        return NO_SEGMENTS, []
    segments, names = np.zeros((len(rows), width), np.uint32), []
    mixed = (experiments != experiments[:1]).any()
    for experiment in (np.flatnonzero(np.bincount(experiments)) if mixed else experiments[:1]).tolist():
        own = np.flatnonzero(experiments == experiment) if mixed else slice(None)
        for field, path in enumerate(catalog.segment_fields[experiment]):
            values, which = _values(batch.take(rows[own], [path]), path)
            codes = np.where(values.blank, 0, np.maximum(hash_cells(values)[1], 1))
            segments[own, field] = codes.take(which)
            names += [SegmentName(experiment, field, code, name) for code, name in _shortest(values, codes)]
    return segments, names


def segment_values(batch: Batch, path: str) -> Text:
    values, which = _values(batch, path)
    return values.take(which)


def _values(batch: Batch, path: str) -> tuple[Text, Array]:
    """The different values, and which of them each row has."""
    column = batch.columns.get(path)
    if isinstance(column, Coded):
        rows, which = distinct_keys(column.codes)
    else:
        rows, which = distinct(names_of(batch, path))
    return _respelled(names_of(batch.take(rows, [path]), path)), which


def _respelled(text: Text) -> Text:
    """Booleans and nulls are spelled as in JSON, so that a table has the same segments in every format."""
    word = _RESPELLED.find(text)
    rows = np.flatnonzero(word >= 0)
    return text.replaced(rows, _PLAIN.take(word[rows])) if len(rows) else text


def _shortest(text: Text, codes: Array) -> list[tuple[int, str]]:
    rows = np.flatnonzero(codes)
    names = (text.cell(row, 4 * MAX_NAME_LENGTH)[:MAX_NAME_LENGTH] for row in rows.tolist())
    named = sorted(set(zip(codes[rows].tolist(), names, strict=True)), key=lambda pair: (len(pair[1]), pair[1]))
    return named[:MAX_SEGMENT_VALUES_KEPT]
