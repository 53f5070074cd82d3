"""A log in one SQLite database, for one process and one event loop."""

import asyncio
import logging
import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from math import inf
from pathlib import Path
from typing import Any, Self, TypeVar

from filelock import FileLock, Timeout

from ...model.errors import LagwiseError
from ..local import LocalConnection, LocalLog, Rows
from ..log import Partition, Record, Topic
from .database import Database, Row
from .spool import Spool

FILE_NAME = "lagwise.db"
_TRANSACTION_BYTES = 4 << 20  # so that a large checkpoint does not hold up an event's acknowledgement
_RETRY_S = 1.0
_SPOOL_NAME = "spool-v1"
_SPOOLED_S = 0.05  # how long lines gather there, unless another write comes sooner

Result = TypeVar("Result")
_log = logging.getLogger("lagwise")


class DiskError(LagwiseError):
    """The disk is full or failing. The step that met it changed nothing."""


class DiskLog(LocalLog):
    """It holds its directory from `with` to the end of that block, or of the process.

    One that is `read_only` holds nothing, and sees the records that were there at its start.
    """

    def __init__(self, directory: Path, read_only: bool = False) -> None:
        self.directory, self._read_only = directory, read_only
        self.trouble: str | None = None  # why the last write failed
        self._waiting: dict[asyncio.Event, Mapping[Partition, int]] = {}
        self._spooled = asyncio.Event()

    def __enter__(self) -> Self:
        with ExitStack() as held:
            try:
                if not self._read_only:
                    self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
                    held.enter_context(FileLock(self.directory / "lagwise.lock", blocking=False))
                    self._spool = Spool(self.directory / _SPOOL_NAME)
                self.database = Database(self.directory / FILE_NAME, self._read_only)
            except Timeout:
                raise LagwiseError(f"another lagwise is using {self.directory}; stop it first") from None
            except (OSError, sqlite3.Error) as error:
                raise LagwiseError(
                    f"cannot {'read' if self._read_only else 'keep'} data in {self.directory}: {error}"
                ) from None
            held.callback(self.database.close)
            if not self._read_only:
                self._try_to_drain()
                held.callback(self._try_to_drain)
            self._thread = held.enter_context(ThreadPoolExecutor(1, "disk"))
            self._held = held.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._held.close()

    def connect(self, patience_s: float | None = None) -> "DiskConnection":
        """With any patience, a full disk is reported at once: it is not mended within seconds."""
        return DiskConnection(self, retries=patience_s is None)

    def spool(self, topic: str, lines: bytes) -> int:
        """Writes lines for a topic's first partition, without waiting. Says how many: none if the disk is in trouble.

        They outlast this process at once. They are read, and synced, with the next write or by `keep_draining`.
        """
        self._spooled.set()
        return 0 if self.trouble else self._spool.add(topic, lines)

    async def keep_draining(self) -> None:
        connection = self.connect()
        while await self._spooled.wait():
            await asyncio.sleep(_SPOOLED_S)
            self._spooled.clear()
            if self._spool:
                await connection.change(self.append, ())

    def append(self, rows: Sequence[Row]) -> dict[Partition, int]:
        """The spool goes first, so the database never holds an event or a change without the lines from before it."""
        first_offsets = self.database.append(rows, spooled := self._spool.seal())
        self._spool.discard(spooled)
        return first_offsets

    async def call(self, step: Callable[..., Result], *arguments: Any) -> Result:
        """Runs a method of the database, on the one thread that may."""
        doing = asyncio.get_running_loop().run_in_executor(self._thread, step, *arguments)
        doing.add_done_callback(self._wake)
        try:
            return await asyncio.shield(doing)  # a cancelled write may still land, and its readers must hear of it
        except (sqlite3.OperationalError, OSError) as error:
            raise DiskError(f"the disk of {self.directory} is full or failing ({error})") from None
        except sqlite3.DatabaseError as error:
            raise LagwiseError(f"{self.directory / FILE_NAME} is damaged ({error}); restore a backup") from None

    async def wait(self, offsets: Mapping[Partition, int], wait_ms: int) -> None:
        """Until any partition holds more than was read of it."""
        self._waiting[written := asyncio.Event()] = offsets
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(wait_ms / 1000):
                    await written.wait()
        finally:
            del self._waiting[written]

    def _try_to_drain(self) -> None:
        with suppress(sqlite3.Error, OSError):  # the next write tries again, and reports it
            if self._spool:
                self.append(())

    def _wake(self, _: object) -> None:
        for written, offsets in self._waiting.items():
            if self.database.has_news(offsets):
                written.set()


class DiskConnection(LocalConnection):
    def __init__(self, log: DiskLog, retries: bool) -> None:
        self._log, self._database, self._retries = log, log.database, retries
        self.ids, self.answered_at = log.database.ids, time.monotonic()

    async def create(self, topics: Mapping[str, Topic]) -> None:
        await self.change(self._database.create, topics)

    async def partitions(self, topics: Iterable[str]) -> dict[str, int]:
        return {name: self._database.partitions(name) for name in topics}

    async def fetch(
        self, offsets: Mapping[Partition, int], wait_ms: int, most_bytes: int, epochs: object = None
    ) -> dict[Partition, Rows]:
        if not self._database.has_news(offsets):
            await (self._log.wait(offsets, wait_ms) if wait_ms else asyncio.sleep(0))
        self.answered_at = time.monotonic()
        if not self._database.has_news(offsets):
            return {partition: Rows(offset, offset) for partition, offset in offsets.items()}
        return await self._log.call(self._database.fetch, offsets, most_bytes)

    async def bounds(self, partition: Partition) -> tuple[int, int]:
        return self._database.bounds(partition)

    async def write(self, records: Mapping[Partition, Iterable[Record]]) -> dict[Partition, int]:
        first_offsets: dict[Partition, int] = {}
        # A write that may be refused must be refused whole.
        for rows in _transactions(records, _TRANSACTION_BYTES if self._retries else inf):
            first_offsets = await self.change(self._log.append, rows) | first_offsets
        return first_offsets

    async def delete_before(self, partition: Partition, offset: int) -> None:
        await self.change(self._database.delete_before, partition, offset)

    async def change(self, step: Callable[..., Result], *arguments: Any) -> Result:
        while True:
            try:
                result = await self._log.call(step, *arguments)
            except DiskError as error:
                if not self._log.trouble:
                    _log.error("%s", error)
                self._log.trouble = str(error)
                if not self._retries:
                    raise
                await asyncio.sleep(_RETRY_S)
            else:
                self._log.trouble, self.answered_at = None, time.monotonic()
                return result


def _transactions(records: Mapping[Partition, Iterable[Record]], enough_bytes: float) -> Iterator[list[Row]]:
    rows, size = [], 0
    for partition, own in records.items():
        for key, parts in own:
            rows.append(Row(partition, key, b"".join(parts)))
            if (size := size + len(rows[-1].value)) >= enough_bytes:
                yield rows
                rows, size = [], 0
    if rows:
        yield rows
