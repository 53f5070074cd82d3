"""A backlog is read in many rounds, which are gathered and shipped together."""

import asyncio
import json
import time
from types import SimpleNamespace

import pytest

from lagwise import Experiment
from lagwise.pipeline.logs.log import Partition
from lagwise.pipeline.logs.memory import MemoryLog
from lagwise.pipeline.runtime.shuffle import Shuffler
from support.reference import START
from support.site import SHARDS, CrashError, Site

PLAIN = Experiment(name="plain", arms=["a", "b"], update_every="1h", censor_after="1d")


@pytest.fixture(autouse=True)
def _small_rounds(monkeypatch):
    monkeypatch.setattr("lagwise.pipeline.runtime.fetching._ROUND_BYTES", 500)
    monkeypatch.setattr("lagwise.pipeline.runtime.ingest._COMMIT_S", 0)


async def fill(site, units, times=1):
    await site.apply([PLAIN])
    for first in [*range(0, units, 21)] * times:  # a write at a time, since a fetch gives whole batches
        await site.send("allocations", [{"unit": first + at, "arm": "a", "time": START} for at in range(21)])


def tallies(found):
    return [found["plain"]["events"]["allocations"][name] for name in ("counted", "duplicate")]


def before_each_round(monkeypatch, step):
    take, rounds = Shuffler.take, []

    def taking(self, fetched):
        rounds.append(fetched)
        step(len(rounds))
        return take(self, fetched)

    monkeypatch.setattr(Shuffler, "take", taking)
    return rounds


async def test_what_is_gathered_and_not_shipped_is_read_again_after_a_crash(site, monkeypatch):
    def crash(round):
        if round == 8:
            raise CrashError

    await fill(site, 420)
    before_each_round(monkeypatch, crash)
    worker = site.start()
    await site.expect(tallies, [420, 0])
    assert worker.crashes == 1


async def test_a_partition_that_is_lost_and_regained_before_a_shipment_counts_once(site, monkeypatch):
    def deal(round):
        worker.pipeline._ownership.shards = frozenset([0] if round % 7 == 6 and round < 20 else range(SHARDS))

    await fill(site, 420)
    rounds = before_each_round(monkeypatch, deal)
    worker = site.start()
    await site.expect(tallies, [420, 0])
    assert len(rounds) > 20


async def test_positions_move_in_a_backlog_that_fills_a_message_in_every_round(monkeypatch):
    rounds = before_each_round(monkeypatch, lambda _: None)
    clock = SimpleNamespace(monotonic=lambda: time.monotonic() + 0.3 * len(rounds))
    monkeypatch.setattr("lagwise.pipeline.runtime.ingest.time", clock)
    monkeypatch.setattr("lagwise.pipeline.runtime.shuffle._ENOUGH_BYTES", 0)
    async with Site(MemoryLog()) as site:
        await fill(site, 840)
        site.start()
        await site.expect(tallies, [840, 0])
        records = site.connection.read(Partition(site.topic("positions"), 0), None)
        positions = [json.loads(bytes(value)) async for _, value in records]
    read = {one["offset"] for one in positions if (one["topic"], one["partition"]) == (site.topic("allocations"), 0)}
    assert len(read) > 3


@pytest.mark.parametrize(("units", "times", "saved"), [(8400, 1, False), (840, 10, True)])
def test_a_shard_is_saved_only_if_that_shortens_a_restart(monkeypatch, units, times, saved):
    async def is_saved():
        async with Site(MemoryLog()) as site:
            await fill(site, units, times)
            site.start()
            await site.expect(tallies, [units, units * (times - 1)])
            await site.expect(lambda found: found["plain"]["update"] > 0, True)
            slots = [Partition(site.topic("checkpoints"), shard) for shard in range(SHARDS)]
            return any([(await site.connection.bounds(slot))[1] for slot in slots])

    for name, value in {
        "fetching._ROUND_BYTES": 1 << 20,
        "checkpoints._LEAST_WORK": 10_000,
        "checkpoints._MESSAGE_COST": 0,
    }.items():
        monkeypatch.setattr(f"lagwise.pipeline.runtime.{name}", value)
    assert asyncio.run(is_saved()) == saved
