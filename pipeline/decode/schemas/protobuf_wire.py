"""Reads Protobuf records. Each starts with the indexes of its message's type among those of its schema.

Fields come in any order, and any number of times. So a message starts as a row of defaults, which they overwrite.
"""

from typing import Any

import numpy as np

from ...native.kernel import Array, inline, kernel, routine
from .nodes import BLANK, END, ENTRY, NULL, ROOT, TIMESTAMP_MESSAGE, UNSIGNED, WRAPPER, child_numbered
from .values import (
    LAST,
    MISFIT,
    MOST_DEPTH,
    MOST_VALUES,
    NO_MESSAGE,
    TOO_DEEP,
    TOO_MANY,
    Room,
    Spans,
    closer,
    little_endian,
    most_steps,
    put,
    read_each,
    span,
)
from .varints import from_zigzag, signed_varint, varint

VARINT, FIXED64, SIZED, GROUP, _END_GROUP, FIXED32 = range(6)  # the wire types, in a tag's low three bits
ZIGZAG, MESSAGE, REPEATED = 8 | VARINT, 8 | SIZED, 16 | SIZED
_MOST_TAG = (1 << 32) - 1


@kernel
def read_records(data: Array, spans: Spans, indexes: Array, nodes: Array, room: Room, firsts: Array) -> int:
    return read_each(_read_record, data, spans, indexes, nodes, room, firsts)


@inline
def _read_record(data: Array, at: int, stop: int, indexes: Array, nodes: Array, room: Room, used: int) -> int:
    if len(indexes):
        message = _indexed(indexes, 0, len(indexes), nodes)[1]
    else:
        at, message = _indexed(data, at, stop, nodes)
    return _read_message(data, at, stop, nodes, message, room, used) if message else NO_MESSAGE


@routine
def _indexed(data: Array, at: int, stop: int, nodes: Array) -> tuple[int, int]:
    """Where the indexes end, and their message or BLANK. None at all stand for the first message."""
    at, count = signed_varint(data, at, stop)
    choice, index = ROOT, 0
    for _ in range(max(count, 1)):
        if count:
            at, index = signed_varint(data, at, stop)
        if count < 0 or at > stop or not 0 <= index < nodes[choice]["count"] - 1:
            return at, BLANK
        choice = nodes[choice]["first"] + 1 + index
    return at, nodes[choice]["first"]


@inline
def _read_message(data: Array, at: int, stop: int, nodes: Array, root: int, room: Room, used: int) -> int:
    """Gives the values now used, or a flaw. Each turn reads one field of the message whose value is `parent`."""
    values, stack = room
    full = used + min(most_steps(nodes, stop - at), MOST_VALUES) - 4  # a turn adds at most that, beside fields
    if used + nodes[root]["count"] > full:
        return TOO_MANY
    put(values, used, root, NULL, LAST)
    parent, used = used, _open(nodes, values, used, used + 1)
    depth = group = tag = packed_end = 0  # `group` is the number of the field that a tag must close
    while True:
        if at == stop and depth == 0:
            return used
        sized_end = at == stop and not group
        if not sized_end and at >= packed_end:
            at, tag = varint(data, at, stop)
            if at > stop or not 8 <= tag <= _MOST_TAG:
                return MISFIT
        if sized_end or tag == group << 3 | _END_GROUP:
            depth -= 1
            parent, stop, group = stack[depth, 0], stack[depth, 1], stack[depth, 2]
            continue

        wire, limit = tag & 7, packed_end if at < packed_end else stop
        at, number = _read_scalar(data, at, limit, wire)
        if at > limit:
            return MISFIT
        field = child_numbered(nodes, values[np.uint64(parent)]["node"], tag >> 3)
        if field == BLANK and wire != GROUP:
            continue
        repeated = nodes[np.uint64(field)]["wire"] == REPEATED
        own = nodes[field]["first"] if repeated else field
        node = nodes[np.uint64(own)]
        if used + node["count"] * (node["wire"] in (MESSAGE, GROUP)) > full:
            return TOO_MANY
        if node["wire"] & 7 == wire:
            row = _row_of(nodes, values, parent, field)
            if repeated:
                row, used = _append(nodes, values, row, own, used)
        elif wire == GROUP:  # of an unknown field, so nothing leads to it
            put(values, used, BLANK, END, LAST)
            row, used = used, used + 1
        else:
            if repeated and wire == SIZED and node["wire"] != GROUP:  # numbers with no tags between them
                at, packed_end, tag = number, at, tag - wire + (node["wire"] & 7)
            continue

        value = values[np.uint64(row)]
        if wire != GROUP and node["wire"] != MESSAGE:
            value["kind"], value["number"], value["end"] = node["kind"], _as_declared(number, node), at
            continue
        if depth == MOST_DEPTH:
            return TOO_DEEP
        stack[depth, 0], stack[depth, 1], stack[depth, 2] = parent, stop, group
        parent, used, depth = row, _open(nodes, values, row, used), depth + 1
        if value["kind"] == ENTRY and nodes[node["first"] + 1]["wire"] == MESSAGE:  # left out, it is an empty message
            if used + nodes[node["first"] + 1]["count"] > full:
                return TOO_MANY
            used = _open(nodes, values, value["number"] + 1, used)
        at, stop, group = (at, stop, tag >> 3) if wire == GROUP else (number, at, 0)


@inline
def _read_scalar(data: Array, at: int, stop: int, wire: int) -> tuple[int, int]:
    if wire in (VARINT, SIZED):
        at, number = varint(data, at, stop)
        return span(at, stop, number) if wire == SIZED else (at, number)
    if wire in (FIXED64, FIXED32):
        return little_endian(data, at, stop, 8 if wire == FIXED64 else 4)
    return at if wire == GROUP else stop + 1, 0


@inline
def _as_declared(number: int, node: Any) -> int:
    if node["size"] == 4:
        number = number & 0xFFFF_FFFF if node["kind"] == UNSIGNED or node["wire"] == ZIGZAG else number << 32 >> 32
    return from_zigzag(number) if node["wire"] == ZIGZAG else number


@inline
def _open(nodes: Array, values: Array, row: int, used: int) -> int:
    """Gives a message its defaults and its end, or a list its end. One that has them is left, to be merged into."""
    value = values[np.uint64(row)]
    node = nodes[np.uint64(value["node"])]
    if value["kind"] == node["kind"]:
        return used
    width = 0 if node["wire"] == REPEATED else 1 if node["kind"] == WRAPPER else node["count"]
    for at in range(width):
        field = node["first"] + at
        put(values, used + at, field, nodes[np.uint64(field)]["unset"], used + at + 1)
    put(values, used + width, BLANK, closer(node["kind"]), value["next"])
    value["kind"], value["number"] = node["kind"], used
    if node["kind"] < TIMESTAMP_MESSAGE:  # the fields of those are not written in turn
        value["next"] = used
    return int(used + width + 1)


@inline
def _row_of(nodes: Array, values: Array, parent: int, field: int) -> int:
    """Where a field's value goes. Clears those that it displaces; in a wrapper, all take turns in one row."""
    message, base = nodes[np.uint64(values[np.uint64(parent)]["node"])], values[np.uint64(parent)]["number"]
    if message["kind"] == WRAPPER:
        if values[base]["node"] != field:
            put(values, base, field, NULL, base + 1)
        return int(base)
    first, oneof = message["first"], nodes[np.uint64(field)]["oneof"]
    for at in range(message["count"] if oneof else 0):
        rival = nodes[np.uint64(first + at)]
        if rival["oneof"] == oneof and first + at != field and values[np.uint64(base + at)]["kind"] != rival["unset"]:
            put(values, base + at, first + at, rival["unset"], base + at + 1)
    return int(base + field - first)


@routine
def _append(nodes: Array, values: Array, row: int, item: int, used: int) -> tuple[int, int]:
    """Puts an item where the list's end was, and a new end after it. Gives its row and the values now used."""
    used = _open(nodes, values, row, used)
    last = values[row]["number"]
    put(values, used, BLANK, values[last]["kind"], values[last]["next"])
    put(values, last, item, NULL, used)
    values[row]["number"] = used
    return last, used + 1
