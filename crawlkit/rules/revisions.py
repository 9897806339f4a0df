"""Corrects a run when `replay --commit` gets other results from its stored pages."""

from collections.abc import Sequence

from msgspec.structs import replace

from crawlkit.model import events, schema
from crawlkit.model.queued import QueuedRequest
from crawlkit.model.results import ErrbackResult, Parsed
from crawlkit.model.rows import Invocation, PreparedItem
from crawlkit.model.settings import Settings
from crawlkit.model.verdicts import DoubtKind, PageTally
from crawlkit.rules import provisional
from crawlkit.rules.audit import doubts
from crawlkit.rules.items import delivery
from crawlkit.rules.pages import finish as pages
from crawlkit.rules.pages.assessment import Assessment, Suspicion
from crawlkit.rules.transaction import Transaction

# An item to add, and whether it updates an earlier run's.
Addition = tuple[PreparedItem, bool]


def begin_revision(txn: Transaction, invocation: Invocation) -> None:
    """Log that the spider with this invocation is about to revise the job."""
    txn.emit(events.Replayed, invocation)


def revise(
    txn: Transaction,
    queued: QueuedRequest,
    old_tally: PageTally | None,
    result: Parsed | ErrbackResult,
    settings: Settings,
    *,
    run: int,
    added: Sequence[Addition],
) -> bool:
    """Give a page of that run its new result, once the items that it lost have been retracted.

    `added` are those of its items that the job lacks. Returns True if the page is doubtful, so
    that they wait for the verdict, and False if they have been published.
    """
    provisional.forget_unpublished(txn, queued)
    if isinstance(result, ErrbackResult):
        source = delivery.source_of(queued, sole=False)
        for item, update in added:
            provisional.publish(txn, schema.ERRBACK_ITEMS, item, source, update=update)
        return False

    earlier = txn.doubt_about(queued)
    # No edit to a callback changes where a redirect led.
    redirect = None
    if earlier and earlier.kind is DoubtKind.REDIRECTED:
        redirect = Suspicion(earlier.kind, earlier.cause)
    assessment = pages.assess_page(txn, queued, result, settings, redirect)
    waits = False
    if run == txn.state.run:
        waits = _revise_current(txn, queued, old_tally, result, assessment)
    elif assessment.suspicion is None:
        _clear(txn, queued)

    source = delivery.source_of(queued, sole=len(result.items) == 1)
    for item, update in added:
        if waits:
            provisional.withhold(txn, item, source, blank=item.digest in assessment.blanks)
        else:
            delivery.publish(txn, item, source, update=update)
    return waits


def _revise_current(
    txn: Transaction,
    queued: QueuedRequest,
    old_tally: PageTally | None,
    parsed: Parsed,
    assessment: Assessment,
) -> bool:
    """Correct a page's part in the current run's figures. Returns whether it is doubtful."""
    known = txn.seen_entry(queued.fingerprint)
    tally = doubts.tally_for(txn, queued, known, assessment, assessment.count_found())
    if old_tally:
        # These depend on what the job knew before the page was first parsed.
        tally = replace(tally, returning=old_tally.returning, proven_start=old_tally.proven_start)
    if tally != old_tally:
        txn.emit(events.PageRevised, queued, old_tally, tally)

    suspicion = assessment.suspicion
    has_produced = txn.profile(queued.spec.callback).has_produced
    if suspicion is None or (suspicion.kind is DoubtKind.EMPTY and not has_produced):
        _clear(txn, queued)
        return False
    doubt = doubts.new_doubt(txn, queued, suspicion, tally, status=parsed.page.status, parsed=True)
    earlier = txn.doubt_about(queued)
    if earlier and earlier.requeued_run:
        return True  # It is in the frontier, and its next result will replace this one.
    if earlier is None or (earlier.cause, earlier.tally) != (doubt.cause, tally):
        txn.emit(events.PageDoubted, doubt)
    return not doubt.believed


def _clear(txn: Transaction, queued: QueuedRequest) -> None:
    """Believe a page that now has a normal result, unless it is being fetched again."""
    doubt = txn.doubt_about(queued)
    if doubt and doubt.parsed and not doubt.requeued_run:
        txn.emit(events.DoubtCleared, queued.page_id, healed=True)
