"""One experiment from update to update."""

from collections.abc import Callable, Iterator, Set
from typing import NamedTuple

import numpy as np

from ...agents.arrays import distinct
from ...agents.policies.pacing import updates_to_forget
from ..model.posterior import Decision, Dropped
from ..model.registry import Entry
from ..model.sums import Cells
from ..native.kernel import Array
from .checks import Facts
from .methods import Estimating, start_method
from .state import ExperimentState
from .steering import control_of, steer
from .symptoms import Intake
from .tables import Tables, primary
from .window_queue import NEVER, WindowQueue

# The tables that wait for a window to close, and the part of their keys that says which.
WAITING = {"allocations": "window", "segment_units": "window"} | dict.fromkeys(
    ("responses", "flows", "late_flows", "outcomes", "amounts", "segment_outcomes", "rewards", "moments"), "arrival"
)
_MAKE_UPDATES = ("allocations", "responses", "outcomes", "rewards")
_EVERY_WINDOW = ("useb", "dseb")  # they average over their updates
_THINNED_TO, _ALL_KEPT = 128, 32  # updates: about so many spread over the whole, and so many at each end
_FINER = 4096  # the same, for where a verdict is a close call


class Surroundings(NamedTuple):
    """What the pipeline knows of events that are not the experiment's."""

    intake: Intake
    dropped: Dropped
    is_matched: Callable[[str | None], bool] = lambda goal: False  # whether any experiment has joined that goal


class LiveExperiment:
    def __init__(self, entry: Entry, state: ExperimentState) -> None:
        self.entry, self.state = entry, state

    @property
    def as_of_ms(self) -> int:
        return self.state.now * self.entry.experiment.window_ms

    @property
    def recounting(self) -> bool:
        """Once all is read, it waits for a window to end like any other, which can take a day."""
        return self.state.recounted is not None and self.state.recounted < 1

    @property
    def next_update_ms(self) -> int:
        """An experiment with no events has no update for the windows that ended before it began."""
        state, window_ms = self.state, self.entry.experiment.window_ms
        if self.recounting:
            return NEVER
        firsts = (queue.first for queue in state.waiting.values())
        return ((state.now or min([self.entry.created_ms // window_ms, *firsts])) + 1) * window_ms

    @property
    def warming_up(self) -> bool:
        warm_up_ms, window_ms = self.entry.experiment.warm_up_ms, self.entry.experiment.window_ms
        return warm_up_ms > 0 and (self.state.now - self.state.warm_from) * window_ms < warm_up_ms

    @property
    def responses_until_ms(self) -> int:
        return min(self.as_of_ms, int(self.state.response_tallies["newest_ms"][0]))

    @property
    def verdict_from_ms(self) -> int | None:
        experiment, first = self.entry.experiment, self.state.first_window
        if experiment.anonymous or experiment.contextual or first == NEVER:
            return None
        return (first + 1) * experiment.window_ms + experiment.censor_ms

    @property
    def no_verdict(self) -> str | None:
        """Why there can be none."""
        experiment, first_ms = self.entry.experiment, self.verdict_from_ms
        if experiment.anonymous:
            return "Anonymous feedback gives no verdict, because it cannot be corrected for delay."
        if experiment.contextual:
            return "A policy gives no verdict: it learns rewards, and does not test response rates."
        if self.recounting:
            return "The experiment is being counted again."
        if first_ms is None:
            return "No window with allocations has closed yet."
        if self.as_of_ms < first_ms:
            return "A verdict uses only windows whose censoring has ended, and none has yet."
        if self.responses_until_ms < first_ms and not self.state.judge.evidence.closed_units():
            return "A verdict waits for a response from after the first window's censoring ended."
        return "There is only one arm, so there is nothing to compare." if len(experiment.arms) == 1 else None

    @property
    def priced(self) -> bool:
        """Whether conversions carry amounts. Some logs give each the value 1, which says nothing."""
        units, whole, nanos = self.state.received.outcomes[:, :, -1].sum((1, 2))
        tallies = self.state.response_tallies[0]
        return bool(units > 0 and (nanos or not units <= whole <= tallies["joined"] + tallies["duplicate"]))

    def take_over(self, earlier: "LiveExperiment", as_update: bool) -> None:
        """A recount keeps the weights in force, those that allocations cite, and the advice that was given."""
        state, names, known = self.state, self.entry.experiment.arm_names, earlier.entry.experiment.arm_names
        state.add_arms(len(names))
        same = np.array([[old == new for new in names] for old in known], float).reshape(len(known), len(names))
        old, ratio = earlier.state, state.symptoms.sample_ratio
        state.update, state.learnt = old.update + as_update, old.learnt @ same
        ratio.weights, ratio.newest = old.symptoms.sample_ratio.weights @ same, old.symptoms.sample_ratio.newest
        state.symptoms.intake_before = old.symptoms.intake_before
        state.symptoms.pinned_from = (
            old.symptoms.pinned_from * earlier.entry.experiment.window_ms // self.entry.experiment.window_ms
        )
        state.adviser.advised = old.adviser.advised
        state.adviser.withdraw("the experiment was counted again", harmless=True)

    def configure(self, entry: Entry, surroundings: Surroundings) -> None:
        state, before, experiment = self.state, self.entry, entry.experiment
        self.entry, changed = entry, before.differences(experiment)
        if "pinned" in changed or entry.shipped != before.shipped:
            state.symptoms.pinned_from = state.now + 1
        state.add_arms(len(experiment.arms))
        if not experiment.arms:
            return
        if state.method and state.now:
            state.method.reconfigure(experiment)
        else:
            state.method = start_method(experiment)
        if state.segments:
            state.segments.configure(experiment, control_of(experiment))
        state.judge.reconsider(changed)
        self._judge(None, surroundings, reset=bool(changed))
        self._estimate()

    def receive(self, tables: Tables, summed: Set[str] = frozenset()) -> None:
        """The tables that are `summed` have one cell for each key."""
        state = self.state
        # An update that we have not made yet is another pipeline's, as in a log that is being replayed.
        if (cells := tables.get("allocations")) and (foreign := cells.keys["update"] > state.update).any():
            cells.keys["update"][foreign] = -1
            summed = summed - {"allocations"}
        if state.segments:
            summed = summed - state.segments.receive(tables)
        state.received.add(tables)
        state.closed.add(tables, self.entry.experiment)
        state.symptoms.receive(tables)
        for name, cells in tables.items():
            if name in WAITING:
                state.waiting.setdefault(name, WindowQueue.start(WAITING[name])).add(cells, name not in summed)

    def close(self, time_ms: int, surroundings: Surroundings, heard: bool, thinned: bool) -> Iterator[bool]:
        """Makes an update for each window with events and each stretch without.

        If `thinned`, only a spread of them is worked out, and those around a change of verdict, as advice remembers.
        It yields at the last, or if they are `heard` at each, and says whether that is the last. Of the others,
        only what can bear on the last is worked out.
        """
        state, experiment = self.state, self.entry.experiment
        until, recount = time_ms // experiment.window_ms, state.recounted is not None
        tables = {name: cells for name, queue in state.waiting.items() if (cells := queue.take(until))}
        windows = {name: np.maximum(cells.keys[WAITING[name]], state.now) for name, cells in tables.items()}
        steps = _steps([windows[name] for name in _MAKE_UPDATES if name in windows], state.now, until)
        if state.warm_from == NEVER and "allocations" in windows:
            state.warm_from = int(windows["allocations"][0])
        spread = finer = np.ones(len(steps), bool)
        if thinned or recount:
            spread, finer = (_thinned(len(steps), size) for size in (_THINNED_TO, _FINER))
        every_window, close_call = experiment.method in _EVERY_WINDOW, False
        made = np.flatnonzero(spread | finer | every_window)
        cuts = {name: window.searchsorted(steps[made]).tolist() for name, window in windows.items()}
        learnt = recorded = dict.fromkeys(tables, 0)
        update, heard = state.update, heard and not recount
        weighed_from = 0 if heard else self._first_remembered(np.flatnonzero(spread))
        for at, step in enumerate(made.tolist()):
            if not ((due := spread[step] or (close_call and finer[step])) or every_window):
                continue
            cut, last = {name: own[at] for name, own in cuts.items()}, step == len(steps) - 1
            state.now = int(steps[step])
            # Segments take their split from strata that later looks merge, so they cannot wait for the first verdict.
            can_wait = step and not state.segments and self.as_of_ms < (self.verdict_from_ms or 0)
            judged = due and (heard or last or not can_wait)
            # Allocations cite the updates that were published before a recount, so it makes no new ones of the past.
            state.update = update + (last if recount else step + 1)
            state.recounted = None if last else state.recounted
            new = _between(tables, learnt, cut)
            if state.method:
                state.method.observe(new, experiment)
                if judged:
                    self._judge(new if recorded is learnt else _between(tables, recorded, cut), surroundings)
                    recorded = cut
                if judged and spread[step] and not (last or spread[step + 1]):
                    close_call = state.judge.is_close_call(experiment)
                if step >= weighed_from:
                    self._estimate()
            learnt = cut
            if last or (heard and judged):
                yield last
        state.closed.until(state.now, len(experiment.arms))

    def _first_remembered(self, steps: Array) -> int:
        """The first of these updates whose estimate and weights still show in those of the last."""
        experiment = self.entry.experiment
        if experiment.contextual or experiment.method in _EVERY_WINDOW or experiment.max_step is not None:
            return 0
        return int(steps[-updates_to_forget(len(experiment.arms)) :].min(initial=NEVER))

    def _estimate(self) -> None:
        state, entry, experiment = self.state, self.entry, self.entry.experiment
        assert state.method
        standing = state.judge.standing(experiment)
        responses_until = self.responses_until_ms / experiment.window_ms
        state.belief = state.method.update(experiment, state.now, responses_until, standing)
        held = state.recounted is not None and state.learnt.any()
        if entry.state == "running" and not held:
            weight = standing.active / standing.active.sum() if self.warming_up else state.belief.weight
            state.learnt = weight * np.logical_not(standing.barred)
        state.weight = steer(state.learnt, experiment, entry.shipped)
        if not (held and state.now):
            state.symptoms.sample_ratio.publish(state.update, state.weight)

    def _judge(self, tables: Tables | None, surroundings: Surroundings, reset: bool = False) -> None:
        """`tables` is None where no window has closed, but the experiment has changed."""
        state, experiment, judge = self.state, self.entry.experiment, self.state.judge
        news, tables = tables != {}, tables or {}
        self._record(tables)
        history = state.method.learner.history if isinstance(state.method, Estimating) else None
        judge.look(experiment, state.now, self.responses_until_ms, history, self.priced, news)
        if state.segments:
            state.segments.observe(tables, experiment, judge.evidence)
        too_early = None
        if reason := self.no_verdict:
            wait_ms = (self.verdict_from_ms or 0) - self.as_of_ms
            too_early = Decision(reasons=[reason], wait_ms=wait_ms if wait_ms > 0 else None)
        if state.recounted is None:
            facts = self._facts(surroundings)
            state.adviser.revise(self.entry, judge, facts, self.as_of_ms, too_early, reset)
        elif too_early:
            state.adviser.decision = too_early

    def _record(self, tables: Tables) -> None:
        state, experiment = self.state, self.entry.experiment
        state.seen.add(tables)
        state.judge.observe(tables, experiment)
        if not experiment.anonymous:
            state.symptoms.side_feeds.observe(tables, experiment, state.judge.evidence)
        if cells := tables.get("allocations"):
            state.first_window = min(state.first_window, int(cells.keys["window"].min()))
            state.delays.observe_allocations(cells.keys["window"], cells.keys["arm"], _units(cells))
            pinned = experiment.pinned if self.entry.shipped is None else {}
            state.symptoms.observe_allocations(cells, experiment, pinned)
        if (cells := tables.get("responses")) and (cells := primary(cells)):
            keys = cells.keys
            state.delays.observe_responses(keys["delay_bin"], keys["late"] != 0, keys["arm"], _units(cells))

    def _facts(self, surroundings: Surroundings) -> Facts:
        state, experiment, findings = self.state, self.entry.experiment, self.state.judge.findings
        newest_ms = min(self.as_of_ms, int(state.allocation_tallies["newest_ms"][0]))
        return Facts(
            experiment=experiment,
            symptoms=state.symptoms,
            evidence=state.judge.evidence,
            feeds=state.judge.feeds,
            totals=state.received,
            allocation_tallies=state.allocation_tallies[0],
            response_tallies=state.response_tallies,
            intake=surroundings.intake.plus(state.symptoms.intake_before, -1),
            ignored_goals=surroundings.dropped.ignored_goals,
            is_matched=surroundings.is_matched,
            failed={check.name for check in state.adviser.checks if check.status == "failed"},
            age_ms=max(newest_ms - state.first_window * experiment.window_ms, 0),
            responses_until_ms=self.responses_until_ms,
            silent_ms=newest_ms - self.responses_until_ms,
            lead=findings.lead,
            cut_off=findings.cut_off,
            conclusion=state.judge.conclusion,
            first_window=state.first_window,
            segments=state.segments,
        )


def _steps(windows: list[Array], now: int, until: int) -> Array:
    """The first window still open after each update."""
    if until == now + 1:
        return np.array([until])
    busy = distinct(np.concatenate(windows)) if windows else np.zeros(0, np.int64)
    steps = distinct(np.concatenate((busy, busy + 1, [until])))
    later: Array = steps[steps > (now or (busy[0] if len(busy) else 0))]
    return later


def _thinned(steps: int, size: int) -> Array:
    step = np.arange(steps)
    kept: Array = (step % (1 + np.minimum(step // _ALL_KEPT, steps // size)) == 0) | (step >= steps - _ALL_KEPT)
    return kept


def _between(tables: Tables, start: dict[str, int], end: dict[str, int]) -> Tables:
    return {name: cells[start[name] : end[name]] for name, cells in tables.items() if start[name] < end[name]}


def _units(cells: Cells) -> Array:
    return cells.totals["units"].astype(np.int64)
