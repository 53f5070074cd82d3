"""How far each arm's responses have come in. Some may be loaded nightly or weekly, or stop, while the rest are live."""

import numpy as np

from ...agents.arrays import TINY, with_arms
from ...agents.curves import BINS_PER_OCTAVE
from ...agents.decisions.evidence import PairEvidence
from ...agents.state import State
from ..model.clock import UNIT_MS
from ..model.sums import Cells
from ..native.kernel import Array
from .strata import Strata

SURELY_MISSED = 40.0  # responses that a feed would have had by now, from which it has stopped
_MISSED = 10.0  # and from which its silence is not chance
_LONGEST_PERIOD_MS = 8 * UNIT_MS["d"]  # a weekly load, and a day's grace
_MOST_BEHIND_MS = 2 * UNIT_MS["d"]  # a batch that ends further back fills a gap, and tells of no more to come
_GRACE = 1.5  # periods, after which a load is no longer expected
_LEAST_LOAD = 0.05  # of an arm's responses in that period. Fewer are stragglers


class Feeds(State):
    """Arrays are (arms,). A load is a batch of responses that comes after the windows of their own times closed."""

    now: int  # the first window that was open at the last look
    until_ms: int  # the time of the newest response then
    pause_ms: int  # lately the longest after which responses came again, as over a weekend
    paused_at_ms: int
    newest_ms: Array  # its newest response is no older than this; 0 if it has had none
    silent_from_ms: Array  # the same, or the time of its first unit
    missed: Array  # the responses that it would have had since then
    loaded_ms: Array  # how far its last load went
    period_ms: Array  # between its loads; 0 if none is expected

    @classmethod
    def start(cls) -> "Feeds":
        return cls(0, 0, 0, 0, *np.zeros((5, 0)))

    def add_arms(self, arms: int) -> None:
        for name in ("newest_ms", "silent_from_ms", "missed", "loaded_ms", "period_ms"):
            setattr(self, name, with_arms(getattr(self, name), arms))

    def observe(self, responses: Cells, strata: Strata, evidence: PairEvidence) -> None:
        keys = responses.keys
        allocated_ms = (keys["window"] + keys["slice"] / strata.slices) * strata.window_ms
        arrival_ms = keys["arrival"] * strata.window_ms
        time_ms = np.maximum(allocated_ms + np.exp2(keys["delay_bin"] / BINS_PER_OCTAVE) - 1, arrival_ms)
        np.maximum.at(self.newest_ms, keys["arm"], time_ms)
        if (overdue := keys["arrival"] < self.now).any():
            self._observe_load(responses[overdue], strata, evidence)

    def look(self, now: int, responses_until_ms: int, strata: Strata, evidence: PairEvidence, active: Array) -> Array:
        """(arms,): the time up to which each arm's responses are in."""
        self._note_pause(responses_until_ms, strata)
        self.now, self.until_ms = now, responses_until_ms
        self.period_ms[responses_until_ms - self.loaded_ms > _GRACE * self.period_ms] = 0
        self._count_missed(strata, evidence)
        silent_ms = responses_until_ms - self.silent_from_ms
        behind = self.stopped | ((self.missed >= _MISSED) & (silent_ms <= _LONGEST_PERIOD_MS))
        heard_ms = np.minimum(
            np.where(behind & active, self.silent_from_ms, np.inf),
            np.where((self.period_ms > 0) & active, self.loaded_ms, np.inf),
        )
        return np.asarray(np.minimum(heard_ms, responses_until_ms))

    @property
    def stopped(self) -> Array:
        return np.asarray((self.newest_ms > 0) & (self.missed >= SURELY_MISSED))

    @property
    def excused_ms(self) -> Array:
        """For how long each arm's silence is nothing new."""
        return _GRACE * np.maximum(self.period_ms, self.pause_ms)

    def _note_pause(self, responses_until_ms: int, strata: Strata) -> None:
        if responses_until_ms > self.until_ms > 0:
            pause_ms = min(self.now * strata.window_ms - self.until_ms, _LONGEST_PERIOD_MS)
            forgotten = responses_until_ms > self.paused_at_ms + 2 * _LONGEST_PERIOD_MS
            if _GRACE * pause_ms >= self.pause_ms or forgotten:
                self.pause_ms, self.paused_at_ms = pause_ms, responses_until_ms

    def _observe_load(self, responses: Cells, strata: Strata, evidence: PairEvidence) -> None:
        arm, window, count = responses.keys["arm"], responses.keys["arrival"], responses.totals["units"].clip(0)
        loaded, waited = (np.bincount(arm, each, len(self.missed)) for each in (count, count * (self.now - window)))
        # On average a response waits for half of the time between loads.
        period_ms = np.minimum(2 * waited / (loaded + TINY) * strata.window_ms, _LONGEST_PERIOD_MS)
        until_ms = np.zeros(len(loaded))
        np.maximum.at(until_ms, arm, (window + 1.0) * strata.window_ms)
        recent = until_ms >= self.now * strata.window_ms - _MOST_BEHIND_MS
        for one in np.flatnonzero(recent & (loaded >= _MISSED)):
            if loaded[one] >= _LEAST_LOAD * evidence.between(strata.at(until_ms[one] - period_ms[one]))[1, one]:
                self.loaded_ms[one] = max(self.loaded_ms[one], until_ms[one])
                self.period_ms[one] = max(self.period_ms[one], period_ms[one])

    def _count_missed(self, strata: Strata, evidence: PairEvidence) -> None:
        """From the units allocated since, as a slow arm's earlier ones go on responding after a quick arm's."""
        if not len(evidence.units):
            return
        first_ms = evidence.bounds[(evidence.units > 0).argmax(0), 0] * strata.length_ms
        self.silent_from_ms = np.where(self.newest_ms > 0, self.newest_ms, first_ms)
        since = evidence.bounds[:, 0] * strata.length_ms >= self.silent_from_ms[:, None]
        if not since[:, -1].any():
            self.missed = np.zeros(len(since))
            return
        units, responded = (counts.T.copy() for counts in evidence.by_row())  # numpy is slow along a short last axis
        due = units * (responded.sum(0) - responded) / np.maximum(units.sum(0) - units, 1)
        own_rate = np.minimum((responded.sum(1) + 1) / ((due * ~since).sum(1) + 1), 1)  # as a share of the others'
        self.missed = (due * since).sum(1) * own_rate
