"""The engine's memory for a unit with one allocation and no response, and its time for an event, as units mount."""

import argparse
import resource

import numpy as np
import psutil
import pyarrow as pa

from lagwise import Engine, Experiment

START_MS, BATCH = 1_772_359_200_000, 100_000
ARMS = pa.array(["control", "green", "blue"])


def allocations(first):
    unit = np.arange(first, first + BATCH)
    return pa.table({"unit": pa.array(unit).cast(pa.string()), "arm": ARMS.take(unit % 3), "time": START_MS + unit})


def peak_bytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def cpu_seconds():
    return np.array(resource.getrusage(resource.RUSAGE_SELF)[:2])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--units", type=int, nargs="+", default=[1_000_000, 10_000_000, 30_000_000, 100_000_000])
    experiment = Experiment(name="e", arms=ARMS.to_pylist(), update_every="1h", censor_after="7d")
    Engine([experiment]).add_allocations(allocations(0))
    engine, process, units = Engine([experiment]), psutil.Process(), 0
    before = process.memory_info().rss
    print(
        f"{'units':>12} {'B a unit':>9} {'at the peak':>12} {'ns an event since the last row: own':>36} {'kernel':>7}"
    )
    for goal in sorted(parser.parse_args().units):
        spent, began_at = np.zeros(2), units
        while units < goal:
            table, began = allocations(units), cpu_seconds()
            engine.add_allocations(table)
            spent, units = spent + cpu_seconds() - began, units + BATCH
        assert engine.posterior("e").events.allocations.counted == units
        held, peak = ((size - before) / units for size in (process.memory_info().rss, peak_bytes()))
        own_ns, kernel_ns = spent / (units - began_at) * 1e9
        print(f"{units:>12,} {held:>9.1f} {peak:>12.1f} {own_ns:>36.0f} {kernel_ns:>7.0f}", flush=True)


if __name__ == "__main__":
    main()
