"""The responses that are held. Each is stored once, however many experiments and metrics it is offered to."""

from collections.abc import Iterator

import numpy as np

from ..model.catalog import SUM, Catalog
from ..model.events import PRICED, RESPONSE_FIELDS
from ..native.kernel import Array, inline, kernel
from .enrolments import Table, around, warm_row
from .table import AHEAD, NEAR, NOWHERE, warm

HELD = np.dtype([*RESPONSE_FIELDS, ("copy", "?")])  # a copy came through an alias, and goes no further
_OFFERS_AT_ONCE = 1 << 15


def matter(responses: Array, catalog: Catalog) -> Array:
    """Whether each could change an outcome. A log with a row for every unit is mostly zeros."""
    value, takes_zero = responses["value"], catalog.metrics["takes_zero"].any()
    matters: Array = (responses["id"] != 0) | (value > 0) | (value < 0) | (takes_zero & (value == 0))
    return matters


def offers(
    table: Table, metrics: Array, nodes: Array, held: Array, rows: Array, only: Array, now_s: int
) -> Iterator[tuple[Array, Array]]:
    """Rows of responses, each with a metric that reads it in an experiment that has its unit; some at a time.

    `only` gives the one experiment to try for each row, or NOWHERE for all.
    """
    at = 0
    while at < len(rows):
        found = np.empty((2, min(len(rows) * len(metrics), _OFFERS_AT_ONCE) + len(metrics)), np.int64)
        at, size = _find_offers(table, metrics, nodes, held, rows, only, now_s, at, found)
        if size:
            yield found[0, :size], found[1, :size]


@inline
def counts(metric: np.void, value: float) -> bool:
    """Otherwise it is tallied as zero."""
    return bool(value > 0 or (value < 0 and metric["measure"] == SUM) or (value <= 0 and metric["takes_zero"]))


@inline
def is_tallied(metric: np.void, goal: int) -> bool:
    return bool(metric["tallies_goal"] if goal == metric["goal"] else metric["tallies_minus"])


@inline
def _reads(metric: np.void, goal: int) -> bool:
    return bool(goal == metric["goal"] or goal == metric["minus"])


@kernel
def tally_offers(experiments: Array, metrics: Array, responses: Array, tallies: Array) -> None:
    for response in responses:
        for experiment in range(response["first_experiment"], response["end_experiment"] * (not response["origin"])):
            rules = experiments[experiment]
            for code in range(rules["first_metric"], rules["end_metric"] * (rules["live"] and not rules["anonymous"])):
                metric, tally = metrics[code], tallies[code]
                if _reads(metric, response["goal"]):
                    tally["newest_ms"] = max(tally["newest_ms"], response["time"])
                    tally["offered"] += is_tallied(metric, response["goal"])
                    tally["zero"] += is_tallied(metric, response["goal"]) and not counts(metric, response["value"])
                    if metric["measure"] == SUM:
                        blank, refund = np.isnan(response["value"]), response["goal"] == metric["minus"]
                        tally["priced"] += response["price"] == PRICED and not blank
                        tally["unpriced"] += refund if blank else response["price"] != PRICED and response["value"] > 0


@kernel
def _find_offers(
    table: Table, metrics: Array, nodes: Array, held: Array, rows: Array, only: Array, now_s: int, at: int, found: Array
) -> tuple[int, int]:
    size = 0
    while at < len(rows) and size + len(metrics) <= found.shape[1]:
        later, unit, response = rows[min(at + AHEAD, len(rows) - 1)], nodes[rows[at]], held[rows[at]]
        warm(table.by_unit, nodes[later]["key"], held[later]["first_experiment"])
        sooner = rows[min(at + NEAR, len(rows) - 1)]
        warm_row(table, nodes[sooner]["key"], nodes[sooner]["check"], held[sooner]["first_experiment"])
        first, end = np.int64(response["first_experiment"]), np.int64(response["end_experiment"])
        if only[at] != NOWHERE:
            first, end = max(first, only[at]), min(end, only[at] + 1)
        for experiment in range(first, end):
            if experiment + NEAR < end:
                warm(table.by_unit, unit["key"], experiment + NEAR)
            # By its own `remember`, so that what another experiment holds on to changes none of its counts.
            rules, looked = table.experiments[experiment], False
            if not rules["live"] or 1000 * (now_s - 1 - response["arrived_s"]) > rules["remember_ms"]:
                continue
            for code in range(rules["first_metric"], rules["end_metric"]):
                if _reads(metrics[code], response["goal"]):
                    if not looked and around(table, unit["key"], unit["check"], experiment, 0)[1] == NOWHERE:
                        break
                    found[0, size], found[1, size], size, looked = rows[at], code, size + 1, True
        at += 1
    return at, size
