"""The metrics that a worker exports of itself. gauges.py has those of the experiments."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from prometheus_client import CollectorRegistry, Counter, ProcessCollector
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from ..logs.log import Partition
from ..model.posterior import Posterior
from ..model.registry import Change
from .exposition import Gauge, Sample
from .gauges import posterior_gauges

REGISTRY = CollectorRegistry()
ProcessCollector(registry=REGISTRY)

RECORDS_READ = Counter("lagwise_records_read", "Input records that this worker has read.", ["topic"], registry=REGISTRY)
EVENTS_READ = Counter("lagwise_events_read", "Events in those records.", ["topic"], registry=REGISTRY)
CHECKPOINTS = Counter("lagwise_checkpoints", "Checkpoints that this worker has written to the log.", registry=REGISTRY)


class Vitals(NamedTuple):
    shards: int
    units: int
    lag: dict[str, int]
    watermark_ms: int
    posteriors: Sequence[Posterior]  # empty unless this worker runs the updater
    changes: Sequence[Change] = ()  # the audit trail
    slow_clocks: Mapping[Partition, int] = {}  # how far each is behind, in ms


class WorkerCollector(Collector):
    """Gauges are made at each scrape, so a worker that loses the updater stops reporting them."""

    def __init__(self, vitals: Callable[[], Vitals]) -> None:
        self._vitals = vitals
        self._written: tuple[object, list[Metric]] = None, []  # the posteriors' gauges, after what they were made of

    def collect(self) -> Iterator[Metric]:
        vitals = self._vitals()
        yield Gauge("shards", "Shards that this worker owns.", [], [([], vitals.shards)])
        yield Gauge("units", "Units that this worker remembers.", [], [([], vitals.units)])
        lags = (([topic], lag) for topic, lag in vitals.lag.items())
        yield Gauge("lag_records", "Records that this worker has yet to read.", ["topic"], lags)
        slow = (([topic, str(number)], ms / 1000) for (topic, number), ms in vitals.slow_clocks.items())
        yield Gauge(
            "slow_clock_seconds", "How old a partition's events are as they come.", ["topic", "partition"], slow
        )
        if vitals.posteriors:
            yield from _pipeline_gauges(vitals)
            source, gauges = self._written
            if source != (latest := (list(vitals.posteriors), list(vitals.changes))):
                gauges = list(posterior_gauges(*latest))
                self._written = latest, gauges
            yield from gauges


def _pipeline_gauges(vitals: Vitals) -> Iterator[Metric]:
    watermark: Sample = [], vitals.watermark_ms / 1000 or None
    yield Gauge("watermark_timestamp_seconds", "The event time up to which windows may close.", [], [watermark])
    dropped = (
        ([tally], max(getattr(one.dropped, tally) for one in vitals.posteriors))
        for tally in ("rejected", "ignored", "lost")
    )
    yield Gauge("dropped_events", "Events that belong to no experiment.", ["tally"], dropped)
