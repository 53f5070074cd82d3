"""Most allocations fall in the same cell as their arm's last one. Merging them first saves looking each one up."""

import numpy as np

from ..model.catalog import Catalog
from ..native.kernel import Array, kernel
from .tables import slices_of

RUN = np.dtype(
    [
        *((name, "i8") for name in ("arm", "holdout", "update", "time", "end")),  # its times are from `time` to `end`
        *((name, "f8") for name in ("units", "with_propensity", "propensity", "inverse_propensity")),
    ]
)
_RECENT = 4096  # runs that are kept open, one for each arm unless there are more


def merge_runs(allocations: Array, counts: Array, catalog: Catalog) -> tuple[Array, Array]:
    """The runs, and the run of each allocation; -1 if its count is 0."""
    runs, run_of = np.empty(len(allocations), RUN), np.empty(len(allocations), np.int64)
    tables = catalog.experiments, slices_of(catalog.experiments["window_ms"]), catalog.arms
    return runs[: _merge(allocations, counts, *tables, np.zeros(_RECENT, np.int32), runs, run_of)], run_of


@kernel
def _merge(
    allocations: Array,
    counts: Array,
    experiments: Array,
    slices: Array,
    arms: Array,
    recent: Array,
    runs: Array,
    run_of: Array,
) -> int:
    size = 0
    for at in range(len(allocations)):
        allocation, count = allocations[at], counts[at]
        if not count:
            run_of[at] = -1
            continue
        time, slot = allocation["time"], 2 * allocation["arm"] + allocation["holdout"] & len(recent) - 1
        run = runs[recent[slot]]
        alike = (run["arm"], run["update"]) == (allocation["arm"], allocation["update"])
        if not (size and alike and run["holdout"] == allocation["holdout"] and run["time"] <= time < run["end"]):
            recent[slot], run, size = size, runs[size], size + 1
            experiment = arms[allocation["arm"]]["experiment"]
            window_ms, parts = experiments[experiment]["window_ms"], slices[experiment]
            start, closes = time - time % window_ms, time - (time + experiments[experiment]["censor_ms"]) % window_ms
            part = (time - start) * parts // window_ms
            run["time"] = max(start - (-part * window_ms // parts), closes)
            run["end"] = min(start - (-(part + 1) * window_ms // parts), closes + window_ms)
            run["arm"], run["holdout"], run["update"] = allocation["arm"], allocation["holdout"], allocation["update"]
            run["units"] = run["with_propensity"] = run["propensity"] = run["inverse_propensity"] = 0
        run_of[at] = recent[slot]
        run["units"] += count
        if allocation["propensity"] > 0:
            run["with_propensity"] += count
            run["propensity"] += count * allocation["propensity"]
            run["inverse_propensity"] += count / allocation["propensity"]
    return size
