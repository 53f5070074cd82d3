"""Nothing that a producer does makes the pipeline grow without bound, stall, or forget too soon."""

import asyncio
import logging
import time

import msgspec
import numpy as np
import pytest
from msgspec.structs import replace

from lagwise import Engine, Experiment
from lagwise.pipeline.logs.log import Partition
from lagwise.pipeline.logs.memory import MemoryLog
from lagwise.pipeline.model.clock import wall_clock_ms
from lagwise.pipeline.model.events import ALLOCATIONS, Events
from lagwise.pipeline.runtime.pace import Pace
from lagwise.pipeline.runtime.publisher import Publisher
from support.reference import DAY, HOUR, START
from support.site import SHARDS, Site

BRISK = Experiment(name="e", arms=["a", "b"], update_every="200ms", censor_after="1h")


@pytest.fixture
def site():
    return Site(MemoryLog())


@pytest.fixture
def clock(monkeypatch):
    """Setting `clock["ahead_ms"]` moves the wall clock."""
    clock, real = {"ahead_ms": 0}, time.time_ns
    monkeypatch.setattr("time.time_ns", lambda: real() + clock["ahead_ms"] * 1_000_000)
    return clock


async def test_junk_is_tallied_exactly_and_little_of_it_is_kept(site):
    await site.apply([BRISK])
    await site.send("allocations", [b"\x01\xff" * 5000] * 300 + [b"\n".join([b"x"] * 100_000)])
    site.start()
    await site.expect(lambda found: found["e"]["dropped"]["rejected"], 100_300)
    kept = [len(value) async for _, value in site.connection.read(Partition(site.topic("rejected"), 0), None)]
    assert 1 << 20 < sum(kept) < 4 << 20


async def test_a_long_history_is_thinned_evenly_as_it_is_read(site, monkeypatch):
    monkeypatch.setattr("lagwise.pipeline.runtime.reading._MOST_HISTORY_BYTES", 200_000)
    await site.apply([BRISK])
    posterior = Engine([BRISK]).posterior("e")
    names = [("e", 5000), ("young", 10)]
    records = [
        (None, [msgspec.json.encode(replace(posterior, experiment=name, update=at))])
        for name, updates in names
        for at in range(updates)
    ]
    await site.connection.write({Partition(site.topic("history"), 0): records})
    updates = [one.update for one in await site.reader.history("e")]
    assert 50_000 < len(updates) * len(records[0][1][0]) < 200_000
    assert len(set(np.diff(updates))) == 1
    assert updates[-1] > 4800
    assert len(await site.reader.history("young")) == 10
    assert len(await site.reader.history("e", most=20)) <= 20


async def test_a_slow_clock_is_named_and_stalls_no_updates(site, caplog, monkeypatch):
    monkeypatch.setattr("lagwise.pipeline.runtime.pace._QUIET_AFTER_OLD_EVENTS_MS", 600)
    await site.apply([BRISK])
    worker, watermarks = site.start(), []

    async def produce():
        for unit in range(1 << 30):
            for partition, behind_ms in enumerate((0, 2 * DAY)):
                event = {"unit": f"{partition}/{unit}", "arm": "a", "time": wall_clock_ms() - behind_ms}
                await site.send("allocations", [event], partition)
            await asyncio.sleep(0.05)
            watermarks.append(worker.pipeline.vitals().watermark_ms)

    producing = asyncio.create_task(produce())
    await site.expect(lambda _: list(worker.pipeline.vitals().slow_clocks), [(site.topic("allocations"), 1)])
    named_ms = wall_clock_ms()
    await site.expect(lambda _: watermarks[-1] > named_ms + 500, True)
    producing.cancel()
    assert watermarks == sorted(watermarks)
    assert any(
        "allocations partition 1 are dated 2d ago" in one.message
        for one in caplog.records
        if one.levelno == logging.WARNING
    )


@pytest.mark.parametrize(
    ("gain_ms", "backlog", "waited_for"),
    [(HOUR, False, True), (100, True, True), (100, False, False), (0, False, False)],
)
def test_old_events_hold_windows_open_only_while_they_are_catching_up(gain_ms, backlog, waited_for):
    pace, allocations = Pace(), np.zeros(1, ALLOCATIONS)
    for step in range(100):
        now_ms, allocations["time"] = START + 100 * step, START - 30 * DAY + gain_ms * step
        pace.saw(Events.of(allocations=allocations), now_ms)
        pace.fetched(step, 1000 if backlog else step, now_ms)
    assert pace.watermark_ms(now_ms, HOUR) == (allocations["time"][0] if waited_for else now_ms - 250)


async def test_an_outage_makes_no_response_old_but_time_does(site, clock, monkeypatch):
    # day 0: two orders are read | day 1: the first one's allocation is written, behind others | day 100: it is read
    monkeypatch.setattr("lagwise.pipeline.runtime.fetching._ROUND_BYTES", 1000)
    now_ms = wall_clock_ms()
    await site.apply([replace(BRISK, update_every="1h")])
    await site.send("responses", [{"unit": unit, "time": now_ms} for unit in ("soon", "never")])
    site.start()
    await site.expect(lambda found: found["e"]["events"]["responses"]["unmatched"], 2)
    await site.kill()

    def view(found):
        return found["e"]["arms"]["a"]["allocations"], found["e"]["arms"]["a"]["responses"]

    clock["ahead_ms"] = DAY
    await site.send("allocations", [{"unit": unit, "arm": "a", "time": now_ms} for unit in [*range(50), "soon"]], 0)
    clock["ahead_ms"] = 100 * DAY
    worker = site.start()
    await site.expect(view, (51, 1))
    await site.expect(lambda _: worker.pipeline.vitals().watermark_ms > now_ms + 99 * DAY, True)
    await site.send("allocations", [{"unit": "never", "arm": "a", "time": now_ms}])
    await site.expect(view, (52, 1))


async def test_a_long_run_of_updates_is_published_as_it_goes_and_then_saved(site, monkeypatch):
    monkeypatch.setattr("lagwise.pipeline.runtime.updates._MOST_UNPUBLISHED", 10)
    monkeypatch.setattr("lagwise.pipeline.runtime.checkpoints._LEAST_WORK", 1 << 40)  # no log is that long,
    monkeypatch.setattr("lagwise.pipeline.runtime.updates._BYTES_A_SECOND", 1 << 60)  # so only time can make it due
    sizes, publish = [], Publisher.publish
    monkeypatch.setattr(Publisher, "publish", lambda self, some: sizes.append(len(some)) or publish(self, some))
    await site.apply([replace(BRISK, update_every="1h")])
    await site.send("allocations", [{"unit": hour, "arm": "a", "time": START + hour * HOUR} for hour in range(100)])
    site.start()
    await site.expect(lambda found: found["e"]["update"] >= 95, True)
    assert max(sizes) <= 10
    saved = site.log._records(Partition(site.topic("checkpoints"), SHARDS))
    await site.expect(lambda _: saved.end > 0, True)
