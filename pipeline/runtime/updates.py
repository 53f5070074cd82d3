"""The third stage: the owner of shard 0 adds up what the shards emit, and publishes a posterior at every window."""

import asyncio
import time
from collections.abc import Sequence
from concurrent.futures import wait

from ..logs.log import Fetched
from ..migration.runtime import unpack_any
from ..model.posterior import Posterior
from .messages import Checkpoint, Progress, TotalsSnapshot
from .publisher import Publisher
from .stage import WAIT_MS, Stage
from .totals import Totals

_REFRESH_S = 2.0
_LOOK_S, _LONGEST_REST_S = 0.2, 5.0  # between looks at the counts
_REST = 30  # after a look, as a multiple of the time that it took
_MOST_UNPUBLISHED, _LONGEST_UNPUBLISHED_S = 2000, 1.0
_BYTES_A_SECOND = 2 << 20  # what a second of updating is worth, in deciding when to save


class Updates(Stage):
    latest: Sequence[Posterior] = ()  # for the metrics, and so empty unless this worker is the owner
    watermark_ms = 0

    async def run(self) -> None:
        await self.control.catch_up()
        while True:
            await (self._own() if 0 in self.ownership.shards else self.rest())
            self.latest, self.watermark_ms = (), 0

    async def _own(self) -> None:
        """Returns when the shard is taken away, or another owner has trimmed the log past us and left a checkpoint."""
        self._publisher, self._changed = Publisher(self.log, self.connection), True
        self._events_at = self._looked_at = self._rested_at = self._next_refresh = 0.0
        self._feed, snapshot = await self.checkpoints.restore(self.control.registry.shards, Checkpoint[TotalsSnapshot])
        await self.control.reach(snapshot.revision if snapshot else 0)
        self._totals, source = await self.compute(Totals, self.control.trail, snapshot), self._feed.partition
        _, self._replaying_until = await self.connection.bounds(source)
        while 0 in self.ownership.shards:
            fetched = (await self.connection.fetch({source: self._feed.offset}, WAIT_MS, 4 << 20)).get(source)
            if fetched is not None:
                if fetched.end < 0:
                    return
                await self._take(fetched)

    async def _take(self, fetched: Fetched) -> None:
        feed, trail = self._feed, self.control.trail
        self.lag = {feed.partition.topic: fetched.end - feed.offset}
        if fetched.size and (messages := [unpack_any(whole, Progress, trail) for _, whole in feed.messages(fetched)]):
            await self.control.reach(max(progress.revision for progress in messages))
            if posteriors := await self.compute(self._update, messages, asyncio.get_running_loop()):
                await self._publisher.publish(posteriors)
            self._changed = True
            if any(progress.delta.newest_ms for progress in messages):
                self._events_at = time.monotonic()
        self.lag = {feed.partition.topic: fetched.end - feed.offset}
        if feed.offset >= self._replaying_until:  # until then, the counts are older than those already shown
            await self._show()
        await self.checkpoints.note([feed])
        if self.checkpoints.due(feed):
            await self.checkpoints.save(feed, self._totals.snapshot())

    def _update(self, messages: list[Progress], loop: asyncio.AbstractEventLoop) -> list[Posterior]:
        """A backlog can close any number of windows at once, so it publishes as it goes."""
        unpublished: list[Posterior] = []
        began, published_at = time.thread_time(), time.monotonic()

        def listen(posterior: Posterior) -> None:
            nonlocal published_at
            self.worked()
            unpublished.append(posterior)
            if len(unpublished) >= _MOST_UNPUBLISHED or time.monotonic() - published_at > _LONGEST_UNPUBLISHED_S:
                publishing = asyncio.run_coroutine_threadsafe(self._publisher.publish(unpublished), loop)
                while not (wait([publishing], 1).done or loop.is_closed()):  # or a worker that is stopped never exits
                    pass
                publishing.result(0)
                unpublished.clear()
                published_at = time.monotonic()

        for progress in messages:
            if self._totals.take(progress, listen):
                self._totals.close_windows(listen)
        self._feed.unsaved += int((time.thread_time() - began) * _BYTES_A_SECOND)
        return unpublished

    async def _show(self) -> None:
        """Keeps the metrics and the published counts fresh, on a small share of the time however many there are.

        Once events pause, as when a backlog is drained, one rest may be put off so that the counts show at once.
        """
        began = time.monotonic()
        put_off = _LONGEST_REST_S * (began > self._events_at + _LOOK_S)
        if self._changed and began > max(self._looked_at + _LOOK_S, self._rested_at - put_off):
            self.latest, took = await self.compute(self._look)
            self._changed, self.watermark_ms = False, self._totals.watermark_ms
            self._looked_at, self._rested_at = began, max(self._rested_at, began) + min(_REST * took, _LONGEST_REST_S)
        if not self._changed and began > self._next_refresh:
            await self._publisher.refresh(self.latest)
            self._next_refresh = began + _REFRESH_S

    def _look(self) -> tuple[list[Posterior], float]:
        began = time.thread_time()
        return self._totals.posteriors, time.thread_time() - began
