"""Names for the arrays that agents exchange. The last axis is the arms; studies put their trials before it."""

from math import prod
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]
Array = TypeVar("Array", bound=NDArray[Any])

TINY = 1e-30  # added to what may be zero before dividing by it
_WIDE = 200  # numbers in a cell, from which a Python loop over cells costs less than indexing each number
_MANY = 500  # keys, from which a table of their range costs less than a search for each


def over_arms(values: NDArray[Any]) -> Floats:
    """The sum over the arms, with their axis kept."""
    total: Floats = np.add.reduce(values, -1, keepdims=True)
    return total


def dot(weights: Floats, values: Floats) -> Floats:
    """Sums the last axis of `weights` against the first of `values`."""
    rest = values.shape[1:]
    return (weights @ values.reshape(len(values), prod(rest))).reshape(weights.shape[:-1] + rest)


def with_arms(values: Array, arms: int, axes: int = 1) -> Array:
    """`values` with zeros for added arms, on each of the last `axes` axes."""
    added = [(0, 0)] * (values.ndim - axes) + [(0, arms - values.shape[-1])] * axes
    return np.pad(values, added)  # type: ignore[return-value]


def padded(values: Array, *sizes: int) -> Array:
    """`values` with zeros added, until its first axes have at least these sizes."""
    shape = (*map(max, sizes, values.shape), *values.shape[len(sizes) :])
    if shape == values.shape:
        return values
    larger = np.zeros(shape, values.dtype)
    larger[tuple(map(slice, values.shape))] = values
    return larger  # type: ignore[return-value]


def add_cells(sums: Floats, index: tuple[Ints | int, ...], cells: NDArray[Any]) -> None:
    """`sums[index] += cells`, where an index may repeat. `np.add.at` is quick only for floats along one axis."""
    width, cells = prod(sums.shape[len(index) :]), np.asarray(cells, float)
    if width >= _WIDE:
        for cell, *place in zip(cells, *(axis.tolist() for axis in np.broadcast_arrays(*index)), strict=True):
            sums[*place] += cell
    elif not sums.flags.c_contiguous:
        np.add.at(sums, index, cells)  # type: ignore[arg-type]
    else:
        places = np.ravel_multi_index(index, sums.shape[: len(index)])
        if width != 1:
            places = places[:, None] * width + np.arange(width)
        np.add.at(sums.reshape(-1), places.reshape(-1), cells.reshape(-1))


def places_in(rising: NDArray[Any], keys: Ints) -> Ints:
    """`rising.searchsorted(keys)`, for keys that often repeat."""
    if len(keys) > _MANY and (most := int(keys.max())) - (least := int(keys.min())) < len(keys) // 2:
        return rising.searchsorted(np.arange(least, most + 1)).take(keys - least)
    return rising.searchsorted(keys)


def distinct(keys: Ints) -> Ints:
    """`np.unique`, which hashes, and so is several times slower."""
    keys = np.sort(keys)
    return np.concatenate((keys[:1], keys[1:][keys[1:] != keys[:-1]]))
