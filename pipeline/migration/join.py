"""Format 1's events, join and deltas. It had one metric, and packed an arm and its holdout flag into a `group`."""

from collections import deque

import numpy as np

from ..join.enrolments import ENROLMENT, LATEST_S, times
from ..join.join import Join, JoinSnapshot
from ..join.journal import ALLOCATION_TALLIES, RESPONSE_TALLIES
from ..model.catalog import Catalog
from ..model.events import NO_CONTEXTS, RECORDS, Events
from ..model.sums import Cells, columns_of, combine, concatenate, filled
from ..native.kernel import Array
from ..window.tables import MOMENT_KEYS, TABLES, Delta
from .plain import Plain

_EVENT = np.dtype(
    [("key", "u8"), ("time", "i8"), ("detail", "f8"), ("place", "i8"), ("check", "u4"), ("code", "i4"), ("kind", "u1")]
)
_ALLOCATION, _WITH_CONTEXT, _RESPONSE, _ANONYMOUS, _REJECTED, _IGNORED = range(6)
_GROUP_BITS, _FORGOTTEN = 22, -2
_ALLOCATED, _JOINED, _LATE = range(3)


def convert_events(rows: bytes, contexts: Array | None, catalog: Catalog) -> Events:
    events = np.frombuffer(rows, _EVENT)
    kind = events["kind"]
    own = events[kind <= _WITH_CONTEXT]
    has_context, padded = own["kind"] == _WITH_CONTEXT, NO_CONTEXTS
    update = np.where(has_context | (own["detail"] >= 1 << 31), -1, own["detail"])
    allocations = _records("allocations", own, arm=own["code"] >> 1, holdout=own["code"] & 1, update=update)
    if contexts is not None:
        padded = np.zeros((len(own), contexts.shape[1]))
        padded[has_context] = contexts[own["detail"][has_context].astype(np.int64)]
    responses, anonymous, dropped = events[kind == _RESPONSE], events[kind == _ANONYMOUS], events[kind >= _REJECTED]
    return Events.of(
        allocations=allocations,
        contexts=padded,
        responses=_responses(responses, responses["detail"], responses["code"], catalog),
        anonymous=_records("anonymous", anonymous, value=anonymous["detail"], arm=anonymous["code"] >> 1),
        dropped=_records("dropped", dropped, rejected=dropped["kind"] == _REJECTED),
    )


def convert_memory(memory: Plain, catalog: Catalog) -> JoinSnapshot:
    """Its responses are offered again, and the journal dropped, since the updater has their counts already."""
    stays, replies, snapshot = memory["stays"], memory["replies"], JoinSnapshot.none()
    group, time_ms = stays["start"] & (1 << _GROUP_BITS) - 1, stays["start"] >> _GROUP_BITS
    experiment = catalog.arms["experiment"][group >> 1]
    features, forgets = (catalog.experiments[name][experiment] for name in ("features", "forgets"))

    snapshot.enrolments = enrolments = np.zeros(len(stays), ENROLMENT)
    enrolments["key"], enrolments["check"] = stays["key"], stays["check"]
    enrolments["second"], enrolments["millisecond"] = np.divmod(time_ms, 1000)
    enrolments["arm"], enrolments["holdout"] = group >> 1, group & 1
    ends = (words := 2 * features + 3 * forgets).cumsum()
    enrolments["extras"], snapshot.extras = ends - words, np.zeros(words.sum(), np.uint32)
    snapshot.extras[ends[forgets] + LATEST_S] = stays["latest_s"][forgets]
    owners, contexts = memory["owners"], np.ascontiguousarray(memory["contexts"]).view(np.uint32)
    for word in range(2 * features.max(initial=0)):
        own = owners[2 * features[owners["stay"]] > word]
        snapshot.extras[enrolments["extras"][own["stay"]] + word] = contexts[2 * own["context"] + word]
    snapshot.newest_ms = memory["newest_ms"]

    # A unit whose first response was forgotten must not convert again, so it is given one at its allocation.
    forgotten = (stays["response"] == _FORGOTTEN) & (time_ms > 0)
    stand_ins = _responses(stays[forgotten], 1.0, experiment[forgotten], catalog)
    stand_ins["time"] = times(enrolments[forgotten])
    held = _responses(replies, replies["value"], replies["audience"], catalog)
    join = Join(catalog, snapshot)
    deque(join.add(Events.of(responses=concatenate([stand_ins, held])), 0), 0)
    return join.snapshot()


def convert_delta(delta: Plain, catalog: Catalog) -> Delta:
    columns = _columns(delta["counts"], catalog)
    kind, totals = columns["kind"], delta["counts"]["totals"]
    columns |= {"units": totals[:, 0], "reward": totals[:, 1], "squared": totals[:, 2]}
    wanted = {"allocations": kind == _ALLOCATED, "responses": kind != _ALLOCATED}
    wanted["rewards"] = (kind == _JOINED) & catalog.experiments["has_policy"][columns["experiment"]]
    tables = {name: cells for name, rows in wanted.items() if len(cells := _cells(*TABLES[name], columns, rows))}
    moments = {}
    for experiment, cells in delta["moments"].items():
        keys = Cells.empty(MOMENT_KEYS, 0, len(cells["keys"])).keys
        moments[experiment] = Cells(filled(keys, _columns(cells, catalog)), cells["totals"])

    ids = delta["tallied"]
    joined = np.bincount(columns["experiment"], totals[:, 0] * (kind == _JOINED), len(catalog.experiments))[ids]
    by_experiment, by_metric = convert_tallies(delta["tallies"], joined)
    by_experiment["experiment"], by_metric["metric"] = ids, catalog.experiments["first_metric"][ids]
    return Delta(
        tables=tables,
        moments=moments,
        allocation_tallies=by_experiment,
        response_tallies=by_metric,
        segment_names=[],
        rejected=delta["rejected"],
        ignored=delta["ignored"],
        ignored_responses=0,
        stray_allocations=0,
        stray_responses=0,
        ignored_goals=delta["ignored_goals"],
    )


def convert_tallies(tallies: Array, joined: Array | float) -> tuple[Array, Array]:
    """From (experiments, 8), those of allocations and those of responses. What was not tallied then is 0."""
    duplicate, crossover, offered, zero, timely, late, newest_response, newest_allocation = tallies.T
    allocations = {"duplicate": duplicate, "crossover": crossover, "newest_ms": newest_allocation}
    responses = {"offered": offered, "zero": zero, "late": late, "newest_ms": newest_response}
    responses |= {"joined": joined, "duplicate": timely - joined}
    return (
        filled(np.zeros(len(tallies), ALLOCATION_TALLIES), allocations),
        filled(np.zeros(len(tallies), RESPONSE_TALLIES), responses),
    )


def _responses(source: Array, value: Array | float, audience: Array, catalog: Catalog) -> Array:
    """An audience was an experiment's id; or -1 - id, for all that had that experiment's goal."""
    shared, experiment = audience < 0, np.maximum(audience, -1 - audience)
    return _records(
        "responses",
        source,
        value=value,
        span_ms=1,
        goal=catalog.metrics["goal"][catalog.experiments["first_metric"][experiment]],
        first_experiment=np.where(shared, 0, experiment),
        end_experiment=np.where(shared, len(catalog.experiments), experiment + 1),
    )


def _columns(cells: Plain, catalog: Catalog) -> dict[str, Array]:
    kind, group, window, arrival, closing, detail = cells["keys"].T
    experiment = catalog.arms["experiment"][group >> 1]
    return {
        **{"kind": kind, "late": kind == _LATE, "responded": kind == _JOINED, "arm": group >> 1, "holdout": group & 1},
        **{"experiment": experiment, "metric": catalog.experiments["first_metric"][experiment]},
        **{"window": window, "arrival": arrival, "closing": closing, "update": detail, "delay_bin": detail},
    }


def _cells(keys: str, totals: str, columns: dict[str, Array], rows: Array) -> Cells:
    cells = Cells.empty(keys, totals, len(rows))
    return combine(Cells(filled(cells.keys, columns), filled(cells.totals, columns))[rows])


def _records(kind: str, source: Array, **columns: Array | float) -> Array:
    return filled(np.zeros(len(source), RECORDS[kind]), columns_of(source) | columns)
