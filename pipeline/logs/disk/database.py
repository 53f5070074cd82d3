"""The disk log's tables. Each method that changes them is one transaction, synced before it returns."""

import os
import sqlite3
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from ...model.clock import wall_clock_ms
from ...model.errors import LagwiseError
from ..local import Rows
from ..log import Partition, Topic
from .spool import Spooled

FORMAT = 1
SWEEP_EVERY_S = 600.0  # the first waits as long, so that what a stopped server left unread is read, however old

_SETTINGS = """
PRAGMA page_size = 16384;
PRAGMA journal_mode = WAL;
PRAGMA synchronous = FULL;
PRAGMA fullfsync = ON;
PRAGMA secure_delete = OFF;
PRAGMA journal_size_limit = 67108864;
"""
_SCHEMA = f"""
BEGIN;
CREATE TABLE topics (
    name TEXT PRIMARY KEY, id TEXT NOT NULL, partitions INT NOT NULL, compacted INT NOT NULL,
    retention_ms INT, retention_bytes INT
);
CREATE TABLE partitions (
    id INTEGER PRIMARY KEY, topic TEXT NOT NULL, number INT NOT NULL,
    first_offset INT NOT NULL DEFAULT 0, end_offset INT NOT NULL DEFAULT 0, bytes INT NOT NULL DEFAULT 0
);
CREATE TABLE records (partition INT NOT NULL, offset INT NOT NULL, time_ms INT NOT NULL, key BLOB, value BLOB NOT NULL);
CREATE UNIQUE INDEX by_offset ON records (partition, offset);
CREATE UNIQUE INDEX by_key ON records (partition, key) WHERE key IS NOT NULL;
PRAGMA user_version = {FORMAT};
COMMIT;
"""


class Row(NamedTuple):
    partition: Partition
    key: bytes | None
    value: bytes


class _Extent(NamedTuple):
    """A row of `partitions`."""

    id: int
    start: int
    end: int
    size: int  # in bytes; not kept up for a compacted topic


class Database:
    """One thread may call it at a time. Any may ask for `ids`, `partitions`, `bounds` and `has_news`."""

    def __init__(self, path: Path, read_only: bool = False) -> None:
        address = f"{path.resolve().as_uri()}?mode={'ro' if read_only else 'rwc'}"
        self._sql = sql = sqlite3.connect(address, uri=True, isolation_level=None, check_same_thread=False)
        sql.executescript(_SETTINGS)
        if (format := sql.execute("PRAGMA user_version").fetchone()[0]) > FORMAT:
            raise LagwiseError(f"{path} has format {format}, and this release of lagwise reads format {FORMAT}")
        if not format:
            sql.executescript(_SCHEMA)
        self.ids: dict[str, str] = {}
        self._swept_at = time.monotonic()
        self._load()

    def close(self) -> None:
        self._sql.close()

    def partitions(self, topic: str) -> int:
        return self._topics[topic].partitions if topic in self._topics else 0

    def bounds(self, partition: Partition) -> tuple[int, int]:
        extent = self._extents.get(partition)
        return (extent.start, extent.end) if extent else (0, 0)

    def has_news(self, offsets: Mapping[Partition, int]) -> bool:
        return any(self.bounds(partition)[1] != offset for partition, offset in offsets.items())

    def create(self, topics: Mapping[str, Topic]) -> None:
        """A topic that exists can only come to keep its records longer."""
        with self._transaction():
            for name, topic in topics.items():
                if name in self._topics:
                    longer = "UPDATE topics SET retention_ms = ?2 WHERE name = ?1 AND retention_ms < ?2"
                    self._sql.execute(longer, (name, topic.retention_ms))
                    continue
                row = (
                    name,
                    os.urandom(16).hex(),
                    topic.partitions,
                    topic.compacted,
                    topic.retention_ms,
                    topic.retention_bytes,
                )
                self._sql.execute("INSERT INTO topics VALUES (?, ?, ?, ?, ?, ?)", row)
                numbered = [(name, number) for number in range(topic.partitions)]
                self._sql.executemany("INSERT INTO partitions (topic, number) VALUES (?, ?)", numbered)
        self._load()

    def fetch(self, offsets: Mapping[Partition, int], most_bytes: int) -> dict[Partition, Rows]:
        return {partition: self._fetch(partition, offset, most_bytes) for partition, offset in offsets.items()}

    def append(self, rows: Sequence[Row], spooled: Sequence[Spooled] = ()) -> dict[Partition, int]:
        """Gives the offset of each partition's first row. What was spooled goes before them."""
        now_ms, first_offsets = wall_clock_ms(), dict[Partition, int]()
        if time.monotonic() - self._swept_at > SWEEP_EVERY_S:
            self._swept_at = time.monotonic()
            self._sweep(now_ms)
        with self._transaction() as changed:
            for row in self._not_yet_held(spooled):
                self._insert(row, now_ms, changed)
            for partition, key, value in rows:
                key = key if self._topics[partition.topic].compacted else None  # it replaces its key's last record
                first_offsets.setdefault(partition, self._insert(Row(partition, key, value), now_ms, changed))
            for partition, extent in changed.items():
                most_bytes = self._topics[partition.topic].retention_bytes
                if most_bytes and extent.size > most_bytes:
                    changed[partition] = self._trimmed(extent, self._first_kept(extent, 0, most_bytes))
        return first_offsets

    def delete_before(self, partition: Partition, offset: int) -> None:
        with self._transaction() as changed:
            changed[partition] = self._trimmed(self._extents[partition], offset)

    def _not_yet_held(self, spooled: Sequence[Spooled]) -> Iterator[Row]:
        """A crash may leave a file whose lines were taken, so its record keeps its key."""
        held = "SELECT 1 FROM records WHERE partition = ? AND key = ?"
        for one in spooled:
            extent = self._extents.get(partition := Partition(one.topic, 0))
            if extent and not self._sql.execute(held, (extent.id, one.key)).fetchall() and (lines := one.read()):
                yield Row(partition, one.key, lines)

    def _insert(self, row: Row, now_ms: int, changed: dict[Partition, _Extent]) -> int:
        """Gives its offset."""
        id, start, end, size = changed.get(row.partition) or self._extents[row.partition]
        self._sql.execute("REPLACE INTO records VALUES (?, ?, ?, ?, ?)", (id, end, now_ms, row.key, row.value))
        changed[row.partition] = _Extent(id, start, end + 1, size + len(row.value))
        return end

    def _fetch(self, partition: Partition, offset: int, most_bytes: int) -> Rows:
        start, end = self.bounds(partition)
        if not start <= offset < end:
            return Rows(offset, end if offset == end else -1)
        query = "SELECT offset, time_ms, value FROM records WHERE partition = ? AND offset >= ? ORDER BY offset"
        rows = []
        with closing(self._sql.execute(query, (self._extents[partition].id, offset))) as found:
            for row in found:
                rows.append(row)
                if (most_bytes := most_bytes - len(row[2])) <= 0:
                    break
        return Rows(offset, end, rows)

    def _sweep(self, now_ms: int) -> None:
        with self._transaction() as changed:
            for partition, extent in self._extents.items():
                if retention_ms := self._topics[partition.topic].retention_ms:
                    kept = self._first_kept(extent, now_ms - retention_ms, extent.size)
                    changed[partition] = self._trimmed(extent, kept)

    def _first_kept(self, extent: _Extent, from_ms: int, most_bytes: int) -> int:
        query = "SELECT offset, time_ms, length(value) FROM records WHERE partition = ? ORDER BY offset"
        excess = extent.size - most_bytes
        with closing(self._sql.execute(query, (extent.id,))) as oldest_first:
            for offset, time_ms, size in oldest_first:
                if excess <= 0 and time_ms >= from_ms:
                    return int(offset)
                excess -= size
        return extent.end

    def _trimmed(self, extent: _Extent, offset: int) -> _Extent:
        """SQLite reuses the pages that this frees."""
        earlier, where = "FROM records WHERE partition = ? AND offset < ?", (extent.id, offset)
        (freed,) = self._sql.execute(f"SELECT total(length(value)) {earlier}", where).fetchone()
        self._sql.execute(f"DELETE {earlier}", where)
        return extent._replace(start=min(max(extent.start, offset), extent.end), size=extent.size - int(freed))

    @contextmanager
    def _transaction(self) -> Iterator[dict[Partition, _Extent]]:
        """The extents that are put in the dict are saved with the rest, and are seen only once it commits."""
        changed: dict[Partition, _Extent] = {}
        with self._sql:
            self._sql.execute("BEGIN IMMEDIATE")
            yield changed
            update = "UPDATE partitions SET first_offset = ?2, end_offset = ?3, bytes = ?4 WHERE id = ?1"
            self._sql.executemany(update, changed.values())
        self._extents.update(changed)

    def _load(self) -> None:
        topics = self._sql.execute("SELECT * FROM topics").fetchall()
        extents = self._sql.execute("SELECT topic, number, id, first_offset, end_offset, bytes FROM partitions")
        self._extents = {Partition(topic, number): _Extent(*extent) for topic, number, *extent in extents}
        self.ids.update((name, id) for name, id, *_ in topics)
        self._topics = {name: Topic(*settings) for name, _, *settings in topics}
