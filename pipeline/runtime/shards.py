"""The second stage: each shard takes the messages of its own partition, and emits what each did to the counts."""

from collections import defaultdict

from ..logs.log import Partition, Record
from ..migration.runtime import unpack_any
from ..model.storage import pack
from .checkpoints import Feed
from .fragments import fragments
from .messages import Checkpoint, ShardMessage, ShardSnapshot
from .shard import Shard
from .stage import WAIT_MS, Stage

_ROUND_BYTES = 16 << 20


class Shards(Stage):
    units = 0

    async def run(self) -> None:
        self._owned: dict[int, tuple[Feed, Shard]] = {}
        self._flowing = False
        await self.control.catch_up()
        while True:
            self._owned = {index: owned for index, owned in self._owned.items() if index in self.ownership.shards}
            for index in sorted(self.ownership.shards - self._owned.keys()):
                await self._restore(index)
            self.units = sum(shard.join.units for _, shard in self._owned.values())
            await (self._round() if self._owned else self.rest())

    async def _restore(self, index: int) -> None:
        feed, snapshot = await self.checkpoints.restore(index, Checkpoint[ShardSnapshot])
        await self.control.reach(snapshot.revision if snapshot else 0)
        self._owned[index] = feed, await self.compute(Shard, index, self.control.trail, snapshot)

    async def _round(self) -> None:
        offsets = {feed.partition: feed.offset for feed, _ in self._owned.values()}
        wait_ms = 0 if self._flowing and any(self.lag.values()) else WAIT_MS
        fetched = await self.connection.fetch(offsets, wait_ms, _ROUND_BYTES // len(offsets))
        messages: list[tuple[Shard, int, ShardMessage]] = []
        for (_, index), part in fetched.items():
            feed, shard = self._owned[index]
            if part.end < 0:  # another owner has trimmed the log past us, and left a checkpoint
                del self._owned[index]
            elif part.size:
                messages += [
                    (shard, at, unpack_any(whole, ShardMessage, self.control.trail))
                    for at, whole in feed.messages(part)
                ]
        if messages:
            await self.control.reach(max(message.revision for *_, message in messages))
            await self.connection.write(await self.compute(self._join, messages))
        feeds = [feed for feed, _ in self._owned.values() if feed.partition in fetched]
        self.lag = {self.log.topic("shuffle"): sum(fetched[feed.partition].end - feed.offset for feed in feeds)}
        self._flowing = any(part.size for part in fetched.values())
        await self.checkpoints.note(feeds)
        for feed, shard in sorted(self._owned.values(), key=lambda owned: -owned[0].unsaved):
            if self.checkpoints.due(feed, shard.join.stored_bytes):
                await self.checkpoints.save(feed, shard.snapshot())

    def _join(self, messages: list[tuple[Shard, int, ShardMessage]]) -> dict[Partition, list[Record]]:
        records: dict[Partition, list[Record]] = defaultdict(list)
        for shard, offset, message in messages:
            for index, onward in shard.take(offset, message).items():
                records[Partition(self.log.topic("shuffle"), index)] += fragments(pack(onward))
            records[Partition(self.log.topic("windows"), 0)] += fragments(pack(shard.progress()))
            self.worked()
        return records
