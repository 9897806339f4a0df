"""Turns an outcome into events: the rule that the journal commits."""

from msgspec.structs import replace

from crawlkit.core import admission, events, health, retries, scope, tables, walks
from crawlkit.core import outcomes as results
from crawlkit.core.leases import Purpose
from crawlkit.core.ledger import Ledger
from crawlkit.core.outcomes import Broken, CookieChanges, Outcome, Parsed
from crawlkit.core.records import Fate, Known, Landing
from crawlkit.core.redirects import MAX_HOPS, PERMANENT, login_key
from crawlkit.core.scope import Refusal
from crawlkit.core.settings import Settings
from crawlkit.core.tasks import Ask, Task, landing


def keep_cookies(ledger: Ledger, cookies: CookieChanges) -> None:
    for jar, changes in cookies:
        ledger.emit(events.CookiesSet(*ledger.stamp(), jar, changes))


def settle(ledger: Ledger, outcome: Outcome, settings: Settings) -> None:
    lease, result = outcome.lease, outcome.result
    if lease.task.id in ledger.stale:
        return
    keep_cookies(ledger, outcome.cookies)
    match result:
        case results.Trouble() | results.RobotsUnavailable() | results.RobotsText():
            _settle_host(ledger, outcome, settings)
            return
        case results.Redirected():
            # A ban can take the form of a redirect, so this says nothing of the host's health.
            _redirect(ledger, outcome, result, settings)
            return
    if outcome.status or lease.purpose is Purpose.PROBE:
        retries.host_answered(ledger, lease.host, outcome.sent, settings)
    match result:
        case results.Parsed() | results.Broken():
            _settle_page(ledger, outcome, result, settings)
        case results.Refused():
            _drop(ledger, outcome, result.refusal)
        case results.Missing() if lease.task.start and not lease.task.walk:
            _fail(ledger, outcome, Broken(f"HTTP {outcome.status} for a start URL"), settings)
        case results.Missing():
            ledger.emit(events.PageMissing(*_attempt(ledger, outcome)))
            walks.missed(ledger, lease.task)


def _settle_host(ledger: Ledger, outcome: Outcome, settings: Settings) -> None:
    lease, result, now = outcome.lease, outcome.result, ledger.now
    was, opened_at = ledger.host(lease.host).health, ledger.state.opened_at
    unread = lease.purpose is Purpose.ROBOTS and was.robots_failures
    if unread and isinstance(result, results.Trouble) and not result.blameless:
        # A server that gave a 5xx and now gives nothing is still in the same outage.
        result = results.RobotsUnavailable(result.cause)
    match result:
        case results.Trouble() if lease.purpose is not Purpose.PROBE:
            retries.met_trouble(ledger, outcome, result, settings)
        case results.Trouble(blameless=False):
            worse = health.after_failed_probe(was, result.cause, opened_at, now)
            retries.set_health(ledger, lease.host, health.paused(worse, result.retry_after, now))
        case results.RobotsUnavailable():
            worse = health.after_robots_failure(was, result.cause, settings, opened_at, now)
            retries.set_health(ledger, lease.host, health.paused(worse, result.retry_after, now))
        case results.RobotsText():
            ledger.emit(events.RobotsRead(*ledger.stamp(), lease.task.url.origin, result.text))
            # Sites serve robots.txt to those they ban, so it ends only its own outage.
            if was.robots_failures:
                retries.set_health(ledger, lease.host, health.after_answer(was, now, now))


def _redirect(
    ledger: Ledger, outcome: Outcome, result: results.Redirected, settings: Settings
) -> None:
    task = outcome.lease.task
    if outcome.lease.probing:
        # Without a verdict the probe would be repeated at once, and for ever.
        was = ledger.host(outcome.lease.host).health
        again = health.after_failed_probe(was, was.cause, ledger.state.opened_at, ledger.now)
        retries.set_health(ledger, outcome.lease.host, again)
    if task.hops >= MAX_HOPS:
        _fail(ledger, outcome, Broken(f"more than {MAX_HOPS} redirects"), settings)
        return
    then = replace(
        task,
        hop=result.hop,
        hops=task.hops + 1,
        temporary=task.temporary or outcome.status not in PERMANENT,
        public=task.public or result.public,
        due=0.0,
        previous=ledger.state.seq + 1,
    )
    ledger.emit(events.RequestRedirected(*_attempt(ledger, outcome), then))


def _settle_page(
    ledger: Ledger,
    outcome: Outcome,
    result: Parsed | Broken,
    settings: Settings,
) -> None:
    task = outcome.lease.task
    asks_again = isinstance(result, Parsed) and result.again
    if result.page and not asks_again and _ends_as_a_repeat(ledger, outcome, result, settings):
        return
    if isinstance(result, Broken):
        _fail(ledger, outcome, result, settings)
        return
    if result.again and task.asked_again >= settings.retries:
        cause = f"the callback asked for its own page again, past retries = {settings.retries}"
        _fail(ledger, outcome, Broken(cause, page=result.page), settings)
        return

    items = sum(admission.deliver(ledger, item, task.id) for item in result.items)
    for reason in result.dropped_items:
        ledger.emit(events.ItemDropped(*ledger.stamp(), task.id, reason))
    duplicates = result.duplicates
    if result.links or result.walks:
        pattern = admission.child_of(task, settings, public=result.public)
        # The seen-set learns of the page that a redirect led to only with PageDone.
        here = b"" if result.again else landing(task)
        links = [link for link in result.links if link.fingerprint != here or link.ask.dont_filter]
        duplicates += len(result.links) - len(links) + admission.admit(ledger, links, pattern)
        for plan in result.walks:
            walks.begin(ledger, plan, pattern, settings)

    if result.again:
        _ask_again(ledger, outcome, result.again)
        return
    page, unchanged = result.page, result.unchanged
    ledger.emit(events.PageDone(*_attempt(ledger, outcome), page, items, duplicates, unchanged))
    if task.walk and result.empty:
        walks.missed(ledger, task)
    elif task.walk:
        walks.hit(ledger, task, settings)


def _ends_as_a_repeat(
    ledger: Ledger, outcome: Outcome, result: Parsed | Broken, settings: Settings
) -> bool:
    """Settle a request whose page another route has reached. False if no other has."""
    task = outcome.lease.task
    elsewhere = landing(task)
    known = ledger.known(elsewhere or task.fingerprint)
    if elsewhere and task.walk:
        if isinstance(result, Broken) and task.temporary and not _is_known_page(known):
            return False  # A login form, perhaps. As a miss, the id would never be tried again.
        first = _first_to_land(ledger, task, elsewhere)
        if first or _is_known_page(known):
            _drop(ledger, outcome, Refusal(scope.WALK_MISS, task.url.bare))
            walks.missed(ledger, task)
            if first and not first.shared:
                walks.missed(ledger, first.task)
            return True
    elif elsewhere and _met_a_login_form(ledger, outcome, elsewhere, settings):
        return True
    if task.ask.dont_filter or known.parsed_run != ledger.state.run:
        return False
    _drop(ledger, outcome, Refusal(scope.DUPLICATE, task.url.bare))
    if isinstance(result, Parsed) and not result.empty:
        walks.hit(ledger, task, settings)
    return True


def _is_known_page(known: Known) -> bool:
    return bool(known.first_done_run) or known.fate is Fate.PENDING


def _met_a_login_form(ledger: Ledger, outcome: Outcome, page: bytes, settings: Settings) -> bool:
    """Fail the `once` requests that temporary redirects send to one page, the first of them too."""
    task = outcome.lease.task
    suspect = task.ask.once and task.temporary and isinstance(outcome.result, Parsed)
    first = _first_to_land(ledger, task, login_key(task.url) or page) if suspect else None
    if first is None:
        return False
    cause = f"several requests were redirected to {task.url.bare}: has a login expired?"
    _fail(ledger, outcome, Broken(cause), settings)
    known = ledger.known(first.task.fingerprint)
    if not first.shared and known.first_done_run and known.fate is not Fate.PENDING:
        revoked = replace(first.task, previous=known.last)
        ledger.emit(events.RequestFailed(*ledger.stamp(), revoked, 0.0, 0, cause, revoked=True))
    return True


def _first_to_land(ledger: Ledger, task: Task, page: bytes) -> Landing | None:
    """Note that the task was sent to the page, and return any other that was sent before it."""
    first = ledger.get(tables.LANDINGS, page)
    if first is None or (first.task.fingerprint == task.fingerprint and not first.shared):
        ledger.emit(events.LandingNoted(*ledger.stamp(), page, Landing(task)))
        return None
    if not first.shared:
        ledger.emit(events.LandingNoted(*ledger.stamp(), page, Landing(first.task, shared=True)))
    return first


def _ask_again(ledger: Ledger, outcome: Outcome, ask: Ask) -> None:
    task = outcome.lease.task
    then = replace(
        task,
        ask=ask,
        hop=None,
        hops=0,
        temporary=False,
        due=ledger.now,
        asked_again=task.asked_again + 1,
        previous=ledger.state.seq + 1,
    )
    cause = "the callback asked again"
    ledger.emit(events.RequestRetried(*_attempt(ledger, outcome), then, cause))


def _attempt(ledger: Ledger, outcome: Outcome) -> tuple[int, float, Task, float, int]:
    return *ledger.stamp(), outcome.lease.task, outcome.sent, outcome.status


def _drop(ledger: Ledger, outcome: Outcome, refusal: Refusal) -> None:
    ledger.emit(events.RequestDropped(*_attempt(ledger, outcome), *refusal))


def _fail(ledger: Ledger, outcome: Outcome, fault: Broken, settings: Settings) -> None:
    retries.fail(ledger, outcome.lease.task, fault, settings, outcome.sent, outcome.status)
