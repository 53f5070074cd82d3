"""Takes the shards' deltas and closes windows. It reads no clock, so the same input gives the same posteriors."""

from collections import defaultdict
from collections.abc import Callable
from copy import deepcopy

import numpy as np
from msgspec.structs import replace

from ...agents.state import State
from ..join.journal import ALLOCATION_TALLIES, RESPONSE_TALLIES
from ..model.catalog import Catalog
from ..model.events import SegmentName
from ..model.limits import MAX_IGNORED_GOALS
from ..model.posterior import Dropped, Posterior
from ..model.registry import Entry, Registry
from ..model.sums import Cells, matrix
from ..native.kernel import Array
from ..window.tables import Delta
from .live import LiveExperiment, Surroundings
from .posterior import describe, serve
from .state import ExperimentState
from .steering import steer
from .symptoms import NO_INTAKE, Intake
from .tables import by_experiment
from .window_queue import NEVER

Listener = Callable[[Posterior], object]
_MOST_DELTAS, _MOST_CELLS = 100, 100_000  # that are held, so that many experiments cost nothing for each delta


class Result(State):
    """What is kept of a stopped experiment."""

    posterior: Posterior
    learnt: Array  # its weights, for when no arm is shipped


class UpdaterSnapshot(State):
    running: dict[int, ExperimentState]  # by experiment id
    stopped: dict[int, Result]
    intake: Intake
    dropped: Dropped


class Updater:
    """The agents learn only from closed windows. The counts in the latest posterior include the open ones too."""

    def __init__(self, registry: Registry, snapshot: UpdaterSnapshot | None = None) -> None:
        """`registry` is the one that the snapshot was following."""
        snapshot = snapshot or UpdaterSnapshot({}, {}, NO_INTAKE, Dropped())
        self._stopped, self._intake, self.dropped = snapshot.stopped, snapshot.intake, snapshot.dropped
        known = (entry for entry in registry.by_id if entry.id in snapshot.running or entry.id in snapshot.stopped)
        self._entries = {entry.id: entry for entry in known}
        self._live = {id: LiveExperiment(self._entries[id], state) for id, state in snapshot.running.items()}
        self._deltas: list[Delta] = []
        self._cells = 0
        self._described: dict[int, Posterior] = {}  # the live experiments that have not changed since
        self.follow(registry, None, as_update=False)

    def snapshot(self) -> UpdaterSnapshot:
        """It shares its arrays with this updater, so it must be stored before anything more is added."""
        self._settle()
        running = {id: live.state for id, live in self._live.items()}
        return UpdaterSnapshot(running, self._stopped, self._intake, self.dropped)

    def follow(self, registry: Registry, listener: Listener | None, as_update: bool = True) -> None:
        """Each experiment that has changed gets an update at once."""
        self._settle()
        self.catalog = Catalog.of(registry)
        for entry in registry.entries.values():
            if entry != self._entries.get(entry.id):
                self._change(entry, as_update)
                if listener and as_update:
                    listener(self.posterior(entry.experiment.name))
        for entry in registry.replaced:
            self._live.pop(entry.id, None)
            self._described.pop(entry.id, None)
        self._plan()

    def add(self, delta: Delta) -> None:
        """It keeps the delta's cells, and changes them."""
        self._deltas.append(delta)
        self._cells += sum(map(len, delta.tables.values())) + sum(cells.totals.size for cells in delta.moments.values())
        self._intake = self._intake.plus(Intake.of(delta))
        self.drop(delta.rejected, delta.ignored, 0, delta.ignored_goals)
        if len(self._deltas) > _MOST_DELTAS or self._cells > _MOST_CELLS or self._some_unbegun:
            self._settle()

    def drop(self, rejected: int, ignored: int, lost: int, goals: list[str]) -> None:
        so_far = self.dropped
        goals = sorted([*dict.fromkeys(so_far.ignored_goals + goals)][:MAX_IGNORED_GOALS])
        self.dropped = Dropped(so_far.rejected + rejected, so_far.ignored + ignored, so_far.lost + lost, goals)

    def reset_dropped(self) -> None:
        """For when every event is to be read again."""
        self._settle()
        self._intake, self.dropped = NO_INTAKE, Dropped(lost=self.dropped.lost)
        for live in self._live.values():
            live.state.symptoms.intake_before = NO_INTAKE

    def recounted(self, id: int, share: float) -> None:
        """An experiment that is being counted again closes no window until this share is 1."""
        if (live := self._live.get(id)) and live.recounting:
            live.state.recounted = float(share)
            self._described.pop(id, None)
            if not live.recounting:
                live.configure(live.entry, self._surroundings)  # for its decision's reasons
            self._plan()

    def advance(self, time_ms: int, furthest_ms: int, listener: Listener | None, thinned: bool = False) -> None:
        """Closes the windows that end at or before `time_ms`.

        Old events can set that back from `furthest_ms`, but a recount must not end in the past and steer from there.

        If nobody listens, or a `thinned` history will do, only a spread of a long backlog's updates is worked out.
        """
        if furthest_ms < self._next_update_ms:
            return
        self._settle()
        for id, live in self._live.items():
            if live.next_update_ms <= (until_ms := time_ms if live.state.recounted is None else furthest_ms):
                for last in live.close(until_ms, self._surroundings, listener is not None, thinned or not listener):
                    self._described.pop(id, None)
                    if listener:
                        listener(self._describe(id) if last else describe(live, self.dropped, latest=False))
        self._plan()

    def posterior(self, name: str, shared: bool = False) -> Posterior:
        """A `shared` one is worked out only if it has changed, and so whoever takes it must not change it."""
        self._settle()
        id = self.catalog.experiment_ids[name]
        if id in self._stopped:
            return self._stopped[id].posterior
        if not shared:
            return describe(self._live[id], self.dropped)
        return replace(self._described.get(id) or self._describe(id), dropped=self.dropped)

    def _describe(self, id: int) -> Posterior:
        self._described[id] = posterior = describe(self._live[id], self.dropped)
        return posterior

    @property
    def _surroundings(self) -> Surroundings:
        return Surroundings(self._intake, self.dropped, self._is_matched)

    def _is_matched(self, goal: str | None) -> bool:
        joined = {id: result.posterior.events.responses.joined for id, result in self._stopped.items()}
        joined |= {id: live.state.response_tallies["joined"][0] for id, live in self._live.items()}
        settings = (self._entries[id].experiment for id, count in joined.items() if count)
        return any(experiment.goal == goal and not experiment.anonymous for experiment in settings)

    def _change(self, entry: Entry, as_update: bool) -> None:
        self._entries[entry.id] = entry
        self._described.pop(entry.id, None)
        if result := self._stopped.get(entry.id):
            result.posterior = deepcopy(result.posterior)  # listeners may keep the one that they were given
            result.posterior.update += as_update
            serve(result.posterior, entry, steer(result.learnt, entry.experiment, entry.shipped))
            return
        if live := self._live.get(entry.id):
            live.state.update += as_update
        else:
            live = self._live[entry.id] = LiveExperiment(entry, ExperimentState.start(entry, self._intake))
            if entry.recount:  # it takes in what was ignored for want of its goals
                goals = {goal for metric in entry.experiment.all_metrics for goal in (metric.goal or "", metric.minus)}
                still_ignored = [goal for goal in self.dropped.ignored_goals if goal not in goals]
                self.dropped = replace(self.dropped, ignored_goals=still_ignored)
            name = entry.experiment.name
            for id, earlier in list(self._live.items()):
                if id != entry.id and earlier.entry.experiment.name == name:
                    live.take_over(self._live.pop(id), as_update)
        live.configure(entry, self._surroundings)
        if entry.state == "stopped":
            self._stopped[entry.id] = Result(describe(self._live.pop(entry.id), self.dropped), live.state.learnt)

    def _settle(self) -> None:
        """Hands each experiment its part of the deltas."""
        deltas, self._deltas, self._cells = self._deltas, [], 0
        if not deltas:
            return
        parts, names = defaultdict(list), defaultdict[int, list[SegmentName]](list)
        for delta in deltas:
            for name, cells in delta.tables.items():
                parts[name].append(cells)
            for named in delta.segment_names:
                names[named.experiment].append(named)
        # Stacked, and summed later in order: summing here would make the rounding depend on when a snapshot was taken.
        tables = by_experiment({name: Cells.stack(cells) for name, cells in parts.items()}, self.catalog)
        for id in {id for delta in deltas for id in delta.moments}:
            moments = Cells.stack([delta.moments[id] for delta in deltas if id in delta.moments])
            tables[id] |= by_experiment({"moments": moments}, self.catalog)[id]
        self._tally(deltas)
        summed = {name for name, cells in parts.items() if len(cells) == 1}
        for id in tables.keys() | names.keys():
            if live := self._live.get(id):
                if live.state.segments:
                    live.state.segments.name(names[id])
                live.receive(tables[id], summed)
                self._described.pop(id, None)
        self._plan()

    def _tally(self, deltas: list[Delta]) -> None:
        catalog = self.catalog
        allocations = _summed(
            [delta.allocation_tallies for delta in deltas], len(catalog.experiments), ALLOCATION_TALLIES
        )
        responses = _summed([delta.response_tallies for delta in deltas], len(catalog.metrics), RESPONSE_TALLIES)
        metrics = catalog.metrics["experiment"][matrix(responses, np.int64).any(1)]
        for id in np.union1d(np.flatnonzero(matrix(allocations, np.int64).any(1)), metrics).tolist():
            if live := self._live.get(id):
                first, end = catalog.experiments[["first_metric", "end_metric"]][id].item()
                _add_tallies(live.state.allocation_tallies, allocations[id : id + 1])
                _add_tallies(live.state.response_tallies, responses[first:end])
                self._described.pop(id, None)

    def _plan(self) -> None:
        self._next_update_ms = min((live.next_update_ms for live in self._live.values()), default=NEVER)
        # Events from before an experiment was made bring its first update forward.
        self._some_unbegun = any(not live.state.now for live in self._live.values())


def _summed(parts: list[Array], size: int, kind: np.dtype[np.void]) -> Array:
    """Each row of `parts` has its number in its first field."""
    tallies, rows = np.zeros(size, kind), np.concatenate([matrix(part, np.int64) for part in parts])
    np.add.at(matrix(tallies, np.int64)[:, 1:-1], rows[:, 0], rows[:, 1:-1])
    np.maximum.at(tallies["newest_ms"], rows[:, 0], rows[:, -1])
    return tallies


def _add_tallies(tallies: Array, more: Array) -> None:
    matrix(tallies, np.int64)[:, :-1] += matrix(more, np.int64)[:, :-1]
    tallies["newest_ms"] = np.maximum(tallies["newest_ms"], more["newest_ms"])
