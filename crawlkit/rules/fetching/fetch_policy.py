"""What to do after an attempt has failed: retry, check the host, or fail.

The frontier (`retries.py`) and `self.fetch` (`engine/fetching/direct_fetch.py`) both follow this
policy. The frontier requeues a request and probes its host. `self.fetch` sleeps instead, and leaves
the probing to the frontier if its caller can wait in the same host's queue.

A broken page and a host that is down give the same errors. So a request that is out of retries
does not fail until its host has been shown to be up, unless there is nothing to probe.
"""

import enum

import msgspec
from msgspec.structs import replace

from crawlkit.model.results import TransientFailure
from crawlkit.model.settings import Settings

MAX_RETRY_DELAY = 300.0
MAX_JITTER = 0.25
MAX_PROBE_DELAY = 30.0
# An outage gives a request its retries back. Without this limit, a page that crashes its server
# would cause one outage after another, and never fail.
MAX_REFUNDED_FAILURES = 50
# Seconds from a failure to the proof that its host is up. After a longer gap, the failure may have
# been part of an outage that ended meanwhile.
MAX_HOST_CHECK_GAP = 1.0


class HostStatus(enum.Enum):
    UP = enum.auto()  # As far as is known. A probe can check that.
    # No GET has ever worked on it, so it cannot be probed. Its requests fail after their retries.
    UNKNOWN = enum.auto()
    DOWN = enum.auto()


class Action(enum.Enum):
    RETRY = enum.auto()
    CHECK_HOST = enum.auto()  # Then ask `after_host_is_up` or `after_host_is_down`.
    FAIL = enum.auto()


class Attempts(msgspec.Struct, frozen=True):
    """What one request has used up."""

    retries_used: int = 0  # Failures that count against the `retries` setting.
    total_failures: int = 0  # All failures while the host was not known to be down.
    extra_retry_used: bool = False  # See `after_host_is_up`.


class Decision(msgspec.Struct, frozen=True):
    action: Action
    attempts: Attempts
    delay: float = 0.0  # Seconds to wait before a retry.


def after_failure(
    attempts: Attempts,
    failure: TransientFailure,
    host: HostStatus,
    settings: Settings,
    *,
    jitter_seed: int,
) -> Decision:
    """Decide what follows a failed attempt."""
    if host is HostStatus.DOWN:
        # It is not the request's fault. The delay between the host's probes paces the retry.
        return Decision(Action.RETRY, attempts)

    attempts = replace(attempts, total_failures=attempts.total_failures + 1)
    if attempts.total_failures > settings.retries + MAX_REFUNDED_FAILURES:
        return Decision(Action.FAIL, attempts)
    if failure.proxy_fault:
        return Decision(Action.RETRY, attempts)  # At once, through another proxy.

    attempts = replace(attempts, retries_used=attempts.retries_used + 1)
    if failure.retryable and attempts.retries_used <= settings.retries:
        jitter = _jitter(jitter_seed, attempts.total_failures)
        return Decision(Action.RETRY, attempts, backoff(settings, attempts.retries_used) * jitter)
    return Decision(Action.CHECK_HOST if host is HostStatus.UP else Action.FAIL, attempts)


def after_host_is_up(
    attempts: Attempts, *, seconds_since_failure: float, may_predate_recovery: bool = False
) -> Decision:
    """Decide about a request that is out of retries, now that its host has answered another.

    It fails, unless an outage may have ended since its failure. Then it gets one more attempt.
    Set `may_predate_recovery` if that is possible even for a very recent failure: the host was
    down until now, or the failure followed a redirect, which a ban may have sent some time ago.
    """
    outage_may_have_ended = may_predate_recovery or seconds_since_failure >= MAX_HOST_CHECK_GAP
    if outage_may_have_ended and not attempts.extra_retry_used:
        return Decision(Action.RETRY, replace(attempts, extra_retry_used=True))
    return Decision(Action.FAIL, attempts)


def after_host_is_down(attempts: Attempts) -> Attempts:
    """Excuse a request that is out of retries, because its host's probe has failed too.

    It is retried at the pace of the host's probes, and may earn its extra retry again.
    """
    return replace(attempts, extra_retry_used=False)


def backoff(settings: Settings, failures: int, limit: float = MAX_RETRY_DELAY) -> float:
    """Return the wait after that many failures: `retry_delay`, doubling up to the limit."""
    return _doubled(settings.retry_delay, failures, limit)


def longest_backoff(settings: Settings) -> float:
    return max(MAX_RETRY_DELAY, settings.retry_delay) * (1 + MAX_JITTER)


def probe_delay(settings: Settings, failed_probes: int) -> float:
    """Return the wait before the next probe.

    Probes have no limit to their number, so they slow down even if `retry_delay` is 0.
    """
    return _doubled(settings.retry_delay or 0.01, failed_probes, MAX_PROBE_DELAY)


def _doubled(first: float, failures: int, limit: float) -> float:
    doublings = min(max(failures - 1, 0), 32)
    return min(first * 2.0**doublings, max(limit, first))


def _jitter(seed: int, failures: int) -> float:
    """Return a factor from 1 to 1.25, so that requests that failed together retry apart.

    It is a hash and not a random number, because a rule may be run twice.
    """
    fraction = (seed * 2_654_435_761 + failures * 40_503) % 1000 / 1000
    return 1 + MAX_JITTER * fraction
