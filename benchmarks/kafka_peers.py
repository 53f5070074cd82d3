"""Gives the same backlog on a real broker to lagwise and to Flink, checks their results, and compares their cost."""

import argparse
import json
import signal
import sys
import time

import numpy as np
from peers.contenders import CONTENDERS, prepared
from peers.process import cpu_seconds
from peers.topics import benchmark_broker, past_start_ms, prebuilt
from peers.workload import WORKLOADS
from rich.console import Console
from rich.table import Table

MOST_WARM_UP_UNITS = 2_000_000
PEERS = {"lagwise": "flink", "lagwise-2-workers": "flink-2-slots"}
LEADS = {
    "events_per_cpu_second_without_jit": "lead over Flink, by CPU less JIT",
    "events_per_cpu_second_with_broker": "with the broker's CPU",
    "events_per_second": "by the clock",
}

COLUMNS = {
    "events": "events",
    "events_per_cpu_second": "events a CPU-second",
    "events_per_cpu_second_without_jit": "the same, less JIT",
    "events_per_second": "events a second",
    "peak_megabytes": "peak MB",
    "growth_bytes_per_unit": "growth, B a unit",
    "broker_cpu_ns_per_event": "broker CPU, ns an event",
}


def measure(broker, contender, workload, units, start_ms):
    """Meters from one drained state to the next, so that no stage can run ahead of the meter."""
    warm_up = range(min(units // 3, MOST_WARM_UP_UNITS))
    with prepared(contender, broker, workload) as running:
        topics, each = running.topics, running.meter
        warm_load = topics.fill(workload, warm_up, start_ms)
        with topics.held_back():
            load = topics.fill(workload, range(warm_up.stop, warm_up.stop + units), start_ms)
            running.start()
            running.await_counts(warm_load)
            running.await_rest()
            warm_cpu, warm_bytes = each("cpu_seconds"), sum(each("resident_bytes"))
            warm_jit = running.processes[0].jit_seconds()
            broker_cpu, began = cpu_seconds(broker.pid), time.monotonic()
        running.await_counts(warm_load + load)
        seconds, drained_cpu, drained_bytes = time.monotonic() - began, each("cpu_seconds"), sum(each("resident_bytes"))
        jit = running.processes[0].jit_seconds() - warm_jit
        running.await_results(warm_load + load)
        running.stop()  # metered too, since the last checkpoint or commit is part of the work
        broker_cpu = cpu_seconds(broker.pid) - broker_cpu
        checkpoints = running.processes[0].complaints().count("is complete")
    cpu = [end - start for start, end in zip(warm_cpu, each("cpu_seconds"), strict=True)]
    return {
        "units": units,
        "events": load.events,
        "events_per_cpu_second": load.events / sum(cpu),
        "events_per_cpu_second_without_jit": load.events / (sum(cpu) - jit),
        "events_per_cpu_second_with_broker": load.events / (sum(cpu) - jit + broker_cpu),
        "events_per_second": load.events / seconds,
        "peak_megabytes": sum(each("peak_bytes")) / 1e6,
        "growth_bytes_per_unit": (drained_bytes - warm_bytes) / units,
        "broker_cpu_ns_per_event": broker_cpu / load.events * 1e9,
        "flink_checkpoints": checkpoints,
        "cpu_seconds_by_process": cpu,
        "start_and_warm_up_cpu_seconds": sum(warm_cpu),
        "stop_cpu_seconds": sum(each("cpu_seconds")) - sum(drained_cpu),
    }


def compare(arguments):
    """Yields a row for each workload and contender. One that fails costs only its own row."""
    with benchmark_broker() as broker:
        for workload_name in arguments.workloads:
            workload = WORKLOADS[workload_name]
            units = arguments.units or workload.units
            start_ms = past_start_ms(workload, units + MOST_WARM_UP_UNITS)
            prebuilt.cache_clear()
            # Protobuf is held to Flink's speed on Avro.
            runs = {name: [] for name in arguments.only if not (workload.format == "protobuf" and "flink" in name)}
            for name in [*runs] * arguments.repeats:
                began = time.monotonic()
                try:
                    row = measure(broker, CONTENDERS[name], workload, units, start_ms)
                    outcome = "{events_per_cpu_second:,.0f} events a CPU-second, {events_per_second:,.0f} a second"
                    outcome = outcome.format_map(row)
                except RuntimeError as error:
                    row, outcome = {"error": str(error)}, f"failed: {error}"
                print(f"{workload_name}, {name} ({time.monotonic() - began:.0f} s): {outcome}", file=sys.stderr)
                runs[name].append(row)
            yield from ({"workload": workload_name, "contender": name} | medians(rows) for name, rows in runs.items())


def medians(rows):
    failed = [row for row in rows if "error" in row]
    return failed[0] if failed else {name: np.median([row[name] for row in rows], 0).tolist() for name in rows[0]}


def show(rows, as_json):
    if as_json:
        print(json.dumps(rows, indent=2))
        return
    table = Table("workload", "contender", box=None, caption="Every row with figures gave the expected results.")
    for heading in [*COLUMNS.values(), *LEADS.values()]:
        table.add_column(heading, justify="right", max_width=12)
    measured = {(row["workload"], row["contender"]): row for row in rows if "error" not in row}
    for row in rows:
        figures = ["failed"] if "error" in row else [f"{row[name]:,.0f}" for name in COLUMNS]
        peer = measured.get((row["workload"].replace("protobuf", "avro"), PEERS.get(row["contender"])))
        if peer and "error" not in row:
            figures += [f"{row[name] / peer[name]:.2f}×" for name in LEADS]
        table.add_row(row["workload"], row["contender"], *figures)
    Console(width=180).print(table)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--units", type=int, help="metered, after warm-up (default: 2 to 10 million, by workload)")
    parser.add_argument("--only", nargs="+", choices=CONTENDERS, default=["lagwise", "flink"])
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=["plain", "full", "avro", "protobuf"])
    parser.add_argument("--repeats", type=int, default=1, help="runs of each contender, in turn; medians are shown")
    parser.add_argument("--json", action="store_true", help="print one JSON document and nothing else")
    arguments = parser.parse_args()
    if arguments.units is not None and arguments.units < 1000:
        parser.error("--units must be at least 1000")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    rows = []
    try:
        rows.extend(compare(arguments))
    finally:  # an interrupted run keeps the rows that it has
        show(rows, arguments.json)
    sys.exit(any("error" in row for row in rows))


if __name__ == "__main__":
    main()
