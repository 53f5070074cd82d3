"""Avro, by the schema that each record was written with. So it may evolve in any way that keeps the mapped names."""

import json
from functools import partial
from typing import Any

import numpy as np

from ...native.kernel import Array, inline, kernel
from . import nodes as kinds
from .nodes import BLANK, ROOT, UNWANTED, Node, Wanted, is_wanted, member_lead, symbols, within
from .registry import Schema
from .values import (
    LAST,
    LEFT_OVER,
    MISFIT,
    MOST_DEPTH,
    MOST_VALUES,
    TOO_DEEP,
    TOO_MANY,
    Format,
    Room,
    Spans,
    closer,
    little_endian,
    most_steps,
    put,
    read_each,
    span,
)
from .varints import signed_varint

_VARINT, _SIZED, _SYMBOL, _BITS, _FIXED, _UNION, _FIELDS, _BLOCKS = range(8)
_PRIMITIVES = {
    "null": Node(kinds.NULL, _BITS),
    "boolean": Node(kinds.BOOLEAN, _BITS, size=1),
    "int": Node(kinds.INTEGER, _VARINT),
    "long": Node(kinds.INTEGER, _VARINT),
    "float": Node(kinds.FLOAT, _BITS, size=4),
    "double": Node(kinds.DOUBLE, _BITS, size=8),
    "bytes": Node(kinds.BYTES, _SIZED),
    "string": Node(kinds.TEXT, _SIZED),
}
_SCALES = {"millis": 3, "micros": 6, "nanos": 9}
_LOGICAL = {
    ("string", "uuid"): (kinds.UUID_TEXT, 0),
    ("int", "date"): (kinds.DATE, 0),
    ("int", "time-millis"): (kinds.TIME, 3),
    ("long", "time-micros"): (kinds.TIME, 6),
    **{("long", f"timestamp-{unit}"): (kinds.INSTANT, scale) for unit, scale in _SCALES.items()},
    **{("long", f"local-timestamp-{unit}"): (kinds.LOCAL_TIME, scale) for unit, scale in _SCALES.items()},
}
_DURATION = "months", "days", "milliseconds"

_Type = dict[str, Any]


def avro_format(schema: Schema, referenced: dict[str, Schema]) -> Format:
    named: dict[str, _Type] = {}
    *_, root = (_resolved(json.loads(each.text), "", named) for each in (*referenced.values(), schema))
    return Format(partial(_node, root, ""), _read_records)


def _resolved(schema: Any, namespace: str, named: dict[str, _Type]) -> _Type:
    """With each name replaced by the type that it stands for. Adds those that it defines to `named`."""
    match schema:
        case str(name):
            return {"type": name} if name in _PRIMITIVES else named.get(f"{namespace}.{name}") or named[name]
        case list(branches):
            return {"type": "union", "branches": [_resolved(each, namespace, named) for each in branches]}
        case {"type": "array" | "map" as kind}:
            return {
                "type": kind,
                "items": _resolved(schema["items" if kind == "array" else "values"], namespace, named),
            }
        case {"type": "record" | "error" | "enum" | "fixed", "name": name}:
            name = name if "." in name else f"{schema.get('namespace', namespace) or ''}.{name}"
            named[name.lstrip(".")] = own = dict(schema)
            own["fields"] = [
                (field["name"], _resolved(field["type"], name.rpartition(".")[0], named))
                for field in (schema["fields"] if schema["type"] in ("record", "error") else ())
            ]
            return own
        case {"type": str(name)} if name in _PRIMITIVES:
            return dict(schema)
    return _resolved(schema["type"], namespace, named)


def _node(type: _Type, lead: str, wanted: Wanted) -> Node:
    """What is not wanted has a node too, since only that tells where it ends."""
    inner = None if is_wanted(wanted) else wanted  # a list or a map is written whole or not at all
    match type["type"]:
        case "union":
            node = Node(UNWANTED, _UNION, children=lambda: [_node(each, lead, wanted) for each in type["branches"]])
        case "record" | "error":
            node = Node(kinds.OBJECT, _FIELDS, children=partial(_fields, type, wanted), identity=(id(type), wanted))
        case "array":
            node = Node(kinds.LIST, _BLOCKS, children=lambda: [_node(type["items"], ",", inner)])
        case "map":
            pair = _node({"type": "string"}, "", inner), _node(type["items"], ":", inner)
            entry = Node(kinds.ENTRY if is_wanted(wanted) else UNWANTED, _FIELDS, lead=",", children=lambda: pair)
            node = Node(kinds.OBJECT, _BLOCKS, children=lambda: [entry])
        case "enum":
            names = dict(enumerate(type["symbols"]))
            node = Node(kinds.ENUM, _SYMBOL, children=partial(symbols, names), identity=(id(type),))
        case "fixed" if (type.get("logicalType"), type["size"]) == ("duration", 12):
            parts = [Node(kinds.UNSIGNED, _BITS, size=4, lead=member_lead(name)) for name in _DURATION]
            node = Node(kinds.OBJECT, _FIELDS, children=lambda: parts) if is_wanted(wanted) else _scalar(type)
        case _:
            node = _scalar(type)
    return node._replace(lead=lead) if is_wanted(wanted) else node._replace(kind=UNWANTED)


def _fields(record: _Type, wanted: Wanted) -> list[Node]:
    return [_node(type, member_lead(name), within(wanted, name)) for name, type in record["fields"]]


def _scalar(type: _Type) -> Node:
    """A logical type that is unknown, or on the wrong type, is ignored, as Avro's specification asks."""
    name, logical = type["type"], str(type.get("logicalType"))
    node = Node(kinds.BYTES, _FIXED, size=type["size"]) if name == "fixed" else _PRIMITIVES[name]
    if node.kind == kinds.BYTES and logical == "decimal":
        return node._replace(kind=kinds.DECIMAL, scale=type.get("scale", 0))
    if node.size == 16 and logical == "uuid":
        return node._replace(kind=kinds.UUID)
    kind, scale = _LOGICAL.get((name, logical), (node.kind, 0))
    return node._replace(kind=kind, scale=scale)


@kernel
def _read_records(data: Array, spans: Spans, indexes: Array, nodes: Array, room: Room, firsts: Array) -> int:
    return read_each(_read_record, data, spans, indexes, nodes, room, firsts)


@inline
def _read_record(data: Array, at: int, stop: int, indexes: Array, nodes: Array, room: Room, used: int) -> int:
    """Gives the values now used, or a flaw. Each turn reads one value, or deals with the end of those in `parent`."""
    parent, place, end, left = BLANK, ROOT, ROOT + 1, 0  # `left` counts the items still to come in a block
    (values, stack), depth, full = room, 0, used + MOST_VALUES
    for _ in range(most_steps(nodes, stop - at)):
        if at > stop or used == full:
            return MISFIT if at > stop else TOO_MANY
        if place < end:
            own, place = place, place + 1
            if nodes[np.uint64(own)]["wire"] == _UNION:
                at, branch = signed_varint(data, at, stop)
                if not 0 <= branch < nodes[own]["count"]:
                    return MISFIT
                own = nodes[own]["first"] + branch
            node, number = nodes[np.uint64(own)], 0
            if node["wire"] < _FIELDS:
                at, number = _read_scalar(data, at, stop, node)
            elif depth == MOST_DEPTH:
                return TOO_DEEP
            else:
                stack[depth, 0], stack[depth, 1], stack[depth, 2] = parent, place, left
                parent, end, left, depth = own, node["first"] + node["count"], 0, depth + 1
                place = end if node["wire"] == _BLOCKS else node["first"]
            if node["kind"] != UNWANTED:
                put(values, used, own, node["kind"], used + 1)
                values[np.uint64(used)]["number"], values[np.uint64(used)]["end"], used = number, at, used + 1
        elif depth == 0:
            values[used - 1]["next"] = LAST
            return used if at == stop else LEFT_OVER
        else:
            node = nodes[np.uint64(parent)]
            if node["wire"] == _BLOCKS and left == 0:
                at, left = signed_varint(data, at, stop)
                if left < 0:  # the block's size follows
                    at, left = signed_varint(data, at, stop)[0], -left
            if left:
                place, left = node["first"], left - 1
                continue
            if node["kind"] != UNWANTED:
                put(values, used, BLANK, closer(node["kind"]), used + 1)
                used += 1
            depth -= 1
            parent, place, left = stack[depth, 0], stack[depth, 1], stack[depth, 2]
            end = nodes[parent]["first"] + nodes[parent]["count"] if depth else place
    return TOO_MANY


@inline
def _read_scalar(data: Array, at: int, stop: int, node: Any) -> tuple[int, int]:
    wire = node["wire"]
    if wire == _BITS:
        return little_endian(data, at, stop, node["size"])
    if wire == _FIXED:
        return span(at, stop, node["size"])
    at, number = signed_varint(data, at, stop)
    if wire == _SIZED:
        return span(at, stop, number)
    fits = wire == _VARINT or (wire == _SYMBOL and 0 <= number < node["count"])  # no union may hold a union
    return at if fits else stop + 1, number
