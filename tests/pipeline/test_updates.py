import json
import math
import random

import msgspec
import numpy as np
import pytest

from lagwise import Engine, Experiment, LagwiseError
from support.reference import DAY, HOUR, MINUTE, START, messy_log
from support.restarting import restart

RATES = {"a": 0.05, "b": 0.15, "c": 0.1, "d": 0.1}


def checkout(**settings):
    return Experiment(
        **{"name": "checkout", "arms": ["a", "b", "c"], "update_every": "1h", "censor_after": "2h"} | settings
    )


class Shop:
    """Follows the published weights, a window at a time. Responses come ten minutes after their allocations."""

    def __init__(self, experiment, seed=0):
        self.history = []
        self.engine = Engine([experiment], on_posterior=self.history.append)
        self.random, self.hour = np.random.default_rng(seed), 0

    @property
    def posterior(self):
        return self.engine.posteriors["checkout"]

    @property
    def weights(self):
        return {name: arm.weight for name, arm in self.posterior.arms.items()}

    def run(self, hours, units=1000, leak=0.0, posterior=None):
        """`leak` of arm a's allocations are never logged."""
        for _ in range(hours):
            chooser = posterior or self.posterior
            names, weights = list(chooser.arms), np.array([arm.weight for arm in chooser.arms.values()])
            share = chooser.holdout.share if chooser.holdout else 0
            holdout = self.random.random(units) < share
            bandit = self.random.choice(names, units, p=(weights - share / len(names)) / (1 - share))
            arms, time = np.where(holdout, self.random.choice(names, units), bandit).tolist(), START + self.hour * HOUR
            rows = [
                {"unit": self.hour * units + at, "arm": arm, "time": time, "update": chooser.update, "holdout": held}
                for at, (arm, held) in enumerate(zip(arms, holdout.tolist(), strict=True))
                if arm != "a" or self.random.random() >= leak
            ]
            buyers = [row["unit"] for row in rows if self.random.random() < RATES[row["arm"]]]
            self.engine.add_allocations(rows)
            self.engine.add_responses([{"unit": unit, "time": time + 10 * MINUTE} for unit in buyers])
            self.hour += 1
            self.engine.advance(START + self.hour * HOUR)
        return self


def test_each_window_is_one_update_and_so_is_an_empty_stretch():
    # hour     0  1  2  3  4  5  ...  100
    # events   x  x  .  .  x  .  ...
    # update     1  2     3  4         5
    history = []
    engine = Engine([checkout()], on_posterior=history.append)
    engine.add_allocations([{"unit": hour, "arm": "a", "time": START + hour * HOUR} for hour in (0, 1, 4)])
    engine.advance(START + 100 * HOUR + MINUTE)
    engine.advance(START + 50 * HOUR)
    assert [(one.update, one.as_of[8:13], one.arms["a"].allocations, one.arms["a"].pending) for one in history[1:]] == [
        (1, "01T11", 1, 1),
        (2, "01T12", 2, 2),
        (3, "01T14", 2, 0),
        (4, "01T15", 3, 1),
        (5, "05T14", 3, 0),
    ]
    assert [arm.weight for arm in history[0].arms.values()] == pytest.approx([1 / 3] * 3)


@pytest.mark.parametrize(
    ("settings", "units"),
    [({}, 0), ({"arms": list("abcdefghijkl")}, 0), ({"max_step": 0.004}, 0), ({"measure": "sum"}, 0), ({}, 9000)],
)
def test_a_backlog_ends_the_same_whether_or_not_its_updates_are_heard(settings, units):
    """Arm b leads, but only for the first `units` if that is given, so that advice is given and withdrawn."""
    experiment, rng = checkout(censor_after="20h", **settings), np.random.default_rng(0)
    unit = np.arange(30_000)
    arm, time = rng.choice(experiment.arms, len(unit)), START + unit * 12_000
    buyer = unit[rng.random(len(unit)) < np.where(arm == "b", np.where(unit < (units or np.inf), 0.2, 0.04), 0.1)]
    delay, value = rng.integers(15 * HOUR, size=len(buyer)), rng.integers(1, 50, len(buyer))
    ends = []
    for listener in (None, [].append):
        engine = Engine([experiment], on_posterior=listener)
        engine.add_allocations({"unit": unit, "arm": arm, "time": time})
        engine.add_responses({"unit": buyer, "time": time[buyer] + delay, "value": value})
        engine.advance(START + 101 * HOUR)
        ends.append(engine.posterior("checkout"))
    unheard, heard = ends
    assert ("withdrawn" in heard.decision.reasons[0]) == bool(units)
    assert (unheard.decision, unheard.checks, unheard.update) == (heard.decision, heard.checks, heard.update)
    for ours, theirs in zip(unheard.arms.values(), heard.arms.values(), strict=True):
        assert (ours.weight, ours.mean, ours.sd) == pytest.approx((theirs.weight, theirs.mean, theirs.sd), abs=1e-6)


def test_a_backlogs_lifts_by_segment_are_the_same_whether_or_not_its_updates_are_heard():
    """Units are so few that strata are pooled, and the split changes."""
    rng, unit, arms = np.random.default_rng(0), np.arange(5000), list("abcdef")
    arm = np.where((unit < 1000) & (rng.random(len(unit)) < 0.8), "a", rng.choice(arms, len(unit)))
    time, buyer, lifts = START + unit * 240_000, unit[rng.random(len(unit)) < 0.2], []
    for listener in (None, [].append):
        engine = Engine([checkout(arms=arms, censor_after="170h", segments=["side"])], on_posterior=listener)
        engine.add_allocations({"unit": unit, "arm": arm, "time": time, "side": unit % 2})
        engine.add_responses({"unit": buyer, "time": time[buyer] + buyer % 49 * HOUR})
        engine.advance(START + 336 * HOUR)
        sides = engine.posterior("checkout").segments["side"].values()
        lifts.append([arm.lift.estimate for side in sides for arm in side.arms.values() if arm.lift])
    assert len(lifts[0]) == 10
    assert lifts[0] == pytest.approx(lifts[1], abs=1e-9)


def test_a_stray_time_from_years_ago_costs_two_updates():
    engine = Engine([checkout(update_every="1s")])
    engine.add_allocations(
        [{"unit": unit, "arm": "a", "time": time} for unit, time in enumerate(["2001-01-01", START])]
    )
    engine.advance(START + 1000)
    assert engine.posteriors["checkout"].update == 3


@pytest.mark.parametrize("settings", [{}, {"estimator": "dseb", "memory": 5}, {"policy": "exp3"}])
def test_an_updater_restored_at_every_window_gives_the_same_posteriors(settings):
    experiment = checkout(**settings)
    allocations, responses = messy_log([experiment], seed=5, span_ms=DAY)
    histories = []
    for restore in (False, True):
        histories.append([])
        engine = Engine([experiment], on_posterior=histories[-1].append)
        for hour in range(26):
            engine.add_allocations(allocations[hour::26])
            engine.add_responses(responses[hour::26])
            engine.advance(START + hour * HOUR)
            if restore:
                restart(engine)
    assert histories[0] == histories[1]


@pytest.mark.parametrize("seed", range(10))
def test_no_order_of_events_advances_and_changes_upsets_the_report(seed):
    draw = random.Random(seed)
    methods = [
        {},
        {"memory": 2},
        {"estimator": "veb", "memory": 1},
        {"estimator": "useb"},
        {"policy": "ucb"},
        {"features": 2},
    ]
    window, censor = draw.choice([("10ms", "30d"), ("500ms", "3s"), ("1h", "1ms"), ("7d", "90m"), ("1h", "1d")])
    experiment = checkout(
        arms=list("abc"[: draw.randint(1, 3)]), update_every=window, censor_after=censor, **draw.choice(methods)
    )
    allocations, responses = messy_log(
        [experiment], seed, units=40, step_ms=experiment.window_ms // 5, span_ms=20 * experiment.window_ms
    )
    engine = Engine([experiment])
    for _ in range(25):
        stray = draw.choice([{}, {}, {}, {"time": START - draw.randrange(9000 * DAY)}])
        engine.add_allocations(
            [event | stray | {"context": [1, draw.random()]} for event in draw.sample(allocations, 4)]
        )
        engine.add_responses([event | stray for event in draw.sample(responses, 4)])
        engine.advance(START + draw.randrange(-2, 30) * experiment.window_ms)
        if draw.random() < 0.15:
            arms = [*experiment.arms, f"arm {len(experiment.arms)}"]
            engine.apply(experiment := msgspec.structs.replace(experiment, arms=arms, retired=[draw.choice(arms)]))
        part = json.loads(json.dumps(engine.report(), allow_nan=False))["experiments"]["checkout"]
        assert sum(arm["weight"] for arm in part["arms"].values()) == pytest.approx(1)
        for arm in part["arms"].values():
            assert arm["weight"] == 0 if arm["retired"] else arm["weight"] >= experiment.least_weight - 1e-12
            assert 0 <= arm["pending"] <= arm["allocations"] - arm["responses"]


def test_the_posteriors_that_a_worker_keeps_are_never_stale():
    draw, experiments = random.Random(0), [checkout(segments=["side"]), checkout(name="other", measure="sum")]
    allocations, responses = messy_log(experiments, 0, units=200)
    engine = Engine(experiments)
    changes = [
        lambda: engine.add_allocations(draw.sample(allocations, 2)),
        lambda: engine.add_responses(draw.sample(responses, 2)),
        lambda: engine.add_responses([{"unit": "stranger", "time": START, "goal": draw.choice([None, "unknown"])}]),
        lambda: engine.advance(START + step // 8 * HOUR),
        lambda: engine.ship("other", draw.choice("ab")),
    ]
    for step in range(100):  # noqa: B007
        draw.choice(changes)()
        engine._settle()
        assert engine._totals.posteriors == list(engine.posteriors.values())


def test_the_spread_of_propensities_in_a_replayed_log_is_seen_across_its_updates():
    unit = np.arange(60_000)
    group = unit % 2
    first = np.random.default_rng(0).random(len(unit)) < np.where(group, 0.8, 0.2)
    engine = Engine([checkout(arms=["a", "b"])])
    engine.add_allocations(
        {"unit": unit, "arm": np.where(first, "a", "b"), "time": START + unit * 6000, "update": 500 + group}
        | {"propensity": np.where(first == group, 0.8, 0.2)}
    )
    engine.advance(START + 101 * HOUR)
    assert "different propensities" in engine.posterior("checkout").decision.reasons[0]


def test_pausing_freezes_the_weights_while_counting_goes_on():
    shop = Shop(checkout(budget=0)).run(1)
    frozen = shop.weights
    shop.engine.pause("checkout")
    shop.run(6)
    assert (shop.weights, shop.posterior.state, shop.posterior.events.allocations.counted) == (frozen, "paused", 7000)
    shop.engine.resume("checkout")
    assert shop.run(1).weights["b"] > frozen["b"]
    assert [one.update for one in shop.history] == list(range(11))


def test_pinned_and_retired_arms_leave_the_rest_to_the_bandit_above_its_floor():
    shop = Shop(checkout(arms=list("abcd"), floor=0.05)).run(30)
    shop.engine.apply(checkout(arms=list("abcd"), floor=0.05, pinned={"c": 0.5}, retired=["d"]))
    assert shop.run(5).weights == pytest.approx({"a": 0.05, "b": 0.45, "c": 0.5, "d": 0}, abs=0.01)
    assert shop.weights["a"] >= 0.05 - 1e-12


def test_an_added_arm_gets_a_fair_start():
    shop = Shop(checkout()).run(20)
    shop.engine.apply(checkout(arms=list("dabc")))
    assert shop.weights["d"] >= 0.2
    assert shop.run(1).posterior.arms["d"].allocations == pytest.approx(250, rel=0.2)


def test_a_warm_up_splits_evenly():
    shop = Shop(checkout(warm_up="3h")).run(4)
    assert [one.state for one in shop.history] == ["warming_up"] * 3 + ["running"] * 2
    assert [one.arms["b"].weight == pytest.approx(1 / 3) for one in shop.history] == [True] * 3 + [False] * 2


def test_the_holdout_measures_what_the_bandit_gained():
    shop = Shop(checkout(holdout=0.2)).run(60)
    holdout = shop.posterior.holdout
    assert holdout.allocations == pytest.approx(0.2 * 58_000, rel=0.05)
    assert holdout.gain == pytest.approx(0.15 - 0.1, abs=0.012)
    assert holdout.gain_sd == pytest.approx(math.sqrt(0.1 * 0.9 / 11_600 + 0.15 * 0.85 / 46_400), rel=0.1)
    assert shop.posterior.sample_ratio_p > 0.01


def test_under_a_policy_the_holdout_compares_rewards():
    engine = Engine([checkout(policy="ucb", holdout=0.5, outcomes="all")])
    engine.add_allocations([{"unit": unit, "arm": "a", "time": START, "holdout": unit < 2} for unit in range(4)])
    engine.add_responses([{"unit": unit, "time": START, "value": value} for unit, value in enumerate([1, 0, 7, 4])])
    engine.advance(START + DAY)
    assert engine.posteriors["checkout"].holdout.gain == 5.5 - 0.5


def test_shipping_the_winner_gives_it_all_traffic_and_keeps_the_result():
    shop = Shop(checkout(floor=0.1)).run(40)
    assert shop.posterior.winner == "b"
    shop.engine.stop("checkout", ship="b")
    shop.run(2)
    assert (shop.weights, shop.posterior.winner) == ({"a": 0, "b": 1, "c": 0}, "b")
    assert (shop.posterior.events.allocations.counted, shop.engine.join.units) == (40_000, 0)


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"censor_after": "3h"}, "censor_after cannot change"),
        ({"goal": "buy"}, "goal cannot"),
        ({"arms": ["a", "b"]}, "'c' has counts"),
    ],
)
def test_a_change_that_would_make_the_counts_wrong_is_refused(change, complaint):
    shop = Shop(checkout()).run(1)
    with pytest.raises(LagwiseError, match=complaint):
        shop.engine.apply(checkout(**change))
    assert shop.run(1).posterior.events.allocations.counted == 2000


def test_the_sample_ratio_is_judged_by_the_weights_that_chose_each_allocation():
    shop = Shop(checkout(floor=0)).run(30)
    shop.run(5, posterior=shop.history[1])  # a caller that was cut off goes on with old weights
    assert min(one.sample_ratio_p for one in shop.history[1:]) > 0.01
    assert Shop(checkout(floor=0.2)).run(10, leak=0.2).posterior.sample_ratio_p < 1e-6


def test_a_posterior_says_why_there_is_no_verdict_yet():
    shop = Shop(checkout()).run(1)
    assert "censoring has ended" in shop.posterior.no_verdict
    assert shop.posterior.verdict_from == "2026-03-01T13:00:00Z"
    shop.engine.advance(START + 9 * HOUR)
    assert "waits for a response" in shop.posterior.no_verdict
    shop.hour = 9
    assert shop.run(1).posterior.no_verdict is None


def test_the_decision_says_when_it_waits_only_because_responses_have_stopped():
    shop = Shop(checkout()).run(4, units=100)
    assert not any("No response has come" in reason for reason in shop.posterior.decision.reasons)
    shop.engine.advance(START + 9 * HOUR)
    # The last response came in hour 3, so the two-hour censoring is known to have ended only for hours 0 and 1.
    assert "since 2026-03-01 13:10 UTC. The last 200 units are not judged" in shop.posterior.decision.reasons[-1]
    shop.engine.stop("checkout")  # it now ignores responses, so none is awaited
    assert not any("No response has come" in reason for reason in shop.posterior.decision.reasons)
