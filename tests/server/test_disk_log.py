import asyncio
import resource
import shutil
import sqlite3
from contextlib import closing

import pytest

from lagwise import LagwiseError
from lagwise.pipeline.logs.disk import database
from lagwise.pipeline.logs.disk.log import DiskLog
from lagwise.pipeline.logs.log import MAX_FRAGMENT_BYTES, Partition, Topic

EVENTS = Partition("events", 0)


def on_disk(directory, topic, steps):
    async def run(log):
        connection = log.connect()
        await connection.create({EVENTS.topic: topic})
        return await steps(connection)

    with DiskLog(directory) as log:
        return asyncio.run(run(log))


async def held(connection):
    return [(offset, bytes(value)) async for offset, value in connection.read(EVENTS, None)]


def test_offsets_go_on_after_a_restart_though_every_record_was_deleted(tmp_path):
    async def first(connection):
        await connection.write({EVENTS: [(None, [b"a", b"b"]), (None, [b""])]})
        assert await held(connection) == [(0, b"ab"), (1, b"")]
        await connection.delete_before(EVENTS, 2)
        return dict(connection.ids)

    async def second(connection):
        assert await connection.bounds(EVENTS) == (2, 2)
        assert (await connection.fetch({EVENTS: 1}, 0, 100))[EVENTS].end == -1
        waiting = asyncio.create_task(connection.fetch({EVENTS: 2}, 600_000, 100))
        assert await connection.write({EVENTS: [(None, [b"c"])]}) == {EVENTS: 2}
        assert (await waiting)[EVENTS].values()[:2] == ([(2, b"c")], 3)
        return dict(connection.ids)

    assert on_disk(tmp_path, Topic(1), first) == on_disk(tmp_path, Topic(1), second)


def test_a_compacted_topic_keeps_each_key_once(tmp_path):
    async def steps(connection):
        await connection.write({EVENTS: [(key, [b"%d" % at]) for at, key in enumerate([b"x", b"y", b"x", b"x"])]})
        return await held(connection)

    assert on_disk(tmp_path, Topic(1, compacted=True), steps) == [(1, b"1"), (3, b"3")]


def test_the_file_stays_near_the_size_that_is_retained(tmp_path):
    async def steps(connection):
        for _ in range(200):
            await connection.write({EVENTS: [(None, [bytes(100_000)])]})
        return await connection.bounds(EVENTS)

    assert on_disk(tmp_path, Topic(1, retention_bytes=1_000_000), steps) == (190, 200)
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) < 2_000_000


def test_old_records_go_but_not_before_a_restarted_server_could_read_them(tmp_path, monkeypatch):
    async def steps(connection):
        await connection.write({EVENTS: [(None, [b"event"])]})
        return await connection.bounds(EVENTS)

    def at(now_ms):
        monkeypatch.setattr(database, "wall_clock_ms", lambda: now_ms)
        return on_disk(tmp_path, Topic(1, retention_ms=1000), steps)

    assert [at(0), at(5000)] == [(0, 1), (0, 2)]
    monkeypatch.setattr(database, "SWEEP_EVERY_S", -1)
    assert at(5500) == (1, 3)


def test_spooled_lines_come_before_a_later_write_in_records_that_any_log_takes(tmp_path):
    line = b"x" * (MAX_FRAGMENT_BYTES // 2 - 1) + b"\n"

    async def run(log):
        await (connection := log.connect()).create({EVENTS.topic: Topic(1)})
        assert all(log.spool(EVENTS.topic, line) for _ in range(3))
        assert await connection.write({EVENTS: [(None, [b"later"])]}) == {EVENTS: 2}
        assert await held(connection) == [(0, line * 2), (1, line), (2, b"later")]

        draining = asyncio.create_task(log.keep_draining())
        log.spool(EVENTS.topic, b"alone\n")
        assert (await connection.fetch({EVENTS: 3}, 600_000, 100))[EVENTS].values()[:2] == ([(3, b"alone\n")], 4)
        draining.cancel()

    with DiskLog(tmp_path) as log:
        asyncio.run(run(log))
    assert not list(tmp_path.glob("spool*/*"))


@pytest.mark.parametrize("tail", [b"", b"cut sho", b"\0\0\0rest of a line\n"])
@pytest.mark.parametrize("taken", [False, True])
def test_what_a_crash_left_in_the_spool_is_read_once(tmp_path, taken, tail):
    data, crashed = tmp_path / "data", tmp_path / "crashed"
    on_disk(data, Topic(1), held)
    with DiskLog(data) as log:
        assert [log.spool(EVENTS.topic, line) for line in (b"a\n", b"b\n")] == [True, True]
        shutil.copytree(data, crashed)
    if taken:  # the crash came between the commit and the file's removal
        shutil.copy(data / "lagwise.db", crashed)
    (file,) = crashed.glob("spool*/*")
    file.write_bytes(file.read_bytes() + tail)
    assert on_disk(crashed, Topic(1), held) == on_disk(data, Topic(1), held) == [(0, b"a\nb\n")]
    assert not file.exists()


def test_a_line_that_does_not_fit_on_the_disk_is_refused_and_spoils_no_other(tmp_path):
    on_disk(tmp_path, Topic(1), held)
    unlimited = resource.getrlimit(resource.RLIMIT_FSIZE)
    with DiskLog(tmp_path) as log:
        resource.setrlimit(resource.RLIMIT_FSIZE, (10, unlimited[1]))
        try:
            written = [log.spool(EVENTS.topic, line) for line in (b"first\n", b"second\n", b"third\n")]
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, unlimited)
    assert written == [True, False, True]
    assert on_disk(tmp_path, Topic(1), held) == [(0, b"first\n"), (1, b"third\n")]


def test_of_lines_that_come_together_only_those_said_to_be_spooled_are_read(tmp_path):
    on_disk(tmp_path, Topic(1), held)
    unlimited, long = resource.getrlimit(resource.RLIMIT_FSIZE), b"x" * (MAX_FRAGMENT_BYTES // 3) + b"\n"
    with DiskLog(tmp_path) as log:
        resource.setrlimit(resource.RLIMIT_FSIZE, (5, unlimited[1]))
        try:
            written = log.spool(EVENTS.topic, b"a\nb\nc\nd\n")
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, unlimited)
        assert [written, log.spool(EVENTS.topic, long * 4), log.spool(EVENTS.topic, b"e\nf\n")] == [2, 2, 2]
    assert on_disk(tmp_path, Topic(1), held) == [(0, b"a\nb\n"), (1, long * 2), (2, b"e\nf\n")]


def test_a_directory_that_cannot_be_used_is_refused_with_the_reason(tmp_path):
    def refusal(directory):
        with pytest.raises(LagwiseError) as raised, DiskLog(directory):
            pass
        return str(raised.value)

    with DiskLog(tmp_path):
        assert "another lagwise is using" in refusal(tmp_path)
    with closing(sqlite3.connect(tmp_path / "lagwise.db")) as sql:
        sql.execute("PRAGMA user_version = 99")
    assert "has format 99" in refusal(tmp_path)
    (tmp_path / "lagwise.db").write_text("something else " * 100)
    assert "not a database" in refusal(tmp_path)
    assert "cannot keep data in" in refusal(tmp_path / "lagwise.db")
