"""Reads and joins a user's logs as `lagwise replay` does, keeping every response however late it is."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from ...pipeline.decode.fields import names_of, shown
from ...pipeline.decode.hashing import hash_cells
from ...pipeline.decode.rules import Source
from ...pipeline.engine import Engine
from ...pipeline.files.log import FileLog, Files
from ...pipeline.files.replay import Replay, Watcher
from ...pipeline.join.enrolments import times
from ...pipeline.join.outcomes import joined_responses
from ...pipeline.model.config import Config, Layout, load_config
from ...pipeline.model.errors import LagwiseError
from ...pipeline.model.events import ALLOCATION
from ...pipeline.model.experiment import Experiment
from ...pipeline.model.limits import MAX_EXPERIMENTS, MAX_NAME_LENGTH
from ...pipeline.model.paths import EXPERIMENT, paths_of
from ...report.sentences import pipeline_warnings
from ..replay import read_until, watching
from .advice import JoinedLog, Responses

EVERYONE = "everyone"  # the arm of a log that names none
UNNAMED = Experiment(name="experiment", update_every="1h", censor_after="1d")
_FOREVER = "3650d"
_INDEX_BYTES = 7  # a unit's share of the join's index, which `stored_bytes` leaves out


class Paths(NamedTuple):
    config: Path | None
    allocations: Path
    responses: Path
    aliases: Path | None


class ExperimentLogs(NamedTuple):
    experiment: Experiment  # as it is configured
    by_metric: list[JoinedLog]  # the primary one's first


def read_logs(paths: Paths, until: str | None) -> list[ExperimentLogs]:
    """Where no experiment is configured, they are those that the allocations name."""
    config = load_config(paths.config) if paths.config else Config()
    layout, allocations = config.fields.allocations, Files(paths.allocations)
    aliases = _opened(paths.aliases, allocations) if paths.aliases else None
    inputs = allocations, _opened(paths.responses, allocations), aliases
    experiments = [each for each in config.experiments or _named_in(allocations, layout) if not each.anonymous]
    if not experiments:
        raise LagwiseError(f'{paths.config}: responses under feedback = "anonymous" name no unit, so have no delay')
    until_ms = read_until(until, config)
    with watching() as watcher:
        if _names_arms(allocations, layout, experiments):
            return list(_join(config, experiments, inputs, until_ms, watcher))
        watcher.note(f"{allocations.name}: no event has the field {shown(layout.arm)!r}, so all units are one group")
        found = []
        for each in experiments:  # one at a time, as such a log names no experiment either
            for file in allocations.all:
                file.partition[paths_of(layout.arm)[0].replace(EXPERIMENT, each.name)] = EVERYONE
            bare = Experiment(name=each.name, update_every=each.update_every, censor_after=each.censor_after)
            counted = {key: getattr(each, key) for key in ("goal", "measure", "minus", "cap", "better", "metrics")}
            (logs,) = _join(config, [replace(bare, **counted)], inputs, until_ms, watcher)
            found.append(logs._replace(experiment=each))
        return found


def _opened(path: Path, allocations: Files) -> Files:
    return allocations if path.samefile(allocations.path) else Files(path)


def _join(
    config: Config,
    experiments: list[Experiment],
    inputs: tuple[Files, Files, Files | None],
    until_ms: int | None,
    watcher: Watcher,
) -> Iterator[ExperimentLogs]:
    patient = [replace(each, update_every=_FOREVER, censor_after=_FOREVER, remember=None) for each in experiments]
    replay = Replay(replace(config, experiments=patient), *inputs, until_ms=until_ms, watcher=watcher)
    if len(experiments) >= len(config.experiments):  # or what it dropped may be the other experiments'
        for warning in pipeline_warnings(replay.engine.dropped):
            watcher.note(warning)
    join, catalog = replay.engine.join, replay.engine.catalog
    bytes_per_unit, responses = join.stored_bytes / max(join.units, 1) + _INDEX_BYTES, joined_responses(join)
    codes, allocated_ms = join.enrolments.rows["arm"], times(join.enrolments.rows)  # none is forgotten, so all count
    for id, experiment in enumerate(experiments):
        own = catalog.arms["experiment"][codes] == id
        units = np.bincount(codes[own], minlength=len(catalog.arms))
        found = (name for (_, name), code in catalog.arm_codes.items() if units[code])
        names = experiment.arm_names or sorted(found)
        index = np.zeros(len(catalog.arms), np.int64)
        index[[catalog.arm_codes[id, name] for name in names]] = np.arange(len(names))
        theirs = responses[catalog.metrics["experiment"][responses["metric"]] == id]
        end_ms = float(until_ms or theirs["responded"].max(initial=0))
        own &= allocated_ms <= end_ms
        arm, age_ms = index[codes[own]], end_ms - allocated_ms[own]
        logs = []
        for at, metric in enumerate(experiment.all_metrics):
            rows = theirs[catalog.metrics["index"][theirs["metric"]] == at]
            summed = metric.measure != "conversion" or (experiment.contextual and not at)
            delay_ms = np.maximum(rows["responded"] - rows["allocated"], 0.0)
            reward = rows["amount"] if summed else np.ones(len(rows))
            came = Responses(
                rows["enrolment"], index[rows["arm"]], end_ms - rows["allocated"], delay_ms, reward, rows["first"]
            )
            named = replace(experiment, arms=list(names))
            logs.append(JoinedLog(named, metric, arm, age_ms, came, bytes_per_unit))
        yield ExperimentLogs(experiment, logs)


def _survey(allocations: Files, layout: Layout, experiments: list[Experiment]) -> tuple[FileLog, Source]:
    """A log to look through, which is not refused for having no arm."""
    source = Source(ALLOCATION, replace(layout, arm=(*paths_of(layout.arm), *paths_of(layout.unit))))
    catalog = Engine(experiments).catalog
    return FileLog(allocations, [source], lambda: catalog, None), source


def _names_arms(allocations: Files, layout: Layout, experiments: list[Experiment]) -> bool:
    log, source = _survey(allocations, layout, experiments)
    arms = {path.replace(EXPERIMENT, each.name) for path in paths_of(layout.arm) for each in experiments}
    return any(not batch.text(path).blank.all() for _, batch in log.batches(source) for path in arms & {*batch.columns})


def _named_in(allocations: Files, layout: Layout) -> list[Experiment]:
    (log, source), names = _survey(allocations, layout, [UNNAMED]), set[str]()
    for _, batch in log.batches(source):
        cells = names_of(batch, layout.experiment)
        cells = cells.take(np.flatnonzero(~cells.blank))
        firsts = np.unique(hash_cells(cells)[0], return_index=True)[1]
        names.update(cells.cell(row, 4 * MAX_NAME_LENGTH + 1) for row in firsts.tolist())
        if len(names) > MAX_EXPERIMENTS:
            raise LagwiseError(
                f"{allocations.name} names over {MAX_EXPERIMENTS:,} experiments; choose some in a CONFIG"
            )
    usable = [name for name in sorted(names) if name.strip() and len(name) <= MAX_NAME_LENGTH]
    return [replace(UNNAMED, name=name) for name in usable] or [UNNAMED]
