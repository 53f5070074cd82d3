"""The one decision that every view takes its advice from, with its reasons in sentences."""

from collections.abc import Iterator

import numpy as np

from ...agents.decisions.comparison import RESPONDED
from ...agents.decisions.conclusion import Conclusion
from ...agents.decisions.sequential import SHOWN
from ...agents.state import State
from ..model.clock import format_duration, format_time
from ..model.experiment import Experiment
from ..model.posterior import Check, Decision
from ..model.registry import Entry
from .checks import Facts, run_checks
from .feeds import SURELY_MISSED
from .judge import Judge
from .side_feeds import FIRSTS, REFUNDS
from .steering import active_arms, control_of


class Advised(State):
    """Advice to ship an arm or to call a tie, which people may have acted on."""

    action: str
    arm: str
    time_ms: int


class Withdrawn(State):
    advised: Advised
    why: str
    harmless: bool  # it was not wrong, so nothing needs a review


class Adviser(State):
    advised: Advised | None  # and still standing
    withdrawn: Withdrawn | None  # and not given again since
    checks: list[Check]
    decision: Decision

    @classmethod
    def start(cls) -> "Adviser":
        return cls(None, None, [], Decision())

    def revise(
        self, entry: Entry, judge: Judge, facts: Facts, time_ms: int, too_early: Decision | None, reset: bool
    ) -> None:
        """`too_early` is the decision while there can be no verdict. `reset` says that settings have just changed."""
        experiment, conclusion, findings = entry.experiment, judge.conclusion, judge.findings
        checks = run_checks(facts)
        if failed := [check.detail for check in checks if check.status == "failed"]:
            decision = Decision(action="check_data", reasons=failed)
        elif too_early:
            decision = too_early
            decision.reasons += _asides(experiment, judge)
        else:
            decision = Decision(
                action=conclusion.action,
                arm=None
                if conclusion.arm is None or conclusion.action == "wait"
                else experiment.arm_names[conclusion.arm],
                reasons=[
                    *_reasons(experiment, judge, conclusion),
                    *_asides(experiment, judge),
                    *(() if entry.state == "stopped" else _silence(facts, time_ms)),
                    *_gaps(facts),
                ],
                wait_ms=findings.wait_ms,
                provisional=findings.provisional,
            )
        if self.advised and self.advised.action == "tie" and judge.verdict.best.any() and not failed:
            self._remember(decision, time_ms, "one arm turned out to be better", harmless=True)
        else:
            self._remember(decision, time_ms, _why_withdrawn(decision, judge, reset), harmless=reset)
        if entry.state == "stopped" or entry.shipped is not None:
            decision.wait_ms = None
        if decision.action == "wait" and entry.state == "stopped":
            decision.reasons.insert(0, "It was stopped before there was a decision.")
        self.checks, self.decision = checks, decision

    def withdraw(self, why: str, harmless: bool) -> None:
        if self.advised:
            self.withdrawn = Withdrawn(self.advised, why, harmless)
        self.advised = None

    def _remember(self, decision: Decision, time_ms: int, why: str, harmless: bool) -> None:
        advised, final = self.advised, decision.action in ("ship", "tie")
        # A tie stays true when one of its arms turns out a little better.
        if advised and not (final and (decision.arm == advised.arm or advised.action == "tie")):
            self.withdraw(why, harmless)
        if final and not _is_same(self.advised, decision):
            self.advised = Advised(decision.action, decision.arm or "", time_ms)
        if self.withdrawn and _is_same(self.withdrawn.advised, decision):
            self.withdrawn = None
        if withdrawn := self.withdrawn:
            what = f"ship “{withdrawn.advised.arm}”" if withdrawn.advised.action == "ship" else "call a tie"
            when = _minute(withdrawn.advised.time_ms)
            decision.reasons.insert(0, f"The advice of {when} to {what} was withdrawn: {withdrawn.why}.")
            if decision.action == "wait" and not withdrawn.harmless:
                decision.action, decision.wait_ms = "review", None


def _is_same(advised: Advised | None, decision: Decision) -> bool:
    return advised is not None and (advised.action, advised.arm) == (decision.action, decision.arm)


def _why_withdrawn(decision: Decision, judge: Judge, reset: bool) -> str:
    if reset:
        return "the experiment's settings changed"
    if judge.findings.withheld or judge.findings.cut_off:
        return "responses have come after the censoring window that could reverse it"
    if decision.action == "check_data":
        return "the data failed a check"
    if judge.conclusion.cause == "unsettled" and judge.feeds.period_ms.any():
        return "responses were loaded for units that had been counted without them"
    return {
        "guardrail_broken": "a guardrail turned out to be broken",
        "guardrail_unsettled": "newer units put a guardrail in doubt",
        "earns_less": "the arm turned out to earn less",
    }.get(judge.conclusion.cause, "newer units do not bear it out, as happens when a novelty fades")


def _reasons(experiment: Experiment, judge: Judge, conclusion: Conclusion) -> Iterator[str]:
    names = [f"“{name}”" for name in experiment.arm_names]
    arm, rival = (names[index or 0] for index in (conclusion.arm, conclusion.rival))
    metric, margin, verdict = f"“{experiment.primary.name}”", f"{100 * experiment.margin:g}%", judge.verdict
    if verdict.best.any():
        but = " that keeps to the guardrails" * bool((judge.guardrails.barred & ~verdict.beaten & ~verdict.best).any())
        left = " that is not retired" * bool((~active_arms(experiment) & ~verdict.beaten).any())
        yield f"{arm} is shown to be better on {metric} than every other arm{left}{but}."
        for ahead in np.flatnonzero(~active_arms(experiment) & (verdict.pairs[:, verdict.best.argmax()] >= SHOWN)):
            yield f"But {names[ahead]}, which is retired, is shown to be better than {arm}."
    elif verdict.tied.any():
        tied = _listing([names[index] for index in np.flatnonzero(verdict.tied)])
        yield f"{tied} are shown to be within {margin} of each other on {metric}."
    match conclusion.cause:
        case "unsettled" if judge.findings.withheld:
            slow = names[judge.findings.withheld[1]]
            yield f"Responses to {slow} that come after the censoring window could change the result."
        case "unsettled":
            yield f"No arm is yet shown to beat all the others on {metric}, nor are they shown to be within {margin}."
            if experiment.measure != "conversion" and (freak := judge.evidence.freak()):
                yield (
                    f"One unit of {names[freak[0]]} has an outcome of about {float(f'{freak[1]:.2g}'):,.12g}, which"
                    " drowns the others'. Set a `cap`, and count again."
                )
        case "guardrail_unsettled":
            for index in np.flatnonzero(~judge.guardrails.inside[:, conclusion.arm]):
                yield f"{arm} is not yet shown to be inside the guardrail on {_guardrail(experiment, index)}."
                if not judge.evidence.sums[RESPONDED, :, index].any():
                    yield "No unit has a response for that metric, so check its goal."
        case "value_unsettled":
            yield f"But it may earn less for each unit than {rival}, so that must be settled first."
        case "earns_less":
            yield f'But it is shown to earn less for each unit than {rival}. To decide on money, set measure = "sum".'
        case "guardrail_broken":
            if not verdict.best.any():
                yield f"{arm} breaks a guardrail, and no arm that keeps to them is shown to beat it on {metric}."
            if conclusion.rival is not None:
                yield f"{rival} is the best of the arms that are not shown to break a guardrail."
        case _ if conclusion.arm != control_of(experiment) and any(m.guardrail is not None for m in experiment.metrics):
            yield f"{arm} is shown to be inside every guardrail."
    if judge.findings.provisional:
        twice = format_duration(2 * experiment.censor_ms)
        yield f"This is provisional: most units are under {twice} old, so late responses could still overturn it."


def _asides(experiment: Experiment, judge: Judge) -> Iterator[str]:
    for metric, arm in np.argwhere(judge.guardrails.broken)[:5].tolist():
        name = experiment.arm_names[arm]
        held = ", and is held to the floor" * (name not in (*experiment.pinned, *experiment.retired))
        yield f"“{name}” is shown to break the guardrail on {_guardrail(experiment, metric)}{held}."
    if experiment.features and any(metric.guardrail is not None for metric in experiment.metrics):
        yield "Guardrails cannot be judged: a policy with features gives each arm different units."
    if judge.findings.unheard is not None and judge.conclusion.action == "wait":
        name = experiment.arm_names[judge.findings.unheard]
        yield f"Responses to “{name}” are behind the rest, so the verdict waits for them."
    elif judge.verdict.best.any():
        for arm in np.flatnonzero((judge.feeds.newest_ms == 0) & (judge.feeds.missed >= SURELY_MISSED))[:5]:
            yield f"“{experiment.arm_names[arm]}” has had no response at all. Make sure that its responses are logged."


def _silence(facts: Facts, time_ms: int) -> Iterator[str]:
    """Responses that have stopped cannot be told from a load that has yet to come."""
    experiment, evidence = facts.experiment, facts.evidence
    silent = time_ms - facts.responses_until_ms > experiment.censor_ms + experiment.window_ms
    if silent and facts.conclusion.action == "wait" and (units := evidence.between(evidence.closed_until)[0].sum()):
        yield (
            f"No response has come since {_minute(facts.responses_until_ms)}. The last {units:,.0f} units are not"
            " judged until one does, as theirs may still be on their way."
        )


def _gaps(facts: Facts) -> Iterator[str]:
    """Events that have never come, or match nothing. That may be the truth, so no check fails."""
    experiment, side_feeds = facts.experiment, facts.symptoms.side_feeds
    names, conclusion, units = experiment.arm_names, facts.conclusion, facts.totals.units
    if conclusion.action == "wait" and units.sum() >= SURELY_MISSED * len(names):
        for arm in np.flatnonzero(active_arms(experiment) & (units <= 0))[:5]:
            yield f"“{names[arm]}” has had no unit, so it cannot be compared. Check its name, or retire it."
    if conclusion.action not in ("ship", "tie") or conclusion.arm is None:
        return
    responded = facts.totals.responded[0]
    if facts.lead and facts.lost >= max(SURELY_MISSED, facts.lead * responded[active_arms(experiment)].min() / 2):
        yield (
            f"{facts.lost:,} responses match no allocation, as outsiders' do. If they are instead one arm's units'"
            " under another id, such as a login's, they could reverse this: link those ids with aliases."
        )
    if experiment.minus and not (refunds := side_feeds.counts[REFUNDS, 0])[conclusion.arm]:
        whose = f" to “{names[conclusion.arm]}”" * bool(refunds.any())
        yield f"No response{whose} with the goal “{experiment.minus}” has come, so nothing was taken off."
    for metric, counts in zip(experiment.all_metrics, side_feeds.counts[FIRSTS], strict=True):
        if metric.guardrail is not None and counts.any() and not counts[conclusion.arm]:
            yield f"“{names[conclusion.arm]}” has had no response for “{metric.name}”. Make sure that they are logged."


def _guardrail(experiment: Experiment, index: int | np.integer) -> str:
    metric = experiment.all_metrics[index]
    return f"“{metric.name}” (at most {100 * (metric.guardrail or 0):g}% worse than the control)"


def _minute(time_ms: int) -> str:
    return format_time(time_ms)[:16].replace("T", " ") + " UTC"


def _listing(names: list[str]) -> str:
    return f"{', '.join(names[:-1])} and {names[-1]}" if len(names) <= 5 else f"The {len(names)} arms that are left"
