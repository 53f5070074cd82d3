"""Seeded events as columns, and the results that they must give."""

from dataclasses import dataclass

import numpy as np

KINDS = ("allocations", "responses", "aliases")
ARMS = ("blue", "control", "green")  # sorted, so the lower number wins a tie
ORDER, REFUND, UNSUBSCRIBE = range(3)
GOAL_NAMES = ("Order Completed", "Order Refunded", "Unsubscribed")
SEGMENTS = {"country": ("US", "DE", "GB", "FR", "BR", "IN", "JP", "PL"), "device": ("desktop", "ios", "android")}
FIGURES = ("allocations", "responses", "cents", "unsubscribes")
RESPONSE_RATES = np.array([0.03, 0.04, 0.05])
REPEATED = 0.01  # the share of units allocated twice, and of responses sent twice
LOGIN_EVERY = 10  # units


@dataclass(frozen=True)
class Workload:
    units: int = 4_000_000  # that are metered
    full: bool = False  # revenue, a guardrail, segments and logins, in a tracker's events
    format: str = "json"
    batch_records: int = 140  # what fits the 16 KiB default of Kafka's Java producer
    codec: str = "none"
    iso_times: bool = True
    experiments: int = 1
    window_ms: int = 3_600_000
    censor_ms: int = 1_800_000

    @property
    def names(self):
        return ["checkout", *(f"test-{number}" for number in range(1, self.experiments))]

    @property
    def groups(self):
        """All units, and then each segment's."""
        return [None, *((field, value) for field, values in SEGMENTS.items() for value in values if self.full)]

    def no_counts(self):
        """(experiments, arms, groups, figures)"""
        return np.zeros((self.experiments, len(ARMS), len(self.groups), len(FIGURES)), np.int64)


WORKLOADS = {
    "plain": Workload(10_000_000),
    "full": Workload(2_000_000, full=True, batch_records=15),
    "avro": Workload(6_000_000, format="avro", batch_records=300),
    "protobuf": Workload(6_000_000, format="protobuf", batch_records=300),
    "200-experiments": Workload(10_000_000, experiments=200),
    "large-batches": Workload(batch_records=5000),
    "tiny-batches": Workload(batch_records=4),
    "compressed": Workload(codec="zstd"),
    "numeric-times": Workload(iso_times=False),
}


def draw(workload, units, start_ms, ms_per_unit):
    """All events of a range of units, as columns by topic, in order of time. Unit 0 is allocated at `start_ms`.

    One first response in twenty is late. A repeated allocation may be earlier than the first, and name another arm.
    """
    random = np.random.default_rng(units.start)
    unit = np.arange(units.start, units.stop)
    first = {
        "unit": unit,
        "experiment": random.integers(workload.experiments, size=len(unit)),
        "arm": random.integers(len(ARMS), size=len(unit)),
        "time": start_ms + (unit * ms_per_unit).astype(np.int64),
    }
    if workload.full:
        first |= {field: random.integers(len(values), size=len(unit)) for field, values in SEGMENTS.items()}

    def later(events, share, **constants):
        chosen = random.random(len(events["unit"])) < share
        moved = {name: column[chosen] for name, column in events.items()}
        moved["time"] += random.exponential(workload.censor_ms / 3, chosen.sum()).astype(np.int64)
        return moved | {name: np.full(chosen.sum(), constant) for name, constant in constants.items()}

    again = later(first, REPEATED)
    again["time"] -= workload.censor_ms // 10
    again["arm"] = random.integers(len(ARMS), size=len(again["unit"]))
    exposed = {"unit": unit, "time": first["time"]}
    responses = later(exposed, RESPONSE_RATES[first["arm"]], goal=ORDER, value=0)
    if workload.full:
        orders = _merged(responses, later(responses, 0.3))
        orders["value"] = np.ceil(random.lognormal(8, 1, len(orders["unit"]))).astype(np.int64)  # in cents
        responses = _merged(orders, later(orders, 0.1, goal=REFUND), later(exposed, 0.01, goal=UNSUBSCRIBE, value=100))
    responses["id"] = np.arange(len(responses["unit"])) + 2 * units.start
    logins = later(exposed, workload.full & (unit % LOGIN_EVERY == 0))  # they may come after an order
    return {
        "allocations": _merged(first, again),
        "responses": _merged(responses, later(responses, REPEATED)),
        "aliases": _merged(logins),
    }


def _merged(*parts):
    order = np.argsort(np.concatenate([part["time"] for part in parts]), kind="stable")
    return {name: np.concatenate([part[name] for part in parts])[order] for name in parts[0]}


def expected_counts(workload, events):
    """The counting rules, applied to the columns alone. Each unit is in one experiment, and has at most one login."""
    allocations, responses = events["allocations"], events["responses"]
    order = np.lexsort([allocations["arm"], allocations["time"], allocations["unit"]])
    units, first = np.unique(allocations["unit"][order], return_index=True)
    counted = {name: column[order[first]] for name, column in allocations.items()}
    row = np.searchsorted(units, responses["unit"])
    delay = responses["time"] - counted["time"][row]
    timely = (delay >= 0) & (delay <= workload.censor_ms)
    if workload.full:  # its responses have ids, so only the earliest of each counts
        timely &= np.isin(np.arange(len(row)), np.unique(responses["id"], return_index=True)[1])

    def by_unit(goal, weights=1):
        return np.bincount(row, (timely & (responses["goal"] == goal)) * weights, len(units)).astype(np.int64)

    cents = by_unit(ORDER, responses["value"]) - by_unit(REFUND, responses["value"])
    figures = np.ones_like(units), by_unit(ORDER) > 0, cents, by_unit(UNSUBSCRIBE) > 0
    counts, cell = workload.no_counts(), counted["experiment"] * len(ARMS) + counted["arm"]
    for number, group in enumerate(workload.groups):
        inside = counted[group[0]] == SEGMENTS[group[0]].index(group[1]) if group else slice(None)
        for column, figure in enumerate(figures[:-1] if group else figures):
            sums = np.bincount(cell[inside], figure[inside], workload.experiments * len(ARMS))
            counts[:, :, number, column] = sums.reshape(-1, len(ARMS))
    return counts
