"""How traffic moves towards its target. Arrays are (*trials, arms).

Traffic that moves faster than responses can answer for it swings to and fro.
"""

from math import ceil, log, sqrt

import numpy as np

from ..arrays import TINY, Floats, over_arms
from ..history import History

# The step is fitted, with 15 arms, to keep the peak instability near that of the paper's dseB.
LEAST_STEP = 0.06
STEP_BY_RESPONSES = 0.013  # times the square root of those that a window draws by the end of the next
INSTANT_STEP = 1.0  # how many times more where all but every response comes in its own window
FITTED_ARMS = 15
STRIDE = 0.25  # of the way to the target, besides the step
FOOTHOLD = 1e-4  # the share from which an arm with no traffic sets out
_FORGOTTEN = 1e-5  # of a difference in shares


def natural_step(history: History, arms: int) -> Floats:
    """(*trials, 1): a few points where responses are slow or few, and no limit where each window tells all."""
    by_lag = np.maximum(over_arms(history.timely[: history.timely_bins]), 0)
    prompt = (by_lag[0] + by_lag[1]) / max(history.windows_with_traffic(), 1)
    instant = by_lag[0] / (by_lag.sum(0) + 1)
    step = (LEAST_STEP + STEP_BY_RESPONSES * np.sqrt(prompt)) * (1 + INSTANT_STEP * instant**4)
    scaled: Floats = step * np.sqrt(FITTED_ARMS / max(arms, 1))
    return scaled


def updates_to_forget(arms: int) -> int:
    """After how many natural steps it no longer shows where the shares set out: time to cross, and then to close in."""
    step = LEAST_STEP * sqrt(FITTED_ARMS / max(arms, 1))
    return ceil(1 / step + log(_FORGOTTEN) / log(1 - STRIDE - step))


def paced(shares: Floats, target: Floats, step: Floats | float) -> Floats:
    """`shares` after one update, in which none moves by more than `step`.

    They go part of the way in log weights, which averages out the target's noise but drops a hopeless arm at once.
    """
    stride = np.clip(STRIDE + step, 0, 1)
    goal = (shares + FOOTHOLD) ** (1 - stride) * target**stride
    move = goal / (over_arms(goal) + TINY) - shares
    up, down = np.clip((move, -move), 0, step * (1 - 1e-9))  # so that rounding never passes it
    wanted, offered = over_arms(up) + TINY, over_arms(down) + TINY
    moved = np.minimum(wanted, offered)
    after: Floats = np.maximum(shares + up * (moved / wanted) - down * (moved / offered), 0)
    return after
