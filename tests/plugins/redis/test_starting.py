"""Whether a worker that starts begins a new run, or joins the current one."""

import pytest
from crawlkit_redis.starting import start_mode
from crawlkit_redis.tables import MEMBERS, Member

from crawlkit.extend.stores import Overlay, StartMode, Transaction

CONTINUE, FRESH, JOIN, RETRY = StartMode.CONTINUE, StartMode.FRESH, StartMode.JOIN, StartMode.RETRY
NOW, WINDOW = 100_000.0, 600.0


def job(*, begun_with, started, finished=None):
    """Times are in seconds before now. An unfinished run has a live worker."""
    txn = Transaction(Overlay(), NOW)
    assert start_mode(txn, "first", begun_with, WINDOW, NOW - started) in (begun_with, JOIN)
    state = txn.state
    state.run, state.started_at, state.at = 1, NOW - started, NOW - started
    if finished is None:
        txn.put(MEMBERS, b"first", Member(crawling=True))
    else:
        state.finished, state.finished_at, state.at = True, NOW - finished, NOW - finished
    return txn


# In each case the command began two seconds ago.
CASES = {
    "a run in progress": (CONTINUE, 5000, None, CONTINUE, JOIN),
    "a run that has just finished": (CONTINUE, 5000, 590, CONTINUE, JOIN),
    "last night's run": (CONTINUE, 5000, 610, CONTINUE, CONTINUE),
    "a run that a wrong clock dated in the future": (CONTINUE, -8000, -9000, CONTINUE, CONTINUE),
    "retry": (CONTINUE, 5000, 10, RETRY, RETRY),
    "--fresh beside a plain worker": (CONTINUE, 10, None, FRESH, FRESH),
    "--fresh just after another": (FRESH, 10, None, FRESH, JOIN),
    "--fresh long after another": (FRESH, 60, None, FRESH, FRESH),
    "--fresh after another has ended": (FRESH, 10, 3, FRESH, FRESH),
    "--fresh that was slow to start": (FRESH, 10, 1, FRESH, JOIN),
    "--fresh that another worker was quicker than": (CONTINUE, 1, 0.5, FRESH, JOIN),
}


@pytest.mark.parametrize("case", CASES)
def test_start_mode(case):
    begun_with, started, finished, requested, expected = CASES[case]
    txn = job(begun_with=begun_with, started=started, finished=finished)
    assert start_mode(txn, "second", requested, WINDOW, NOW - 2) is expected
