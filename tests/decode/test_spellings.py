import math
import os
import random
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from lagwise.pipeline.decode.columns import Text
from lagwise.pipeline.decode.numbers import read_numbers
from lagwise.pipeline.decode.times import BAD_TIME, NO_TIME, UNSETTLED_TIME, read_times
from lagwise.pipeline.model.config import Layout

ROUNDS = int(os.environ.get("LAGWISE_FUZZ_ROUNDS", 2))
MOMENT = 1_773_500_700_000  # Saturday 2026-03-14 15:05:00 UTC
SPELLINGS = """
2026-03-14T15:05:00Z | 2026-03-14t15:05:00z | 2026-03-14 15:05 | 2026-3-14 15:05:00.000000000 | 20260314T150500Z
2026-03-14 16:05:00+01 | 2026-03-14 20:35:00 +0530 | 2026-03-14T10:05:00-05:00 | 2026-03-14 15:05:00,000
2026-03-14 15:05:00.000 UTC | 2026-03-14 15:05:00 Z | 2026-03-14 08:05:00.000 America/Los_Angeles
2026-03-14T16:05+01:00[Europe/Paris] | 2026-03-14T15:05Z[UTC] | 2026-03-14 15:05:00 +0000 UTC m=+0.001
2026-03-14 16:05:00 +0100 CET | 2026-03-14 16:05:00 CET | 2026-03-14 3:05 PM | 2026-03-14 15:05:00 UTC+00:00
Sat, 14 Mar 2026 15:05:00 GMT | Sat Mar 14 15:05:00 UTC 2026 | Sat Mar 14 15:05:00 2026 | Sat Mar 14 16:05:00 +0100 2026
Sat Mar 14 2026 16:05:00 GMT+0100 (Central European Standard Time) | 14/Mar/2026:11:05:00 -0400
March 14, 2026, 3:05 PM | Saturday, March 14th, 2026 at 3:05:00\u202fp.m. | Mar 14 2026  3:05PM | 14-MAR-26 15:05
14-MAR-26 03.05.00.000000 PM | 14/03/2026 15:05 | 3/14/2026, 3:05:00 PM | 3/14/26 15:05 | 14.03.2026 15:05:00
14MAR2026:15:05:00 | 2026-03-14 14:05 Etc/GMT+1 | 14/03/2026 10:05 est
2026/03/14 15:05 | 2026年3月14日 15:05 | ２０２６-03-14 15:05 | 2026-03-14\u00a015:05
1773500700 | 1773500700000 | 1773500700000000 | 1773500700000000000 | 1773500700.0 | 1.7735007E9
"""
SPELLINGS = [spelling for line in SPELLINGS.strip().splitlines() for spelling in line.split(" | ")]


def time_of(text, **layout):
    return read_times(Text.of([text]), Layout(**layout)).start[0]


def ms(moment):
    return (moment - datetime(1970, 1, 1, tzinfo=UTC)) // timedelta(milliseconds=1)


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_times_as_others_write_them(spelling):
    assert time_of(spelling) == time_of(f" {spelling} ") == MOMENT


@pytest.mark.parametrize(
    ("text", "layout"),
    [
        ("2026-03-14 16:05", {"time_zone": "Europe/Berlin"}),
        ("14 March 2026 16:05", {"time_zone": "Europe/Berlin"}),
        ("2026-03-14T15:05Z", {"time_zone": "Europe/Berlin"}),
        ("1773500700", {"time_zone": "Europe/Berlin"}),
        ("2026-03-14 20:35 IST", {"time_zone": "Asia/Kolkata"}),
        ("20260314150500", {"time_format": "%Y%m%d%H%M%S"}),
        ("14|03|2026 16h05", {"time_format": "%d|%m|%Y %Hh%M", "time_zone": "Europe/Paris"}),
        ("26/03/14 15:05", {"time_format": "%y/%m/%d %H:%M"}),
        ("2026-03-14T15:05:00Z", {"time_format": "%d/%m/%Y %H:%M"}),
        ("46095.62847", {"time_format": "excel"}),
        ("46095,6284722222", {"time_format": "excel"}),
    ],
)
def test_a_layout_gives_the_zone_and_the_format(text, layout):
    assert time_of(text, **layout) == pytest.approx(MOMENT, abs=200 if text == "46095.62847" else 0, rel=0)


def test_a_format_applies_to_a_column_of_numbers_too():
    assert read_times(np.array([20260314150500]), Layout(time_format="%Y%m%d%H%M%S")).start.tolist() == [MOMENT]


def test_day_and_month_are_never_guessed():
    assert time_of("03/04/2026") == time_of("3-4-2026 10:00") == time_of("26/03/14") == UNSETTLED_TIME
    assert time_of("03/04/2026 10:00:30", time_format="%d/%m/%Y") == ms(datetime(2026, 4, 3, 10, 0, 30, tzinfo=UTC))
    assert time_of("03/04/2026", time_format="%m/%d/%Y %H:%M") == ms(datetime(2026, 3, 4, tzinfo=UTC))
    assert time_of("04/04/2026") == ms(datetime(2026, 4, 4, tzinfo=UTC))
    assert time_of("14/03/2026", time_format="%m/%d/%Y") == BAD_TIME


@pytest.mark.parametrize(
    "text",
    [
        "soon",
        "2026-02-30",
        "2026-03-14 25:00",
        "15:05",
        "March 2026",
        "2026-03-14 15:05 CST",
        "2026-03-14 15:05 x/../y",
    ],
)
def test_what_is_no_time(text):
    assert time_of(text) == BAD_TIME
    assert time_of("") == NO_TIME


@pytest.mark.parametrize("seed", range(ROUNDS))
def test_times_agree_with_pythons_in_any_zone(seed):
    draw = random.Random(seed)
    zone = draw.choice(["Europe/Berlin", "America/New_York", "Australia/Lord_Howe", "Asia/Kathmandu"])
    start = datetime(draw.randrange(2001, 2040), 1, 1)
    moments = [start + timedelta(seconds=draw.randrange(366 * 86_400)) for _ in range(2000)]
    expected = [ms(moment.replace(tzinfo=ZoneInfo(zone))) for moment in moments]
    for form, stated in {"%Y-%m-%d %H:%M:%S": None, "%b %d, %Y %I:%M:%S %p": None, "%m/%d/%y %X": "%m/%d/%Y"}.items():
        column = Text.of([moment.strftime(form) for moment in moments])
        assert read_times(column, Layout(time_zone=zone, time_format=stated)).start.tolist() == expected


NUMBERS = {
    12.5: ["12.5", "12,50", "$12.50", "12,50 €", "EUR 12,5", "12.50USD", "R$ 12,50", "Fr. 12.50", "+12.5", "1,25E+1"],
    1234.5: ["1,234.50", "1.234,50", "1 234,5", "1\u202f234,50\u00a0€", "1'234.50", "£1,234.5"],
    1234567: ["1,234,567", "1.234.567", "12,34,567", "￥1,234,567"],
    -12: ["-12", "−12", "($12.00)", "-$12", "$-12", "12-"],
    0.125: ["0,125", "12.5%", ",125"],
    1: ["TRUE", "yes", "t", "WAHR"],
    0: ["False", "no", "f", "0,00", "$0.00"],
    math.inf: ["soon", "12 apples", "about 12", "1,2,3", "1.2.3", "inf", "2026-03-14", "#DIV/0!", "--1", "1_000"],
}


@pytest.mark.parametrize("number", NUMBERS)
def test_numbers_as_people_write_them(number):
    assert read_numbers(Text.of(NUMBERS[number]), 1).tolist() == [number] * len(NUMBERS[number])


def test_blanks_and_a_stated_decimal_mark():
    assert np.isnan(read_numbers(Text.of(["", " ", "NULL", "NA", "\\N", "nan", "-"]), 1)).all()
    cells = Text.of(["1,234", "1.234", "7"])
    assert read_numbers(cells, 1, ",").tolist() == [1.234, 1234, 7]
    assert read_numbers(cells, 1, ".").tolist() == [1234, 1.234, 7]


@pytest.mark.parametrize("seed", range(ROUNDS))
def test_a_damaged_cell_raises_nothing_and_reads_the_same_alone(seed):
    draw = random.Random(seed)
    cells = []
    for _ in range(1500):
        cell = draw.choice(draw.choice([SPELLINGS, *NUMBERS.values()]))
        for _ in range(draw.randrange(4)):
            at = draw.randrange(len(cell) + 1)
            junk = draw.choice("0123456789:/.,-+ TZe%(\0²٣é") * draw.choice([0, 1, 1, 1, 30])
            cell = cell[:at] + junk + cell[at + draw.randrange(3) :]
        cells.append(cell)
    time_format = draw.choice([None, None, "excel", "%d/%m/%Y", "%Y%m%d", "%d %d", "%Q%", "%Y-%m-%d %H:%M %z"])
    layout = Layout(time_zone=draw.choice(["UTC", "Europe/Berlin"]), time_format=time_format)
    times, numbers = read_times(Text.of(cells), layout).start, read_numbers(Text.of(cells), 1)
    assert times.tolist() == [read_times(Text.of([cell]), layout).start[0] for cell in cells]
    np.testing.assert_array_equal(numbers, [read_numbers(Text.of([cell]), 1)[0] for cell in cells])


def test_times_in_one_minute_read_as_each_would_alone():
    draw = random.Random(0)
    minutes = [
        "2026-03-14T15:05",
        "2026-03-14 15:05",
        "2026-03-14T15:06",
        "2026-3-14T15:5",
        "2026-03-14",
        "2026-02-30T15:05",
    ]
    ends = ["", ":07", ":07.25Z", ":59+01:00", "Z", "1", ":61"]
    cells = [start + draw.choice(ends) for _ in range(300) for start in [draw.choice([*minutes, "\0" * 16])] * 3]
    together = read_times(Text.of(cells), Layout()).start.tolist()
    assert together == list(map(time_of, cells))
    for cell, time_ms in zip(cells, together, strict=True):
        if cell[:16] in minutes[:3] and cell[16:] in ends[:5]:
            moment = datetime.fromisoformat(cell)
            assert time_ms == moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * 1000
