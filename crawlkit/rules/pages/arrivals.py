"""Ends a request whose page has been to its callback, or was dropped on the way there.

The page does not count for the request if another request has had it parsed already. A site with
an expired login or a bad night sends many URLs to one page: a login form, its home page, a notice.
"""

from msgspec.structs import replace

from crawlkit.model import events, schema
from crawlkit.model.page_results import ResultKind
from crawlkit.model.queued import QueuedRequest, final_fingerprint
from crawlkit.model.request import NO_CALLBACK, RequestSpec, fingerprint
from crawlkit.model.results import (
    CandidateRequest,
    Dropped,
    DropReason,
    Outcome,
    Parsed,
    PermanentFailure,
)
from crawlkit.model.rows import RedirectTarget, RequestStatus, SeenEntry
from crawlkit.model.settings import Settings
from crawlkit.model.verdicts import DoubtKind, Suspicion
from crawlkit.rules.audit.collapse import redirect_suspicion
from crawlkit.rules.fetching import admission, id_walks, scope
from crawlkit.rules.fetching.redirects import PERMANENT, landing_of, login_key
from crawlkit.rules.items import staging
from crawlkit.rules.pages import endings
from crawlkit.rules.pages.assessment import Assessment, assess
from crawlkit.rules.pages.finish import finish, new_result
from crawlkit.rules.tables import Tables
from crawlkit.rules.transaction import Transaction
from crawlkit.web.headers import REDIRECT_STATUSES

Arrival = Parsed | PermanentFailure | Dropped


def record_arrival(txn: Transaction, outcome: Outcome, result: Arrival, settings: Settings) -> None:
    """End a request whose page has been to its callback."""
    queued = outcome.lease.queued
    target_key = final_fingerprint(queued)
    target = txn.seen_entry(target_key or queued.fingerprint)
    if target_key and queued.walk:
        _walk_was_redirected(txn, outcome, result, target, settings)
        return

    suspicion = None
    if target_key and queued.temporary:
        if queued.spec.once and (first := _note_landing(txn, queued)):
            _fail_at_login_form(txn, outcome, first, settings)
            return
        if _is_known_page(txn, target):
            suspicion = redirect_suspicion(landing_of(queued))
    if not _is_taken(txn, queued, target):
        _record(txn, outcome, result, settings, suspicion)
        return
    # Without a suspicion, the page has moved for good, and so no longer gives what it did.
    duplicate = Assessment(suspicion=suspicion, compared=suspicion is not None)
    if queued.walk and isinstance(result, Parsed):
        # A link reached the id's page first. The walk must still learn of it.
        duplicate = assess(txn, queued, result, settings)._replace(items=(), compared=False)
    _drop(txn, outcome, DropReason(scope.DUPLICATE, queued.url.bare), duplicate, settings)


def is_anothers_page(tables: Tables, queued: QueuedRequest) -> bool:
    """Whether a redirect has led to a page that counts for another request."""
    if queued.walk or queued.spec.callback == NO_CALLBACK:
        return False
    page = final_fingerprint(queued) or queued.fingerprint
    return _is_taken(tables, queued, tables.seen_entry(page))


def _is_taken(tables: Tables, queued: QueuedRequest, page: SeenEntry) -> bool:
    if queued.spec.dont_filter:
        return False
    # A target that is still pending is left to its own request, which may have another callback.
    is_left = queued.temporary and bool(final_fingerprint(queued)) and tables.is_pending(page)
    return is_left or page.parsed_run == tables.state.run


def _is_known_page(tables: Tables, page: SeenEntry) -> bool:
    """Whether the crawl has parsed the page, or has asked for it by its own URL."""
    state = tables.state
    return page.parsed_run == state.run or page.requested_run >= max(state.frontier_epoch, 1)


def _record(
    txn: Transaction,
    outcome: Outcome,
    result: Arrival,
    settings: Settings,
    redirect: Suspicion | None = None,
) -> None:
    """End a request with its callback's result. `redirect` is set if its route is doubtful."""
    queued = outcome.lease.queued
    if isinstance(result, PermanentFailure):
        endings.fail(txn, queued, result, settings, outcome.sent, outcome.status)
    elif isinstance(result, Dropped):
        assessment = Assessment(produced=True, suspicion=redirect)
        _drop(txn, outcome, result.drop_reason, assessment, settings)
    else:
        assessment = assess(txn, queued, result, settings)
        if redirect:
            assessment = assessment._replace(suspicion=redirect)
        done = events.PageDone(
            duplicates=_commit_links(txn, queued, result, settings),
            seq=txn.next_seq,
            at=txn.now,
            queued=queued,
            sent=outcome.sent,
            status=outcome.status,
            page=result.page,
            items=0,
            unchanged=result.unchanged,
            skipped=result.skipped,
        )
        finish(txn, done, assessment, settings)


def _drop(
    txn: Transaction, outcome: Outcome, why: DropReason, assessment: Assessment, settings: Settings
) -> None:
    queued = outcome.lease.queued
    ending = events.RequestDropped(
        txn.next_seq, txn.now, queued, outcome.sent, outcome.status, why.reason, why.detail
    )
    finish(txn, ending, assessment, settings)


def record_unread(txn: Transaction, outcome: Outcome, why: DropReason, settings: Settings) -> None:
    """End a request that was dropped before any callback could read its page.

    That is usually final, but a site can cause it too: for the night, it may redirect to a status
    page that is out of scope or that robots.txt forbids, or its robots.txt may forbid everything.
    """
    queued, status = outcome.lease.queued, outcome.status
    is_redirect = status in REDIRECT_STATUSES
    is_temporary = queued.temporary or (is_redirect and status not in PERMANENT)
    is_sites_doing = is_redirect or why.reason == scope.ROBOTS
    is_proven_start = queued.start and queued.fingerprint in txn.baseline().start_pages
    cause = f"it produced nothing: {why.reason}"

    if is_sites_doing and is_proven_start:
        assessment = Assessment(ResultKind.UNREAD, suspicion=Suspicion(DoubtKind.EMPTY, cause))
    elif is_temporary and queued.spec.callback != NO_CALLBACK:
        has_produced = txn.profile(queued.spec.callback).has_produced
        suspicion = Suspicion(DoubtKind.EMPTY, cause) if has_produced else None
        assessment = Assessment(ResultKind.UNREAD, suspicion=suspicion)
    else:
        has_moved = is_redirect and not is_temporary
        assessment = Assessment(ResultKind.READ if has_moved else ResultKind.UNREAD, compared=False)
    _drop(txn, outcome, why, assessment, settings)


def _commit_links(
    txn: Transaction, queued: QueuedRequest, parsed: Parsed, settings: Settings
) -> int:
    """Commit a page's dropped items, links and walks. Returns how many links were duplicates."""
    for reason in parsed.dropped_items:
        txn.emit(events.ItemDropped, queued.id, reason)
    if not (parsed.links or parsed.walks):
        return parsed.duplicates

    # The seen-set learns of the page that a redirect led to only with PageDone, which comes later.
    own_page = b"" if parsed.again else final_fingerprint(queued)
    links = [link for link in parsed.links if link.fingerprint != own_page or link.spec.dont_filter]
    if queued.in_full and txn.result_of(queued):
        # This is a second try or a spot check, and the first result has made these requests.
        links = [link for link in links if not _repeats_unfiltered(txn, link)]
    origin = admission.child_origin(queued, settings, public=parsed.public)
    duplicates = len(parsed.links) - len(links) + admission.admit(txn, links, origin)
    for plan in parsed.walks:
        id_walks.begin(txn, plan, origin, settings)
    return parsed.duplicates + duplicates


def _repeats_unfiltered(tables: Tables, link: CandidateRequest) -> bool:
    known = tables.seen_entry(link.fingerprint)
    return link.spec.dont_filter and known.requested_run == tables.state.run


def ask_again(
    txn: Transaction, outcome: Outcome, parsed: Parsed, spec: RequestSpec, settings: Settings
) -> None:
    """Requeue a page whose callback yielded its own request. All else that it yielded stands."""
    queued = outcome.lease.queued
    if queued.callback_retries >= settings.retries:
        cause = f"the callback asked for its own page again, past retries = {settings.retries}"
        fault = PermanentFailure(cause, page=parsed.page)
        endings.fail(txn, queued, fault, settings, outcome.sent, outcome.status)
        return

    _commit_links(txn, queued, parsed, settings)
    assessment = Assessment(ResultKind.UNREAD, produced=True, compared=False, items=parsed.items)
    result = new_result(txn, queued, assessment, earlier=None)
    staging.take_items(txn, result, assessment, settings)
    spec = admission.store_large_values(txn, spec)
    # The result is filed under the next event, so that the request's last result leaves it be.
    result.record.request, result.start = txn.next_seq, False
    then = replace(
        queued.without_redirects(),
        spec=spec,
        due=txn.now,
        callback_retries=queued.callback_retries + 1,
        previous=txn.next_seq,
    )
    cause = "the callback asked again"
    txn.emit(events.RequestRetried, queued, outcome.sent, outcome.status, then, cause)
    txn.emit(events.ResultRecorded, result)


def _note_landing(txn: Transaction, queued: QueuedRequest) -> RedirectTarget | None:
    """Note where a request that is fetched only once was sent. Returns any that was there first.

    The audit compares the redirects within one run. These must be compared across runs.
    """
    key = (b"" if queued.walk else login_key(queued.url)) or fingerprint(queued.current)
    first = txn.get(schema.LANDINGS, key)
    if first is None or (first.queued.fingerprint == queued.fingerprint and not first.shared):
        txn.emit(events.LandingNoted, key, RedirectTarget(queued))
        return None
    if not first.shared:
        txn.emit(events.LandingNoted, key, replace(first, shared=True))
    return first


def _fail_at_login_form(
    txn: Transaction, outcome: Outcome, first: RedirectTarget, settings: Settings
) -> None:
    """Fail a `once` request that was sent to the same page as another, and fail that other too."""
    queued = outcome.lease.queued
    fault = PermanentFailure(
        f"several requests were redirected to {queued.url.bare}: has a login expired?"
    )
    endings.fail(txn, queued, fault, settings, outcome.sent, outcome.status)
    known = txn.seen_entry(first.queued.fingerprint)
    if not first.shared and known.status not in (RequestStatus.PENDING, RequestStatus.FAILED):
        endings.revoke(txn, replace(first.queued, previous=known.last), fault, settings)


def _walk_was_redirected(
    txn: Transaction, outcome: Outcome, result: Arrival, target: SeenEntry, settings: Settings
) -> None:
    """End a walked id that was redirected. Sites send ids that do not exist to a common page."""
    queued = outcome.lease.queued
    is_known_page = _is_known_page(txn, target) or (txn.state.incremental and target.first_done_run)
    if isinstance(result, PermanentFailure) and queued.temporary and not is_known_page:
        # A login form, perhaps. As a miss, the id would never be tried again.
        _record(txn, outcome, result, settings)
        return
    first = _note_landing(txn, queued)
    if not (first or is_known_page):
        _record(txn, outcome, result, settings)
        return
    suspicion = redirect_suspicion(landing_of(queued)) if queued.temporary else None
    why = DropReason(scope.WALK_MISS, queued.url.bare)
    _drop(txn, outcome, why, Assessment(suspicion=suspicion), settings)
    if first and not first.shared:
        id_walks.missed(txn, first.queued)
