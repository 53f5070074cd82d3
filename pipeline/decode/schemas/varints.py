"""Protobuf's integers of varying length, which Avro and Kafka's records use too.

A reader gives where the number ends, which is past `stop` if it is cut short or too long, and the number.
"""

from ...native.kernel import Array, inline
from ..tokens import peek


@inline
def varint(data: Array, at: int, stop: int) -> tuple[int, int]:
    number = shift = 0
    while shift < 64:
        byte = peek(data, at, stop)
        at, number, shift = at + 1, number | (byte & 0x7F) << shift, shift + 7
        if byte < 0x80:
            return at, number
    return stop + 1, 0


@inline
def signed_varint(data: Array, at: int, stop: int) -> tuple[int, int]:
    at, number = varint(data, at, stop)
    return at, from_zigzag(number)


@inline
def from_zigzag(number: int) -> int:
    return (number >> 1 & 0x7FFF_FFFF_FFFF_FFFF) ^ -(number & 1)
