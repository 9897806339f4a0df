"""When a parent gives up on its child, on a clock that the test moves."""

import signal
from types import SimpleNamespace

import pytest

from crawlkit.supervision import hangs
from crawlkit.supervision.activity import ActivityFile

TIMEOUT = 10


@pytest.fixture
def activity():
    file = ActivityFile.create(None, slots=1, timeout=TIMEOUT)
    yield file
    file.close()


@pytest.fixture
def watch(activity, monkeypatch):
    """Looks once in each gap, and returns when each signal was first sent."""
    clock = SimpleNamespace(now=0)
    monkeypatch.setattr(hangs, "time", SimpleNamespace(monotonic=lambda: clock.now))

    def watch(*, has_heartbeat, gaps=(1,) * 100):
        detector, sent = hangs.HangDetector(activity), {}
        for gap in gaps:
            if number := detector.signal_to_send():
                sent.setdefault(number, clock.now)
            if has_heartbeat:
                activity.note_heartbeat()
            clock.now += gap
        return sent

    return watch


def test_a_process_whose_watchdog_runs_is_left_to_it(activity, watch):
    activity.begin(b"a", "http://a.test/")
    assert watch(has_heartbeat=True) == {}


def test_a_callback_that_ignores_its_interruption_is_killed(activity, watch):
    activity.mark_expired(activity.begin(b"a", "http://a.test/"))
    assert watch(has_heartbeat=True) == {hangs.WATCHDOG_SIGNAL: 7, signal.SIGKILL: 8}


def test_a_process_whose_watchdog_cannot_run_is_killed(activity, watch):
    activity.begin(b"a", "http://a.test/")
    expected = {hangs.WATCHDOG_SIGNAL: TIMEOUT + 7, signal.SIGKILL: TIMEOUT + 8}
    assert watch(has_heartbeat=False) == expected


def test_a_process_with_no_callback_in_flight_is_never_killed(watch):
    assert watch(has_heartbeat=False) == {}


def test_a_suspension_of_both_processes_does_not_count(activity, watch):
    activity.begin(b"a", "http://a.test/")
    assert watch(has_heartbeat=False, gaps=[1, 3600, 1, 1]) == {}
