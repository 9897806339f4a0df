"""What becomes of a request that met trouble, given its host's health."""

from msgspec.structs import replace

from crawlkit.core import health, tables, walks
from crawlkit.core.events import HostChanged, HostWorked, RequestFailed, RequestHeld, RequestRetried
from crawlkit.core.leases import Lease
from crawlkit.core.ledger import Ledger
from crawlkit.core.outcomes import Broken, Outcome, Trouble
from crawlkit.core.records import Health
from crawlkit.core.settings import Settings
from crawlkit.core.tasks import HELD, Ask, Task

# Outages refund retries, so without this a page that crashes its server would never fail.
MAX_FREE_TRIES = 50
# If proof that the host is up comes later than this, an outage may have ended in between.
PROOF_SECONDS = 1.0
_MAX_HELD = 10_000


def set_health(ledger: Ledger, name: str, new: Health) -> None:
    if new != ledger.host(name).health:
        ledger.emit(HostChanged(*ledger.stamp(), name, new))
        if new.down:
            for task in _held(ledger, name):
                _release(ledger, task)


def fail(
    ledger: Ledger, task: Task, fault: Broken, settings: Settings, sent: float, status: int
) -> None:
    ledger.emit(
        RequestFailed(*ledger.stamp(), task, sent, status, fault.cause, fault.traceback, fault.page)
    )
    walks.failed(ledger, task, settings)


def restarted(task: Task) -> Task:
    """A GET begins its redirects again, since they may have led to an error page."""
    if task.ask.method != "GET":
        return task
    return replace(task, hop=None, hops=0, temporary=False)


def met_trouble(ledger: Ledger, outcome: Outcome, trouble: Trouble, settings: Settings) -> None:
    lease, now = outcome.lease, ledger.now
    task, name = lease.task, _host_to_blame(ledger, lease)
    host = ledger.host(name)
    if not trouble.blameless:
        if lease.probing:
            worse = health.after_failed_probe(
                host.health, trouble.cause, ledger.state.opened_at, now
            )
        else:
            worse = health.after_trouble(host.health, task.id, trouble.cause, now)
        set_health(ledger, name, worse)
        asked_to_wait = health.paused(ledger.host(lease.host).health, trouble.retry_after, now)
        set_health(ledger, lease.host, asked_to_wait)

    free = trouble.blameless or host.health.down
    spent = task.attempts if task.tried_at > host.health.recovered_at else 0
    then = replace(
        task,
        attempts=spent + (not free),
        tries=task.tries + (not host.health.down),
        tried_at=now,
        status=outcome.status,
        previous=ledger.state.seq + 1,
    )
    attempt = (*ledger.stamp(), task, outcome.sent, outcome.status)
    hopeful = then.tries <= settings.retries + MAX_FREE_TRIES
    if hopeful and (free or (trouble.retryable and then.attempts <= settings.retries)):
        if trouble.ask:
            then = replace(then, ask=trouble.ask, hop=None, hops=0, temporary=False)
        delay = 0.0 if free else health.backoff(settings, then.attempts) * _jitter(then)
        # By way of a host that is up, each probe would pass for progress, and the run never pause.
        stays = lease.probing and restarted(then).url.host != name
        then = replace(then if stays else restarted(then), due=now + delay)
        ledger.emit(RequestRetried(*attempt, then, trouble.cause))
    elif hopeful and host.worked:
        if task.hop and not task.reprieved:
            # The redirect came earlier, perhaps in a ban that has ended, so no proof is prompt.
            then = replace(then, tried_at=now - 2 * PROOF_SECONDS)
        then = replace(
            then if name == lease.host else restarted(then), held=trouble.cause, due=None
        )
        ledger.emit(RequestHeld(*attempt, then, trouble.cause))
    else:
        fail(ledger, task, Broken(trouble.cause), settings, outcome.sent, outcome.status)


def _host_to_blame(ledger: Ledger, lease: Lease) -> str:
    """A ban can be a redirect to another host's error page. Only the first host can show that."""
    if lease.probing or ledger.host(lease.host).worked:
        return lease.host
    first = restarted(lease.task).url.host
    return first if ledger.host(first).worked else lease.host


def host_worked(ledger: Ledger, name: str, ask: Ask) -> None:
    if all(other.url != ask.url for other in ledger.host(name).worked):
        ledger.emit(HostWorked(*ledger.stamp(), name, replace(ask, meta=b"")))


def host_answered(ledger: Ledger, name: str, sent: float, settings: Settings) -> None:
    """The host was up at `sent`, so the failures that it held before then are the pages' own."""
    host = ledger.host(name)
    better = health.after_answer(host.health, sent, ledger.now)
    if better is not host.health:
        set_health(ledger, name, better)
    for task in _held(ledger, name):
        if task.tried_at > sent:
            break
        if sent - task.tried_at < PROOF_SECONDS or task.reprieved:
            fail(ledger, task, Broken(task.held), settings, 0.0, task.status)
        else:
            _release(ledger, task, reprieved=True)


def _held(ledger: Ledger, name: str) -> list[Task]:
    if not ledger.host(name).held:
        return []
    return [task for _, task in ledger.scan(tables.FRONTIER, name.encode() + HELD, limit=_MAX_HELD)]


def _release(ledger: Ledger, task: Task, *, reprieved: bool = False) -> None:
    then = replace(
        restarted(task), held="", due=ledger.now, reprieved=reprieved, previous=ledger.state.seq + 1
    )
    ledger.emit(RequestRetried(*ledger.stamp(), task, 0.0, task.status, then, task.held))


def _jitter(task: Task) -> float:
    """From 1 to 1.25. It needs to differ between requests, not to be unpredictable."""
    return 1 + (task.id * 2_654_435_761 + task.tries * 40_503) % 1000 / 4000
