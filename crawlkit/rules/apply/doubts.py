"""Applies the events about doubtful pages."""

from msgspec.structs import replace

from crawlkit.model import events, schema
from crawlkit.model.queued import final_fingerprint
from crawlkit.model.rows import RequestStatus
from crawlkit.model.verdicts import Doubt, DoubtKind, SecondTries
from crawlkit.rules import profiles
from crawlkit.rules.apply.handlers import Handlers
from crawlkit.rules.tables import Tables

handlers = Handlers()


@handlers.add
def _doubted(tables: Tables, event: events.PageDoubted) -> None:
    doubt, queued = event.doubt, event.doubt.queued
    _set_doubt(tables, queued.page_id, doubt)
    tables.rows.delete(schema.EARLY_EMPTIES.name, _early_empty_key(doubt))

    known = tables.seen_entry(queued.fingerprint)
    if doubt.believed:
        known.first_done_run = known.first_done_run or tables.state.run
    else:
        known.first_done_run = 0
    tables.put(schema.SEEN, queued.fingerprint, known)

    # The page to which it was redirected was marked as done on the strength of the same result.
    target_key = final_fingerprint(queued)
    if target_key and doubt.parsed and not doubt.believed:
        target = tables.seen_entry(target_key)
        if target.done == known.done:
            target.first_done_run = 0
            tables.put(schema.SEEN, target_key, target)


@handlers.add
def _empty_page_noted(tables: Tables, event: events.EmptyPageNoted) -> None:
    tables.put(schema.EARLY_EMPTIES, _early_empty_key(event.doubt), event.doubt)


def _early_empty_key(doubt: Doubt) -> bytes:
    return schema.name_prefix(doubt.queued.spec.callback) + doubt.queued.page_id


@handlers.add
def _cleared(tables: Tables, event: events.DoubtCleared) -> None:
    state = tables.state
    old = _set_doubt(tables, event.page_id, None)
    was_second_try = old and old.run == old.requeued_run == state.run
    if old and was_second_try and event.healed:
        state.second_tries.setdefault(old.group, SecondTries()).healed += 1
    if old and event.healed and not old.requeued_run:
        # A stored page that now parses has had no new ending, which would mark it as done.
        known = tables.seen_entry(old.queued.fingerprint)
        if known.status is RequestStatus.DONE and not known.first_done_run:
            known.first_done_run = old.run
            tables.put(schema.SEEN, old.queued.fingerprint, known)


@handlers.add
def _confirmed(tables: Tables, event: events.DoubtConfirmed) -> None:
    run, doubt = tables.state.run, tables.get(schema.DOUBTS, event.page_id)
    if doubt is None:
        return
    doubt = replace(
        doubt, accepted_runs=doubt.accepted_runs + 1, counted_run=run, awaits_second_try=False
    )
    # A listing with a few incomplete items stays in later comparisons. It is a fair sample, and
    # leaving out every such listing could leave none.
    if not doubt.known_since and doubt.kind is not DoubtKind.PARTLY_INCOMPLETE:
        doubt = replace(doubt, known_since=run)
    _set_doubt(tables, event.page_id, doubt)


@handlers.add
def _believed(tables: Tables, event: events.PageBelieved) -> None:
    known = tables.seen_entry(event.fingerprint)
    known.first_done_run = known.first_done_run or tables.state.run
    tables.put(schema.SEEN, event.fingerprint, known)
    tables.count("believed")


def take_back(tables: Tables, doubt: Doubt) -> None:
    """Undo a doubtful page's part in this run, because it is about to be fetched again."""
    state, queued = tables.state, doubt.queued
    _set_doubt(
        tables, queued.page_id, replace(doubt, requeued_run=state.run, awaits_second_try=False)
    )
    if doubt.run != state.run:
        return
    state.second_tries.setdefault(doubt.group, SecondTries()).tried += 1
    profiles.add_page(tables, queued, doubt.tally, -1)
    if doubt.kind is DoubtKind.MISSING:
        tables.count("missing", -1)
    elif not doubt.parsed:
        counter = f"dropped:{doubt.drop_reason}"
        if counter in state.counts:
            tables.count(counter, -1)
    else:
        tables.count("pages", -1)
        # Otherwise its next result would be dropped as a duplicate of this one.
        page = final_fingerprint(queued) or queued.fingerprint
        known = tables.seen_entry(page)
        if known.parsed_run and not queued.spec.dont_filter:
            known.parsed_run = 0
            tables.put(schema.SEEN, page, known)


def _set_doubt(tables: Tables, page_id: bytes, new: Doubt | None) -> Doubt | None:
    """Replace or delete a page's row, with its counter and index. Returns the old row."""
    old = tables.get(schema.DOUBTS, page_id)
    if old:
        _index(tables, page_id, old, -1)
    if new:
        _index(tables, page_id, new, 1)
        tables.put(schema.DOUBTS, page_id, new)
        tables.state.has_doubts = True
    else:
        tables.rows.delete(schema.DOUBTS.name, page_id)
    return old


def _index(tables: Tables, page_id: bytes, doubt: Doubt, change: int) -> None:
    """Add a doubt to this run's counter and queue of second tries, or with -1 take it out."""
    state = tables.state
    if not doubt.is_open_in(state.run):
        return
    tables.count("doubtful", change)
    if doubt.awaits_second_try:
        state.second_tries.setdefault(doubt.group, SecondTries()).waiting += change
        key = schema.name_prefix(doubt.group) + page_id
        if change > 0:
            tables.put(schema.SECOND_TRIES, key, page_id)
        else:
            tables.rows.delete(schema.SECOND_TRIES.name, key)
