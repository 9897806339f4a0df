"""`replay --commit`: the rule that writes the replayed pages' changes to the job's log.

Each page's change is whole within one commit. After a kill, some pages are changed and the rest
are as they were, and the same command finds what is left.
"""

from collections.abc import Sequence
from typing import NamedTuple

import attrs
from msgspec.structs import replace

from crawlkit.model import events, schema
from crawlkit.model.errors import CrawlkitError
from crawlkit.model.results import CandidateRequest, ErrbackResult, Parsed
from crawlkit.model.rows import Invocation, RequestStatus
from crawlkit.model.settings import Settings
from crawlkit.model.verdicts import PageTally
from crawlkit.replay.archive import PageVersion
from crawlkit.replay.comparison import PageChange
from crawlkit.replay.findings import ReplayedPage
from crawlkit.replay.item_index import RepeatRows
from crawlkit.rules import provisional, revisions
from crawlkit.rules.fetching import admission, scope
from crawlkit.rules.items import delivery
from crawlkit.rules.tables import Tables
from crawlkit.rules.transaction import Transaction
from crawlkit.web.urls import split_url

_PAUSED_BY = "replay --commit"


@attrs.frozen
class PagePatch:
    """All that is to be committed for one page."""

    change: PageChange
    result: ReplayedPage
    old_tally: PageTally | None  # What the page adds to its run's figures so far.

    @property
    def event_count(self) -> int:
        """About how many events it takes."""
        change = self.change
        item_count = len(change.removed) + len(change.added) + len(change.repeated)
        return 1 + item_count + len(self.result.new_links)


class Committed(NamedTuple):
    head: int  # The log's last event, afterwards.
    queued: int  # How many requests were queued.


def is_still_failed(version: PageVersion, tables: Tables) -> bool:
    """False if the page has been queued again since, and so will bring its items itself."""
    failure = tables.get(schema.FAILED, version.queued.failure_key)
    return failure is not None and failure.queued.id == version.queued.id


def commit_changes(
    txn: Transaction,
    patches: Sequence[PagePatch],
    *,
    invocation: Invocation,
    settings: Settings,
    head: int,
) -> Committed:
    """Write some pages' patches. `head` is the last event that the replay knows of."""
    state = txn.state
    if state.seq != head:
        raise CrawlkitError("A crawl is writing this job. Let it stop, and commit again.")
    pending_before = state.pending
    revisions.begin_revision(txn, invocation)
    rows = RepeatRows()
    believed: list[PagePatch] = []
    for patch in patches:
        change = patch.change
        rows.update(change.rows_after_removal)
        items_wait = _revise_page(txn, patch, settings)
        if not items_wait:
            rows.update(change.rows_after_addition)
            believed.append(patch)
        _queue_links(txn, patch, settings)
    _set_rows(txn, rows)
    for patch in believed:
        _note_repeats(txn, patch, settings)

    queued = state.pending - pending_before
    # An incremental job carries pending requests into its next run. Any other would forget them.
    if queued and state.finished and not state.incremental:
        txn.emit(events.RunReopened)
        txn.emit(events.RunPaused, _PAUSED_BY)
    return Committed(state.seq, queued)


def _revise_page(txn: Transaction, patch: PagePatch, settings: Settings) -> bool:
    """Replace a page's items. Returns True if it is doubtful, so that the new ones must wait."""
    change, version = patch.change, patch.change.version
    queued = version.queued
    for old in change.removed:
        txn.emit(
            events.ItemRetracted,
            data=old.data,
            request=old.request,
            key=old.key,
            digest=old.digest,
            content=old.content,
            emitted=old.seq,
            update=old.update,
        )
    sole_item = txn.get(schema.SOLE_ITEMS, queued.page_id)
    if change.removed and sole_item:
        # Otherwise the next run would take the retracted item for unchanged, if it came back.
        txn.set_rows(schema.SOLE_ITEMS, {queued.page_id: None})
    if version.raised:
        _mark_done(txn, change)

    result: Parsed | ErrbackResult = ErrbackResult(items=patch.result.items)
    if version.page:
        result = patch.result.as_parsed(version.page)
    waits = revisions.revise(
        txn, queued, patch.old_tally, result, settings, run=version.run, added=change.added
    )
    if waits:
        source = delivery.source_of(queued, sole=len(result.items) == 1)
        for item in change.repeated:
            provisional.withhold(txn, item, source, blank=False)
    return waits


def _set_rows(txn: Transaction, rows: RepeatRows) -> None:
    """Set the rows by which repeats are known. The items' events date them all to the last run."""
    for identity, row in rows.items.items():
        published = txn.get(schema.ITEMS, identity)
        if row and published and published.digest == row.digest:
            rows.items[identity] = replace(row, first_seen=published.first_seen)
    txn.set_rows(schema.ITEMS, rows.items)
    txn.set_rows(schema.CONTENT, rows.content)


def _note_repeats(txn: Transaction, patch: PagePatch, settings: Settings) -> None:
    """Record that the current run has found these items, so that it does not take them for gone."""
    version = patch.change.version
    if version.run != txn.state.run:
        return
    source = delivery.source_of(version.queued, sole=len(patch.result.items) == 1)
    for item in patch.change.repeated:
        delivery.deliver(txn, item, source, settings)


def _queue_links(txn: Transaction, patch: PagePatch, settings: Settings) -> None:
    """Queue the page's new links, as its crawl would have."""
    parent = patch.change.version.queued
    for spec, key in patch.result.new_links:
        known = txn.seen_entry(key)
        if known.status is RequestStatus.PENDING and txn.is_duplicate(known):
            continue
        url = split_url(spec.url)
        if scope.check_scope(spec, url, parent.child_depth, settings, txn.now):
            continue
        # The page's address may not be stored, so it counts as public towards every other host.
        origin = admission.child_origin(parent, settings, public=url.host != parent.url.host)
        admission.admit(txn, [CandidateRequest(spec, key)], origin)


def _mark_done(txn: Transaction, change: PageChange) -> None:
    """End the failure of a page whose callback now works."""
    version = change.version
    queued = replace(version.queued, previous=txn.seen_entry(version.queued.fingerprint).last)
    if page := version.page:
        txn.emit(
            events.PageDone,
            queued,
            sent=0.0,
            status=page.status,
            page=page,
            items=len(change.added),
            duplicates=0,
        )
