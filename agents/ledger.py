"""Sums by window, with rows only where something happened, and coarser as they age."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .arrays import Flags, Floats, Ints, add_cells, distinct, places_in
from .state import State


class Ledger(State):
    """Rows in order of time. A row holds one window, or a block of them once merged."""

    size: int  # rows from here on are spare
    bounds: Ints  # (2, rows): each row's first and last window
    store: Floats  # (rows, ...)

    @classmethod
    def start(cls, shape: tuple[int, ...]) -> "Ledger":
        return cls(0, np.zeros((2, 1), np.int64), np.zeros((1, *shape)))

    @property
    def first(self) -> Ints:
        return self.bounds[0, : self.size]

    @property
    def last(self) -> Ints:
        return self.bounds[1, : self.size]

    @property
    def sums(self) -> Floats:
        return self.store[: self.size]

    def rows_for(self, window: Ints) -> Ints:
        """The row of each window, after adding those that are missing."""
        row = places_in(self.last, window)
        missing = (row == self.size) | (self.bounds[0].take(row, mode="clip") > window)
        if missing.any():
            self._insert(distinct(window[missing]))
            row = places_in(self.last, window)
        return row

    def aged_rows_for(self, window: Ints, resolution: int) -> Ints:
        """The same, after merging rows into aligned blocks of 2, 4, 8, ... windows, each short beside its age.

        The newest `2 * resolution` windows stand alone, and no block is longer than `1 / resolution` of its age. The
        blocks depend only on the newest window, not on the order of arrival.
        """
        if not len(window):
            return window
        ends, newest = np.sort(window), int(self.last.max(initial=window.max()))
        if ends[-1] - ends[0] > 1:  # of a backlog, each block's two ends are enough
            cuts = np.flatnonzero(np.diff(_block_starts(ends, newest, resolution)))
            ends = ends[np.r_[0, cuts, cuts + 1, -1]]
        self.rows_for(ends)
        starts = _block_starts(self.first, newest, resolution)
        self.merge(np.concatenate(([False], starts[1:] == starts[:-1])))
        return self.last.searchsorted(window)

    def merge(self, joins_previous: Flags) -> None:
        """Adds each flagged row to the one before it."""
        joining, kept = joins_previous.nonzero()[0], (~joins_previous).nonzero()[0]
        if not len(joining):
            return
        into, still, size = kept[kept.searchsorted(joining) - 1], joining[0], len(kept)
        add_cells(self.store, (into,), self.store[joining])
        np.maximum.at(self.bounds[1], into, self.bounds[1, joining])
        self.bounds[:, still:size], self.store[still:size] = self.bounds[:, kept[still:]], self.store[kept[still:]]
        self.store[size : self.size], self.size = 0, size
        if len(self.store) > 2 * size + 16:
            self.bounds, self.store = self.bounds[:, :size].copy(), self.sums.copy()

    def share_between(self, start: float, end: float) -> Floats:
        """(rows,): how much of each row lies in the windows from `start` up to, but not at, `end`."""
        inside = np.minimum(self.last + 1, end) - np.maximum(self.first, start)
        share: Floats = np.maximum(inside, 0) / (self.last + 1 - self.first)
        return share

    def shown(self, edges: NDArray[Any], until: float) -> Floats:
        """(bins, rows): the share of each row's responses, in each bin of lags, that has had time to come."""
        age, start, end = until - (self.first + self.last) / 2, edges[:-1, None], edges[1:, None]
        ramp = np.maximum(end - start, self.last + 1 - self.first)
        shown: Floats = np.minimum(np.maximum(0.5 + (age - (start + end) / 2) / ramp, 0), 1)
        return shown

    def _insert(self, windows: Ints) -> None:
        size = self.size + len(windows)
        if size > len(self.store):
            spare = size - len(self.store) + size // 4
            self.bounds = np.concatenate((self.bounds, np.zeros((2, spare), np.int64)), 1)
            self.store = np.concatenate((self.store, np.zeros((spare, *self.store.shape[1:]))))
        moved = int(self.first.searchsorted(windows[0]))
        self.bounds[:, self.size : size] = windows
        if moved < self.size:
            order = moved + self.bounds[0, moved:size].argsort()
            self.bounds[:, moved:size], self.store[moved:size] = self.bounds[:, order], self.store[order]
        self.size = size


def _block_starts(window: Ints, newest: int, resolution: int) -> Ints:
    level = np.maximum(np.frexp((newest - window) // resolution)[1].astype(np.int64) - 1, 0)
    too_young = (newest >> level) - (window >> level) <= resolution
    level = np.maximum(level - too_young, 0)
    starts: Ints = window >> level << level
    return starts
