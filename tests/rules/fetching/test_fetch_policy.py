"""The fetch policy, host health and logins, as tables of state, input and result."""

import pytest

from crawlkit.model.results import TransientFailure
from crawlkit.model.rows import Health
from crawlkit.model.settings import Settings
from crawlkit.rules.fetching import fetch_policy, health
from crawlkit.rules.fetching.fetch_policy import Action, Attempts, HostStatus
from crawlkit.rules.fetching.logins import LoginAttempts, LoginStep
from crawlkit.rules.fetching.statuses import failure_from_status

SETTINGS = Settings(retries=3, retry_delay=10)
ERROR = TransientFailure("HTTP 500")
REFUSAL = TransientFailure("HTTP 403", retryable=False)
DEAD_PROXY = TransientFailure("connection refused", proxy_fault=True)
UP, UNKNOWN, DOWN = HostStatus.UP, HostStatus.UNKNOWN, HostStatus.DOWN
RETRY, CHECK_HOST, FAIL = Action.RETRY, Action.CHECK_HOST, Action.FAIL


@pytest.mark.parametrize(
    ("before", "failure", "host", "action", "after", "delay"),
    [
        ((0, 0), ERROR, UP, RETRY, (1, 1), 10),
        ((2, 2), ERROR, UNKNOWN, RETRY, (3, 3), 40),
        ((3, 3), ERROR, UP, CHECK_HOST, (4, 4), 0),
        ((3, 3), ERROR, UNKNOWN, FAIL, (4, 4), 0),
        ((0, 0), REFUSAL, UP, CHECK_HOST, (1, 1), 0),
        ((0, 0), REFUSAL, UNKNOWN, FAIL, (1, 1), 0),
        ((3, 3), ERROR, DOWN, RETRY, (3, 3), 0),
        ((0, 0), REFUSAL, DOWN, RETRY, (0, 0), 0),
        ((3, 3), DEAD_PROXY, UP, RETRY, (3, 4), 0),
        ((0, 53), DEAD_PROXY, UP, FAIL, (0, 54), 0),
        ((0, 53), ERROR, UP, FAIL, (0, 54), 0),
    ],
)
def test_after_a_failure(before, failure, host, action, after, delay):
    decision = fetch_policy.after_failure(Attempts(*before), failure, host, SETTINGS, jitter_seed=7)
    assert (decision.action, decision.attempts) == (action, Attempts(*after))
    assert delay <= decision.delay <= delay * 1.25


@pytest.mark.parametrize(
    ("extra_retry_used", "seconds", "stale", "action"),
    [
        (False, 0.1, False, FAIL),
        (False, 5, False, RETRY),
        (False, 0.1, True, RETRY),
        (True, 5, True, FAIL),
    ],
)
def test_once_the_host_is_shown_to_be_up(extra_retry_used, seconds, stale, action):
    attempts = Attempts(4, 4, extra_retry_used)
    decision = fetch_policy.after_host_is_up(
        attempts, seconds_since_failure=seconds, may_predate_recovery=stale
    )
    assert decision.action is action
    assert decision.attempts.extra_retry_used == (extra_retry_used or action is RETRY)


@pytest.mark.parametrize(
    ("retry_delay", "failures", "backoff", "probe_delay"),
    [(1, 1, 1, 1), (1, 6, 32, 30), (1, 500, 300, 30), (0, 3, 0, 0.04), (900, 4, 900, 900)],
)
def test_waits_double_up_to_a_limit(retry_delay, failures, backoff, probe_delay):
    settings = Settings(retry_delay=retry_delay)
    assert fetch_policy.backoff(settings, failures) == backoff
    assert fetch_policy.probe_delay(settings, failures) == probe_delay


@pytest.mark.parametrize(
    ("status", "retry_after", "expected"),
    [
        (200, b"", None),
        (404, b"5", None),
        (410, b"", None),
        (400, b"", (False, 0)),
        (403, b"", (False, 0)),
        (403, b"7", (True, 7)),
        (418, b"", (False, 0)),
        (408, b"", (True, 0)),
        (429, b"1.5", (True, 1.5)),
        (503, b"soon", (True, 0)),
    ],
)
def test_what_a_status_means(status, retry_after, expected):
    failure = failure_from_status(status, [(b"retry-after", retry_after)], 0, any_refusal=True)
    assert (failure and (failure.retryable, failure.retry_after)) == expected


NOW = 100.0
SUSPECT = Health(consecutive_failures=(1, 2), since=90, cause="old")
IS_DOWN = Health(down=True, since=50, cause="old", probes=2, probed_at=95)
INPUTS = {
    "request 2 fails": lambda state: health.after_failure(state, 2, "new", NOW),
    "request 3 fails": lambda state: health.after_failure(state, 3, "new", NOW),
    "a probe fails": lambda state: health.after_failed_probe(state, "new", 0, NOW),
    "a new process's probe fails": lambda state: health.after_failed_probe(state, "new", 99, NOW),
    "an answer": lambda state: health.after_answer(state, 99, NOW),
    "an answer to an old request": lambda state: health.after_answer(state, 40, NOW),
    "robots.txt fails": lambda state: health.after_robots_failure(state, "new", SETTINGS, 0, NOW),
    "Retry-After: 30": lambda state: health.after_retry_after(state, 30, NOW),
}


@pytest.mark.parametrize(
    ("before", "event", "expected"),
    [
        (Health(), "request 3 fails", {"consecutive_failures": (3,), "since": NOW}),
        (SUSPECT, "request 3 fails", {"consecutive_failures": (1, 2, 3), "since": 90}),
        (SUSPECT, "request 2 fails", {"consecutive_failures": (1, 2)}),
        (SUSPECT, "a probe fails", {"down": True, "since": NOW, "consecutive_failures": ()}),
        (SUSPECT, "an answer", {"consecutive_failures": (), "recovered_at": 0}),
        (SUSPECT, "an answer to an old request", {"consecutive_failures": (1, 2)}),
        (IS_DOWN, "request 3 fails", {"consecutive_failures": (), "probes": 2}),
        (IS_DOWN, "a probe fails", {"since": 50, "probes": 3, "probed_at": NOW}),
        (IS_DOWN, "a new process's probe fails", {"probes": 1}),
        (IS_DOWN, "an answer", {"down": False, "recovered_at": NOW}),
        (IS_DOWN, "an answer to an old request", {"down": True}),
        (Health(robots_failures=2), "robots.txt fails", {"down": False, "robots_failures": 3}),
        (Health(robots_failures=3), "robots.txt fails", {"down": True}),
        (Health(), "Retry-After: 30", {"paused_until": 130}),
        (Health(paused_until=500), "Retry-After: 30", {"paused_until": 500}),
    ],
)
def test_host_health(before, event, expected):
    after = INPUTS[event](before)
    assert {name: getattr(after, name) for name in expected} == expected


@pytest.mark.parametrize(
    ("story", "steps"),
    [
        ("a a a a", "LOG_IN LOG_IN LOG_IN HOLD"),
        ("a a +a a a a a", "LOG_IN LOG_IN LOG_IN LOG_IN LOG_IN HOLD"),
        ("a +x a +y a +z a", "LOG_IN LOG_IN LOG_IN HOLD"),
        ("a a a a +x a b", "LOG_IN LOG_IN LOG_IN HOLD FAIL LOG_IN"),
        ("a a a a b c d e", "LOG_IN LOG_IN LOG_IN HOLD HOLD HOLD HOLD PAUSE"),
        ("a a ~a a a a a", "LOG_IN LOG_IN LOG_IN LOG_IN LOG_IN HOLD"),
        ("a a a a ~x b", "LOG_IN LOG_IN LOG_IN HOLD HOLD"),
        ("a +x b c a b c d e", "LOG_IN LOG_IN LOG_IN HOLD HOLD HOLD HOLD HOLD"),
        ("a ~x b c a b c d e", "LOG_IN LOG_IN LOG_IN HOLD HOLD HOLD HOLD PAUSE"),
        ("a +x a a a b c d e f", "LOG_IN LOG_IN LOG_IN HOLD HOLD HOLD HOLD HOLD PAUSE"),
        ("a a a a a", "LOG_IN LOG_IN LOG_IN HOLD PAUSE"),
    ],
)
def test_logins(story, steps):
    """In a story, `a` is caught, `+a` works, and `~a` works but was sent before all others."""
    attempts, taken = LoginAttempts(), []
    for time, word in enumerate(story.split(), 1):
        if word[0] in "+~":
            attempts.note_worked("parse", sent=time if word[0] == "+" else 0)
            attempts.got_through(word[1:].encode(), proves_login=word[0] == "+")
        else:
            key = word.encode()
            taken.append(
                attempts.caught(key, "parse", time, login_is_newer=False, run_has_pages=False)
            )
    assert taken == [LoginStep[name] for name in steps.split()]
