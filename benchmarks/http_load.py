"""Requests a second and latency of one `lagwise serve` process, on loopback.

Each connection sends its next request when the last is answered. In the end Kafka must hold every event acknowledged,
or with --data the server must have counted it. The CPU time is the server's, and with --data includes the counting.
"""

import argparse
import asyncio
import itertools
import json
import re
import tempfile
import time
from collections import Counter
from functools import cache
from pathlib import Path

import numpy as np
import psutil
from peers.serving import add_bootstrap_option, published
from rich.console import Console
from rich.table import Table

from lagwise import Experiment
from lagwise.pipeline.logs.kafka.cluster import Cluster
from lagwise.pipeline.model.config import Config
from lagwise.pipeline.runtime.steering import apply
from support.server import Server, table
from support.serving import posterior
from support.worker import until

ARMS = ["control", "green", "blue"]
UNITS = itertools.count()
# The path, the events in a request, the connections, and the topic that gets them.
LOADS = [
    ("/v1/allocate", 1, 1, "allocations"),
    ("/v1/allocate", 1, 32, "allocations"),
    ("/ofrep/v1/evaluate/flags/checkout", 1, 1, "allocations"),
    ("/ofrep/v1/evaluate/flags/checkout", 1, 32, "allocations"),
    ("/v1/responses", 1, 1, "responses"),
    ("/v1/responses", 1, 32, "responses"),
    ("/v1/responses", 1000, 4, "responses"),
    ("/v1/responses", 10_000, 4, "responses"),
    ("/v1/allocations", 10_000, 4, "allocations"),
]


@cache
def template(path, events):
    """Made once, so that the callers cost little beside the server."""
    if path.startswith("/ofrep"):
        return '{"context": {"targetingKey": "user-#"}}'
    arm = ', "arm": "blue"' * (path == "/v1/allocations")
    return "\n".join(f'{{"experiment": "checkout", "unit": "user-#-{number}"{arm}}}' for number in range(events))


def request(path, events):
    body = template(path, events).replace("#", str(next(UNITS)))
    return f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()


async def call_until(deadline, port, path, events):
    """Bare streams, since an HTTP library would cost as much as the server does."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    latencies = []
    while time.perf_counter() < deadline:
        message, began = request(path, events), time.perf_counter()
        writer.write(message)
        head = await reader.readuntil(b"\r\n\r\n")
        reply = await reader.readexactly(int(re.search(rb"Content-Length: (\d+)", head)[1]))
        latencies.append(time.perf_counter() - began)
        assert head.startswith(b"HTTP/1.1 200"), json.loads(reply)
    writer.close()
    return latencies


async def load(port, path, events, connections, seconds):
    deadline = time.perf_counter() + seconds
    return np.concatenate(await asyncio.gather(*(call_until(deadline, port, path, events) for _ in range(connections))))


def measure(server, seconds, settle):
    """Prints the figures. `settle` waits until the server has dealt with so many events, by topic."""
    figures = Table("path", "events", "callers", "requests/s", "events/s", "p50 ms", "p99 ms", "CPU µs an event")
    cpu_times, acknowledged = psutil.Process(server.process.pid).cpu_times, Counter()
    for path, events, connections, topic in LOADS:
        for duration in (seconds / 2, seconds):  # the first warms up
            cpu_s, began = sum(cpu_times()[:2]), time.perf_counter()
            latencies = asyncio.run(load(server.port, path, events, connections, duration))
            rate = len(latencies) / (time.perf_counter() - began)
            acknowledged[topic] += events * len(latencies)
            settle(acknowledged)
        cost = (sum(cpu_times()[:2]) - cpu_s) / len(latencies) / events * 1e6
        percentiles = (f"{ms:.2f}" for ms in np.percentile(latencies, [50, 99]) * 1000)
        counts = (f"{number:,.0f}" for number in (events, connections, rate, rate * events))
        figures.add_row(path, *counts, *percentiles, f"{cost:,.2f}")
    Console(width=120).print(figures)
    return acknowledged


def on_kafka(bootstrap, seconds):
    with published(bootstrap, []) as topics:
        experiment = Experiment(name="checkout", arms=ARMS, update_every="1s", censor_after="10m")
        asyncio.run(apply(Cluster(topics.bootstrap, topics.prefix), Config(experiments=[experiment])))
        topics.publish(posterior({"control": 0.2, "green": 0.5, "blue": 0.3}))
        with Server("--bootstrap", topics.bootstrap, "--prefix", topics.prefix) as server:
            acknowledged = measure(server, seconds, lambda _: None)
        written = {topic: sum(record.count(b"\n") for record in topics.records(topic)) for topic in acknowledged}
        assert written == acknowledged, (written, acknowledged)


def on_disk(directory, seconds):
    def counted():
        events = server.call("/v1/posteriors/checkout")[1]["events"]
        return Counter({topic: sum(tallies.values()) for topic, tallies in events.items()})

    with tempfile.TemporaryDirectory(dir=directory) as name:
        (config := Path(name, "experiments.toml")).write_text(table("checkout", json.dumps(ARMS)))
        with Server(config, "--data", Path(name, "data")) as server:
            measure(server, seconds, lambda acknowledged: until(lambda: counted() == acknowledged))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add_bootstrap_option(parser)
    parser.add_argument("--data", metavar="DIR", help="measure the one-process server, in a new folder there")
    parser.add_argument("--seconds", type=float, default=4, help="for each load, after half as long to warm up")
    arguments = parser.parse_args()
    if arguments.data:
        on_disk(arguments.data, arguments.seconds)
    else:
        on_kafka(arguments.bootstrap, arguments.seconds)


if __name__ == "__main__":
    main()
