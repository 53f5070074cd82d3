"""The first stage: input topics in, messages out."""

import asyncio
import logging
import time
from collections.abc import Mapping
from contextlib import aclosing

from ..logs.log import Fetched, Partition
from ..model.clock import format_duration
from ..model.storage import pack
from .fetching import Fetcher
from .fragments import fragments
from .inputs import Inputs
from .messages import Gap, Survey
from .positions import Cursor
from .shuffle import Shuffler
from .stage import WAIT_MS, Stage

_log = logging.getLogger("lagwise")
_GATHER_S = 0.8  # in a backlog: a message has a fixed cost in every later stage, so rounds are sent together
_ROUND_S = 0.2  # once caught up: a round has a fixed cost, so events are left to gather
_COMMIT_S = 1.0
_NAME_AGAIN_S = 3600  # a slow clock, in the log
_LONGEST_SILENCE_MS = 60_000


class Ingest(Stage):
    slow_clocks: Mapping[Partition, int] = {}  # how far each is behind, in ms
    waiting: str | None = None  # why some partition cannot be read for now

    async def run(self, to_the_end: bool = False) -> None:
        self._inputs, self._shuffler = Inputs(self.log, self.connection, self.control), Shuffler(self.log, self.control)
        self._announced: object = None
        self._named_at: dict[Partition, float] = {}
        self._shipped_at, self._committed_at, self._flowing = time.monotonic(), 0.0, True
        await self.control.catch_up()
        async with aclosing(Fetcher(self.connection, self.spare_connection, self.control)) as fetcher:
            while not (await self._round(fetcher) and to_the_end):
                pass
        await self._inputs.commit()

    @property
    def stalled_s(self) -> float:
        """While it waits for a fetch that was sent ahead, only the spare connection hears anything."""
        return min(super().stalled_s, time.monotonic() - self.spare_connection.answered_at)

    async def _round(self, fetcher: Fetcher) -> bool:
        """Says whether every partition is now read to its end."""
        began, inputs = time.monotonic(), self._inputs
        await inputs.look(self.ownership.shards)
        onward = [cursor for cursor in inputs.cursors.values() if cursor.recounted is None]
        wait_ms = 0 if self._flowing and any(cursor.left for cursor in inputs.cursors.values()) else WAIT_MS
        parts, has_changes, heard_until_ms = await fetcher.next(onward, wait_ms)
        # Changes are read after events: one that is still unknown then has its boundary past all of these.
        stirred = {cursor.partition.topic for cursor, part in parts.items() if part.size or part.end < 0}
        if stirred or has_changes:
            await self.connection.check_ids([*stirred, *[self.control.partition.topic] * has_changes])
            await self.control.catch_up()
            await inputs.look(self.ownership.shards)
        recounting = {recount for (recount, _), cursor in inputs.cursors.items() if recount and cursor.left}
        if recount := min(recounting, default=0):
            again = [cursor for key, cursor in inputs.cursors.items() if key[0] == recount and cursor.left]
            parts |= (await fetcher.fetch(again, 0)).parts
        await self._take([(one, parts[one]) for one in inputs.cursors.values() if one in parts], heard_until_ms)
        done = not any(cursor.left for cursor in inputs.cursors.values())
        if done or self.waiting or not self._flowing or time.monotonic() - self._shipped_at > _GATHER_S:
            await self._ship(heard_until_ms)
        self._take_stock()
        if time.monotonic() - self._committed_at > _COMMIT_S:
            await inputs.commit()
            self._committed_at = time.monotonic()
        if done:
            await asyncio.sleep(_ROUND_S - (time.monotonic() - began))
        elif self.waiting:
            _log.warning("still trying, but %s", self.waiting)
            await asyncio.sleep(1)
        return done

    async def _take(self, fetched: list[tuple[Cursor, Fetched]], heard_until_ms: int) -> None:
        sound = [(cursor, part) for cursor, part in fetched if part.end >= 0 and part.cut_at is None]
        gaps = [
            await self._skip_gap(cursor, part.cut_at)
            for cursor, part in fetched
            if part.end < 0 or part.cut_at is not None
        ]
        gaps += [_unknown_loss(one, "its topic was made anew") for one in self._inputs.cursors.values() if one.remade]
        self._shuffler.gaps += gaps
        for cursor, _ in fetched:
            cursor.waiting = None
        taking = self._shuffler.take(filled := [(cursor, part) for cursor, part in sound if part.size])
        while len(filled) and await self.compute(any, taking):  # it runs until it must be sent, or to its end
            await self._send(None)
        for cursor, part in sound:
            cursor.end = part.end
            cursor.pace.fetched(cursor.offset, cursor.end, heard_until_ms)
        self._flowing = bool(filled or gaps)
        self.waiting = next((cursor.waiting for cursor in self._inputs.cursors.values() if cursor.waiting), None)

    async def _ship(self, now_ms: int) -> None:
        """Only between rounds do clocks and positions match the events, so what is sent in a round goes without."""
        await self._send(self._news(now_ms))
        self._shipped_at = time.monotonic()
        for cursor in self._inputs.cursors.values():
            cursor.shipped = cursor.position

    def _news(self, now_ms: int) -> Survey | None:
        """Only when it would close a window, or something else has changed, so that an idle pipeline is silent."""
        survey, registry = self._inputs.survey(now_ms), self.control.registry
        if not (clocks := [clock for own in survey.clocks.values() for clock in own.values()]):
            return None
        watermark_ms, read_ms = min(clock.watermark_ms for clock in clocks), min(clock.read_ms for clock in clocks)
        settings = [entry.experiment for entry in registry.entries.values() if entry.state != "stopped"]
        windows = sorted({one.window_ms for one in settings} | {_LONGEST_SILENCE_MS})
        forgetting_ms = min([_LONGEST_SILENCE_MS, *(one.remember_ms // 4 + 1 for one in settings)])
        news = (
            *(registry.revision, survey.partitions, set(self._inputs.cursors), read_ms // forgetting_ms),
            *([watermark_ms // size for size in windows], [(clock.revision, clock.share) for clock in clocks]),
        )
        self._announced, announced = news, self._announced
        return survey if news != announced else None

    async def _send(self, survey: Survey | None) -> None:
        messages, rejected = self._shuffler.shipment(survey)
        await self.connection.write(
            {
                Partition(self.log.topic("shuffle"), shard): fragments(pack(message))
                for shard, message in enumerate(messages)
                if message.pieces or message.survey or message.gaps
            }
            | {Partition(self.log.topic("rejected"), 0): rejected}
        )
        if rejected:
            self._committed_at = 0.0  # nothing drops their repeats, so leave a restart little to repeat

    async def _skip_gap(self, cursor: Cursor, cut_at: int | None) -> Gap:
        start, cursor.end = await self.connection.bounds(cursor.partition)
        gap = Gap(cursor.source, cursor.offset, max(start, cursor.offset))
        if cursor.offset < start:
            if cursor.recounted is not None:
                gap.end = min(gap.end, cursor.recounted.stop)
            _log.error(
                "DATA IS GONE: Kafka deleted %d records of %s before they were read. Counts lack them, and every"
                " report will say so.",
                gap.end - gap.start,
                cursor.partition,
            )
            cursor.move(offset=start, epoch=-1)
        elif cut_at is not None or cursor.offset > cursor.end:
            cause = f"it now ends before offset {cursor.offset}" if cut_at is None else f"it was cut at offset {cut_at}"
            gap = _unknown_loss(cursor, cause)
            if cursor.recounted is not None:  # what it holds now is read onwards
                cursor.move(offset=cursor.recounted.stop)
            else:  # what is left of it has been read, unless it is another topic under the same name
                offset = cut_at if cut_at is not None else cursor.end if cursor.position.topic_id else start
                again = {
                    "incarnation": cursor.position.incarnation + 1,
                    "least_revision": cursor.revision_at(cursor.offset),
                }
                cursor.move(offset=offset, epoch=-1, **again)
        return gap

    def _take_stock(self) -> None:
        lag: dict[str, int] = {}
        slow, window_ms = {}, self._inputs.shortest_window_ms
        for cursor in self._inputs.cursors.values():
            topic, known = cursor.partition.topic, cursor.recounted is not None or cursor.end < 1 << 62
            lag[topic] = lag.get(topic, 0) + cursor.left * known
            if cursor.recounted is None and cursor.pace.is_named(window_ms):
                slow[cursor.partition] = cursor.pace.behind_ms
        now = time.monotonic()
        self._named_at = {partition: at for partition, at in self._named_at.items() if now - at < _NAME_AGAIN_S}
        for partition in slow.keys() - self._named_at.keys():
            self._named_at[partition] = now
            _log.warning(
                "events on %s are dated %s ago, so a producer's clock may be slow. They count, but windows do not"
                " wait for them.",
                partition,
                format_duration(slow[partition]),
            )
        self.lag, self.slow_clocks = lag, slow


def _unknown_loss(cursor: Cursor, cause: str) -> Gap:
    """How many records went cannot be known, so it counts as one: the report must show that some may have."""
    _log.error("DATA MAY BE GONE from %s: %s. Counting goes on with what it holds.", cursor.partition, cause)
    cursor.remade = False
    return Gap(f"{cursor.source}: {cause}", 0, 1)
