from collections import Counter

import numpy as np
import pytest

from lagwise.pipeline.model.sums import Cells, Sums, combine, distinct_keys

NONE = Cells.empty("arm window", "units spent")


@pytest.mark.parametrize("windows", [3, 100_000])
def test_cells_add_up_alike_in_parts_and_at_once(windows):
    draw, parts, units, spent = np.random.default_rng(windows), [], Counter(), Counter()
    for size in (1, 0, 7, 300, 70_000, 2):
        columns = {"arm": draw.integers(0, 3, size), "window": draw.integers(-windows, windows, size)}
        columns |= {"units": draw.integers(-1, 2, size), "spent": draw.integers(0, 2, size)}
        parts.append(NONE.like(columns, size))
        for arm, window, more, amount in zip(*(column.tolist() for column in columns.values()), strict=True):
            units[arm, window] += more
            spent[arm, window] += amount
    expected = [(key, (units[key], spent[key])) for key in units if units[key] or spent[key]]
    sums = Sums(NONE)
    for part in parts:
        sums.add(part)
    for cells in (combine(*parts), sums.cells(), sums.last_cells()):
        assert list(zip(cells.keys.tolist(), cells.totals.tolist(), strict=True)) == expected


@pytest.mark.parametrize("size", [0, 1, 5000])
def test_distinct_keys_come_in_the_order_of_their_first_rows(size):
    keys = np.random.default_rng(size).integers(-900, 900, size) << 40
    rows, which = distinct_keys(keys)
    assert rows.tolist() == sorted(np.unique(keys, return_index=True)[1].tolist())
    assert (keys[rows][which] == keys).all()


def test_a_missing_column_is_an_error_and_not_a_column_of_zeros():
    with pytest.raises(KeyError, match="spent"):
        NONE.like(dict.fromkeys(("arm", "window", "units"), np.ones(2)), 2)
