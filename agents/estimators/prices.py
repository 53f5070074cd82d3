"""How large each arm's orders and refunds are, when a sale or a season moves the prices of all arms alike."""

import numpy as np

from ..arrays import TINY, Floats, Ints, add_cells, dot, over_arms, with_arms
from ..history import History
from ..ledger import Ledger
from ..sizes import SIZE_OF_ONE, Moments
from ..state import State
from .levels import confounding

PRICE_SPREAD = 0.1  # the expected variance of the arms' log prices
_PRIOR_ARMS = 3.0  # what that counts for, beside the spread that the arms show
_FLOW_SPREAD = 0.02  # the same of a flow's size in one arm, given the arm's price and the flow's usual size
_BEND = 0.3466  # log2(1 + u) is within 0.008 of u + _BEND * u * (1 - u), for u from 0 to 1


def mean_sizes(flows: Moments) -> tuple[Floats, Floats, Floats]:
    """(flows, *trials, arms): the mean size of a response, and its relative variance; then that of one response.

    Each is shrunk to the arm's price times the flow's usual size, and prices are shrunk across arms.
    """
    count, total = flows.count, flows.total
    responses = count.sum(0)
    overall = np.where(over_arms(responses) > 0, over_arms(total.sum(0)) / (over_arms(responses) + TINY), 1)
    relative_squares = np.maximum(flows.squared * count**2 / (total**2 + TINY) - count, 0)
    scatter = (over_arms(relative_squares.sum(0)) + 1) / (over_arms(np.maximum(count - 1, 0).sum(0)) + 1)
    price, spread = np.ones(responses.shape), np.full(overall.shape, PRICE_SPREAD)

    def usual() -> Floats:
        return (over_arms(total / price) + 0.1 * overall) / (over_arms(count) + 0.1)

    for _ in range(3):
        own = responses / (responses + scatter / spread)
        log_price = np.log((total / usual()).sum(0) / (responses + TINY) + TINY)
        log_price -= over_arms(own * log_price) / (over_arms(own) + TINY)
        spread = (over_arms((own * log_price) ** 2) + _PRIOR_ARMS * PRICE_SPREAD) / (over_arms(own) + _PRIOR_ARMS)
        price = own * np.exp(log_price) + 1 - own
        spread = (_PRIOR_ARMS * spread + (price - 1) ** 2) / (_PRIOR_ARMS + 1)  # an arm far from the rest is let go
    worth = scatter / _FLOW_SPREAD
    return (total + worth * usual() * price) / (count + worth), scatter / (count + worth), scatter


class PriceLevels(State):
    """The logarithms of first orders, which one huge order hardly moves, by block of the history."""

    blocks: Ledger  # (2, *trials, arms): their count and their sum

    @classmethod
    def start(cls, shape: tuple[int, ...]) -> "PriceLevels":
        return cls(Ledger.start((2, *shape)))

    def add_arms(self, arms: int) -> None:
        self.blocks.store = with_arms(self.blocks.store, arms)

    def add(self, window: Ints, arm: Ints, size_bin: Ints, count: Ints, total: Floats, squared: Floats) -> None:
        # A quadratic stands for the logarithm inside a bin, so that cells add and cancel however they are batched.
        doublings = size_bin.astype(float) - SIZE_OF_ONE
        least = np.exp2(doublings)
        linear, square = total / least - count, squared / least**2 - 2 * total / least + count
        logs = np.log(2) * (count * doublings + linear + _BEND * (linear - square))
        row, store = self.blocks.rows_for(window), self.blocks.store
        for kind, sums in enumerate((count, logs)):
            add_cells(store.reshape(len(store), 2, -1), (row, kind, arm), sums)

    def correction(self, history: History, buyers: Floats, kept: Floats, scatter: Floats) -> tuple[Floats, Floats]:
        """What takes each arm's mean size from the times when it had traffic to all the times that are remembered.

        Also the relative variance that this adds. Each block of the history has so many `buyers` in the end, and is
        `kept` so far. `scatter` is the variance of one order's logarithm.
        """
        block = history.blocks.last.searchsorted(self.blocks.first)
        self.blocks.merge(np.diff(block, prepend=-1) == 0)
        block = np.minimum(np.unique(block), len(kept) - 1)
        buyers, kept = buyers[block], kept[block]
        count = np.maximum(self.blocks.sums[:, 0], 0)
        logs, orders, traffic = self.blocks.sums[:, 1] * (count > 0), count.sum(0), over_arms(count)
        logs = logs - count * logs.sum(0) / (orders + TINY)

        # Least squares for log size = arm + level, with levels shrunk by how little they seem to vary. Once they
        # clearly do they are all but free, or a part of each change would go to whichever arm had the traffic.
        excess = (over_arms(logs) ** 2 / (traffic + TINY) - scatter * (traffic > 0)).sum(0)
        excess = np.maximum(excess, 1e-9)
        clearly = excess**2 / (2 * scatter**2 * ((traffic > 0).sum(0) + 1))  # z², were the levels all alike
        pull = 1 / (traffic + 0.1 + scatter * over_arms(orders) / excess / (1 + clearly))
        spent = np.moveaxis(count, 0, -1) @ np.moveaxis(count * pull, 0, -2)
        covariance = np.linalg.inv((orders + 1e-6)[..., None] * np.eye(orders.shape[-1]) - spent)
        arm = -(covariance @ (count * pull * over_arms(logs)).sum(0)[..., None])[..., 0]
        log_level = over_arms(logs - count * arm) * pull
        added = confounding(covariance, orders + 1e-6) * (orders > 0)

        level, recent = np.exp(log_level), dot(kept, count) + 1 + scatter / PRICE_SPREAD
        usual = (dot(kept, buyers * level) + TINY) / (dot(kept, buyers) + TINY)
        own = ((count * level).sum(0) + TINY * usual) / (orders + TINY)
        lately = dot(kept, logs - count * (arm + log_level)) / recent  # 0 unless some blocks have faded
        return usual / own * np.exp(lately), scatter * (added + 1 / recent - 1 / (recent + orders - dot(kept, count)))
