"""Finds which schema each record names, in a prefix or in a header, and has the record turned into JSON by it."""

import time
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple
from uuid import UUID

import numpy as np

from ...model.errors import LagwiseError
from ...native.kernel import Array
from ..columns import TEXT, Batch, Text
from ..decoder import Decoder
from ..formats.json_lines import Records
from ..hashing import distinct
from ..tokens import CLOSE_OBJECT, OPEN_OBJECT
from .conversion import Converter, Framed, Framing, Reader
from .registry import URL, Schema, SchemaRegistry, UnreadableError

HEADER = b"__value_schema_id"
_ID_BYTES = {0: 5, 1: 17}  # by the first byte: a number follows it, or a GUID
_PREFIX_BYTES = _ID_BYTES[0]
_ASK_AGAIN_S = 5.0  # for a schema that was not there: a registry's replica may lag
_MOST_SCHEMAS = 10_000

Headers = Callable[[bytes], tuple[Array, Array]]  # where each record's header of a name starts and ends, or -1


class _Naming(NamedTuple):
    """The records that name a schema."""

    rows: Array
    names: Text
    start: Array  # of what follows any prefix


class Schemas:
    """Keeps a reader for each schema that it has met."""

    def __init__(self) -> None:
        self._readers: dict[bytes, Reader | None] = {}  # None for JSON, which needs no reading
        self._unreadable: dict[bytes, tuple[str, float]] = {}
        self._converter = Converter()

    def scan(self, decoder: Decoder, records: Records, header: Headers | None) -> Iterator[Batch]:
        """As `decoder.scan`. If the registry is away, the call itself raises, before any record is judged."""
        if (naming := _naming(records, header(HEADER) if header else None)) is None:
            return decoder.scan(records)
        records = records._replace(start=records.start.copy())
        records.start[naming.rows], rows, names = naming.start, naming.rows, naming.names
        if self._registry is None:
            others = np.flatnonzero(~_seem_json(records, rows))
            rows, names = rows[others], names.take(others)
        firsts, which = distinct(names)
        framings = [self._framing(names.data[names.start[at] : names.end[at]].tobytes()) for at in firsts]
        if not any(framings):
            return decoder.scan(records)
        framing_of = np.full(len(records.start), len(framings))
        framing_of[rows] = which
        return self._converter.scan(decoder, Framed(records, [*framings, None], framing_of))

    def _framing(self, name: bytes) -> Framing:
        size = _ID_BYTES.get(name[0], len(name) + 1)
        if len(name) < size:
            return f"its {HEADER.decode()} header is not a schema's id"
        id, rest = name[:size], name[size:]
        try:
            reader = self._readers[id] if id in self._readers else self._reader(id)
        except UnreadableError as error:
            return str(error)
        return None if reader is None else (reader, rest)

    def _reader(self, id: bytes) -> Reader | None:
        if self._registry is None:
            raise UnreadableError(f"it seems to name a schema, {_path(id)}; to read Avro or Protobuf, set {URL}")
        reason, asked_at = self._unreadable.get(id, ("", -np.inf))
        if time.monotonic() - asked_at < _ASK_AGAIN_S:
            raise UnreadableError(reason)
        if len(self._readers) + len(self._unreadable) > _MOST_SCHEMAS:
            self._readers, self._unreadable = {}, {}
        try:
            self._readers[id] = reader = _reader_for(_path(id), self._registry.schema(_path(id)), self._registry)
        except UnreadableError as error:
            self._unreadable[id] = str(error), time.monotonic()
            raise
        return reader

    @cached_property
    def _registry(self) -> SchemaRegistry | None:
        return SchemaRegistry.locate()


def _naming(records: Records, headers: tuple[Array, Array] | None) -> _Naming | None:
    """None if no record names a schema. A header goes before a prefix."""
    if not len(records.data):
        return None
    opens_so = records.data.take(records.start, mode="clip") == 0
    headed = np.zeros_like(opens_so) if headers is None else headers[1] > headers[0]
    if not (opens_so.any() or headed.any()):
        return None
    rows = np.flatnonzero(headed | opens_so & (records.end - records.start > _PREFIX_BYTES))
    name_start = records.start[rows]
    name_end = start = name_start + _PREFIX_BYTES
    if headers is not None and headed.any():
        headed = headed[rows]
        start = np.where(headed, name_start, start)
        name_start, name_end = np.where(headed, [part[rows] for part in headers], [name_start, name_end])
    names = Text(records.data, name_start.astype(np.int32), name_end.astype(np.int32), np.full(len(rows), TEXT, "u1"))
    return _Naming(rows, names, start) if len(rows) else None


def _seem_json(records: Records, rows: Array) -> Array:
    """An Avro record may start with a brace, but will hardly end with one too."""
    start, end = records.start[rows], records.end[rows]
    opens, closes = (records.data.take(at, mode="clip") for at in (start, end - 1))
    braced: Array = (opens == OPEN_OBJECT) & (closes == CLOSE_OBJECT) & (end > start)
    for at in np.flatnonzero(~braced).tolist():
        text = records.data[start[at] : end[at]].tobytes().strip()
        braced[at] = text.startswith(b"{") and text.endswith(b"}")
    return braced


def _reader_for(path: str, schema: Schema, registry: SchemaRegistry) -> Reader | None:
    """Each format is imported only when a record needs it."""
    if schema.kind == "JSON":
        return None
    if schema.kind == "PROTOBUF":
        from .protobuf import protobuf_format as make
    else:
        from .avro import avro_format as make
    referenced = registry.referenced(schema)
    try:
        return Reader(path, make(schema, referenced))
    except (UnreadableError, LagwiseError, OSError):
        raise
    except Exception as error:
        raise UnreadableError(f"its schema cannot be read ({error!r:.200})") from None


def _path(id: bytes) -> str:
    return f"guids/{UUID(bytes=id[1:])}" if id[0] else f"ids/{int.from_bytes(id[1:])}"
