"""Writes events for many callers at once: compressed, and with no duplicate however often a write is retried."""

import asyncio
import random
from collections import Counter
from typing import NamedTuple

from aiokafka import errors
from aiokafka.protocol.transaction import InitProducerIdRequest

from ...model.errors import LagwiseError
from ..log import Partition
from .cluster import Cluster
from .protocol.brokers import TIMEOUT_MS, Brokers, UnavailableError
from .protocol.diagnosis import REFUSED_CODEC, MissingTopicError, error_for, explain
from .protocol.packing import Sequenced, in_batches, pack_batch
from .protocol.requests import Produce

_SURVEY_S = 60.0  # new partitions are used after this long
_FORGOTTEN = (errors.UnknownProducerId, errors.OutOfOrderSequenceNumber, errors.InvalidProducerEpoch)
_TOO_LARGE = (errors.MessageSizeTooLargeError, errors.RecordListTooLargeError)
_ANSWERED = (errors.DuplicateSequenceNumber, *REFUSED_CODEC, *_FORGOTTEN, *_TOO_LARGE)


class _Write(NamedTuple):
    value: bytes
    done: asyncio.Future[None]


class Producer:
    """What gathers while one request is on its way goes in the next. A caller that stops waiting cancels its write."""

    def __init__(self, cluster: Cluster, patience_s: float) -> None:
        self._brokers = Brokers(cluster, patience_s)
        self._waiting: dict[str, list[_Write]] = {}
        self._sending: asyncio.Task[None] | None = None
        self._compressed = True
        self._start_afresh()

    async def write(self, topic: str, value: bytes) -> None:
        """Returns once every in-sync replica has the record."""
        write = _Write(value, asyncio.get_running_loop().create_future())
        self._waiting.setdefault(topic, []).append(write)
        if self._sending is None or self._sending.done():
            self._sending = asyncio.create_task(self._send_all())
        await write.done

    async def close(self) -> None:
        if self._sending:
            self._sending.cancel()
            await asyncio.wait([self._sending])
        await self._brokers.__aexit__()

    def _start_afresh(self) -> None:
        self._brokers.ids.clear()  # a topic that was made anew is as good to write to
        self._identity: tuple[int, int] | None = None
        self._sequences: Counter[Partition] = Counter()
        self._partitions: dict[str, tuple[list[Partition], float]] = {}  # those with a leader, and as of when

    async def _send_all(self) -> None:
        while self._waiting:
            topic = next(iter(self._waiting))
            writes = self._waiting.pop(topic)
            sending = asyncio.create_task(self._send(topic, writes))
            try:
                await asyncio.wait([write.done for write in writes])
            finally:
                if sending.cancel():  # nobody waits for it any more
                    self._start_afresh()

    async def _send(self, topic: str, writes: list[_Write]) -> None:
        try:
            while writes := [write for write in writes if not write.done.done()]:
                await self._send_some(topic, writes)
        except Exception as error:
            self._start_afresh()
            for write in writes:
                _settle(write, error)

    async def _send_some(self, topic: str, writes: list[_Write]) -> None:
        """At most one batch for each partition, as its sequence must not be overtaken."""
        partitions, identity = await self._brokers.retrying(lambda: self._prepare(topic))
        carried: dict[Partition, list[_Write]] = {}
        batches = {}
        in_turn = iter(writes)
        records = in_batches((None, [write.value]) for write in writes)
        for partition, own in zip(random.sample(partitions, len(partitions)), records, strict=False):
            carried[partition] = [next(in_turn) for _ in own]
            batches[partition] = (pack_batch(own, Sequenced(*identity, self._sequences[partition]), self._compressed),)
        was_compressed = self._compressed
        answers = await self._brokers.ask_leaders(batches, lambda topics: Produce(topics, TIMEOUT_MS), _ANSWERED)
        for partition, (error, *_) in answers.items():
            if error is None or isinstance(error, errors.DuplicateSequenceNumber):
                self._sequences[partition] = (self._sequences[partition] + len(carried[partition])) % (1 << 31)
                error = None
            elif isinstance(error, REFUSED_CODEC) and was_compressed:
                self._compressed = False
                continue
            elif isinstance(error, _FORGOTTEN) and self._sequences[partition]:  # as when its records have expired
                self._identity = None
                continue
            for write in carried[partition]:
                _settle(write, error and LagwiseError(f"Kafka refused a write: {explain(error).message}"))

    async def _prepare(self, topic: str) -> tuple[list[Partition], tuple[int, int]]:
        """The partitions that can be written to, and this producer's id and epoch."""
        now = asyncio.get_running_loop().time()
        if topic not in self._partitions or now - self._partitions[topic][1] > _SURVEY_S:
            if not (await self._brokers.survey([topic]))[topic]:
                raise UnavailableError(f"cannot write to Kafka: {explain(MissingTopicError(topic)).message}")
            if not (led := self._brokers.led(topic)):
                raise errors.LeaderNotAvailableError(topic)
            self._partitions[topic] = led, now
        if self._identity is None:
            await self._brokers.survey([])
            node = random.choice(list(self._brokers.addresses) or [-1])
            answer = await self._brokers.send(node, InitProducerIdRequest(None, TIMEOUT_MS))
            if answer.error_code:
                raise error_for(answer.error_code, "asking for a producer's id")
            self._identity, self._sequences = (answer.producer_id, answer.producer_epoch), Counter()
        return self._partitions[topic][0], self._identity


def _settle(write: _Write, error: Exception | None) -> None:
    if write.done.done():
        return
    if error:
        write.done.set_exception(error)
    else:
        write.done.set_result(None)
