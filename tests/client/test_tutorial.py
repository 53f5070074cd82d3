"""The tutorial's own files and commands, from an empty directory to a shipped winner, across a `kill -9`."""

import subprocess
import sys
import urllib.request
from contextlib import ExitStack
from pathlib import Path

from support.server import Server, summed
from support.serving import listening
from support.worker import until

SHOP = Path(__file__).parents[2] / "examples/shop"


def counts(offer):
    arms = {name: [arm["allocations"], arm["responses"], arm["total"]] for name, arm in offer["arms"].items()}
    return arms, offer["events"], offer["dropped"]["rejected"] + offer["dropped"]["ignored"]


def advice(offer):
    return offer["decision"]["action"], offer["decision"]["arm"]


def page(port, cookie=""):
    with urllib.request.urlopen(
        urllib.request.Request(f"http://127.0.0.1:{port}", headers={"Cookie": cookie})
    ) as reply:
        return reply.read().decode()


def test_the_tutorial(tmp_path):
    with (
        Server(SHOP / "experiments.toml", "--data", tmp_path / "data") as server,
        listening(sys.executable, SHOP / "shop.py", "--port", env=server.environment) as (_, port),
    ):
        send = [sys.executable, SHOP / "shoppers.py", f"--port={port}"]
        with subprocess.Popen(
            [*send, "--visitors=4500", "--per-second=600"], stdout=subprocess.PIPE, text=True
        ) as shoppers:
            until(lambda: summed("allocations")(server.call("/v1/posteriors/offer")[1]) > [500])
            server.kill()
            server.start()
            rows = map(str.split, shoppers.communicate()[0].splitlines())
        arms = {offer: list(map(int, figures[::2])) for offer, *figures in rows}
        server.wait_for("offer", lambda offer: counts(offer)[::2], (arms, 0))
        assert counts(server.call("/v1/posteriors/offer")[1])[1]["allocations"]["crossover"] == 0

        # A visit is judged once an order has come from after its censoring ended, so the shop must stay busy.
        with subprocess.Popen([*send, "--visitors=100000", "--per-second=200"]) as shoppers, ExitStack() as ending:
            ending.callback(shoppers.kill)
            server.wait_for("offer", advice, ("ship", "bundle"))
            assert "Ship" in server.run("status")

        wider = (SHOP / "experiments.toml").read_text().replace('"bundle"]', '"bundle", "gift"]\npinned = {gift = 0.9}')
        (tmp_path / "wider.toml").write_text(wider)
        server.run("experiment", "apply", tmp_path / "wider.toml")
        server.wait_for("offer", lambda offer: "gift" in offer["arms"], True)
        assert all("teapot" in page(port) for _ in range(100))  # the shop has no such offer yet

        server.run("experiment", "ship", "offer", "bundle")
        until(lambda: "four cups" in page(port, "offer=discount"))
        server.run("experiment", "ship", "offer", "--undo")
        until(lambda: "half price" in page(port, "offer=discount"))
