"""One host's outages and bans, as a state machine.

up ──five URLs in a row meet trouble, or one runs out of retries──▶ in doubt
in doubt ──a probe or a later request is answered──▶ up, and the failures stand
in doubt ──the probe meets trouble──▶ down, and the failures are requeued
down ──a probe is answered──▶ up
"""

from msgspec.structs import replace

from crawlkit.model.rows import Health, Host
from crawlkit.model.settings import Settings

STREAK = 5
MAX_PROBE_DELAY = 30.0
MAX_RETRY_DELAY = 300.0
MAX_RETRY_AFTER = 86_400.0
GIVE_UP_AFTER = 3 * 86_400.0
# A machine that wakes after days may fail its first probes for reasons of its own.
PROBES_BEFORE_GIVING_UP = 3


def backoff(settings: Settings, failures: int, limit: float = MAX_RETRY_DELAY) -> float:
    return _doubled(settings.retry_delay, failures, limit)


def probe_delay(settings: Settings, failures: int) -> float:
    """Probes have no limit to their number, so they slow down even with no `retry_delay`."""
    return _doubled(settings.retry_delay or 0.01, failures, MAX_PROBE_DELAY)


def _doubled(first: float, failures: int, limit: float) -> float:
    doubled: float = first * 2 ** min(max(failures - 1, 0), 32)
    return min(doubled, max(limit, first))


def needs_probe(host: Host) -> bool:
    return len(host.health.consecutive_failures) >= STREAK and bool(host.probe_requests)


def probes_made(health: Health, opened_at: float) -> int:
    """A new process starts again at none, so it probes at once."""
    return health.probes if health.probed_at >= opened_at else 0


def next_probe(health: Health, opened_at: float, settings: Settings) -> float:
    probes = probes_made(health, opened_at)
    return health.probed_at + probe_delay(settings, probes) if probes else 0.0


def should_give_up(health: Health, opened_at: float) -> bool:
    tried = probes_made(health, opened_at) >= PROBES_BEFORE_GIVING_UP
    return health.down and tried and health.probed_at - health.since > GIVE_UP_AFTER


def paused(health: Health, seconds: float, now: float) -> Health:
    if seconds <= 0:
        return health
    until = max(health.paused_until, now + min(seconds, MAX_RETRY_AFTER))
    return replace(health, paused_until=until)


def after_trouble(health: Health, request: int, cause: str, now: float) -> Health:
    if (
        health.down
        or request in health.consecutive_failures
        or len(health.consecutive_failures) >= STREAK
    ):
        return health
    since = health.since if health.consecutive_failures else now
    return replace(
        health,
        consecutive_failures=(*health.consecutive_failures, request),
        since=since,
        cause=cause,
    )


def after_failed_probe(health: Health, cause: str, opened_at: float, now: float) -> Health:
    return replace(
        health,
        down=True,
        since=health.since if health.down else now,
        cause=cause,
        consecutive_failures=(),
        probes=probes_made(health, opened_at) + 1,
        probed_at=now,
    )


def after_robots_failure(
    health: Health, cause: str, settings: Settings, opened_at: float, now: float
) -> Health:
    health = replace(health, robots_failures=health.robots_failures + 1, cause=cause)
    if health.down or health.robots_failures > settings.retries:
        return after_failed_probe(health, cause, opened_at, now)
    return replace(health, probes=probes_made(health, opened_at) + 1, probed_at=now)


def after_answer(health: Health, sent: float, now: float) -> Health:
    """An answer to a request that went out before the trouble began proves nothing."""
    if (
        not (health.down or health.consecutive_failures or health.robots_failures)
        or sent < health.since
    ):
        return health
    recovered_at = now if health.down else health.recovered_at
    return Health(paused_until=health.paused_until, recovered_at=recovered_at)
