"""A schema as a flat table, which tells kernels how each value is held and how it is written."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from ...model.paths import splits, steps_of
from ...native.kernel import Array, inline
from ..columns import read_only

# The kinds of value. Those up to NULL are always written the same, as MARKS has it.
UNWANTED, ENTRY, WRAPPER, OBJECT, LIST, END, END_OBJECT, END_LIST, EMPTY_OBJECT, EMPTY_LIST, NULL = range(11)
MARKS = "", "", "", "{", "[", "", "}", "]", "{}", "[]", "null"
BOOLEAN, INTEGER, UNSIGNED, DOUBLE, FLOAT, TEXT, BYTES, ENUM = range(11, 19)
UUID, UUID_TEXT, DECIMAL, DATE, TIME, INSTANT, LOCAL_TIME = range(19, 26)  # Avro's logical types
TIMESTAMP_MESSAGE, DATE_MESSAGE, MONEY_MESSAGE, DECIMAL_MESSAGE = range(26, 30)  # their fields make one scalar

BLANK, ROOT = 0, 1  # the first rows of every table
_COLUMNS = "kind", "wire", "number", "size", "scale", "unset", "oneof"
_ROW = np.dtype([(name, "i4") for name in (*_COLUMNS, "lead_start", "lead_end", "first", "count")])

Wanted = frozenset[str] | None  # dotted keys, each with all that it holds; None for everything


class Node(NamedTuple):
    """A type, in one place where it is used."""

    kind: int
    wire: int = 0  # how it is held, in its format's own terms
    number: int = 0  # of a field or a symbol
    size: int = 0  # in bytes, where the type says
    scale: int = 0  # the digits after the point, in a decimal or in a time's seconds
    unset: int = NULL  # its kind in a message that leaves it out
    oneof: int = 0  # shared by fields that displace each other
    lead: str = ""  # the JSON before it. The comma is dropped after a bracket
    children: Callable[[], Sequence["Node"]] = tuple  # put off, since a type may hold itself
    identity: Hashable = None  # nodes that have the same one share their children


class Table(NamedTuple):
    nodes: Array  # a node's children are the `count` rows from `first`
    leads: Array

    @classmethod
    def of(cls, root: Node) -> "Table":
        nodes, rows, leads = [Node(END), root], [], bytearray()
        placed: dict[Hashable, tuple[int, int]] = {}
        for row, node in enumerate(nodes):  # which grows meanwhile
            if (identity := node.identity or row) not in placed:
                children = node.children()
                placed[identity] = len(nodes), len(children)
                nodes += children
            lead = node.lead.encode()
            rows.append((*node[: len(_COLUMNS)], len(leads), len(leads) + len(lead), *placed[identity]))
            leads += lead
        return cls(np.array(rows, _ROW), read_only(leads))


def wanted_by(paths: Iterable[str]) -> frozenset[str]:
    """A path needs all that is under its leading names. It may also be a key itself."""
    return frozenset(key for path in paths for key in (path, splits(steps_of(path))[-1][0]))


def within(wanted: Wanted, name: str) -> Wanted:
    if wanted is None or name in wanted:
        return None
    return frozenset(key[len(name) + 1 :] for key in wanted if key.startswith(f"{name}."))


def is_wanted(wanted: Wanted) -> bool:
    return wanted is None or bool(wanted)


def member_lead(name: str) -> str:
    return f",{_quoted(name)}:"


def symbols(names: dict[int, str]) -> list[Node]:
    """The children of an enum."""
    return [Node(END, number=number, lead=_quoted(name)) for number, name in sorted(names.items())]


def _quoted(name: str) -> str:
    return msgspec.json.encode(str(name)).decode()


@inline
def child_numbered(nodes: Array, parent: int, number: int) -> int:
    """BLANK if there is none. The children must be in order of number."""
    low = np.int64(nodes[np.uint64(parent)]["first"])
    high = low + nodes[np.uint64(parent)]["count"]
    while low < high:
        middle = low + high >> 1
        found = nodes[np.uint64(middle)]["number"]
        if found == number:
            return int(middle)
        low, high = (middle + 1, high) if found < number else (low, middle)
    return BLANK
