import json
import os
import random

import mmh3
import numpy as np
import pytest

from lagwise.pipeline.decode.columns import ABSENT, INTEGER, NULL, TEXT, Text, read_only
from lagwise.pipeline.decode.formats.json_lines import LINE_BITS, Records
from lagwise.pipeline.decode.formats.nested import Scanner
from lagwise.pipeline.decode.hashing import hash_cells
from lagwise.pipeline.decode.numbers import read_lists, read_numbers

PATHS = ["unit", "u", "a.b", "a.größe.c", "a_key_longer_than_sixteen_bytes"]
KEYS = ["unit", "u", "a", "b", "größe", "c", "unity", "", PATHS[-1], PATHS[-1][:-1] + "z"]
ROUNDS = int(os.environ.get("LAGWISE_FUZZ_ROUNDS", 4))


def on_kafka(values):
    ends = np.cumsum([len(value) for value in values])
    numbers = np.arange(len(values))
    return Records(read_only(b"".join(values)), np.append(0, ends[:-1]), ends, numbers, numbers)


def scan(records, paths=PATHS):
    (batch,) = Scanner(paths).scan(records)
    return batch


def random_value(draw, depth):
    if depth < 4 and draw.random() < 0.4:
        return {key: random_value(draw, depth + 1) for key in draw.sample(KEYS, draw.randrange(5))}
    if depth < 4 and draw.random() < 0.15:
        return [random_value(draw, depth + 1) for _ in range(draw.randrange(3))]
    text = "".join(draw.choices('ab "\\/\n\x00é李😀{}[],:', k=draw.choice([0, 1, 5, 40])))
    return draw.choice([text, text, draw.randrange(-99, 10**20), draw.random() * 1e-7, None, True, False])


def refilled(draw, value):
    if isinstance(value, dict):
        return {key: refilled(draw, inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [refilled(draw, inner) for inner in value]
    longer = 10 * value + 1 if type(value) is int else f"{value}a" if isinstance(value, str) else value
    return draw.choice([value, value, value, longer, random_value(draw, 4), random_value(draw, 4)])


def random_lines(draw):
    """A few events of one shape, as producers write them."""
    event = {key: random_value(draw, 1) for key in draw.sample(KEYS, 4)}
    style = {
        "ensure_ascii": draw.random() < 0.5,
        "separators": draw.choice([(",", ":"), (", ", ": "), (" ,\t", " : ")]),
    }
    return [damaged(draw, json.dumps(refilled(draw, event), **style)) for _ in range(draw.choice([1, 2, 9]))]


def damaged(draw, text):
    line = bytearray(text.encode())
    for _ in range(draw.choice([0, 0, 1, 3])):
        at = draw.randrange(len(line))
        line[at : at + draw.randrange(2)] = bytes(draw.choices(b'"\\{}[],:0.e-u \x80\xed\xf4\x00', k=draw.randrange(2)))
    return bytes(line)


def as_python_reads(line):
    """Every (path, value) in order, repeated keys included; None if Python's own parser refuses the line."""

    def walk(pairs, prefix):
        for key, value in pairs:
            yield prefix + key, value
            if isinstance(value, str) and value.lstrip(" \n").startswith("{"):  # JSON held as text, valid only if empty
                broken = as_python_reads(value.encode(errors="surrogatepass")) is None
                yield from ((path, ()) for path in PATHS if broken and path.startswith(f"{prefix}{key}."))
            if isinstance(value, tuple):
                yield from walk(value, f"{prefix}{key}.")

    try:
        event = json.loads(line.decode(), object_pairs_hook=tuple, parse_int=lambda digits: [digits])
    except ValueError:
        return None
    return dict(walk(event, "")) if isinstance(event, tuple) else None


@pytest.mark.parametrize("seed", range(ROUNDS))
def test_the_scanner_agrees_with_pythons_parser_on_damaged_json(seed):
    draw = random.Random(seed)
    lines = [line for _ in range(400) for line in random_lines(draw)]
    batch = scan(on_kafka(lines) if seed % 2 else Records.of_lines(b"\n".join(lines)))
    assert len(batch) == len(lines)
    for row, line in enumerate(lines):
        event = as_python_reads(line)
        assert (event is None) == (row in batch.unreadable), line
        for path in PATHS:
            text = batch.text(path)
            value, form = (event or {}).get(path, ...), text.form[row]
            assert (form == ABSENT, form == NULL, form == TEXT) == (value is ..., value is None, type(value) is str), (
                line
            )
            if form in (TEXT, INTEGER):
                expected = (value if form == TEXT else value[0]).encode(errors="surrogatepass")
                assert text.data[text.start[row] : text.end[row]].tobytes() == expected, line


def test_a_bad_line_costs_only_itself():
    record = b'{"u":1}\r\n{"u":\n\n{"u":3}\n[4]\n{"u":5} x\n' + b'{"u":' + b"[" * 70 + b"]" * 70 + b'}\n{"u":7}'
    batch = scan(on_kafka([b"{}", record]))
    assert (batch.place - (1 << LINE_BITS)).tolist()[1:] == [0, 1, 3, 4, 5, 6, 7]
    assert [batch.text("u").cell(row) for row in range(1, 8)] == ["1", "", "3", "", "", "", "7"]
    assert list(batch.unreadable.values()) == [
        "it is not valid JSON",
        "it is not a JSON object",
        "it is not valid JSON",
        "it is nested more than 60 deep",
    ]


def test_a_record_may_be_one_event_over_many_lines_or_have_a_byte_order_mark():
    batch = scan(on_kafka([json.dumps({"a": {"b": "x"}}, indent=2).encode() + b"\n", b'\xef\xbb\xbf{"a.b":"y"}']))
    assert [batch.text("a.b").cell(row) for row in range(len(batch))] == ["x", "y"]


def test_what_passes_a_limit_is_one_unreadable_event():
    long_line = b'{"u":"' + b"x" * (1 << 20) + b'"}\n{"u":"next"}'
    batch = scan(on_kafka([b"", b" \n", long_line, b"{}\n" * 6_000_000]))
    assert batch.unreadable == {
        0: "the record is empty",
        1: "the record is empty",
        2: "it is longer than 1 MiB",
        4: "the record is longer than 16 MiB",
    }
    assert batch.text("u").cell(3) == "next"


def test_batches_carry_on_in_the_middle_of_a_record():
    batches = list(Scanner(["u"]).scan(on_kafka([b'{"u":1}\n' * 50_000] * 2)))
    places = np.concatenate([batch.place for batch in batches])
    assert places.tolist() == [offset << LINE_BITS | line for offset in range(2) for line in range(50_000)]


def test_keys_are_murmur3():
    texts = [("aé" * 30)[:size] for size in range(1, 40)]
    expected = [mmh3.hash64(text, signed=False) for text in texts]
    key, check = hash_cells(Text.of(texts))
    assert list(zip(key.tolist(), check.tolist(), strict=True)) == [(low, high % 2**32) for low, high in expected]


def test_numbers_and_lists_read_as_python_reads_them():
    draw = random.Random(0)
    numbers = [draw.uniform(-1, 1) * 10 ** draw.randint(-30, 30) for _ in range(500)] + [0, 12, 10**25]
    assert read_numbers(Text.of(list(map(repr, numbers))), 1) == pytest.approx(numbers, rel=1e-15, abs=0)
    lists = read_lists(Text.of(["[1, -2.5e1 ,3]", "[]", "[1,]", "[1,[2]]", "7", "[4]", "[1,null]", "[1] x"]))
    assert lists.length.tolist() == [3, -1, -1, -1, -1, 1, -1, -1]
    assert (lists.values[:3].tolist(), lists.values[lists.start[5]]) == ([1, -25, 3], 4)
