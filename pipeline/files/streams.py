"""A file's bytes, decompressed, as pieces of UTF-8 that end where lines do."""

import codecs
import io
import os
import zipfile
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from xopen import xopen

from ..model.errors import LagwiseError
from ..model.limits import MAX_EVENT_BYTES

PIECE_BYTES = 2 << 20
_HEAD_BYTES = 1 << 16
_LINE_BYTES = 1 << 12  # room for the rest of most lines
_WIDE_ENCODINGS = ["utf_16", "utf_16_le", "utf_16_be", "utf_32"]


@dataclass
class EventFile:
    path: Path
    name: str  # as the user gave it: a pipe is read from a copy
    partition: dict[str, str] = field(default_factory=dict)  # fields that its folders' names give
    folder: str = ""  # that the user gave, if any
    fields: list[str] = field(default_factory=list)  # its columns, or the fields of its first event
    held: set[str] | None = None  # the paths that its columns are or may hold; None for JSON, which has no header
    separator: str = ""
    share_read: float = 0.0
    place_name: str = "line"
    notes: dict[str, None] = field(default_factory=dict)  # for the user, each once

    @property
    def log_name(self) -> str:
        return self.folder or self.name

    def error(self, complaint: object) -> LagwiseError:
        return LagwiseError(f"{self.name}: {complaint}")

    def note(self, remark: str) -> None:
        self.notes[f"{self.name}: {remark}"] = None

    def starts_with(self, magic: bytes) -> bool:
        with self.path.open("rb") as raw:
            return raw.read(len(magic)) == magic

    def pieces(self) -> Generator[bytearray, None, None]:
        """Each ends with a newline. A line past the limit is cut short, though not so short as to pass."""
        with self._open() as (raw, stream):
            size = self.path.stat().st_size
            # Clearing a piece's room takes far longer than copying a small file, of which a folder may hold thousands.
            read = _read_in_place if size > PIECE_BYTES and isinstance(stream, io.BufferedReader) else _read_lines
            while piece := read(stream, PIECE_BYTES):
                if not piece.endswith(b"\n"):
                    piece += b"\n"
                    while (rest := _read_lines(stream, 0)) and not rest.endswith(b"\n"):
                        pass
                self.share_read = raw.tell() / size if not raw.closed else 1
                yield piece

    @contextmanager
    def _open(self) -> Iterator[tuple[IO[bytes], IO[Any]]]:
        with os.fdopen(os.open(self.path, os.O_RDONLY), "rb") as raw:  # with no name, xopen goes by content
            try:
                with io.BufferedReader(self._decompressed(raw), _HEAD_BYTES) as stream:
                    yield raw, _as_utf8(stream)
            except LagwiseError:
                raise
            except Exception as error:  # each codec has errors of its own
                raise self.error(f"it is damaged or cut short ({error})") from None

    def _decompressed(self, raw: io.BufferedReader) -> Any:
        if raw.peek(4).startswith(b"PK\x03\x04"):
            return self._sole_member(zipfile.ZipFile(raw))
        if raw.peek(4).startswith(b"\x04\x22\x4d\x18"):  # xopen lacks lz4
            import pyarrow as pa

            return pa.CompressedInputStream(raw, "lz4")
        return xopen(raw, "rb", threads=0)

    def _sole_member(self, archive: zipfile.ZipFile) -> IO[bytes]:
        names = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX/")]
        if {"[Content_Types].xml", "mimetype"} & set(names):
            raise self.error("it is a workbook; save its sheet as CSV")
        if len(names) != 1:
            raise self.error(f"the archive holds {len(names)} files; unpack it, and give one file or the folder")
        return archive.open(names[0])


def _read_lines(stream: Any, size: int) -> bytearray:
    """So much, and on to the end of the line, or past the limit for one."""
    lines = stream.read(size) + stream.readline(MAX_EVENT_BYTES + 1)
    return bytearray(lines, "utf-8", "surrogateescape") if isinstance(lines, str) else bytearray(lines)


def _read_in_place(stream: Any, size: int) -> bytearray:
    """The same, with no copy."""
    piece = bytearray(size + _LINE_BYTES if stream.peek(1) else 0)
    filled = stream.readinto(memoryview(piece)[:size])
    piece[filled:] = stream.readline(MAX_EVENT_BYTES + 1)
    return piece


def _as_utf8(stream: io.BufferedReader) -> IO[Any]:
    """Most files are so already, and are left as bytes, so that a broken character costs only its row."""
    head = stream.peek(_HEAD_BYTES)
    if b"\0" in head[:8] or head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        from charset_normalizer import from_bytes

        if match := from_bytes(head[: min(len(head), 256) & ~3], cp_isolation=_WIDE_ENCODINGS, threshold=1).best():
            return io.TextIOWrapper(stream, match.encoding, errors="replace")
    if head.startswith(codecs.BOM_UTF8):
        stream.read(len(codecs.BOM_UTF8))
    if b"\r" in head and b"\n" not in head:
        return io.TextIOWrapper(stream, "utf-8", errors="surrogateescape")
    return stream
