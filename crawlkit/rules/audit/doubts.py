"""The life of a doubtful page.

doubtful ──a normal result, or a failure──▶ no longer doubtful
doubtful ──the same result in three accepted runs──▶ believed
believed ──another doubtful result──▶ doubtful again

While it is doubtful it is not `seen()`, and an incremental job carries it into the next run.
"""

from collections.abc import Callable

from msgspec.structs import replace

from crawlkit.model import events, schema
from crawlkit.model.queued import QueuedRequest
from crawlkit.model.request import NO_CALLBACK
from crawlkit.model.rows import JobState, SeenEntry
from crawlkit.model.verdicts import RUNS_TO_BELIEVE, Doubt, DoubtKind, PageTally
from crawlkit.rules import profiles, provisional
from crawlkit.rules.audit import baselines
from crawlkit.rules.pages.assessment import Assessment, Suspicion, count_filled
from crawlkit.rules.tables import Tables
from crawlkit.rules.transaction import Transaction

# A callback that has given this many empty pages, and nothing else, works by its side effects.
_MAX_EARLY_EMPTIES = 1000
_LACKS_FIELDS = (DoubtKind.INCOMPLETE, DoubtKind.PARTLY_INCOMPLETE)


def tally_for(
    tables: Tables, queued: QueuedRequest, known: SeenEntry, assessment: Assessment, found: int = 0
) -> PageTally:
    """The page's part in the run's figures. `known` is its entry from before this result."""
    state, earlier = tables.state, tables.doubt_about(queued)
    # A fault that an accepted run has had is no news.
    has_known_fault = earlier is not None and 0 < earlier.known_since < state.run
    is_walk_miss = _is_walk_miss(tables, queued, assessment)
    compared = not (has_known_fault or is_walk_miss or queued.spec.callback == NO_CALLBACK)
    return PageTally(
        produced=assessment.produced,
        compared=compared,
        quality=assessment.quality,
        returning=0 < known.first_done_run < state.run,
        proven_start=compared and is_proven_start(tables, queued, known),
        items=len(assessment.items),
        filled=count_filled(assessment.items) if assessment.items else {},
        found=found,
    )


def _is_walk_miss(tables: Tables, queued: QueuedRequest, assessment: Assessment) -> bool:
    """Whether the result is how the site says that an id does not exist.

    Where it says that with a 404, a blank item is rather the sign of a redesign.
    """
    walk = tables.get(schema.WALKS, queued.walk) if queued.walk else None
    if walk is None:
        return False
    return not assessment.produced or (assessment.is_blank and not walk.has_404s)


def is_proven_start(tables: Tables, queued: QueuedRequest, known: SeenEntry) -> bool:
    """Whether it is a start page that produced something by the last accepted run."""
    is_start_page = queued.start and not queued.walk
    return is_start_page and 0 < known.productive_since <= tables.state.baseline.run


def is_believed(tables: Tables, queued: QueuedRequest, suspicion: Suspicion) -> bool:
    """Whether the page has had this very result for long enough."""
    earlier = tables.doubt_about(queued)
    return earlier is not None and earlier.believed and earlier.cause == suspicion.cause


def new_doubt(
    txn: Transaction,
    queued: QueuedRequest,
    suspicion: Suspicion,
    tally: PageTally,
    *,
    status: int,
    parsed: bool,
) -> Doubt:
    """The row for a doubtful result, with what carries over from the page's earlier ones."""
    run, earlier = txn.state.run, txn.doubt_about(queued)
    doubt = Doubt(
        queued=queued,
        kind=suspicion.kind,
        cause=suspicion.cause,
        status=status,
        run=run,
        at=txn.now,
        tally=tally,
        parsed=parsed,
        known_since=earlier.known_since if earlier else 0,
    )
    if earlier and earlier.cause == doubt.cause:
        doubt = replace(doubt, accepted_runs=earlier.accepted_runs, counted_run=earlier.counted_run)
    is_second_result = earlier is not None and earlier.run == earlier.requeued_run == run
    if not (is_second_result or doubt.believed) and _deserves_second_try(txn, doubt):
        doubt = replace(doubt, awaits_second_try=True)
    return doubt


def _deserves_second_try(txn: Transaction, doubt: Doubt) -> bool:
    spec = doubt.queued.spec
    # A run that has a verdict is only being corrected, by `retry` or `replay --commit`.
    if spec.method != "GET" or doubt.kind is DoubtKind.MISSING or txn.state.verdict:
        return False
    return doubt.kind is DoubtKind.REDIRECTED or baselines.is_reliable(txn.profile(spec.callback))


def clear(txn: Transaction, queued: QueuedRequest, *, healed: bool) -> None:
    """Forget any doubt about a page that has had a result of another kind."""
    if txn.doubt_about(queued):
        txn.emit(events.DoubtCleared, queued.page_id, healed)


def note_early_empty(txn: Transaction, doubt: Doubt) -> None:
    """Remember an empty page of a callback that has never produced anything.

    A first run can begin in a maintenance window. Then its first pages are as doubtful as any.
    """
    profile = txn.profile(doubt.queued.spec.callback)
    pages = sum(tally.pages for tally in profile.current.tallies)
    if pages <= _MAX_EARLY_EMPTIES:
        txn.emit(events.EmptyPageNoted, doubt)


def doubt_early_empties(txn: Transaction, callback: str) -> None:
    """Doubt a callback's earlier empty pages, now that it has produced something."""
    for _, doubt in list(txn.each(schema.EARLY_EMPTIES, schema.name_prefix(callback))):
        txn.emit(events.PageDoubted, doubt)


def is_carried(doubt: Doubt, run: int) -> bool:
    """Whether an incremental run fetches the page again, linked or not."""
    return doubt.run < run and not doubt.believed


def reopen_doubts(txn: Transaction, start: bytes, wanted: Callable[[Doubt], bool]) -> bytes:
    """Requeue some doubtful pages. Returns the key to go on from, or b"" after the last."""
    rows, next_start = txn.batch(schema.DOUBTS, start)
    for _, doubt in rows:
        if wanted(doubt) and can_be_reopened(txn, doubt):
            reopen(txn, doubt.queued, doubtful=True)
    return next_start


def can_be_reopened(tables: Tables, doubt: Doubt) -> bool:
    """False if the page is in the frontier already, or belongs to a run that was replaced."""
    epoch, queued = tables.state.frontier_epoch, doubt.queued
    if doubt.run < epoch or 0 < doubt.requeued_run >= epoch:
        return False
    return queued.spec.dont_filter or not tables.is_pending(tables.seen_entry(queued.fingerprint))


def reopen(
    txn: Transaction, ended: QueuedRequest, *, doubtful: bool, due: float | None = None
) -> None:
    """Put a request that has ended back in the frontier, with all its retries."""
    if txn.state.finished:  # By another worker, between two batches.
        txn.emit(events.RunReopened)
    ending = txn.seen_entry(ended.fingerprint).last
    queued = replace(ended.for_new_attempt(), previous=txn.next_seq, due=due)
    txn.emit(events.RequestReopened, queued, ending, doubtful)


def confirm(txn: Transaction, start: bytes) -> bytes:
    """Count an accepted run towards believing some of its doubtful pages.

    Returns the key to go on from, or b"" after the last.
    """
    state = txn.state
    rows, next_start = txn.batch(schema.DOUBTS, start)
    for page_id, doubt in rows:
        if doubt.run < state.frontier_epoch:
            txn.emit(events.DoubtCleared, page_id)  # A plain run has not come upon it.
        elif is_settled_by_accept(txn, doubt):
            txn.emit(events.DoubtCleared, page_id, healed=True)
        elif counts_towards_belief(state, doubt):
            txn.emit(events.DoubtConfirmed, page_id)
            if doubt.kind is DoubtKind.REDIRECTED:
                # An accepted run would have published them anyway, so no later one retracts them.
                provisional.relist(txn, doubt.queued, schema.WITHHELD)
            if doubt.accepted_runs + 1 == RUNS_TO_BELIEVE:
                queued = doubt.queued
                txn.emit(events.PageBelieved, queued.spec.url, queued.fingerprint, doubt.cause)
    return next_start


def counts_towards_belief(state: JobState, doubt: Doubt) -> bool:
    """Whether accepting the current run adds one to the doubt's `accepted_runs`."""
    return doubt.is_open_in(state.run) and doubt.counted_run != state.run


def is_settled_by_accept(tables: Tables, doubt: Doubt) -> bool:
    """Whether the page lacks only fields that are no longer usual, now that the user accepted."""
    state, tally = tables.state, doubt.tally
    if not (state.is_overruled and doubt.is_open_in(state.run) and doubt.kind in _LACKS_FIELDS):
        return False
    profile = tables.profile(doubt.queued.spec.callback)
    usual = baselines.usual_fields_of(profiles.total([profile.current]))
    return all(tally.filled.get(name) == tally.items for name in usual)
