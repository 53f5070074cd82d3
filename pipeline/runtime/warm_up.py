"""Compiles the kernels before a worker is ready, so that its first events do not look like a stall."""

import gc
from functools import cache

import msgspec
import numpy as np

from ..decode.decoder import Decoder
from ..decode.formats.json_lines import Records
from ..decode.rules import Source
from ..join.dropped import tally_dropped
from ..join.join import Join
from ..join.journal import Journal
from ..join.responses import tally_offers
from ..model.catalog import Catalog
from ..model.config import Layout
from ..model.events import KIND_NAMES, RECORDS, Events
from ..model.experiment import Experiment
from ..model.limits import EARLIEST_MS
from ..model.registry import Change, Registry
from ..window.windows import Windows

_EXPERIMENT = Experiment(
    name="x", arms=["a"], update_every="1s", censor_after="1s", remember="1s", features=1, segments=["alias"]
)


@cache
def compile_kernels() -> None:
    catalog = _catalog()
    event = {"unit": "\n", "alias": "b", "arm": "a", "time": EARLIEST_MS, "value": 1, "id": 1, "context": [1]}
    records = Records.of_lines(msgspec.json.encode(event))._replace(timestamp=np.array([0]))
    for decoder in (Decoder([Source(kind, Layout())], catalog) for kind in KIND_NAMES):
        for batch in decoder.scan(records):
            decoder.decode(batch, EARLIEST_MS).events.split(2)
    compile_join()
    gc.freeze()  # or each collection would walk all that the compiler left


def compile_join() -> None:
    """One unit's events, the later ones first, take every way through it.

    A first run that has this done aside makes its own join at once, and meets the windows before the credits. So that
    neither process waits for the other, the tallies come first here, and the windows last.
    """
    catalog, none = _catalog(), Events.of()
    tally_offers(catalog.experiments, catalog.metrics, none.responses.copy(), tally_dropped(none, catalog).responses)
    join, journal = Join(catalog), list[Journal]()
    for time_ms in (EARLIEST_MS + 1, EARLIEST_MS):
        allocations, responses = (np.zeros(1, RECORDS[kind]) for kind in ("allocations", "responses"))
        allocations["time"] = responses["time"] = time_ms
        responses["value"] = responses["id"] = responses["span_ms"] = responses["end_experiment"] = 1
        details = {"contexts": np.ones((1, 1)), "segments": np.ones((1, 1), np.uint32)}
        journal += join.add(Events.of(allocations=allocations, responses=responses, **details), 0)  # type: ignore[arg-type]
    (windows := Windows(catalog)).add(journal)
    windows.drain()
    for time_ms in (EARLIEST_MS, 2 * EARLIEST_MS):
        join.forget(time_ms)


def _catalog() -> Catalog:
    return Catalog.of(Registry.of([Change(action="add", experiment=_EXPERIMENT)]))


if __name__ == "__main__":
    gc.disable()
    compile_join()
