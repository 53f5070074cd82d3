"""Each arm's delays as reports show them: quantiles in milliseconds, and the share that comes in time."""

from functools import lru_cache

import numpy as np
from msgspec import Struct

from .arrays import Flags, Floats, Ints, add_cells, padded, with_arms
from .curves import BINS_PER_OCTAVE, free_curve
from .ledger import Ledger
from .state import State

DELAY_BINS = 344  # a delay's bin is floor(BINS_PER_OCTAVE * log2(1 + delay_ms))
SHARES = (0.1, 0.25, 0.5, 0.75, 0.9, 0.99)
ENOUGH_CAUGHT = 0.7  # below this share the thesis finds that regret climbs

_OLD_ENOUGH = 0.05  # the share of allocations that must be twice as old as the censoring window
_FEWEST_RESPONSES = 20  # from which `caught` is told


class DelaySummary(Struct):
    shares: tuple[float, ...]
    quantiles_ms: Floats  # (arms, shares); NaN for an arm with no response
    caught: Floats  # (arms,): the thesis's rho (eq. 9); NaN while it cannot be told


class DelayProfile(State):
    """Allocations by age, and first responses by delay. The bin in which the censoring window ends is split there."""

    window_ms: int
    censor_ms: int
    allocations: Ledger  # (rows, arms)
    responses: Floats  # (arms, bins)

    @classmethod
    def start(cls, arms: int, window_ms: int, censor_ms: int) -> "DelayProfile":
        return cls(window_ms, censor_ms, Ledger.start((arms,)), np.zeros((arms, DELAY_BINS + 1)))

    def add_arms(self, arms: int) -> None:
        """`arms` is the new total."""
        self.allocations.store = with_arms(self.allocations.store, arms)
        self.responses = padded(self.responses, arms)

    def observe_allocations(self, window: Ints, arm: Ints, count: Ints) -> None:
        rows = self.allocations.aged_rows_for(window, BINS_PER_OCTAVE)
        add_cells(self.allocations.sums, (rows, arm), count)

    def observe_responses(self, delay_bin: Ints, late: Flags, arm: Ints, count: Ints) -> None:
        # The half of the split bin that is late, and every bin after it, stands one place further on.
        add_cells(self.responses, (arm, delay_bin + late), count)

    def summarise(self, responses_until_ms: int) -> DelaySummary:
        edges_ms, timely_bins = _bins(self.censor_ms)
        used = np.append(np.flatnonzero(self.responses.any(0)), timely_bins - 1)
        first, end = used.min(), used.max() + 1
        ledger, until = self.allocations, responses_until_ms / self.window_ms
        # A lag is counted from the start of the allocation's window, which is half a window before the allocation.
        exposure = ledger.shown(edges_ms[first : end + 1] / self.window_ms, until - 0.5) @ ledger.sums
        everyone, old = (
            ledger.share_between(-np.inf, until - age_ms / self.window_ms) @ ledger.sums
            for age_ms in (0, 2 * self.censor_ms)
        )
        by_delay = np.maximum(self.responses[:, first:end], 0)  # a retraction may come before what it retracts
        so_far, responses = free_curve(by_delay.T, exposure, np.maximum(everyone, 1)).T.cumsum(1), by_delay.sum(1)
        so_far /= np.where(responses > 0, so_far[:, -1], np.nan)[:, None]
        caught = so_far[:, timely_bins - 1 - first]
        # Responses as late again as the window is long must have had time to show. Until then `caught` is only a
        # bound from above, which is worth telling once it is already too low.
        told = (responses >= _FEWEST_RESPONSES) & ((old >= _OLD_ENOUGH * everyone) | (caught < ENOUGH_CAUGHT))
        return DelaySummary(SHARES, quantiles(so_far, edges_ms[first:], SHARES), np.where(told, caught, np.nan))


def quantiles(so_far: Floats, edges_ms: Floats, shares: tuple[float, ...]) -> Floats:
    """(curves, shares), from the share of responses that has come by the end of each bin: (curves, bins)."""
    wanted = np.array(shares)
    at = (so_far[:, None, :] >= wanted[:, None]).argmax(2)
    curve = np.arange(len(so_far))[:, None]
    before, after = so_far[curve, at - 1] * (at > 0), so_far[curve, at]
    start_ms = edges_ms[at]
    found: Floats = start_ms + (wanted - before) / (after - before) * (edges_ms[at + 1] - 1 - start_ms)
    return found


@lru_cache(maxsize=1024)
def _bins(censor_ms: int) -> tuple[Floats, int]:
    """The bins' edges, and how many bins lie inside the censoring window."""
    edges_ms = np.ceil(np.exp2(np.arange(DELAY_BINS + 1) / BINS_PER_OCTAVE) - 1)
    timely_bins = int(edges_ms.searchsorted(censor_ms, side="right"))
    return np.insert(edges_ms, timely_bins, censor_ms + 1), timely_bins
