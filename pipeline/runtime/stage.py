"""What the three stages have in common."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import ParamSpec, Self, TypeVar

from ..logs.log import Log
from .checkpoints import Checkpoints
from .control import Control

WAIT_MS = 250  # for a fetch with nothing to give
_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


@dataclass
class Ownership:
    """The shards that this worker has been given. Counts stay exact even if two workers think they own one."""

    shards: frozenset[int] = frozenset()
    joined: bool = False


class Stage:
    def __init__(self, log: Log, ownership: Ownership, state_directory: Path | None) -> None:
        self.log, self.ownership = log, ownership
        self.connection, self.spare_connection = log.connect(), log.connect()
        self.control = Control(log, self.connection)
        self.checkpoints = Checkpoints(log, self.connection, self.spare_connection, self.control, state_directory)
        self.lag: dict[str, int] = {}  # records not yet read, by topic
        self._thread, self._open = ThreadPoolExecutor(1), AsyncExitStack()
        self._worked_at = time.monotonic()

    async def __aenter__(self) -> Self:
        await self._open.enter_async_context(self.connection)
        await self._open.enter_async_context(self.spare_connection)
        return self

    async def __aexit__(self, *_: object) -> None:
        self.checkpoints.cancel()
        self._thread.shutdown(wait=False)
        await self._open.aclose()

    @property
    def stalled_s(self) -> float:
        return max(time.monotonic() - max(self._worked_at, self.connection.answered_at), self.checkpoints.stalled_s)

    def worked(self, ago_s: float = 0) -> None:
        self._worked_at = time.monotonic() - ago_s

    async def rest(self) -> None:
        """For a stage that has nothing to read."""
        self.lag = {}
        self.worked()
        await asyncio.sleep(WAIT_MS / 1000)

    async def compute(
        self, work: Callable[_Arguments, _Result], *arguments: _Arguments.args, **keywords: _Arguments.kwargs
    ) -> _Result:
        """Off the event loop, so that health checks are answered and the stages can use a core each."""
        return await asyncio.wrap_future(self._thread.submit(work, *arguments, **keywords))
