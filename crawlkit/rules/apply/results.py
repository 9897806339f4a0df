"""Applies the events about requests' results: the run's, and what the job keeps of a page."""

from msgspec.structs import replace

from crawlkit.model import events, schema
from crawlkit.model.page_results import PageResult, ResultKind
from crawlkit.model.queued import QueuedRequest
from crawlkit.model.rows import RequestStatus
from crawlkit.model.schema import number_key
from crawlkit.model.verdicts import Doubt
from crawlkit.rules.apply.handlers import Handlers
from crawlkit.rules.tables import Tables

handlers = Handlers()


@handlers.add
def _recorded(tables: Tables, event: events.ResultRecorded) -> None:
    result, state = event.result, tables.state
    key = number_key(result.record.request)
    old = tables.get(schema.RESULTS, key)
    tables.put(schema.RESULTS, key, result)
    was_staged = len(old.staged) if old and old.record.run == state.run else 0
    if result.staged or was_staged:
        tables.count("withheld", len(result.staged) - was_staged)
    page = result.record
    if page.spared and page.has_links:
        state.has_spared_links = True
    if page.spared and page.has_repeats:
        earliest = state.spared_repeats_since or page.fetched_run
        state.spared_repeats_since = min(earliest, page.fetched_run)

    # An ending has marked the page as done, which is all that most results need.
    if old or result.suspicion or result.staged or result.is_second:
        for fingerprint in filter(None, (result.fingerprint, result.target)):
            _set_seen(tables, fingerprint, result)
    if not result.is_waiting:
        _remember(tables, result)


def _set_seen(tables: Tables, fingerprint: bytes, result: PageResult) -> None:
    """Let `seen()` and `once` know a page only if it is not doubtful, and is published."""
    run, known = tables.state.run, tables.seen_entry(fingerprint)
    is_target = fingerprint != result.fingerprint
    if is_target and known.done != tables.seen_entry(result.fingerprint).done:
        return  # Another request has had that page parsed since.
    first_done_run = known.first_done_run
    if result.doubt_kind or (result.staged and first_done_run == run):
        first_done_run = 0
    elif result.believed or (known.status is RequestStatus.DONE and not result.staged):
        first_done_run = first_done_run or run
    if first_done_run != known.first_done_run:
        known.first_done_run = first_done_run
        tables.put(schema.SEEN, fingerprint, known)


def _remember(tables: Tables, result: PageResult) -> None:
    """Keep what later runs need of a result whose items are published."""
    page, state = result.record, tables.state
    if result.ran_errback:
        old = tables.get(schema.PAGES, result.page_id) or replace(page, run=0, found=0, filled={})
        # Items that an earlier run published stand if the errback has given them again.
        standing = result.published or (old.errback_items if result.unchanged_items else ())
        tables.put(schema.PAGES, result.page_id, replace(old, errback_items=standing))
        return
    is_worthless = result.doubt_kind and (result.is_placeholder or not result.produced)
    if result.kind not in (ResultKind.READ, ResultKind.SPARED) or is_worthless:
        return
    # A full filter takes no more, so its error rate holds however far the crawl goes.
    if result.to_filters and all(shape.room for shape in tables.filters().values()):
        tables.move_to_filters(result.fingerprint)
        if not state.invocation.item_key:
            return
    if page.filled and not page.has_version:
        page = replace(page, filled={})  # Only a page that may be spared needs them.
    tables.put(schema.PAGES, result.fingerprint, page)
    if result.variant:
        tables.put(schema.PAGES, result.page_id, page)


def take_back(tables: Tables, queued: QueuedRequest) -> bool:
    """Mark a request's result and doubt as pending. Returns whether the result is of this run."""
    state, key = tables.state, number_key(queued.id)
    if doubt := tables.get(schema.DOUBTS, queued.page_id):
        _set_doubt(tables, queued.page_id, replace(doubt, requeued_run=state.run))
    result = tables.get(schema.RESULTS, key)
    if result is None or result.record.run != state.run:
        tables.rows.delete(schema.RESULTS.name, key)
        return False
    result.is_pending = True
    tables.put(schema.RESULTS, key, result)
    for counter, count in ((result.counter, 1), ("item dropped:unchanged", result.unchanged_items)):
        if counter in state.counts:
            tables.count(counter, -count)
    # Otherwise its next result would be dropped as a duplicate of this one.
    if result.counter == "pages" and not queued.spec.dont_filter:
        parsed = result.target or result.fingerprint
        tables.put(schema.SEEN, parsed, replace(tables.seen_entry(parsed), parsed_run=0))
    return True


@handlers.add
def _doubt_set(tables: Tables, event: events.DoubtSet) -> None:
    _set_doubt(tables, event.page_id, event.doubt)


def _set_doubt(tables: Tables, page_id: bytes, new: Doubt | None) -> None:
    run, old = tables.state.run, tables.get(schema.DOUBTS, page_id)
    if old and old.is_open_in(run):
        tables.count("doubtful", -1)
    if new is None:
        tables.rows.delete(schema.DOUBTS.name, page_id)
        return
    tables.put(schema.DOUBTS, page_id, new)
    if new.is_open_in(run):
        tables.count("doubtful")
    if old and new.believed and not old.believed:
        tables.count("believed")


@handlers.add
def _version_noted(tables: Tables, event: events.VersionNoted) -> None:
    known = tables.seen_entry(event.fingerprint)
    tables.put(schema.SEEN, event.fingerprint, replace(known, version=event.version))


@handlers.add
def _sparing_changed(tables: Tables, event: events.SparingChanged) -> None:
    tables.host_to_change(event.host).lied_in_run = 0 if event.allowed else tables.state.run
