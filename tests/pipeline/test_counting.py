import random

import numpy as np
import pytest

from lagwise import Engine, Experiment
from lagwise.pipeline.window.lane import second_thread
from support.reference import DAY, HOUR, MINUTE, START, counts_of, messy_log, reference_counts
from support.restarting import restart

EXPERIMENTS = [
    Experiment(name="plain", arms=["b", "a", "c"], update_every="6h", censor_after="9h", estimator="mle"),
    Experiment(name="forgetful", arms=["x", "y"], update_every="1d", censor_after="2h", remember="5h", estimator="mle"),
    Experiment(name="aimed", arms=["a", "b"], update_every="12h", censor_after="1d", goal="buy", estimator="mle"),
]


def checkout(**settings):
    return Experiment(**{"name": "checkout", "arms": ["a", "b"], "update_every": "1h", "censor_after": "1d"} | settings)


def feed_in_random_batches(engine, allocations, responses, draw, between=lambda: None):
    queues = [(engine.add_allocations, list(allocations)), (engine.add_responses, list(responses))]
    while queues := [(add, queue) for add, queue in queues if queue]:
        (add, queue), size = draw.choice(queues), draw.choice([1, 3, 40, 400])
        add(queue[:size])
        del queue[:size]
        engine.dropped  # noqa: B018  (reading it makes the engine take what waits, as a batch of its own)
        between()


@pytest.mark.parametrize("seed", range(12))
def test_any_order_batching_or_checkpoint_gives_the_reference_counts(seed):
    draw, engine = random.Random(seed), Engine(EXPERIMENTS)
    allocations, responses = messy_log(EXPERIMENTS, seed, step_ms=draw.choice([1, MINUTE, HOUR]))

    def restore_from_a_checkpoint():
        if draw.random() < 0.2:
            restart(engine)

    feed_in_random_batches(engine, allocations, responses, draw, restore_from_a_checkpoint)
    as_of = (START // DAY + 2) * DAY
    engine.advance(as_of)
    for experiment in EXPERIMENTS:
        expected = reference_counts(experiment, allocations, responses, as_of)
        assert counts_of(engine.report()["experiments"][experiment.name]) == expected


def test_summing_on_a_second_thread_as_cells_come_gives_the_reference_counts(monkeypatch):
    monkeypatch.setattr("lagwise.pipeline.window.windows._MANY", 0)
    monkeypatch.setattr("lagwise.pipeline.window.windows._MOST_LOOSE", 300)
    engine, (allocations, responses) = Engine(EXPERIMENTS), messy_log(EXPERIMENTS, 3)
    with second_thread():
        feed_in_random_batches(engine, allocations, responses, random.Random(3))
    engine.advance(as_of := (START // DAY + 2) * DAY)
    for experiment in EXPERIMENTS:
        expected = reference_counts(experiment, allocations, responses, as_of)
        assert counts_of(engine.report()["experiments"][experiment.name]) == expected


def test_closed_windows_still_take_late_events():
    experiment, draw = EXPERIMENTS[0], random.Random(1)
    engine, (allocations, responses) = Engine([experiment]), messy_log([experiment], 1)
    clock = iter(range(START, START + 999 * DAY, 2 * HOUR))
    feed_in_random_batches(
        engine, allocations, responses, draw, lambda: engine.advance(min(next(clock), START + 38 * HOUR))
    )
    engine.advance(START + 38 * HOUR)
    expected = reference_counts(experiment, allocations, responses, START + 38 * HOUR)
    assert counts_of(engine.report()["experiments"]["plain"]) == expected


def test_forgetting_bounds_memory_and_changes_no_count():
    experiment = checkout(censor_after="1h", remember="2h", estimator="mle")
    engine, draw, allocations, responses, most = Engine([experiment]), random.Random(2), [], [], 0
    for hour in range(60):
        # Each event arrives up to `remember` late, and some units come back after they are forgotten.
        def times(hour=hour):
            return {"unit": draw.randrange(5000), "time": START + hour * HOUR - draw.randrange(2 * HOUR)}

        new = [times() | {"arm": draw.choice("ab")} for _ in range(600)], [times() for _ in range(300)]
        engine.add_allocations(new[0])
        engine.add_responses(new[1])
        engine.advance(START + hour * HOUR)
        allocations, responses, most = allocations + new[0], responses + new[1], max(most, engine.join.units)
    found, expected = (
        counts_of(engine.report()["experiments"]["checkout"]),
        reference_counts(experiment, allocations, responses, START + 59 * HOUR),
    )
    assert found["arms"] == expected["arms"]
    assert sum(found["events"].values()) == len(allocations) + len(responses)
    assert most < expected["events"]["counted"] / 5


def test_idleness_forgets_nothing():
    engine = Engine([checkout(censor_after="1h", remember="1h")])
    engine.add_allocations([{"unit": unit, "arm": "a", "time": START} for unit in range(5000)])
    engine.advance(START + 200 * DAY)
    engine.add_responses([{"unit": 7, "time": START + MINUTE}])
    arm = engine.report()["experiments"]["checkout"]["arms"]["a"]
    assert (arm["responses"], arm["pending"]) == (1, 0)


def test_one_busy_unit_arriving_backwards_is_counted_once():
    engine, times = Engine([checkout()]), START + np.arange(200_000)[::-1]
    engine.add_responses({"unit": np.zeros(len(times), int), "time": times})
    engine.add_allocations({"unit": np.zeros(len(times), int), "arm": ["a"] * len(times), "time": times})
    assert engine.report()["experiments"]["checkout"]["events"] == {
        "allocations": {"counted": 1, "duplicate": 199_999, "crossover": 0},
        "responses": {"joined": 1, "duplicate": 199_999, "late": 0, "unmatched": 0, "zero": 0},
    }


def test_a_stopped_experiment_frees_its_units_and_the_others_keep_theirs():
    experiments = EXPERIMENTS[0], EXPERIMENTS[2]
    engine, (allocations, responses) = Engine(experiments), messy_log(experiments, 3)
    engine.add_responses(responses[::2])
    engine.add_allocations(allocations)
    result = engine.report()["experiments"]["plain"]
    engine.stop("plain")
    engine.add_responses(responses[1::2])
    report, expected = engine.report()["experiments"], reference_counts(experiments[1], allocations, responses)
    assert counts_of(report["aimed"]) == expected
    assert engine.join.units == expected["events"]["counted"]
    assert counts_of(report["plain"]) == counts_of(result)


def test_anonymous_responses_count_for_the_arm_they_name():
    engine = Engine([checkout(feedback="anonymous")])
    engine.add_allocations([{"arm": arm, "time": START} for arm in "aaaabb"])
    engine.add_responses([{"arm": arm, "time": START + HOUR} for arm in "aabz"])
    engine.advance(START + 3 * DAY)
    report = engine.report()
    part = report["experiments"]["checkout"]
    assert [(arm["allocations"], arm["responses"]) for arm in part["arms"].values()] == [(4, 2), (2, 1)]
    assert (report["rejected"], part["estimator"], part["winner"]) == (1, "dseb", None)
    assert "no verdict" in part["no_verdict"]


def test_many_responses_that_wait_for_their_allocations_join_once_a_unit():
    engine, units = Engine([checkout()]), np.arange(20_000)
    engine.add_responses({"unit": units.repeat(20), "time": START + 1 + np.tile(np.arange(20), len(units))})
    engine.report()
    engine.add_allocations({"unit": units, "arm": ["a"] * len(units), "time": np.full(len(units), START)})
    tallies = engine.report()["experiments"]["checkout"]["events"]["responses"]
    assert (tallies["joined"], tallies["duplicate"]) == (20_000, 380_000)
