"""Distributions of the delay from an allocation to its response, in windows (or steps), and how they are written."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..agents.arrays import Floats, Ints
from ..agents.special import ndtr
from ..pipeline.model.errors import LagwiseError

_LARGEST = 1e12  # of any parameter
_NEVER = 2.0**200
_MIXTURE = "0.6*poisson:1+0.4*poisson:20"


class _Family(NamedTuple):
    example: str
    needs: str
    freeze: Callable[..., Any]
    valid: Callable[..., bool] = lambda *numbers: min(numbers) > 0


class _LogNormal(NamedTuple):
    """As scipy's, so that `lagwise plan` need not spend half a second on importing `scipy.stats`."""

    median: float
    sigma: float

    def cdf(self, delay: ArrayLike) -> Floats:
        return ndtr(np.log(np.maximum(delay, 0.0) / self.median) / self.sigma)

    def rvs(self, size: int, random_state: np.random.Generator) -> Floats:
        return np.exp(self.sigma * random_state.standard_normal(size)) * self.median

    def support(self) -> tuple[float, float]:
        return 0.0, np.inf


def _scipys(name: str, *parameters: float) -> Any:
    from scipy import stats

    return getattr(stats, name)(*parameters)


_FAMILIES = {
    "poisson": _Family("500", "a mean of 0 or more", partial(_scipys, "poisson"), lambda mean: True),
    "geometric": _Family("0.002", "p from 1e-12 to 1", partial(_scipys, "geom"), lambda p: 1 / _LARGEST <= p <= 1),
    "negbin": _Family(
        "5,0.01",
        "r above 0, and p from r/1e12 to 1",
        partial(_scipys, "nbinom"),
        lambda r, p: 0 < r / _LARGEST <= p <= 1,
    ),
    "uniform": _Family(
        "0,1000",
        "two whole numbers, the smaller first",
        lambda low, high: _scipys("randint", int(low), int(high) + 1),
        lambda low, high: low <= high and low % 1 == high % 1 == 0,
    ),
    "lognormal": _Family("4,1.5", "a median and a sigma above 0", _LogNormal),
    "weibull": _Family(
        "10,0.7", "a scale and a shape above 0", lambda scale, shape: _scipys("weibull_min", shape, 0, scale)
    ),
    "pareto": _Family("3,1.2", "a scale and a shape above 0", lambda scale, shape: _scipys("lomax", shape, 0, scale)),
}


@dataclass(frozen=True)
class Delay:
    """A mixture of one or more distributions, each with scipy's methods."""

    shares: tuple[float, ...]
    humps: tuple[Any, ...]

    def sample(self, rng: np.random.Generator, size: int | tuple[int, ...]) -> Floats:
        chosen = rng.choice(len(self.humps), size, p=self.shares) if len(self.humps) > 1 else np.zeros(size, int)
        delays = np.zeros(size)
        for index, hump in enumerate(self.humps):
            with np.errstate(over="ignore"):
                delays[chosen == index] = hump.rvs(np.count_nonzero(chosen == index), random_state=rng)
        return delays

    def cdf(self, delay: ArrayLike) -> Floats:
        """The chance of a delay no longer than this."""
        with np.errstate(divide="ignore", over="ignore"):
            return np.asarray(sum(share * hump.cdf(delay) for share, hump in zip(self.shares, self.humps, strict=True)))

    def ppf(self, share: ArrayLike) -> Floats:
        """The shortest delay whose `cdf` reaches `share`. It is infinite at 1, unless delays have a bound."""
        share = np.asarray(share, float)
        # scipy has no quantiles for a mixture with steps. Floats of one sign sort as their bits do, so halving the
        # bits' range finds the very float.
        short, enough = np.full(share.shape, -1), np.full(share.shape, _NEVER).view(np.int64)
        for _ in range(63):
            middle = np.asarray(enough - (enough - short) // 2)
            reached = self.cdf(middle.view(np.float64)) >= share * (1 - 1e-13)
            short, enough = np.where(reached, short, middle), np.where(reached, middle, enough)
        return np.where(share >= 1, max(hump.support()[1] for hump in self.humps), enough.view(np.float64))


def sample_delays(specs: list[str], index: Ints, rng: np.random.Generator) -> Floats:
    """One delay for each entry of `index`, from the distribution that it points to."""
    delays = np.zeros(len(index))
    for at in np.unique(index).tolist():
        delays[index == at] = parse_delay(specs[at]).sample(rng, int(np.sum(index == at)))
    return delays


@lru_cache(maxsize=1024)
def parse_delay(spec: str) -> Delay:
    """The distribution written as `family:numbers`, or as a sum such as `0.6*poisson:1+0.4*poisson:20`."""
    if "*" not in spec:
        return Delay((1.0,), (_parse_family(spec),))
    terms = [term.partition("*") for term in re.split(r"(?<![eE])\+", spec)]
    shares = parse_numbers(",".join(share for share, _, _ in terms))
    if len(shares) != len(terms) or min(shares) <= 0 or abs(sum(shares) - 1) > 1e-9:
        raise LagwiseError(f"delay {spec!r:.80} needs shares above 0 that add up to 1, as in {_MIXTURE}")
    return Delay(shares, tuple(_parse_family(hump) for _, _, hump in terms))


def parse_numbers(text: str) -> tuple[float, ...]:
    """The numbers between commas; none, unless all are finite and not negative."""
    try:
        numbers = tuple(map(float, text.split(",")))
    except ValueError:
        return ()
    return numbers if all(0 <= number <= _LARGEST for number in numbers) else ()


def _parse_family(spec: str) -> Any:
    name, _, parameters = spec.strip().partition(":")
    if name not in _FAMILIES:
        examples = ", ".join(f"{name}:{family.example}" for name, family in _FAMILIES.items())
        raise LagwiseError(f"delay {spec!r:.80} is of no known family; write it like one of {examples}, {_MIXTURE}")
    family, numbers = _FAMILIES[name], parse_numbers(parameters)
    if len(numbers) != len(parse_numbers(family.example)) or not family.valid(*numbers):
        raise LagwiseError(f"delay {spec!r:.80} needs {family.needs}, as in {name}:{family.example}")
    return family.freeze(*numbers)
