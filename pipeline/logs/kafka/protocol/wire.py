"""The log's `Connection` on Kafka: whole fetches and writes, with aiokafka's protocol and none of its clients."""

import asyncio
import logging
import random
import time
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from aiokafka.errors import OffsetOutOfRangeError
from aiokafka.protocol.admin import DeleteRecordsRequest
from aiokafka.protocol.fetch import FetchRequest
from aiokafka.protocol.offset import OffsetRequest

from ....model.errors import LagwiseError
from ...log import Partition, Record, Topic, Unpacked, Values
from .. import topics as topic_settings
from .brokers import TIMEOUT_MS, Brokers, UnavailableError
from .diagnosis import UNSUPPORTED, error_for
from .packing import in_batches, one_by_one, pack_batch
from .requests import OffsetForLeaderEpoch, Produce

if TYPE_CHECKING:
    from ..cluster import Cluster

_COMMITTED = 1
_EARLIEST, _LATEST = -2, -1
_MOST_FETCH_BYTES = 48 << 20  # from one broker
_SLOW_READ_S = 60.0  # how much longer than its patience a command waits for records in tiered storage
_log = logging.getLogger("lagwise")


@dataclass
class Fetched:
    offset: int  # that was asked for
    end: int  # of what is committed; -1 if the offset is out of range
    batches: bytes | memoryview
    aborted: Sequence[tuple[int, int]]
    cut_at: int | None = None
    reached: list[int] = field(default_factory=list)  # the next offset and the epoch before it, once it is unpacked

    @property
    def size(self) -> int:
        return len(self.batches)

    def unpack(self) -> Unpacked:
        from .batches import unpack_batches  # it loads the compiler, which the client does without

        unpacked = unpack_batches(self.batches, self.offset, self.aborted)
        self.reached[:] = unpacked.next_offset, unpacked.epoch
        return unpacked

    def values(self) -> Values:
        records = (unpacked := self.unpack()).records
        spans = zip(records.offset.tolist(), records.start.tolist(), records.end.tolist(), strict=True)
        values = [(offset, records.data.data[start:end]) for offset, start, end in spans]
        return Values(values, unpacked.next_offset, unpacked.epoch)


class Wire(Brokers):
    def __init__(self, cluster: "Cluster", patience_s: float | None = None) -> None:
        super().__init__(cluster, patience_s)
        self._reached: dict[Partition, list[int]] = {}  # of the last fetch that had records
        self._untrimmed: set[str] = set()

    async def create(self, topics: Mapping[str, Topic]) -> None:
        await self.retrying(lambda: topic_settings.ensure(self, topics))

    async def check_inputs(self, topics: Iterable[str]) -> None:
        names = list(topics)
        await self.retrying(lambda: topic_settings.refuse_compacted(self, names))

    async def partitions(self, topics: Iterable[str]) -> dict[str, int]:
        names = list(topics)
        return await self.retrying(lambda: self.survey(names))

    async def check_ids(self, topics: Iterable[str]) -> None:
        """A fetch names a topic and not its id, so it may have read a new one."""
        await self.partitions(topics)

    async def fetch(
        self,
        offsets: Mapping[Partition, int],
        wait_ms: int,
        most_bytes: int,
        epochs: Mapping[Partition, int] | None = None,
    ) -> dict[Partition, Fetched]:
        """The wait is for the slowest broker. A cut raises, unless `epochs` has its partition."""
        # Only the first partition with data may pass `most_bytes`, so in a fixed order a large batch could starve.
        answers = await self.ask_leaders(
            {partition: (offsets[partition], most_bytes) for partition in random.sample(list(offsets), len(offsets))},
            lambda topics: FetchRequest(wait_ms, 1, _MOST_FETCH_BYTES, _COMMITTED, topics),
            tolerated=(OffsetOutOfRangeError,),
        )
        fetched, epochs = {}, epochs or {}
        for partition, (error, _, end, *rest, batches) in answers.items():
            aborted = next((part for part in rest if isinstance(part, list)), [])  # its place varies with the version
            part = Fetched(offsets[partition], -1 if error else end, batches or b"", aborted)
            reached, epoch = self._reached.get(partition) or (-1, -1)
            epoch = epochs.get(partition, epoch if reached == part.offset else -1)
            if (cut_at := await self._cut_at(partition, part, epoch)) is not None:
                if partition not in epochs:
                    raise LagwiseError(
                        f"DATA IS GONE: Kafka has cut {partition} at offset {cut_at}, after it was read to"
                        f" {part.offset}. An unclean leader election does that."
                    )
                part = Fetched(part.offset, -1, b"", (), cut_at)
            if part.size:
                self._reached[partition] = part.reached
            fetched[partition] = part
        return fetched

    async def _cut_at(self, partition: Partition, part: Fetched, epoch: int) -> int | None:
        """Records that replace lost ones are always a later leader's, so only a new epoch need be looked into."""
        new_leader = part.size >= 16 and 0 <= epoch != int.from_bytes(part.batches[12:16], signed=True)
        if new_leader or part.end < 0:
            await self.check_ids([partition.topic])
        if epoch < 0 or not (new_leader or part.end < 0):
            return None
        try:
            _, _, end = (await self.ask_leaders({partition: (epoch,)}, OffsetForLeaderEpoch))[partition]
        except UnavailableError as error:
            if not isinstance(error.__cause__, UNSUPPORTED):
                raise
            return None  # a broker that cannot say
        return int(end) if 0 <= end < part.offset else None

    async def read(self, partition: Partition, offset: int | None) -> AsyncIterator[tuple[int, memoryview]]:
        """For lagwise's own topics. It loads no compiler, so that commands and the client start quickly."""
        # A new leader may tell a fetch too early an end, but it holds this answer back until it is sure (KIP-207).
        end = await self._edge(partition, _LATEST, _COMMITTED)
        offset, moved_at = offset or 0, time.monotonic()
        if offset > end:
            await self.check_ids([partition.topic])
            raise LagwiseError(f"{partition} has lost records that were read from it; was it made anew?")
        while offset < end:
            fetched = (await self.fetch({partition: offset}, 0, 16 << 20))[partition]
            if fetched.end < 0:
                start, stop = await self.bounds(partition)
                offset, end = max(offset, start), min(end, stop)
            elif not fetched.size:  # a slow read from tiered storage gives no records and no error
                if self.patience_s is not None and time.monotonic() - moved_at > self.patience_s + _SLOW_READ_S:
                    raise UnavailableError(f"Kafka holds offset {offset} of {partition}, but does not send it")
                await asyncio.sleep(0.1)
            for values, next_offset, epoch in one_by_one(fetched.batches, partition):
                for value in values:
                    if value[0] >= offset:
                        yield value
                offset = max(offset, next_offset)
                fetched.reached[:], moved_at = (offset, epoch), time.monotonic()

    async def bounds(self, partition: Partition) -> tuple[int, int]:
        return await self._edge(partition, _EARLIEST), await self._edge(partition, _LATEST)

    async def _edge(self, partition: Partition, which: int, isolation: int = 0) -> int:
        answers = await self.ask_leaders({partition: (which,)}, lambda topics: OffsetRequest(-1, isolation, topics))
        return int(answers[partition][2])

    async def write(self, records: Mapping[Partition, Iterable[Record]]) -> dict[Partition, int]:
        queues = {partition: map(pack_batch, in_batches(own)) for partition, own in records.items()}
        first_offsets: dict[Partition, int] = {}
        while wave := {partition: (batch,) for partition, queue in queues.items() if (batch := next(queue, None))}:
            answers = await self.ask_leaders(wave, lambda topics: Produce(topics, TIMEOUT_MS))
            first_offsets = {partition: answer[1] for partition, answer in answers.items()} | first_offsets
        return first_offsets

    async def delete_before(self, partition: Partition, offset: int) -> None:
        """It only saves space, so a refusal is logged and no more."""

        async def attempt() -> object:
            request = DeleteRecordsRequest([(partition.topic, [(partition.number, offset)])], TIMEOUT_MS)
            try:
                answer = await self.send((await self.leaders_of([partition]))[partition], request)
            except UNSUPPORTED:
                return "this broker has no DeleteRecords"
            error = error_for(code, partition) if (code := answer.topics[0][1][0][2]) else None
            if error and error.retriable:
                raise error
            return error and type(error).__name__

        if (refusal := await self.retrying(attempt)) and partition.topic not in self._untrimmed:
            self._untrimmed.add(partition.topic)
            _log.warning("cannot trim %s, so it will grow (%s)", partition.topic, refusal)
