"""A real Apache Kafka broker on loopback, run from its own jars. Needs Java 17 and, the first time, Maven.

With no Docker, `python tests/support/broker.py` runs one in the foreground.
"""

import argparse
import hashlib
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from itertools import cycle, islice
from pathlib import Path

IMAGE = "apache/kafka:4.3.0"
POM = Path(__file__).with_suffix(".pom.xml")
POLICY = Path(__file__).with_name("HostPolicy.java")
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "lagwise"
PROTOCOLS = ("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL")
SCRAM = ("SCRAM-SHA-256", "SCRAM-SHA-512")
MECHANISMS = ("PLAIN", *SCRAM, "OAUTHBEARER")
QUICK_START = ("-Xmx512m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC")
# A block for each process, below the ports that the system hands out: nobody takes one while its server is down.
OWN_PORTS = cycle(range(10_000 + os.getpid() % 43 * 500, 32_000)[:500])

ONE_SMALL_NODE = {
    "node.id": 1,
    "process.roles": "broker,controller",
    "controller.listener.names": "CONTROLLER",
    "listener.security.protocol.map": ",".join(
        ["CONTROLLER:PLAINTEXT", "BEHIND_PROXY:PLAINTEXT", *(f"{name}:{name}" for name in PROTOCOLS)]
    ),
    "inter.broker.listener.name": "PLAINTEXT",
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 500,
    "offsets.topic.num.partitions": 1,
    "offsets.topic.replication.factor": 1,
    "transaction.state.log.num.partitions": 1,
    "transaction.state.log.replication.factor": 1,
    "transaction.state.log.min.isr": 1,
    "log.cleaner.dedupe.buffer.size": 16 << 20,
}


class Broker:
    """One private broker, which keeps its ports and data from one start to the next.

    `with Broker() as broker` starts it, and in the end removes it and its data. `settings` go into server.properties.

    `secure` makes it as hosts run theirs. It has a listener for each of SSL (which asks for a client certificate),
    SASL_PLAINTEXT and SASL_SSL; one that is reached through `hosts.Proxy`; ACLs; and the limits of HostPolicy.java.
    """

    def __init__(self, *, secure=False, port=None, settings=None, java_options=QUICK_START):
        self.directory = Path(tempfile.mkdtemp(prefix="lagwise-kafka-"))
        self.log = self.directory / "broker.log"
        self.username, self.password = "tester", secrets.token_hex(12)
        self._listeners = ("CONTROLLER", *((*PROTOCOLS, "BEHIND_PROXY") if secure else PROTOCOLS[:1]))
        self.ports = dict(zip((*self._listeners, "PROXY"), free_ports(len(self._listeners) + 1), strict=True))
        self.ports["PLAINTEXT"] = port or self.ports["PLAINTEXT"]
        self.bootstrap = self.address("PLAINTEXT")
        self._secure, self.settings, self._java_options = secure, settings or {}, java_options
        self._properties = self.directory / "server.properties"
        self._process = None

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.remove()
            raise
        return self

    def __exit__(self, *_):
        self.remove()

    @property
    def pid(self):
        return self._process.pid

    @property
    def _class_path(self):
        return os.pathsep.join([class_path(), str(self.directory)])

    def address(self, protocol):
        return f"127.0.0.1:{self.ports[protocol]}"

    def environment(self, protocol="PLAINTEXT", mechanism="PLAIN"):
        """The LAGWISE_* variables that reach one listener."""
        variables = {"BOOTSTRAP": self.address(protocol), "SECURITY_PROTOCOL": protocol}
        if protocol.endswith("SSL"):
            variables["SSL_CAFILE"] = self.directory / "authority.crt"
        if protocol == "SSL":
            variables |= {"SSL_CERTFILE": self.directory / "client.crt", "SSL_KEYFILE": self.directory / "client.key"}
        if protocol.startswith("SASL"):
            variables |= {"SASL_MECHANISM": mechanism, "SASL_USERNAME": self.username, "SASL_PASSWORD": self.password}
        return {f"LAGWISE_{name}": str(value) for name, value in variables.items()}

    def start(self):
        """Returns once the broker serves clients."""
        if not self._properties.exists():
            self._format()
        command = ["java", *self._java_options, "-cp", self._class_path, "kafka.Kafka", self._properties]
        with self.log.open("w") as log:
            self._process = subprocess.Popen(command, stdout=log, stderr=log, stdin=subprocess.DEVNULL)
        deadline = time.monotonic() + 180
        while "Kafka Server started" not in (said := self.log.read_text()):
            if self._process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"Kafka did not start:\n{said[-4000:]}")
            time.sleep(0.1)

    def stop(self):
        self._process.terminate()
        self.wait()

    def kill(self):
        self._process.kill()
        self.wait()

    @contextmanager
    def frozen(self):
        self._process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._process.send_signal(signal.SIGCONT)

    def restart(self):
        self.stop()
        self.start()

    def wait(self):
        return self._process.wait()

    def remove(self):
        if self._process:
            self.kill()
        shutil.rmtree(self.directory)

    def _format(self):
        settings = ONE_SMALL_NODE | {
            "log.dirs": (self.directory / "data").as_posix(),
            "controller.quorum.voters": f"1@{self.address('CONTROLLER')}",
            "listeners": ",".join(f"{name}://{self.address(name)}" for name in self._listeners),
            # A killed broker may register again only when its old session has run out.
            "broker.heartbeat.interval.ms": 500,
            "broker.session.timeout.ms": 5000,
        }
        users = []
        if self._secure:
            settings |= self._security()
            users = [f"--add-scram={name}=[name={self.username},password={self.password}]" for name in SCRAM]
        self._properties.write_text("".join(f"{key}={value}\n" for key, value in (settings | self.settings).items()))
        tool = ["java", *QUICK_START, "-cp", self._class_path, "kafka.tools.StorageTool"]
        run(*tool, "format", "--cluster-id=lagwiseTestClusterIdAA", f"--config={self._properties}", *users)

    def _security(self):
        make_certificates(self.directory)
        run("javac", "-J-XX:TieredStopAtLevel=1", "-proc:none", "-cp", class_path(), "-d", self.directory, POLICY)
        modules = {
            "PLAIN": f'plain.PlainLoginModule required user_{self.username}="{self.password}"',
            **dict.fromkeys(SCRAM, "scram.ScramLoginModule required"),
            "OAUTHBEARER": 'oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="broker"',
        }
        advertised = {name: self.address(name) for name in PROTOCOLS} | {"BEHIND_PROXY": self.address("PROXY")}
        return {
            "advertised.listeners": ",".join(f"{name}://{address}" for name, address in advertised.items()),
            "create.topic.policy.class.name": POLICY.stem,
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS",
            "allow.everyone.if.no.acl.found": "true",
            "quota.window.num": 2,  # so that a quota bites at once
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": (self.directory / "broker.pem").as_posix(),
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": (self.directory / "authority.crt").as_posix(),
            "listener.name.ssl.ssl.client.auth": "required",
            "sasl.enabled.mechanisms": ",".join(MECHANISMS),
            "listener.name.sasl_ssl.oauthbearer.connections.max.reauth.ms": 3_600_000,  # a login ends with its token
        } | {
            f"listener.name.{listener}.{name.lower()}.sasl.jaas.config": f"org.apache.kafka.common.security.{module};"
            for listener in ("sasl_plaintext", "sasl_ssl")
            for name, module in modules.items()
        }


class ThreeBrokers(ExitStack):
    """A cluster, with nodes 1 to 3 in `nodes`. The first `voters` of them are its controllers too."""

    def __init__(self, voters=3):
        super().__init__()
        self.nodes = {node: Broker() for node in (1, 2, 3)}
        self.bootstrap = ",".join(broker.bootstrap for broker in self.nodes.values())
        quorum = ",".join(f"{node}@{self.nodes[node].address('CONTROLLER')}" for node in range(1, voters + 1))
        for node, broker in self.nodes.items():
            self.callback(broker.remove)
            broker.settings = {"node.id": node, "controller.quorum.voters": quorum}
            broker.settings |= {
                f"{topic}.replication.factor": 3 for topic in ("offsets.topic", "transaction.state.log")
            }
            if node > voters:
                broker.settings |= {"process.roles": "broker", "listeners": f"PLAINTEXT://{broker.bootstrap}"}

    def __enter__(self):
        class_path()
        try:
            with ThreadPoolExecutor(3) as threads:  # each waits for a quorum
                list(threads.map(Broker.start, self.nodes.values()))
        except BaseException:
            self.close()
            raise
        return self


def make_certificates(directory):
    """An authority, and under it a broker's and a client's certificate, good for two days.

    The broker's has no authority key id, as Strimzi's have none.
    """

    def issue(name, *options):
        key = ["-newkey", "rsa:2048", "-nodes", "-keyout", directory / f"{name}.key"]
        certificate = ["-x509", "-days", "2", "-subj", f"/CN={name}", "-out", directory / f"{name}.crt"]
        run("openssl", "req", *key, *certificate, *options)

    issue("authority", "-addext", "keyUsage=critical,keyCertSign")
    signed = ["-CA", directory / "authority.crt", "-CAkey", directory / "authority.key"]
    signed += ["-addext", "basicConstraints=critical,CA:FALSE"]
    issue("broker", *signed, "-addext", "subjectAltName=IP:127.0.0.1", "-addext", "authorityKeyIdentifier=none")
    issue("client", *signed)
    parts = [(directory / name).read_text() for name in ("broker.key", "broker.crt")]
    (directory / "broker.pem").write_text("".join(parts))


@cache
def class_path():
    """Kafka's jars, the Java client among them. Maven fetches them once into the user's cache."""
    jars = jar_directory()
    if not jars.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            pom, fetched = shutil.copy(POM, Path(scratch, "pom.xml")), Path(scratch, "jars")
            run("mvn", "-B", "-q", "-f", pom, "dependency:copy-dependencies", f"-DoutputDirectory={fetched}")
            if not jars.exists():  # another run may have fetched them meanwhile
                fetched.rename(jars)
    return str(jars / "*")


def jar_directory():
    return CACHE / f"kafka-{hashlib.sha256(POM.read_bytes()).hexdigest()[:12]}"


def needed_programs():
    return ["java"] if jar_directory().exists() else ["java", "mvn"]


def docker_answers():
    if not shutil.which("docker"):
        return False
    return subprocess.run(["docker", "info"], capture_output=True).returncode == 0


@contextmanager
def container():
    """Yields the address of a broker in Docker."""
    from testcontainers.core.container import DockerContainer

    (port,) = free_ports(1)
    settings = ONE_SMALL_NODE | {
        "controller.quorum.voters": "1@localhost:1093",
        "listeners": f"PLAINTEXT://:{port},CONTROLLER://localhost:1093",
        "advertised.listeners": f"PLAINTEXT://127.0.0.1:{port}",
    }
    kafka = DockerContainer(IMAGE).with_bind_ports(port, ("127.0.0.1", port))
    for key, value in settings.items():
        kafka.with_env(f"KAFKA_{key.upper().replace('.', '_')}", str(value))
    with kafka:
        deadline = time.monotonic() + 180
        while b"Kafka Server started" not in (said := b"".join(kafka.get_logs())):
            if time.monotonic() > deadline:
                raise RuntimeError(f"Kafka did not start:\n{said[-4000:].decode()}")
            time.sleep(0.2)
        yield f"127.0.0.1:{port}"


def free_ports(count):
    return list(islice(filter(is_free, OWN_PORTS), count))


def is_free(port):
    with suppress(OSError), socket.create_server(("127.0.0.1", port)):
        return True
    return False


def run(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{command[0]} failed:\n{done.stdout[-4000:]}{done.stderr[-4000:]}")


def main():
    parser = argparse.ArgumentParser(description="Runs Apache Kafka until Ctrl-C. Its data is then removed.")
    parser.add_argument("--port", type=int, default=9092)
    parser.add_argument("--heap", default="1g", help="the JVM's heap (default: %(default)s)")
    arguments = parser.parse_args()
    if missing := [name for name in needed_programs() if not shutil.which(name)]:
        sys.exit(f"Kafka needs Java 17 and Maven, and PATH has no {' or '.join(missing)}")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    broker = Broker(port=arguments.port, java_options=(*QUICK_START, f"-Xmx{arguments.heap}"))
    try:
        with suppress(KeyboardInterrupt), broker:
            print(f"Kafka is listening on {broker.bootstrap}, and logs to {broker.log}", flush=True)
            sys.exit(broker.wait())
    except RuntimeError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
