"""Lets the sums of a long journal be made on a second core, while the join goes on."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

_MOST_WAITING = 4


class Lane:
    """Does tasks one after another. A long one goes to another thread, as do those that come before it has ended."""

    def __init__(self) -> None:
        self._thread: ThreadPoolExecutor | None = None
        self._waiting: deque[Future[None]] = deque()

    def do(self, task: Callable[[], None], long: bool) -> None:
        while self._waiting and (self._waiting[0].done() or len(self._waiting) > _MOST_WAITING):
            self._waiting.popleft().result()
        if long or self._waiting:
            self._thread = self._thread or ThreadPoolExecutor(1)
            self._waiting.append(self._thread.submit(task))
        else:
            task()

    def finish(self) -> None:
        """Waits for them all, and leaves no thread."""
        if thread := self._thread:
            self._thread = None
            thread.shutdown()
        while self._waiting:
            self._waiting.popleft().result()
