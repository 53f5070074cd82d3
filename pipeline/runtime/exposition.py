"""Gauges in Prometheus's text format. Its own client takes over five times as long to write them."""

from collections.abc import Iterable, Sequence
from functools import lru_cache

import prometheus_client
from prometheus_client.core import Metric
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

Sample = tuple[list[str], float | None]  # its labels' values, and its number if that is known

_ESCAPES = str.maketrans({"\\": r"\\", "\n": r"\n", '"': r"\""})


class Gauge(Metric):
    """It holds its samples as text, which only this module's `generate_latest` writes."""

    def __init__(self, name: str, meaning: str, labels: Sequence[str], samples: Iterable[Sample]) -> None:
        super().__init__(name := f"lagwise_{name}", meaning, "gauge")
        names = tuple(labels)
        self.text = "".join(
            f"{name}{_labelled(names, *values)} {floatToGoString(number)}\n"  # type: ignore[no-untyped-call]
            for values, number in samples
            if number is not None
        )


class _Alone(Collector):
    def __init__(self, family: Metric) -> None:
        self._family = family

    def collect(self) -> list[Metric]:
        return [self._family]


def generate_latest(registry: Collector) -> bytes:
    return b"".join(
        prometheus_client.generate_latest(_Alone(family)) + (family.text.encode() if isinstance(family, Gauge) else b"")
        for family in registry.collect()
    )


@lru_cache(maxsize=1 << 15)
def _labelled(names: tuple[str, ...], *values: str) -> str:
    pairs = (f'{name}="{value.translate(_ESCAPES)}"' for name, value in sorted(zip(names, values, strict=True)))
    return f"{{{','.join(pairs)}}}" if names else ""
