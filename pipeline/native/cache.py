"""Keeps compiled kernels on disk, and lets processes share the compiling."""

import pickle
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, cached_property
from hashlib import sha256
from itertools import chain
from pathlib import Path
from types import CodeType
from typing import Any

import numpy as np
from numba import config
from numba.core.caching import FunctionCache, IndexDataCacheFile

from ..model.errors import LagwiseError

_PATIENCE_S = 20  # for another process, which may be frozen


class _Files(IndexDataCacheFile):  # type: ignore[misc]
    """numba syncs none of them, so a power cut can damage any. Such a kernel is compiled again."""

    def save(self, key: Any, code: Any) -> None:
        """With its key: the index is written first, and until the code follows it may name an older kernel's file."""
        pickled = self._dump((key, code))
        with suppress(OSError):  # a full disk costs only the next run's time
            super().save(key, (sha256(pickled).digest(), pickled))

    def load(self, key: Any) -> Any:
        with suppress(Exception):  # a damaged pickle can raise anything
            digest, pickled = super().load(key)
            if digest == sha256(pickled).digest():
                saved_key, code = pickle.loads(pickled)
                return code if saved_key == key else None
        return None

    def _load_index(self) -> Any:
        with suppress(Exception):
            return super()._load_index()
        return {}


class Cache(FunctionCache):  # type: ignore[misc]
    """One kernel's, for each signature."""

    def __init__(self, function: Any) -> None:
        try:
            super().__init__(function)
        except RuntimeError as error:
            raise LagwiseError(
                "there is nowhere to keep compiled code; set NUMBA_CACHE_DIR to a writable folder"
            ) from error
        self._cache_file = _Files(self.cache_path, self._impl.filename_base, self._impl.locator.get_source_stamp())

    def holds_any(self, codegen: Any) -> bool:
        index = self._cache_file._load_index()
        return any(self._index_key(signature, codegen) in index for signature, *_ in index)

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Waits while another process compiles this kernel, which is sooner than starting it again."""
        from filelock import FileLock  # a run that compiles nothing is spared the import

        with ExitStack() as held:
            with suppress(OSError, NotImplementedError):
                lock = FileLock(Path(self.cache_path, f"{self._impl.filename_base}.lock"))
                held.enter_context(lock.acquire(_PATIENCE_S, poll_interval=0.005))
            yield

    def load_overload(self, signature: Any, context: Any) -> Any:
        """numba's own first loads its whole compiler, which takes longer than replaying a small file."""
        code = self._cache_file.load(self._index_key(signature, context.codegen()))
        return code and self._impl.rebuild(context, code)

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        """numba's own misses a change to another file, or to NUMBA_BOUNDSCHECK, and would run the old code."""
        return *super()._index_key(signature, codegen), bool(config.BOUNDSCHECK), self._sources

    @cached_property
    def _sources(self) -> bytes:
        own = (_source(str(Path(__file__).with_name(name))) for name in ("cache.py", "compiler.py", "kernel.py"))
        return sha256(b"".join([*own, *_ingredients(self._py_func, set())])).digest()


def _ingredients(function: Any, seen: set[object]) -> Iterator[bytes]:
    """The source files and the constants that are compiled into a function."""
    yield _source(function.__code__.co_filename)
    for value in map(function.__globals__.get, _names(function.__code__)):
        if called := getattr(value, "py_func", None) or getattr(value, "_defn", None):  # a routine, or an operation
            if called not in seen:
                seen.add(called)
                yield from _ingredients(called, seen)
        elif isinstance(value, np.ndarray):
            yield value.tobytes()
        elif isinstance(value, int | float | str | tuple | np.generic | np.dtype):
            yield repr(value).encode()


def _names(code: CodeType) -> list[str]:
    inner = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return [*code.co_names, *chain.from_iterable(map(_names, inner))]


@cache
def _source(path: str) -> bytes:
    return sha256(Path(path).read_bytes()).digest()
