import os
import resource
import subprocess
import sys

import pytest
from numba import config

from lagwise import LagwiseError
from lagwise.pipeline.native.kernel import kernel

KERNELS = """
import numpy as np
from lagwise.pipeline.native.kernel import kernel, word_at
from helpers import SCALE, shifted

@kernel
def read(data, at):
    return shifted(word_at(data, at)) * SCALE

try:
    print(read(np.zeros(64, np.uint8)[:16], AT))
except IndexError:
    print("outside")
"""
HELPERS = """
from lagwise.pipeline.native.kernel import inline
SCALE = {scale}

@inline
def shifted(word):
    return word + {shift}
"""


def run(folder, scale=1.0, shift=1, at=8, **environment):
    (folder / "helpers.py").write_text(HELPERS.format(scale=scale, shift=shift))
    if not (folder / "main.py").exists():
        (folder / "main.py").write_text(KERNELS.replace("AT", "int(input())"))
    environment = os.environ | {"NUMBA_BOUNDSCHECK": "0", "PYTHONDONTWRITEBYTECODE": "1"} | environment
    command = [sys.executable, folder / "main.py"]
    return subprocess.check_output(command, input=str(at), env=environment, text=True).strip()


def test_a_cached_kernel_follows_its_sources_and_the_checking_of_bounds(tmp_path):
    assert run(tmp_path) == "1.0"
    assert run(tmp_path, scale=2.5) == "2.5"
    assert run(tmp_path, scale=2.5, shift=2, at=9) == "5.0"
    assert run(tmp_path, scale=2.5, shift=2, at=9, NUMBA_BOUNDSCHECK="1") == "outside"
    assert run(tmp_path, scale=2.5, shift=2, at=8, NUMBA_BOUNDSCHECK="1") == "5.0"


def test_an_older_kernel_is_not_run_if_saving_the_newer_was_cut_short(tmp_path):
    assert run(tmp_path, NUMBA_CACHE_DIR=str(tmp_path)) == "1.0"
    (older,) = tmp_path.rglob("*.nbc")
    code = older.read_bytes()
    assert run(tmp_path, scale=2.5, NUMBA_CACHE_DIR=str(tmp_path)) == "2.5"
    for file in tmp_path.rglob("*.nbc"):
        file.write_bytes(code)
    assert run(tmp_path, scale=2.5, NUMBA_CACHE_DIR=str(tmp_path)) == "2.5"


def doubled(number):
    return 2 * number


@pytest.mark.parametrize("files", ["*.nbi", "*.nbc"])
@pytest.mark.parametrize("zeroed", [False, True])
def test_a_damaged_cache_is_compiled_again_and_mended(tmp_path, monkeypatch, files, zeroed):
    monkeypatch.setattr(config, "CACHE_DIR", str(tmp_path))
    assert kernel(doubled)(1) == 2
    (file,) = tmp_path.rglob(files)
    whole = file.read_bytes()
    part = len(whole) // 8
    file.write_bytes(whole[:part] + bytes(part) + whole[2 * part :] if zeroed else b"")
    for compiled in (1, 0):
        assert (loaded := kernel(doubled))(2) == 4
        assert len(loaded.stats.cache_misses) == compiled


def test_a_kernel_runs_though_the_disk_has_no_room_to_keep_it(tmp_path, monkeypatch):
    monkeypatch.setattr(config, "CACHE_DIR", str(tmp_path))
    unlimited = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10, unlimited[1]))
    try:
        result = kernel(doubled)(3)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, unlimited)
    assert result == 6
    assert not list(tmp_path.rglob("*.nbc"))


def test_with_no_writable_folder_the_error_says_what_to_set(monkeypatch):
    def refuse(*_, **__):
        raise PermissionError

    monkeypatch.setattr(os, "makedirs", refuse)
    with pytest.raises(LagwiseError, match="set NUMBA_CACHE_DIR"):
        kernel(doubled)


@kernel
def inner():
    return 1


@kernel
def outer():
    return inner()


def test_a_kernel_that_calls_a_kernel_is_told_to_share_a_routine():
    with pytest.raises(TypeError, match="inner is a kernel"):
        outer()
