"""Writes Kafka's record batches (format 2), and reads them where records are few. It needs no compiler."""

import struct
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import cramjam
from aiokafka.record.default_records import DefaultRecordBatch
from aiokafka.record.util import encode_varint
from fastcrc.crc32 import iscsi as crc32c

from ....model.clock import wall_clock_ms
from ....model.errors import LagwiseError
from ...log import Partition, Record, Values

HEADER_BYTES, CHECKED_FROM, ZSTD = 61, 21, 4
_START = struct.Struct(">qiibI")  # the first offset, the length, the epoch, the format and the checksum
_LARGE_BYTES = 1 << 17
_BATCH_BYTES = 900_000  # under the limit that brokers have by default
Parts = list[bytes | bytearray | memoryview]  # to be sent one after another, so that a large value is not copied


class Sequenced(NamedTuple):
    """What lets a broker drop a batch that it already has."""

    producer_id: int = -1
    producer_epoch: int = -1
    sequence: int = -1


_UNSEQUENCED = Sequenced()


def in_batches(records: Iterable[Record]) -> Iterator[list[Record]]:
    batch: list[Record] = []
    size = 0
    for record in records:
        more = sum(map(len, record[1])) + len(record[0] or b"") + 20
        if batch and size + more > _BATCH_BYTES:
            yield batch
            batch, size = [], 0
        batch.append(record)
        size += more
    if batch:
        yield batch


def pack_batch(records: Sequence[Record], sequenced: Sequenced = _UNSEQUENCED, compressed: bool = False) -> Parts:
    body: Parts = []
    for index, (key, parts) in enumerate(records):
        size = sum(map(len, parts))
        head = b"\0\0" + _varint(index) + _varint(len(key) if key else -1) + (key or b"") + _varint(size)
        body += _varint(len(head) + size + 1), head, *parts, b"\0"
    body = [bytes(cramjam.zstd.compress(b"".join(body), 3))] if compressed else joined(body)
    count, now, checksum = len(records), wall_clock_ms(), 0
    checked = [struct.pack(">hiqqqhii", ZSTD * compressed, count - 1, now, now, *sequenced, count), *body]
    for part in checked:
        checksum = crc32c(part, checksum)
    return [_START.pack(0, CHECKED_FROM - 12 + sum(map(len, checked)), -1, 2, checksum), *checked]


def joined(parts: Parts) -> Parts:
    """Each run of small parts as one, since copying them costs less than a call for each."""
    runs = groupby(parts, lambda part: len(part) > _LARGE_BYTES)
    return [part for large, run in runs for part in (run if large else [b"".join(run)])]


def one_by_one(fetched: bytes | memoryview, partition: Partition) -> Iterator[Values]:
    """Those of each whole batch."""
    rest = memoryview(fetched)
    while len(rest) >= HEADER_BYTES and (size := 12 + int.from_bytes(rest[8:12])) <= len(rest):
        first, _, epoch, format, checksum = _START.unpack_from(rest)
        if format != 2 or size < HEADER_BYTES or crc32c(rest[CHECKED_FROM:size]) != checksum:
            raise LagwiseError(f"{partition}: the batch at offset {first} is damaged")
        batch, rest = DefaultRecordBatch(bytes(rest[:size])), rest[size:]
        records = () if batch.is_control_batch else batch
        yield Values([(record.offset, memoryview(record.value or b"")) for record in records], batch.next_offset, epoch)


def _varint(number: int) -> bytearray:
    encoded = bytearray()
    encode_varint(number, encoded.append)
    return encoded
