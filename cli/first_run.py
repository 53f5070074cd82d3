"""The first run compiles the kernels. It shows how far it is, and has a second core compile the join meanwhile."""

import atexit
import os
import subprocess
import sys
import time
from importlib import import_module

from ..pipeline.native.compiling import KERNELS

_JOIN = "lagwise.pipeline.join"
# The commands that join events, each with any option that it needs for that.
_JOINING = {
    "demo": "",
    "replay": "",
    "worker": "",
    "serve": "--data",
    "plan": "--allocations",
    "window": "--allocations",
}


class FirstRun:
    """It takes the command line unparsed, since importing a command may already need a kernel."""

    def __init__(self, words: list[str]) -> None:
        option = None if not words or {"-h", "--help"} & {*words} else _JOINING.get(words[0])
        self._joins = option is not None and any(word.startswith(option) for word in words)
        self._began, self._modules = time.monotonic(), set[str]()

    def on_compiling(self, module: str) -> None:
        if module in self._modules:
            return
        first = not self._modules
        self._modules.add(module)
        if first and self._joins and (os.cpu_count() or 1) > 1 and not _is_join_compiled():
            _compile_join_aside()
        if sys.stderr.isatty():
            if first:
                print("Compiling lagwise's inner loops. That takes a few seconds, and is done once…", file=sys.stderr)
            name = module.removeprefix("lagwise.").removeprefix("pipeline.")
            print(f"{time.monotonic() - self._began:5.1f} s  {name}", file=sys.stderr)


def _is_join_compiled() -> bool:
    """Most of it, since some kernels serve only rare events."""
    import_module(f"{_JOIN}.join")
    cached = [is_cached() for module, is_cached in KERNELS if module.startswith(_JOIN)]
    return 2 * sum(cached) > len(cached)


def _compile_join_aside() -> None:
    quiet = subprocess.DEVNULL
    command = [sys.executable, "-P", "-m", "lagwise.pipeline.runtime.warm_up"]
    atexit.register(subprocess.Popen(command, stdin=quiet, stdout=quiet, stderr=quiet).terminate)
