import os
import subprocess
import sys

import pytest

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


@kernel
def inner():
    return 1


@kernel
def outer():
    return inner()


def test_a_kernel_that_calls_a_kernel_is_told_to_share_a_routine():
    with pytest.raises(TypeError, match="inner is a kernel"):
        outer()
