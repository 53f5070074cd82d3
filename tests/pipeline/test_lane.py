import threading

import pytest

from lagwise.pipeline.window.lane import Lane, second_thread


def test_a_short_task_waits_its_turn_behind_a_long_one():
    lane, go, done = Lane(), threading.Event(), []
    with second_thread():
        lane.do(lambda: done.append("at once"), long=False)
        lane.do(lambda: go.wait(60) and done.append("long"), long=True)
        lane.do(lambda: done.append("short"), long=False)
        assert done == ["at once"]
        go.set()
        lane.finish()
        assert done == ["at once", "long", "short"]


def test_an_error_on_the_other_thread_reaches_the_caller():
    lane = Lane()
    with second_thread():
        lane.do(lambda: 1 / 0, long=True)
    with pytest.raises(ZeroDivisionError):
        lane.finish()


def test_unless_a_second_thread_is_given_a_long_task_is_done_at_once():
    threads = []
    Lane().do(lambda: threads.append(threading.current_thread()), long=True)
    assert threads == [threading.current_thread()]
