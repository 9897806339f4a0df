"""Puts requests that have ended back into the frontier: to retry them, or to carry them over."""

from collections.abc import Callable

from msgspec.structs import replace

from crawlkit.model import events, schema
from crawlkit.model.page_results import PageResult, ResultKind
from crawlkit.model.queued import QueuedRequest
from crawlkit.model.rows import Failure, RequestStatus
from crawlkit.model.settings import Settings
from crawlkit.model.verdicts import Doubt
from crawlkit.rules.audit.doubts import can_be_reopened
from crawlkit.rules.fetching.admission import MAX_FAILED_RUNS
from crawlkit.rules.fetching.scope import is_excluded
from crawlkit.rules.tables import Tables
from crawlkit.rules.transaction import Transaction

Wanted = Callable[[Failure | Doubt], bool]


def reopen(
    txn: Transaction, ended: QueuedRequest, *, failed: bool = False, due: float | None = None
) -> None:
    """Put a request back in the frontier, with all its retries."""
    if txn.state.finished:  # By another worker, between two batches.
        txn.emit(events.RunReopened)
    ending = txn.seen_entry(ended.fingerprint).last
    # A maintenance page's Last-Modified could keep the real page away for good.
    queued = replace(ended.for_new_attempt(), previous=txn.next_seq, due=due, in_full=not failed)
    txn.emit(events.RequestReopened, queued, ending, doubtful=not failed)


def reopen_failures(
    txn: Transaction, start: bytes, wanted: Wanted, *, unlinked: bool = False
) -> tuple[None, bytes]:
    """Requeue the wanted ones of some failures. `unlinked` says that no link has led to them."""
    rows, next_start = txn.batch(schema.FAILED, start)
    for _, failure in rows:
        queued = _as_unlinked(txn, failure.queued, failure.run) if unlinked else failure.queued
        if queued and wanted(failure):
            reopen(txn, queued, failed=True)
    return None, next_start


def reopen_doubts(
    txn: Transaction, start: bytes, wanted: Wanted, *, unlinked: bool = False
) -> tuple[None, bytes]:
    """Do the same for some doubtful and believed pages."""
    rows, next_start = txn.batch(schema.DOUBTS, start)
    for _, doubt in rows:
        queued = _as_unlinked(txn, doubt.queued, doubt.run) if unlinked else doubt.queued
        if queued and wanted(doubt) and can_be_reopened(txn, doubt):
            reopen(txn, queued)
    return None, next_start


def reopen_result(
    txn: Transaction, queued: QueuedRequest, result: PageResult, delay: float = 0.0
) -> None:
    """Requeue a result's request, unless another worker or a link has done so since it was read.

    A doubtful one is due `delay` after it ended.
    """
    is_pending = not queued.spec.dont_filter and txn.is_pending(txn.seen_entry(queued.fingerprint))
    if is_pending or txn.result_with_id(result.record.request) != result:
        return
    doubt = txn.get(schema.DOUBTS, result.page_id)
    due = None
    if doubt and delay:
        # Never later than a retry would be, even if the clock was wrong at the time.
        due = min(doubt.at, txn.now) + delay
    if due and result.landing and not result.target:
        # Several requests were redirected to one page. The one that had it parsed goes first, so
        # that the page is not parsed for a second request.
        due = txn.now + 2 * delay
    reopen(txn, queued, due=due)


def is_carried(ended: Failure | Doubt, run: int) -> bool:
    """Whether an incremental run fetches an earlier run's page again, linked or not."""
    is_settled = ended.believed if isinstance(ended, Doubt) else ended.runs >= MAX_FAILED_RUNS
    return ended.run < run and not is_settled


def is_carried_first(ended: Failure | Doubt, run: int) -> bool:
    """Whether it is carried as the run begins, because no link could take its place."""
    queued = ended.queued
    return bool(queued.start or queued.walk or queued.spec.dont_filter) and is_carried(ended, run)


def _as_unlinked(tables: Tables, queued: QueuedRequest, run: int) -> QueuedRequest | None:
    """A request of that run, as it is carried if no link has led to it. None if it is not.

    Its `cb_kwargs` or `meta` may have the very values that held its run, such as a listing's
    price. It is then carried only if it is fetched once, or leads to other pages.
    """
    spec = queued.spec
    has_arguments = spec.cb_kwargs or spec.meta or spec.large_cb_kwargs or spec.large_meta
    if has_arguments and not spec.once and tables.was_held_for_values(run, spec.callback):
        page = tables.get(schema.PAGES, queued.page_id)
        if not (page and page.has_links):
            return None
    return replace(queued, is_unlinked=not queued.walk)  # A walk's ids never have links.


def was_empty_before_audit(result: PageResult, run: int) -> bool:
    """Whether an earlier run's page produced nothing, and that run was abandoned unaudited."""
    is_empty = result.kind is ResultKind.READ and result.compared and not result.produced
    return is_empty and result.record.run < run and result.suspicion is None


def is_unpublished(result: PageResult, run: int) -> bool:
    """Whether a result is of an earlier run, and its items still wait to be published."""
    is_normal = not result.doubt_kind and result.kind is not ResultKind.FAILED
    return bool(result.staged) and result.record.run < run and is_normal


def carry_unless_met(
    txn: Transaction, queued: QueuedRequest, result: PageResult, settings: Settings
) -> None:
    """Requeue an unpublished result's request, unless a later run has done its page."""
    known, run = txn.seen_entry(queued.fingerprint), result.record.run
    has_ended = known.status not in (RequestStatus.FILTERED, RequestStatus.PENDING)
    was_met = has_ended and known.run > run
    # The page that linked to it goes first, and will probably do so again.
    may_be_met = txn.is_pending(txn.seen_entry(queued.parent_page)) if queued.parent_page else False
    carried = _as_unlinked(txn, queued, run)
    if carried and not (was_met or may_be_met or is_excluded(queued.spec, settings)):
        reopen_result(txn, carried, result)
