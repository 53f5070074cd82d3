import re
import subprocess
import sys
from pathlib import Path

import pytest

from lagwise.cli import first_run


@pytest.mark.parametrize(
    ("line", "cached", "starts"),
    [
        ("replay x.toml", False, 1),
        ("replay x.toml", True, 0),
        ("replay --help", False, 0),
        ("serve --data=here", False, 1),
        ("serve --port 80", False, 0),
        ("check x.toml --allocations a.csv", False, 0),
    ],
)
def test_a_second_process_starts_only_for_a_join_that_is_needed_and_not_compiled(monkeypatch, line, cached, starts):
    started = []
    monkeypatch.setattr(first_run, "KERNELS", [("lagwise.pipeline.join.credits", lambda: cached)])
    monkeypatch.setattr(first_run, "_compile_join_aside", lambda: started.append(line))
    monkeypatch.setattr(first_run.os, "cpu_count", lambda: 2)
    run = first_run.FirstRun(line.split())
    for module in ("hashing", "times"):
        run.on_compiling(f"lagwise.pipeline.decode.{module}")
    assert len(started) == starts


def test_only_a_terminal_is_told_of_each_module_and_once(monkeypatch, capsys):
    first_run.FirstRun([]).on_compiling("lagwise.server.lines")
    assert not capsys.readouterr().err
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    run = first_run.FirstRun([])
    for module in ("pipeline.decode.times", "pipeline.decode.times", "server.lines"):
        run.on_compiling(f"lagwise.{module}")
    notice, *steps = capsys.readouterr().err.splitlines()
    assert notice.startswith("Compiling")
    assert [step.split()[-1] for step in steps] == ["decode.times", "server.lines"]


def test_the_line_that_compiles_the_images_kernels_runs(tmp_path):
    (code,) = re.findall(
        r'^RUN python -c "(.*)"$', (Path(__file__).parents[2] / "Dockerfile").read_text(), re.MULTILINE
    )
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
