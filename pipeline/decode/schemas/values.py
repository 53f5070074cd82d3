"""What both formats are read into: for each record, a chain of its values in the order in which they are written."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...model.limits import MAX_EVENT_BYTES, MAX_NESTING
from ...native.kernel import Array, byte_at, inline
from .nodes import END, END_LIST, END_OBJECT, LIST, OBJECT, Node, Wanted

# `number` is the value itself, a float's bits, where its bytes start, or the row of a message's first field.
VALUE = np.dtype([("number", "i8"), ("end", "i4"), ("node", "i4"), ("kind", "i4"), ("next", "i4")])
LAST = -1  # in place of the next

MOST_VALUES = MAX_EVENT_BYTES  # in one record
MOST_DEPTH = 3 * MAX_NESTING  # a level of a google.protobuf.Struct takes three messages
_STEPS_A_BYTE = 100

# In place of a record's position, why it cannot be read; and in place of a kernel's answer, that it lacks room.
MISFIT, LEFT_OVER, NO_MESSAGE, BAD_VALUE, TOO_DEEP, TOO_MANY, TOO_LONG, NO_ROOM = range(-8, 0)

Spans = tuple[Array, Array]  # where records start, and where they end


class Room(NamedTuple):
    values: Array
    stack: Array  # (MOST_DEPTH, 3): what to go back to after each value that holds others


class Format(NamedTuple):
    """One schema, ready to be read by."""

    root: Callable[[Wanted], Node]
    # A kernel that gives its own arguments to `read_each`, with the format's routine for one record.
    read: Callable[[Array, Spans, Array, Array, Room, Array], int]


@inline
def read_each(
    read: Callable[..., int], data: Array, spans: Spans, indexes: Array, nodes: Array, room: Room, firsts: Array
) -> int:
    """Sets each record's first value or its flaw, and says how many values it used.

    `indexes` is what a header says after the schema's id. `read` gives the values used after one record, or a flaw.
    """
    (starts, ends), used = spans, 0
    for row in range(len(starts)):
        if used + MOST_VALUES > len(room.values):
            return NO_ROOM
        after = read(data, starts[row], ends[row], indexes, nodes, room, used)
        firsts[row], used = (used, after) if after >= 0 else (after, used)
    return used


@inline
def most_steps(nodes: Array, size: int) -> int:
    """Nulls and defaults take no bytes, so without a limit a tiny record could hold a billion."""
    return len(nodes) + _STEPS_A_BYTE * (size + 1)


@inline
def put(values: Array, row: int, node: int, kind: int, following: int) -> None:
    value = values[np.uint64(row)]
    value["number"], value["end"], value["node"], value["kind"], value["next"] = 0, 0, node, kind, following


@inline
def closer(kind: int) -> int:
    return END_OBJECT if kind == OBJECT else END_LIST if kind == LIST else END


# Each of these gives where it ends, which is past `stop` if it does not fit, and what it read.


@inline
def little_endian(data: Array, at: int, stop: int, size: int) -> tuple[int, int]:
    number = 0
    for byte in range(size if at + size <= stop else 0):
        number |= byte_at(data, at + byte) << 8 * byte
    return at + size, number


@inline
def span(at: int, stop: int, size: int) -> tuple[int, int]:
    """What it read is where it starts."""
    return at + size if 0 <= size <= stop - at else stop + 1, at
