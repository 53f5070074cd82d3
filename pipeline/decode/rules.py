"""What makes an event an allocation, a response or a link, and what makes it rejected or ignored."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ..model.config import Layout
from ..model.events import (
    ALIAS,
    ALLOCATION,
    ALLOCATIONS,
    ANONYMOUS,
    LINKS,
    PRICE_LEFT_OUT,
    PRICED,
    RESPONSES,
    UNPRICED,
    Events,
    spread,
)
from ..model.limits import EARLIEST_MS, MAX_AHEAD_MS, MAX_ARMS, MAX_ID_BYTES, MAX_IGNORED_GOALS, MAX_MAGNITUDE
from ..model.paths import Field, paths_of
from ..model.sums import pick
from ..native.kernel import Array
from .columns import ABSENT, INTEGER, NUMBER, TEXT, Batch, Lists, Text
from .dates import DAY_MS
from .fields import column_of, find, is_missing, names_of, shown, spellings
from .hashing import BLANK, NOT_TEXT, UNKNOWN, Names, distinct, hash_cells
from .numbers import have_unsettled_marks, read_lists, read_numbers
from .segments import read_segments
from .times import BAD_TIME, NEVER, NO_TIME, UNSETTLED_TIME, are_midnights, day_lengths, read_times
from .vocabulary import Vocabulary

REJECTED, IGNORED = ALIAS + 1, ALIAS + 2  # with the kinds, all that a row can turn out to be
OUR_OWN = Layout(where={"lagwise": "1"})

_FALSE = Names({(0, spelling): 0 for spelling in spellings("false") if spelling.lower() in ("false", "f")})
_UNSETTLED = '{field} {cell} may have the day or the month first; set time_format = "%d/%m/%Y" or "%m/%d/%Y"'
_NOT_A_NAME = "{field} must be text or an integer, not {cell}"


class Source(NamedTuple):
    """One kind of event that a topic, file or table may hold."""

    kind: int  # ALLOCATION, RESPONSE or ALIAS
    layout: Layout
    row_a_unit: bool = False  # a row is an allocation and, unless its time or value says none, a response too
    table: bool = False  # a file of responses in which only `value` tells a yes from a no
    span_ms: int | None = None  # the least that a response's time stands for, where a whole log has shown it
    experiment: int = BLANK  # the id whose name fills the layout's `{experiment}`


@dataclass
class Decoded:
    batch: Batch
    events: Events
    kinds: Array  # what each of the batch's rows turned out to be; the first kind, if it is of several
    allocation_rows: Array  # the batch's row for each of `events.allocations`
    reasons: dict[int, str] = field(default_factory=dict)  # for each rejected row
    ignored_goals: set[str] = field(default_factory=set)
    unknown_arms: set[tuple[int, str]] = field(default_factory=set)  # by experiment id; their events are rejected
    unsettled_dates: bool = False  # whether any is rejected for a date such as 03/04/2026


class Reading:
    """One source's pass over the rows that it claims. The first rule that drops an event decides its tally.

    Its results are those of a Decoded, but `events` leaves out the dropped ones.
    """

    def __init__(self, batch: Batch, source: Source, vocabulary: Vocabulary) -> None:
        self._batch, self.source, self._layout, self._known = batch, source, source.layout, vocabulary
        self.events, self.kinds = Events.of(), np.full(len(batch), source.kind, np.uint8)
        self.allocation_rows = np.zeros(0, np.int64)
        self.checks: Array | int = 0  # of each row's unit
        self.has_another_goal: Array | bool = False
        self.experiments: Array | int = UNKNOWN  # each row's id; for a response, BLANK is all with its goal
        self.goals: Array | int = 0
        self.reasons: dict[int, str] = {}
        self.ignored_goals: set[str] = set()
        self.unknown_arms: set[tuple[int, str]] = set()
        self.unsettled_dates = False

    def read(self, wall_clock_ms: int, until_ms: int | None) -> None:
        self._read_times(until_ms)
        if self.source.kind == ALIAS:
            self._read_links()
        elif self.source.kind == ALLOCATION:
            self._read_allocations(wall_clock_ms)
        else:
            self._read_responses(wall_clock_ms)

    def _read_links(self) -> None:
        layout, links = self._layout, self._records(LINKS)
        mapped = layout not in (Layout(), OUR_OWN)  # among a tracker's events, many have only one of the two ids
        for name in (layout.unit, layout.alias):
            missing = is_missing(ids := self._names(name), self._batch)  # `undefined` would link strangers
            self._ignore(missing & mapped)
            self._reject(missing & ~ids.blank, name, "{field} {cell} is a word for nothing, not an id")
        links["unit_key"], links["unit_check"] = self._read_ids(layout.unit)
        links["key"], links["check"] = self._read_ids(layout.alias)
        self.events.links = self._kept(links)

    def _read_allocations(self, wall_clock_ms: int) -> None:
        layout, known, allocations = self._layout, self._known, self._records(ALLOCATIONS)
        if self.source.experiment == BLANK:
            experiment = self._read_experiments()
            experiment[experiment == BLANK] = known.sole
            self._ignore(experiment == UNKNOWN)
            self._reject(experiment == BLANK, layout.experiment, "it has no {field}, and more than one is defined")
            arm = find(self._batch, layout.arm, known.arms, experiment)
        else:
            experiment, arms = np.full(len(self._batch), self.source.experiment, np.int32), self._names(layout.arm)
            arm = known.arms.find(arms, experiment)
            self._ignore((arm < 0) & (is_missing(arms, self._batch) | (_FALSE.find(arms) == 0)))
        self.experiments = np.where(experiment == BLANK, UNKNOWN, experiment) if known.sole == BLANK else experiment
        self._read_units(allocations, experiment)
        self._check_times(wall_clock_ms)
        self._check_arms(arm, experiment)  # late, so that a footer or a broken row names no new arm
        allocations["time"], allocations["arm"], allocations["update"] = self._time, arm, -1
        for flag in ("holdout", "returning"):
            if (numbers := self._numbers(getattr(layout, flag))) is not None:
                allocations[flag] = numbers == 1
        if (update := self._numbers(layout.update)) is not None:
            allocations["update"] = np.where((update >= 0) & (update < 1 << 31), update, -1)
        if (propensity := self._numbers(layout.propensity)) is not None:
            allocations["propensity"] = np.where((propensity > 1e-9) & (propensity <= 1), propensity, 0)
        contexts = self._read_contexts(known.features[experiment]) if known.features.any() else None
        self.allocation_rows = rows = np.flatnonzero(self.kinds == ALLOCATION)
        self.events.allocations = self._kept(allocations)
        if contexts is not None:
            self.events.contexts = contexts[rows]
        if known.segment_paths:
            segments = read_segments(self._batch, rows, experiment[rows], known.catalog)
            self.events.segments, self.events.segment_names = segments

    def _read_responses(self, wall_clock_ms: int) -> None:
        layout, known, responses = self._layout, self._known, self._records(RESPONSES)
        if self.source.row_a_unit:
            self._ignore(self._times.never)
        experiment = self._read_experiments()
        self._ignore(experiment == UNKNOWN)
        if known.anonymous.any():
            nameless = self._names(layout.unit).blank | (not known.any_joined)
            experiment[(experiment == BLANK) & nameless] = known.sole_anonymous
        responses["goal"] = goal = self._read_goals(experiment)
        self.experiments, self.goals = experiment, goal
        self._read_units(responses, experiment)
        self._check_times(wall_clock_ms)
        responses["time"], responses["span_ms"] = self._time, self._spans()
        responses["first_experiment"] = np.maximum(experiment, 0)
        responses["end_experiment"] = np.where(experiment == BLANK, len(known.catalog.experiments), experiment + 1)
        if self._has(layout.id):
            ids = self._names(layout.id)
            responses["id"] = np.where(is_missing(ids, self._batch) | (ids.form > NUMBER), 0, hash_cells(ids)[0])
        anonymous = known.anonymous[experiment]
        if anonymous.any():
            arm = find(self._batch, layout.arm, known.arms, experiment)
            self._check_arms(np.where(anonymous, arm, 0), experiment)
        self._read_values(responses, known.sums[experiment, goal])
        if anonymous.any():
            records = self._records(ANONYMOUS)
            records["time"], records["value"], records["arm"] = self._time, responses["value"], arm
            records["check"] = spread(records["place"])
            self.events.anonymous = self._kept(records, anonymous)
        self.events.responses = self._kept(responses, ~anonymous)

    def _read_experiments(self) -> Array:
        experiment = self._find_optional(self._layout.experiment, self._known.experiments)
        self._reject(experiment == NOT_TEXT, self._layout.experiment, _NOT_A_NAME)
        return experiment

    def _read_goals(self, experiment: Array) -> Array:
        known, name = self._known, self._layout.goal
        goal = self._find_optional(name, known.goals)
        self._reject(goal == NOT_TEXT, name, _NOT_A_NAME)
        blank = goal == BLANK
        goal[blank] = known.no_goal
        self.has_another_goal = unread = self._ignore(~known.reads[experiment, goal])
        if unread.any():
            self.ignored_goals = set(self._distinct(name, unread & ~blank, MAX_IGNORED_GOALS, 100).values())
            if (unread & blank).any() and not known.reads[:, known.no_goal].any():
                self.ignored_goals.add("")
        return goal

    def _read_values(self, responses: Array, summed: Array) -> None:
        name, mark = self._layout.value, self._layout.decimal_mark
        if name == "value" and not self._has(name):
            responses["value"] = 1
            return
        column = column_of(self._batch, name)
        value, responses["price"] = read_numbers(column, 1, mark), PRICED
        if isinstance(column, Text):
            responses["price"][(column.form < TEXT) | (column.form > NUMBER)] = UNPRICED
            if name != "value" and (absent := column.form == ABSENT).any():
                responses["price"][absent] = PRICE_LEFT_OUT
                if self.source.row_a_unit or self.source.table:  # whose JSON may leave out its blanks
                    value[absent & (self.source.row_a_unit | self._names(self._layout.goal).blank)] = np.nan
        responses["value"] = value
        self._reject(np.abs(value) > MAX_MAGNITUDE, name, "{field} {cell} is not a number up to 1e15")
        if mark is None and isinstance(column, Text) and summed.any():  # elsewhere only a value's sign matters
            doubt = "the mark in {field} {cell} may be for decimals or thousands; set decimal_mark"
            self._reject(summed & have_unsettled_marks(column), name, doubt)

    def _read_units(self, records: Array, experiment: Array) -> None:
        needless = self._known.anonymous[experiment] if self._known.anonymous.any() else None
        records["key"], records["check"] = self._read_ids(self._layout.unit, needless)

    def _read_ids(self, name: Field, needless: Array | None = None) -> tuple[Array, Array]:
        ids = self._names(name)
        for flawed, reason in (
            (ids.blank, "it has no {field}"),
            (ids.form > INTEGER, _NOT_A_NAME),
            (ids.end - ids.start > MAX_ID_BYTES, f"{{field}} is longer than {MAX_ID_BYTES} bytes"),
        ):
            self._reject(flawed if needless is None else flawed & ~needless, name, reason)
        key, self.checks = hash_cells(ids)
        return key, self.checks

    def _check_arms(self, code: Array, experiment: Array) -> None:
        if code.min(initial=0) < 0:
            name = self._layout.arm
            self._reject(code == BLANK, name, "it has no {field}")
            self._reject(code == NOT_TEXT, name, _NOT_A_NAME)
            unknown = self._reject(code == UNKNOWN, name, "{field} {cell} is not among its experiment's arms")
            arms = self._distinct(name, unknown, MAX_ARMS + 1, MAX_ID_BYTES, experiment)
            self.unknown_arms = {(int(experiment[row]), arm) for row, arm in arms.items()}

    def _read_contexts(self, features: Array) -> Array:
        name = self._layout.context
        lists = read_lists(column_of(self._batch, name))
        misfit = (features > 0) & (lists.length != features)
        self._reject(misfit, name, "{field} must be a list of as many numbers as its experiment has features")
        feature = np.arange(self._known.features.max())
        held = (feature < features[:, None]) & (self.kinds == ALLOCATION)[:, None]
        contexts = np.zeros(held.shape)
        contexts[held] = lists.values[(lists.start[:, None] + feature)[held]]
        huge = np.count_nonzero(~(np.abs(contexts) <= MAX_MAGNITUDE), axis=1) > 0
        self._reject(huge, name, "{field} must hold finite numbers up to 1e15")
        return contexts

    def _read_times(self, until_ms: int | None) -> None:
        column, default = column_of(self._batch, self._layout.time), self._batch.default_time
        self._times = read_times(column, self._layout)
        self._timestamps = isinstance(column, np.ndarray) and column.dtype.kind == "M"
        self._time = time = self._times.start
        if default is not None:
            self._time = np.where(time == NO_TIME, default, time)
        if until_ms is not None:
            self._ignore(self._time >= until_ms)
            self.unsettled_dates = bool((time == UNSETTLED_TIME).any())

    def _spans(self) -> Array:
        least_ms, zone = self.source.span_ms, self._layout.time_zone
        if least_ms is None and self._timestamps:  # with no whole log to go by, each stands alone
            days = np.flatnonzero(are_midnights(self._time, zone))  # pandas has no other type for a date
            self._times.span_ms[days] = day_lengths(self._time[days], zone)
        return day_lengths(self._time, zone) if least_ms == DAY_MS else np.maximum(self._times.span_ms, least_ms or 1)

    def _check_times(self, wall_clock_ms: int) -> None:
        name, time = self._layout.time, self._time
        if (early := time < EARLIEST_MS).any():
            self._reject(time == NO_TIME, name, "it has no {field}")
            unknown = (time == BAD_TIME) | (time == NEVER)
            self._reject(unknown, name, "{field} {cell} is no time that lagwise knows; see time_format")
            self.unsettled_dates |= bool(self._reject(time == UNSETTLED_TIME, name, _UNSETTLED).any())
            self._reject(early, name, "{field} {cell} is before 2000, unless it needs a time_format")
        self._reject(time > wall_clock_ms + MAX_AHEAD_MS, name, "{field} {cell} is over an hour ahead of the clock")

    def _has(self, name: Field) -> bool:
        return not self._batch.columns.keys().isdisjoint(paths_of(name))

    def _find_optional(self, name: Field, names: Names) -> Array:
        """In CSV, a word such as NULL names nothing, unless something has that name."""
        found = find(self._batch, name, names)
        if self._batch.untyped and (unknown := found == UNKNOWN).any():
            found[unknown & is_missing(self._names(name), self._batch)] = BLANK
        return found

    def _names(self, name: Field) -> Text:
        return names_of(self._batch, name)

    def _numbers(self, name: Field) -> Array | None:
        return read_numbers(column_of(self._batch, name), np.nan) if self._has(name) else None

    def _records(self, record: np.dtype[np.void]) -> Array:
        records = np.zeros(len(self._batch), record)
        records["place"] = self._batch.place
        return records

    def _kept(self, records: Array, among: Array | None = None) -> Array:
        kept = self.kinds < REJECTED if among is None else among & (self.kinds < REJECTED)
        return records if kept.all() else pick(records, kept)

    def _ignore(self, rows: Array, kind: int = IGNORED) -> Array:
        """Gives those of `rows` that were not dropped already."""
        if rows.any():
            rows = rows & (self.kinds < REJECTED)
            self.kinds[rows] = kind
        return rows

    def _reject(self, rows: Array, name: Field, reason: str) -> Array:
        rows = self._ignore(rows, REJECTED)
        if rows.any():
            column = column_of(self._batch, name)
            for row in rows.nonzero()[0].tolist():
                self.reasons[row] = reason.format(field=shown(name), cell=repr(cell_of(column, row)))
        return rows

    def _distinct(self, name: Field, among: Array, most: int, size: int, scopes: Array | None = None) -> dict[int, str]:
        """Up to `most` different cells, each cut to `size` bytes, by a row that has it."""
        rows, text = np.flatnonzero(among), self._names(name)
        firsts = distinct(text.take(rows), None if scopes is None else scopes[rows])[0][:most]
        return {row: text.cell(row, size) for row in rows[firsts].tolist()}


def cell_of(column: Text | Lists | Array, row: int) -> str:
    """For a message."""
    return (
        column.cell(row, 80) if isinstance(column, Text) else "[…]" if isinstance(column, Lists) else str(column[row])
    )
