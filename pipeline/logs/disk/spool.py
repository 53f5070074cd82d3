"""Lines on their way to the database. An append to a file takes a microsecond, and a transaction fifty."""

import itertools
import threading
import time
from contextlib import suppress
from io import FileIO
from pathlib import Path
from typing import NamedTuple

from ..log import MAX_FRAGMENT_BYTES


class Spooled(NamedTuple):
    """A file of lines, which becomes one record."""

    path: Path  # named SERIAL.TOPIC

    @property
    def key(self) -> bytes:
        return self.path.name.partition(".")[0].encode()

    @property
    def topic(self) -> str:
        return self.path.name.partition(".")[2]

    def read(self) -> bytes:
        """A full disk may have cut the last line short, and a power cut may have left zeros."""
        written = self.path.read_bytes().partition(b"\0")[0]
        return written[: written.rfind(b"\n") + 1]


class Spool:
    """What is added outlasts the process, but is not synced. One thread may add while another takes."""

    def __init__(self, directory: Path) -> None:
        directory.mkdir(exist_ok=True)
        self._directory, self._serials = directory, itertools.count(time.time_ns())
        self._waiting = [Spooled(path) for path in sorted(directory.glob("[0-9]*"))]
        self._lock = threading.Lock()
        self._file: FileIO | None = None  # the last of those waiting, while it takes lines
        self._topic, self._room = "", 0

    def __bool__(self) -> bool:
        return bool(self._waiting)

    def add(self, topic: str, lines: bytes) -> int:
        """Says how many were written whole. A full disk cuts them short, and so does the size of a record."""
        with self._lock:
            try:
                file = self._file if self._file and topic == self._topic and len(lines) <= self._room else None
                written = (file or self._begin(topic)).write(lines[:MAX_FRAGMENT_BYTES])
            except OSError:
                written = 0
            self._room -= written
            if written < len(lines):
                self._close()
            return lines.count(b"\n", 0, written)

    def seal(self) -> list[Spooled]:
        """All that waits, oldest first. Later lines go to a new file."""
        with self._lock:
            self._close()
            return list(self._waiting)

    def discard(self, sealed: list[Spooled]) -> None:
        with self._lock:
            del self._waiting[: len(sealed)]
        for one in sealed:
            with suppress(OSError):  # the next start finds it again, and knows it by its key
                one.path.unlink()

    def _begin(self, topic: str) -> FileIO:
        self._close()
        path = self._directory / f"{next(self._serials)}.{topic}"
        self._file, self._topic, self._room = FileIO(path, "x"), topic, MAX_FRAGMENT_BYTES
        self._waiting.append(Spooled(path))
        return self._file

    def _close(self) -> None:
        file, self._file = self._file, None
        if file:
            file.close()
