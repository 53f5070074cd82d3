"""An array that grows without being copied."""

import numpy as np

from ..native.kernel import Array
from .errors import LagwiseError

_SMALL_BYTES, _HUGE_BYTES = 1 << 20, 512 << 20  # the heap has no room for the second
_MOST_ROWS = 1 << 30  # a row's number has 31 bits, and an index twice as many slots


class Pool:
    """Keep no view of it across `reserve`, which may move it."""

    def __init__(self, rows: Array) -> None:
        self.rows, self.size = np.require(rows, requirements=["O", "W"]), len(rows)
        self._in_heap = True

    @property
    def used(self) -> Array:
        return self.rows[: self.size]

    def reserve(self, more: int) -> None:
        """In the heap, a growing array would be copied about and leave holes. Once it is not small it is huge for a
        moment, which gives it pages of its own: the allocator then moves those, and copies none.
        """
        needed = self.size + more
        if needed <= len(self.rows):
            return
        if needed > _MOST_ROWS:
            raise LagwiseError(f"a shard can hold {_MOST_ROWS:,} units or responses; count them on more shards")
        room, row_bytes = needed + needed // 4, self.rows.itemsize
        self.rows.flags.writeable = False  # or numpy would zero the new rows, and pages cost only once used
        if self._in_heap and _SMALL_BYTES < room * row_bytes < _HUGE_BYTES:
            self._in_heap = False
            self.rows.resize(_HUGE_BYTES // row_bytes, refcheck=False)
        self.rows.resize(room, refcheck=False)
        self.rows.flags.writeable = True
