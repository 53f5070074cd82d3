"""Decoded events: what the decoder gives, the shuffle carries and the join takes.

A unit is 96 bits of its Murmur3 hash: `key` and `check`. Every record goes to the shard of its `check`, and has the
`place` where it was read, which only grows within one source.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from ...agents.state import State
from ..native.kernel import Array, kernel
from .sums import concatenate

ALLOCATION, RESPONSE, ALIAS = range(3)  # the kinds of event that users write
KIND_NAMES = {ALLOCATION: "allocation", RESPONSE: "response", ALIAS: "alias"}
TABLE_NAMES = {ALLOCATION: "allocations", RESPONSE: "responses", ALIAS: "aliases"}  # under [fields] and [topics]

_ROUTED = [("check", "u4"), ("place", "i8")]
_UNIT = [("key", "u8"), *_ROUTED]

ALLOCATIONS = np.dtype(
    [
        *_UNIT,
        ("time", "i8"),
        ("arm", "i4"),
        ("update", "i4"),  # -1 for none
        ("propensity", "f4"),  # 0 for none
        ("holdout", "?"),
        ("returning", "?"),
    ]
)
# Whether a response gave its value as a number; or left out a mapped one, and so converts but adds nothing to a sum.
UNPRICED, PRICED, PRICE_LEFT_OUT = range(3)
RESPONSE_FIELDS = [
    ("time", "i8"),
    ("span_ms", "u4"),  # that its time spells: a day, if it is a date alone
    ("value", "f8"),  # NaN where it is blank
    ("price", "u1"),  # UNPRICED, PRICED or PRICE_LEFT_OUT
    ("id", "u8"),  # a hash; 0 for none
    ("goal", "i4"),
    ("first_experiment", "i4"),  # it is for the ids from this one
    ("end_experiment", "i4"),  # up to, but not at, this one
    ("origin", "u8"),  # what a response shares with its copies for an alias's units; 0 from a decoder
    ("arrived_s", "u4"),  # the log's time when the join first took it; 0 from a decoder
]
RESPONSES = np.dtype([*_UNIT, *RESPONSE_FIELDS])
ANONYMOUS = np.dtype([*_ROUTED, ("time", "i8"), ("value", "f8"), ("arm", "i4")])
LINKS = np.dtype([*_UNIT, ("unit_key", "u8"), ("unit_check", "u4")])  # `key` and `check` are the alias's
DROPPED = np.dtype(
    [
        *_ROUTED,
        *((name, "i4") for name in ("first_experiment", "end_experiment", "goal")),  # whose it was, if that can be told
        *((name, "?") for name in ("rejected", "response")),  # ignored unless rejected
        ("again", "?"),  # read by a recount, and in the pipeline's own tallies already
    ]
)
# How many more units a copied response has met, and met in time. All of one metric go to one shard.
RECEIPTS = np.dtype([*_ROUTED, ("origin", "i8"), ("metric", "i4"), ("matched", "i4"), ("timely", "i4")])

RECORDS = {
    "allocations": ALLOCATIONS,
    "responses": RESPONSES,
    "anonymous": ANONYMOUS,
    "links": LINKS,
    "dropped": DROPPED,
    "receipts": RECEIPTS,
}
NO_CONTEXTS, NO_SEGMENTS = np.zeros((0, 0)), np.zeros((0, 0), np.uint32)
_NONE = {name: np.zeros(0, record) for name, record in RECORDS.items()}


class SegmentName(NamedTuple):
    experiment: int
    field: int
    code: int
    name: str


class Events(State):
    """An array for each kind of record, in the order of their places."""

    allocations: Array
    responses: Array
    anonymous: Array
    links: Array
    dropped: Array
    receipts: Array
    contexts: Array  # (allocations, the most features of any experiment); or NO_CONTEXTS
    segments: Array  # (allocations, the most fields of any experiment): codes, 0 for blank; or NO_SEGMENTS
    segment_names: list[SegmentName]

    @classmethod
    def of(cls, segment_names: Sequence[SegmentName] = (), **arrays: Array) -> "Events":
        absent: dict[str, Array] = _NONE | {"contexts": NO_CONTEXTS, "segments": NO_SEGMENTS}
        return cls(**absent | arrays, segment_names=list(segment_names))

    @classmethod
    def stack(cls, parts: Sequence["Events"]) -> "Events":
        if len(parts) == 1:
            return parts[0]
        arrays = {name: concatenate([none, *(getattr(part, name) for part in parts)]) for name, none in _NONE.items()}
        for name in ("contexts", "segments"):
            if any(len(getattr(part, name)) for part in parts):
                arrays[name] = _padded([(len(part.allocations), getattr(part, name)) for part in parts])
        return cls.of(list(dict.fromkeys(name for part in parts for name in part.segment_names)), **arrays)

    def __len__(self) -> int:
        return sum(len(getattr(self, name)) for name in RECORDS)

    @property
    def nbytes(self) -> int:
        return sum(getattr(self, name).nbytes for name in (*RECORDS, "contexts", "segments"))

    @property
    def last_place(self) -> int:
        return max((int(records["place"][-1]) for name in RECORDS if len(records := getattr(self, name))), default=-1)

    def after(self, place: int) -> "Events":
        cuts = {
            name: slice(records["place"].searchsorted(place, "right"), None)
            for name in RECORDS
            if len(records := getattr(self, name)) and records["place"][0] <= place
        }
        return self.select(**cuts) if cuts else self

    def select(self, **rows: Array | slice) -> "Events":
        """Takes the rows of each kind that is named, and all of the others."""
        if "allocations" in rows:
            rows |= {name: rows["allocations"] for name in ("contexts", "segments") if len(getattr(self, name))}
        arrays = {name: getattr(self, name) for name in (*RECORDS, "contexts", "segments")}
        for name, own in rows.items():
            arrays[name] = arrays[name][own] if isinstance(own, slice) else arrays[name].take(own, 0)
        return Events(**arrays, segment_names=self.segment_names)

    def split(self, shards: int) -> list["Events"]:
        """By shard. Each has all the names of segments, so that no count reaches the updater before its name."""
        if shards == 1:
            return [self]
        orders = {name: _by_shard(records, shards) for name in RECORDS if len(records := getattr(self, name))}
        ordered = self.select(**{name: order for name, (order, _) in orders.items()})
        return [ordered.select(**{name: cuts[shard] for name, (_, cuts) in orders.items()}) for shard in range(shards)]


class Details(Struct):
    """What some enrolments have beyond their arm, in the form that `Events` gives it."""

    segments: Array = NO_SEGMENTS
    contexts: Array = NO_CONTEXTS


def spread(places: Array) -> Array:
    """A `check` for records that have no unit."""
    checks: Array = (places.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(32)).astype(np.uint32)
    return checks


def _padded(parts: list[tuple[int, Array]]) -> Array:
    widest = max((part for _, part in parts), key=lambda part: part.shape[1])
    whole, at = np.zeros((sum(rows for rows, _ in parts), widest.shape[1]), widest.dtype), 0
    for rows, part in parts:
        whole[at : at + len(part), : part.shape[1]] = part
        at += rows
    return whole


def _by_shard(records: Array, shards: int) -> tuple[Array, list[slice]]:
    order, edges = np.empty(len(records), np.int64), np.zeros(shards + 1, np.int64)
    _sort_by_shard(records["check"].copy(), order, edges)
    return order, [slice(*ends) for ends in pairwise([0, *edges[:-1].tolist()])]


@kernel
def _sort_by_shard(checks: Array, order: Array, edges: Array) -> None:
    """Stable. `edges[s]` ends as the end of shard s."""
    shards = len(edges) - 1
    for at in range(len(checks)):
        edges[np.uint64((np.int64(checks[at]) * shards >> 32) + 1)] += 1
    for edge in range(1, len(edges)):
        edges[edge] += edges[edge - 1]
    for at in range(len(checks)):
        shard = np.uint64(np.int64(checks[at]) * shards >> 32)
        order[np.uint64(edges[shard])] = at
        edges[shard] += 1
