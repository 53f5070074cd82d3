"""The channel to a log that this process holds."""

from collections.abc import Iterable
from functools import partial

from ..client.channel import OnLatest, OnTrouble, UnwrittenError
from ..pipeline.logs.log import Connection, Log, Partition, Record
from ..pipeline.model.errors import LagwiseError
from ..pipeline.runtime.reading import follow
from .batcher import Batcher

_WAIT_MS = 10_000


class LocalChannel:
    def __init__(self, log: Log) -> None:
        self._log = log
        self._writes = Batcher(partial(_write_all, log, log.connect(patience_s=0)))

    async def follow(self, on_latest: OnLatest, on_trouble: OnTrouble) -> None:
        await follow(self._log, on_latest, _WAIT_MS)

    async def write(self, topic: str, lines: bytes) -> None:
        await self._writes.add([(topic, lines)])

    async def aclose(self) -> None:
        pass


async def _write_all(log: Log, connection: Connection, writes: Iterable[tuple[str, bytes]]) -> None:
    """Each is a topic and a record. All are written, or none."""
    records: dict[Partition, list[Record]] = {}
    for topic, lines in writes:
        records.setdefault(Partition(log.topic(topic), 0), []).append((None, [lines]))
    try:
        await connection.write(records)
    except LagwiseError as error:
        raise UnwrittenError(str(error)) from None
