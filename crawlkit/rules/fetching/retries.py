"""Applies the fetch policy to the frontier, and keeps each host's health up to date.

A request that is out of retries is *parked*: it stays in its host's queue, unsent, until the host
has answered another request (then it fails) or has proved to be down (then it is requeued).

A GET that is requeued starts again from its own URL. Any other request goes on from the redirect
that it had reached.
"""

from msgspec.structs import replace

from crawlkit.model import schema
from crawlkit.model.events import HostChanged, HostWorked, RequestParked, RequestRetried, RobotsRead
from crawlkit.model.leases import Lease, LeaseKind
from crawlkit.model.queued import DUE_FIRST, PARKED, QueuedRequest
from crawlkit.model.request import RequestSpec
from crawlkit.model.results import (
    NOT_SENT,
    Outcome,
    PermanentFailure,
    Postponed,
    RobotsText,
    RobotsUnavailable,
    TransientFailure,
)
from crawlkit.model.rows import Health, Host
from crawlkit.model.settings import Settings
from crawlkit.rules.fetching import fetch_policy, health
from crawlkit.rules.fetching.admission import store_large_values
from crawlkit.rules.fetching.fetch_policy import Action, Attempts, HostStatus
from crawlkit.rules.pages.endings import fail
from crawlkit.rules.transaction import Transaction

_MAX_PARKED_AT_ONCE = 10_000
# Clocks that differ by less than this are taken to agree.
_CLOCK_TOLERANCE = 1.0


def record_attempt(txn: Transaction, outcome: Outcome, settings: Settings) -> None:
    """Record a transient failure, a postponement or a reading of robots.txt.

    As a rule the request stays in the frontier. It fails only if the fetch policy says so.
    """
    lease, result = outcome.lease, outcome.result
    if isinstance(result, RobotsText):
        _record_robots(txn, lease, result.text)
    elif isinstance(result, RobotsUnavailable):
        _record_robots_failure(txn, lease.host, result, settings)
    elif isinstance(result, Postponed):
        if lease.kind is not LeaseKind.PROBE:
            _postpone(txn, outcome, result)
    elif isinstance(result, TransientFailure):
        _record_transient_failure(txn, outcome, result, settings)


def count_redirect_as_failed_probe(txn: Transaction, host: str) -> None:
    """Delay the next probe of a host that is down, and has only redirected a waiting request.

    Without this delay, a ban that redirects every request would be probed with no pause, for ever.
    """
    _record_failed_probe(txn, host, txn.host(host).health.cause)


def host_answered(txn: Transaction, host: str, sent: float, settings: Settings) -> None:
    """Note that the host was up at `sent`, and decide about the requests parked before then."""
    current = txn.host(host).health
    recovered = health.after_answer(current, sent, txn.now)
    if recovered is not current:
        _set_health(txn, host, recovered)
    for queued in _parked_requests(txn, host):
        attempts = _attempts_of(queued)
        failed_in_this_process = txn.state.opened_at <= queued.tried_at <= txn.now
        if not failed_in_this_process:
            # Try it again, since the user may have fixed a password or the clock in between.
            _release(txn, queued, attempts)
            continue
        if queued.tried_at > sent:
            break  # This one, and those behind it, failed after the answered request went out.
        decision = fetch_policy.after_host_is_up(
            attempts,
            seconds_since_failure=sent - queued.tried_at,
            may_predate_recovery=queued.failed_after_redirect,
        )
        if decision.action is Action.RETRY:
            _release(txn, queued, decision.attempts)
        else:
            fault = PermanentFailure(queued.pending_failure)
            fail(txn, queued, fault, settings, NOT_SENT, queued.status)


def add_probe_request(txn: Transaction, host: str, spec: RequestSpec) -> None:
    """Remember a GET that worked, so that it can be repeated to check the host."""
    if all(known.url != spec.url for known in txn.host(host).probe_requests):
        txn.emit(HostWorked, host, health.as_probe(spec))


def pause_host(txn: Transaction, host: str, seconds: float) -> None:
    """Send the host nothing for as long as its Retry-After asks."""
    _set_health(txn, host, health.after_retry_after(txn.host(host).health, seconds, txn.now))


def correct_for_clock(txn: Transaction) -> None:
    """If the log's last event lies in the future, move the hosts' waits back to the present.

    Call it before a process records anything. An earlier process's clock was then ahead.
    """
    ahead = txn.state.at - txn.now
    if ahead > _CLOCK_TOLERANCE:
        for host in {host for _, host in txn.each(schema.WAITING_HOSTS)}:
            _set_health(txn, host, health.with_times_moved_back(txn.host(host).health, ahead))


def _record_robots(txn: Transaction, lease: Lease, text: str) -> None:
    txn.emit(RobotsRead, lease.queued.url.origin, text)
    # Many sites serve robots.txt even during a ban. So reading it marks the host as up only if
    # robots.txt itself was failing.
    current = txn.host(lease.host).health
    if current.robots_failures:
        _set_health(txn, lease.host, health.after_answer(current, txn.now, txn.now))


def _record_robots_failure(
    txn: Transaction, host: str, failure: RobotsUnavailable, settings: Settings
) -> None:
    current, opened_at = txn.host(host).health, txn.state.opened_at
    worse = health.after_robots_failure(current, failure.cause, settings, opened_at, txn.now)
    _set_health(txn, host, health.after_retry_after(worse, failure.retry_after, txn.now))


def _record_failed_probe(txn: Transaction, host: str, cause: str) -> None:
    worse = health.after_failed_probe(txn.host(host).health, cause, txn.state.opened_at, txn.now)
    _set_health(txn, host, worse)


def _record_transient_failure(
    txn: Transaction, outcome: Outcome, failure: TransientFailure, settings: Settings
) -> None:
    lease = outcome.lease
    robots_is_failing = (
        lease.kind is LeaseKind.ROBOTS and txn.host(lease.host).health.robots_failures
    )
    if lease.kind is LeaseKind.PROBE:
        if not failure.proxy_fault:
            _record_failed_probe(txn, lease.host, failure.cause)
            pause_host(txn, lease.host, failure.retry_after)
    elif robots_is_failing and not failure.proxy_fault:
        # A server that answered robots.txt with a 5xx, and now refuses connections, is still in
        # the same outage. The request that waits for the rules must not spend its retries on it.
        _record_robots_failure(txn, lease.host, RobotsUnavailable(failure.cause), settings)
    else:
        blamed = _host_to_blame(txn, lease)
        if not failure.proxy_fault:
            _count_against_host(txn, lease, blamed, failure)
            pause_host(txn, lease.host, failure.retry_after)
        _retry_park_or_fail(txn, outcome, failure, blamed, settings)


def _host_to_blame(txn: Transaction, lease: Lease) -> str:
    """Return the host that a failure counts against. Usually that is the one that was asked.

    The exception is a ban that redirects to a challenge page on another host. Nothing has ever
    worked there, so it cannot be probed, and the failure counts against the host that redirected.
    """
    if lease.probing or txn.host(lease.host).probe_requests:
        return lease.host
    retry_host = _restarted_if_get(lease.queued).url.host
    return retry_host if txn.host(retry_host).probe_requests else lease.host


def _count_against_host(
    txn: Transaction, lease: Lease, host: str, failure: TransientFailure
) -> None:
    """Count a request's failure as a failed probe, or as one more failure in a row."""
    row = txn.host(host)
    if failure.network_down:
        # Our own network is down. Mark the host as down, even if it has never answered, so that
        # its requests wait and keep their retries.
        _record_failed_probe(txn, host, failure.cause)
    elif lease.probing and (row.probe_requests or row.health.robots_failures):
        _record_failed_probe(txn, host, failure.cause)
    else:
        current = row.health
        if lease.probing:
            # A host with nothing to probe can only have been marked as down because our network
            # was. That is back, so its failures count again, from a clean state.
            current = Health(paused_until=current.paused_until)
        _set_health(
            txn, host, health.after_failure(current, lease.queued.id, failure.cause, txn.now)
        )


def _retry_park_or_fail(
    txn: Transaction, outcome: Outcome, failure: TransientFailure, blamed: str, settings: Settings
) -> None:
    """Ask the fetch policy what becomes of a failed request, and record that."""
    lease, queued, host = outcome.lease, outcome.lease.queued, txn.host(blamed)
    attempts = _attempts_of(queued)
    if queued.tried_at <= host.health.recovered_at <= txn.now:
        # Its earlier failures came before the end of an outage, so it gets those retries back.
        attempts = replace(attempts, retries_used=0)
    decision = fetch_policy.after_failure(
        attempts, failure, _status_of(host), settings, jitter_seed=queued.id
    )
    if decision.action is Action.FAIL:
        fault = PermanentFailure(failure.cause)
        fail(txn, queued, fault, settings, outcome.sent, outcome.status, outcome.error_page)
        return

    updated = replace(
        _with_attempts(queued, decision.attempts), tried_at=txn.now, status=outcome.status
    )
    if decision.action is Action.CHECK_HOST:
        # It waits in the queue of the host whose answer will decide about it.
        if blamed != lease.host:
            updated = _restarted_if_get(updated)
        updated = replace(
            updated,
            failed_after_redirect=queued.redirect_target is not None,
            error_page=outcome.error_page,
        )
        _park(txn, outcome, updated, failure.cause)
        return

    if failure.spec:
        # `retry_blocked_request` gave a replacement. Even a POST starts from its own URL then.
        updated = replace(updated.without_redirects(), spec=store_large_values(txn, failure.spec))
    restarted = _restarted_if_get(updated)
    # Keep the request in the queue of the host that is down. If it restarted from its first URL on
    # another host, each successful redirect would count as progress, and the run would never
    # reach outage_wait.
    stays = lease.probing and restarted.url.host != blamed
    due = txn.now + decision.delay
    _requeue(txn, outcome, updated if stays else restarted, failure.cause, due=due)


def _postpone(txn: Transaction, outcome: Outcome, result: Postponed) -> None:
    """Requeue or park a request through no fault of its own or its host's. It spends no retry."""
    queued = outcome.lease.queued
    # After an expired login even a POST restarts, since it was sent to a form and had no effect.
    updated = queued.without_redirects() if result.restart else _restarted_if_get(queued)
    host = txn.host(updated.url.host)
    # A parked request waits for a probe or another request, so the host must have one of those.
    others_in_queue = host.pending - host.parked
    if updated.url.host == queued.url.host:
        others_in_queue -= 1  # This request itself.
    if result.park and (host.probe_requests or others_in_queue > 0):
        updated = replace(
            updated,
            tried_at=txn.now,
            status=outcome.status,
            failed_after_redirect=False,
            error_page=outcome.error_page,
        )
        _park(txn, outcome, updated, result.cause)
    else:
        # A request that found the login expired goes first after the new login. At the back of the
        # queue, a short-lived login would expire again before its turn, and the page would in the
        # end be taken for one that this account may not see.
        due = DUE_FIRST if result.restart else txn.now
        _requeue(txn, outcome, updated, result.cause, due=due)


def _requeue(
    txn: Transaction, outcome: Outcome, updated: QueuedRequest, cause: str, *, due: float
) -> None:
    updated = replace(updated, due=due, previous=txn.next_seq)
    txn.emit(RequestRetried, outcome.lease.queued, outcome.sent, outcome.status, updated, cause)


def _park(txn: Transaction, outcome: Outcome, updated: QueuedRequest, cause: str) -> None:
    updated = replace(updated, pending_failure=cause, due=None, previous=txn.next_seq)
    txn.emit(RequestParked, outcome.lease.queued, outcome.sent, outcome.status, updated, cause)


def _release(txn: Transaction, queued: QueuedRequest, attempts: Attempts) -> None:
    """Move a parked request back among those that are due."""
    updated = _with_attempts(_restarted_if_get(queued), attempts)
    updated = replace(updated, pending_failure="", due=txn.now, previous=txn.next_seq)
    txn.emit(RequestRetried, queued, NOT_SENT, queued.status, updated, queued.pending_failure)


def _set_health(txn: Transaction, host: str, new: Health) -> None:
    """Record a change of health. If the host is down, its parked requests were not to blame."""
    if new == txn.host(host).health:
        return
    txn.emit(HostChanged, host, new)
    if new.down:
        for queued in _parked_requests(txn, host):
            _release(txn, queued, fetch_policy.after_host_is_down(_attempts_of(queued)))


def _parked_requests(txn: Transaction, host: str) -> list[QueuedRequest]:
    """Return the host's parked requests, in the order in which they failed."""
    if not txn.host(host).parked:
        return []
    rows = txn.scan(schema.FRONTIER, host.encode() + PARKED, limit=_MAX_PARKED_AT_ONCE)
    return [queued for _, queued in rows]


def _restarted_if_get(queued: QueuedRequest) -> QueuedRequest:
    """Make a GET begin its redirects again, since they may have led to an error page.

    Any other request keeps its place, because its first hop may have had an effect.
    """
    return queued.without_redirects() if queued.spec.method == "GET" else queued


def _status_of(host: Host) -> HostStatus:
    if host.health.down:
        return HostStatus.DOWN
    return HostStatus.UP if host.probe_requests else HostStatus.UNKNOWN


def _attempts_of(queued: QueuedRequest) -> Attempts:
    return Attempts(queued.retries_used, queued.total_failures, queued.extra_retry_used)


def _with_attempts(queued: QueuedRequest, attempts: Attempts) -> QueuedRequest:
    return replace(
        queued,
        retries_used=attempts.retries_used,
        total_failures=attempts.total_failures,
        extra_retry_used=attempts.extra_retry_used,
    )
