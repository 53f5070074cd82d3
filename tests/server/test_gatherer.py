import asyncio

from lagwise.server.gatherer import Gatherer


def test_a_crowd_is_kept_in_one_step_and_each_caller_learns_of_its_own_line():
    steps = []
    gatherer = Gatherer(lambda lines: steps.append(list(lines)) or 2)

    async def ask(line):
        return await gatherer.add(line), line in steps[-1]

    async def crowd():
        return await asyncio.gather(*map(ask, [b"a", b"b", b"c"]))

    assert asyncio.run(crowd()) == [(True, True), (True, True), (False, True)]
    assert steps == [[b"a", b"b", b"c"]]


def test_a_crowd_is_noticed_after_lone_callers_and_no_line_is_lost_or_moved():
    steps, lines = [], [b"%d" % number for number in range(200)]
    gatherer = Gatherer(lambda lines: steps.append(list(lines)) or len(lines))

    async def calls():
        alone = [await gatherer.add(line) for line in lines[:100]]
        return alone + await asyncio.gather(*map(gatherer.add, lines[100:]))

    assert asyncio.run(calls()) == [True] * 200
    assert [line for step in steps for line in step] == lines
    assert len(steps[-1]) > 50
