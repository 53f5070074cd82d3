"""What the checks read, beyond the counts themselves."""

import numpy as np

from ...agents.arrays import with_arms
from ...agents.decisions.sample_ratio import SampleRatio
from ...agents.delays import DELAY_BINS
from ...agents.sizes import SIZE_OF_ONE
from ...agents.state import State
from ..model.experiment import Experiment
from ..model.sums import Cells, matrix
from ..native.kernel import Array
from ..window.tables import MOST_SLICES, Delta
from .side_feeds import SideFeeds
from .tables import Tables, primary

_MOST_DOUBLINGS = 64


class Intake(State):
    """What the whole pipeline has read. A stray event was rejected, and whose it was cannot be told."""

    allocations: int
    stray_allocations: int
    responses: int  # once for each experiment that was offered it
    stray_responses: int
    ignored_responses: int

    @classmethod
    def of(cls, delta: Delta) -> "Intake":
        again = delta.allocation_tallies
        counted = cells.totals["units"].sum() if (cells := delta.tables.get("allocations")) else 0
        return cls(
            allocations=int(counted + again["duplicate"].sum() + again["crossover"].sum()),
            stray_allocations=delta.stray_allocations,
            responses=int(delta.response_tallies["offered"].sum()),
            stray_responses=delta.stray_responses,
            ignored_responses=delta.ignored_responses,
        )

    def plus(self, other: "Intake", sign: int = 1) -> "Intake":
        return Intake(*(getattr(self, name) + sign * getattr(other, name) for name in self.__struct_fields__))


NO_INTAKE = Intake(0, 0, 0, 0, 0)


class Symptoms(State):
    intake_before: Intake  # the experiment began
    sample_ratio: SampleRatio
    pinned_from: int  # the first window that lies wholly under the present pinned weights
    early: Array  # (metrics, bins, arms): responses by how long before their allocations they came
    busy: Array  # (doublings,): units with at least 2 ** doublings responses
    sizes: Array  # (2, arms): the primary metric's orders, and the sum of the base-2 logs of their amounts
    side_feeds: SideFeeds
    targeted: float  # the units, times the squared relative spread of their propensities inside a slice

    @classmethod
    def start(cls, intake: Intake, metrics: int) -> "Symptoms":
        early, busy = np.zeros((metrics, DELAY_BINS, 0)), np.zeros(_MOST_DOUBLINGS)
        return cls(intake, SampleRatio.start(), 0, early, busy, np.zeros((2, 0)), SideFeeds.start(metrics), 0.0)

    def add_arms(self, arms: int) -> None:
        self.sample_ratio.add_arms(arms)
        self.side_feeds.add_arms(arms)
        self.early, self.sizes = with_arms(self.early, arms), with_arms(self.sizes, arms)

    def receive(self, tables: Tables) -> None:
        if cells := tables.get("early"):
            lead_bin = np.minimum(cells.keys["lead_bin"], DELAY_BINS - 1)
            np.add.at(self.early, (cells.keys["metric"], lead_bin, cells.keys["arm"]), cells.totals["responses"])
        if (cells := tables.get("flows")) and (cells := primary(cells[cells.keys["negative"] == 0])):
            orders, octaves = cells.totals["responses"], cells.keys["size_bin"] - SIZE_OF_ONE
            for sums, more in zip(self.sizes, (orders, orders * octaves), strict=True):
                np.add.at(sums, cells.keys["arm"], more)
        if cells := tables.get("busy"):
            np.add.at(self.busy, cells.keys["doublings"], cells.totals["units"])

    def observe_allocations(self, cells: Cells, experiment: Experiment, pinned: dict[str, float]) -> None:
        """Each is judged by the first that is known: its update's weights, its propensity, or the pinned weights."""
        keys, sums, ratio = cells.keys, cells.totals, self.sample_ratio
        arms, bandits, named = len(experiment.arms), keys["holdout"] == 0, keys["update"] >= ratio.oldest
        if len(own := sums[sums["with_propensity"] > 1]):
            count = own["with_propensity"]
            self.targeted += float(np.maximum(own["propensity"] * own["inverse_propensity"] / count - count, 0).sum())
        if (both := named & bandits & (sums["with_propensity"] > 0)).any():
            # Propensities that are not the weights of their update show it to be another pipeline's.
            update, propensity = keys["update"][both], sums["propensity"][both] / sums["with_propensity"][both]
            foreign = ~np.isclose(propensity, ratio.weights_of(update)[np.arange(len(update)), keys["arm"][both]], 0.01)
            named &= ~np.isin(keys["update"], update[foreign])
        if (chosen := named & bandits).any():
            ratio.observe_updates(keys["update"][chosen], keys["arm"][chosen], sums["units"][chosen])
        if not experiment.features and (logged := ~named & (sums["with_propensity"] != 0)).any():
            slices, row = np.unique(keys["window"][logged] * MOST_SLICES + keys["slice"][logged], return_inverse=True)
            by_slice = np.zeros((len(slices), arms, 3))
            np.add.at(by_slice, (row, keys["arm"][logged]), matrix(sums)[logged, 1:])
            ratio.observe_propensities(*by_slice.transpose(2, 0, 1))
        if pinned:
            rest = (sums["units"] - sums["with_propensity"]) * (bandits & ~named & (keys["window"] >= self.pinned_from))
            weights = np.array([pinned.get(arm, np.nan) for arm in experiment.arm_names])
            ratio.observe_pinned(np.bincount(keys["arm"], rest, arms).astype(float), weights)
