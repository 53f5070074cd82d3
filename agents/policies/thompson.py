"""Thompson sampling without sampling: each arm's chance of being the best, by quadrature."""

import numpy as np

from ..arrays import TINY, Flags, Floats, over_arms
from ..special import ndtr

_SPAN = 4.75  # standard deviations
_NODES = np.linspace(0, 1, 48)


def chance_of_best(mean: Floats, sd: Floats, active: Flags) -> Floats:
    """(*trials, arms), for independent Gaussian posteriors. Inactive arms do not compete."""
    if not active.all():
        among_all = np.zeros(mean.shape)
        if active.any():
            among_all[..., active] = chance_of_best(mean[..., active], sd[..., active], active[active])
        return among_all
    # The best rate lies above every arm's lower bound. Nodes start there, as close as the arm with the highest bound
    # needs, and widen, so that one grid serves a sharp leader and vague rivals.
    lower = mean - _SPAN * sd
    start = lower.max(-1, keepdims=True)
    scale = 4 * np.where(lower == start, sd, 0).max(-1, keepdims=True)
    stretch = np.arcsinh(((mean + _SPAN * sd).max(-1, keepdims=True) - start) / scale)
    nodes = start + scale * np.sinh(stretch * _NODES)
    log_below = np.log(ndtr((nodes[..., None, :] - mean[..., None]) / sd[..., None]) + TINY)
    log_all_below = log_below.sum(-2)
    all_below = np.exp(log_all_below)
    # The chance that the best rate falls between two nodes is shared out by each arm's part in that rise.
    each = (all_below[..., 1:] - all_below[..., :-1]) / (log_all_below[..., 1:] - log_all_below[..., :-1] + TINY)
    rises = log_below[..., 1:] - log_below[..., :-1]
    chance: Floats = np.maximum((rises @ each[..., None])[..., 0], 0)
    return chance / over_arms(chance)


def spare_share(floor: float, active: Flags) -> float:
    """The traffic that is left once every active arm has its floor."""
    return max(1 - floor * int(np.count_nonzero(active)), 0.0)


def with_floor(shares: Floats, floor: float, active: Flags) -> Floats:
    """Weights, from shares that sum to 1 over the active arms."""
    least = min(floor, 1 / max(int(np.count_nonzero(active)), 1))
    return (least + spare_share(floor, active) * shares) * active
