"""One experiment's part of the shards' tables. In it, an arm or a metric is named by its index in the experiment."""

from collections import defaultdict
from itertools import pairwise

import numpy as np

from ...agents.decisions.comparison import moments, tiers_of
from ...agents.sizes import SIZE_OF_ONE
from ..model.catalog import Catalog
from ..model.sums import Cells
from ..native.kernel import Array
from ..window.tables import NANOS

Tables = dict[str, Cells]


def by_experiment(tables: Tables, catalog: Catalog) -> dict[int, Tables]:
    """What units spend becomes one more metric, after the experiment's own. The cells given may be changed."""
    parts: dict[int, Tables] = defaultdict(dict)
    for name, cells in tables.items():
        experiment = catalog.arms["experiment"][cells.keys["arm"]]
        if (experiment[1:] < experiment[:-1]).any():
            order = experiment.argsort(kind="stable")
            cells, experiment = cells[order], experiment[order]
        cells.keys["arm"] = catalog.arms["index"][cells.keys["arm"]]
        if name == "amounts":
            cells.keys["metric"] = catalog.experiments["end_metric"][experiment] - cells.keys["metric"]
        elif "metric" in (cells.keys.dtype.names or ()):
            cells.keys["metric"] = catalog.metrics["index"][cells.keys["metric"]]
        starts = np.flatnonzero(np.diff(experiment, prepend=-1)).tolist()
        for start, end in pairwise([*starts, len(cells)]):
            parts[int(experiment[start])][name] = cells[start:end]
    return parts


def timely(responses: Cells) -> Cells:
    return where(responses, responses.keys["late"] == 0)


def primary(cells: Cells) -> Cells:
    return where(cells, cells.keys["metric"] == 0)


def where(cells: Cells, chosen: Array) -> Cells:
    """They are not copied if all are chosen."""
    return cells if chosen.all() else cells[chosen]


def tier(outcomes: Cells) -> Array:
    return tiers_of(np.abs(outcomes.keys["size_bin"]) - SIZE_OF_ONE)


def total(outcomes: Cells) -> Array:
    summed: Array = outcomes.totals["whole"] + outcomes.totals["nanos"] / NANOS
    return summed


def outcome_moments(outcomes: Cells) -> Array:
    size_bin = outcomes.keys["size_bin"]
    least = np.ldexp(np.where(size_bin < 0, -1.0, 1.0), np.abs(size_bin) - SIZE_OF_ONE)
    return moments(outcomes.totals["units"], total(outcomes), outcomes.totals["squared"], least)
