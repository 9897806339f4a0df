"""What becomes of a request that met trouble, given its host's health."""

from msgspec.structs import replace

from crawlkit.model import schema
from crawlkit.model.events import (
    HostChanged,
    HostWorked,
    RequestFailed,
    RequestHeld,
    RequestRetried,
)
from crawlkit.model.leases import Lease
from crawlkit.model.queued import HELD, QueuedRequest
from crawlkit.model.request import RequestSpec
from crawlkit.model.results import Outcome, PermanentFailure, TransientFailure
from crawlkit.model.rows import Health
from crawlkit.model.settings import Settings
from crawlkit.rules import health, id_walks
from crawlkit.rules.transaction import Transaction

# Outages refund retries, so without this a page that crashes its server would never fail.
MAX_FREE_TRIES = 50
# If proof that the host is up comes later than this, an outage may have ended in between.
PROOF_SECONDS = 1.0
_MAX_HELD = 10_000


def set_health(txn: Transaction, name: str, new: Health) -> None:
    if new != txn.host(name).health:
        txn.emit(HostChanged, name, new)
        if new.down:
            for queued in _held(txn, name):
                _release(txn, queued)


def fail(
    txn: Transaction,
    queued: QueuedRequest,
    fault: PermanentFailure,
    settings: Settings,
    sent: float,
    status: int,
) -> None:
    txn.emit(RequestFailed, queued, sent, status, fault.cause, fault.traceback, fault.page)
    id_walks.failed(txn, queued, settings)


def restarted(queued: QueuedRequest) -> QueuedRequest:
    """A GET begins its redirects again, since they may have led to an error page."""
    if queued.spec.method != "GET":
        return queued
    return replace(queued, redirect_target=None, redirect_count=0, temporary=False)


def handle_failure(
    txn: Transaction, outcome: Outcome, trouble: TransientFailure, settings: Settings
) -> None:
    lease, now = outcome.lease, txn.now
    queued, name = lease.queued, _host_to_blame(txn, lease)
    host = txn.host(name)
    if not trouble.proxy_fault:
        if lease.probing:
            worse = health.after_failed_probe(host.health, trouble.cause, txn.state.opened_at, now)
        else:
            worse = health.after_trouble(host.health, queued.id, trouble.cause, now)
        set_health(txn, name, worse)
        asked_to_wait = health.paused(txn.host(lease.host).health, trouble.retry_after, now)
        set_health(txn, lease.host, asked_to_wait)

    free = trouble.proxy_fault or host.health.down
    spent = queued.retries_used if queued.tried_at > host.health.recovered_at else 0
    then = replace(
        queued,
        retries_used=spent + (not free),
        total_failures=queued.total_failures + (not host.health.down),
        tried_at=now,
        status=outcome.status,
        previous=txn.state.seq + 1,
    )
    attempt = (*txn.stamp(), queued, outcome.sent, outcome.status)
    hopeful = then.total_failures <= settings.retries + MAX_FREE_TRIES
    if hopeful and (free or (trouble.retryable and then.retries_used <= settings.retries)):
        if trouble.spec:
            then = replace(
                then, spec=trouble.spec, redirect_target=None, redirect_count=0, temporary=False
            )
        delay = 0.0 if free else health.backoff(settings, then.retries_used) * _jitter(then)
        # By way of a host that is up, each probe would pass for progress, and the run never pause.
        stays = lease.probing and restarted(then).url.host != name
        then = replace(then if stays else restarted(then), due=now + delay)
        txn.append(RequestRetried(*attempt, then, trouble.cause))
    elif hopeful and host.probe_requests:
        if queued.redirect_target and not queued.extra_retry_used:
            # The redirect came earlier, perhaps in a ban that has ended, so no proof is prompt.
            then = replace(then, tried_at=now - 2 * PROOF_SECONDS)
        then = replace(
            then if name == lease.host else restarted(then), pending_failure=trouble.cause, due=None
        )
        txn.append(RequestHeld(*attempt, then, trouble.cause))
    else:
        fail(txn, queued, PermanentFailure(trouble.cause), settings, outcome.sent, outcome.status)


def _host_to_blame(txn: Transaction, lease: Lease) -> str:
    """A ban can be a redirect to another host's error page. Only the first host can show that."""
    if lease.probing or txn.host(lease.host).probe_requests:
        return lease.host
    first = restarted(lease.queued).url.host
    return first if txn.host(first).probe_requests else lease.host


def host_worked(txn: Transaction, name: str, spec: RequestSpec) -> None:
    if all(other.url != spec.url for other in txn.host(name).probe_requests):
        txn.emit(HostWorked, name, replace(spec, meta=b""))


def host_answered(txn: Transaction, name: str, sent: float, settings: Settings) -> None:
    """The host was up at `sent`, so the failures that it held before then are the pages' own."""
    host = txn.host(name)
    better = health.after_answer(host.health, sent, txn.now)
    if better is not host.health:
        set_health(txn, name, better)
    for queued in _held(txn, name):
        if queued.tried_at > sent:
            break
        if sent - queued.tried_at < PROOF_SECONDS or queued.extra_retry_used:
            fail(
                txn, queued, PermanentFailure(queued.pending_failure), settings, 0.0, queued.status
            )
        else:
            _release(txn, queued, extra_retry_used=True)


def _held(txn: Transaction, name: str) -> list[QueuedRequest]:
    if not txn.host(name).held:
        return []
    return [
        queued for _, queued in txn.scan(schema.FRONTIER, name.encode() + HELD, limit=_MAX_HELD)
    ]


def _release(txn: Transaction, queued: QueuedRequest, *, extra_retry_used: bool = False) -> None:
    then = replace(
        restarted(queued),
        pending_failure="",
        due=txn.now,
        extra_retry_used=extra_retry_used,
        previous=txn.state.seq + 1,
    )
    txn.emit(RequestRetried, queued, 0.0, queued.status, then, queued.pending_failure)


def _jitter(queued: QueuedRequest) -> float:
    """From 1 to 1.25. It needs to differ between requests, not to be unpredictable."""
    return 1 + (queued.id * 2_654_435_761 + queued.total_failures * 40_503) % 1000 / 4000
