"""Posteriors as Prometheus reads them."""

import subprocess
from types import SimpleNamespace

import prometheus_client
from prometheus_client.core import GaugeMetricFamily

from lagwise.pipeline.model.registry import Change
from lagwise.pipeline.runtime.exposition import Gauge, generate_latest
from lagwise.pipeline.runtime.gauges import posterior_gauges
from support.programs import require_program
from support.views import pricing


def scrape(posterior):
    gauges = posterior_gauges([posterior], [Change(action="add")])
    return generate_latest(SimpleNamespace(collect=lambda: gauges)).decode()


def test_the_decision_lifts_guardrails_and_checks_are_gauges():
    text = scrape(pricing(revision=1, value=pricing().metrics["unsubscribes"]))
    subprocess.run([require_program("promtool"), "check", "metrics"], input=text, text=True, check=True)
    lines = text.replace(',experiment="pricing"', "").replace('experiment="pricing",', "").splitlines()
    assert {
        'lagwise_decision{action="ship"} 1.0',
        'lagwise_decision{action="wait"} 0.0',
        'lagwise_lift_low{arm="premium"} 0.04',
        'lagwise_metric_lift{arm="cheap",metric="unsubscribes"} 2.0',
        'lagwise_value_mean{arm="cheap"} 0.03',
        'lagwise_guardrail{arm="cheap",metric="unsubscribes",status="broken"} 1.0',
        'lagwise_guardrail_lift{metric="unsubscribes"} 0.2',
        'lagwise_check{check="split",status="not_run"} 1.0',
    } <= set(lines)
    assert 'lagwise_metric_lift_high{arm="cheap"' not in text  # not yet known


def test_gauges_are_written_as_the_prometheus_client_writes_them():
    samples = [(['a "b" \\n\n} 1\n', "é{0}%s"], 12345678), (["", "x"], True), (["c", "y"], float("-inf"))]
    theirs = GaugeMetricFamily("lagwise_g", "A gauge.", labels=["z", "a"])
    for values, number in samples:
        theirs.add_metric(values, number)
    ours = Gauge("g", "A gauge.", ["z", "a"], [*samples, (["d", "unknown"], None)])
    expected = prometheus_client.generate_latest(SimpleNamespace(collect=lambda: [theirs]))
    assert generate_latest(SimpleNamespace(collect=lambda: [ours])) == expected


def test_no_label_comes_from_an_event():
    assert "country" not in scrape(pricing(revision=1))


def test_a_stopped_experiment_keeps_only_its_state_and_decision():
    lines = scrape(pricing(revision=1, state="stopped")).splitlines()
    kept = {line.partition("{")[0] for line in lines if not line.startswith("#")}
    assert kept == {"lagwise_experiment_info", "lagwise_decision_info", "lagwise_change_timestamp_seconds"}
    assert "pricing" not in scrape(pricing(revision=1, state="stopped", archived=True))
