"""Turns an outcome into events: the rule that the journal commits."""

from msgspec.structs import replace

from crawlkit.model import events, results, schema
from crawlkit.model.leases import LeaseKind
from crawlkit.model.queued import QueuedRequest, final_fingerprint
from crawlkit.model.request import RequestSpec
from crawlkit.model.results import CookieChanges, DropReason, Outcome, Parsed, PermanentFailure
from crawlkit.model.rows import RedirectTarget, RequestStatus, SeenEntry
from crawlkit.model.settings import Settings
from crawlkit.rules import admission, endings, id_walks, retries, scope
from crawlkit.rules.redirects import MAX_HOPS, PERMANENT, login_key
from crawlkit.rules.transaction import Transaction


def keep_cookies(txn: Transaction, cookies: CookieChanges) -> None:
    for jar, changes in cookies:
        txn.emit(events.CookiesSet, jar, changes)


def record_outcome(txn: Transaction, outcome: Outcome, settings: Settings) -> None:
    lease, result = outcome.lease, outcome.result
    if lease.queued.id in txn.lost_leases:
        return
    keep_cookies(txn, outcome.cookies)
    match result:
        case (
            results.TransientFailure()
            | results.RobotsUnavailable()
            | results.RobotsText()
            | results.Postponed()
        ):
            retries.record_attempt(txn, outcome, settings)
            return
        case results.Redirected():
            # A ban can take the form of a redirect, so this says nothing of the host's health.
            _redirect(txn, outcome, result, settings)
            return
    if outcome.status or lease.kind is LeaseKind.PROBE:
        retries.host_answered(txn, lease.host, outcome.sent, settings)
    match result:
        case results.Parsed() | results.PermanentFailure():
            _settle_page(txn, outcome, result, settings)
        case results.Dropped():
            _drop(txn, outcome, result.drop_reason)
        case results.Missing() if lease.queued.start and not lease.queued.walk:
            _fail(
                txn, outcome, PermanentFailure(f"HTTP {outcome.status} for a start URL"), settings
            )
        case results.Missing():
            txn.append(events.PageMissing(*_attempt(txn, outcome)))
            id_walks.missed(txn, lease.queued)


def _redirect(
    txn: Transaction, outcome: Outcome, result: results.Redirected, settings: Settings
) -> None:
    queued = outcome.lease.queued
    retries.note_redirect(txn, outcome)
    if queued.redirect_count >= MAX_HOPS:
        _fail(txn, outcome, PermanentFailure(f"more than {MAX_HOPS} redirects"), settings)
        return
    then = replace(
        queued,
        redirect_target=result.redirect_target,
        redirect_count=queued.redirect_count + 1,
        temporary=queued.temporary or outcome.status not in PERMANENT,
        public=queued.public or result.public,
        due=0.0,
        redirected_at=queued.redirected_at or outcome.sent,
        previous=txn.state.seq + 1,
    )
    txn.append(events.RequestRedirected(*_attempt(txn, outcome), then))


def _settle_page(
    txn: Transaction,
    outcome: Outcome,
    result: Parsed | PermanentFailure,
    settings: Settings,
) -> None:
    queued = outcome.lease.queued
    asks_again = isinstance(result, Parsed) and result.again
    if result.page and not asks_again and _ends_as_a_repeat(txn, outcome, result, settings):
        return
    if isinstance(result, PermanentFailure):
        _fail(txn, outcome, result, settings)
        return
    if result.again and queued.callback_retries >= settings.retries:
        cause = f"the callback asked for its own page again, past retries = {settings.retries}"
        _fail(txn, outcome, PermanentFailure(cause, page=result.page), settings)
        return

    items = sum(admission.deliver(txn, item, queued.id) for item in result.items)
    for reason in result.dropped_items:
        txn.emit(events.ItemDropped, queued.id, reason)
    duplicates = result.duplicates
    if result.links or result.walks:
        origin = admission.child_origin(queued, settings, public=result.public)
        # The seen-set learns of the page that a redirect led to only with PageDone.
        here = b"" if result.again else final_fingerprint(queued)
        links = [link for link in result.links if link.fingerprint != here or link.spec.dont_filter]
        duplicates += len(result.links) - len(links) + admission.admit(txn, links, origin)
        for plan in result.walks:
            id_walks.begin(txn, plan, origin, settings)

    if result.again:
        _ask_again(txn, outcome, result.again)
        return
    page, unchanged = result.page, result.unchanged
    txn.append(events.PageDone(*_attempt(txn, outcome), page, items, duplicates, unchanged))
    if queued.walk and result.empty:
        id_walks.missed(txn, queued)
    elif queued.walk:
        id_walks.hit(txn, queued, settings)


def _ends_as_a_repeat(
    txn: Transaction, outcome: Outcome, result: Parsed | PermanentFailure, settings: Settings
) -> bool:
    """Settle a request whose page another route has reached. False if no other has."""
    queued = outcome.lease.queued
    elsewhere = final_fingerprint(queued)
    known = txn.seen_entry(elsewhere or queued.fingerprint)
    if elsewhere and queued.walk:
        if isinstance(result, PermanentFailure) and queued.temporary and not _is_known_page(known):
            return False  # A login form, perhaps. As a miss, the id would never be tried again.
        first = _first_to_land(txn, queued, elsewhere)
        if first or _is_known_page(known):
            _drop(txn, outcome, DropReason(scope.WALK_MISS, queued.url.bare))
            id_walks.missed(txn, queued)
            if first and not first.shared:
                id_walks.missed(txn, first.queued)
            return True
    elif elsewhere and _met_a_login_form(txn, outcome, elsewhere, settings):
        return True
    if queued.spec.dont_filter or known.parsed_run != txn.state.run:
        return False
    _drop(txn, outcome, DropReason(scope.DUPLICATE, queued.url.bare))
    if isinstance(result, Parsed) and not result.empty:
        id_walks.hit(txn, queued, settings)
    return True


def _is_known_page(known: SeenEntry) -> bool:
    return bool(known.first_done_run) or known.status is RequestStatus.PENDING


def _met_a_login_form(txn: Transaction, outcome: Outcome, page: bytes, settings: Settings) -> bool:
    """Fail the `once` requests that temporary redirects send to one page, the first of them too."""
    queued = outcome.lease.queued
    suspect = queued.spec.once and queued.temporary and isinstance(outcome.result, Parsed)
    first = _first_to_land(txn, queued, login_key(queued.url) or page) if suspect else None
    if first is None:
        return False
    cause = f"several requests were redirected to {queued.url.bare}: has a login expired?"
    _fail(txn, outcome, PermanentFailure(cause), settings)
    known = txn.seen_entry(first.queued.fingerprint)
    if not first.shared and known.first_done_run and known.status is not RequestStatus.PENDING:
        revoked = replace(first.queued, previous=known.last)
        txn.emit(events.RequestFailed, revoked, 0.0, 0, cause, revoked=True)
    return True


def _first_to_land(txn: Transaction, queued: QueuedRequest, page: bytes) -> RedirectTarget | None:
    """Note that the task was sent to the page, and return any other that was sent before it."""
    first = txn.get(schema.LANDINGS, page)
    if first is None or (first.queued.fingerprint == queued.fingerprint and not first.shared):
        txn.emit(events.LandingNoted, page, RedirectTarget(queued))
        return None
    if not first.shared:
        txn.emit(events.LandingNoted, page, RedirectTarget(first.queued, shared=True))
    return first


def _ask_again(txn: Transaction, outcome: Outcome, spec: RequestSpec) -> None:
    queued = outcome.lease.queued
    then = replace(
        queued,
        spec=spec,
        redirect_target=None,
        redirect_count=0,
        temporary=False,
        due=txn.now,
        callback_retries=queued.callback_retries + 1,
        previous=txn.state.seq + 1,
    )
    cause = "the callback asked again"
    txn.append(events.RequestRetried(*_attempt(txn, outcome), then, cause))


def _attempt(txn: Transaction, outcome: Outcome) -> tuple[int, float, QueuedRequest, float, int]:
    return *txn.stamp(), outcome.lease.queued, outcome.sent, outcome.status


def _drop(txn: Transaction, outcome: Outcome, drop_reason: DropReason) -> None:
    txn.append(events.RequestDropped(*_attempt(txn, outcome), *drop_reason))


def _fail(txn: Transaction, outcome: Outcome, fault: PermanentFailure, settings: Settings) -> None:
    endings.fail(txn, outcome.lease.queued, fault, settings, outcome.sent, outcome.status)
