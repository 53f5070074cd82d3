import threading

import pytest

from lagwise.pipeline.window.lane import Lane


def test_a_short_task_waits_its_turn_behind_a_long_one_and_no_thread_is_left():
    lane, go, done, threads = Lane(), threading.Event(), [], threading.active_count()
    lane.do(lambda: done.append("at once"), long=False)
    lane.do(lambda: go.wait() and done.append("long"), long=True)
    lane.do(lambda: done.append("short"), long=False)
    assert done == ["at once"]
    go.set()
    lane.finish()
    assert done == ["at once", "long", "short"]
    assert threading.active_count() <= threads


def test_an_error_on_the_other_thread_reaches_the_caller():
    lane = Lane()
    lane.do(lambda: 1 / 0, long=True)
    with pytest.raises(ZeroDivisionError):
        lane.finish()
