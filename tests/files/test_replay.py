import csv
import gc
import io
import json
import os
import random
import subprocess
import sys
import tracemalloc
from pathlib import Path
from unittest.mock import Mock

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from lagwise import Experiment
from lagwise.pipeline.model.clock import format_time
from support.reference import DAY, HOUR, START, counts_of, messy_log, reference_counts

CASES = sorted((Path(__file__).parent / "cases").iterdir())
CHECKOUT = Experiment(name="checkout", arms=["a", "b"], update_every="1h", censor_after="1d")
NO_ARMS = '[[experiment]]\nname = "checkout"\nupdate_every = "1h"\ncensor_after = "1d"\n'
ONE = "unit,arm,time\nu,a,2026-03-01 10:00\n"


def written(events, form):
    rows = [{"experiment": None, "value": 1.0} | event | {"unit": str(event["unit"])} for event in events]
    if form == "jsonl":
        return "".join(json.dumps(event) + "\n" for event in events)
    if form == "parquet":
        pq.write_table(pa.Table.from_pylist(rows), file := io.BytesIO(), row_group_size=50)
    else:
        writer = csv.DictWriter(file := io.StringIO(), rows[0])
        writer.writeheader()
        writer.writerows(row | {"time": format_time(row["time"])} for row in rows)
    return file.getvalue()


def part_like(whole, model):
    return {key: part_like(whole[key], part) for key, part in model.items()} if isinstance(model, dict) else whole


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr("lagwise.pipeline.files.streams.PIECE_BYTES", 500)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_each_case_gives_its_expected_result(replay, case):
    files = [*case.glob("events.*")] * 2 or [*case.glob("allocations.*"), *case.glob("responses.*")]
    aliases = ["--aliases", str(files[0])] * ("[fields.aliases]" in (case / "experiments.toml").read_text())
    run = replay(*files, *aliases, config=case / "experiments.toml")
    expected = json.loads((case / "expected.json").read_text())
    assert part_like(run.report, expected) == expected


@pytest.mark.parametrize("form", ["csv", "jsonl", "parquet"])
@pytest.mark.parametrize("until", [None, START + DAY])
def test_every_format_gives_the_reference_counts_with_arms_left_out(replay, small_pieces, form, until):
    logs = messy_log([CHECKOUT], seed=2)
    options = ["--until", format_time(until)] if until else []
    run = replay(*(written(log, form) for log in logs), *options, "--outcomes", "out.parquet", config=NO_ARMS)
    end = until or (max(event["time"] for log in logs for event in log) // HOUR + 1) * HOUR
    kept = [[event for event in log if event["time"] < end] for log in logs]
    expected = reference_counts(CHECKOUT, *kept, as_of=end)
    assert (counts_of(run.part), run.part["as_of"]) == (expected, format_time(end))
    assert (run.report["ignored"], run.report["rejected"]) == (sum(map(len, logs)) - sum(map(len, kept)), 0)

    outcomes = pq.read_table("out.parquet").to_pylist()
    assert len({row["unit"] for row in outcomes}) == len(outcomes)
    for arm, counts in expected["arms"].items():
        statuses = [row["status"] for row in outcomes if row["arm"] == arm]
        assert [len(statuses), statuses.count("joined"), statuses.count("pending")] == list(counts.values())


def test_outcomes_hold_what_off_policy_evaluation_needs(replay):
    first = {
        "unit": "u",
        "arm": "b",
        "time": START,
        "propensity": 0.25,
        "update": 3,
        "holdout": True,
        "context": [1, 2],
    }
    allocations = [first, first, first | {"time": START + 1}, {"unit": 7, "arm": "a", "time": START, "context": [3, 4]}]
    responses = [{"unit": "u", "time": START + 9, "value": -2.5}, {"unit": "u", "time": START + 200 * DAY}]
    replay(written(allocations, "jsonl"), written(responses, "jsonl"), "--outcomes", "o.parquet", more="features = 2")
    rows = [
        [round(cell.timestamp() * 1000) if hasattr(cell, "timestamp") else cell for cell in row.values()]
        for row in pq.read_table("o.parquet").to_pylist()
    ]
    assert rows == [
        ["checkout", "u", "b", START, 0.25, 3, True, [1, 2], START + 9, -2.5, "joined"],
        ["checkout", "7", "a", START, None, None, False, [3, 4], None, None, "censored"],
    ]


@pytest.mark.parametrize("countries", [("", "DE"), ("DE", "")])
def test_outcomes_give_the_segment_that_the_report_does(replay, countries):
    allocations = "unit,arm,time,country\n" + "".join(f"u,a,2026-03-01 10:00,{country}\n" for country in countries)
    run = replay(allocations, "", "--outcomes", "o.parquet", more='segments = ["country"]')
    assert pq.read_table("o.parquet")["segments.country"].to_pylist() == list(run.part["segments"]["country"]) == ["DE"]


def test_each_experiment_runs_to_the_end_of_its_own_window(replay):
    daily = NO_ARMS.replace("checkout", "daily").replace('"1h"', '"1d"')
    run = replay("experiment,unit,arm,time\ncheckout,u,a,2026-03-01 10:30", "", "--history", "h.csv", more=daily)
    ends = [part["as_of"] for part in run.report["experiments"].values()]
    assert ends == ["2026-03-01T11:00:00Z", "2026-03-02T00:00:00Z"]
    assert max(row["as_of"] for row in csv.DictReader(Path("h.csv").read_text().splitlines())) < "2026-03-01 12"


def test_no_events_and_no_arms(replay):
    run = replay("", "", "--outcomes", "o.csv", "--html", "page.html", config=NO_ARMS)
    assert (run.part["arms"], run.notes) == ({}, ["allocations: it holds no events", "responses: it holds no events"])


def test_one_file_may_hold_both_kinds(replay):
    Path("log").write_text("type,unit,arm,time\npaid,u,,1772359300\nseen,u,a,1772359200\nleft,u,,1772359400\n")
    seen, paid = '[fields.allocations]\nwhere.type = "seen"\n', '[fields.responses]\nwhere.type = "paid"\n'
    run = replay(Path("log"), Path("log"), more=seen + paid)
    assert (run.counted, run.joined, run.report["ignored"], run.report["rejected"]) == (1, 1, 1, 0)
    assert "Tell them apart with `where`" in replay(Path("log"), Path("log")).error


def test_one_row_may_hold_a_unit_and_its_response(replay):
    Path("log").write_text(
        "unit,arm,time,paid_at\nu,a,2026-03-01,2026-03-01 9:00\nv,a,2026-03-01,\nw,b,2026-03-01,NULL\n"
    )
    run = replay(Path("log"), Path("log"), more='[fields.responses]\ntime = "paid_at"')
    assert (run.counted, run.joined, run.report["rejected"]) == (3, 1, 0)


def test_a_folder_is_one_log(replay):
    Path("parts").mkdir()
    Path("parts/_SUCCESS").touch()
    Path("parts/1.csv").write_text("unit,arm,time\nu,a,03/04/2026\n")
    Path("parts/2.csv").write_text("time,arm,unit\n13/04/2026,a,v\n")
    run = replay(Path("parts"), "unit,time\nu,2026-04-03 12:00")
    assert (run.counted, run.joined) == (2, 1)


def test_the_whole_file_settles_the_order_of_day_and_month(replay, small_pieces):
    early = "unit,arm,time\n" + "".join(f"u{number},a,03/04/2026 10:00\n" for number in range(99))
    response = "unit,time\nu0,2026-04-03 11:00\n"
    assert replay(early + "v,a,13/04/2026\n", response).joined == 1
    assert replay(early + "v,a,04/13/2026\n", response).late == 1
    assert replay(early, response, more='[fields.allocations]\ntime_format = "%d/%m/%Y"').joined == 1
    assert (
        "'03/04/2026 10:00' (allocations, line 2). Under [fields.allocations], set time_format" in replay(early).error
    )
    assert (
        "line 101) and '04/13/2026' (allocations, line 102)" in replay(early + "v,a,13/04/2026\nw,a,04/13/2026").error
    )


@pytest.mark.parametrize(("values", "first"), [("1.234 2,5", 1234), ("1.234 2.5", 1.234), ("1,234 2,50", 1.234)])
def test_the_whole_file_settles_the_decimal_mark(replay, values, first):
    responses = "unit;time;value\n" + "".join(
        f"u;2026-03-01 1{at}:00;{cell}\n" for at, cell in enumerate(values.split())
    )
    assert replay(ONE, responses, "--outcomes", "o.parquet").notes == []
    assert pq.read_table("o.parquet")["value"].to_pylist() == [first]


def test_rejected_events_are_shown_within_a_bound_and_all_listed(replay):
    rows = [f"u{number},{'c' if number % 3 == 0 else 'a'},2026-03-01\n" for number in range(300)]
    run = replay("unit,arm,time\n" + "".join(rows), "unit,time\nu1,2026-03-01", "--rejected", "list")
    listed = [f"allocations:{line}: rejected: arm 'c' is not among its experiment's arms" for line in range(2, 302, 3)]
    assert Path("list").read_text().splitlines() == listed
    assert run.notes == [*listed[:50], "allocations: 50 more are rejected; --rejected FILE lists them all"]


def test_a_mostly_rejected_file_is_an_error_even_among_ignored_events(replay):
    assert "2 of its 3 events are rejected" in replay(ONE + "v,a,soon\n" * 2).error
    rows = "checkout,u,A,2026-03-01\n" * 20 + "other,u,a,2026-03-01\n" * 100
    assert "The first is on line 2: arm 'A'" in replay("experiment,unit,arm,time\n" + rows).error


def test_memory_follows_the_units_and_not_the_file(replay, monkeypatch):
    monkeypatch.setattr("lagwise.pipeline.files.streams.PIECE_BYTES", 1 << 17)
    rows = "".join(f"user-{number},a,2026-03-01T10:00:00Z\n" for number in range(1000))
    Path("log").write_text("unit,arm,time\n" + rows * 1000)
    replay(ONE)  # loads the kernels
    gc.disable()  # a batch must not wait for the collector
    tracemalloc.start()
    try:
        assert replay(Path("log")).counted == 1000
        assert tracemalloc.get_traced_memory()[1] < Path("log").stat().st_size / 2
    finally:
        tracemalloc.stop()
        gc.enable()


def test_mistakes_get_a_message(replay):
    assert "No such file" in replay(Path("nowhere")).error
    assert "cannot read the time 'soon'" in replay(ONE, "", "--until", "soon").error
    assert "before 2000" in replay(ONE, "", "--until", "20260301").error
    assert "would spoil an input" in replay(ONE, "", "--rejected", "allocations").error
    assert Path("allocations").read_text() == ONE
    assert "no [[experiment]]" in replay(ONE, config="").error
    arms = "unit,arm,time\n" + "".join(f"u,{number},2026-03-01\n" for number in range(1001))
    assert "more than 1000 arms" in replay(arms, config=NO_ARMS).error


@pytest.mark.parametrize("seed", range(int(os.environ.get("LAGWISE_FUZZ_ROUNDS", 6))))
def test_a_damaged_file_gives_a_report_or_a_message(replay, small_pieces, seed):
    draw = random.Random(seed)
    sound = written(messy_log([CHECKOUT], seed, units=30)[0], ["csv", "jsonl", "parquet"][seed % 3])
    for _ in range(5):
        content = bytearray(sound.encode() if isinstance(sound, str) else sound)
        if seed % 3 < 2 and draw.random() < 0.4:
            content = bytearray(pa.compress(content, draw.choice(["gzip", "zstd", "lz4"]), asbytes=True))
        for _ in range(draw.choice([1, 2, 20])):
            at = draw.randrange(len(content))
            content[at : at + 1] = draw.choices(b'",;\n\r\0\xff\xc3{} 19', k=draw.choice([1, 1, 1, 0, 3]))
        run = replay(bytes(content), "", "--outcomes", "o.csv", config=NO_ARMS)
        if run.error:
            assert run.error.startswith("lagwise: allocations: ")
        else:
            assert (
                pa.csv.read_csv("o.csv", parse_options=pa.csv.ParseOptions(newlines_in_values=True)).num_rows
                == run.counted
            )


def test_a_pipe_is_read_and_a_terminal_sees_progress(tmp_path):
    (tmp_path / "config").write_text(NO_ARMS)
    (tmp_path / "[b]old").write_text("unit,time\nu,2026-03-01 11:00\n")
    screen, terminal = os.openpty()
    command = [Path(sys.executable).with_name("lagwise"), "replay", "config", "--json"]
    command += ["--allocations", "/dev/stdin", "--responses", "[b]old"]
    options = {"cwd": tmp_path, "env": os.environ | {"TERM": "xterm"}, "stdout": subprocess.PIPE, "stderr": terminal}
    done = subprocess.run(command, input=ONE.encode(), check=True, **options)
    assert json.loads(done.stdout)["experiments"]["checkout"]["arms"]["a"]["responses"] == 1
    assert b"Starting" in os.read(screen, 1000)
    os.close(screen)
    os.close(terminal)


@pytest.mark.parametrize(
    ("written", "slip", "complaint"),
    [
        ("[[experiment]]", "[experiment]", "write [[experiment]], with two pairs of brackets"),
        ("censor_after", "censor_afer", "unknown key `censor_afer` at `experiment[0]`"),
        ("censor_after", "remember", "missing key `censor_after` at `experiment[0]`"),
        ('"1h"', "3600", "expected text in quotes, got `int` at `experiment[0].update_every`"),
    ],
)
def test_a_slip_in_the_configuration_is_told_in_its_own_words(replay, written, slip, complaint):
    assert replay(ONE, config=NO_ARMS.replace(written, slip)).error == f"lagwise: config: {complaint}"


@pytest.mark.parametrize(("raised", "error"), [(KeyboardInterrupt, 130), (OSError("no room"), "lagwise: no room")])
def test_what_stops_a_command_while_it_is_imported_gives_no_traceback(replay, monkeypatch, raised, error):
    monkeypatch.setattr("lagwise.cli.main.import_module", Mock(side_effect=raised))
    assert replay("unit,arm,time\n").error == error
    assert gc.isenabled()
