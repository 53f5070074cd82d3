"""Lays a Protobuf schema out as nodes."""

from functools import partial
from typing import Any

from google.protobuf.descriptor import FieldDescriptor as Field
from google.protobuf.descriptor_pool import DescriptorPool

from . import nodes as kinds
from .nodes import Node, Wanted, is_wanted, member_lead, symbols, within
from .protobuf_wire import FIXED32, FIXED64, GROUP, MESSAGE, REPEATED, SIZED, VARINT, ZIGZAG, read_records
from .protoc import MAIN, compiled
from .registry import Schema
from .values import Format

_SCALARS = {
    Field.TYPE_BOOL: Node(kinds.BOOLEAN, VARINT),
    Field.TYPE_INT32: Node(kinds.INTEGER, VARINT, size=4),
    Field.TYPE_INT64: Node(kinds.INTEGER, VARINT),
    Field.TYPE_UINT32: Node(kinds.UNSIGNED, VARINT, size=4),
    Field.TYPE_UINT64: Node(kinds.UNSIGNED, VARINT),
    Field.TYPE_SINT32: Node(kinds.INTEGER, ZIGZAG, size=4),
    Field.TYPE_SINT64: Node(kinds.INTEGER, ZIGZAG),
    Field.TYPE_FIXED32: Node(kinds.UNSIGNED, FIXED32),
    Field.TYPE_FIXED64: Node(kinds.UNSIGNED, FIXED64),
    Field.TYPE_SFIXED32: Node(kinds.INTEGER, FIXED32, size=4),
    Field.TYPE_SFIXED64: Node(kinds.INTEGER, FIXED64),
    Field.TYPE_FLOAT: Node(kinds.FLOAT, FIXED32),
    Field.TYPE_DOUBLE: Node(kinds.DOUBLE, FIXED64),
    Field.TYPE_STRING: Node(kinds.TEXT, SIZED),
    Field.TYPE_BYTES: Node(kinds.BYTES, SIZED),
}
_WRAPPED = ("Double", "Float", "Int64", "UInt64", "Int32", "UInt32", "Bool", "String", "Bytes", "List", "")
_WRAPPERS = {"google.type.Decimal", "google.protobuf.Struct", *(f"google.protobuf.{name}Value" for name in _WRAPPED)}
# With their fields' types, which the writer relies on and a schema could redefine.
_COMPOUNDS = {
    ("google.protobuf.Timestamp", Field.TYPE_INT64, Field.TYPE_INT32): kinds.TIMESTAMP_MESSAGE,
    ("google.type.Date", Field.TYPE_INT32, Field.TYPE_INT32, Field.TYPE_INT32): kinds.DATE_MESSAGE,
    ("google.type.Money", Field.TYPE_STRING, Field.TYPE_INT64, Field.TYPE_INT32): kinds.MONEY_MESSAGE,
    ("confluent.type.Decimal", Field.TYPE_BYTES, Field.TYPE_UINT32, Field.TYPE_INT32): kinds.DECIMAL_MESSAGE,
}


def protobuf_format(schema: Schema, referenced: dict[str, Schema]) -> Format:
    pool, files = DescriptorPool(), compiled({**referenced, MAIN: schema})
    for file in files:
        pool.Add(file)
    by_name = pool.FindFileByName(MAIN).message_types_by_name
    return Format(partial(_choice, None, [by_name[each.name] for each in files[-1].message_type]), read_records)


def _choice(own: Any, nested: list[Any], wanted: Wanted) -> Node:
    """Where a record's indexes lead. The first child is the message if they end here, and the rest are ways on."""
    here = Node(kinds.NULL) if own is None else _message(own, wanted)
    return Node(kinds.END, children=lambda: [here, *(_choice(each, each.nested_types, wanted) for each in nested)])


def _message(message: Any, wanted: Wanted) -> Node:
    fields = sorted(message.fields, key=lambda field: field.number)
    if message.GetOptions().map_entry:
        kind, children = kinds.ENTRY, partial(_entry, *fields)
    elif message.full_name in _WRAPPERS and fields:
        kind, children = kinds.WRAPPER, partial(_unnamed, fields)
    else:
        kind = _COMPOUNDS.get((message.full_name, *(field.is_repeated or field.type for field in fields)), kinds.OBJECT)
        children = partial(_members, fields, wanted if kind == kinds.OBJECT else None)
    return Node(kind, MESSAGE, children=children, identity=(message.full_name, wanted))


def _entry(key: Any, value: Any) -> list[Node]:
    quote = "" if key.type == Field.TYPE_STRING else '"'
    pair = _field(key, quote, None), _field(value, f"{quote}:", None)
    return [node if node.wire == MESSAGE else node._replace(unset=node.kind) for node in pair]


def _unnamed(fields: list[Any]) -> list[Node]:
    return [_field(field, "", None) for field in fields]


def _members(fields: list[Any], wanted: Wanted) -> list[Node]:
    """Those that are wanted, and those that may displace one that is."""
    oneofs, nodes = {field.containing_oneof for field in fields if is_wanted(within(wanted, field.name))}, []
    for field in fields:
        if is_wanted(inner := within(wanted, field.name)):
            nodes.append(_field(field, member_lead(field.name), inner))
        elif field.containing_oneof and field.containing_oneof in oneofs:
            rival = _field(field, "", inner)
            nodes.append(Node(kinds.UNWANTED, rival.wire, rival.number, unset=kinds.UNWANTED, oneof=rival.oneof))
    return nodes


def _field(field: Any, lead: str, wanted: Wanted) -> Node:
    """A field at its default is written with it, or a value of 0 would be taken for none."""
    if field.is_repeated:
        item = _single(field, None)._replace(lead=",")
        kind, unset = (kinds.OBJECT, kinds.EMPTY_OBJECT) if item.kind == kinds.ENTRY else (kinds.LIST, kinds.EMPTY_LIST)
        return Node(kind, REPEATED, field.number, unset=unset, lead=lead, children=lambda: [item])
    node, rivals = _single(field, wanted), field.containing_oneof.fields if field.containing_oneof else []
    unset, oneof = kinds.NULL if field.has_presence else node.kind, rivals[0].number if len(rivals) > 1 else 0
    return node._replace(number=field.number, unset=unset, oneof=oneof, lead=lead)


def _single(field: Any, wanted: Wanted) -> Node:
    if field.message_type:
        return _message(field.message_type, wanted)._replace(wire=GROUP if field.type == Field.TYPE_GROUP else MESSAGE)
    if field.full_name == "google.protobuf.Value.null_value":
        return Node(kinds.NULL, VARINT)
    if enum := field.enum_type:
        names = {value.number: value.name for value in reversed(enum.values)}
        return Node(kinds.ENUM, VARINT, size=4, children=partial(symbols, names), identity=enum.full_name)
    return _SCALARS[field.type]
