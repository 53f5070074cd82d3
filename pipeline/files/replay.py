"""Feeds files of events to the topology, in one process."""

from collections.abc import Callable
from pathlib import Path

from ..decode.rules import Source
from ..model.config import Config, Fields, Layout
from ..model.errors import LagwiseError
from ..model.events import ALIAS, ALLOCATION, RESPONSE, TABLE_NAMES
from ..model.posterior import Posterior
from ..runtime.embedded import Embedded
from ..update.updater import Listener
from ..window.lane import second_thread
from .audit import Audit, folded
from .log import FileLog, Files, agree_on_ids
from .streams import EventFile


class Watcher:
    """Hears how a replay goes. This one does nothing."""

    def progress(self, task: str, share: float | None) -> None:
        """`share` is None where it is not known."""

    def rejected(self, file: EventFile, place: int, reason: str) -> None:
        pass

    def note(self, remark: str) -> None:
        pass


class Replay:
    """Making one reads and joins the logs. `finish` then closes the windows."""

    def __init__(
        self,
        config: Config,
        allocations: Path | Files,
        responses: Path | Files,
        aliases: Path | Files | None = None,
        *,
        until_ms: int | None = None,
        on_posterior: Listener | None = None,
        watcher: Watcher | None = None,
    ) -> None:
        if not config.experiments:
            raise LagwiseError("the configuration has no [[experiment]] table")
        self.experiments = {experiment.name: experiment for experiment in config.experiments}
        self.watcher = watcher or Watcher()
        self._finished: dict[str, Posterior] = {}
        self.engine = Embedded(config.experiments, on_posterior and self._unless_finished(on_posterior))
        self.logs = [
            FileLog(files, sources, lambda: self.engine.catalog, until_ms)
            for files, sources in plan(config.fields, allocations, responses, aliases)
        ]
        agree_on_ids(self.logs)
        with second_thread():
            for log in self.logs:
                self._feed(log)
            self._until_ms, self._newest_ms = until_ms, self.engine.newest_ms
        for id, experiment in enumerate(config.experiments):
            for arm in filter(None, (experiment.control, *experiment.retired, *experiment.pinned)):
                if (id, arm) not in self.engine.catalog.arm_codes:
                    self.watcher.note(f"experiment {experiment.name!r} names the arm {arm!r}, and no allocation does")
        if aliases is None and config.fields.aliases != Layout():
            self.watcher.note("the configuration has [fields.aliases], and no --aliases is given, so none is followed")

    def end_ms(self, name: str) -> int:
        """The end of the experiment's last window: that of the newest event, or the last to end by `until_ms`."""
        window_ms = self.experiments[name].window_ms
        if self._until_ms is not None:
            return self._until_ms // window_ms * window_ms
        return self._newest_ms and (self._newest_ms // window_ms + 1) * window_ms

    def finish(self, thinned: bool = False) -> list[Posterior]:
        """Each experiment's last posterior. If `thinned`, the listener hears only enough updates for a chart."""
        self.watcher.progress("Closing windows", None)
        for end_ms in sorted(set(map(self.end_ms, self.experiments))):
            self.engine.close_windows(end_ms, thinned)
            ended = (name for name in self.experiments if self.end_ms(name) == end_ms)
            self._finished |= {name: self.engine.posterior(name) for name in ended}
        return [self._finished[name] for name in self.experiments]

    def _unless_finished(self, listener: Listener) -> Callable[[Posterior], object]:
        return lambda posterior: posterior.experiment in self._finished or listener(posterior)

    def _feed(self, log: FileLog) -> None:
        audit = Audit(log)
        for file, decoded in log.decoded():
            if self.engine.learn_arms(decoded):
                self._refuse_twin_arms(file)
                decoded = log.decode(decoded.batch)
            self.engine.add_decoded(decoded, share := log.files.share_read(file))
            audit.add(file, decoded)
            for row, reason in sorted(decoded.reasons.items()):
                self.watcher.rejected(file, int(decoded.batch.place[row]), reason)
            self.watcher.progress(f"Reading {log.files.name}", share)
        for note in audit.finish():
            self.watcher.note(note)

    def _refuse_twin_arms(self, file: EventFile) -> None:
        seen: dict[tuple[int, str], str] = {}
        experiments = list(self.experiments.values())
        for id, arm in self.engine.catalog.arm_codes:
            if (twin := seen.setdefault((id, folded(arm)), arm)) != arm and not experiments[id].arms:
                raise file.error(
                    f"experiment {experiments[id].name!r} has the arms {twin!a} and {arm!a}, which differ only in "
                    "case, spaces or Unicode form. If they are one, mend the file; if two, list both under `arms`"
                )


def plan(
    fields: Fields, allocations: Path | Files | None, responses: Path | Files | None, aliases: Path | Files | None
) -> list[tuple[Files, list[Source]]]:
    """Each log, with the kinds that it holds. The allocations' comes first."""
    given: dict[Path, list[Source]] = {}
    opened = {log.path: log for log in (allocations, responses, aliases) if isinstance(log, Files)}
    for kind, log in ((ALLOCATION, allocations), (RESPONSE, responses), (ALIAS, aliases)):
        if log is not None:
            path = log.path if isinstance(log, Files) else log
            same = next((known for known in given if known.samefile(path)), path)
            given.setdefault(same, []).append(Source(kind, getattr(fields, TABLE_NAMES[kind])))
    for path, sources in given.items():
        if {ALLOCATION, RESPONSE} <= {source.kind for source in sources} and not fields.can_share:
            raise LagwiseError(
                f"{path} is given for both kinds of event. Tell them apart with `where` under [fields.allocations]; "
                "or, if each row is a unit, name its response's `time` under [fields.responses]"
            )
    return [(opened.get(path) or Files(path), sources) for path, sources in given.items()]
