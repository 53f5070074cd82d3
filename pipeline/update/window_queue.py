"""Cells that wait for a window to close. The cost of taking some does not grow with how many others wait."""

from bisect import bisect_left

from ...agents.state import State
from ..model.sums import Cells, combine

NEVER = 1 << 62
_MOST_UNSORTED = 50
_MOST_UNSORTED_CELLS = 2000


class WindowQueue(State):
    key: str  # the part of the cells' keys that holds their window
    runs: list[Cells]  # each in order of window, and under half as long as the one before
    unsorted: list[Cells]
    first: int  # the earliest window that has a cell

    @classmethod
    def start(cls, key: str) -> "WindowQueue":
        return cls(key, [], [], NEVER)

    def add(self, cells: Cells, repeats: bool = True) -> None:
        """Unless their keys have `repeats`, summing them could gain nothing."""
        if len(cells):
            self.unsorted.append(cells)
            self.first = min(self.first, int(cells.keys[self.key].min()))
            if len(self.unsorted) > _MOST_UNSORTED or len(cells) > _MOST_UNSORTED_CELLS:
                self._sort(repeats)

    def take(self, until: int) -> Cells | None:
        """Removes and gives the cells of the windows before `until`, in order of window."""
        if until <= self.first:
            return None
        self._sort()
        cuts = [bisect_left(run.keys[self.key], until) for run in self.runs]
        due = [run[:cut] for run, cut in zip(self.runs, cuts, strict=True) if cut]
        self.runs = [run[cut:] for run, cut in zip(self.runs, cuts, strict=True) if cut < len(run)]
        self.first = min((int(run.keys[self.key][0]) for run in self.runs), default=NEVER)
        return self._in_order(Cells.stack(due)) if len(due) > 1 else due[0] if due else None

    def _sort(self, repeats: bool = True) -> None:
        parts, self.unsorted = self.unsorted, []
        while self.runs and len(self.runs[-1]) <= 2 * sum(map(len, parts)):
            parts.insert(0, self.runs.pop())
        if parts and len(cells := combine(*parts) if repeats or len(parts) > 1 else parts[0]):
            self.runs.append(self._in_order(cells))

    def _in_order(self, cells: Cells) -> Cells:
        window = cells.keys[self.key]
        return cells if (window[1:] >= window[:-1]).all() else cells[window.argsort(kind="stable")]
