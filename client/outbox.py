"""Events on their way to the log, within a bound. Callers' threads add to it, and one other thread takes from it."""

import asyncio
import logging
import threading
from collections import deque
from collections.abc import Awaitable, Callable

from msgspec import Struct

from .allocator import Allocator
from .channel import RETRY_S
from .events import RECORD_BYTES

BUFFER_BYTES = 64 << 20
SEND_EVERY_S = 0.05

_log = logging.getLogger(__name__)


class Record(Struct, eq=False):
    topic: str
    lines: bytearray
    events: int = 0


class Stats(Struct, frozen=True):
    """This process's events so far, each in one of the first three counts."""

    sent: int
    buffered: int
    dropped: int
    store_misses: int  # allocations decided without the store, because it had failed
    trouble: str | None  # what is wrong with Kafka or the server now


class Outbox:
    def __init__(self, most_bytes: int) -> None:
        self.trouble: str | None = None  # why events cannot be written now
        self._sent = self._dropped = 0
        self._room = most_bytes
        self._lock = threading.Lock()
        self._progress = threading.Condition(self._lock)
        self._filling: dict[str, Record] = {}
        self._queue: deque[Record] = deque()
        self._overflowing = self._closed = False

    def add(self, topic: str, line: bytes) -> None:
        with self._lock:
            if len(line) <= self._room:
                record = self._filling.get(topic)
                if record is None or len(record.lines) + len(line) > RECORD_BYTES:
                    record = self._filling[topic] = Record(topic, bytearray())
                    self._queue.append(record)
                record.lines += line
                record.events += 1
                self._room -= len(line)
                return
            self._dropped += 1
            first, self._overflowing = not self._overflowing, True
        if first:
            _log.warning("dropping events, because the %s", "client is closed" if self._closed else "buffer is full")

    async def send(self, write: Callable[[str, bytes], Awaitable[None]]) -> None:
        """Writes what is added, and again what fails, until it is cancelled."""

        async def deliver(record: Record) -> None:
            await write(record.topic, bytes(record.lines))
            self._settle(record)

        while True:
            outcomes = await asyncio.gather(*map(deliver, self._take()), return_exceptions=True)
            trouble = next((str(error) or repr(error) for error in outcomes if error), None)
            if trouble and not self.trouble:
                _log.warning("%s; events are buffered meanwhile", trouble)
            self.trouble = trouble
            await asyncio.sleep(RETRY_S if trouble else SEND_EVERY_S)

    def _take(self) -> list[Record]:
        """All that waits. It takes up room until it is settled."""
        with self._lock:
            self._filling.clear()
            return list(self._queue)

    def _settle(self, record: Record) -> None:
        """This record is durable."""
        with self._lock:
            if not self._closed:
                self._queue.remove(record)
                self._room += len(record.lines)
                self._sent += record.events
                self._overflowing = False
                self._progress.notify_all()

    def count_sent(self, events: int) -> None:
        """For those that were written without waiting here."""
        with self._lock:
            self._sent += events

    def wait(self, timeout: float) -> bool:
        """Until every event added so far is durable. Says whether they are."""
        with self._lock:
            self._filling.clear()
            awaited = set(self._queue)
            return self._progress.wait_for(lambda: awaited.isdisjoint(self._queue), timeout)

    def stats(self, allocator: Allocator) -> Stats:
        misses, trouble = allocator.store.misses if allocator.store else 0, allocator.trouble or self.trouble
        with self._lock:
            return Stats(self._sent, sum(record.events for record in self._queue), self._dropped, misses, trouble)

    def close(self) -> None:
        """Drops what is left and all that follows."""
        with self._lock:
            left = sum(record.events for record in self._queue)
            self._dropped += left
            self._queue.clear()
            self._room, self._closed, self._overflowing = 0, True, False
        if left:
            _log.warning("closing with %d events that have not been confirmed", left)
