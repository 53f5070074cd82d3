"""A workload's events as the bytes of records, and where in those its fields are."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .workload import ARMS, GOAL_NAMES, KINDS, LOGIN_EVERY, SEGMENTS

_PLAIN = {"allocations": ["experiment", "unit", "arm", "time"], "responses": ["unit", "time"]}
_TRACKED = {
    "allocations": {
        "anonymousId": "unit",
        "properties.experiment_name": "experiment",
        "properties.variation_name": "arm",
        "context.location.country": "country",
        "context.device.type": "device",
        "timestamp": "time",
    },
    "responses": {
        "userId": "unit",
        "anonymousId": "unit",
        "event": "goal",
        "properties.order_id": "id",
        "properties.revenue": "value",
        "timestamp": "time",
    },
    "aliases": {"anonymousId": "unit", "userId": "alias", "timestamp": "time"},
}
_BROWSERS = [
    f"Mozilla/5.0 ({system}) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/{version}.0.0.0"
    for system in ("Macintosh; Intel Mac OS X 10_15_7", "Windows NT 10.0; Win64; x64", "Linux; Android 10; K")
    for version in range(138, 142)
]
_PAGES = ("checkout/review", "cart", "products/walking-boots", "products/rain-jacket-blue", "search")


def roles(workload):
    """By topic, each dotted path that is read, with what it holds."""
    return _TRACKED if workload.full else {kind: {role: role for role in own} for kind, own in _PLAIN.items()}


def schemas(workload):
    """By topic, in the order of their ids. JSON has none."""
    return {kind: _SCHEMAS[workload.format](kind, own) for kind, own in _PLAIN.items() if workload.format != "json"}


def _avro_schema(kind, names):
    instant = {"type": "long", "logicalType": "timestamp-millis"}
    fields = [{"name": name, "type": instant if name == "time" else "string"} for name in names]
    return json.dumps({"type": "record", "name": kind, "fields": fields})


def _protobuf_schema(kind, names):
    fields = [f"{'int64' if name == 'time' else 'string'} {name} = {at};" for at, name in enumerate(names, 1)]
    return f'syntax = "proto3"; message {kind} {{ {" ".join(fields)} }}'


_SCHEMAS = {"avro": _avro_schema, "protobuf": _protobuf_schema}


def as_records(workload, kind, columns):
    """The value of one record for each row, as bytes."""
    if not len(columns["unit"]):
        return []
    texts = {"unit": _ids("anon-", columns["unit"])}
    for role, names in {"experiment": workload.names, "arm": ARMS, "goal": GOAL_NAMES, **SEGMENTS}.items():
        if role in columns:
            texts[role] = pa.array(names).take(columns[role])
    if workload.format != "json":
        pieces = _framed(workload.format, kind, texts, columns["time"])
    else:
        values = {role: _quoted(text) for role, text in texts.items()} | {"time": _time(workload, columns["time"])}
        tree = _tracked(kind, columns, values) if workload.full else {role: values[role] for role in _PLAIN[kind]}
        pieces = _json(tree)
    pieces = [piece.encode() if isinstance(piece, str) else piece for piece in pieces]
    binary = [piece if isinstance(piece, bytes) else piece.cast(pa.binary()) for piece in pieces]
    return pc.binary_join_element_wise(*binary, b"").to_pylist()


def _ids(prefix, numbers):
    """Multiplying by an odd number is one to one, so they look random and never collide."""
    digits = (numbers.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)).tobytes().hex()
    return pc.binary_join_element_wise(prefix, pa.array(np.frombuffer(digits.encode(), "S16")).cast(pa.string()), "")


def _quoted(text):
    return pc.binary_join_element_wise('"', text, '"', "")


def _time(workload, times_ms):
    if not workload.iso_times:
        return pa.array(times_ms).cast(pa.string())
    spaced = pa.array(times_ms, pa.timestamp("ms")).cast(pa.string())
    return pc.binary_join_element_wise('"', pc.binary_replace_slice(spaced, 10, 11, "T"), 'Z"', "")


def _tracked(kind, columns, values):
    """About 1 KB, in the shape of Segment's and RudderStack's events. Those who log in order under their login."""
    login, anonymous = _quoted(_ids("user-", columns["unit"])), values["unit"]
    random = np.random.default_rng(0)

    def one_of(choices):
        """What differs from one visitor to the next, so that no reader can pass over it as a constant."""
        return pa.array(map(json.dumps, choices)).take(random.integers(len(choices), size=len(columns["unit"])))

    if kind == "allocations":
        login, own = "null", {"experiment_name": values["experiment"], "variation_name": values["arm"]}
    elif kind == "responses":
        known = columns["unit"] % LOGIN_EVERY == 0
        login, anonymous = pc.if_else(known, login, "null"), pc.if_else(known, "null", anonymous)
        revenue = pa.array(columns["value"] / 100).cast(pa.string())
        own = {"order_id": _quoted(_ids("", columns["id"])), "revenue": revenue, "currency": '"EUR"'}
    else:
        own = {"plan": '"free"', "newsletter": "true"}
    return {
        "type": '"identify"' if kind == "aliases" else '"track"',
        "event": values.get("goal", '"Experiment Viewed"'),
        "messageId": _quoted(_ids("ajs-next-1767225600000-", columns["time"])),
        "anonymousId": anonymous,
        "userId": login,
        "properties": own | {"category": '"Checkout"', "items_in_cart": one_of(range(12))},
        "context": {
            "ip": one_of([f"203.0.113.{number}" for number in range(256)]),
            "locale": one_of(["en-GB", "en-US", "de-DE", "fr"]),
            "userAgent": one_of(_BROWSERS),
            "library": {"name": '"analytics.js"', "version": '"next-1.81.0"'},
            "page": {
                "path": one_of([f"/{page}" for page in _PAGES]),
                "referrer": one_of([f"https://shop.example/{page}" for page in _PAGES]),
                "title": one_of([f"{page} | Example Shop" for page in _PAGES]),
                "url": one_of(
                    [f"https://shop.example/{page}?utm_source=newsletter&utm_medium=email" for page in _PAGES]
                ),
            },
            "campaign": {"source": one_of(["newsletter", "search"]), "medium": '"email"', "name": '"winter"'},
            "screen": {"width": one_of([390, 1440, 1728]), "height": one_of([844, 1117]), "density": one_of([1, 2, 3])},
            "location": {"country": values.get("country", '"US"'), "city": one_of(["Springfield", "Leeds", "Pune"])},
            "device": {"type": values.get("device", '"desktop"')},
        },
        "integrations": {"All": "true"},
        **dict.fromkeys(("sentAt", "receivedAt", "timestamp"), values["time"]),
    }


def _json(tree):
    for place, (name, value) in enumerate(tree.items()):
        yield f'{"," if place else "{"}"{name}":'
        yield from _json(value) if isinstance(value, dict) else [value]
    yield "}"


def _framed(format, kind, texts, times_ms):
    """With Schema Registry's prefix. Avro doubles its numbers; Protobuf tags its fields and names its message."""
    avro = format == "avro"
    yield (KINDS.index(kind) + 1).to_bytes(5) + (b"" if avro else b"\0")
    for number, role in enumerate(_PLAIN[kind], 1):
        yield b"" if avro else bytes([number << 3 | 2 * (role != "time")])
        if role == "time":
            yield _varints(times_ms << avro, 6)
        else:
            yield from (_varints(pc.binary_length(texts[role]).to_numpy() << avro, 1), texts[role])


def _varints(numbers, size):
    assert numbers.max() < 1 << 7 * size
    septets = (numbers[:, None] >> 7 * np.arange(size) & 0x7F).astype(np.uint8)
    septets[:, :-1] |= 0x80
    return pa.FixedSizeBinaryArray.from_buffers(pa.binary(size), len(numbers), [None, pa.py_buffer(septets)])
