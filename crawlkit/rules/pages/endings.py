"""Ends a request that gave no page: as a failure, or as missing.

A request with an errback ends in two steps. It first goes back into the frontier with its
`ending`, and is leased to run the errback. What that yields is then committed together with the
ending, so a crash in between runs the errback again and doubles nothing.
"""

from msgspec.structs import replace

from crawlkit.model import events, schema
from crawlkit.model.page_results import ResultKind
from crawlkit.model.pages import StoredPage
from crawlkit.model.queued import CHECK_SUFFIX, DUE_FIRST, Ending, QueuedRequest
from crawlkit.model.results import NOT_SENT, CallbackResult, Outcome, PermanentFailure
from crawlkit.model.settings import Settings
from crawlkit.model.verdicts import DoubtKind, Suspicion
from crawlkit.rules.fetching import admission, id_walks
from crawlkit.rules.fetching.redirects import PERMANENT
from crawlkit.rules.fetching.statuses import MISSING
from crawlkit.rules.pages.assessment import Assessment
from crawlkit.rules.pages.finish import finish
from crawlkit.rules.transaction import Transaction
from crawlkit.web.urls import split_url

_FAILED = Assessment(ResultKind.FAILED)
_MISSING = Assessment(
    ResultKind.MISSING, suspicion=Suspicion(DoubtKind.MISSING, "it was not found")
)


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
    if queued.is_check:
        end_check(txn, queued, sent, status)
        return
    # As in Scrapy, an errback is for a request that got no page, not for its callback's own error.
    if queued.spec.errback and fault.page is None and queued.ending is None:
        ending = fault.as_ending(status)
        _queue_errback(txn, queued, ending, sent, error_page or queued.error_page)
        return
    finish(txn, _failure(txn, queued, fault, sent, status), _FAILED, settings)


def _failure(
    txn: Transaction, queued: QueuedRequest, fault: PermanentFailure, sent: float, status: int
) -> events.RequestFailed:
    return events.RequestFailed(
        seq=txn.next_seq,
        at=txn.now,
        queued=queued,
        sent=sent,
        status=status,
        cause=fault.cause,
        traceback=fault.traceback,
        page=fault.page,
        error_type=fault.error_type,
        error_message=fault.error_message,
    )


def revoke(
    txn: Transaction, queued: QueuedRequest, fault: PermanentFailure, settings: Settings
) -> None:
    """Fail a request that had ended well. Like an errback's, its items stand until it works."""
    ending = replace(_failure(txn, queued, fault, NOT_SENT, 0), revoked=True)
    earlier = txn.result_of(queued)
    result = finish(txn, ending, _FAILED, settings)
    if earlier and earlier.published:
        txn.emit(events.ResultRecorded, replace(result, ran_errback=True))


def follows_redirects(txn: Transaction, queued: QueuedRequest) -> bool:
    """False for a check, unless its URL has always redirected, as from /p/1 to /p/1/."""
    if not queued.is_check:
        return True
    page = txn.get(schema.PAGES, queued.fingerprint.removesuffix(CHECK_SUFFIX))
    return page is not None and page.was_redirected


def end_check(txn: Transaction, queued: QueuedRequest, sent: float, status: int) -> None:
    """End a request that only asked whether its page is gone."""
    has_moved = status in PERMANENT and not follows_redirects(txn, queued)
    txn.emit(events.PageChecked, queued, sent, status, gone=has_moved or status in MISSING)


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
        _record_missing(txn, queued, outcome.sent, status, _MISSING, settings)


def _record_missing(
    txn: Transaction,
    queued: QueuedRequest,
    sent: float,
    status: int,
    assessment: Assessment,
    settings: Settings,
) -> None:
    if queued.walk:  # Gaps are normal among ids, so these are never doubtful.
        assessment = assessment._replace(suspicion=None)
    ending = events.PageMissing(txn.next_seq, txn.now, queued, sent, status)
    finish(txn, ending, assessment, settings)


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
    if isinstance(result, PermanentFailure):
        # Even a missing page fails if its errback raises, so that `retry` can run that again.
        cause = f"{ending.cause}, and its errback failed: {result.cause}"
        fail(txn, queued, replace(result, cause=cause), settings, NOT_SENT, ending.status)
        return

    assessment = _MISSING if ending.missing else _FAILED
    if isinstance(result, CallbackResult):
        _commit_links(txn, queued, result, settings)
        assessment = assessment._replace(items=result.items, ran_errback=True)
    if ending.missing:
        _record_missing(txn, queued, NOT_SENT, ending.status, assessment, settings)
    else:
        fault = PermanentFailure.from_stored(ending)
        finish(txn, _failure(txn, queued, fault, NOT_SENT, ending.status), assessment, settings)


def _commit_links(
    txn: Transaction, queued: QueuedRequest, result: CallbackResult, settings: Settings
) -> None:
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
