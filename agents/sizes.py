"""Histograms of amounts, whose means one huge amount cannot move far."""

import numpy as np
from msgspec import Struct

from .arrays import Floats, Ints, add_cells, over_arms, with_arms
from .ledger import Ledger
from .state import State

SIZE_OF_ONE = 64  # an amount's bin is this plus the floor of its log2
_FREAKS = 2  # so many of an arm's largest amounts may be freaks: an order and its refund, say


def size_bins(amounts: Floats) -> Ints:
    """With each amount's sign, and 0 for 0."""
    bins: Ints = np.sign(amounts).astype(np.int64) * (np.frexp(amounts)[1] + (SIZE_OF_ONE - 1))
    return bins


class Moments(Struct):
    """Arrays are (kinds, *trials, arms). Freak amounts are cut down in `total` and `squared`."""

    count: Floats
    total: Floats
    squared: Floats
    cut: Floats  # what that took off `total`


class Sizes(State):
    """The count, sum and sum of squares of amounts above 0, by kind, in bins that double."""

    bins: Ledger

    @classmethod
    def start(cls, kinds: int, shape: tuple[int, ...]) -> "Sizes":
        return cls(Ledger.start((3, kinds, *shape)))

    def add_arms(self, arms: int) -> None:
        self.bins.store = with_arms(self.bins.store, arms)

    def add(self, kind: Ints, arm: Ints, size_bin: Ints, count: Ints, total: Floats, squared: Floats) -> None:
        row, store = self.bins.rows_for(size_bin.astype(np.int64)), self.bins.store
        by_arm = store.reshape(*store.shape[:3], -1)
        for moment, sums in enumerate((count, total, squared)):
            add_cells(by_arm, (row, moment, kind, arm), sums)

    def moments(self) -> Moments:
        """An amount two bins or more above its arm's third largest counts as the top of that one's bin."""
        bins = self.bins.sums
        count, total, squared = np.moveaxis(np.maximum(bins, 0) * (bins[:, :1] > 0), 1, 0)
        edges = np.exp2(self.bins.first - SIZE_OF_ONE).reshape(-1, *(1,) * (count.ndim - 1))
        as_large = count.sum(1, keepdims=True)[::-1].cumsum(0)[::-1]
        own, pooled = ((4 * edges * (rank > _FREAKS)).max(0, initial=0) for rank in (as_large, over_arms(as_large)))
        ceiling = np.where(own > 0, own, pooled)
        freak = (edges >= ceiling) & (ceiling > 0)
        kept = np.where(freak, count * ceiling / 2, total)
        squared = np.where(freak, count * (ceiling / 2) ** 2, squared)
        return Moments(count.sum(0), kept.sum(0), squared.sum(0), (total - kept).sum(0))
