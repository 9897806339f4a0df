"""Decides whether a page counts for the request that reached it.

It does not if another request has had that page parsed already, or if a redirect led somewhere
that cannot be this request's own page. rules/landings.py keeps track of where redirects end.
"""

from msgspec.structs import replace

from crawlkit.model import events, schema
from crawlkit.model.queued import QueuedRequest, final_fingerprint
from crawlkit.model.request import NO_CALLBACK
from crawlkit.model.results import Outcome, Parsed, PermanentFailure
from crawlkit.model.rows import RedirectTarget, RequestStatus, SeenEntry
from crawlkit.model.settings import Settings
from crawlkit.model.verdicts import DoubtKind, PageTally
from crawlkit.rules import landings, provisional
from crawlkit.rules.fetching import id_walks, scope
from crawlkit.rules.pages import endings
from crawlkit.rules.pages import finish as pages
from crawlkit.rules.pages.assessment import Assessment, Suspicion
from crawlkit.rules.pages.finish import PageResult
from crawlkit.rules.tables import Tables
from crawlkit.rules.transaction import Transaction


def record_arrival(
    txn: Transaction, outcome: Outcome, result: PageResult, settings: Settings
) -> None:
    """End a request whose page has been to its callback."""
    queued = outcome.lease.queued
    target_key = final_fingerprint(queued)
    target = txn.seen_entry(target_key or queued.fingerprint)
    if target_key and queued.walk:
        _walk_was_redirected(txn, outcome, result, target, settings)
    elif target_key and queued.temporary:
        _was_redirected_temporarily(txn, outcome, result, target, settings)
    elif queued.temporary and queued.spec.callback == NO_CALLBACK:
        # A download is saved under its own URL, so its target's own request does not matter.
        # Other downloads that end there do: the target may be a "no image" placeholder.
        _was_redirected_temporarily(txn, outcome, result, SeenEntry(), settings)
    elif _is_parsed_already(txn, queued, target):
        _drop_duplicate(txn, outcome)
        # A link reached the id's page first. The walk must still learn of it.
        if queued.walk and isinstance(result, Parsed):
            pages.move_walk(txn, queued, pages.assess_page(txn, queued, result, settings), settings)
    else:
        pages.record_result(txn, outcome, result, settings)


def is_anothers_page(tables: Tables, queued: QueuedRequest) -> bool:
    """Whether `record_arrival` would discard the request's page, whatever its callback gave."""
    if queued.walk or queued.spec.dont_filter or queued.spec.callback == NO_CALLBACK:
        return False
    target_key = final_fingerprint(queued)
    target = tables.seen_entry(target_key or queued.fingerprint)
    is_left_to_another = bool(target_key) and queued.temporary and tables.is_pending(target)
    return is_left_to_another or _is_parsed_already(tables, queued, target)


def _is_parsed_already(tables: Tables, queued: QueuedRequest, page: SeenEntry) -> bool:
    return page.parsed_run == tables.state.run and not queued.spec.dont_filter


def _drop_duplicate(
    txn: Transaction,
    outcome: Outcome,
    suspicion: Suspicion | None = None,
    reason: str = scope.DUPLICATE,
) -> PageTally | None:
    queued = outcome.lease.queued
    provisional.supersede(txn, queued, ())
    assessment = Assessment(False, suspicion) if suspicion else None
    return pages.record_drop(txn, outcome, reason, queued.url.bare, assessment)


def _was_redirected_temporarily(
    txn: Transaction, outcome: Outcome, result: PageResult, target: SeenEntry, settings: Settings
) -> None:
    """End a GET that a temporary redirect led to another URL."""
    queued = outcome.lease.queued
    first_once = landings.first_arrival(txn, queued, across_runs=True)
    if first_once and queued.spec.once:
        _fail_at_login_form(txn, outcome, first_once, settings)
        return

    first_other = landings.first_arrival(txn, queued, across_runs=False)
    arrivals = [first for first in (first_once, first_other) if first]
    suspicion = landings.redirect_suspicion(queued)
    earlier = txn.doubt_about(queued)
    # The first to arrive in this run cannot know that others will follow, as in the previous run.
    is_as_before = (
        earlier and earlier.kind is DoubtKind.REDIRECTED and earlier.cause == suspicion.cause
    )
    is_parsed = _is_parsed_already(txn, queued, target)
    is_doubtful = arrivals or is_as_before or is_parsed or landings.was_requested(txn, target)

    # A target that is still pending is left to its own request, which may have another callback.
    if is_parsed or (txn.is_pending(target) and not queued.spec.dont_filter):
        tally = _drop_duplicate(txn, outcome, suspicion)
    else:
        redirect = suspicion if is_doubtful else None
        tally = pages.record_result(txn, outcome, result, settings, redirect)
    for first in arrivals:
        if first.run == txn.state.run:
            landings.doubt_first_arrival(txn, first)
    landings.note_arrival(txn, outcome, tally)


def _fail_at_login_form(
    txn: Transaction, outcome: Outcome, first: RedirectTarget, settings: Settings
) -> None:
    """Fail a `once` request that was sent to the same page as another, and fail that other too."""
    queued = outcome.lease.queued
    fault = PermanentFailure(
        f"several requests were redirected to {queued.url.bare}: has a login expired?"
    )
    landings.note_arrival(txn, outcome, None)
    endings.fail(txn, queued, fault, settings, outcome.sent, outcome.status)

    known = txn.seen_entry(first.queued.fingerprint)
    will_be_fetched_again = known.status in (RequestStatus.PENDING, RequestStatus.FAILED)
    if first.shared or will_be_fetched_again:
        return
    revoked = replace(first.queued, previous=known.last)
    if first.tally and first.run == txn.state.run and first.ended == known.last:
        txn.emit(events.PageRevised, revoked, old_tally=first.tally, tally=None)
    endings.record_failure(txn, revoked, fault, sent=0.0, status=0, revoked=True)
    provisional.relist(txn, revoked, schema.ERRBACK_ITEMS)


def _walk_was_redirected(
    txn: Transaction, outcome: Outcome, result: PageResult, target: SeenEntry, settings: Settings
) -> None:
    """End a walked id that was redirected. Sites send ids that do not exist to a common page."""
    queued, state = outcome.lease.queued, txn.state
    is_known_page = (
        landings.was_requested(txn, target)
        or target.parsed_run == state.run
        or (state.incremental and target.first_done_run)
    )
    if isinstance(result, PermanentFailure) and queued.temporary and not is_known_page:
        # A login form, perhaps. As a miss, the id would never be tried again.
        pages.record_result(txn, outcome, result, settings)
        return

    first = landings.first_arrival(txn, queued, across_runs=True)
    if not (first or is_known_page):
        landings.note_arrival(txn, outcome, pages.record_result(txn, outcome, result, settings))
        return
    suspicion = landings.redirect_suspicion(queued) if queued.temporary else None
    _drop_duplicate(txn, outcome, suspicion, scope.WALK_MISS)
    id_walks.missed(txn, queued)
    if first and not first.shared:
        id_walks.missed(txn, first.queued)
        landings.doubt_first_arrival(txn, first)
    landings.note_arrival(txn, outcome, None)
