"""The normal and gamma distributions. Importing `scipy.special` would take a sixth of a small replay's time."""

import math
from functools import lru_cache

import numpy as np

from .arrays import Floats

_MANY = 2000  # numbers, from which scipy's loop is worth its import
_FAR = -30.0  # standard deviations, beyond which a chance nears the smallest float


def ndtr(z: Floats) -> Floats:
    """The standard normal distribution function."""
    if z.size < _MANY:
        return erfc(z * -math.sqrt(0.5)) / 2
    from scipy import special

    return np.asarray(special.ndtr(z))


def log_ndtr(z: Floats) -> Floats:
    """Its log. The far tail is Abramowitz and Stegun's 26.2.12."""
    near = np.log(ndtr(np.maximum(z, _FAR)))
    if not (far := z < _FAR).any():
        return near
    x = 1 / np.minimum(z, _FAR) ** 2
    series = 1 - x * (1 - 3 * x * (1 - 5 * x * (1 - 7 * x)))
    return np.where(far, np.log(series) + (np.log(x) - math.log(2 * math.pi) - 1 / x) / 2, near)


def gamma_tail(shape: float, x: Floats) -> Floats:
    """The chance of more than `x`, which is above 0, for a `shape` that is whole or a half."""
    tail = erfc(np.sqrt(x)) if shape % 1 else np.zeros(x.shape)
    powers = np.arange(shape % 1, shape)
    log_factorials = np.array([math.lgamma(power + 1) for power in powers.tolist()])
    summed: Floats = tail + np.exp(np.log(x)[..., None] * powers - x[..., None] - log_factorials).sum(-1)
    return summed


@lru_cache(maxsize=1024)
def gamma_beyond(shape: float, chance: float) -> float:
    """The inverse of `gamma_tail`, for a chance from 1e-9 to a half."""
    low, high = 0.01, 2 * shape + 50
    for _ in range(12):
        grid = np.linspace(low, high, 33)
        below = max(int(np.count_nonzero(gamma_tail(shape, grid[:-1]) > chance)), 1)
        low, high = grid[below - 1 : below + 1].tolist()
    return high


def erfc(x: Floats) -> Floats:
    return np.fromiter(map(math.erfc, x.ravel().tolist()), float, x.size).reshape(x.shape)
