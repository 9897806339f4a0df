"""The one way to end a request: its items, the event that ends it, and its result for the run."""

from msgspec.structs import replace

from crawlkit.model import events, schema
from crawlkit.model.page_results import PageRecord, PageResult, ResultKind
from crawlkit.model.queued import QueuedRequest, final_fingerprint
from crawlkit.model.rows import SeenEntry
from crawlkit.model.settings import Settings
from crawlkit.rules.audit import doubts, rechecks
from crawlkit.rules.fetching import id_walks, scope, sparing
from crawlkit.rules.fetching.redirects import landing_of
from crawlkit.rules.items import staging
from crawlkit.rules.pages.assessment import Assessment, count_filled
from crawlkit.rules.tables import Tables
from crawlkit.rules.transaction import Transaction


def finish(
    txn: Transaction, ending: events.Attempted, assessment: Assessment, settings: Settings
) -> PageResult:
    """End a request. `ending` is logged after the items, and is numbered here."""
    queued = ending.queued
    earlier = txn.result_of(queued)
    result = new_result(txn, queued, assessment, earlier)
    result.status, result.counter = ending.status, counter_of(ending)
    if earlier and _keeps_first_result(txn, earlier, result):
        result = replace(
            earlier, is_pending=False, retry_group=result.retry_group, counter=result.counter
        )
        new_items = 0
    else:
        new_items = staging.take_items(txn, result, assessment, settings)

    if isinstance(ending, events.PageDone):
        ending = replace(ending, items=new_items, doubtful=result.suspicion is not None)
        page = result.record
        page.has_repeats = ending.duplicates > 0 or page.found < page.items
    txn.append(replace(ending, seq=txn.next_seq))
    record(txn, queued, result)
    if queued.walk:
        id_walks.note_result(txn, queued, result, settings)
    return result


def record(txn: Transaction, queued: QueuedRequest, result: PageResult) -> None:
    """Log a request's result, and the doubt that goes with it."""
    txn.emit(events.ResultRecorded, result)
    doubts.note(txn, queued, result)


def new_result(
    tables: Tables, queued: QueuedRequest, assessment: Assessment, earlier: PageResult | None
) -> PageResult:
    """A request's result, less its items' events. `earlier` is the one that it overwrites."""
    spec, page_id, items = queued.spec, queued.page_id, assessment.items
    parsed = assessment.parsed
    old, known = tables.get(schema.PAGES, page_id), tables.seen_entry(queued.fingerprint)
    page = PageRecord(
        run=tables.state.run,
        request=queued.id,
        callback=spec.callback,
        parent=queued.parent_page,
        items=len(items),
        signatures=assessment.signatures,
        once=spec.once,
        has_links=bool(parsed and (parsed.links or parsed.duplicates or parsed.skipped)),
        was_redirected=queued.redirect_target is not None,
    )
    result = PageResult(
        queued.fingerprint,
        page,
        kind=assessment.kind,
        produced=assessment.produced,
        longest_field=assessment.longest_field,
        old_signatures=old.signatures if old else None,
        old_callback=old.callback if old and old.callback != spec.callback else "",
        had_links=bool(old and old.has_links),
        suspicion=assessment.suspicion,
        is_blank=assessment.is_blank,
        start=queued.start and not queued.walk,
        walk=bool(queued.walk),
        is_get=spec.method == "GET",
        variant=page_id[len(queued.fingerprint) :],
        ran_errback=assessment.ran_errback,
        was_carried=tables.was_carried(queued),
    )
    if items:
        page.filled = count_filled(items)
    if queued.redirect_target and assessment.kind is ResultKind.READ:
        result.target = final_fingerprint(queued) if parsed else b""
        result.has_moved = _is_new_move(tables, queued, old)
        result.landing = queued.url.bare if result.has_moved else landing_of(queued)
    is_walk_miss = bool(queued.walk) and id_walks.check_for_miss(tables, queued, result)
    has_known_fault = doubts.recall(tables, result, known)
    is_left_over = tables.is_left_over(queued, is_missing=assessment.kind is ResultKind.MISSING)
    result.compared = assessment.compared and not (is_walk_miss or has_known_fault or is_left_over)
    if tables.state.incremental:
        sparing.describe(tables, queued, parsed, result, old, known)
    if tables.state.run_filter:
        result.to_filters = _fits_filters(tables, queued, assessment, known)
    _note_replaced_items(tables, result, earlier, old)
    return result


def _is_new_move(tables: Tables, queued: QueuedRequest, old: PageRecord | None) -> bool:
    """Whether a permanent redirect would cost an item. Some paywalls and notices send a 301."""
    is_permanent = final_fingerprint(queued) and not queued.temporary
    if queued.walk or not (is_permanent and tables.state.baseline_run):
        return False
    had_own_page = old is not None and old.items > 0 and not old.was_redirected
    return had_own_page or queued.spec.once or bool(tables.get(schema.DOUBTS, queued.page_id))


def _note_replaced_items(
    tables: Tables, result: PageResult, earlier: PageResult | None, old: PageRecord | None
) -> None:
    """Note which of the page's published items the new result takes the place of."""
    state = tables.state
    if earlier:
        result.published, result.is_second = earlier.published, earlier.record.items > 0
        result.retry_group = rechecks.group_of(earlier)
    # A failure or a maintenance page is no reason to take back what the page once gave.
    is_empty = not (result.produced or result.landing)
    is_worthless = result.is_blank or result.is_placeholder or is_empty
    works = result.kind is ResultKind.READ and not is_worthless
    if old and (works or result.ran_errback):
        since = 0 if state.incremental else state.first_seq
        result.replaced = tuple(seq for seq in old.errback_items if seq > since)
    if works:
        result.replaced = tuple(sorted({*result.replaced, *result.published}))
        result.published = ()


def _keeps_first_result(tables: Tables, earlier: PageResult, result: PageResult) -> bool:
    """Whether a page's first result stands, because its second try has failed or has no items.

    Many spiders and pipelines drop the ids that they have already had in this process.
    """
    is_same_process = tables.state.verdict is None
    had_items = earlier.kind is ResultKind.READ and earlier.record.found > 0
    has_none = result.kind in (ResultKind.READ, ResultKind.FAILED) and not result.record.items
    is_anothers_page = result.counter == f"dropped:{scope.DUPLICATE}"
    return is_same_process and had_items and has_none and not is_anothers_page


def counter_of(ending: events.Attempted) -> str:
    """The counter that an ending adds to. Failures are counted by their own rows."""
    match ending:
        case events.PageDone():
            return "pages"
        case events.PageMissing():
            return "missing"
        case events.RequestDropped():
            return f"dropped:{ending.reason}"
    return ""


def _fits_filters(
    tables: Tables, queued: QueuedRequest, assessment: Assessment, known: SeenEntry
) -> bool:
    """Whether the Bloom filters can answer all that the rules will ask about this page."""
    state, spec, parsed = tables.state, queued.spec, assessment.parsed
    if parsed is None or parsed.page.body or queued.redirect_target or not assessment.produced:
        return False
    if spec.dont_filter or queued.walk or known.fetched or assessment.suspicion:
        return False
    # An incremental job fetches all but its `once` pages again, so only those are done for good.
    return not state.incremental or (spec.once and known.first_done_run in (0, state.run))
