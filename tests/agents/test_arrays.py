"""The quick ways to add and search, beside numpy's plain ones."""

import numpy as np
import pytest

from lagwise.agents.arrays import add_cells, distinct, places_in


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("rest", [(), (3,), (20, 20)])
@pytest.mark.parametrize("size", [0, 50])
def test_cells_are_added_wherever_their_places_repeat(order, rest, size):
    rng = np.random.default_rng(0)
    sums, expected = np.ones((4, 2, 3, *rest), order=order), np.ones((4, 2, 3, *rest))
    index, cells = (rng.integers(4, size=size), 1, rng.integers(3, size=size)), rng.integers(9, size=(size, *rest))
    add_cells(sums, index, cells)
    np.add.at(expected, index, cells)
    assert np.array_equal(sums, expected)


@pytest.mark.parametrize(("size", "span"), [(0, 10), (20, 100), (5000, 100), (5000, 1 << 40)])
def test_keys_are_found_as_numpy_finds_them(size, span):
    rng = np.random.default_rng(0)
    rising, keys = np.sort(rng.integers(span, size=30)), rng.integers(-5, span + 5, size)
    assert np.array_equal(places_in(rising, keys), rising.searchsorted(keys))
    assert np.array_equal(distinct(keys), np.unique(keys))
