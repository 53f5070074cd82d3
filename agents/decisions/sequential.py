"""A test that may be read at every update: the Bayes factor of a mixture of half-normal effects against none.

While there is no effect the factor is a martingale, so it ever reaches t with a chance of at most 1/t (Ville's
inequality). `information` is one over the variance of a relative difference, and `z` is in standard errors.
"""

from functools import cache
from math import log

import numpy as np

from ..arrays import Floats
from ..special import log_ndtr

ERROR_RATE = 0.05
SHOWN = log(2 / ERROR_RATE)  # the log factor that suffices: half of the errors may fall on each side
STILL_SHOWN = log(2)  # what was shown stands down to this, so that nothing flickers at the threshold

_EFFECTS = ((0.15, 0.85), (0.7, 0.15))  # each half-normal's scale, and its share of the prior


def log_factor(z: Floats, information: Floats) -> Floats:
    """For "the difference is positive" (Howard and others 2021, the one-sided normal mixture)."""
    parts = []
    for scale, share in _EFFECTS:
        spread = 1 + scale**2 * information
        shrunk = z * np.sqrt(1 - 1 / spread)
        parts.append(log(2 * share) + (shrunk**2 - np.log(spread)) / 2 + log_ndtr(shrunk))
    mixed: Floats = np.logaddexp(*parts)
    return mixed


def bar(shown_before: object) -> Floats:
    return np.where(np.asarray(shown_before), STILL_SHOWN, SHOWN)


def critical_z(information: Floats) -> Floats:
    """Where the factor reaches SHOWN."""
    log_z: Floats = np.interp(np.log(np.maximum(information, 1e-12)), *_boundary())
    return np.exp(log_z)


@cache
def _boundary() -> tuple[Floats, Floats]:
    log_information = np.linspace(-20, 40, 1201)
    low, high = np.zeros(len(log_information)), np.full(len(log_information), 14.0)
    for _ in range(30):
        middle = (low + high) / 2
        passes = log_factor(np.exp(middle), np.exp(log_information)) > SHOWN
        low, high = np.where(passes, low, middle), np.where(passes, middle, high)
    return log_information, low
