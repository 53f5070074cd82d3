"""Fetches the inputs. In a backlog it takes half of the partitions in turn, while the other half are decoded."""

import asyncio
from typing import NamedTuple

from ..logs.log import Connection, Fetched
from ..model.clock import wall_clock_ms
from .control import Control
from .positions import Cursor

_ROUND_BYTES = 30 << 20  # the heap reuses a buffer of this size


class Fetch(NamedTuple):
    parts: dict[Cursor, Fetched]
    has_changes: bool  # whether the `experiments` topic has news
    heard_until_ms: int  # a partition that it shows as read to its end was so then


class Fetcher:
    def __init__(self, connection: Connection, spare_connection: Connection, control: Control) -> None:
        self._connection, self._spare_connection, self._control = connection, spare_connection, control
        self._ahead: asyncio.Task[Fetch] | None = None

    async def next(self, cursors: list[Cursor], wait_ms: int) -> Fetch:
        """Until the next call, move only the cursors that it gives."""
        if self._ahead:
            fetch = await self._ahead
        else:
            later = {*[cursor for cursor in cursors if cursor.left][1::2]}
            fetch = await self.fetch([cursor for cursor in cursors if cursor not in later], wait_ms)
        others, self._ahead = [cursor for cursor in cursors if cursor not in fetch.parts], None
        if any(cursor.left for cursor in others):
            self._ahead = asyncio.create_task(self._fetch(self._spare_connection, others, wait_ms))
        return fetch

    async def fetch(self, cursors: list[Cursor], wait_ms: int) -> Fetch:
        return await self._fetch(self._connection, cursors, wait_ms)

    async def aclose(self) -> None:
        if self._ahead:
            self._ahead.cancel()
            await asyncio.gather(self._ahead, return_exceptions=True)

    async def _fetch(self, connection: Connection, cursors: list[Cursor], wait_ms: int) -> Fetch:
        most_bytes = _ROUND_BYTES // (sum(cursor.left > 0 for cursor in cursors) or len(cursors) // 3 + 1)
        offsets = {cursor.partition: cursor.offset for cursor in cursors} | self._control.position
        epochs = {cursor.partition: cursor.position.epoch for cursor in cursors}
        latest_ms = wall_clock_ms() + wait_ms  # however long this worker is held up after the fetch
        parts = await connection.fetch(offsets, wait_ms, most_bytes, epochs)
        news = parts.get(self._control.partition)
        own = {cursor: parts[cursor.partition] for cursor in cursors if cursor.partition in parts}
        return Fetch(own, bool(news and (news.size or news.end < 0)), min(latest_ms, wall_clock_ms()))
