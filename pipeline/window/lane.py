"""Lets the sums of a long journal be made on a second core, while the join goes on."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar

_MOST_WAITING = 4
_THREAD = ContextVar[ThreadPoolExecutor | None]("lane", default=None)


@contextmanager
def second_thread() -> Iterator[None]:
    """Lanes have one only inside this block, so that an `Engine` leaves no work running when a call returns."""
    with ThreadPoolExecutor(1) as thread:
        token = _THREAD.set(thread)
        try:
            yield
        finally:
            _THREAD.reset(token)


class Lane:
    """Does tasks one after another. A long one goes to the second thread, as do those that come before it has ended."""

    def __init__(self) -> None:
        self._waiting: deque[Future[None]] = deque()

    def do(self, task: Callable[[], None], long: bool) -> None:
        while self._waiting and (self._waiting[0].done() or len(self._waiting) > _MOST_WAITING):
            self._waiting.popleft().result()
        if (long or self._waiting) and (thread := _THREAD.get()):
            self._waiting.append(thread.submit(task))
        else:
            task()

    def finish(self) -> None:
        while self._waiting:
            self._waiting.popleft().result()
