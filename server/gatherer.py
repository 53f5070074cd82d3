"""Has the allocations of requests that arrived together kept in one step, before any of them is answered."""

import asyncio
from collections.abc import Callable

from msgspec import Struct

_SKIPPED = 30  # once a request has waited alone, this many that follow are kept at once


class _Group(Struct):
    lines: list[bytes]
    kept: int = 0


class Gatherer:
    """`keep` takes lines without waiting, and says how many it took, from the first on.

    A request waits for one pass of the event loop. So a crowd shares a system call, and its replies go out in one run,
    which is quicker than deciding and replying by turns. `Batcher` suits slow steps, but its task costs more than that.
    """

    def __init__(self, keep: Callable[[list[bytes]], int]) -> None:
        self._keep, self._group = keep, _Group([])
        self._to_skip = 0

    async def add(self, line: bytes) -> bool:
        """Says whether it was kept."""
        if self._to_skip:
            self._to_skip -= 1
            return self._keep([line]) == 1
        group, place = self._group, len(self._group.lines)
        group.lines.append(line)
        await asyncio.sleep(0)
        if group is self._group:
            self._group, self._to_skip = _Group([]), _SKIPPED if len(group.lines) == 1 else 0
            group.kept = self._keep(group.lines)
        return place < group.kept
