"""Which page a death is blamed on, as a table."""

import pytest

from crawlkit.engine.user_code.blame import CrashHistory, DeathReport
from crawlkit.spider.tracebacks import CallbackAborted
from crawlkit.supervision.activity import ActivityFile, Death, RunningPage, long_callbacks

STACK = 'Current thread 0x07 (most recent call first):\n  File "shop.py", line 9 in parse\n'
SEGFAULT = f"Fatal Python error: Segmentation fault\n\n{STACK}"
KILLED, CRASHED, HUNG = Death(-9, hung=False), Death(-11, hung=False), Death(-9, hung=True)


def page(key, *, thread=0, expired=False):
    """It is in a step if it has a thread."""
    return RunningPage(key, "http://a.test/", 1.0, float(thread), thread, expired)


A_RUNS, A_WAITS, B_WAITS = page(b"a", thread=7), page(b"a"), page(b"b")


def is_culprit(history, key):
    try:
        history.check(key)
    except CallbackAborted:
        return True
    return False


@pytest.mark.parametrize(
    ("deaths", "suspects", "culprits"),
    [
        pytest.param([([A_RUNS], "", None)] * 5, [], [], id="a user's kill -9"),
        pytest.param([([A_RUNS], "", KILLED)], [b"a"], [], id="killed once"),
        pytest.param([([A_RUNS], "", KILLED)] * 2, [b"a"], [b"a"], id="killed again alone"),
        pytest.param(
            [([A_RUNS, B_WAITS], SEGFAULT, CRASHED)] * 2, [b"a", b"b"], [], id="never alone"
        ),
        pytest.param([([A_RUNS], STACK, HUNG)], [], [b"a"], id="hung alone"),
        pytest.param([([A_RUNS, B_WAITS], STACK, HUNG)], [b"a", b"b"], [], id="hung in company"),
        pytest.param(
            [([page(b"a", expired=True), B_WAITS], STACK, HUNG)], [], [b"a"], id="would not stop"
        ),
        pytest.param([([A_RUNS, B_WAITS], SEGFAULT, None)], [], [b"a"], id="a script's segfault"),
        pytest.param(
            [([page(b"a", thread=8)], SEGFAULT, None)], [b"a"], [], id="another thread's segfault"
        ),
        pytest.param([([A_WAITS], SEGFAULT, None)] * 2, [b"a"], [b"a"], id="and that again"),
    ],
)
def test_blame(deaths, suspects, culprits):
    history = CrashHistory()
    for pages, stack, death in deaths:
        history.add(DeathReport(pages, stack, death, timeout=600))
    assert sorted(history.suspects) == suspects
    assert [key for key in (b"a", b"b") if is_culprit(history, key)] == culprits


def test_only_a_live_process_has_long_callbacks(tmp_path):
    activity = ActivityFile.create(str(tmp_path), slots=2, timeout=600)
    activity.end(activity.begin(b"a", "http://a.test/done"))
    activity.begin(b"b", "http://a.test/slow")
    assert [url for url, _ in long_callbacks(str(tmp_path), 0)] == ["http://a.test/slow"]
    assert long_callbacks(str(tmp_path), 3600) == []
    activity.close()
    assert long_callbacks(str(tmp_path), 0) == []
