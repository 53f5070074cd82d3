"""What lagwise publishes: a posterior for each experiment, and the report that gathers them."""

from collections.abc import Iterable
from typing import Any, Literal

import msgspec
from msgspec import Struct


class Lift(Struct, gc=False):  # an update makes thousands of these and their holders, and none is in a cycle
    """An arm's mean over the control's, less 1, with a 95% confidence sequence. None is not yet known."""

    estimate: float | None = None
    low: float | None = None
    high: float | None = None


class ArmReport(Struct, kw_only=True):
    allocations: int
    responses: int
    pending: int
    mean: float
    sd: float
    p_best: float
    weight: float  # of all traffic, the holdout's share included
    log10_sbf: float
    beaten: bool
    total: float = 0.0  # of its units' outcomes so far
    lift: Lift | None = None  # None for the control
    late: int = 0
    retired: bool = False
    caught: float | None = None  # the share of its responses that the censoring window catches
    delay_ms: dict[str, float] = {}  # by quantile: "0.1", "0.5", "0.9", ...


class MetricArm(Struct, kw_only=True, gc=False):
    responses: int
    total: float
    mean: float
    sd: float
    lift: Lift | None = None
    guardrail: Literal["inside", "broken", "unknown"] | None = None  # None for the control, and with no guardrail


class MetricReport(Struct, kw_only=True):
    goal: str | None = None
    measure: str = "conversion"
    better: str = "higher"
    guardrail: float | None = None
    arms: dict[str, MetricArm] = {}


class SegmentArm(Struct, kw_only=True, gc=False):
    allocations: int
    responses: int
    total: float
    lift: Lift | None = None


class SegmentReport(Struct, kw_only=True):
    arms: dict[str, SegmentArm] = {}
    differs: list[str] = []  # the arms whose lift here is shown to differ from elsewhere, allowing for every look


class Check(Struct):
    name: str
    status: Literal["passed", "failed", "not_run"]
    detail: str  # what it saw and what to do, or why it could not run


class Decision(Struct, kw_only=True):
    action: Literal["wait", "ship", "tie", "review", "check_data"] = "wait"
    arm: str | None = None
    reasons: list[str] = []  # whole sentences
    wait_ms: int | None = None  # about how much longer, where that can be told
    provisional: bool = False  # late responses could still overturn it


class AllocationTallies(Struct):
    counted: int = 0
    duplicate: int = 0
    crossover: int = 0


class ResponseTallies(Struct):
    joined: int = 0
    duplicate: int = 0
    late: int = 0
    unmatched: int = 0
    zero: int = 0


class Tallies(Struct):
    allocations: AllocationTallies = msgspec.field(default_factory=AllocationTallies)
    responses: ResponseTallies = msgspec.field(default_factory=ResponseTallies)


class Dropped(Struct):
    """Events that belong to no experiment."""

    rejected: int = 0
    ignored: int = 0
    lost: int = 0  # records that Kafka deleted before they were read
    ignored_goals: list[str] = []


class HoldoutReport(Struct):
    """The evenly split units beside all others: what the bandit gained."""

    share: float
    allocations: int
    responses: int
    gain: float  # the others' response rate, or under a policy their mean reward, less the holdout's
    gain_sd: float


class Posterior(Struct, kw_only=True):
    """One experiment's part of the report, and one record of the `posteriors` topic."""

    format: int = 1
    experiment: str
    as_of: str  # the end of the newest closed window; the Unix epoch until one has closed
    update: int
    estimator: str
    description: str = ""
    owner: str = ""
    metric: str = "conversion"  # the primary one's name
    measure: str = "conversion"
    better: str = "higher"
    feedback: str = "joined"  # or "anonymous"
    shipped: str | None = None  # the arm that was told to take all traffic
    archived: bool = False
    recounted: float | None = None  # the share done, while a recount is under way
    recount: int = 0  # the revision of its last recount, if it has had one
    state: str = "running"  # or "warming_up", "paused", "stopped"
    revision: int = 0  # the latest change to this experiment, by its number in the audit trail
    update_every_ms: int
    censor_after_ms: int
    control: str | None = None
    winner: str | None = None
    no_verdict: str | None = None  # why there can be none yet, as a sentence
    verdict_from: str | None = None  # when the first window's censoring ends
    sbf: str = "verdict"  # which Bayes factor `log10_sbf` holds: "verdict" or "paper"
    log10_threshold: float = 0.0
    arms: dict[str, ArmReport]
    pairs: dict[str, dict[str, float]] = {}  # log10 sBF for "the first arm is better than the second"
    decision: Decision = msgspec.field(default_factory=Decision)
    checks: list[Check] = []
    metrics: dict[str, MetricReport] = {}
    value: MetricReport | None = None  # what a unit spends, where conversions carry amounts
    segments: dict[str, dict[str, SegmentReport]] = {}  # by field and value
    events: Tallies
    shared_responses: int = 0  # that counted for more than one unit, through an alias
    sample_ratio_p: float | None = None
    holdout: HoldoutReport | None = None
    model: dict[str, Any] | None = None  # a contextual policy's, for callers to score candidates with
    dropped: Dropped = msgspec.field(default_factory=Dropped)  # by the whole pipeline, so far

    @property
    def control_arm(self) -> str:
        return self.control or ("control" if "control" in self.arms else next(iter(self.arms), ""))


def build_report(posteriors: Iterable[Posterior], dropped: Dropped | None = None) -> dict[str, Any]:
    """The report as plain data. Unless `dropped` is given, it is taken from the newest posterior."""
    posteriors = list(posteriors)
    if dropped is None:
        seen = (posterior.dropped for posterior in posteriors)
        dropped = max(seen, key=lambda so_far: so_far.rejected + so_far.ignored + so_far.lost, default=Dropped())
    experiments = {posterior.experiment: msgspec.to_builtins(posterior) for posterior in posteriors}
    for part in experiments.values():
        del part["dropped"]
    return {"experiments": experiments, **msgspec.to_builtins(dropped)}
