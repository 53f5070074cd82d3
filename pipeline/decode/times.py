"""Instants, in milliseconds since the Unix epoch, from columns."""

import math
import re
from datetime import datetime, timedelta
from functools import lru_cache
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np

from ..model.config import Layout
from ..model.errors import LagwiseError
from ..model.limits import EARLIEST_MS
from ..native.kernel import Array, byte_at, inline, kernel, word_at
from .columns import FALSE, NULL, Lists, Text
from .dates import DAY_MS, HOUR_MS, MINUTE_MS, SECOND_MS, UnsettledError, spelled_time, whole_hours
from .hashing import each_distinct
from .numbers import number_at
from .spelled import spelled_number
from .tokens import COLON, COMMA, DOT, LOWER_CASE, MINUS, PLUS, SPACE, ZERO, is_digit, peek

NO_TIME = np.iinfo(np.int64).min  # as NaT
UNSETTLED_TIME, NEVER, BAD_TIME = NO_TIME + 1, NO_TIME + 2, NO_TIME + 3
_FAR_MS = 1 << 42  # the year 2109
_END_OF_TIME_MS = 4_102_272_000_000  # 2099-12-30: the first of the dates that stand for "not yet"
_QUARTER_HOUR_MS, _QUARTERS = 900_000, 1024
_MANY_TIMES = 10
_MINUTE_BYTES = len("2026-03-01T10:00")
_T, _Z, _U, _C = b"tzuc"
_MONTH_DAYS = np.array([0, 31, 29, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31])
_NEVER = re.compile(r"never|[-+]?inf(inity)?|0+([-/.: T]0+)+Z?|(0?0/0?1|0?1/0?0)/1900\b.*", re.IGNORECASE)


class Times(NamedTuple):
    """Each time stands for the whole span that it spells: a day, a minute, a second or a millisecond."""

    start: Array  # NO_TIME for a blank, UNSETTLED_TIME for a date such as 03/04/2026, BAD_TIME for what is no time
    span_ms: Array

    @property
    def never(self) -> Array:
        """Blanks, and what tables hold in their place: false, 0, 0000-00-00, 1970-01-01 in any zone, 9999-12-31."""
        start = self.start
        epoch = (start < DAY_MS) & ((start <= 0) | (start % _QUARTER_HOUR_MS == 0))
        never: Array = epoch & (start != UNSETTLED_TIME) & (start != BAD_TIME) | (start >= _END_OF_TIME_MS)
        return never


def read_times(column: Text | Lists | Array, layout: Layout) -> Times:
    size = len(column.start) if isinstance(column, Text | Lists) else len(column)
    times, local = Times(np.empty(size, np.int64), np.ones(size, np.int64)), np.zeros(size, bool)
    if isinstance(column, Lists):
        times.start[:] = BAD_TIME
    elif isinstance(column, Text):
        _read_text(*column, *times, local)
        _read_spelled(column, layout, times, local)
    elif column.dtype == "M8[D]":
        times.start[:], times.span_ms[:], local = column.astype("M8[ms]").view(np.int64), DAY_MS, ~np.isnat(column)
    elif column.dtype.kind == "M":
        _read_stamps(column.view(np.int64), *times)
    elif layout.time_format is not None:
        cells = [str(number).removesuffix(".0") if number == number else "" for number in column.tolist()]
        return read_times(Text.of(cells), layout)
    else:
        (_read_whole if column.dtype.kind == "i" else _read_fractional)(column, *times)
    if layout.time_zone != "UTC" and len(rows := np.flatnonzero(local & (times.start > BAD_TIME))):
        times.start[rows] = from_local(times.start[rows], layout.time_zone)
        days = rows[times.span_ms[rows] == DAY_MS]
        times.span_ms[days] = day_lengths(times.start[days], layout.time_zone)
    return times


def _read_spelled(column: Text, layout: Layout, times: Times, local: Array) -> None:
    """What the kernel does not know, or all under a `time_format`. Python reads each different hour once."""
    doubtful = times.start == BAD_TIME if layout.time_format is None else times.start != NO_TIME
    if len(rows := np.flatnonzero(doubtful & (column.form <= FALSE))):
        hours, past_ms = whole_hours(column.take(rows), layout.time_format)
        start, span_ms, is_local = each_distinct(hours, lambda cell: _spelled(cell, layout)).T
        read = start != BAD_TIME
        start, rows = np.where(start > BAD_TIME, start + past_ms, start), rows[read]
        times.start[rows], times.span_ms[rows], local[rows] = start[read], span_ms[read], is_local[read]


def _spelled(cell: str, layout: Layout) -> tuple[int, int, bool]:
    try:
        return spelled_time(cell, layout.time_format, layout.time_zone)
    except UnsettledError:
        return UNSETTLED_TIME, 1, False
    except (ValueError, ArithmeticError):
        number = spelled_number(cell)  # a word for none, such as NULL; or Unix time with thousands marks
    if EARLIEST_MS / 1000 <= number < math.inf:
        start, span_ms = read_times(np.array([number]), Layout())
        return start[0], span_ms[0], False
    return NO_TIME if math.isnan(number) else NEVER if number == 0 or _NEVER.fullmatch(cell) else BAD_TIME, 1, False


def read_time(time: object, zone: str = "UTC") -> int:
    """One time, written as in an event."""
    time_ms = int(read_times(Text.of([str(time)]), Layout(time_zone=zone)).start[0])
    if time_ms <= BAD_TIME:
        raise LagwiseError(f"cannot read the time {time!r:.80}; write it as 2026-03-01T10:00:00Z, or as Unix time")
    return time_ms


def day_lengths(midnights: Array, zone: str) -> Array:
    """In ms. A day on which the zone's clocks change has 23 or 25 hours."""
    starts, which = np.unique(np.clip(midnights, EARLIEST_MS, _FAR_MS), return_inverse=True)
    days = [datetime.fromtimestamp(start / 1000, ZoneInfo(zone)) for start in starts.tolist()]
    ends = [(day + timedelta(days=1)).replace(hour=0).timestamp() if day.hour < 2 else 0 for day in days]
    ends_ms = np.rint(np.array(ends) * 1000).astype(np.int64)
    lengths: Array = np.where(ends_ms - starts >= DAY_MS - 2 * HOUR_MS, ends_ms - starts, DAY_MS)[which]
    return lengths


def are_midnights(starts: Array, zone: str) -> Array:
    midnight: Array = starts % (DAY_MS if zone == "UTC" else _QUARTER_HOUR_MS) == 0
    if zone != "UTC" and len(times := starts[midnight]):
        days = (times + DAY_MS // 2) // DAY_MS * DAY_MS
        midnight[midnight] = (from_local(days, zone) == times) | (from_local(days + DAY_MS, zone) == times)
    return midnight


def common_span(starts: Array, zone: str) -> int:
    """A day, a minute or a second if all of these times start one; else a millisecond."""
    if (starts % MINUTE_MS).any():
        return 1 if (starts % SECOND_MS).any() else SECOND_MS
    return DAY_MS if (are_midnights(starts, "UTC") | are_midnights(starts, zone)).all() else MINUTE_MS


def evident_span(starts: Array, zone: str) -> int:
    """Their common span, if they are too many to share it by chance: dates that were saved as timestamps, say."""
    span_ms, different = common_span(starts, zone), len(np.unique(starts))
    if span_ms == DAY_MS:
        return span_ms if different > 1 or len(starts) >= _MANY_TIMES else 1
    return span_ms if different >= _MANY_TIMES else 1


def from_local(times: Array, zone: str) -> Array:
    """An hour that clocks show twice is taken the first time. One that they skip is read as if they had not."""
    stretch, quarter = np.divmod(np.clip(times, EARLIEST_MS, _FAR_MS) // _QUARTER_HOUR_MS, _QUARTERS)
    met = np.bincount(stretch) > 0
    offsets = np.array([_offsets_ms(zone, number) for number in np.flatnonzero(met).tolist()]).reshape(-1, _QUARTERS)
    instants: Array = times - offsets[met.cumsum()[stretch] - 1, quarter]
    return instants


@lru_cache(4096)
def _offsets_ms(zone: str, stretch: int) -> Array:
    """For each quarter of an hour on the zone's clocks, in one stretch of days."""
    first = datetime(1970, 1, 1) + timedelta(minutes=15 * _QUARTERS * stretch)
    offsets = [ZoneInfo(zone).utcoffset(first + timedelta(minutes=15 * quarter)) for quarter in range(_QUARTERS)]
    return np.array(offsets, "m8[ms]").astype(np.int32)


@inline
def _from_whole(number: int) -> tuple[int, int]:
    """The start and span of seconds, milliseconds, microseconds or nanoseconds, told apart by size."""
    if number < 10**11:
        return max(number, 0) * 1000, SECOND_MS
    return number if number < 10**14 else number // 1000 if number < 10**17 else number // 10**6, 1


@inline
def _from_fractional(number: float) -> tuple[int, int]:
    if 0 < number < 1e11 and number != np.floor(number):
        return int(number * 1e6 + 0.5) // 1000, 1  # a float holds such a time only to the microsecond
    return _from_whole(int(min(max(number, 0.0), 9e18)))


@kernel
def _read_stamps(stamps: Array, times: Array, spans: Array) -> None:
    """A timestamp has no spelling. Written out, a whole second has no fraction, so it is taken for that second."""
    for row in range(len(stamps)):
        times[row], spans[row] = stamps[row], 1 if stamps[row] % SECOND_MS else SECOND_MS


@kernel
def _read_whole(numbers: Array, times: Array, spans: Array) -> None:
    for row in range(len(numbers)):
        times[row], spans[row] = _from_whole(numbers[row])


@kernel
def _read_fractional(numbers: Array, times: Array, spans: Array) -> None:
    for row in range(len(numbers)):
        times[row], spans[row] = (NO_TIME, 1) if np.isnan(numbers[row]) else _from_fractional(numbers[row])


@kernel
def _read_text(data: Array, start: Array, end: Array, form: Array, times: Array, spans: Array, local: Array) -> None:
    # Most ISO times are in the same minute as the last one, which is then not read again.
    last, day_ms, minute = -1, BAD_TIME, -1
    for row in range(len(form)):
        first, stop = int(np.int64(start[row])), int(np.int64(end[row]))
        if form[row] <= NULL or first == stop:
            times[row] = NO_TIME
            continue
        at = first + _MINUTE_BYTES
        if at > stop or last < 0 or _two_words(data, first) != _two_words(data, last):
            at, leading = _digits(data, first, stop, 19)
            if at != first + 4 or peek(data, at, stop) != MINUS:
                times[row], spans[row] = _from_unix(data, first, at, stop, leading)
                continue
            at, day_ms, minute = _up_to_minute(data, at + 1, stop, leading)
            last = first if at == first + _MINUTE_BYTES else -1
        times[row], spans[row], local[row] = _from_minute(data, at, stop, day_ms, minute)


@inline
def _two_words(data: Array, at: int) -> tuple[np.uint64, np.uint64]:
    return word_at(data, at), word_at(data, at + 8)


@inline
def _from_unix(data: Array, first: int, at: int, stop: int, leading: int) -> tuple[int, int]:
    """`leading` is the value of the digits from `first` to `at`."""
    if at == stop:
        return _from_whole(leading) if leading >= 0 else (_FAR_MS, 1)
    at, number = number_at(data, first, stop, DOT)
    return _from_fractional(number) if at == stop and np.isfinite(number) else (BAD_TIME, 1)


@inline
def _digits(data: Array, at: int, stop: int, most: int) -> tuple[int, int]:
    """Where they end, and their value; -1 if there are none."""
    number, first = 0, at
    for _ in range(most):  # a constant, so that the compiler unrolls it
        if not is_digit(peek(data, at, stop)):
            break
        at, number = at + 1, 10 * number + byte_at(data, at) - ZERO
    return at, number if at > first else -1


@inline
def _up_to_minute(data: Array, at: int, stop: int, year: int) -> tuple[int, int, int]:
    """An ISO 8601 time after its year: where its minute ends, its day or BAD_TIME, and its minute of the day or -1."""
    at, month = _digits(data, at, stop, 2)
    at, day = _digits(data, at + 1, stop if peek(data, at, stop) == MINUS else at, 2)
    leap = year % 4 == 0 and (year % 100 != 0 or year % 400 == 0)
    if not (1 <= month <= 12 and 1 <= day <= _MONTH_DAYS[month] - (month == 2 and not leap)):
        return at, BAD_TIME, -1
    year -= month <= 2  # counted from March, a year ends with its leap day
    days = 365 * year + year // 4 - year // 100 + year // 400 + (153 * ((month + 9) % 12) + 2) // 5 + day - 719_469
    if at == stop:
        return at, days * DAY_MS, -1
    if byte_at(data, at) != SPACE and byte_at(data, at) | LOWER_CASE != _T:
        return at, BAD_TIME, -1
    at, hour = _digits(data, at + 1, stop, 2)
    at, minute = _digits(data, at + 1, stop if peek(data, at, stop) == COLON else at, 2)
    return (at, days * DAY_MS, hour * 60 + minute) if hour >= 0 and 0 <= minute < 60 else (at, BAD_TIME, -1)


@inline
def _from_minute(data: Array, at: int, stop: int, day_ms: int, minute: int) -> tuple[int, int, bool]:
    """Reads the rest of it. Gives its start, its span, and whether it names no zone."""
    if minute < 0:
        return (BAD_TIME, 1, False) if day_ms == BAD_TIME else (day_ms, DAY_MS, True)
    second, fraction_ms, span_ms = 0, 0, MINUTE_MS
    if peek(data, at, stop) == COLON:
        at, second = _digits(data, at + 1, stop, 2)
        span_ms = SECOND_MS
        if peek(data, at, stop) in (DOT, COMMA):
            at, worth_ms, span_ms = at + 1, 100, 1
            while is_digit(peek(data, at, stop)):
                at, fraction_ms, worth_ms = at + 1, fraction_ms + worth_ms * (byte_at(data, at) - ZERO), worth_ms // 10
    seconds = minute * 60 + second
    if not (0 <= second <= 60 and seconds <= 86_400):
        return BAD_TIME, 1, False
    end, offset_ms = _zone(data, at + (peek(data, at, stop) == SPACE), stop)
    return day_ms + seconds * 1000 + fraction_ms - offset_ms if end == stop else BAD_TIME, span_ms, at == stop


@inline
def _zone(data: Array, at: int, stop: int) -> tuple[int, int]:
    """Where `Z`, `UTC`, `+01`, `+0100` or `+01:00` ends, and how far ahead of UTC it is."""
    byte = peek(data, at, stop)
    if byte | LOWER_CASE == _Z:
        return at + 1, 0
    if at + 3 == stop and (byte | 32, byte_at(data, at + 1) | 32, byte_at(data, at + 2) | 32) == (_U, _T, _C):
        return stop, 0
    if byte not in (PLUS, MINUS):
        return at, 0
    end, hours = _digits(data, at + 1, stop, 2)
    end, minutes = _digits(data, end + (peek(data, end, stop) == COLON), stop, 2) if end < stop else (end, 0)
    if not (0 <= hours < 24 and 0 <= minutes < 60):
        return at, 0
    return end, (hours * 60 + minutes) * (60_000 if byte == PLUS else -60_000)
