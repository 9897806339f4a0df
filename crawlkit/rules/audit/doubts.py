"""The life of a doubtful page.

| State    | What happens                                    | Next state |
| -------- | ----------------------------------------------- | ---------- |
| normal   | a suspicious result                             | doubtful   |
| any      | a normal result, or a failure                   | normal     |
| any      | a result that is suspicious in another way      | doubtful   |
| doubtful | its run is accepted, the third with this result | believed   |
| doubtful | the user accepts its run, and makes it normal   | normal     |
| believed | the same result                                 | believed   |

While it is doubtful it is not `seen()`, and an incremental job carries it into the next run.
"""

from collections.abc import Mapping, Sequence
from itertools import islice

from msgspec.structs import replace

from crawlkit.model import events, schema
from crawlkit.model.page_results import PageResult, ResultKind
from crawlkit.model.queued import QueuedRequest
from crawlkit.model.rows import SeenEntry
from crawlkit.model.verdicts import Baseline, Doubt, DoubtKind, Suspicion
from crawlkit.rules.audit.collapse import redirect_suspicion
from crawlkit.rules.tables import Tables
from crawlkit.rules.transaction import Transaction

# How many doubts are read in search of examples, and how many are shown.
_EXAMPLE_ROWS, _EXAMPLES = 5000, 3


def recall(tables: Tables, result: PageResult, known: SeenEntry) -> bool:
    """Apply what the job knows of the page to its new result. Returns whether it has a known fault.

    A fault that an accepted run has had is no news, so the page counts in no comparison.
    """
    state, earlier = tables.state, tables.get(schema.DOUBTS, result.page_id)
    if earlier and _is_repeated(earlier.suspicion, result):
        result.suspicion = earlier.suspicion
    is_new_doubt = result.doubt_kind is DoubtKind.INCOMPLETE and not (earlier or result.is_blank)
    if is_new_doubt and result.gave_the_same:
        result.suspicion = None  # It lacked the field when it was first published, too.
    result.believed = bool(earlier and earlier.believed and earlier.suspicion == result.suspicion)
    if result.kind is ResultKind.FAILED and 0 < known.failing_since <= state.baseline_run:
        return True
    return earlier is not None and 0 < earlier.known_since < state.run


def _is_repeated(suspicion: Suspicion, result: PageResult) -> bool:
    """Whether the page is again what it was found to share with others, though they have healed."""
    if suspicion.signature:
        return suspicion.signature in result.record.signatures
    if not result.landing:
        return False
    return suspicion.cause == redirect_suspicion(result.landing).cause


def after_result(
    earlier: Doubt | None, queued: QueuedRequest, result: PageResult, now: float
) -> Doubt | None:
    """The page's row once it has had this result. Another result starts the count again."""
    if result.suspicion is None:
        return None
    doubt = Doubt(queued, result.suspicion, result.status, result.record.run, now)
    if earlier is None:
        return doubt
    if earlier.suspicion != result.suspicion:
        return replace(doubt, known_since=earlier.known_since)
    return replace(earlier, queued=queued, run=doubt.run, at=now, requeued_run=0)


def after_acceptance(doubt: Doubt, run: int) -> Doubt:
    """The page's row once that run has been accepted."""
    if not doubt.is_open_in(run) or doubt.counted_run == run:
        return doubt
    doubt = replace(doubt, accepted_runs=doubt.accepted_runs + 1, counted_run=run)
    # A listing with a few incomplete items stays in later comparisons. It is a fair sample, and
    # leaving out every such listing could leave none.
    if doubt.known_since or doubt.kind is DoubtKind.PARTLY_INCOMPLETE:
        return doubt
    return replace(doubt, known_since=run)


def note(txn: Transaction, queued: QueuedRequest, result: PageResult) -> None:
    """Log the doubt that follows from a result, or that the page has none any more."""
    earlier = txn.get(schema.DOUBTS, result.page_id)
    if earlier or result.suspicion:
        txn.emit(events.DoubtSet, result.page_id, after_result(earlier, queued, result, txn.now))


def note_late(
    txn: Transaction, doubted: Sequence[PageResult], requests: Mapping[int, QueuedRequest]
) -> None:
    """Log the suspicions that the audit has added to results, unless those have been replaced."""
    for result in doubted:
        queued, current = (
            requests.get(result.record.request),
            txn.result_with_id(result.record.request),
        )
        if not (queued and current) or current.is_pending or current.record != result.record:
            continue
        current.suspicion = result.suspicion
        if current.doubt_kind is DoubtKind.SOFT_404:
            # A first run has published them before the walk could know.
            current.published, current.replaced = (), current.replaced + current.published
        txn.emit(events.ResultRecorded, current)
        note(txn, queued, current)


def examples(tables: Tables, *, accepted: bool) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """A few of the run's doubtful pages, and of those that its verdict makes believed."""
    state = tables.state
    of_this_run = (doubt for _, doubt in tables.each(schema.DOUBTS) if doubt.run == state.run)
    doubtful, believed = [], []
    for doubt in sorted(islice(of_this_run, _EXAMPLE_ROWS), key=lambda doubt: doubt.queued.id):
        then = after_acceptance(doubt, state.run) if accepted else doubt
        line = f"{doubt.queued.spec.url} ({doubt.cause})"
        if then.is_open_in(state.run):
            doubtful.append(line)
        elif then.believed and then.counted_run == state.run and then.kind != DoubtKind.SOFT_404:
            believed.append(line)
    return tuple(doubtful[:_EXAMPLES]), tuple(believed[:_EXAMPLES])


def confirm(txn: Transaction, start: bytes, learnt: Baseline) -> tuple[None, bytes]:
    """Count an accepted run for some of its doubtful pages. `learnt` is the new baseline."""
    state = txn.state
    rows, next_start = txn.batch(schema.DOUBTS, start)
    for page_id, doubt in rows:
        result = txn.result_of(doubt.queued) if doubt.is_open_in(state.run) else None
        new: Doubt | None = after_acceptance(doubt, state.run)
        if doubt.run < state.frontier_epoch:
            new = None  # A plain run has not come upon it.
        elif result and state.is_overruled and _is_new_normal(result, learnt):
            new = None
            txn.emit(events.ResultRecorded, replace(result, suspicion=None))
        elif result and new and new.believed:
            txn.emit(events.ResultRecorded, replace(result, believed=True))
        if new != doubt:
            txn.emit(events.DoubtSet, page_id, new)
    return None, next_start


def _is_new_normal(result: PageResult, learnt: Baseline) -> bool:
    """Whether the user has made the result normal by accepting its run."""
    page = result.record
    if result.doubt_kind not in (DoubtKind.INCOMPLETE, DoubtKind.PARTLY_INCOMPLETE):
        return result.doubt_kind is DoubtKind.PLACEHOLDER
    profile = learnt.profiles.get(page.callback)
    usual = profile.usual_fields if profile else ()
    return all(page.filled.get(name) == page.items for name in usual)


def can_be_reopened(tables: Tables, doubt: Doubt) -> bool:
    """False if the page is in the frontier already, or belongs to a run that was replaced."""
    epoch, queued = tables.state.frontier_epoch, doubt.queued
    if doubt.run < epoch or 0 < doubt.requeued_run >= epoch:
        return False
    return queued.spec.dont_filter or not tables.is_pending(tables.seen_entry(queued.fingerprint))
