import os
import shutil
import socket
import uuid

import pytest

from support.broker import Broker, container, docker_answers, needed_programs
from support.programs import require_program, unavailable


def pytest_make_parametrize_id(val, argname):
    """A compressed file holds the time, and every process must give a test the same name."""
    return argname if isinstance(val, bytes) else None


@pytest.fixture(scope="session")
def bootstrap():
    """The address of a real Kafka broker that all tests share, each under its own `prefix`."""
    if address := os.environ.get("KAFKA_BOOTSTRAP"):
        yield address
    elif docker_answers():
        with container() as address:
            yield address
    elif all(map(shutil.which, needed_programs())):
        with Broker() as broker:
            yield broker.bootstrap
    else:
        unavailable("this test needs Kafka: set KAFKA_BOOTSTRAP, start Docker, or install Java 17 and Maven")


@pytest.fixture
def prefix():
    return f"test-{uuid.uuid4().hex[:12]}"


@pytest.fixture
def nowhere():
    """An address of this test's own, at which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{held.getsockname()[1]}"


@pytest.fixture
def private_broker():
    """A running broker that the test may stop, kill and start again."""
    with _broker() as broker:
        yield broker


@pytest.fixture(scope="session")
def secure_broker():
    """A broker as hosts run theirs; its `environment(protocol, mechanism)` reaches each TLS and SASL listener."""
    require_program("openssl")
    require_program("javac")
    with _broker(secure=True) as broker:
        yield broker


def _broker(**options):
    for name in needed_programs():
        require_program(name)
    return Broker(**options)
