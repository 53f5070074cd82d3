"""`lagwise replay`: the pipeline over files."""

import gc
import sys
from argparse import ArgumentParser, Namespace
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TextIO

from ..pipeline.decode.times import read_time
from ..pipeline.files.replay import Replay, Watcher
from ..pipeline.files.streams import EventFile
from ..pipeline.model.config import Config, load_config
from ..pipeline.model.errors import LagwiseError
from ..pipeline.model.limits import EARLIEST_MS
from ..pipeline.model.posterior import Posterior
from ..report.figures import printable
from .outputs import add_output_options, output_path, table_path, wants_history, write_outputs

_MOST_SHOWN = 50  # rejected events, for each file or folder


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("config", type=Path, metavar="CONFIG", help="a TOML file of experiments, which may omit arms")
    for kind in ("allocations", "responses"):
        help = f"the {kind}: CSV, JSON Lines or Parquet, or a folder of such files"
        parser.add_argument(f"--{kind}", type=Path, metavar="FILE", required=True, help=help)
    parser.add_argument("--aliases", type=Path, metavar="FILE", help="the links from units to their ids after login")
    parser.add_argument("--until", metavar="TIME", help="ignore all events from this time on, and report as of then")
    add_output_options(parser)
    parser.add_argument(
        "--outcomes", type=table_path, metavar="FILE", help="write what became of each unit, as .csv or .parquet"
    )
    parser.add_argument("--rejected", type=output_path, metavar="FILE", help="list every rejected event here")


def run(arguments: Namespace) -> None:
    _spare_inputs(arguments)
    config = load_config(arguments.config)
    until_ms = read_until(arguments.until, config)
    history: list[Posterior] = []
    with watching(arguments.rejected) as watcher:
        replay = Replay(
            config,
            arguments.allocations,
            arguments.responses,
            arguments.aliases,
            until_ms=until_ms,
            on_posterior=history.append if wants_history(arguments) else None,
            watcher=watcher,
        )
        latest = replay.finish(thinned=not arguments.history)
        if arguments.outcomes:
            from ..pipeline.files.outcomes import joined_outcomes
            from ..report.export import write_table

            write_table(joined_outcomes(replay), arguments.outcomes)
    write_outputs(arguments, latest, history, replay.engine.dropped)
    gc.freeze()  # walking what was loaded, on exit, takes longer than a small file


def read_until(text: str | None, config: Config) -> int | None:
    until_ms = None if text is None else read_time(text, config.fields.allocations.time_zone)
    if until_ms is not None and until_ms < EARLIEST_MS:
        raise LagwiseError(f"--until {text} is before 2000; write it as 2026-03-01T10:00:00Z")
    return until_ms


def _spare_inputs(arguments: Namespace) -> None:
    inputs = arguments.config, arguments.allocations, arguments.responses, arguments.aliases
    taken = {path.resolve() for path in filter(None, inputs)}
    for path in filter(None, (arguments.outcomes, arguments.rejected, arguments.history, arguments.html)):
        if taken & {path.resolve(), *path.resolve().parents}:
            raise LagwiseError(f"writing {path} would spoil an input or another output; choose another place")
        taken.add(path.resolve())


@contextmanager
def watching(rejected: Path | None = None) -> Iterator[Watcher]:
    """Tells standard error of rejected events, and of progress if it is a terminal."""
    with ExitStack() as stack:
        watcher = _Terminal(stack.enter_context(rejected.open("w", encoding="utf-8")) if rejected else None)
        stack.callback(watcher.close)
        yield watcher


class _Terminal(Watcher):
    def __init__(self, listing: TextIO | None) -> None:
        self._listing, self._rejected = listing, Counter[str]()
        self._bar, self._doing = None, ""
        if sys.stderr.isatty():
            from rich.console import Console
            from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

            columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()
            console = Console(stderr=True, soft_wrap=True)
            self._bar = Progress(*columns, TimeElapsedColumn(), console=console, transient=True)
            self._task = self._bar.add_task("Starting (the first run is slower)", total=None)
            self._bar.start()

    def progress(self, task: str, share: float | None) -> None:
        if self._bar and task != self._doing:
            self._bar.remove_task(self._task)
            self._doing, self._task = task, self._bar.add_task(printable(task), total=None if share is None else 1)
        if self._bar:
            self._bar.update(self._task, completed=share)

    def rejected(self, file: EventFile, place: int, reason: str) -> None:
        self._rejected[file.log_name] += 1
        message = f"{file.name}:{place}: {'row ' * (file.place_name == 'row')}rejected: {reason}"
        if self._listing:
            print(printable(message), file=self._listing)
        if self._rejected[file.log_name] <= _MOST_SHOWN:
            self.note(message)

    def note(self, remark: str) -> None:
        print(printable(remark), file=sys.stderr)

    def close(self) -> None:
        if self._bar:
            self._bar.stop()
        for name, count in self._rejected.items():
            if count > _MOST_SHOWN:
                self.note(f"{name}: {count - _MOST_SHOWN:,} more are rejected; --rejected FILE lists them all")
