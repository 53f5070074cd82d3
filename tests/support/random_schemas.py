"""Random Avro and Protobuf schemas with random values, and what those formats' own libraries make of a record."""

import struct
from datetime import UTC, datetime, timedelta
from decimal import Context, Decimal
from io import BytesIO
from uuid import UUID

import fastavro
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.json_format import MessageToDict
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

_EXACT = Context(prec=2000)
_TIMES = ["date", "time-millis", "time-micros"]
_TIMES += [f"{local}timestamp-{unit}" for local in ("", "local-") for unit in ("millis", "micros")]
_KEYS = [
    "string",
    "bool",
    *(f"{kind}{bits}" for kind in ("int", "uint", "sint", "fixed", "sfixed") for bits in (32, 64)),
]
_IMPORTS = ["protobuf/timestamp", "protobuf/wrappers", "protobuf/struct", "type/date", "type/money", "type/decimal"]
_KNOWN = [f"google.protobuf.{name}" for name in ("Timestamp", "DoubleValue", "StringValue", "UInt64Value", "Struct")]
_KNOWN += ["google.type.Date", "google.type.Money", "google.type.Decimal", "confluent.type.Decimal"]


class UnsettledError(Exception):
    """Damage about which libraries differ."""


def _text(draw):
    return "".join(draw.choices('ab,{["\\\n\0\x7fü€😀', k=draw.choice([0, 1, 3, 20])))


def _bytes(draw):
    return draw.choice([_text(draw).encode(), draw.randbytes(draw.randrange(6))])


def _integer(draw, bits, signed=True):
    least = -signed << bits - 1
    most = least + (1 << bits) - 1
    return draw.choice([0, least, most, draw.randint(least, most) >> draw.randrange(bits)])


def _float(draw, code):
    (any_bits,) = struct.unpack(code, draw.randbytes(struct.calcsize(code)))
    return draw.choice([0.0, 19.99, float("nan"), float("-inf"), draw.random(), any_bits])


def avro_type(draw, named, depth=0):
    """`named` gathers the types that have names, which later ones may use again."""
    name = f"space{draw.randrange(2)}.Type{len(named)}"
    match draw.randrange(9 if depth < 4 else 5) if depth else 8:
        case 0 | 1:
            return draw.choice(["null", "boolean", "int", "long", "float", "double", "bytes", "string"])
        case 2:
            logical = draw.choice(_TIMES)
            return {"type": "int" if logical in _TIMES[:2] else "long", "logicalType": logical}
        case 3:
            decimal = {"logicalType": "decimal", "precision": 38, "scale": draw.choice([0, 2, 18, 38])}
            own = draw.choice([{}, {"logicalType": "uuid"}, decimal, {"type": "enum", "symbols": ["A", "Bb", "C"]}])
            named[name] = {"type": "fixed", "name": name, "size": 16} | own
            return named[name]
        case 4:
            return {"type": "bytes", "logicalType": "decimal", "precision": 38, "scale": draw.randrange(30)}
        case 5:
            return {"type": "array", "items": avro_type(draw, named, depth + 1)}
        case 6:
            return {"type": "map", "values": avro_type(draw, named, depth + 1)}
        case 7:
            other = draw.choice(list(named)) if draw.random() < 0.3 else avro_type(draw, named, depth + 1)
            return other if other == "null" or isinstance(other, list) else draw.sample(["null", other], 2)
    named[name] = record = {"type": "record", "name": name}
    count = draw.randrange(6) if depth else 8
    record["fields"] = [{"name": f"f{at}", "type": avro_type(draw, named, depth + 1)} for at in range(count)]
    return record


def avro_value(draw, type, named, depth=0):
    type = named.get(type, {"type": type}) if isinstance(type, str) else type
    if isinstance(type, list):
        return avro_value(draw, draw.choice(type) if depth < 5 else "null", named, depth)
    count, moment = draw.randrange(3), datetime(2026, 3, 1) + timedelta(microseconds=draw.randint(-(10**16), 10**17))
    moment = draw.choice([moment, moment.replace(microsecond=0), datetime(2000, 2, 29), datetime(9999, 12, 30)])
    match type.get("logicalType", type["type"]).split("-")[0]:
        case "record":
            return {field["name"]: avro_value(draw, field["type"], named, depth + 1) for field in type["fields"]}
        case "array":
            return [avro_value(draw, type["items"], named, depth + 1) for _ in range(count)]
        case "map":
            return {_text(draw): avro_value(draw, type["values"], named, depth + 1) for _ in range(count)}
        case "decimal":
            return Decimal(_integer(draw, 120)).scaleb(-type["scale"], _EXACT)
        case "timestamp" | "local":
            return moment.replace(tzinfo=UTC)
        case scalar:
            return {
                **{"null": None, "boolean": count > 0, "int": _integer(draw, 32), "long": _integer(draw, 64)},
                **{"float": _float(draw, "f"), "double": _float(draw, "d"), "enum": draw.choice(["A", "Bb", "C"])},
                **{"bytes": _bytes(draw), "string": _text(draw), "fixed": draw.randbytes(16)},
                **{"uuid": UUID(bytes=draw.randbytes(16)), "date": moment.date(), "time": moment.time()},
            }[scalar]


def avro_record(schema, value):
    fastavro.schemaless_writer(stream := BytesIO(), schema, value)
    return stream.getvalue()


def avro_event(schema, record):
    event = fastavro.schemaless_reader(stream := BytesIO(record), schema, None)
    if stream.tell() != len(record):
        raise ValueError("bytes are left over")
    return _with_text(event)


def _with_text(value):
    if isinstance(value, Decimal) and len(value.as_tuple().digits) >= 38:
        raise UnsettledError  # fastavro rounds one that has more digits than its schema allows
    if isinstance(value, dict):
        return {key: _with_text(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(_with_text, value))
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else value


def protobuf_schema(draw, syntax, messages):
    """Its messages are M0, M1 and so on, and each has one field, `event`."""
    lines = [f'syntax = "proto{syntax}";', *(f'import "google/{name}.proto";' for name in _IMPORTS)]
    lines.append('import "confluent/type/decimal.proto";')
    if syntax == 3:  # a number that a proto2 enum lacks is dropped by some libraries and kept by others
        lines.append("enum Colour { option allow_alias = true; RED = 0; ROT = 0; BLUE = 7; BLACK = -1; }")
    scalars = [*_KEYS, "float", "double", "bytes", *["Colour"] * (syntax == 3)]
    for message in range(messages):
        numbers = iter(draw.sample([*range(1, 20), 3000, 2**29 - 1], 21))

        def field(label, at, numbers=numbers):
            kinds = draw.choice([scalars, scalars, _KNOWN, [f"M{draw.randrange(messages)}.Event"]])
            type = draw.choice(kinds)
            declared = f"map<{draw.choice(_KEYS)}, {type}>" if label == "map" else f"{label} {type}"
            return f"{declared} f{at} = {next(numbers)};"

        labels = ["optional", "repeated", "map", *[""] * 2 * (syntax == 3)]
        fields = [field(draw.choice(labels), at) for at in range(6)]
        fields.append(f"oneof either {{ {field('', 6)} {field('', 7)} }}")
        if syntax == 2:
            fields.append(f"{draw.choice(labels[:2])} group F8 = {next(numbers)} {{ {field('optional', 0)} }}")
        lines.append(f"message M{message} {{ optional Event event = 1; message Event {{ {' '.join(fields)} }} }}")
    return "\n".join(lines)


def fill_message(draw, message, depth=0):
    match message.DESCRIPTOR.name:
        case "Timestamp":
            message.FromNanoseconds(draw.choice([1, 10**9]) * _integer(draw, 33))
        case "Struct":
            message.update({_text(draw): draw.choice([None, 1.5, "a", True, [], {}, [[0.1], {"b": None}]])})
        case "Date":
            message.year, message.month, message.day = draw.randrange(3000), draw.randrange(13), draw.randrange(32)
        case "Money":
            message.units, message.nanos = _integer(draw, 64), _integer(draw, 30)
        case "Decimal" if len(message.DESCRIPTOR.fields) > 1:
            message.value, message.scale = draw.randbytes(draw.randrange(20)), draw.randint(-3, 30)
        case _:
            for field in message.DESCRIPTOR.fields:
                if depth == 0 or draw.random() < 0.9 - depth / 5:
                    _fill_field(draw, message, field, depth + 1)
    return message


def _fill_field(draw, message, field, depth):
    held = getattr(message, field.name)
    for _ in range(draw.randrange(1, 4) if field.is_repeated else 1):
        if _is_map(field):
            key, value = field.message_type.fields
            if value.message_type:
                fill_message(draw, held[_scalar(draw, key)], depth)
            else:
                held[_scalar(draw, key)] = _scalar(draw, value)
        elif field.message_type:
            fill_message(draw, held.add() if field.is_repeated else held, depth).SetInParent()
        elif field.is_repeated:
            held.append(_scalar(draw, field))
        else:
            setattr(message, field.name, _scalar(draw, field))


def _is_map(field):
    return field.message_type and field.message_type.GetOptions().map_entry


def _scalar(draw, field):
    match field.cpp_type:
        case FieldDescriptor.CPPTYPE_STRING:
            return _bytes(draw) if field.type == field.TYPE_BYTES else _text(draw)
        case FieldDescriptor.CPPTYPE_FLOAT | FieldDescriptor.CPPTYPE_DOUBLE:
            return _float(draw, "f" if field.type == field.TYPE_FLOAT else "d")
        case FieldDescriptor.CPPTYPE_BOOL:
            return draw.random() < 0.5
        case FieldDescriptor.CPPTYPE_ENUM:
            return draw.choice([0, 7, -1, 5])
    wide = field.cpp_type in (field.CPPTYPE_INT64, field.CPPTYPE_UINT64)
    return _integer(draw, 64 if wide else 32, field.cpp_type in (field.CPPTYPE_INT32, field.CPPTYPE_INT64))


def protobuf_event(type, record):
    try:
        return _event(type.FromString(record))
    except DecodeError as error:
        if "UTF-8" in str(error):  # perhaps in a value that a later one replaces
            raise UnsettledError from None
        raise


def _event(message):
    fields = message.DESCRIPTOR.fields_by_number
    if any(_is_map(fields[one.field_number]) for one in UnknownFieldSet(message) if one.field_number in fields):
        raise UnsettledError  # this library drops a map's entry that has an unknown field
    match message.DESCRIPTOR.full_name.split("."):
        case ["google", "protobuf", "Timestamp"]:
            moment = datetime(1970, 1, 1) + timedelta(seconds=message.seconds, microseconds=message.nanos // 1000)
            return moment.isoformat(timespec="microseconds" if message.nanos % 10**9 else "seconds") + "Z"
        case ["google", "protobuf", "Struct"]:
            return MessageToDict(message)
        case ["google", "type", "Date"]:
            return f"{message.year:04}-{message.month:02}-{message.day:02}"
        case ["google", "type", "Money"]:
            return _EXACT.add(message.units, Decimal(message.nanos).scaleb(-9))
        case ["confluent", "type", "Decimal"]:
            return Decimal(int.from_bytes(message.value, signed=True)).scaleb(-message.scale, _EXACT)
        case ["google", *_]:
            return message.value
    return {field.name: _member(message, field) for field in sorted(message.DESCRIPTOR.fields, key=lambda f: f.number)}


def _member(message, field):
    held = getattr(message, field.name)
    if _is_map(field):
        value = field.message_type.fields[1]
        return {str(key).lower() if isinstance(key, bool) else str(key): _plain(held[key], value) for key in held}
    if field.is_repeated:
        return [_plain(each, field) for each in held]
    return None if field.has_presence and not message.HasField(field.name) else _plain(held, field)


def _plain(value, field):
    if field.enum_type:
        return next((each.name for each in field.enum_type.values if each.number == value), value)
    return _event(value) if field.message_type else _with_text(value)
