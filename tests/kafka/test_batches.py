"""Our reader of record batches beside aiokafka's own."""

import asyncio
import os
import random
import struct

import pytest
from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.record.default_records import DefaultRecordBatchBuilder
from aiokafka.record.memory_records import MemoryRecords
from aiokafka.record.util import calc_crc32c
from confluent_kafka import Producer

from lagwise.pipeline.logs.kafka.cluster import Cluster
from lagwise.pipeline.logs.kafka.protocol.batches import unpack_batches
from lagwise.pipeline.logs.kafka.protocol.packing import pack_batch
from lagwise.pipeline.logs.kafka.protocol.wire import Wire
from lagwise.pipeline.logs.log import Partition
from lagwise.pipeline.model.errors import LagwiseError
from support.traffic import CODECS


def listed(records):
    columns = (column.tolist() for column in (records.offset, records.timestamp, records.start, records.end))
    return [(offset, time, bytes(records.data[start:end])) for offset, time, start, end in zip(*columns, strict=True)]


def as_ours(records):
    return [(record.offset, record.timestamp, record.value or b"") for record in records]


def stock_records(batches):
    batches, records = MemoryRecords(bytes(batches)), []
    while batch := batches.next_batch():
        assert batch.validate_crc()
        records += batch
    return records


def random_record(draw):
    """A key, a value or a tombstone, and headers."""
    value = draw.choice([None, b"", draw.randbytes(draw.randrange(200)), b"ab" * draw.randrange(9000)])
    headers = [
        (draw.choice(["trace", "schema"]), draw.randbytes(draw.randrange(300))) for _ in range(draw.randrange(4))
    ]
    return draw.choice([None, b"", b"key" * 50]), value, [("other", None)] * draw.randrange(2) + headers


def compacted_batch(draw, first, codec):
    """Offsets have gaps, and times fall as well as rise."""
    builder = DefaultRecordBatchBuilder(2, codec, False, -1, -1, -1, 1 << 30)
    for offset in sorted(draw.sample(range(100), draw.randint(1, 20))):
        builder.append(offset, draw.randrange(1 << 41), *random_record(draw))
    return struct.pack(">q", first) + builder.build()[8:]


async def stock_reading(bootstrap, topic):
    partition, records = TopicPartition(topic, 0), []
    async with AIOKafkaConsumer(bootstrap_servers=bootstrap, isolation_level="read_committed") as consumer:
        consumer.assign([partition])
        consumer.seek(partition, 0)
        while not records or records[-1].value != b"last":
            records += (await consumer.getmany(timeout_ms=1000)).get(partition, [])
    return as_ours(records)


async def our_reading(bootstrap, topic, offset, most_bytes):
    partition, records = Partition(topic, 0), []
    async with Wire(Cluster(bootstrap, "unused"), 60) as wire:
        while not records or records[-1][2] != b"last":
            unpacked = (await wire.fetch({partition: offset}, 100, most_bytes))[partition].unpack()
            records, offset = records + listed(unpacked.records), unpacked.next_offset
    return records


@pytest.mark.parametrize("clock", ["CreateTime", "LogAppendTime"])
def test_a_topic_reads_as_the_stock_consumer_reads_it(deployment, clock):
    draw, topic = random.Random(clock), deployment.topic("mixed")
    deployment.create(topic, config={"message.timestamp.type": clock})
    producers = [
        Producer(deployment.settings | {"compression.type": codec, "transactional.id": f"{topic}.{codec}"})
        for codec in CODECS
    ]
    for producer in producers:
        producer.init_transactions(120)
        producer.begin_transaction()
    for producer in [*draw.choices(producers, k=40), *producers]:
        for key, value, headers in (random_record(draw) for _ in range(8)):
            producer.produce(topic, value, key, headers=headers, timestamp=draw.randrange(1, 1 << 40))
        producer.flush(120)
        if ending := draw.choice([None, producer.abort_transaction, producer.commit_transaction]):
            ending(120)
            producer.begin_transaction()
    for producer in producers:
        producer.abort_transaction(120)
    deployment.send(topic, [b"last"])

    expected = asyncio.run(stock_reading(deployment.bootstrap, topic))
    assert 50 < len(expected) < 300
    for offset, most_bytes in [(0, 1 << 24), (0, 1), *((draw.randrange(360), 20_000) for _ in range(8))]:
        found = asyncio.run(our_reading(deployment.bootstrap, topic, offset, most_bytes))
        assert found == [record for record in expected if record[0] >= offset]


def test_a_batch_over_the_fetch_size_is_not_starved_by_a_busy_partition(deployment):
    async def served():
        async with Wire(Cluster(deployment.bootstrap, "unused"), 60) as wire:
            await wire.write(dict.fromkeys(offsets, ((None, [bytes(5000)]),)))
            fetches = [await wire.fetch(offsets, 0, 1000) for _ in range(40)]
            return {partition for fetched in fetches for partition, part in fetched.items() if part.values()[0]}

    deployment.create("busy", 2)
    offsets = {Partition(deployment.topic("busy"), number): 0 for number in range(2)}
    assert asyncio.run(served()) == set(offsets)


@pytest.mark.parametrize("seed", range(10))
def test_compaction_gaps_and_a_fetch_that_ends_inside_a_batch(seed):
    draw = random.Random(seed)
    batches = [compacted_batch(draw, 150 * at, draw.randrange(5) * (seed % 2)) for at in range(6)]
    whole, offset = b"".join(batches[:-1]), draw.randrange(100)
    records, next_offset, *_ = unpack_batches(whole + batches[-1][: draw.randrange(len(batches[-1]))], offset, [])
    expected = [record for record in as_ours(stock_records(whole)) if record[0] >= offset]
    assert (listed(records), next_offset) == (expected, expected[-1][0] + 1)


def test_what_is_compressed_is_inflated_a_part_at_a_time(monkeypatch):
    monkeypatch.setattr("lagwise.pipeline.logs.kafka.protocol.batches._ENOUGH_INFLATED", 50_000)
    draw = random.Random(0)
    batches = [bytearray(compacted_batch(draw, 150 * at, at % 5)) for at in range(30)]
    for epoch, batch in enumerate(batches):
        struct.pack_into(">i", batch, 12, epoch)
    parts = [unpack_batches(whole := b"".join(batches), 30, [])]
    while parts[-1].rest:
        parts.append(parts[-1].rest())
    assert len(parts) > 3
    expected = [record for record in as_ours(stock_records(whole)) if record[0] >= 30]
    assert [record for part in parts for record in listed(part.records)] == expected
    assert [(part.next_offset, part.epoch) for part in parts] == [
        (part.records.offset[-1] + 1, part.records.offset[-1] // 150) for part in parts
    ]


def test_the_stock_reader_takes_our_batches():
    records = stock_records(b"".join(pack_batch([(b"key", [b"one ", memoryview(b"value" * 50_000)]), (None, [])])))
    assert [(one.offset, one.key, one.value) for one in records] == [
        (0, b"key", b"one " + b"value" * 50_000),
        (1, None, b""),
    ]


def test_each_records_last_header_of_a_name_is_found():
    draw = random.Random(0)
    batches = b"".join(compacted_batch(draw, 150 * at, at % 5) for at in range(20))
    unpacked = unpack_batches(batches, 30, [])
    for name in ("schema", "trace", "sche", "other"):
        found = [
            None if a < 0 else bytes(unpacked.records.data[a:b])
            for a, b in zip(*unpacked.header(name.encode()), strict=True)
        ]
        assert found == [dict(one.headers).get(name) for one in stock_records(batches) if one.offset >= 30]


def test_damage_is_refused_and_if_the_checksum_hides_it_no_span_leaves_the_buffer():
    """FUZZ_ROUNDS makes it longer. Under NUMBA_BOUNDSCHECK=1 a kernel that strays raises IndexError."""
    rounds = int(os.environ.get("FUZZ_ROUNDS", 1000))
    draw = random.Random(rounds)
    sound = [compacted_batch(draw, 0, draw.choice([0, 0, 0, 1, 2, 3, 4])) for _ in range(200)]
    for _ in range(rounds):
        batch = damaged(draw, original := draw.choice(sound))
        if batch[17:] != original[17:] and len(batch) == len(original) and batch[:17] == original[:17]:
            with pytest.raises(LagwiseError, match="damaged"):
                unpack_batches(bytes(batch), 0, [])
        struct.pack_into(">I", batch, 17, calc_crc32c(bytes(batch[21:])))
        fetched = draw.choice([b"", draw.choice(sound)]) + batch + draw.choice([b"", draw.choice(sound)[:-1], batch])
        try:
            unpacked = unpack_batches(bytes(fetched), draw.choice([0, 50]), [(-1, 0)] * draw.randrange(2))
        except LagwiseError:
            continue
        records = unpacked.records
        headers = [(*unpacked.header(b"trace"), -1)] if unpacked.header else []
        for start, end, least in ((records.start, records.end, 0), *headers):
            assert ((start >= least) & (start <= end) & (end <= len(records.data))).all()
        assert len(records.start) <= len(records.data) + 1


def damaged(draw, batch):
    """With junk in its header or its records, and perhaps cut short with a length to match."""
    batch = bytearray(batch)
    for _ in range(draw.choice([1, 1, 2, 20])):
        at = draw.randrange(draw.choice([0, 21, 21, 57]), draw.choice([68, 68, len(batch)]))
        junk = [draw.randbytes(2), b"\xfe" + b"\xff" * 8 + b"\x01", b"\xff" * 11, b"\x7f", b"\0\0"]
        part = draw.choice(junk)[: len(batch) - at]
        batch[at : at + len(part)] = part
    if draw.random() < 0.2:
        del batch[draw.randrange(61, len(batch)) :]
        struct.pack_into(">i", batch, 8, len(batch) - 12)
    return batch
