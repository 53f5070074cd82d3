"""What logs that belong to one process have in common."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ..decode.columns import read_only
from ..decode.formats.json_lines import Records
from .log import Connection, Partition, Unpacked, Values


class Rows(NamedTuple):
    """A fetch, as a row for each record."""

    offset: int  # that was asked for
    end: int
    rows: Sequence[tuple[int, int, bytes]] = ()  # the offset, the time of arrival in ms, and the value
    cut_at: int | None = None

    @property
    def size(self) -> int:
        return sum(len(value) + 1 for *_, value in self.rows)

    @property
    def next_offset(self) -> int:
        return self.rows[-1][0] + 1 if self.rows else max(self.offset, self.end)

    def unpack(self) -> Unpacked:
        numbers = np.array([(offset, time_ms, len(value)) for offset, time_ms, value in self.rows], np.int64)
        offsets, times_ms, sizes = numbers.reshape(-1, 3).T.copy()
        data, ends = read_only(b"".join(value for *_, value in self.rows)), sizes.cumsum()
        return Unpacked(Records(data, ends - sizes, ends, offsets, times_ms), self.next_offset, [])

    def values(self) -> Values:
        return Values([(offset, memoryview(value)) for offset, _, value in self.rows], self.next_offset)


class LocalLog:
    prefix = "lagwise"

    def topic(self, name: str) -> str:
        return f"{self.prefix}.{name}"

    async def share(self, shards: int, assigned: Callable[[frozenset[int]], object]) -> None:
        assigned(frozenset(range(shards)))
        await asyncio.Future()


class LocalConnection(Connection):
    """A subclass supplies `ids`, `answered_at`, `create`, `partitions`, `fetch`, `bounds`, `write`, `delete_before`."""

    async def __aenter__(self) -> "LocalConnection":
        return self

    async def __aexit__(self, *_: object) -> None:
        pass

    async def check_ids(self, topics: Iterable[str]) -> None:
        await self.partitions(topics)

    async def check_inputs(self, topics: Iterable[str]) -> None:
        pass

    async def read(self, partition: Partition, offset: int | None) -> AsyncIterator[tuple[int, memoryview]]:
        offset, (start, end) = offset or 0, await self.bounds(partition)
        while (offset := max(offset, start)) < end:
            values, offset, _ = (await self.fetch({partition: offset}, 0, 16 << 20))[partition].values()
            for value in values:
                yield value
            start, _ = await self.bounds(partition)
