"""Three brokers, of which one freezes or loses records."""

import asyncio
import json
import logging
from contextlib import ExitStack, suppress

import pytest
from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient

from lagwise import Client, Experiment, LagwiseError
from lagwise.pipeline.logs.kafka.cluster import Cluster
from lagwise.pipeline.logs.log import Partition
from lagwise.pipeline.runtime.positions import Positions
from support.broker import ThreeBrokers, needed_programs
from support.programs import require_program
from support.serving import Topics, posterior
from support.worker import Deployment, until


@pytest.fixture(scope="module")
def brokers():
    for name in needed_programs():
        require_program(name)
    with ThreeBrokers(voters=1) as brokers:
        yield brokers


@pytest.fixture
def deployment(brokers, prefix, tmp_path):
    """The tests' own clients go through node 1, which never freezes."""
    with Deployment(brokers.nodes[1].bootstrap, prefix, tmp_path) as deployment:
        until(lambda: len(deployment.admin.list_topics(timeout=60).brokers) == 3)
        yield deployment


def state(deployment, name):
    """A client that knows the cluster may ask the frozen node, so each attempt has a new one."""

    def attempt():
        with suppress(KafkaException):
            return AdminClient(deployment.settings).list_topics(timeout=3).topics[deployment.topic(name)].partitions

    return until(attempt)[0]


def test_status_and_the_client_carry_on_when_their_leader_freezes(brokers, deployment, caplog):
    for name, partitions in {"posteriors": 1, "history": 1, "allocations": 2}.items():
        deployment.create(name, partitions, replica_assignment=[[2, 1, 3], [3, 2, 1]][:partitions])
    topics = Topics(deployment.bootstrap, deployment.prefix)
    topics.publish(posterior({"a": 1}))
    frozen_first = ",".join(brokers.nodes[node].bootstrap for node in (2, 1, 3))
    with Client(frozen_first, deployment.prefix, wait=60) as client:
        client.allocate("checkout", 0)
        assert client.flush(60)
        with brokers.nodes[2].frozen():
            for unit in range(1, 1000):
                client.allocate("checkout", unit)
            status = deployment.run("status", "--json", LAGWISE_BOOTSTRAP=frozen_first)
            assert list(json.loads(status.stdout or "{}").get("experiments", ())) == ["checkout"], status.stderr
            assert client.flush(45)
            topics.publish(posterior({"b": 1}, update=1))
            until(lambda: client.posterior("checkout").update == 1, 45)
    assert sorted(int(event["unit"]) for event in topics.events("allocations")) == list(range(1000))
    assert [record for record in caplog.records if record.exc_info or record.levelno >= logging.ERROR] == []


def test_a_log_that_an_unclean_election_cuts_and_that_grows_again_is_noticed(brokers, deployment):
    # offset      0 .. 10 .. 20 .. 40
    # node 2      kept  lost
    # node 3      kept  new ..........
    def send(name, count, **settings):
        units = ({"experiment": "e", "unit": f"{name}-{number}", "arm": "a"} for number in range(count))
        deployment.send("allocations", units, **settings)

    def counted(found):
        tallies = found["e"]["events"]["allocations"]
        return tallies["counted"], tallies["duplicate"], found["e"]["dropped"]["lost"]

    async def read_on():
        async for offset, _ in reader.read(partition, reached[-1]):
            reached.append(offset + 1)

    deployment.create("allocations", replica_assignment=[[2, 3]], config={"unclean.leader.election.enable": "true"})
    alone = {"posteriors": 1, "history": 1, "rejected": 1, "experiments": 1, "positions": 1, "checkpoints": 2}
    for name in [*alone, "responses", "aliases", "shards", "shuffle", "windows"]:
        deployment.create(name, alone.get(name, 1), replica_assignment=[[1]] * alone.get(name, 1))
    config = deployment.configure([Experiment(name="e", arms=["a", "b"], update_every="1s", censor_after="5s")])
    worker = deployment.start(config, "--shards=1")
    send("kept", 10)
    deployment.wait_for(counted, (10, 0, 0))
    partition, reached = Partition(deployment.topic("allocations"), 0), [0]
    reader = Cluster(deployment.bootstrap, "unused").connect(60)
    with asyncio.Runner() as runner, ExitStack() as cleanup:
        cleanup.callback(lambda: runner.run(reader.__aexit__()))
        with brokers.nodes[3].frozen():
            until(lambda: state(deployment, "allocations").isrs == [2])
            send("lost", 10)
            deployment.wait_for(counted, (20, 0, 0))
            runner.run(read_on())
            # A cut can be told only from a position that was committed, which may take a second more.
            positions = Positions(Cluster(deployment.bootstrap, deployment.prefix), reader)
            until(lambda: (partition.topic, 20) in [(one.topic, one.offset) for one in runner.run(positions.load())])
            assert worker.stop() == 0
            brokers.nodes[2].kill()
        until(lambda: state(deployment, "allocations").leader == 3)
        send("new", 30)
        with pytest.raises(LagwiseError, match=r"cut .* at offset 10, after it was read to 20"):
            runner.run(read_on())
    deployment.start(config)
    deployment.wait_for(lambda found: (*counted(found)[:2], counted(found)[2] > 0), (50, 0, True))
