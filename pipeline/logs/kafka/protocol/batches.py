"""Reads Kafka's record batches (format 2) whole: a Python object for each record would cost more than all the rest
of the pipeline."""

from collections.abc import Sequence
from functools import partial

import cramjam
import numpy as np
from fastcrc.crc32 import iscsi as crc32c

from ....decode.columns import read_only
from ....decode.formats.json_lines import Records
from ....decode.schemas.varints import signed_varint
from ....model.errors import LagwiseError
from ....model.limits import MAX_BATCH_BYTES
from ....native.kernel import Array, byte_at, inline, kernel
from ...log import Unpacked
from .packing import CHECKED_FROM, HEADER_BYTES, ZSTD

_CODEC, _LOG_APPEND_TIME, _TRANSACTIONAL, _CONTROL = 0x07, 0x08, 0x10, 0x20
_GZIP, _SNAPPY, _LZ4 = 1, 2, 3
_FIELDS = "start", "end", "first", "last", "epoch", "checksum", "attributes", "time", "producer", "records"
_BATCH = np.dtype([(name, "i8") for name in _FIELDS])  # `start` is where its records start; `first` is an offset
_XERIAL = b"\x82SNAPPY\x00"
_LEAST_RECORD_BYTES = 7
_ENOUGH_INFLATED, _MOST_INFLATED = 8 << 20, 4096  # bytes and batches, at a time


def unpack_batches(fetched: bytes | memoryview, offset: int, aborted: Sequence[tuple[int, int]]) -> Unpacked:
    """The committed records from `offset` on. `aborted` has the producer and first offset of aborted transactions."""
    data = read_only(fetched)
    batches = np.empty(len(data) // HEADER_BYTES, _BATCH)
    count = _find_batches(data, batches)
    if count < 0 or not _checksums_hold(memoryview(fetched), batches := batches[:count]):
        raise LagwiseError(f"a batch at offset {offset} or after is damaged, or in a format from before Kafka 0.11")
    if (batches["attributes"] & _TRANSACTIONAL).any():
        _drop_uncommitted(batches, aborted)
    return _unpack(data, batches, offset)


def _unpack(fetched: Array, every: Array, offset: int) -> Unpacked:
    too_large: list[int] = []
    data, batches = (
        _inflate(fetched.data, every, too_large) if (every["attributes"] & _CODEC).any() else (fetched, every)
    )
    room = min(batches["records"].sum(), len(data) // _LEAST_RECORD_BYTES + len(too_large))
    start, end, offsets, times = np.empty((4, room), np.int64)
    size, headed = _find_records(data, batches, offset, start, end, offsets, times)
    records = Records(data, start[:size], end[:size], offsets[:size], times[:size])
    last, epoch = batches[["last", "epoch"]][-1].tolist() if len(batches) else (-1, -1)
    rest = partial(_unpack, fetched, every[len(batches) :], offset) if len(batches) < len(every) else None
    header = partial(_header_spans, records) if headed else None
    return Unpacked(records, max(offset, last + 1), too_large, header, epoch, rest)


def _checksums_hold(fetched: memoryview, batches: Array) -> bool:
    spans = zip((batches["start"] - HEADER_BYTES + CHECKED_FROM).tolist(), batches["end"].tolist(), strict=True)
    return bool([crc32c(fetched[start:end]) for start, end in spans] == batches["checksum"].tolist())


def _header_spans(records: Records, name: bytes) -> tuple[Array, Array]:
    start, end = np.full((2, len(records.start)), -1, np.int64)
    _find_headers(records.data, records.start, records.end, read_only(name), start, end)
    return start, end


def _drop_uncommitted(batches: Array, aborted: Sequence[tuple[int, int]]) -> None:
    ahead, aborting = sorted(aborted, key=lambda transaction: -transaction[1]), set()
    for at, (last, attributes, producer) in enumerate(batches[["last", "attributes", "producer"]].tolist()):
        while ahead and ahead[-1][1] <= last:
            aborting.add(ahead.pop()[0])
        if attributes & _CONTROL:  # a marker ends its producer's transaction, either way
            aborting.discard(producer)
        if attributes & _CONTROL or (attributes & _TRANSACTIONAL and producer in aborting):
            batches[at]["records"] = 0


def _inflate(fetched: memoryview, batches: Array, too_large: list[int]) -> tuple[Array, Array]:
    arena, ends = np.empty(_ENOUGH_INFLATED + MAX_BATCH_BYTES, np.uint8).data, [0]
    described = batches[:_MOST_INFLATED][["start", "end", "first", "attributes", "records"]].tolist()
    for at, (start, end, first, attributes, records) in enumerate(described):
        try:
            room = arena[ends[-1] : ends[-1] + MAX_BATCH_BYTES]
            size = _decompress(attributes & _CODEC, fetched[start:end], room) if records else 0
        except (cramjam.DecompressionError, ValueError, KeyError):  # the broker has checked it, so room is the cause
            size, batches[at]["records"] = 0, 1
            too_large.append(first)
        ends.append(ends[-1] + size)
        if ends[-1] > _ENOUGH_INFLATED or too_large:
            break
    batches = batches[: len(ends) - 1].copy()
    batches["start"], batches["end"] = ends[:-1], ends[1:]
    return read_only(arena[: ends[-1]]), batches


def _decompress(codec: int, packed: memoryview, room: memoryview) -> int:
    if codec == 0:
        room[: len(packed)] = packed
        return len(packed)
    if codec != _SNAPPY:
        return int({_GZIP: cramjam.gzip, _LZ4: cramjam.lz4, ZSTD: cramjam.zstd}[codec].decompress_into(packed, room))
    if packed[:8] != _XERIAL:
        return int(cramjam.snappy.decompress_raw_into(packed, room))
    at, size = 16, 0  # Java's clients frame Snappy in blocks
    while at < len(packed):
        end = at + 4 + int.from_bytes(packed[at : at + 4])
        at, size = end, size + cramjam.snappy.decompress_raw_into(packed[at + 4 : end], room[size:])
    return size


@inline
def _integer(data: Array, at: int, size: int) -> int:
    number = 0
    for byte in range(size):
        number = number << 8 | byte_at(data, at + byte)
    return number


@kernel
def _find_batches(data: Array, batches: Array) -> int:
    """How many whole batches there are, or -1 if one is damaged. Each takes up a header, so `batches` has room."""
    at = count = 0
    while at + HEADER_BYTES <= len(data):
        end = at + 12 + _integer(data, at + 8, 4)
        if end > len(data):
            break
        if data[at + 16] != 2 or end < at + HEADER_BYTES:
            return -1
        batch = batches[count]
        batch["start"], batch["end"], batch["first"] = at + HEADER_BYTES, end, _integer(data, at, 8)
        batch["attributes"], batch["last"] = _integer(data, at + 21, 2), batch["first"] + _integer(data, at + 23, 4)
        batch["time"] = _integer(data, at + (35 if batch["attributes"] & _LOG_APPEND_TIME else 27), 8)
        batch["producer"], batch["records"] = _integer(data, at + 43, 8), _integer(data, at + 57, 4)
        batch["epoch"], batch["checksum"] = np.int32(_integer(data, at + 12, 4)), _integer(data, at + 17, 4)
        at, count = end, count + 1
    return count


@inline
def _past(at: int, size: int, stop: int) -> int:
    """Never past `stop`, even if `at` is."""
    return at + min(max(size, 0), stop - at)


@kernel
def _find_records(
    data: Array, batches: Array, least: int, start: Array, end: Array, offset: Array, time: Array
) -> tuple[int, bool]:
    """Fills a row for each record from offset `least` on, while there is room. Gives their number, and whether any has
    a header.
    """
    row, headed = 0, False
    for index in range(len(batches)):
        batch = batches[index]
        following = batch["start"]
        for _ in range(min(batch["records"], len(start) - row)):
            at, size = signed_varint(data, following, batch["end"])
            following = _past(at, size, batch["end"])
            at, later_ms = signed_varint(data, at + 1, following)
            at, later = signed_varint(data, at, following)
            at, size = signed_varint(data, at, following)  # the key's
            at, size = signed_varint(data, _past(at, size, following), following)
            start[row], end[row] = min(at, following), _past(at, size, following)
            headed |= following - end[row] > 1  # one byte holds a count of none
            offset[row] = batch["first"] + later
            time[row] = batch["time"] + (0 if batch["attributes"] & _LOG_APPEND_TIME else later_ms)
            row += offset[row] >= least
            if following == batch["end"]:
                break
    return row, headed


@kernel
def _find_headers(data: Array, value_start: Array, value_end: Array, name: Array, start: Array, end: Array) -> None:
    """A record's headers follow its value, so nothing need be kept of them until one is asked for."""
    for row in range(len(value_end)):
        stop = value_start[row + 1] if row + 1 < len(value_start) else len(data)
        at, left = signed_varint(data, value_end[row], stop)
        while left > 0 and at < stop:
            key, key_size = signed_varint(data, at, stop)
            value, size = signed_varint(data, _past(key, key_size, stop), stop)
            at, left = _past(value, size, stop), left - 1
            if key_size == len(name) <= stop - key and size >= 0 and _holds(data, key, name):
                start[row], end[row] = min(value, stop), at


@inline
def _holds(data: Array, at: int, name: Array) -> bool:
    same = 0
    while same < len(name) and byte_at(data, at + same) == byte_at(name, same):
        same += 1
    return same == len(name)
