"""Takes an experiment's cells to its decision: evidence, guardrails, verdict, checks, advice."""

from math import floor

import numpy as np

from ...agents.arrays import TINY, padded
from ...agents.decisions.comparison import WEIGHT, Comparison
from ...agents.decisions.conclusion import UNSETTLED, Conclusion, conclude, with_value
from ...agents.decisions.evidence import PairEvidence
from ...agents.decisions.guardrails import Guardrails
from ...agents.decisions.lateness import Lateness, lateness
from ...agents.decisions.sequential import SHOWN
from ...agents.decisions.verdict import Question, Verdict
from ...agents.decisions.waiting import units_needed
from ...agents.history import History
from ...agents.policies.allocator import Standing
from ...agents.state import State
from ..model.clock import UNIT_MS
from ..model.experiment import Experiment
from ..native.kernel import Array
from .feeds import Feeds
from .steering import active_arms, control_of
from .strata import Strata, strata_of
from .tables import Tables, outcome_moments, primary, tier, timely, where

_LONGEST_WAIT_MS = 3650 * UNIT_MS["d"]
_IDLE_WINDOWS = 16
# Times the units: further than chance takes a z while they grow by a thirtieth.
_NEARBY = np.array([0.6, 1.5])[:, None, None]


class Findings(State):
    """What bears on a conclusion, beside the verdict and the guardrails."""

    unheard: int | None  # an arm whose responses are behind the others', and are being waited for
    withheld: tuple[int, int] | None  # an arm that would win or tie, but for a second arm's late responses
    cut_off: tuple[int, int, float] | None  # the same, once those have come; and by what share they differ
    lead: float | None  # the best arm's, over its closest rival
    provisional: bool
    wait_ms: int | None


NO_FINDINGS = Findings(None, None, None, None, False, None)


class Judge(State):
    evidence: PairEvidence
    feeds: Feeds
    guardrails: Guardrails
    verdict: Verdict
    conclusion: Conclusion
    findings: Findings
    looked: int  # the first window that was open when they were worked out

    @classmethod
    def start(cls, experiment: Experiment) -> "Judge":
        metrics, strata = len(experiment.all_metrics), strata_of(experiment)
        evidence = PairEvidence.start(strata.a_window, strata.length_ms / UNIT_MS["h"], metrics)
        return cls(evidence, Feeds.start(), Guardrails.start(metrics, 0), Verdict.start(0), UNSETTLED, NO_FINDINGS, 0)

    def add_arms(self, arms: int) -> None:
        self.evidence.add_arms(arms)
        self.feeds.add_arms(arms)
        self.guardrails, self.verdict = self.guardrails.with_arms(arms), self.verdict.with_arms(arms)

    def reconsider(self, changed: list[str]) -> None:
        """What was shown under other settings must be shown again."""
        metrics, arms = self.guardrails.z.shape
        if "control" in changed or "metrics" in changed:
            self.guardrails = Guardrails.start(metrics, arms)
        if "better" in changed:
            self.verdict = Verdict.start(arms)
        if "margin" in changed:
            self.verdict.tied[:] = False

    def standing(self, experiment: Experiment) -> Standing:
        """What the weights should know."""
        active, barred, conclusion = active_arms(experiment), self.guardrails.barred, self.conclusion
        beaten, decided = self.verdict.beaten, conclusion.action != "wait"
        if conclusion.cause == "guardrail_broken":  # the review needs to know which of the others to choose
            beaten = np.asarray((self.verdict.pairs[active & ~barred] >= SHOWN).any(0))
            decided = conclusion.rival is not None and bool(self.guardrails.safe[conclusion.rival])
        unshown = active & ~barred & ~beaten & ~self.guardrails.safe
        needed = np.zeros(len(active), bool)
        needed[control_of(experiment)] = unshown.any()
        if conclusion.cause == "value_unsettled":
            needed[conclusion.rival] = True
        return Standing(active, beaten, barred, needed, decided)

    def observe(self, tables: Tables, experiment: Experiment) -> None:
        strata, evidence = strata_of(experiment), self.evidence
        if experiment.anonymous:
            return
        if cells := tables.get("allocations"):
            stratum = strata.of(cells.keys["window"], cells.keys["slice"])
            evidence.add_units(stratum, cells.keys["arm"], cells.totals["units"])
        if (cells := tables.get("responses")) and (cells := timely(cells)):
            if own := primary(cells):
                self.feeds.observe(own, strata, evidence)
            if cells := where(cells, ~amounts_of(experiment)[cells.keys["metric"]]):
                stratum = strata.of(cells.keys["window"], cells.keys["slice"])
                evidence.add_conversions(stratum, cells.keys["metric"], cells.keys["arm"], cells.totals["units"])
        for cells in filter(None, map(tables.get, ("outcomes", "amounts"))):
            stratum = strata.of(cells.keys["window"], cells.keys["slice"])
            evidence.add_outcomes(stratum, tier(cells), cells.keys["metric"], cells.keys["arm"], outcome_moments(cells))

    def look(
        self,
        experiment: Experiment,
        now: int,
        responses_until_ms: int,
        history: History | None,
        priced: bool,
        news: bool,
    ) -> None:
        """`history` is the primary metric's, if it is to have a verdict. If `priced`, conversions carry amounts.

        Without `news` of events or settings, only the time to wait can change, and that slowly.
        """
        strata, evidence, control = strata_of(experiment), self.evidence, control_of(experiment)
        closed_until = evidence.closed_until
        unheard = self._close(experiment, now, responses_until_ms)
        if not news and evidence.closed_until == closed_until and now < self.looked + _IDLE_WINDOWS:
            return
        self.looked = now
        sums, closed = evidence.pairs(), evidence.closed_units()
        guarded = self._revise_guardrails(experiment, sums)
        if history is None or not closed:
            self.findings = Findings(unheard, None, None, None, False, None)
            return

        pairs = Comparison.of_pairs(sums[:, 0], experiment.measure != "conversion")
        late = lateness(history, responses_until_ms / strata.window_ms, self.verdict.beaten | self.verdict.tied)
        question, before, last = self._question(experiment), self.verdict, self.conclusion
        self.verdict = verdict = before.revised(pairs, question._replace(handicap=late.feared))
        self.conclusion = conclude(last, verdict, question, self.guardrails, control)
        value = self._weigh_value(experiment, sums, question, last) if priced else None

        withheld = wait_ms = None
        if late.feared.any() and not (verdict.best | verdict.tied).any():
            withheld = _withheld(before.revised(pairs, question), late, question)
        if self.conclusion.action == "wait" and withheld is None:
            needed = units_needed(self.conclusion, verdict, question, pairs, self.guardrails, guarded, value, control)
            wait_ms = _time_for(needed * sums[WEIGHT, 0], evidence.pace(strata.at(now * strata.window_ms)), strata)
        watched = evidence.closed_units(until=evidence.closed_until - strata.at(experiment.censor_ms))
        provisional = self.conclusion.action in ("ship", "tie") and watched < closed / 2
        cut_off = _cut_off(late, verdict, question, pairs, withheld)
        self.findings = Findings(unheard, withheld, cut_off, _lead(pairs, verdict), provisional, wait_ms)

    def is_close_call(self, experiment: Experiment) -> bool:
        """Whether a few more units could make or undo a decision. Then no update may be passed over."""
        if self.conclusion.cause in ("guardrail_unsettled", "value_unsettled"):
            return True
        pairs = Comparison.of_pairs(self.evidence.pairs()[:, 0], experiment.measure != "conversion")
        nearby = self.verdict.revised(pairs.with_more(_NEARBY), self._question(experiment))
        return bool((nearby.best != self.verdict.best).any() or (nearby.tied != self.verdict.tied).any())

    def _question(self, experiment: Experiment) -> Question:
        return Question(
            active_arms(experiment), experiment.margin, experiment.better == "lower", self.guardrails.barred
        )

    def _close(self, experiment: Experiment, now: int, responses_until_ms: int) -> int | None:
        """Counts the strata whose censoring has ended for every arm. Gives an arm that holds them up, if one does."""
        strata = strata_of(experiment)
        heard_ms = self.feeds.look(now, responses_until_ms, strata, self.evidence, active_arms(experiment))
        whole_windows_ms = floor(now - experiment.censor_ms / experiment.window_ms) * experiment.window_ms
        self.evidence.close(strata.at(min(heard_ms.min() - experiment.censor_ms, whole_windows_ms)))
        return int(heard_ms.argmin()) if responses_until_ms - heard_ms.min() > experiment.window_ms else None

    def _revise_guardrails(self, experiment: Experiment, sums: Array) -> Comparison | None:
        metrics = experiment.all_metrics
        if not is_compared(experiment) or all(metric.guardrail is None for metric in metrics):
            self.guardrails.inside[:], self.guardrails.broken[:] = True, False
            return None
        allowed = np.array([metric.guardrail for metric in metrics], float)
        comparison = with_control(experiment, sums[:, : len(metrics)])
        lower = np.array([metric.better == "lower" for metric in metrics])
        self.guardrails = self.guardrails.revised(comparison, control_of(experiment), allowed, lower)
        return comparison

    def _weigh_value(
        self, experiment: Experiment, sums: Array, question: Question, last: Conclusion
    ) -> Comparison | None:
        """Gives the best arm's comparison with each, on what units spend."""
        if question.lower_is_better or not self.verdict.best.any() or self.conclusion.action == "review":
            return None
        best, spent = self.verdict.best.argmax(), padded(sums, 0, len(experiment.all_metrics) + 1)[:, -1]
        value = Comparison.of(spent[:, best], spent[:, :, best], amounts=True)
        rate = Comparison.of(sums[:, 0, best], sums[:, 0, :, best], amounts=False)
        rivals = self.verdict.beaten & (question.active | (question.active.sum() == 1)) & ~self.guardrails.barred
        self.conclusion = with_value(self.conclusion, last, value, rate, rivals, experiment.margin)
        return value


def with_control(experiment: Experiment, sums: Array) -> Comparison:
    """(metrics, arms), of which what units spend may be the last."""
    control, amounts = control_of(experiment), amounts_of(experiment)[: sums.shape[1], None]
    return Comparison.of(sums[..., control], sums[..., control, :], amounts)


def is_compared(experiment: Experiment) -> bool:
    """Whether arms get like units. A policy with features gives each arm those that suit it."""
    return not (experiment.anonymous or experiment.features)


def amounts_of(experiment: Experiment) -> Array:
    """(metrics + 1,): whether outcomes can differ in size."""
    return np.array([*(metric.measure != "conversion" for metric in experiment.all_metrics), True])


def _withheld(unguarded: Verdict, late: Lateness, question: Question) -> tuple[int, int] | None:
    if unguarded.best.any():
        pairs = np.outer(unguarded.best, question.active)
        pairs = pairs.T if question.lower_is_better else pairs
    else:
        pairs = np.outer(unguarded.tied, unguarded.tied)
    return _largest(late.feared * pairs)


def _cut_off(
    late: Lateness, verdict: Verdict, question: Question, pairs: Comparison, withheld: tuple[int, int] | None
) -> tuple[int, int, float] | None:
    """Late responses matter if they hold a verdict back, or set arms that are still standing over a margin apart.

    But not where the arm that loses them is over a margin ahead even so.
    """
    standing = question.active & ~verdict.beaten
    pair = withheld if withheld and late.seen[withheld] else None
    if not (pair or verdict.best.any()):
        open_pairs = np.outer(standing, standing) & (pairs.z(question.margin).T <= 0)
        pair = _largest(late.seen * (late.seen > question.margin) * open_pairs)
    return pair and (*pair, float(late.seen[pair]))


def _largest(by_pair: Array) -> tuple[int, int] | None:
    return divmod(int(by_pair.argmax()), len(by_pair)) if by_pair.any() else None


def _lead(pairs: Comparison, verdict: Verdict) -> float | None:
    if not verdict.best.any():
        return None
    means = np.array((pairs.first.mean, pairs.second.mean))[:, verdict.best.argmax(), verdict.beaten]
    return float((np.abs(means[0] - means[1]) / (np.abs(means).max(0) + TINY)).min(initial=1))


def _time_for(weight: Array, pace: Array, strata: Strata) -> int | None:
    """How long pairs of arms take to gather so much more weight, at their present pace."""
    gathered, wanted = np.outer(pace, pace) / (np.add.outer(pace, pace) + TINY), weight > 0
    if np.isnan(weight).any() or not wanted.any() or not gathered[wanted].all():
        return None
    wait_ms = (weight[wanted] / gathered[wanted]).max() * strata.length_ms
    return int(np.clip(wait_ms, strata.window_ms, _LONGEST_WAIT_MS))
