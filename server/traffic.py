"""The routes that a product calls: it allocates, and sends events."""

import asyncio
import time
from functools import partial

from aiohttp import web

from ..client.allocator import Allocator, NoPosteriorError
from ..client.channel import UnwrittenError
from ..client.events import RECORD_BYTES
from ..client.outbox import BUFFER_BYTES, Outbox
from ..client.plan import Decision
from ..pipeline.logs.disk.log import DiskLog
from ..pipeline.model.errors import LagwiseError
from ..pipeline.model.registry import Registry
from .batcher import Batcher
from .desk import Desk
from .gatherer import Gatherer
from .intake import KINDS, Intake, Judged, registry_shown_by, split_events, split_records, warm_up
from .messages import Question, Receipt, decode, read_body, reply

_BRIEF_BYTES = 20_000  # so few are judged sooner than they are handed to a thread and back
_RECHECK_S = 1.0  # the least time between looks at the audit trail that refused events set off


class Traffic:
    """Events are durable before they are answered, but for the allocations that are decided here.

    On Kafka those are buffered, to outlast its outages. On disk they are spooled, and synced a moment later.
    """

    def __init__(self, desk: Desk, allocator: Allocator) -> None:
        self.outbox = Outbox(BUFFER_BYTES)
        self._desk, self._allocator = desk, allocator
        self._intake = Intake(Registry())
        self._judges = {topic: Batcher(partial(self._judge, topic)) for topic in KINDS}
        self._disk, self._topic = desk.log if isinstance(desk.log, DiskLog) else None, desk.log.topic("allocations")
        self._gatherer = Gatherer(self._spool if desk.pipeline else self._buffer)
        self._warm = False
        self._checking, self._checked_at, self._checked_for = asyncio.Lock(), 0.0, -1

    def routes(self) -> list[web.RouteDef]:
        return [
            web.post("/v1/allocate", self._answer),
            *(web.post(f"/v1/{topic}", partial(self._take_events, topic)) for topic in KINDS),
            web.post(f"/v1/topics/{{topic:{'|'.join(KINDS)}}}", self._take_record),
            web.get("/v1/stats", self._stats),
        ]

    async def warm_up(self) -> None:
        """Loads the decoder's kernels, or compiles them."""
        await asyncio.to_thread(warm_up)
        self._warm = True

    async def allocate(self, asked: Question) -> Decision:
        given = asked.experiment, asked.unit, asked.fallback, asked.previous, asked.candidates, asked.segments
        decide = self._allocator.decide
        decision, line = await asyncio.to_thread(decide, *given) if self._allocator.store else decide(*given)
        if line and not await self._gatherer.add(line):
            try:
                await self._desk.write("allocations", line)
            except UnwrittenError:
                if decision.reason != "returning":
                    self._allocator.forget(asked.experiment, asked.unit)
                raise
            self.outbox.count_sent(1)
        return decision

    def _buffer(self, lines: list[bytes]) -> int:
        for line in lines:
            self.outbox.add("allocations", line)
        return len(lines)

    def _spool(self, lines: list[bytes]) -> int:
        spooled = self._disk.spool(self._topic, b"".join(lines)) if self._disk else 0
        self.outbox.count_sent(spooled)
        return spooled

    async def _answer(self, request: web.Request) -> web.Response:
        try:
            return reply(await self.allocate(decode(await read_body(request), Question)))
        except NoPosteriorError as error:
            failure = web.HTTPServiceUnavailable if self._allocator.plans is None else web.HTTPNotFound
            raise failure(text=str(error)) from None

    async def _take_events(self, topic: str, request: web.Request) -> web.Response:
        events = split_events(await read_body(request))
        judged, start = await self._judges[topic].add(events)
        lines, receipt = judged.of_request(start, start + len(events))
        await asyncio.gather(*(self._desk.write(topic, record) for record in split_records(lines)))
        return reply(receipt, 200 if not receipt.refused else 207 if receipt.accepted else 422)

    async def _take_record(self, request: web.Request) -> web.Response:
        """As a producer would write it, so that mapped fields apply, and what is rejected is tallied."""
        if len(body := await read_body(request)) > RECORD_BYTES:
            raise web.HTTPRequestEntityTooLarge(RECORD_BYTES, len(body))
        await self._desk.write(request.match_info["topic"], body)
        return reply(Receipt(1, []))

    async def _stats(self, _: web.Request) -> web.Response:
        return reply(self.outbox.stats(self._allocator))

    async def _judge(self, topic: str, events: list[bytes]) -> Judged:
        intake = await self._current_intake(doubtful=False)
        brief = self._warm and sum(map(len, events)) <= _BRIEF_BYTES
        judged = intake.judge(topic, events) if brief else await asyncio.to_thread(intake.judge, topic, events)
        if judged.reasons and (newer := await self._current_intake(doubtful=True)) is not intake:
            return await asyncio.to_thread(newer.judge, topic, events)
        return judged

    async def _current_intake(self, doubtful: bool) -> Intake:
        """The trail is read again once a change is known of, or before an event is refused for want of one."""
        async with self._checking:
            known = max(self._desk.submitted, self._desk.feed.revision)
            due = known > self._checked_for or (doubtful and time.monotonic() - self._checked_at > _RECHECK_S)
            if due and self._allocator.plans is not None and not self._allocator.trouble:
                try:
                    registry = Registry.of(await self._desk.changes())
                except LagwiseError:
                    registry = registry_shown_by(self._desk.posteriors().values())
                if registry != self._intake.registry:
                    self._intake = await asyncio.to_thread(Intake, registry)
                self._checked_at, self._checked_for = time.monotonic(), known
            return self._intake
