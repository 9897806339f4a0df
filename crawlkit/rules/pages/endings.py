"""Ends a request that gave no page: as a failure, or as missing.

A request with an errback ends in two steps. It first goes back into the frontier with its
`ending`, and is leased to run the errback. What that yields is then committed together with the
ending, so a crash in between runs the errback again and doubles nothing.
"""

from msgspec.structs import replace

from crawlkit.model import events, schema
from crawlkit.model.pages import StoredPage
from crawlkit.model.queued import DUE_FIRST, Ending, QueuedRequest
from crawlkit.model.results import NOT_SENT, ErrbackResult, Outcome, PermanentFailure
from crawlkit.model.settings import Settings
from crawlkit.model.verdicts import DoubtKind
from crawlkit.rules import provisional
from crawlkit.rules.audit import doubts
from crawlkit.rules.fetching import admission, id_walks
from crawlkit.rules.items import delivery
from crawlkit.rules.pages.assessment import Assessment, Suspicion
from crawlkit.rules.transaction import Transaction
from crawlkit.web.urls import split_url


def fail(
    txn: Transaction,
    queued: QueuedRequest,
    fault: PermanentFailure,
    settings: Settings,
    sent: float,
    status: int,
    error_page: StoredPage | None = None,
) -> None:
    """End a request as a failure, after its errback if it has one."""
    # As in Scrapy, an errback is for a request that got no page, not for its callback's own error.
    if queued.spec.errback and fault.page is None and queued.ending is None:
        ending = Ending(
            cause=fault.cause,
            status=status,
            traceback=fault.traceback,
            error_type=fault.error_type,
            error_message=fault.error_message,
        )
        _queue_errback(txn, queued, ending, sent, error_page or queued.error_page)
        return
    record_failure(txn, queued, fault, sent, status)
    id_walks.failed(txn, queued, settings)


def record_failure(
    txn: Transaction,
    queued: QueuedRequest,
    fault: PermanentFailure,
    sent: float,
    status: int,
    *,
    revoked: bool = False,
) -> None:
    """Log a failure. It takes the place of any doubt about the page."""
    known, earlier = txn.seen_entry(queued.fingerprint), txn.doubt_about(queued)
    # Like a doubtful page, a failure is news only until an accepted run has had it.
    failed_in_accepted_run = 0 < known.failing_since <= txn.state.baseline.run
    doubted_in_accepted_run = bool(earlier and earlier.known_since)
    compared = not (failed_in_accepted_run or doubted_in_accepted_run or queued.walk)
    doubts.clear(txn, queued, healed=False)
    provisional.forget_unpublished(txn, queued)
    txn.emit(
        events.RequestFailed,
        queued=queued,
        sent=sent,
        status=status,
        cause=fault.cause,
        traceback=fault.traceback,
        page=fault.page,
        revoked=revoked,
        error_type=fault.error_type,
        error_message=fault.error_message,
        compared=compared,
        proven_start=compared and doubts.is_proven_start(txn, queued, known),
    )


def missing(txn: Transaction, outcome: Outcome, settings: Settings) -> None:
    """End a request whose answer was a 404 or 410, after its errback if it has one."""
    queued, status = outcome.lease.queued, outcome.status
    if queued.start and not queued.walk:
        fault = PermanentFailure(f"HTTP {status} for a start URL")
        fail(txn, queued, fault, settings, outcome.sent, status, outcome.error_page)
    elif queued.spec.errback:
        ending = Ending(f"HTTP {status}", status, missing=True)
        _queue_errback(txn, queued, ending, outcome.sent, outcome.error_page)
    else:
        _record_missing(txn, queued, outcome.sent, status)


def _record_missing(txn: Transaction, queued: QueuedRequest, sent: float, status: int) -> None:
    provisional.forget_unpublished(txn, queued)
    if queued.walk:
        # Gaps are normal among ids, so these are believed at once.
        doubts.clear(txn, queued, healed=False)
        txn.emit(events.PageMissing, queued, sent, status)
        id_walks.missed(txn, queued, not_found=True)
        return
    suspicion = Suspicion(DoubtKind.MISSING, "it was not found")
    known = txn.seen_entry(queued.fingerprint)
    tally = doubts.tally_for(txn, queued, known, Assessment(False, suspicion))
    doubt = doubts.new_doubt(txn, queued, suspicion, tally, status=status, parsed=False)
    txn.emit(events.PageMissing, queued, sent, status, tally)
    txn.emit(events.PageDoubted, doubt)


def _queue_errback(
    txn: Transaction,
    queued: QueuedRequest,
    ending: Ending,
    sent: float,
    error_page: StoredPage | None,
) -> None:
    then = replace(
        queued,
        ending=ending,
        error_page=error_page,
        pending_failure="",
        due=DUE_FIRST,
        previous=txn.next_seq,
    )
    txn.emit(events.ErrbackQueued, queued, sent, ending.status, then)


def after_errback(txn: Transaction, outcome: Outcome, ending: Ending, settings: Settings) -> None:
    """Commit what an errback yielded, and then the ending that waited for it."""
    queued, result = outcome.lease.queued, outcome.result
    fault = PermanentFailure(
        cause=ending.cause,
        traceback=ending.traceback,
        error_type=ending.error_type,
        error_message=ending.error_message,
    )
    if isinstance(result, PermanentFailure):
        # Even a missing page fails if its errback raises, so that `retry` can run that again.
        cause = f"{ending.cause}, and its errback failed: {result.cause}"
        fault = PermanentFailure(
            cause=cause,
            traceback=result.traceback,
            error_type=result.error_type,
            error_message=result.error_message,
        )
        fail(txn, queued, fault, settings, NOT_SENT, ending.status)
        return

    if isinstance(result, ErrbackResult):
        _commit_errback(txn, queued, result, settings)
    if ending.missing:
        _record_missing(txn, queued, NOT_SENT, ending.status)
    else:
        fail(txn, queued, fault, settings, NOT_SENT, ending.status)


def _commit_errback(
    txn: Transaction, queued: QueuedRequest, result: ErrbackResult, settings: Settings
) -> None:
    source = delivery.source_of(queued, sole=False)
    for item in provisional.supersede(txn, queued, result.items, still_failing=True):
        provisional.deliver(txn, schema.ERRBACK_ITEMS, item, source, settings)
    for reason in result.dropped_items:
        txn.emit(events.ItemDropped, queued.id, reason)

    # An error page may have supplied a link, and its address was not kept. So towards any other
    # host it counts as public.
    same_host = admission.child_origin(queued, settings, public=False)
    other_host = admission.child_origin(queued, settings, public=queued.error_page is not None)
    for link in result.links:
        stays = not link.drop_reason and split_url(link.spec.url).host == queued.url.host
        admission.admit(txn, [link], same_host if stays else other_host)
    for plan in result.walks:
        id_walks.begin(txn, plan, other_host, settings)
