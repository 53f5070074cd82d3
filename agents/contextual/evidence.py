"""All that any policy learns from. Every array has a leading axis of repeats, of length 1 on the pipeline."""

from functools import cache

import numpy as np

from ..arrays import Flags, Floats, Ints, add_cells, padded
from ..curves import lag_bins
from ..ledger import Ledger
from ..state import State

_RESOLUTION = 2  # blocks to a doubling of age: few, since each holds a matrix for each arm
_TRUST_IN_WEIGHTS = 100  # units' worth; see `_propensity`


class Evidence(State):
    """Sums over allocations and responses. They serve every policy, so an experiment can change its own.

    A lag is the number of windows from an allocation to its response.
    """

    now: int  # the first window still open
    responses_until: float  # the newest response's time, in windows
    active: Flags  # (arms,)
    weight: Floats  # (repeats, arms): as last published

    allocations: Floats  # (repeats, arms)
    allocated_xx: Floats  # (repeats, d, d)
    by_age: Ledger  # (rows, repeats, arms, 1 + d(d+1)/2): allocations, then the upper triangle of their x xᵀ

    responses: Floats  # (repeats, arms)
    reward: Floats  # (repeats, arms)
    reward_squared: Floats  # (repeats, arms)
    reward_over_propensity: Floats  # (repeats, arms)
    rx: Floats  # (repeats, arms, d)
    responded_xx: Floats  # (repeats, d, d)
    lag_edges: Floats  # (lag bins + 1,)
    by_lag: Floats  # (repeats, arms, lag bins): responses

    @classmethod
    def start(cls, repeats: int, arms: int, features: int, censor_windows: float) -> "Evidence":
        edges, timely_bins = lag_bins(censor_windows)
        return cls(
            now=0,
            responses_until=0.0,
            active=np.ones(arms, bool),
            weight=np.ones((repeats, arms)) / max(arms, 1),
            allocations=np.zeros((repeats, arms)),
            allocated_xx=np.zeros((repeats, features, features)),
            by_age=Ledger.start((repeats, arms, 1 + features * (features + 1) // 2)),
            responses=np.zeros((repeats, arms)),
            reward=np.zeros((repeats, arms)),
            reward_squared=np.zeros((repeats, arms)),
            reward_over_propensity=np.zeros((repeats, arms)),
            rx=np.zeros((repeats, arms, features)),
            responded_xx=np.zeros((repeats, features, features)),
            lag_edges=edges[: timely_bins + 1],
            by_lag=np.zeros((repeats, arms, timely_bins)),
        )

    @property
    def features(self) -> int:
        return int(self.rx.shape[2])

    def add_arms(self, arms: int) -> None:
        """`arms` is the new total. For Exp3 a new arm starts level with the best."""
        known = len(self.active)
        best = self.reward_over_propensity.max(1, keepdims=True, initial=0)
        by_arm = "weight allocations responses reward reward_squared reward_over_propensity rx by_lag"
        for name in by_arm.split():
            setattr(self, name, padded(getattr(self, name), 0, arms))
        self.by_age.store = padded(self.by_age.store, 0, 0, arms)
        self.active = np.concatenate((self.active, np.ones(arms - known, bool)))
        self.weight[:, known:] = 1 / max(arms, 1)
        self.reward_over_propensity[:, known:] = best

    def observe_allocations(self, repeat: Ints, window: Ints, arm: Ints, count: Ints, xx: Floats) -> None:
        """Each argument has one entry a cell; `xx` is (cells, d, d)."""
        add_cells(self.allocations, (repeat, arm), count)
        add_cells(self.allocated_xx, (repeat,), xx)
        upper = xx.reshape(len(xx), self.features**2).take(_triangle(self.features)[0], 1)
        rows = self.by_age.aged_rows_for(window, _RESOLUTION)
        add_cells(self.by_age.sums, (rows, repeat, arm), np.column_stack((count, upper)))

    def observe_responses(
        self,
        repeat: Ints,
        window: Ints,
        arrival: Ints,
        arm: Ints,
        count: Ints,
        reward: Floats,
        reward_squared: Floats,
        rx: Floats,
        xx: Floats,
    ) -> None:
        """Each argument has one entry a cell; `rx` is (cells, d) and `xx` is (cells, d, d)."""
        cell = (repeat, arm)
        add_cells(self.responses, cell, count)
        add_cells(self.reward, cell, reward)
        add_cells(self.reward_squared, cell, reward_squared)
        add_cells(self.reward_over_propensity, cell, reward / self._propensity(repeat, window, arm))
        add_cells(self.by_lag, (*cell, self.lag_edges[1:-1].searchsorted(arrival - window, side="right")), count)
        # Counts come in many cells, with one broadcast zero for their moments. Spelling that out would cost d² a cell.
        if xx.strides[0] or xx[:1].any():
            add_cells(self.rx, cell, rx)
            add_cells(self.responded_xx, (repeat,), xx)

    def weighted_units(self, weights: Floats) -> Floats:
        """(repeats, arms): each arm's allocations, with `weights` (repeats, arms, rows) on its blocks."""
        units: Floats = np.einsum("rab,bra->ra", weights, self.by_age.sums[..., 0])
        return units

    def weighted_xx(self, weights: Floats) -> Floats:
        """(repeats, arms, d, d): each arm's sum of x xᵀ, with `weights` (repeats, arms, rows) on its blocks."""
        sums = (weights[:, :, None, :] @ self.by_age.sums.transpose(1, 2, 0, 3))[:, :, 0, 1:]
        return sums.take(_triangle(self.features)[1], 2)

    def squared_norms(self, matrix: Floats) -> Floats:
        """(rows, repeats, arms): each block's sum of xᵀ M x, for a symmetric `matrix` (repeats, d, d)."""
        both_halves = (matrix * (2 - np.eye(self.features))).reshape(len(matrix), -1)
        upper = both_halves.take(_triangle(self.features)[0], 1)
        norms: Floats = np.einsum("braw,rw->bra", self.by_age.sums[..., 1:], upper)
        return norms

    def known_outcomes(self, all_reported: bool) -> Floats:
        """(repeats, arms): the units that a policy blind to delay learns from. It takes silence for a zero."""
        return self.responses if all_reported else self.allocations

    def reward_scale(self) -> Floats:
        """(repeats, 1): 1 for rewards between 0 and 1, which UCB and Exp3 assume; else their root mean square."""
        mean_square = self.reward_squared.sum(1, keepdims=True) / np.maximum(self.responses.sum(1, keepdims=True), 1)
        scale: Floats = np.sqrt(np.maximum(mean_square, 1))
        return scale

    def _propensity(self, repeat: Ints, window: Ints, arm: Ints) -> Floats:
        """The chance that each cell's arm had of being chosen.

        Callers need not have followed the weights, so this is the arm's share of the other units allocated about
        then, shrunk to its weight. For a unit alone in its window it is the weight itself.
        """
        row = np.maximum(self.by_age.first.searchsorted(window, side="right") - 1, 0)
        counts = np.maximum(self.by_age.store[row, repeat, :, 0], 0)
        same_arm = np.maximum(counts[np.arange(len(arm)), arm] - 1, 0)
        others = np.maximum(counts.sum(1) - 1, 0)
        chance: Floats = (same_arm + _TRUST_IN_WEIGHTS * self.weight[repeat, arm]) / (others + _TRUST_IN_WEIGHTS)
        np.maximum(chance, 1 / (others + 1e6), out=chance)
        return chance


@cache
def _triangle(features: int) -> tuple[Ints, Ints]:
    """Where a flattened symmetric matrix holds its upper triangle, and where that triangle holds each entry."""
    row, column = np.triu_indices(features)
    entry = np.zeros((features, features), np.int64)
    entry[row, column] = entry[column, row] = np.arange(len(row))
    return row * features + column, entry
