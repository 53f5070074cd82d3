"""Spells scalars as JSON. Each routine appends to `out[:size]`, and gives the new size or BAD_VALUE."""

from string import hexdigits

import numpy as np

from ...native.kernel import Array, byte_at, inline, routine
from ..tokens import BACKSLASH, COLON, DOT, LOWER_E, LOWER_U, MINUS, QUOTE, SPACE, ZERO, character_size
from .values import BAD_VALUE

MOST_SWELLING = 6  # a control byte becomes \u0000
_FIRST_DAY, _LAST_DAY, _DAY_S = -719_162, 2_932_896, 86_400  # of the years 1 and 9999
_MOST_DECIMAL_BYTES, _MOST_SCALE = 128, 1000
_U = np.uint64
_TENS = 10 ** np.arange(20, dtype=_U)
_HEX = np.frombuffer(b"0123456789abcdef", np.uint8)
_LOWER_HEX = np.array([ord(chr(byte).lower()) * (chr(byte) in hexdigits) for byte in range(256)])  # 0 for no digit
_LOWER_X, _T, _Z, _OPEN, _CLOSE = b"xTZ{}"


@inline
def write_byte(out: Array, size: int, byte: int) -> int:
    out[_U(size)] = byte
    return size + 1


@inline
def write_bytes(out: Array, size: int, data: Array, start: int, end: int) -> int:
    while start < end:
        start, size = start + 1, write_byte(out, size, byte_at(data, start))
    return size


@routine
def write_digits(out: Array, size: int, number: int, width: int) -> int:
    """At least `width` of them. The number's bits are taken as unsigned."""
    rest = _U(number)
    while width < len(_TENS) and rest >= _TENS[_U(width)]:
        width += 1
    for place in range(size + width - 1, size - 1, -1):
        out[_U(place)], rest = _U(ZERO) + rest % _U(10), rest // _U(10)
    return size + width


@inline
def write_integer(out: Array, size: int, number: int) -> int:
    out[_U(size)] = MINUS
    return write_digits(out, size + (number < 0), abs(number), 1)


@inline
def write_text(out: Array, size: int, data: Array, at: int, stop: int, strict: bool) -> int:
    """Unless `strict`, a byte that is not UTF-8 becomes text such as `\\xff`, so that ids stay apart."""
    size = write_byte(out, size, QUOTE)
    while at < stop:
        byte = byte_at(data, at)
        if SPACE <= byte < 0x80 and byte != QUOTE and byte != BACKSLASH:
            at, size = at + 1, write_byte(out, size, byte)
        elif byte in (QUOTE, BACKSLASH):
            at, size = at + 1, write_byte(out, write_byte(out, size, BACKSLASH), byte)
        elif byte < SPACE:
            out[size], out[size + 1], out[size + 2], out[size + 3] = BACKSLASH, LOWER_U, ZERO, ZERO
            at, size = at + 1, _write_hex(out, size + 4, byte)
        elif character_size(data, at, stop):
            end = at + character_size(data, at, stop)
            at, size = end, write_bytes(out, size, data, at, end)
        elif strict:
            return BAD_VALUE
        else:
            out[size], out[size + 1], out[size + 2] = BACKSLASH, BACKSLASH, _LOWER_X
            at, size = at + 1, _write_hex(out, size + 3, byte)
    return write_byte(out, size, QUOTE)


@inline
def _write_hex(out: Array, size: int, byte: int) -> int:
    return write_byte(out, write_byte(out, size, _HEX[byte >> 4]), _HEX[byte & 15])


@routine
def write_uuid(out: Array, size: int, data: Array, start: int) -> int:
    size = write_byte(out, size, QUOTE)
    for at in range(16):
        out[size] = MINUS
        size = _write_hex(out, size + (4 <= at <= 10 and at % 2 == 0), byte_at(data, start + at))
    return write_byte(out, size, QUOTE)


@routine
def write_uuid_text(out: Array, size: int, data: Array, start: int, stop: int) -> int:
    """Spelled as by `write_uuid`, since platforms differ in case, dashes and braces. Other text stays as it is."""
    end, digits = write_byte(out, size, QUOTE), 0
    for at in range(start, stop):
        byte = byte_at(data, at)
        digit = _LOWER_HEX[_U(byte)]
        if digit:
            out[_U(end)] = MINUS
            end, digits = write_byte(out, end + (8 <= digits <= 20 and digits % 4 == 0), digit), digits + 1
        elif byte not in (MINUS, _OPEN, _CLOSE):
            digits = 0
            break
    return write_byte(out, end, QUOTE) if digits == 32 else write_text(out, size, data, start, stop, True)


@routine
def write_decimal(out: Array, size: int, data: Array, at: int, stop: int, scale: int) -> int:
    """From a big-endian integer in two's complement. Its digits are worked out in place, the lowest first."""
    if stop - at > _MOST_DECIMAL_BYTES or abs(scale) > _MOST_SCALE:
        return BAD_VALUE
    negative = at < stop and byte_at(data, at) >= 0x80
    out[size] = MINUS
    first = size = size + negative
    while at < stop:
        carry = shift = 0
        while at < stop and shift < 56:  # as many bytes as leave room for a digit
            at, carry, shift = at + 1, carry << 8 | byte_at(data, at) ^ 0xFF * negative, shift + 8
        carry, place = carry + (negative and at == stop), first
        while place < size or carry:
            carry += byte_at(out, place) - ZERO << shift if place < size else 0
            place, carry = write_byte(out, place, ZERO + carry % 10), carry // 10
        size = place
    while size - first <= max(scale, 0):
        size = write_byte(out, size, ZERO)
    for place in range((size - first) // 2):
        out[first + place], out[size - 1 - place] = out[size - 1 - place], out[first + place]
    if scale <= 0:
        return write_digits(out, write_byte(out, size, LOWER_E), -scale, 1) if scale else size
    for place in range(size, size - scale, -1):
        out[place] = out[place - 1]
    out[size - scale] = DOT
    return size + 1


@routine
def write_money(out: Array, size: int, units: int, nanos: int) -> int:
    if abs(nanos) >= 10**9:
        return BAD_VALUE
    if units and nanos and (units < 0) != (nanos < 0):
        units, nanos = (units + 1, nanos - 10**9) if units < 0 else (units - 1, nanos + 10**9)
    out[size] = MINUS
    size = write_digits(out, size + (units < 0 or nanos < 0), abs(units), 1)
    return write_digits(out, write_byte(out, size, DOT), abs(nanos), 9)


@inline
def _write_pair(out: Array, size: int, before: int, number: int) -> int:
    size = write_byte(out, size, before)
    return write_byte(out, write_byte(out, size, ZERO + number // 10), ZERO + number % 10)


@routine
def write_date(out: Array, size: int, year: int, month: int, day: int) -> int:
    if not (0 <= year <= 9999 and 0 <= month <= 99 and 0 <= day <= 99):
        return BAD_VALUE
    size = write_digits(out, write_byte(out, size, QUOTE), year, 4)
    return write_byte(out, _write_pair(out, _write_pair(out, size, MINUS, month), MINUS, day), QUOTE)


@routine
def write_day(out: Array, size: int, days: int) -> int:
    """Since 1970. Counted from March, a year, a century and four centuries each end with their odd day."""
    if not _FIRST_DAY <= days <= _LAST_DAY:
        return BAD_VALUE
    quarters = 4 * (days + 719_468) + 3
    century, quarters = quarters // 146_097, quarters % 146_097 | 3
    year, day = 100 * century + quarters // 1461, quarters % 1461 // 4
    month = (5 * day + 2) // 153
    return write_date(out, size, year + (month >= 10), (month + 2) % 12 + 1, day - (153 * month + 2) // 5 + 1)


@routine
def write_time(out: Array, size: int, seconds: int, ticks: int, scale: int, dated: bool, zoned: bool) -> int:
    """The sum of `seconds` and `ticks`, as ISO 8601: a number could be taken for another unit, or fit a `time_format`.

    It is written to the microsecond. A whole second has no fraction, and so stands for all of that second.
    """
    second = int(np.int64(_TENS[scale]))
    seconds, fraction = seconds + ticks // second, ticks % second
    if dated:
        size = write_day(out, size, seconds // _DAY_S) - 1  # its closing quote gives way
    if size < 0 or not (dated or 0 <= seconds < _DAY_S):
        return BAD_VALUE
    size = _write_pair(out, size, _T if dated else QUOTE, seconds % _DAY_S // 3600)
    size = _write_pair(out, _write_pair(out, size, COLON, seconds % 3600 // 60), COLON, seconds % 60)
    if fraction:
        size = write_digits(out, write_byte(out, size, DOT), fraction * 10**6 // second, 6)
    out[size] = _Z
    return write_byte(out, size + zoned, QUOTE)
