"""One host's outages and bans, as a state machine. Each function returns the next `Health`.

up ──five URLs in a row fail, or one runs out of retries──▶ suspect
suspect ──a probe or a later request is answered──▶ up; parked requests fail, or get one more try
suspect ──the probe fails too──▶ down; parked requests are requeued
down ──a probe is answered──▶ up

A probe repeats a GET that worked earlier. `opened_at` is the time at which this process began.
"""

from msgspec.structs import replace

from crawlkit.model.request import RequestSpec
from crawlkit.model.rows import Health, Host
from crawlkit.model.settings import Settings
from crawlkit.rules.fetching.fetch_policy import probe_delay

FAILURES_BEFORE_PROBE = 5
MAX_RETRY_AFTER = 86_400.0
GIVE_UP_AFTER = 3 * 86_400.0
# A machine that wakes after days may fail its first probes for reasons of its own.
PROBES_BEFORE_GIVING_UP = 3


def as_probe(spec: RequestSpec) -> RequestSpec:
    """Return a request without the values for its callback and errback, which no probe runs."""
    spec = replace(spec, handle_statuses=())  # Whatever the callback takes, a 503 is no success.
    return replace(spec, meta=b"", cb_kwargs=b"", large_meta=(), large_cb_kwargs=(), errback="")


def needs_probe(host: Host) -> bool:
    """Whether so many requests have failed in a row that the host must be checked first."""
    suspect = len(host.health.consecutive_failures) >= FAILURES_BEFORE_PROBE
    return suspect and bool(host.probe_requests)


def failed_probes(health: Health, opened_at: float) -> int:
    """Return how many probes have failed. Earlier processes' do not count, and delay no probe."""
    return health.probes if health.probed_at >= opened_at else 0


def next_probe_at(health: Health, opened_at: float, settings: Settings) -> float:
    """Return the earliest time for the next probe."""
    failed = failed_probes(health, opened_at)
    return health.probed_at + probe_delay(settings, failed) if failed else 0.0


def should_give_up(health: Health, opened_at: float) -> bool:
    """Whether the host has been down for so long that its requests should fail."""
    tried_enough = failed_probes(health, opened_at) >= PROBES_BEFORE_GIVING_UP
    return health.down and tried_enough and health.probed_at - health.since > GIVE_UP_AFTER


def after_retry_after(health: Health, seconds: float, now: float) -> Health:
    """Pause the host for as long as its Retry-After asks. An earlier, longer pause stands."""
    if seconds <= 0:
        return health
    until = max(health.paused_until, now + min(seconds, MAX_RETRY_AFTER))
    return replace(health, paused_until=until)


def after_failure(health: Health, request_id: int, cause: str, now: float) -> Health:
    """Count a request among those that have failed in a row. Its own retries count only once."""
    failures = health.consecutive_failures
    if health.down or request_id in failures or len(failures) >= FAILURES_BEFORE_PROBE:
        return health
    since = health.since if failures else now
    return replace(health, consecutive_failures=(*failures, request_id), since=since, cause=cause)


def after_failed_probe(health: Health, cause: str, opened_at: float, now: float) -> Health:
    """Mark the host as down, and lengthen the wait for its next probe."""
    return replace(
        health,
        down=True,
        since=health.since if health.down else now,
        cause=cause,
        consecutive_failures=(),
        probes=failed_probes(health, opened_at) + 1,
        probed_at=now,
    )


def after_robots_failure(
    health: Health, cause: str, settings: Settings, opened_at: float, now: float
) -> Health:
    """Count a failure to read robots.txt.

    The next reading waits as a probe would. After `retries` more failures the host is down.
    """
    health = replace(health, robots_failures=health.robots_failures + 1, cause=cause)
    if health.down or health.robots_failures > settings.retries:
        return after_failed_probe(health, cause, opened_at, now)
    return replace(health, probes=failed_probes(health, opened_at) + 1, probed_at=now)


def after_answer(health: Health, sent: float, now: float) -> Health:
    """Mark the host as up, because it has answered a request that went out at `sent`."""
    is_healthy = not (health.down or health.consecutive_failures or health.robots_failures)
    # A slow answer to a request from before the failures began says nothing of the present.
    if is_healthy or sent < health.since:
        return health
    recovered_at = now if health.down else health.recovered_at
    return Health(paused_until=health.paused_until, recovered_at=recovered_at)


def with_times_moved_back(health: Health, seconds: float) -> Health:
    """Correct the times that were recorded by a clock which was that far ahead."""
    names = ("since", "paused_until", "probed_at", "recovered_at")
    return replace(health, **{name: max(getattr(health, name) - seconds, 0.0) for name in names})
