"""All that has been counted, kept in two ways: by block of windows, and by lag.

A response's lag is its own window less its allocation's. Nothing is kept by window and lag at once, and blocks grow
with age, so the size of a history follows the logarithm of its length.
"""

from math import ceil, floor, prod

import numpy as np
from msgspec import Struct

from .arrays import TINY, Flags, Floats, Ints, dot, over_arms, places_in, with_arms
from .curves import THIN, lag_bins
from .ledger import Ledger
from .state import State

ALLOCATED, RESPONDED, ARRIVED = range(3)  # a response is RESPONDED in its allocation's window, and ARRIVED in its own
PATIENCE = 3  # times the mean wait of an arm's responses, which is half of the time between its loads

_BLOCK_SHARE = 1 / 8  # of a block's age, and of the traffic before it
_BLURRED_SHARE = 0.002  # of all traffic: the most whose shift between arms one merge may hide
_MERGE_EVERY = 16  # new blocks


class Shown(Struct):
    """`History.shown` for the timely lags, with each arm as far as it has been heard."""

    usual: Floats  # (bins, blocks)
    behind: list[tuple[Flags, Floats]]  # some arms, and what stands for them

    def by_lag(self, by_block: Floats) -> Floats:
        """(bins, *trials, arms): the allocations, (blocks, *trials, arms), that have had time to show each lag."""
        summed = dot(self.usual, by_block)
        for arms, shown in self.behind:
            summed[:, arms] = shown @ by_block[:, arms]
        return summed

    def by_block(self, by_lag: Floats) -> Floats:
        """(blocks, *trials, arms): how much of the curves, (bins, *trials, arms), each block has had time to show."""
        return Shown(self.usual.T, [(arms, shown.T) for arms, shown in self.behind]).by_lag(by_lag)


class History(State):
    censor_windows: float
    blocks: Ledger  # (blocks, 3, *trials, arms): ALLOCATED, RESPONDED and ARRIVED
    timely: Floats  # (bins, *trials, arms): responses by lag
    late: Floats  # (bins, *trials, arms)
    newest: Floats  # (*trials, arms): the last window in which a response came
    overdue: Floats  # (*trials, arms): the windows by which responses were handed over behind those of other arms
    responses_until: float  # as of the last update
    merged_size: int  # how many blocks the last merge left

    @classmethod
    def start(cls, censor_windows: float, shape: tuple[int, ...]) -> "History":
        lags = np.zeros((len(lag_bins(censor_windows)[0]) - 1, *shape))
        newest, overdue = np.zeros((2, *shape))
        return cls(censor_windows, Ledger.start((3, *shape)), lags, lags.copy(), newest, overdue, 0.0, 0)

    @property
    def shape(self) -> tuple[int, ...]:
        """(*trials, arms)."""
        return self.timely.shape[1:]

    @property
    def edges(self) -> Floats:
        """(bins + 1,): a bin holds the lags from its edge up to, but not at, the next."""
        return lag_bins(self.censor_windows)[0]

    @property
    def timely_bins(self) -> int:
        """How many bins a response inside the censoring window can fall in."""
        return lag_bins(self.censor_windows)[1]

    def add_arms(self, arms: int) -> None:
        self.timely, self.late = with_arms(self.timely, arms), with_arms(self.late, arms)
        self.newest, self.overdue = with_arms(self.newest, arms), with_arms(self.overdue, arms)
        self.blocks.store = with_arms(self.blocks.store, arms)

    def add_allocations(self, window: Ints, arm: Ints, count: Ints) -> None:
        self._add_by_block(ALLOCATED, window, arm, count)

    def add_responses(self, window: Ints, arrival: Ints, arm: Ints, count: Ints) -> None:
        self._add_by_block(RESPONDED, window, arm, count)
        self._add_by_block(ARRIVED, arrival, arm, count)
        self.add_by_lag(self.timely[: self.timely_bins], arrival - window, arm, count)
        np.maximum.at(self.newest.reshape(-1), arm, np.where(count > 0, arrival, 0.0))
        np.add.at(self.overdue.reshape(-1), arm, np.maximum(count, 0) * np.maximum(self.responses_until - arrival, 0))

    def add_late(self, window: Ints, arrival: Ints, arm: Ints, count: Ints) -> None:
        self.add_by_lag(self.late, arrival - window, arm, count)

    def by_block(self) -> tuple[Floats, Floats]:
        """Allocations, and their responses so far: (blocks, *trials, arms)."""
        sums = self.blocks.sums
        return np.maximum(sums[:, ALLOCATED], 0), np.maximum(sums[:, RESPONDED], 0)

    def between(self, start: float, end: float) -> Floats:
        """(3, *trials, arms): the counts of the windows from `start` up to, but not at, `end`."""
        return np.maximum(dot(self.blocks.share_between(start, end), self.blocks.sums), 0)

    def totals(self, now: int, memory: int | None) -> tuple[Floats, Floats]:
        """The allocations made, and the responses that arrived, in the last `memory` windows: (*trials, arms)."""
        counts = self.between(now - memory, now) if memory else self.between(-np.inf, np.inf)
        return counts[ALLOCATED], counts[ARRIVED]

    def received_until(self, newest_response: float) -> float:
        """The time up to which responses are in. A window that is as busy as the one before is taken to be whole.

        Otherwise times that are rounded to the hour or the day would make the newest window look nearly empty.
        """
        window = floor(newest_response)
        before, newest = (float(self.between(start, start + 1)[ARRIVED].sum()) for start in (window - 1, window))
        return max(newest_response, window + min(newest / max(before, 1), 1.0))

    def shown(self, responses_until: float, bins: int) -> Floats:
        """(bins, blocks): the share of each block's responses with each bin's lags that has had time to come."""
        return self.blocks.shown(self.edges[: bins + 1], responses_until)

    def heard_until(self, responses_until: float) -> Floats:
        """(*trials, arms): the time up to which each arm's own responses are in.

        An arm whose responses have been coming behind the others', as from a nightly load, is heard only up to its
        newest. That is excused for a few times as long as is usual for it, so an arm that breaks is still found out.
        """
        excused = np.floor(PATIENCE * self.overdue / np.maximum(self.timely.sum(0), 1))
        return np.clip(self.newest + 1, responses_until - excused, responses_until)

    def shown_by_arm(self, responses_until: float) -> "Shown":
        heard, bins = self.heard_until(responses_until), self.timely_bins
        behind = [(heard == until, self.shown(until, bins)) for until in np.unique(heard[heard < responses_until])]
        return Shown(self.shown(responses_until, bins), behind)

    def ages(self, responses_until: float) -> Floats:
        """(blocks,): in windows. The newest window whose responses have begun to come is 0 old."""
        middle: Floats = (self.blocks.first + self.blocks.last) / 2
        return np.maximum(ceil(responses_until) - 1 - middle, 0)

    def windows_with_traffic(self) -> int:
        return int((self.blocks.last + 1 - self.blocks.first)[self._traffic() > 0].sum())

    def reach(self, responses_until: float) -> float:
        """The age, in windows, up to which delays have been seen. A few stray old allocations do not extend it."""
        so_far = self._traffic().cumsum()
        if not len(so_far):
            return 0.0
        oldest = min(int(so_far.searchsorted(THIN * so_far[-1] + 2)), len(so_far) - 1)
        return max(responses_until - int(self.blocks.first[oldest]), 0.0)

    def coarsen(self, now: float) -> None:
        """Merges neighbouring blocks that are short beside their age, small beside the traffic before them, and alike.

        The first keeps ages sharp. The others keep apart the windows between which weights moved: inside one block,
        a change in the base rate would be credited to whichever arm had the traffic.
        """
        while self.blocks.size >= self.merged_size + _MERGE_EVERY:
            size = self.blocks.size
            self.blocks.merge(self._mergeable(now))
            if self.blocks.size > size - _MERGE_EVERY:
                self.merged_size = self.blocks.size

    def _mergeable(self, now: float) -> Flags:
        """(blocks,): those that may join the one before, in pairs."""
        first, last, allocations, traffic = self.blocks.first, self.blocks.last, self.by_block()[0], self._traffic()
        both, so_far = traffic[1:] + traffic[:-1], traffic.cumsum()
        shares = allocations / (over_arms(allocations) + TINY)
        shift = over_arms(np.abs(np.diff(shares, axis=0))).reshape(len(both), -1).mean(1) / 2
        by_chance = np.sqrt(shares.shape[-1] / np.maximum(np.minimum(traffic[1:], traffic[:-1]), 1))
        short = last[1:] - first[:-1] < _BLOCK_SHARE * (now - last[1:])
        small = both <= _BLOCK_SHARE * so_far[:-1]
        alike = (shift - by_chance) * both <= _BLURRED_SHARE * so_far[-1]
        fits, index = np.append(False, short & small & alike), np.arange(len(first))
        in_a_row = index - np.maximum.accumulate(index * ~fits)
        second: Flags = in_a_row % 2 == 1
        return second

    def _traffic(self) -> Floats:
        """(blocks,): the allocations of the first trial. All have the same traffic."""
        by_trial = self.blocks.sums[:, ALLOCATED].reshape(self.blocks.size, prod(self.shape[:-1]), self.shape[-1])
        return np.maximum(over_arms(by_trial[:, 0])[:, 0], 0)

    def _add_by_block(self, kind: int, window: Ints, arm: Ints, count: Ints) -> None:
        row = self.blocks.rows_for(window)
        np.add.at(self.blocks.store.reshape(-1), (row * 3 + kind) * prod(self.shape) + arm, count.astype(float))

    def add_by_lag(self, by_lag: Floats, lag: Ints, arm: Ints, count: Ints) -> None:
        lag_bin = places_in(self.edges[1 : len(by_lag)], lag + 1)
        np.add.at(by_lag.reshape(-1), lag_bin * by_lag[0].size + arm, count.astype(float))
