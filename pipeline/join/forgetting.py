"""What the join may let go of. Only arrival makes anything old, so a backfill of any length joins in full."""

import numpy as np

from ..model.catalog import Catalog
from ..model.sums import Cells, Sums, columns_of, filled
from ..native.kernel import Array
from .enrolments import ARRIVED_S, LATEST_S, Enrolments
from .lists import Lists

_AUDIENCES = Cells.empty("first_experiment end_experiment goal", 0)


def enrolments_to_keep(enrolments: Enrolments, credits: Lists, responses: Lists, newest_ms: Array, now_s: int) -> Array:
    """Those of running experiments. Where `remember` is set, a unit goes once nothing has been heard of it for long."""
    rules, by_arm = enrolments.catalog.experiments, enrolments.catalog.arms["experiment"]
    kept: Array = rules["live"][by_arm][enrolments.rows["arm"]] & (enrolments.rows["second"] > 0)
    rows = np.flatnonzero(kept & rules["forgets"][by_arm][enrolments.rows["arm"]])
    if len(rows):
        units, heard = enrolments.rows.take(rows), np.zeros(len(kept), bool)
        experiment = by_arm[units["arm"]]
        # An allocation may come `remember` late and concern one `remember` older, hence twice.
        # Newer allocations must have come too, so that idleness forgets nothing.
        long_s = 2 * rules["remember_ms"][experiment] // 1000 + 2
        arrived_s, latest_s = (enrolments.extras[enrolments.marks(rows, mark)] for mark in (ARRIVED_S, LATEST_S))
        heard[rows] = (arrived_s + long_s > now_s) | (latest_s + long_s > newest_ms[experiment] // 1000)
        remember_ms = rules["remember_ms"][enrolments.catalog.metrics["experiment"]][credits.nodes["scope"]]
        waiting = _waited_ms(responses.rows["arrived_s"][credits.rows["response"]], now_s) <= remember_ms
        heard[credits.rows["enrolment"][waiting]] = True
        first = enrolments.find(units, experiment, np.zeros(len(rows), np.int64))  # stands for the unit
        kept[rows] = np.isin(first, first[heard[rows]])
    return kept


def responses_to_keep(responses: Lists, credits: Lists, catalog: Catalog, now_s: int) -> Array:
    """Those that are credited, and those for which some experiment that reads them still waits."""
    audiences = Sums(_AUDIENCES)
    audience = audiences.rows_for(filled(np.empty(len(responses), _AUDIENCES.keys.dtype), columns_of(responses.rows)))
    waits_ms = np.where(
        catalog.reads & catalog.experiments["live"][:, None], catalog.experiments["remember_ms"][:, None], -1
    )
    distinct = audiences.keys.tolist()
    longest_ms = np.array([waits_ms[first:end, goal].max(initial=-1) for first, end, goal in distinct], np.int64)
    kept: Array = _waited_ms(responses.rows["arrived_s"], now_s) <= longest_ms[audience]
    kept[credits.rows["response"]] = True
    return kept


def _waited_ms(arrived_s: Array, now_s: int) -> Array:
    """At least, since both are whole seconds."""
    waited_ms: Array = 1000 * np.maximum(now_s - 1 - arrived_s.astype(np.int64), 0)
    return waited_ms
