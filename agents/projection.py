"""Projects a flow of responses into the lags that no allocation has reached yet.

A free curve says nothing about those lags. So this averages over a grid of smooth curves, each weighed by how well it
explains the lags seen. Arms share a shape of curve, or a whole curve, unless their responses say otherwise.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial

import numpy as np
from msgspec import Struct

from .arrays import TINY, Floats, over_arms
from .special import erfc, gamma_beyond, gamma_tail

# Real delays follow no smooth curve. So however many responses an arm has, they count as at most so many for choosing
# one, and where lags have been seen the chosen curve counts as only so many beside them.
_SHAPE_RESPONSES, _CURVE_RESPONSES = 200.0, 150.0
_POOLED_MISFIT_RESPONSES = 10.0  # what it counts for in one bin, against all arms departing from it alike
_ALL_ALIKE, _ODD_SHAPE = 0.5, 0.1  # the prior chances that all arms have one curve, and that an arm has its own shape
_PRIOR_ARMS = 3.0  # what the expected spread of the arms' rates counts for, beside the spread that they show
_ROUNDS = 3  # of fitting that prior
_CAUGHT_POWER = 4  # a censoring window is chosen to catch most responses: a curve's prior is its share, to this power
_STRAYS = 0.002  # the share of responses that follows no curve
_MOMENTS = (np.arange(6) + 0.5) / 6  # at which a delay may start inside a bin of lags

Shape = Callable[[Floats], Floats]  # the distribution function of a delay, counted in medians


def _lognormal(sigma: float, delay: Floats) -> Floats:
    return erfc(np.log(delay) / (-sigma * np.sqrt(2))) / 2


def _gamma(shape: float, delay: Floats) -> Floats:
    return 1 - gamma_tail(shape, delay * gamma_beyond(shape, 0.5))


def _half_at_once(delay: Floats) -> Floats:
    return (delay > 1e-9) * (1 - 0.5 ** (1 + delay))


_FIRST_SHAPES: tuple[Shape, ...] = (
    *(partial(_lognormal, sigma) for sigma in (0.3, 0.5, 0.7, 0.9, 1.15, 1.5, 2.2)),
    *(partial(_gamma, shape) for shape in (0.5, 1, 2, 4)),
    _half_at_once,
)
_LATER_SHAPES = partial(_lognormal, 0.3), partial(_lognormal, 0.9), partial(_gamma, 1), partial(_gamma, 2)


class Grid(Struct):
    shares: Floats  # (..., bins, shapes * medians): of a flow's responses, in each bin of lags
    prior: Floats  # (shapes, medians)


class Projection(Struct):
    """Responses for each unit of exposure, inside the censoring window."""

    by_lag: Floats  # (bins, *trials, arms)
    variance: Floats  # (*trials, arms): of their sum, relative to its square
    shared_variance: Floats  # the same, of what all arms have in common


def first_grid(edges: Floats, censor_windows: float) -> Grid:
    """Curves for delays from the allocation."""
    shortest = min(0.1, censor_windows / 100)
    onward = _onward(tuple(edges), censor_windows, _FIRST_SHAPES, shortest, medians=36, starts=1)
    return Grid(onward.shares[0], onward.prior)


def later_grid(edges: Floats, censor_windows: float, first_curve: Floats) -> Grid:
    """Curves for delays from a first response, whose own lags follow `first_curve`: (bins, *trials, arms)."""
    shortest = censor_windows / 50
    onward = _onward(tuple(edges), censor_windows, _LATER_SHAPES, shortest, medians=12, starts=len(first_curve))
    return Grid(np.tensordot(first_curve, onward.shares, (0, 0)), onward.prior)


def project(grid: Grid, responses: Floats, exposure: Floats, spread: float) -> Projection:
    """`responses` and `exposure` are (bins, *trials, arms). `spread` is the expected variance of the log rates."""
    count = responses.sum(0)
    shown = _times(exposure, grid.shares) + TINY  # (*trials, arms, curves)
    multinomial = _times(responses, np.log(grid.shares)) - count[..., None] * np.log(shown)
    multinomial /= 1 + count[..., None] / _SHAPE_RESPONSES

    # Each arm's rate has a Gamma prior, fitted across arms, which is worth so many responses. Under it, an arm with few
    # responses is likelier to be slow than to be poor.
    chance, _ = _weigh(multinomial, grid.prior)
    centre = (over_arms(count) + 0.5) / (over_arms((chance * shown).sum(-1)) + 1)
    worth = np.full(centre.shape, 1 / spread)
    for _ in range(_ROUNDS):
        shape, precision = count + worth, shown + (worth / centre)[..., None]
        negative_binomial = count[..., None] * np.log(shown) - shape[..., None] * np.log(precision)
        chance, alike = _weigh(multinomial + negative_binomial, grid.prior)
        rates = shape[..., None] / precision
        rate = (chance * rates).sum(-1)
        between = np.maximum((chance * rates**2).sum(-1) / rate**2 - 1, 0)
        informed = over_arms(np.clip(1 - (between + 1 / shape) * worth, 0.02, 1))  # arms, each by its data's share
        centre = centre * np.exp(np.clip(over_arms(np.log(rate / centre)) / (informed + 0.5), -1, 1))
        worth = (informed + _PRIOR_ARMS) / (over_arms(np.log(rate / centre) ** 2) + _PRIOR_ARMS * spread)

    smooth = np.moveaxis((grid.shares @ (chance * rates)[..., None])[..., 0], -1, 0)
    by_lag, misfit = _blend(smooth, responses, exposure)
    return Projection(by_lag, 1 / shape + (1 - alike) * between + misfit, alike * between)


def _blend(smooth: Floats, responses: Floats, exposure: Floats) -> tuple[Floats, Floats]:
    """The smooth rates by lag, giving way to those seen; and the relative variance that their misfit leaves."""
    seen, expected = (over_arms(each) + _POOLED_MISFIT_RESPONSES for each in (responses, smooth * exposure))
    smooth = smooth * seen / expected
    rate = smooth.sum(0)
    weight = 1 / (rate * exposure + _CURVE_RESPONSES)
    by_lag = (rate * responses + _CURVE_RESPONSES * smooth) * weight
    curve = by_lag / by_lag.sum(0)
    misfit = (curve * weight * (exposure / ((curve * exposure).sum(0) + TINY) - 1) ** 2).sum(0)
    return by_lag, np.minimum(misfit, 1 / _CURVE_RESPONSES)  # beyond that, the grid's own doubt is the larger


def _times(by_lag: Floats, shares: Floats) -> Floats:
    return (np.moveaxis(by_lag, 0, -1)[..., None, :] @ shares)[..., 0, :]


def _weigh(log_likelihood: Floats, prior: Floats) -> tuple[Floats, Floats]:
    """Each arm's posterior over the curves, (*trials, arms, curves), and the chance that all arms have the same one."""
    log_likelihood = log_likelihood - log_likelihood.max(-1, keepdims=True)
    together, log_together = _normalised(log_likelihood.sum(-2, keepdims=True) + np.log(prior.ravel()))

    alone = np.exp(log_likelihood).reshape(*log_likelihood.shape[:-1], *prior.shape) * prior
    shape_prior, by_shape = prior.sum(1), alone.sum(-1)
    given_shape = (1 - _ODD_SHAPE) * by_shape / shape_prior + _ODD_SHAPE * by_shape.sum(-1, keepdims=True)
    shapes, log_apart = _normalised(np.log(given_shape).sum(-2, keepdims=True) + np.log(shape_prior))
    others = shapes / given_shape  # what the other arms say of the shared shape
    apart = alone * ((1 - _ODD_SHAPE) * others / shape_prior + _ODD_SHAPE * others.sum(-1, keepdims=True))[..., None]

    alike = np.exp(-np.logaddexp(0, log_apart - log_together + np.log(1 / _ALL_ALIKE - 1)))
    return alike * together + (1 - alike) * apart.reshape(log_likelihood.shape), alike[..., 0]


def _normalised(log_weights: Floats) -> tuple[Floats, Floats]:
    """Along the last axis; and the log of their sum."""
    largest = log_weights.max(-1, keepdims=True)
    weights = np.exp(log_weights - largest)
    total = weights.sum(-1, keepdims=True)
    return weights / total, largest + np.log(total)


@lru_cache(maxsize=64)
def _onward(
    edges: tuple[float, ...], censor_windows: float, shapes: Sequence[Shape], shortest: float, medians: int, starts: int
) -> Grid:
    """Shares are (starts, bins, curves): the chance that a delay which starts in one bin ends, in time, in another."""
    bounds, scales = np.array(edges), np.geomspace(shortest, censor_windows, medians)
    first, width = bounds[:starts, None, None], np.diff(bounds)[:starts, None, None]
    left = censor_windows - first - (width - 1) / 2
    delay = np.maximum(np.minimum(bounds[:, None] - first - width * _MOMENTS, left), TINY)
    delays, which = np.unique(delay, return_inverse=True)
    by_then = np.concatenate([shape(delays[:, None] / scales)[which].mean(2) for shape in shapes], -1)
    shares = np.maximum(np.diff(by_then, axis=1), 0) + _STRAYS * np.diff(bounds)[:, None] / bounds[-1]
    caught = shares[0].sum(0)
    prior = caught.reshape(len(shapes), medians) ** _CAUGHT_POWER
    return Grid(shares / caught, prior / prior.sum())
