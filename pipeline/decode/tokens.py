"""JSON's strings, numbers and words (RFC 8259). Each routine starts at `at` and reads nothing from `stop` on."""

import numpy as np

from ..native.kernel import Array, byte_at, inline, plain_bytes, routine
from .columns import ABSENT, ESCAPED, FALSE, INTEGER, NULL, NUMBER, TEXT, TRUE

QUOTE, BACKSLASH, NEWLINE, SPACE, TAB, RETURN, COMMA, COLON, DOT, PLUS, MINUS, ZERO = b'"\\\n \t\r,:.+-0'
OPEN_OBJECT, CLOSE_OBJECT, OPEN_LIST, CLOSE_LIST = b"{}[]"
LOWER_E, LOWER_U, LOWER_CASE = b"eu\x20"

_UNESCAPED = np.zeros(256, np.uint8)
_UNESCAPED[list(b'"\\/bfnrt')] = list(b'"\\/\b\f\n\r\t')
_HEX = np.array([int(chr(byte), 16) if byte in b"0123456789abcdefABCDEF" else -1 << 16 for byte in range(256)])
# Python's own encoder writes the last three, often in fields that we do not read.
_WORDS = np.array([list(word.ljust(10)) for word in (b"null", b"true", b"false", b"NaN", b"Infinity", b"-Infinity")])
_WORD_FORMS = np.array([NULL, TRUE, FALSE, NULL, NUMBER, NUMBER])


@inline
def peek(data: Array, at: int, stop: int) -> int:
    return byte_at(data, at) if at < stop else 0


@inline
def is_digit(byte: int) -> bool:
    return ZERO <= byte <= ZERO + 9


@inline
def skip_blanks(data: Array, at: int, stop: int, newlines_too: bool) -> int:
    blanks = 1 << SPACE | 1 << TAB | 1 << RETURN | newlines_too << NEWLINE
    while peek(data, at, stop) <= SPACE and blanks >> peek(data, at, stop) & 1:
        at += 1
    return at


@inline
def skip_string(data: Array, at: int, stop: int) -> tuple[int, int]:
    """From after the opening quote to the closing one. The form is ABSENT if the string is broken."""
    form = TEXT
    while True:
        if at + 32 <= len(data):
            plain = plain_bytes(data, at)
            at += plain
            if plain == 32 and at < stop:
                continue
        byte = peek(data, at, stop)
        if byte == QUOTE:
            return at, form
        if byte == BACKSLASH:
            form = ESCAPED
        size = character_size(data, at, stop)
        if size == 0:
            return at, ABSENT
        at += size


@routine
def character_size(data: Array, at: int, stop: int) -> int:
    """The bytes of one escape or one UTF-8 character, or 0 if it is neither."""
    first, second = peek(data, at, stop), peek(data, at + 1, stop)
    if first == BACKSLASH:
        if second == LOWER_U:
            return 6 if _code_unit(data, at, stop) >= 0 else 0
        return 2 if _UNESCAPED[second] else 0
    if first < 0x80:
        return 1 if first >= SPACE else 0
    least = 0xA0 if first == 0xE0 else 0x90 if first == 0xF0 else 0x80
    most = 0x9F if first == 0xED else 0x8F if first == 0xF4 else 0xBF
    if not (0xC2 <= first <= 0xF4 and least <= second <= most):
        return 0
    size = 2 if first < 0xE0 else 3 if first < 0xF0 else 4
    for later in range(2, size):
        if peek(data, at + later, stop) >> 6 != 2:
            return 0
    return size


@routine
def _code_unit(data: Array, at: int, stop: int) -> int:
    """The value of a `\\uXXXX`; negative if there is none."""
    if peek(data, at, stop) != BACKSLASH or peek(data, at + 1, stop) != LOWER_U:
        return -1
    unit = 0
    for digit in range(2, 6):
        unit = unit << 4 | _HEX[peek(data, at + digit, stop)]
    return unit


@routine
def unescape(data: Array, at: int, stop: int, out: Array, size: int) -> int:
    """Appends a string that `skip_string` has passed to `out[:size]`, and gives the new size."""
    while at < stop:
        if byte_at(data, at) != BACKSLASH:
            out[np.uint64(size)] = byte_at(data, at)
            at, size = at + 1, size + 1
        elif data[at + 1] != LOWER_U:
            out[size] = _UNESCAPED[data[at + 1]]
            at, size = at + 2, size + 1
        else:
            point, low = _code_unit(data, at, stop), _code_unit(data, at + 6, stop)
            at += 6
            if point >> 10 == 0x36 and low >> 10 == 0x37:  # a surrogate pair
                point, at = 0x10000 + ((point & 0x3FF) << 10 | low & 0x3FF), at + 6
            more = (point >= 0x80) + (point >= 0x800) + (point >= 0x10000)
            out[size] = point >> 6 * more | (0xFF80 >> more & 0xFF if more else 0)
            for later in range(1, more + 1):
                out[size + later] = 0x80 | point >> 6 * (more - later) & 0x3F
            size += more + 1
    return size


@inline
def _skip_digits(data: Array, at: int, stop: int) -> int:
    while is_digit(peek(data, at, stop)):
        at += 1
    return at


@inline
def skip_bare(data: Array, at: int, stop: int) -> tuple[int, int]:
    """Past a number or a word. The form is ABSENT if it is neither."""
    digits = at + (peek(data, at, stop) == MINUS)
    end, form = _skip_digits(data, digits, stop), INTEGER
    if end == digits:
        return _skip_word(data, at, stop)
    if end > digits + 1 and byte_at(data, digits) == ZERO:
        return end, ABSENT
    if peek(data, end, stop) == DOT:
        digits = end + 1
        end, form = _skip_digits(data, digits, stop), NUMBER
    if end > digits and peek(data, end, stop) | LOWER_CASE == LOWER_E:
        digits = end + 1 + (peek(data, end + 1, stop) in (PLUS, MINUS))
        end, form = _skip_digits(data, digits, stop), NUMBER
    return end, form if end > digits else ABSENT


@routine
def _skip_word(data: Array, at: int, stop: int) -> tuple[int, int]:
    for word in range(len(_WORDS)):
        size = 0
        while _WORDS[word, size] != SPACE and peek(data, at + size, stop) == _WORDS[word, size]:
            size += 1
        if _WORDS[word, size] == SPACE:
            return at + size, _WORD_FORMS[word]
    return at, ABSENT
