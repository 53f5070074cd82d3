"""Keeps compiled kernels on disk, and lets processes share the compiling."""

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
from numba.core.caching import FunctionCache

_PATIENCE_S = 20  # for another process, which may be frozen


class Cache(FunctionCache):  # type: ignore[misc]
    """One kernel's, for each signature."""

    def holds(self, signature: Any, codegen: Any) -> bool:
        return self._index_key(signature, codegen) in self._cache_file._load_index()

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
        key = self._index_key(signature, context.codegen())
        saved = self._cache_file.load(key)
        return self._impl.rebuild(context, saved[1]) if saved and saved[0] == key else None

    def _save_overload(self, signature: Any, compiled: Any) -> None:
        """With its key: the index is written first, and until the code follows it may name an older kernel's file."""
        if self._impl.check_cachable(compiled):
            self._impl.locator.ensure_cache_path()
            key = self._index_key(signature, compiled.codegen)
            self._cache_file.save(key, (key, self._impl.reduce(compiled)))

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
