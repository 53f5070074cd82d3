"""How far each partition has been read: those of the inputs, and those that the later stages feed on."""

import logging
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field

import msgspec
from msgspec import Struct

from ..logs.log import Connection, Log, Partition
from ..model.clock import wall_clock_ms
from ..model.errors import LagwiseError
from ..model.storage import FORMAT
from .boundaries import Extent, Span, same_topic
from .pace import Pace

_HEARTBEAT_S = 5.0


class Position(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A record of the `positions` topic. All that comes before it in an input is durable in the shuffle."""

    format: int = FORMAT
    topic: str
    partition: int
    incarnation: int  # goes up when the partition turns out to have been cut short
    offset: int
    topic_id: str
    # Format 1 lacks the rest.
    recount: int = 0  # the revision of the boundary up to which it is read again, if it is
    epoch: int = -1
    first_name: str = ""  # its id, or failing that its name, when it was first read
    least_revision: int = 0  # what was written after it was cut short is read under no earlier settings
    written_ms: int = 0  # the newest in the topic is the workers' heartbeat

    @property
    def key(self) -> str:
        return str(Partition(self.topic, self.partition)) + f" recount {self.recount}" * bool(self.recount)

    @property
    def source(self) -> str:
        name = f"{self.first_name or self.topic_id or self.topic}/{self.partition}/{self.incarnation}"
        return name + f"/recount {self.recount}" * bool(self.recount)


@dataclass(eq=False)
class Cursor:
    position: Position
    remade: bool = False  # it was read under another id, and the loss is yet to be reported
    spans: list[Span] = field(default_factory=list)
    recounted: range | None = None  # the offsets that a recount has to read
    end: int = 1 << 62  # until the first fetch, there may be a backlog
    pace: Pace = field(default_factory=Pace)
    shipped: Position | None = None  # all that comes before it is durable in the shuffle
    waiting: str | None = None  # why its next records are left for later

    @property
    def partition(self) -> Partition:
        return Partition(self.position.topic, self.position.partition)

    @property
    def offset(self) -> int:
        return self.position.offset

    @property
    def source(self) -> str:
        return self.position.source

    @property
    def left(self) -> int:
        return max((self.end if self.recounted is None else self.recounted.stop) - self.offset, 0)

    def move(self, **fields: object) -> None:
        self.position = msgspec.structs.replace(self.position, **fields)

    def revision_at(self, offset: int) -> int:
        held = max((span.revision for span in self.spans if span.offset <= offset), default=self.spans[0].revision)
        return max(held, self.position.least_revision)


def _further(later: Position, earlier: Position | None) -> Position:
    return max(later, earlier or later, key=lambda one: (one.incarnation, one.offset))


class Positions:
    def __init__(self, log: Log, connection: Connection) -> None:
        self._connection, self._topic = connection, Partition(log.topic("positions"), 0)
        self._offset: int | None = None
        self._furthest: dict[str, dict[str, Position]] = {}  # by key, and by the id that the topic had
        self._stored: dict[str, Position] = {}
        self._beat_due = 0.0

    async def load(self) -> list[Position]:
        """Of the topics as the connection has met them. A replaced worker may write late, so the furthest wins."""
        async for offset, value in self._connection.read(self._topic, self._offset):
            self._offset = offset + 1
            if position := self._decode(value):
                by_id = self._furthest.setdefault(position.key, {})
                by_id[position.topic_id] = _further(position, by_id.get(position.topic_id))
        self._stored = {}  # afresh, since a topic that was missing may be back under another id
        for key, by_id in self._furthest.items():
            for id, position in by_id.items():
                if same_topic(id, self._connection.ids.get(position.topic, "")):
                    self._stored[key] = _further(position, self._stored.get(key))
        return list(self._stored.values())

    async def reach(self, topic: str, extent: Extent) -> bool:
        read = {one.partition: one.offset for one in await self.load() if one.topic == topic and not one.recount}
        return all(read.get(number, 0) >= end for number, end in enumerate(extent.ends))

    def open(self, partition: Partition, recount: int, first_offset: int) -> Cursor:
        id = self._connection.ids.get(partition.topic, "")
        new = Position(
            topic=partition.topic,
            partition=partition.number,
            incarnation=0,
            offset=first_offset,
            topic_id=id,
            recount=recount,
        )
        if (known := self._stored.get(new.key)) is None:
            return Cursor(new, remade=new.key in self._furthest)
        cursor = Cursor(known)
        cursor.move(
            format=FORMAT, topic_id=id or known.topic_id, first_name=known.first_name or known.topic_id or known.topic
        )
        return cursor

    async def commit(self, positions: Iterable[Position], beat: bool = True) -> None:
        """If none has moved for a while, one is repeated as a heartbeat."""
        own = list(positions)
        moved = [one for one in own if one != self._stored.get(one.key)]
        if due := moved or own[: beat and time.monotonic() > self._beat_due]:
            stamped = (msgspec.structs.replace(one, written_ms=wall_clock_ms()) for one in due)
            records = [(one.key.encode(), [msgspec.json.encode(one)]) for one in stamped]
            await self._connection.write({self._topic: records})
            self._stored |= {one.key: one for one in due}
            self._beat_due = time.monotonic() + _HEARTBEAT_S

    async def heartbeat_ms(self) -> int | None:
        """When a worker was last at work, if that can be told. A reader's login need not allow it this topic."""
        with suppress(LagwiseError):
            if (await self._connection.partitions([self._topic.topic]))[self._topic.topic]:
                start, end = await self._connection.bounds(self._topic)
                last = self._connection.read(self._topic, max(start, end - 1))
                times_ms = [one.written_ms async for _, value in last if (one := self._decode(value))]
                return max(times_ms, default=0) or None
        return None

    def _decode(self, value: memoryview) -> Position | None:
        try:
            position = msgspec.json.decode(value, type=Position)
        except (msgspec.DecodeError, UnicodeDecodeError):
            logging.getLogger("lagwise").warning("passing over a foreign record in %s", self._topic)
            return None
        if position.format > FORMAT:
            raise LagwiseError(f"{self._topic} has format {position.format}, so upgrade lagwise")
        return position
