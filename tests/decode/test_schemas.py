"""Records that confluent-kafka's own serialisers wrote must be read as the same events in plain JSON are."""

import json
import random
import ssl
import subprocess
import sys
from datetime import UTC, date, datetime
from decimal import Decimal
from types import SimpleNamespace

import numpy as np
import pytest
from confluent_kafka.schema_registry import Schema, SchemaReference, header_schema_id_serializer
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf.descriptor_pb2 import FileDescriptorSet
from google.protobuf.message_factory import GetMessages

from lagwise import Experiment, LagwiseError
from lagwise.pipeline.decode.columns import read_only
from lagwise.pipeline.decode.decoder import Decoder
from lagwise.pipeline.decode.formats.json_lines import Records
from lagwise.pipeline.decode.rules import Source
from lagwise.pipeline.decode.schemas import registry as registry_module
from lagwise.pipeline.decode.schemas.framing import HEADER, Schemas
from lagwise.pipeline.decode.schemas.registry import URL, RegistryAwayError
from lagwise.pipeline.model.catalog import Catalog
from lagwise.pipeline.model.config import Layout
from lagwise.pipeline.model.events import RESPONSE
from lagwise.pipeline.model.registry import Change, Registry
from support.broker import make_certificates
from support.programs import require_program
from support.reference import START
from support.schemas import StandInRegistry

EXPERIMENT = Experiment(name="x", arms=["a"], update_every="1h", censor_after="1d", goal="ORDER", measure="sum")
CATALOG = Catalog.of(Registry.of([Change(action="add", experiment=EXPERIMENT)]))
WHEN = datetime.fromtimestamp(START / 1000 + 0.25, UTC)
PLAIN = [
    {"buyer": {"id": "ü1"}, "goal": "ORDER", "time": START + 250, "value": 19.99, "id": "o1"},
    {"buyer": {"id": "u2"}, "goal": "ORDER", "time": START + 250, "value": 0, "id": None},
]
BUYER = {"type": "record", "name": "shop.Buyer", "fields": [{"name": "id", "type": "bytes"}]}
MONEY = {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}
ORDER = {
    "buyer": "shop.Buyer",
    "goal": {"type": "enum", "name": "Goal", "symbols": ["VIEW", "ORDER"]},
    "time": {"type": "long", "logicalType": "timestamp-micros"},
    "value": ["null", MONEY],
    "id": ["null", "string"],
}
PROTOS = {
    "shop/buyer.proto": 'syntax = "proto3"; package shop; message Buyer { string id = 1; Buyer referrer = 2; }',
    "order.proto": """syntax = "proto3"; package shop;
        import "shop/buyer.proto"; import "google/protobuf/timestamp.proto"; import "google/protobuf/struct.proto";
        message Other { int32 x = 1; }
        message Events {
          enum Goal { ORDER = 0; VIEW = 1; }
          message Order {
            Buyer buyer = 1; Goal goal = 2; google.protobuf.Timestamp time = 3; double value = 4;
            optional string id = 5; map<string, int64> counts = 6; repeated Other rest = 7;
            google.protobuf.Struct extra = 8;
          }
        }""",
}


@pytest.fixture
def registry(monkeypatch):
    with StandInRegistry() as registry:
        monkeypatch.setenv(URL, registry.url)
        yield registry


@pytest.fixture(scope="module")
def order_type(tmp_path_factory):
    folder = tmp_path_factory.mktemp("protos")
    (folder / "shop").mkdir()
    for name, text in PROTOS.items():
        (folder / name).write_text(text)
    options = ["-I.", "--include_imports", "--descriptor_set_out=out", "order.proto"]
    subprocess.run([sys.executable, "-m", "grpc_tools.protoc", *options], cwd=folder, check=True)
    return GetMessages(FileDescriptorSet.FromString((folder / "out").read_bytes()).file)["shop.Events"].Order


def written(serializer, events):
    """Each record's value, and its header or None."""
    records = []
    for event in events:
        context = SerializationContext("orders", MessageField.VALUE, [])
        records.append((serializer(event, context), dict(context.headers).get(HEADER.decode())))
    return records


def read(records, schemas=None):
    parts = [part or b"" for record in records for part in record]
    edges = np.cumsum([0, *map(len, parts)])
    start, middle, end, size = edges[:-1:2].copy(), edges[1::2].copy(), edges[2::2], len(records)
    headers = np.where([header is not None for _, header in records], [middle, end], -1)
    fetched = Records(read_only(b"".join(parts)), start, middle, np.arange(size), np.full(size, START))
    decoder = Decoder([Source(RESPONSE, Layout(unit="buyer.id"))], CATALOG)
    (batch,) = (schemas or Schemas()).scan(decoder, fetched, lambda _: tuple(headers))
    decoded = decoder.decode(batch, START)
    return decoded.events.responses[["key", "time", "span_ms", "value", "id", "goal"]].tolist(), decoded.reasons


def as_json(events):
    return [(json.dumps(event).encode(), None) for event in events]


def avro(registry, events, settings=None, **changes):
    registry.client.register_schema("shop/buyer", Schema(json.dumps(BUYER), "AVRO"))
    fields = [{"name": name, "type": kind} for name, kind in (changes | ORDER | changes).items()]
    text = json.dumps({"type": "record", "name": "Order", "fields": fields})
    schema = Schema(text, "AVRO", [SchemaReference("shop.Buyer", "shop/buyer", 1)])
    return written(AvroSerializer(registry.client, schema, conf=settings), events)


def for_avro(event):
    return event | {"buyer": {"id": event["buyer"]["id"].encode()}, "time": WHEN, "value": Decimal(str(event["value"]))}


@pytest.mark.parametrize("settings", [{}, {"schema.id.serializer": header_schema_id_serializer}])
def test_each_format_is_read_with_its_id_in_the_prefix_or_a_header(registry, order_type, settings):
    messages = [order_type(**event | {"time": WHEN, "counts": {"a": 1}, "rest": [{"x": 1}]}) for event in PLAIN]
    json_schema = json.dumps({"title": "Order", "type": "object"})
    records = [
        *avro(registry, map(for_avro, PLAIN), settings),
        *written(ProtobufSerializer(order_type, registry.client, settings), messages),
        *written(JSONSerializer(json_schema, registry.client, conf=settings), PLAIN),
        *as_json(PLAIN),
    ]
    assert [header is not None for _, header in records[:6]] == [bool(settings)] * 6
    schemas = Schemas()  # which passes JSON straight on once it knows its schema
    assert read(records, schemas) == read(records, schemas) == read(as_json(PLAIN * 4))
    assert [event[3] for event in read(records)[0]] == [19.99, 0] * 4


def test_a_timestamp_with_no_fraction_stands_for_its_second(registry, order_type):
    whole = {"time": WHEN.replace(microsecond=0)}
    records = avro(registry, [for_avro(PLAIN[0]) | whole])
    records += written(ProtobufSerializer(order_type, registry.client), [order_type(**PLAIN[0] | whole)])
    assert [event[1:3] for event in read(records)[0]] == [(START, 1000)] * 2


def test_a_schema_may_evolve_within_a_topic(registry):
    events = [for_avro(PLAIN[0]) | {"note": None, "time": date(2026, 3, 1), "value": 5}]
    later = avro(registry, events, note=["null", "string"], time={"type": "int", "logicalType": "date"}, value="long")
    plain = [*PLAIN, PLAIN[0] | {"time": "2026-03-01", "value": 5}]
    assert read(avro(registry, map(for_avro, PLAIN)) + later) == read(as_json(plain))


def test_protobuf_is_compiled_from_text_with_the_types_that_connect_uses(registry):
    registry.register("buyer", {"schema": PROTOS["shop/buyer.proto"], "schemaType": "PROTOBUF"})
    text = """syntax = "proto3"; import "shop/buyer.proto"; import "google/type/date.proto";
        import "confluent/meta.proto"; import "confluent/type/decimal.proto";
        message Order { shop.Buyer buyer = 1; string goal = 2; google.type.Date time = 3;
          confluent.type.Decimal value = 4 [(confluent.field_meta) = { params: [{ key: "scale", value: "2" }] }]; }"""
    references = [{"name": "shop/buyer.proto", "subject": "buyer", "version": 1}]
    id = registry.register("orders", {"schema": text, "schemaType": "PROTOBUF", "references": references})["id"]
    # Worked out by hand: u2; ORDER; 2026-03-01; 1999 at a scale of 2.
    message = bytes.fromhex("0a040a027532" "12054f52444552" "1a0708ea0f10031801" "22060a0207cf1802")  # fmt: skip
    expected = read(as_json([PLAIN[1] | {"time": "2026-03-01", "value": 19.99}]))
    assert read([(b"\0" + id.to_bytes(4) + b"\0" + message, None)]) == expected


@pytest.mark.parametrize("id", [1, 10, 0x7B0A])
def test_json_with_a_prefix_needs_no_registry(monkeypatch, id):
    monkeypatch.delenv(URL, raising=False)
    framed = [(b"\0" + id.to_bytes(4) + value, None) for value, _ in as_json(PLAIN)]
    events, reasons = read([*framed, (b"\0\0\0\0\1\x02a", None)])
    assert events == read(as_json(PLAIN))[0]
    assert f"set {URL}" in reasons[2]


def test_a_damaged_record_costs_only_itself(registry, order_type):
    sound = avro(registry, map(for_avro, PLAIN))
    sound += written(ProtobufSerializer(order_type, registry.client), [order_type(**PLAIN[0] | {"time": WHEN})])
    draw, schemas, expected = random.Random(0), Schemas(), read(sound)[0]
    for _ in range(300):
        damaged = bytearray(draw.choice(sound)[0])
        damaged[draw.randrange(4, len(damaged))] = draw.randrange(256)
        record = bytes(damaged[: draw.choice([6, 9, None, None])]), draw.choice([None, None, b"", b"\1"])
        events, reasons = read([record, *sound], schemas)
        assert (events[-3:], set(reasons) - {0}) == (expected, set())
    assert "has no schemas/ids/99" in read([(b"\0\0\0\0\x63\x02a", None)])[1][0]


def test_a_registry_that_is_away_or_misnamed_rejects_nothing(registry, monkeypatch):
    records, schemas = avro(registry, map(for_avro, PLAIN)), Schemas()
    registry.away = True
    with pytest.raises(RegistryAwayError, match="503"):
        read(records, schemas)
    registry.away = False
    assert read(records, schemas) == read(as_json(PLAIN))
    monkeypatch.setenv(URL, f"{registry.url}/elsewhere")
    with pytest.raises(RegistryAwayError, match="404"):
        read(records)


def test_a_silent_registry_is_not_waited_for_by_every_partition(registry, monkeypatch):
    records, schemas, clock = avro(registry, map(for_avro, PLAIN)), Schemas(), SimpleNamespace(now=0)

    def silence(_, timeout, context):
        clock.now += timeout
        raise TimeoutError("timed out")

    monkeypatch.setattr(registry_module, "time", SimpleNamespace(monotonic=lambda: clock.now))
    with monkeypatch.context() as meanwhile:
        meanwhile.setattr(registry_module, "urlopen", silence)
        for _ in range(12):
            with pytest.raises(RegistryAwayError, match="timed out"):
                read(records, schemas)
    assert clock.now == 10
    clock.now += 10
    assert read(records, schemas) == read(as_json(PLAIN))


def test_a_login_and_tls(registry, monkeypatch, tmp_path):
    require_program("openssl")
    make_certificates(tmp_path)
    create = ssl.create_default_context

    def as_strict_as_later_pythons(*arguments, **options):
        context = create(*arguments, **options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl, "create_default_context", as_strict_as_later_pythons)
    records = avro(registry, map(for_avro, PLAIN))
    with StandInRegistry("key:sécret", tmp_path) as secure:
        secure.schemas, secure.subjects = registry.schemas, registry.subjects
        monkeypatch.setenv(URL, secure.url)
        settings = {"CAFILE": str(tmp_path / "authority.crt"), "USERNAME": "key", "PASSWORD": "sécret"}
        for name, complaint in zip(settings, ("cannot trust", "refuses this login", "refuses this login"), strict=True):
            with pytest.raises(LagwiseError, match=complaint) as raised:
                read(records)
            assert not isinstance(raised.value, RegistryAwayError)
            monkeypatch.setenv(f"LAGWISE_SCHEMA_REGISTRY_{name}", settings[name])
        assert read(records) == read(as_json(PLAIN))
