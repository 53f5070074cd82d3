"""How each contender is built and started, and how its counts are read."""

import json
import os
import re
import sysconfig
import time
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.request import ProxyHandler, build_opener

import numpy as np

from support.broker import free_ports, run
from support.schemas import StandInRegistry
from support.serving import read_latest

from .process import Process
from .records import roles, schemas
from .topics import Topics
from .workload import ARMS, FIGURES, GOAL_NAMES, SEGMENTS

CLOCKED = np.s_[:, :, 0, :2]  # each arm's allocations and responses, which are cheap to watch
PATIENCE_S = 60
# Prometheus's own parser is so slow that the clock would be coarse with many experiments.
_COUNT = re.compile(r"^lagwise_arm_(allocations|responses)\{(.*)\} (.*)", re.MULTILINE)
_LABEL = re.compile(r'(\w+)="([^"]*)"')
# The throughput collector, with room to copy each unit's state only once.
JVM = (
    "-Xms8g",
    "-Xmx12g",
    "-Xmn1g",
    "-XX:+UseParallelGC",
    "-XX:MaxTenuringThreshold=1",
    "-XX:+UseTransparentHugePages",
    "-XX:-UseDynamicNumberOfCompilerThreads",  # so that none ends, and takes its CPU time out of sight
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
)


class Running:
    """A contender at work on one set of topics."""

    def __init__(self, topics, workload, directory):
        self.topics, self.workload, self.directory = topics, workload, directory
        self.processes, self.cleanup = [], ExitStack()

    def counts(self):
        """The part of its results that stops the clock."""
        raise NotImplementedError

    def results(self):
        raise NotImplementedError

    def await_results(self, load):
        deadline = time.monotonic() + PATIENCE_S
        while not np.array_equal(found := self.results(), load.counts):
            if time.monotonic() > deadline:
                raise RuntimeError(f"its results differ from those expected by\n{found - load.counts}")
            time.sleep(0.25)

    def progress(self, load):
        """The share of the load that is done: 1 only when every count is as expected."""
        counts, expected = self.counts(), load.counts[CLOCKED]
        return 1 if np.array_equal(counts, expected) else min(counts.sum() / expected.sum(), 0.999999)

    def await_counts(self, load):
        """Looks more often as the end nears, because being looked at costs a contender CPU."""
        done, moved_at = self.progress(load), time.monotonic()
        pause_s = 0.25
        while done < 1:
            time.sleep(pause_s)
            self.sample()
            looked_at = time.monotonic()
            before, done = done, self.progress(load)
            waited_s = time.monotonic() - moved_at
            if done != before:
                pause_s, moved_at = np.clip(waited_s * (1 - done) / abs(done - before) / 3, 0.05, 1), time.monotonic()
            elif waited_s > PATIENCE_S:
                found, expected = (counts.sum(axis=0).tolist() for counts in (self.counts(), load.counts[CLOCKED]))
                raise RuntimeError(f"its counts stay at {found}, not {expected}\n{self.processes[0].complaints()}")
            pause_s = max(pause_s, min(20 * (time.monotonic() - looked_at), 5))

    def await_rest(self):
        """Until it uses under a fifth of a core, so that what is left of the warm-up is not metered."""
        for _ in range(PATIENCE_S // 2):
            self.sample()
            before = sum(self.meter("cpu_seconds"))
            time.sleep(2)
            self.sample()
            if sum(self.meter("cpu_seconds")) - before < 0.4:
                return

    def stop(self):
        for process in self.processes:
            process.stop()

    def kill(self):
        for process in self.processes:
            process.kill()

    def meter(self, figure):
        """The latest reading of each process."""
        return [getattr(process, figure) for process in self.processes]

    def sample(self):
        for process in self.processes:
            process.check()


@contextmanager
def prepared(make, broker, workload):
    """A contender, not yet started, with topics and a directory that last as long as the block."""
    topics = Topics(broker)
    with TemporaryDirectory(prefix="lagwise-peer-") as directory:
        running = make(topics, workload, Path(directory))
        with running.cleanup:
            running.cleanup.callback(running.kill)
            yield running
    topics.close()  # not after an error: Ctrl-C ends the broker too, and the request would wait for ever


class Lagwise(Running):
    def __init__(self, topics, workload, directory, workers=1):
        super().__init__(topics, workload, directory)
        self.config = directory / "experiments.toml"
        self.config.write_text(_toml(workload))
        self.ports = free_ports(workers)
        self.states = [directory / f"state-{number}" for number in range(workers)]
        self._variables = {}
        if schemas(workload):
            registry = self.cleanup.enter_context(StandInRegistry())
            for kind, text in schemas(workload).items():
                registry.register(kind, {"schema": text, "schemaType": workload.format.upper()})
            self._variables["LAGWISE_SCHEMA_REGISTRY_URL"] = registry.url

    def start(self):
        """Returns once every worker is ready."""
        command = [Path(sysconfig.get_path("scripts"), "lagwise"), "worker", self.config]
        command += ["--bootstrap", self.topics.broker.bootstrap, "--prefix", self.topics.prefix]
        self.processes = [
            Process([*command, "--port", str(port), "--state-dir", state], state.with_suffix(".out"), **self._variables)
            for port, state in zip(self.ports, self.states, strict=True)
        ]
        deadline = time.monotonic() + 3 * PATIENCE_S
        for port, process in zip(self.ports, self.processes, strict=True):
            while _get(port, "readyz") is None:
                process.check()
                if time.monotonic() > deadline:
                    raise RuntimeError(f"it did not become ready:\n{process.complaints()}")
                time.sleep(0.1)

    def counts(self):
        counts = self.workload.no_counts()[CLOCKED]
        numbers = {name: number for number, name in enumerate(self.workload.names)}
        for port in self.ports:
            for figure, labels, value in _COUNT.findall(_get(port, "metrics") or ""):
                label = dict(_LABEL.findall(labels))
                cell = numbers[label["experiment"]], ARMS.index(label["arm"]), FIGURES.index(figure)
                counts[cell] += int(float(value))
        return counts

    def results(self):
        workload, counts = self.workload, self.workload.no_counts()
        for name, posterior in read_latest(self.topics.broker.bootstrap, self.topics.prefix).items():
            own = counts[workload.names.index(name)]
            for number, group in enumerate(workload.groups):
                part = posterior.segments.get(_path_of(workload, group[0]), {}).get(group[1]) if group else posterior
                for arm, figures in part.arms.items() if part else ():
                    cents = round(100 * figures.total) if workload.full else 0
                    own[ARMS.index(arm), number, :3] = figures.allocations, figures.responses, cents
            for metric in posterior.metrics.values():
                own[:, 0, 3] = [metric.arms[arm].responses for arm in ARMS]
        return counts


def _get(port, path):
    try:
        with build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}/{path}", timeout=30) as response:
            return response.read().decode()
    except OSError:
        return None


def _toml(workload):
    lines, fields = [], roles(workload)
    for name in workload.names:
        lines += ["[[experiment]]", f'name = "{name}"', f"arms = {json.dumps(ARMS)}"]
        lines += [f'update_every = "{workload.window_ms}ms"', f'censor_after = "{workload.censor_ms}ms"']
    if workload.full:
        order, refund, unsubscribe = map(json.dumps, GOAL_NAMES)
        lines += [f"goal = {order}", 'measure = "sum"', f"minus = {refund}"]
        lines += [f"segments = {json.dumps([_path_of(workload, field) for field in SEGMENTS])}"]
        lines += ["[[experiment.metrics]]", 'name = "unsubscribes"', f"goal = {unsubscribe}"]
        lines += ['better = "lower"', "guardrail = 0.2"]
        for kind, own in fields.items():
            lines.append(f"[fields.{kind}]")
            for role in sorted({*own.values()} - {*SEGMENTS}):
                paths = [path for path in own if own[path] == role]
                lines.append(f"{role} = {json.dumps(paths if len(paths) > 1 else paths[0])}")
    return "\n".join(lines)


def _path_of(workload, segment):
    return next(path for path, role in roles(workload)["allocations"].items() if role == segment)


class Flink(Running):
    """It reads a job file, and prints what has changed in a window's figures as a list, with a key at its end."""

    def __init__(self, topics, workload, directory, slots=1, checkpoints=True):
        super().__init__(topics, workload, directory)
        self._slots, self._checkpoints = slots, checkpoints
        self._counts, self._read = workload.no_counts(), 0

    def start(self):
        workload, file = self.workload, self.directory / "job.json"
        job = {
            "bootstrap": self.topics.broker.bootstrap,
            "prefix": self.topics.prefix,
            "stateDir": str(self.directory / "state"),
            "slots": self._slots,
            "checkpoints": self._checkpoints,
            "full": workload.full,
            "windowMs": workload.window_ms,
            "censorMs": workload.censor_ms,
            "names": {"experiment": workload.names, "arm": ARMS, "goal": GOAL_NAMES, **SEGMENTS},
            "fields": roles(workload),
            "schemas": schemas(workload),
        }
        file.write_text(json.dumps(job))
        java = Path(home, "bin", "java") if (home := os.environ.get("JAVA_HOME")) else "java"
        command = [java, *JVM, "-cp", _flink_class_path(), "peers.Main", file]
        self.processes = [Process(command, self.directory / "flink.out")]

    def results(self):
        with self.processes[0].output.open("rb") as output:
            output.seek(self._read)
            whole, newline, _ = output.read().rpartition(b"\n")
        self._read += len(whole + newline)
        for line in whole.splitlines():
            *changes, key = json.loads(line[line.index(b"[") :])
            self._counts[key & 0xFFFF] += np.reshape(changes, self._counts.shape[1:])
        return self._counts

    def counts(self):
        return self.results()[CLOCKED]


@cache
def _flink_class_path():
    project = Path(__file__).with_name("flink")
    run("mvn", "-B", "-q", "-f", project / "pom.xml", "compile", "dependency:copy-dependencies")
    return f"{project}/target/classes:{project}/target/dependency/*"


CONTENDERS = {
    "lagwise": Lagwise,
    "flink": Flink,
    "lagwise-2-workers": partial(Lagwise, workers=2),
    "flink-2-slots": partial(Flink, slots=2),
    "flink-no-checkpoints": partial(Flink, checkpoints=False),
}
