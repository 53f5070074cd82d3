"""A stage's state, saved together with the offset of its partition that it reflects.

The log alone is enough to recover from. A copy on local disk only makes it quicker.
"""

import asyncio
import logging
import os
import struct
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, TypeVar

from fastcrc.crc32 import iscsi as crc32c

from ..logs.log import Connection, Fetched, Log, Partition
from ..migration.runtime import unpack_any
from ..model.errors import LagwiseError
from ..model.storage import pack
from .control import Control
from .founding import START_AGAIN
from .fragments import Assembler, fragments
from .messages import Checkpoint
from .metrics import CHECKPOINTS
from .positions import Position, Positions

Snapshot = TypeVar("Snapshot")
_log = logging.getLogger("lagwise")
_TRAILER = struct.Struct(">16sq")  # the deployment, and the offset
_MESSAGE_COST = 30_000  # replaying a message takes as long as so many more bytes would
_NOTE_S = 1.0
_LEAST_WORK = int(os.environ.get("LAGWISE_CHECKPOINT_BYTES", 10 << 20))


@dataclass
class Feed:
    """The partition of messages that one slot reads. Each shard has a slot, and the totals have the last."""

    slot: int
    partition: Partition
    offset: int = 0
    assembler: Assembler = field(default_factory=lambda: Assembler({}))
    unsaved: int = 0  # the work that a restart would do again
    saved_bytes: int = 0
    epoch: int = -1  # of the last record that was read

    @classmethod
    def of(cls, log: Log, slot: int, shards: int) -> "Feed":
        return cls(slot, Partition(log.topic("shuffle"), slot) if slot < shards else Partition(log.topic("windows"), 0))

    def messages(self, fetched: Fetched) -> list[tuple[int, memoryview]]:
        """Each whole message, with the offset of its last fragment."""
        values, self.offset, self.epoch = fetched.values()
        self.unsaved += fetched.size + _MESSAGE_COST * len(values)
        return [(offset, whole) for offset, value in values if (whole := self.assembler.add(value)) is not None]


class _Saved(NamedTuple):
    began: int  # its own offset, in the `checkpoints` topic
    offset: int
    source_end: int  # no checkpoint that the log holds before this one, whoever wrote it, is past that


class Checkpoints:
    def __init__(
        self, log: Log, connection: Connection, saving_connection: Connection, control: Control, directory: Path | None
    ) -> None:
        self._log, self._connection, self._saving_connection = log, connection, saving_connection
        self._control, self._directory = control, directory
        self._saving: asyncio.Task[None] | None = None
        self._saving_since = 0.0
        self._previous: dict[int, _Saved] = {}
        self._positions, self._noted_at = Positions(log, connection), 0.0

    @property
    def stalled_s(self) -> float:
        saving = self._saving and not self._saving.done()
        return time.monotonic() - max(self._saving_since, self._saving_connection.answered_at) if saving else 0.0

    async def restore(self, slot: int, kind: type[Checkpoint[Snapshot]]) -> tuple[Feed, Snapshot | None]:
        """There is no snapshot if the feed is to be read from its beginning."""
        feed = Feed.of(self._log, slot, self._control.registry.shards)
        await self._refuse_cut(feed.partition)
        if (packed := await self._newest(feed)) is None:
            return feed, None
        await self._control.catch_up()  # as far as whoever saved it had
        saved = await asyncio.to_thread(unpack_any, packed[: -_TRAILER.size], kind, self._control.trail)
        feed.offset, feed.assembler, feed.saved_bytes = saved.offset, saved.assembler, len(packed)
        return feed, saved.state

    async def note(self, feeds: Iterable[Feed]) -> None:
        """Keeps how far they were read, so that whoever restores one can tell if it has been cut short since."""
        if time.monotonic() - self._noted_at > _NOTE_S:
            await self._positions.commit(map(self._position, feeds), beat=False)
            self._noted_at = time.monotonic()

    def due(self, feed: Feed, state_bytes: int = 0) -> bool:
        """Saving costs in step with the state, so it waits until a restart would read three times as much.

        A log of new units is hardly larger than the state that it builds, and so serves as its checkpoint.
        """
        if self._saving and self._saving.done():
            saved, self._saving = self._saving, None
            saved.result()
        worth_saving = 3 * max(state_bytes, feed.saved_bytes) - feed.saved_bytes
        return self._saving is None and feed.unsaved > max(_LEAST_WORK, worth_saving)

    async def save(self, feed: Feed, snapshot: object) -> asyncio.Task[None]:
        """Call it only when all that the state has emitted is durable. It copies the state, and writes meanwhile."""
        packed = await asyncio.to_thread(pack, Checkpoint(snapshot, feed.offset, feed.assembler))
        packed += _TRAILER.pack(self._control.deployment, feed.offset)
        feed.unsaved, feed.saved_bytes, self._saving_since = 0, len(packed), time.monotonic()
        self._saving = asyncio.create_task(self._write(feed.slot, feed.partition, packed, feed.offset))
        return self._saving

    def cancel(self) -> None:
        if self._saving:
            self._saving.cancel()

    def _position(self, feed: Feed) -> Position:
        topic, number = feed.partition
        id = self._connection.ids.get(topic, "")
        return Position(topic=topic, partition=number, incarnation=0, offset=feed.offset, topic_id=id, epoch=feed.epoch)

    async def _refuse_cut(self, partition: Partition) -> None:
        """What was lost is not sent again, and what took its offsets would be passed over as repeats."""
        connection = self._connection
        await connection.partitions([partition.topic])
        for read in await self._positions.load():
            if (read.topic, read.partition) == partition:
                part = (await connection.fetch({partition: read.offset}, 0, 1, {partition: read.epoch})).get(partition)
                if (part and part.cut_at is not None) or read.offset > (await connection.bounds(partition))[1]:
                    raise LagwiseError(
                        f"DATA IS GONE: Kafka has cut {partition} short, after it was read to offset {read.offset}."
                        f" {START_AGAIN}"
                    )

    async def _newest(self, feed: Feed) -> memoryview | None:
        connection, topic = self._connection, self._topic(feed.slot)
        bounds, held = await connection.bounds(feed.partition), await connection.bounds(topic)
        if packed := self._usable(await asyncio.to_thread(self._read_from_disk, feed.slot), *bounds):
            if held[0] == held[1]:
                _log.warning("%s is empty, so the checkpoint on disk is the only one; it is written again", topic)
                feed.unsaved = 1 << 62
            return packed
        assembler, stored, read_until = Assembler({}), [], held[0]
        async for offset, value in connection.read(topic, None):
            read_until = offset + 1
            if whole := assembler.add(value):
                stored.append(whole)
        start, end = await connection.bounds(feed.partition)
        if packed := self._usable(stored, start, end):
            return packed
        # Nothing is called lost unless all of the checkpoints were read, and no other owner saved or trimmed meanwhile.
        if read_until < held[1] or held != await connection.bounds(topic):
            await asyncio.sleep(1)
            return await self._newest(feed)
        if start > 0 or any(self._offset_of(packed) > end for packed in stored):
            raise LagwiseError(
                f"DATA IS GONE: {feed.partition} holds offsets {start} to {end}, and no checkpoint falls among them."
                f" A worker whose --state-dir has one can still carry on. {START_AGAIN}"
            )
        return None

    async def _write(self, slot: int, source: Partition, packed: bytearray, offset: int) -> None:
        connection, topic = self._saving_connection, self._topic(slot)
        await asyncio.to_thread(self._write_to_disk, slot, packed)
        began = (await connection.write({topic: fragments(packed)}))[topic]
        CHECKPOINTS.inc()
        # What is deleted is never ahead of what was just saved, so it is safe however owners' steps interleave.
        previous = self._previous.get(slot)
        if previous is None or offset >= previous.source_end:
            self._previous[slot] = _Saved(began, offset, (await connection.bounds(source))[1])
            if previous:
                await connection.delete_before(topic, previous.began)
                await connection.delete_before(source, previous.offset)

    def _write_to_disk(self, slot: int, packed: bytearray) -> None:
        """It is not synced: a torn file fails its checksum, and the log's copy is used."""
        if path := self._file(slot):
            try:
                with path.with_suffix(".part").open("wb") as file:
                    file.writelines((crc32c(packed).to_bytes(4), packed))
                path.with_suffix(".part").replace(path)
            except OSError as error:
                _log.warning("cannot keep a checkpoint on disk, so a restart will read it from Kafka: %s", error)

    def _read_from_disk(self, slot: int) -> list[memoryview]:
        if path := self._file(slot):
            with suppress(OSError):
                content = memoryview(path.read_bytes())
                if content[:4] == crc32c(content[4:]).to_bytes(4):
                    return [content[4:]]
                _log.warning("%s is damaged, so Kafka's copy is used", path)
        return []

    def _usable(self, stored: Iterable[memoryview], start: int, end: int) -> memoryview | None:
        return max((one for one in stored if start <= self._offset_of(one) <= end), key=self._offset_of, default=None)

    def _offset_of(self, packed: memoryview) -> int:
        deployment, offset = _TRAILER.unpack(packed[-_TRAILER.size :]) if len(packed) > _TRAILER.size else (b"", 0)
        return int(offset) if deployment == self._control.deployment else -1

    def _topic(self, slot: int) -> Partition:
        return Partition(self._log.topic("checkpoints"), slot)

    def _file(self, slot: int) -> Path | None:
        return self._directory and self._directory / f"{self._log.prefix}-{slot}.checkpoint"
