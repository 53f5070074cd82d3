"""Posteriors as Prometheus gauges. Labels come only from the settings, never from events, so segments have none."""

from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from math import sqrt
from typing import get_args, get_type_hints

import msgspec
from prometheus_client.core import Metric

from ..model.posterior import ArmReport, Check, Decision, MetricArm, Posterior
from ..model.registry import Change
from .exposition import Gauge

_ACTIONS = get_args(get_type_hints(Decision)["action"])
_STATUSES = get_args(get_type_hints(Check)["status"])
_BY_LIFT = {
    "lift": ("estimate", "The arm's mean over the control's, less 1."),
    "lift_low": ("low", "The lower end of the lift's 95% confidence sequence."),
    "lift_high": ("high", "The upper end of the lift's 95% confidence sequence."),
}
_BY_METRIC: dict[str, tuple[str, Callable[[MetricArm], float | None]]] = {
    "mean": ("The posterior mean of a unit's outcome.", lambda arm: arm.mean),
    "sd": ("The posterior standard deviation.", lambda arm: arm.sd),
    "responses": ("Units that have responded.", lambda arm: arm.responses),
    "outcomes": ("The sum of the units' outcomes so far.", lambda arm: arm.total),
}
_BY_ARM: dict[str, tuple[str, Callable[[ArmReport], float | None]]] = {
    "weight": ("The share of traffic to send to the arm.", lambda arm: arm.weight),
    "log10_sbf": ("The log10 of the sequential Bayes factor for the arm.", lambda arm: arm.log10_sbf),
    "posterior_mean": ("The posterior mean of a unit's outcome, or of its reward.", lambda arm: arm.mean),
    "posterior_sd": ("The posterior standard deviation.", lambda arm: arm.sd),
    "p_best": ("The posterior probability that the arm is the best.", lambda arm: arm.p_best),
    "beaten": ("1 if the verdict test has found the arm beaten.", lambda arm: arm.beaten),
    "arm_allocations": ("Counted allocations.", lambda arm: arm.allocations),
    "arm_responses": ("Joined responses.", lambda arm: arm.responses),
    "arm_outcomes": ("The sum of the units' outcomes so far.", lambda arm: arm.total),
    "arm_pending": ("Units that have not responded and still can.", lambda arm: arm.pending),
    "arm_late": ("Units whose first response came after the censoring window.", lambda arm: arm.late),
    "caught_ratio": (
        "The share of an active arm's responses that the censoring window catches.",
        lambda arm: None if arm.retired else arm.caught,
    ),
}
_BY_EXPERIMENT: dict[str, tuple[str, Callable[[Posterior], float | None]]] = {
    "update": ("The number of the latest update.", lambda one: one.update),
    "revision": ("The number of the latest change in the audit trail.", lambda one: one.revision),
    "as_of_timestamp_seconds": ("The end of the newest closed window.", lambda one: _seconds(one.as_of)),
    "window_seconds": ("The length of a window.", lambda one: one.update_every_ms / 1000),
    "censoring_window_seconds": ("The length of the censoring window.", lambda one: one.censor_after_ms / 1000),
    "log10_sbf_threshold": ("What a Bayes factor must pass.", lambda one: one.log10_threshold),
    "sample_ratio_p": ("The always-valid p-value of the sample-ratio check.", lambda one: one.sample_ratio_p),
    "decision_wait_seconds": (
        "About how long until there is a decision.",
        lambda one: one.decision.wait_ms and one.decision.wait_ms / 1000,
    ),
    "decision_provisional": (
        "1 while late responses could overturn the decision.",
        lambda one: one.decision.provisional,
    ),
    "recounted_ratio": ("How much of a recount is done.", lambda one: one.recounted),
    "shared_responses": ("Responses that counted for more than one unit.", lambda one: one.shared_responses),
    "verdict_from_timestamp_seconds": (
        "When the first window's censoring ends.",
        lambda one: _seconds(one.verdict_from),
    ),
}


def posterior_gauges(posteriors: Sequence[Posterior], changes: Sequence[Change]) -> Iterator[Metric]:
    live = [one for one in posteriors if one.state != "stopped"]
    yield from _state_gauges([one for one in posteriors if not one.archived], changes)
    for gauges in (_decision_gauges, _experiment_gauges, _arm_gauges, _metric_gauges, _holdout_gauges, _model_gauges):
        yield from gauges(live)


def _state_gauges(posteriors: Sequence[Posterior], changes: Sequence[Change]) -> Iterator[Metric]:
    """The only ones that a stopped experiment keeps."""
    yield Gauge(
        "experiment_info",
        "Each experiment's state.",
        ["experiment", "estimator", "state", "winner", "no_verdict"],
        (([one.experiment, one.estimator, one.state, one.winner or "", one.no_verdict or ""], 1) for one in posteriors),
    )
    yield Gauge(
        "decision_info",
        "What is advised, for which arm and by which metric, and what has been shipped.",
        ["experiment", "action", "arm", "shipped", "metric", "measure"],
        (
            (
                [
                    one.experiment,
                    one.decision.action,
                    one.decision.arm or "",
                    one.shipped or "",
                    one.metric,
                    one.measure,
                ],
                1,
            )
            for one in posteriors
        ),
    )
    latest = ((one, changes[one.revision - 1]) for one in posteriors if 0 < one.revision <= len(changes))
    yield Gauge(
        "change_timestamp_seconds",
        "When the experiment's latest change in the audit trail was made.",
        ["experiment", "revision", "action"],
        (([one.experiment, str(one.revision), change.action], change.time_ms / 1000) for one, change in latest),
    )


def _decision_gauges(live: Sequence[Posterior]) -> Iterator[Metric]:
    """Each state has a series of its own, so that a change of state breaks none."""
    actions = (([one.experiment, action], action == one.decision.action) for one in live for action in _ACTIONS)
    yield Gauge("decision", "1 for the action that is advised.", ["experiment", "action"], actions)
    checks = (
        ([one.experiment, check.name, status], status == check.status)
        for one in live
        for check in one.checks
        for status in _STATUSES
    )
    yield Gauge("check", "1 for the status that a check on the data has.", ["experiment", "check", "status"], checks)


def _experiment_gauges(live: Sequence[Posterior]) -> Iterator[Metric]:
    for name, (meaning, read) in _BY_EXPERIMENT.items():
        yield Gauge(name, meaning, ["experiment"], (([one.experiment], read(one)) for one in live))
    tallies = (
        ([one.experiment, kind, tally], count)
        for one in live
        for kind, own in msgspec.to_builtins(one.events).items()
        for tally, count in own.items()
    )
    meaning = "Events by tally. One can fall, as when an unmatched response is joined."
    yield Gauge("events", meaning, ["experiment", "kind", "tally"], tallies)


def _arm_gauges(live: Sequence[Posterior]) -> Iterator[Metric]:
    arms = [([one.experiment, name], arm) for one in live for name, arm in one.arms.items()]
    for name, (meaning, read) in _BY_ARM.items():
        yield Gauge(name, meaning, ["experiment", "arm"], ((labels, read(arm)) for labels, arm in arms))
    yield from _lift_gauges("", ["experiment", "arm"], arms)
    delays = (([*labels, share], ms / 1000) for labels, arm in arms for share, ms in arm.delay_ms.items())
    meaning = "The delay within which a share of responses come."
    yield Gauge("delay_seconds", meaning, ["experiment", "arm", "share"], delays)


def _metric_gauges(live: Sequence[Posterior]) -> Iterator[Metric]:
    metrics = [([one.experiment, name], metric) for one in live for name, metric in one.metrics.items()]
    arms = [([*labels, name], arm) for labels, metric in metrics for name, arm in metric.arms.items()]
    values = [([one.experiment, name], arm) for one in live if one.value for name, arm in one.value.arms.items()]
    by_metric = ["experiment", "metric", "arm"]
    for prefix, names, own in (("metric_", by_metric, arms), ("value_", ["experiment", "arm"], values)):
        for name, (meaning, read) in _BY_METRIC.items():
            yield Gauge(prefix + name, meaning, names, ((labels, read(arm)) for labels, arm in own))
        yield from _lift_gauges(prefix, names, own)
    limits = (
        (labels, metric.guardrail if metric.better == "lower" else -metric.guardrail)
        for labels, metric in metrics
        if metric.guardrail is not None
    )
    yield Gauge("guardrail_lift", "The lift past which an arm breaks the guardrail.", by_metric[:2], limits)
    standings = (
        ([*labels, status], status == arm.guardrail)
        for labels, arm in arms
        for status in ("inside", "broken", "unknown")
        if arm.guardrail
    )
    yield Gauge("guardrail", "1 for where the arm is shown to stand.", [*by_metric, "status"], standings)


def _lift_gauges(
    prefix: str, names: list[str], arms: Sequence[tuple[list[str], ArmReport | MetricArm]]
) -> Iterator[Metric]:
    for name, (end, meaning) in _BY_LIFT.items():
        yield Gauge(
            prefix + name, meaning, names, ((labels, getattr(arm.lift, end)) for labels, arm in arms if arm.lift)
        )


def _holdout_gauges(live: Sequence[Posterior]) -> Iterator[Metric]:
    known = [([one.experiment], one.holdout) for one in live if one.holdout and one.holdout.allocations]
    gains = ((labels, holdout.gain) for labels, holdout in known)
    yield Gauge("holdout_gain", "The response rate outside the holdout, less the holdout's.", ["experiment"], gains)
    errors = ((labels, holdout.gain_sd) for labels, holdout in known)
    yield Gauge("holdout_gain_sd", "The standard error of that gain.", ["experiment"], errors)


def _model_gauges(live: Sequence[Posterior]) -> Iterator[Metric]:
    features = [
        ([one.experiment, str(feature)], theta, one.model["alpha"] * sqrt(abs(one.model["inverse"][feature][feature])))
        for one in live
        if one.model
        for feature, theta in enumerate(one.model["theta"])
    ]
    thetas = ((labels, theta) for labels, theta, _ in features)
    yield Gauge("model_coefficient", "The reward for one unit of a feature.", ["experiment", "feature"], thetas)
    bonuses = ((labels, bonus) for labels, _, bonus in features)
    yield Gauge("model_bonus", "The exploration bonus for one unit of a feature.", ["experiment", "feature"], bonuses)


def _seconds(time: str | None) -> float | None:
    return (datetime.fromisoformat(time).timestamp() or None) if time else None
