"""The console of a one-process server, in a browser."""

import asyncio
import re
import subprocess
import threading
import urllib.error
import urllib.parse
import urllib.request
from contextlib import contextmanager
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest
from playwright.sync_api import expect

from lagwise import Experiment
from lagwise.pipeline.logs.kafka.cluster import Cluster
from lagwise.pipeline.logs.memory import MemoryLog
from lagwise.pipeline.model.clock import wall_clock_ms
from lagwise.pipeline.model.config import Config
from lagwise.pipeline.model.errors import LagwiseError
from lagwise.pipeline.model.registry import Change
from lagwise.pipeline.runtime import positions
from lagwise.report import liveness
from lagwise.server.console import guard
from lagwise.server.running import serving
from support.broker import free_ports
from support.browser import PHONE, cut_off
from support.site import Site
from support.views import ODD_NAMES
from support.worker import LAGWISE, Deployment, until

TOKEN = "a-token-that-is-long-enough"
expect.set_options(timeout=60_000)


class Server:
    def __init__(self, token=None, log=None):
        self.port, self.loop = free_ports(1)[0], asyncio.new_event_loop()
        self.url = f"http://127.0.0.1:{self.port}"
        self._serving = serving(log or MemoryLog(), Config(), "127.0.0.1", self.port, token)

    def __enter__(self):
        async def serve():
            async with self._serving as self.desk:
                started.set()
                await self._end.wait()

        started, self._end = threading.Event(), asyncio.Event()
        self._thread = threading.Thread(target=self.loop.run_until_complete, args=[serve()], daemon=True)
        self._thread.start()
        assert started.wait(200)
        return self

    def __exit__(self, *_):
        self.loop.call_soon_threadsafe(self._end.set)
        self._thread.join()

    def call(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self.loop).result()

    def add(self, name, arms=("control", "green")):
        """Gives the address of its page."""
        experiment = Experiment(name=name, arms=list(arms), update_every="1h", censor_after="1d")
        self.call(self.desk.submit(Change(action="add", experiment=experiment)))
        return f"{self.url}/console/experiment?{urllib.parse.urlencode({'name': name})}"

    @property
    def changes(self):
        return self.call(self.desk.changes())


@pytest.fixture(scope="module")
def server():
    with Server() as server:
        yield server


def fetch(url, form=None, **headers):
    body = form and urllib.parse.urlencode(form).encode()
    request = urllib.request.Request(url, body, {key.replace("_", "-"): value for key, value in headers.items()})
    try:
        with urllib.request.urlopen(request) as reply:
            return reply.status, reply.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()


def press(tab, name):
    """Reaches a link or a button by the keyboard alone, and presses it."""
    for _ in range(40):
        tab.keyboard.press("Tab")
        if tab.evaluate("document.activeElement.matches('a, button') && document.activeElement.innerText") == name:
            with tab.expect_navigation():
                return tab.keyboard.press("Enter")
    pytest.fail(f"the keyboard does not reach {name!r}")


def test_an_experiment_is_paused_resumed_shipped_and_rolled_back_by_keyboard(server, tab):
    tab.goto(server.add("checkout"))
    before = len(server.changes)
    press(tab, "Pause…")
    assert len(server.changes) == before  # until it is confirmed
    tab.get_by_label("Your name").fill("Growth team")
    press(tab, "Pause")
    expect(tab.locator("h1")).to_have_text("checkout paused")
    press(tab, "Resume…")
    press(tab, "Resume")
    expect(tab.locator("h1")).to_have_text("checkout running")

    press(tab, "Ship…")
    assert tab.locator(":checked").count() == 0  # no arm is advised
    tab.get_by_label("green").press("Space")
    press(tab, "Ship")
    expect(tab.locator(".headline")).to_contain_text("“green” was shipped")
    assert server.desk.posteriors()["checkout"].arms["green"].weight == 1
    press(tab, "Roll back…")
    press(tab, "Roll back")
    expect(tab.locator(".headline")).to_contain_text("“control” was shipped")
    press(tab, "Roll back…")
    press(tab, "Roll back")
    expect(tab.locator("h1")).to_have_text("checkout running")
    assert server.desk.posteriors()["checkout"].arms["green"].weight == 0.5

    lines = tab.locator("section", has_text="Audit trail").locator("li div").all_inner_texts()
    assert [line.split()[0] for line in lines[:6]] == ["took", "shipped", "shipped", "resumed", "paused", "added"]
    assert "Growth team (console, 127.0.0.1)" in lines[4]


def test_mistakes_are_explained_beside_their_fields_and_then_it_is_created(server, tab):
    server.add("taken")
    tab.set_viewport_size(PHONE)
    tab.goto(server.url)
    press(tab, "New experiment")
    wrong = {"name": "taken", "arms": "a\na", "censor_after": "a week", "cap": "50", "guarded": "unsubscribe"}
    for field, text in wrong.items():
        tab.fill(f"#{field}", text)
    press(tab, "Review")
    beside = {
        field.get_attribute("id"): field.locator("+ small .bad").inner_text()
        for field in tab.locator("[aria-invalid]").all()
    }
    assert beside.pop("censor_after").startswith("This must be a duration such as")
    assert beside == {
        "name": "There is already an experiment of this name.",
        "arms": "This names the same arm twice.",
        "cap": "This does not go with this measure.",
        "guardrail": "Fill this in.",
    }
    assert tab.input_value("#arms") == "a\na"
    assert cut_off(tab) == []

    right = {"name": "prices", "arms": "today\ndearer", "censor_after": "7d", "goal": "order", "guardrail": "20"}
    for field, text in right.items():
        tab.fill(f"#{field}", text)
    tab.select_option("#measure", "sum")
    press(tab, "Review")
    press(tab, "Edit")
    press(tab, "Review")
    assert server.changes[-1].experiment.name == "taken"
    press(tab, "Create")
    expect(tab.locator("h1")).to_have_text("prices running")
    made = server.changes[-1].experiment
    assert (made.arms, made.control, made.measure, made.cap) == (["today", "dearer"], "today", "sum", 50)
    assert [(one.goal, one.better, one.guardrail) for one in made.metrics] == [("unsubscribe", "lower", 0.2)]
    assert cut_off(tab) == []


@pytest.mark.parametrize("name", [ODD_NAMES[1], "../a&b=c#d\n%2F שלום"])
def test_odd_names_stay_text_and_reach_the_right_experiment(server, tab, name):
    tab.goto(server.add(name, ODD_NAMES))
    tab.get_by_role("link", name="Ship…").click()
    tab.get_by_role("radio").nth(4).check()
    press(tab, "Ship")
    assert (server.changes[-1].name, server.changes[-1].ship) == (name, ODD_NAMES[4])
    expect(tab.locator(".headline")).to_contain_text("was shipped")
    assert tab.locator("main script, main img").count() == 0


def test_the_audit_trail_shows_names_as_the_rest_of_the_page_does(server):
    shown = fetch(server.add("shipping", ["שלום", "ver\xadsand"]))[1]
    assert "with arms [“\u2068שלום\u2069”, “ver\xadsand”]" in shown


def test_a_confirmation_that_another_change_overtook_is_asked_again(server, tab):
    tab.goto(server.add("contested"))
    press(tab, "Stop…")
    server.call(server.desk.submit(Change(action="ship", name="contested", ship="green")))
    press(tab, "Stop")
    expect(tab.locator("main").get_by_role("alert")).to_contain_text("was changed after this form was opened")
    assert server.changes[-1].action == "ship"


def test_it_updates_by_itself_keeps_the_focus_and_says_when_it_cannot(server, tab):
    requests = []
    tab.on("request", lambda request: requests.append(request.url))
    tab.goto(server.add("live"))
    tab.get_by_role("link", name="Stop…").focus()
    tab.evaluate("document.querySelector('main').prepend(document.createElement('p'))")  # so that the link must move
    server.call(server.desk.write("allocations", b'{"experiment": "live", "unit": 1, "arm": "<b>nope"}'))
    expect(tab.locator("section", has_text="Recent rejected events").locator("li").first).to_contain_text("<b>nope")
    assert tab.evaluate("document.activeElement.innerText") == "Stop…"
    assert all(url.startswith(server.url) for url in requests)

    tab.context.set_offline(True)
    expect(tab.locator("#offline")).to_contain_text("This page is stale")
    tab.context.set_offline(False)
    expect(tab.locator("#offline")).to_be_empty()


def test_what_was_last_known_is_shown_while_the_log_is_gone(server, tab, monkeypatch):
    async def gone():
        raise LagwiseError("no broker answers")

    tab.goto(server.add("stranded"))
    expect(tab.locator(".headline")).to_be_visible()
    monkeypatch.setattr(server.desk, "changes", gone)
    tab.reload()
    expect(tab.get_by_role("status")).to_contain_text("this page may be stale")
    expect(tab.locator("#pulse")).to_be_hidden()
    expect(tab.locator(".headline")).to_be_visible()


@contextmanager
def another_site(folder, page):
    (folder / "index.html").write_text(page)
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as site:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{site.server_port}"
        site.shutdown()


def test_no_other_site_can_send_a_form_or_frame_a_page(server, tab, tmp_path):
    pause = server.add("target").replace("experiment?", "change?action=pause&")
    page = fetch(pause)[1]
    fields, before = "".join(re.findall(r'<input type="hidden".*?>', page)), len(server.changes)
    with another_site(
        tmp_path, f'<iframe src="{pause}"></iframe><form method="post" action="{pause}">{fields}<button>Go'
    ) as site:
        tab.goto(site)
        assert tab.frames[1].get_by_role("button", name="Pause").count() == 0
        tab.get_by_role("button").click()
        expect(tab.locator("main")).to_contain_text("takes forms only from its own pages")

    form = dict(re.findall(r'name="(\w+)" value="(\w+)"', fields))
    assert fetch(pause, form, Origin="http://shop.example")[0] == fetch(pause, form, Origin="null")[0] == 403
    assert fetch(pause, form | {"key": "é"})[0] == 403
    rebound = {"Host": f"shop.example:{server.port}", "Origin": f"http://shop.example:{server.port}"}
    status, shown = fetch(pause, **rebound)
    assert (status, form["key"] in shown, fetch(pause, form, **rebound)[0]) == (403, False, 403)
    assert len(server.changes) == before
    assert fetch(pause, form, Origin=server.url)[0] == 200
    assert server.changes[-1].action == "pause"


def test_with_a_token_it_needs_a_login_that_runs_out(tab, monkeypatch):
    with Server(TOKEN) as server:
        page = server.add("secret-plan")
        status, shown = fetch(server.url)
        assert (status, "secret-plan" in shown) == (401, False)
        assert fetch(page, Cookie=f"{guard.COOKIE}=99999999999999.{'0' * 64}")[0] == 401
        tab.goto(page)
        tab.get_by_label("Token").fill("not-the-token")
        press(tab, "Log in")
        expect(tab.locator("#token-note")).to_contain_text("That is not the token")
        tab.get_by_label("Token").fill(TOKEN)
        press(tab, "Log in")
        expect(tab.locator("h1")).to_have_text("secret-plan running")
        (cookie,) = tab.context.cookies()
        assert cookie["httpOnly"] and TOKEN not in cookie["value"] + tab.content()
        assert fetch(f"{server.url}/v1/posteriors", Cookie=f"{cookie['name']}={cookie['value']}")[0] == 401
        press(tab, "Pause…")
        press(tab, "Pause")
        assert server.changes[-1].action == "pause"

        monkeypatch.setattr(guard, "wall_clock_ms", lambda: wall_clock_ms() + guard.SESSION_MS)
        expect(tab.locator("h1")).to_have_text("Log in")
        tab.goto("about:blank")


def test_on_kafka_it_steers_notices_a_dead_worker_and_a_logout_holds_everywhere(
    tab, bootstrap, prefix, tmp_path, monkeypatch
):
    async def start_worker():
        site.start()

    monkeypatch.setattr(positions, "_HEARTBEAT_S", 0.2)
    site = Site(log := Cluster(bootstrap, prefix))
    with Deployment(bootstrap, prefix, tmp_path), Server(TOKEN, log) as server, Server(TOKEN, log) as other:
        server.call(server.desk.apply(Config()))
        server.call(start_worker())
        tab.goto(server.add("checkout"))
        tab.get_by_label("Token").fill(TOKEN)
        press(tab, "Log in")
        press(tab, "Ship…")
        tab.get_by_label("green").check()
        press(tab, "Ship")
        expect(tab.locator(".headline")).to_contain_text("“green” was shipped")

        def beats():
            return server.call(server.desk.heartbeat_ms()) or 0

        idle_ms = wall_clock_ms() + 1500
        until(lambda: beats() > idle_ms)
        server.call(site.kill())
        monkeypatch.setattr(liveness, "_LONGEST_SILENCE_MS", 500)
        expect(tab.locator("h1")).to_have_text("checkout not updating")

        copied = "{name}={value}".format(**tab.context.cookies()[0])
        assert fetch(other.url, Cookie=copied)[0] == 200
        press(tab, "Log out")
        assert [fetch(one.url, Cookie=copied)[0] for one in (server, other)] == [401, 401]
        tab.goto("about:blank")


def test_the_web_demo_sends_traffic_to_its_experiments_and_to_new_ones(tab):
    (port,) = free_ports(1)
    with subprocess.Popen([LAGWISE, "demo", "--web", f"--port={port}"], stderr=subprocess.PIPE, text=True) as demo:
        try:
            assert f"http://localhost:{port}/" in demo.stderr.readline()
            tab.goto(f"http://localhost:{port}/console/new")
            new = {"name": "mine", "arms": "a\nb\nc", "update_every": "1s", "goal": "order", "segments": "country"}
            for field, text in (new | {"minus": "refund", "guarded": "leave", "guardrail": "5"}).items():
                tab.fill(f"#{field}", text)
            tab.select_option("#measure", "sum")
            for button in ("Review", "Create"):
                tab.get_by_role("button", name=button).click()
            tab.get_by_role("link", name="Experiments").click()
            expect(tab.locator(".list small", has_text=re.compile("running · [1-9]"))).to_have_count(5)
            expect(tab.locator("main")).to_contain_text("simulated")
        finally:
            demo.terminate()
    assert demo.returncode == 0
