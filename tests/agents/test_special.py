"""The distributions that stand in for scipy's."""

import subprocess
import sys

import numpy as np
import pytest
from scipy import special

from lagwise.agents.special import gamma_beyond, gamma_tail, log_ndtr, ndtr


@pytest.mark.parametrize("size", [0, 400, 8000])
def test_the_normal_distribution_is_scipys_far_into_both_tails(size):
    z = np.geomspace(1e-3, 1e6, size) * np.array([[-1], [1]])
    np.testing.assert_allclose(ndtr(z), special.ndtr(z), rtol=1e-12, atol=1e-300)
    np.testing.assert_allclose(log_ndtr(z), special.log_ndtr(z), rtol=1e-13, atol=1e-15)


@pytest.mark.parametrize("shape", [0.5, 1, 1.5, 2, 4, 7, 499.5])
def test_the_gamma_distribution_is_scipys(shape):
    x = np.geomspace(1e-30, 1e6, 500)
    np.testing.assert_allclose(gamma_tail(shape, x), special.gammaincc(shape, x), rtol=1e-10, atol=1e-300)
    for chance in (0.5, 1e-4, 1e-5, 1e-9):
        assert gamma_beyond(shape, chance) == pytest.approx(special.gammainccinv(shape, chance), rel=1e-12)


def test_a_replay_does_not_import_scipys():
    program = "import sys, lagwise.cli.replay; sys.exit('scipy.special' in sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)
