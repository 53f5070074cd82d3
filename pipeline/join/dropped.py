"""Tallies the events that were rejected or ignored, and lays rejections at an experiment's door where it can."""

import numpy as np

from ..model.catalog import Catalog
from ..model.events import Events
from ..model.sums import Cells, columns_of, combine, pick
from .journal import ALLOCATION_TALLIES, RESPONSE_TALLIES, Tallied

_OWNERS = Cells.empty("response first_experiment end_experiment goal", "events")


def tally_dropped(events: Events, catalog: Catalog) -> Tallied:
    metrics, dropped = catalog.metrics, events.dropped
    tallies = np.zeros(len(catalog.experiments), ALLOCATION_TALLIES), np.zeros(len(metrics), RESPONSE_TALLIES)
    if not len(dropped):
        return Tallied(*tallies, events.segment_names, 0, 0, 0, 0, 0)
    rejected, response, stray = dropped["rejected"], dropped["response"], dropped["end_experiment"] == 0
    owned = pick(dropped, rejected & ~stray)
    cells = combine(_OWNERS.like(columns_of(owned) | {"events": np.ones(len(owned))}, len(owned)))
    for (is_response, first, end, goal), (count,) in zip(cells.keys.tolist(), cells.totals.tolist(), strict=True):
        if is_response:
            reads = (metrics["tallies_goal"] & (metrics["goal"] == goal)) | (
                metrics["tallies_minus"] & (metrics["minus"] == goal)
            )
            tallies[1]["rejected"][reads & (first <= metrics["experiment"]) & (metrics["experiment"] < end)] += int(
                count
            )
        else:
            tallies[0]["rejected"][first:end] += int(count)
    kinds = rejected, ~rejected, ~rejected & response, rejected & stray & ~response, rejected & stray & response
    return Tallied(*tallies, events.segment_names, *np.count_nonzero(kinds & ~dropped["again"], 1).tolist())
