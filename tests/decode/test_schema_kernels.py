"""The kernels must read Avro as fastavro does and Protobuf as Google's library does, and withstand any bytes."""

import json
import random
import struct
from contextlib import suppress
from decimal import Decimal
from functools import partial
from uuid import UUID

import msgspec
import numpy as np
import pytest
from fastavro import parse_schema
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message_factory import GetMessageClass
from google.protobuf.timestamp_pb2 import Timestamp

from lagwise import Experiment
from lagwise.pipeline.decode.columns import read_only
from lagwise.pipeline.decode.decoder import Decoder
from lagwise.pipeline.decode.formats.json_lines import LINE_BITS, Records
from lagwise.pipeline.decode.rules import Source
from lagwise.pipeline.decode.schemas.framing import Schemas
from lagwise.pipeline.decode.schemas.protoc import MAIN, compiled
from lagwise.pipeline.decode.schemas.registry import URL, Schema
from lagwise.pipeline.decode.times import read_times
from lagwise.pipeline.model.catalog import Catalog
from lagwise.pipeline.model.config import Layout
from lagwise.pipeline.model.events import RESPONSE
from lagwise.pipeline.model.registry import Change, Registry
from support import random_schemas as made
from support.schemas import StandInRegistry

EXPERIMENT = Experiment(name="x", arms=["a"], update_every="1h", censor_after="1d")
CATALOG = Catalog.of(Registry.of([Change(action="add", experiment=EXPERIMENT)]))
ENCODE = msgspec.json.Encoder(decimal_format="number").encode
PARSE = partial(json.loads, parse_float=Decimal)


class Topic:
    def __init__(self, registry):
        self._registry, self._schemas = registry, Schemas()

    def prefix(self, schema, kind="AVRO"):
        text = schema if kind == "PROTOBUF" else json.dumps(schema)
        return self._registry.register("events", {"schema": text, "schemaType": kind})["id"].to_bytes(5)

    def batches(self, records, paths=("event",)):
        edges, rows = np.cumsum([0, *map(len, records)]), np.arange(len(records))
        fetched = Records(read_only(b"".join(records)), edges[:-1], edges[1:], rows, rows)
        return self._schemas.scan(Decoder([Source(RESPONSE, Layout(unit=tuple(paths)))], CATALOG), fetched, None)

    def cells(self, records, paths=("event",)):
        """For each record, why it is rejected, or the form and text of each path."""
        found = []
        for batch in self.batches(records, paths):
            columns = [batch.text(path) for path in paths]
            for row in range(len(batch)):
                found.append(batch.unreadable.get(row) or [(one.form[row], one.cell(row, 1 << 20)) for one in columns])
        assert len(found) == len(records)
        return found

    def events(self, records):
        """For each record, why it is rejected, or its `event`."""
        return [cells if isinstance(cells, str) else PARSE(cells[0][1] or "null") for cells in self.cells(records)]


@pytest.fixture
def topic(monkeypatch):
    with StandInRegistry() as registry:
        monkeypatch.setenv(URL, registry.url)
        yield Topic(registry)


def holding(type, **others):
    fields = [{"name": name, "type": own} for name, own in {"event": type, **others}.items()]
    return {"type": "record", "name": "Root", "fields": fields}


def varint(number):
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + varint(number >> 7)


def long(number):
    return varint(number << 1 ^ number >> 63)


def avro_cases(topic, draw):
    """Each record's prefix, its payload, and how the library reads a payload."""
    for _ in range(40):
        schema = holding(made.avro_type(draw, named := {}))
        prefix, parsed = topic.prefix(schema), parse_schema(schema)
        for _ in range(10):
            value = made.avro_value(draw, schema, named)
            yield prefix, made.avro_record(parsed, value), partial(made.avro_event, parsed)


def protobuf_cases(topic, draw, syntax):
    text, pool = made.protobuf_schema(draw, syntax, 30), DescriptorPool()
    for file in compiled({MAIN: Schema(text)}):
        pool.Add(file)
    prefix = topic.prefix(text, "PROTOBUF")
    for index in range(30):
        type = GetMessageClass(pool.FindMessageTypeByName(f"M{index}"))
        for _ in range(10):
            # Messages that follow each other are merged, which puts fields out of order and repeats them.
            payload = b"".join(made.fill_message(draw, type()).SerializeToString() for _ in range(draw.randint(1, 2)))
            yield prefix + long(1) + long(index), payload, partial(made.protobuf_event, type)


CASES = {"avro": avro_cases, "proto2": partial(protobuf_cases, syntax=2), "proto3": partial(protobuf_cases, syntax=3)}


def damaged(draw, payload):
    at = draw.randrange(len(payload) + 1)
    rest = draw.choice([b"", payload[at:], payload[at + 1 :], payload[at + 1 :]])
    return payload[:at] + draw.choice([b"", draw.randbytes(1), draw.randbytes(1), b"\xff" * 9 + b"\1"]) + rest


@pytest.mark.parametrize("format", CASES)
def test_random_schemas_are_read_as_their_library_reads_them(topic, format):
    draw = random.Random(format)
    cases = list(CASES[format](topic, draw))
    draw.shuffle(cases)
    records = [prefix + payload for prefix, payload, _ in cases]
    lines = [ENCODE(read(payload)) for _, payload, read in cases]
    assert topic.events(records) == [PARSE(line)["event"] for line in lines]

    # Leaving out what is not wanted changes nothing that is, and an event is still quoted whole.
    for _ in range(5):
        tails = ["", "", "", "['f0']", "['f1']", "['a']", "[0]", "[-1].f0", "[?@.f0 == null]"]
        paths = [f"$.event.f{draw.randrange(9)}{draw.choice(tails)}" for _ in range(3)] + ["event.f2.f1"]
        whole = [batch.source.cell(row, 1 << 20) for batch in topic.batches(records, paths) for row in range(40)]
        assert list(map(PARSE, whole)) == list(map(PARSE, lines[:40]))
        assert topic.cells(records, paths)[:40] == topic.cells([line.encode() for line in whole], paths)

    # A damaged record is rejected, or it is read as the library reads it; its neighbours are untouched.
    cases = [(prefix, damaged(draw, payload), read) for prefix, payload, read in cases * 4]
    events = topic.events([prefix + payload for prefix, payload, _ in cases] + records)
    assert events[len(cases) :] == topic.events(records)
    accepted = [(case, event) for case, event in zip(cases, events, strict=False) if not isinstance(event, str)]
    assert 0.1 < len(accepted) / len(cases) < 0.7
    for (_, payload, read), event in accepted:
        with suppress(made.UnsettledError):
            assert event == PARSE(ENCODE(read(payload)))["event"]


def test_avro_names_are_resolved_in_their_namespace_and_blocks_may_give_their_size(topic):
    colour = {"type": "enum", "name": "Colour", "symbols": ["RED", "BLUE"]}
    nanos = {"type": "long", "logicalType": "local-timestamp-nanos"}
    types = {"a": colour, "b": {"type": "array", "items": {"type": "Colour"}}, "c": "shop.Colour", "d": nanos}
    fields = [{"name": name, "type": type} for name, type in types.items()]
    prefix = topic.prefix([holding({"type": "record", "name": "Event", "namespace": "shop", "fields": fields})])
    payload = b"".join(map(long, [0, 0, -2, 2, 1, 0, 1, 1, 0, 1, 86_400 * 10**9 + 1999]))
    expected = {"a": "RED", "b": ["BLUE", "RED", "BLUE"], "c": "BLUE", "d": "1970-01-02T00:00:00.000001"}
    assert topic.events([prefix + payload]) == [expected]


def test_a_uuid_has_one_spelling_and_other_text_keeps_its_own(topic):
    prefix, own = topic.prefix(holding({"type": "string", "logicalType": "uuid"})), str(UUID(int=7**45))
    spellings = [own, own.upper(), own.replace("-", ""), f"{{{own.upper()}}}"]
    others = ["", "Guest", own.upper()[:-1], own.upper() + "0", own.upper() + "ü", "A" * 10_000]
    records = [prefix + long(len(text.encode())) + text.encode() for text in spellings + others]
    assert [cells[0][1] for cells in topic.cells(records)] == [own] * len(spellings) + others


def test_a_duration_has_its_three_parts(topic):
    duration = {"type": "fixed", "name": "Term", "size": 12, "logicalType": "duration"}
    record = topic.prefix(holding(duration, skipped="Term")) + struct.pack("<3I", 1, 2, 2**32 - 1) * 2
    assert topic.events([record]) == [{"months": 1, "days": 2, "milliseconds": 2**32 - 1}]


def test_a_message_that_a_map_leaves_out_has_its_defaults(topic):
    text = """syntax = "proto3"; import "google/protobuf/wrappers.proto"; message Root { Event event = 1; }
        message Event { map<string, Flag> flags = 1; map<bool, google.protobuf.BytesValue> notes = 2; }
        message Flag { enum Arm { CONTROL = 0; } Arm arm = 1; }"""
    # Worked out by hand: the entries have the keys "x" and true, and no values.
    record = topic.prefix(text, "PROTOBUF") + bytes.fromhex("00" "0a09" "0a030a0178" "12020801")  # fmt: skip
    assert topic.events([record]) == [{"flags": {"x": {"arm": "CONTROL"}}, "notes": {"true": ""}}]
    empty, stray_group = record[:6], bytes.fromhex("0a020b0c")  # which has a map's number, and is no entry
    assert topic.events([empty, empty + stray_group]) == [None, {"flags": {}, "notes": {}}]


@pytest.mark.parametrize("layout", [Layout(), Layout(time_format="%Y%m%d%H%M%S")])
def test_a_protobuf_timestamp_is_not_taken_for_another_unit_or_format(topic, layout):
    text = """syntax = "proto3"; import "google/protobuf/timestamp.proto";
        message Root { google.protobuf.Timestamp event = 1; }"""
    seconds = [1_773_500, 10**8 - 1, 10**8, 1_773_512_123, 10**11, 253_402_300_799]
    stamps = [Timestamp(seconds=each, nanos=nanos).SerializeToString() for each in seconds for nanos in (0, 1)]
    prefix = topic.prefix(text, "PROTOBUF") + b"\0\x0a"
    (batch,) = topic.batches([prefix + varint(len(stamp)) + stamp for stamp in stamps])
    assert read_times(batch.text("event"), layout).start.tolist() == (np.repeat(seconds, 2) * 1000).tolist()


def test_each_record_is_quoted_in_its_own_way(topic):
    prefix = topic.prefix(holding("long", note="string"))
    records = [prefix + b"\2\2a", prefix + b"\2\4a", b'{"event": 1}\n{"event": 2}', b"", b"\0\1"]
    (batch,) = topic.batches(records)
    quoted = ['{"event":1,"note":"a"}', "?020461", '{"event": 1}', '{"event": 2}', "", "\0\1"]
    assert [batch.source.cell(row) for row in range(len(batch))] == quoted
    assert topic.cells(records[3:]) == ["the record is empty", "it is not a JSON object"]


@pytest.mark.parametrize("wanted", ["event", "other"])
def test_small_records_cannot_ask_for_much_time_or_memory(topic, wanted):
    doubling = "null"
    for level in range(40):  # a trillion nulls, in no bytes
        again = doubling if level == 0 else doubling["name"]
        doubling = holding(doubling, twin=again) | {"name": f"Level{level}"}
    nodes = topic.prefix('syntax = "proto3"; message Node { Node event = 1; int32 other = 2; }', "PROTOBUF") + b"\0"
    deep = b""
    for _ in range(500):
        deep = b"\x0a" + varint(len(deep)) + deep
    expected = {
        topic.prefix(holding({"type": "array", "items": "null"})) + long(10**9) + b"\0": "too many values",
        topic.prefix(holding({"type": "array", "items": "long"})) + long(-(2**63)) + b"\0\0": "does not fit",
        topic.prefix(holding(doubling, other="int")) + b"\0": "too many values",
        topic.prefix(holding("Root")) + b"\0": "too many values|nested more",
        topic.prefix(holding(["null", "Root"])) + b"\2" * 1000 + b"\0": "nested more",
        topic.prefix(holding("string")) + long(2**62): "does not fit",
        topic.prefix(holding("string")) + long(2**20) + b"a" * 2**20: "longer than 1 MiB",
        topic.prefix(holding({"type": "fixed", "name": "F", "size": -1})) + b"\0": "does not fit",
        topic.prefix(holding("Unknown")) + b"\0": "schema cannot be read",
        nodes + b"\x1b" * 1000: "nested more",
        nodes + b"\x1b": "does not fit",
        nodes[:-1] + long(2**40): "does not say which",
        nodes[:-1] + long(1) + long(1): "does not say which",
    }
    if wanted == "event":
        decimal = {"type": "bytes", "logicalType": "decimal", "precision": 9}
        expected |= {
            nodes + deep: "nested more",
            topic.prefix(holding("string")) + long(10**6) + bytes(10**6): "longer than 1 MiB",
            topic.prefix(holding("string")) + long(1) + b"\xff": "not UTF-8",
            topic.prefix(holding(decimal)) + long(10**6) + b"\1" * 10**6: "out of range",
            topic.prefix(holding(decimal | {"scale": 10**9})) + b"\2\1": "out of range",
        }
    for reason, words in zip(topic.cells(list(expected), [wanted]), expected.values(), strict=True):
        assert any(each in reason for each in words.split("|"))


@pytest.mark.parametrize(
    ("name", "items", "count"), [("n" * 100_000, 5, 100), ("n", 90, 10_000)], ids=["text", "values"]
)
def test_records_that_swell_are_taken_a_few_at_a_time(topic, name, items, count):
    item = {"type": "record", "name": "Item", "fields": [{"name": name, "type": "null"}]}
    prefix = topic.prefix(holding({"type": "array", "items": item}, number="long"))
    records = [prefix + long(items) + b"\0" + long(number) for number in range(count)]
    places, numbers = [], []
    for batch in topic.batches(records, ["event", "number"]):
        assert len(batch) < count and not batch.unreadable
        places += (batch.place >> LINE_BITS).tolist()
        numbers += map(int, batch.text("number").cells(np.arange(len(batch))))
    assert places == numbers == list(range(count))
