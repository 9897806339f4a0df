"""`replay --commit`: the rule that overwrites the replayed pages' results in the job.

Each page's change is whole within one commit. After a kill, some pages are changed and the rest
are as they were, and the same command finds what is left.
"""

from collections.abc import Sequence
from typing import NamedTuple

import attrs
from msgspec.structs import replace

from crawlkit.model import events, schema
from crawlkit.model.errors import CrawlkitError
from crawlkit.model.page_results import PageResult, ResultKind
from crawlkit.model.results import CandidateRequest
from crawlkit.model.rows import Invocation, RequestStatus
from crawlkit.model.settings import Settings
from crawlkit.model.verdicts import DoubtKind
from crawlkit.replay.archive import PageVersion
from crawlkit.replay.comparison import PageChange
from crawlkit.replay.findings import ReplayedPage
from crawlkit.rules.fetching import admission, scope
from crawlkit.rules.items import delivery, staging
from crawlkit.rules.pages import finish
from crawlkit.rules.pages.assessment import Assessment, assess
from crawlkit.rules.tables import Tables
from crawlkit.rules.transaction import Transaction
from crawlkit.web.urls import split_url

_PAUSED_BY = "replay --commit"
# No edit to the spider changes these.
_DOUBTS_OF_THE_PAGE = (DoubtKind.REDIRECTED, DoubtKind.MISSING, DoubtKind.SOFT_404)


@attrs.frozen
class PagePatch:
    """All that is to be committed for one page."""

    change: PageChange
    result: ReplayedPage

    @property
    def event_count(self) -> int:
        """About how many events it takes."""
        return 1 + len(self.change.removed) + len(self.result.items) + len(self.result.new_links)


class Committed(NamedTuple):
    head: int  # The log's last event, afterwards.
    queued: int  # How many requests were queued.


def is_still_failed(version: PageVersion, tables: Tables) -> bool:
    """False if the page has been queued again since, and so will bring its items itself."""
    failure = tables.get(schema.FAILED, version.queued.failure_key)
    return failure is not None and failure.queued.id == version.queued.id


def assess_replayed(
    tables: Tables, version: PageVersion, result: ReplayedPage, settings: Settings
) -> Assessment:
    """Assess what today's code gave for a page. That may have dropped or renamed any field."""
    if version.page:
        parsed = result.as_parsed(version.page)
        return assess(tables, version.queued, parsed, settings, edited=True)
    ending = version.queued.ending
    kind = ResultKind.MISSING if ending and ending.missing else ResultKind.FAILED
    return Assessment(kind, items=result.items, ran_errback=True)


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
    txn.emit(events.Replayed, invocation)
    for patch in patches:
        _overwrite(txn, patch, settings)
        _queue_links(txn, patch, settings)

    queued = state.pending - pending_before
    # An incremental job carries pending requests into its next run. Any other would forget them.
    if queued and state.finished and not state.incremental:
        txn.emit(events.RunReopened)
        txn.emit(events.RunPaused, _PAUSED_BY)
    return Committed(state.seq, queued)


def _overwrite(txn: Transaction, patch: PagePatch, settings: Settings) -> None:
    """Give a page its new result. Its items wait if a crawl's would, or else are published now."""
    state, change, version = txn.state, patch.change, patch.change.version
    queued, is_current = version.queued, version.run == state.run
    earlier, doubt = txn.result_of(queued), txn.get(schema.DOUBTS, queued.page_id)
    assessment = assess_replayed(txn, version, patch.result, settings)
    if doubt and doubt.kind in _DOUBTS_OF_THE_PAGE and is_current:
        assessment = assessment._replace(suspicion=doubt.suspicion)
    result = finish.new_result(txn, queued, assessment, earlier)
    # The replay's links are not the crawl's, so the page is fetched before it is spared again.
    result.record.run, result.record.version_hash, result.is_second = version.run, 0, True
    if earlier:
        result.old_signatures, result.is_pending = earlier.old_signatures, earlier.is_pending
        result.status, result.has_lied = earlier.status, None
    if version.page is None:
        result.counter = earlier.counter if earlier else ""
    if version.raised:
        _mark_done(txn, change)

    awaits_verdict = state.baseline_run and not state.is_accepted
    if is_current and (awaits_verdict or result.doubt_kind or (earlier and earlier.is_placeholder)):
        result.published = ()
        result.replaced = tuple(sorted({*change.kept, *(old.seq for old in change.removed)}))
        staging.take_items(txn, result, assessment, settings)
    else:
        _publish_now(txn, change, result, assessment, settings)

    if is_current and not result.is_pending:
        finish.record(txn, queued, result)
    elif is_current:  # Its next result will replace this one, and its doubt.
        txn.emit(events.ResultRecorded, result)
    else:
        _correct_earlier_run(txn, version, result)


def _publish_now(
    txn: Transaction,
    change: PageChange,
    result: PageResult,
    assessment: Assessment,
    settings: Settings,
) -> None:
    """Make the change as the comparison has decided it, with all the pages' items in view."""
    page, run = result.record, change.version.run
    source = delivery.Source(page.request, result.fingerprint)
    for old in change.removed:
        delivery.retract(txn, old.as_event())
    published = list(change.kept)
    for item, update in change.added:
        record = delivery.record_of(txn, item)
        published.append(delivery.publish(txn, item, source, record, update=update, run=run))
    for item in change.repeated if run == txn.state.run else ():
        delivery.drop(txn, item, source, delivery.Delivery.UNCHANGED, settings)
    result.published, result.replaced = tuple(published), ()
    page.found = sum(item.digest not in assessment.blanks for item in assessment.items)
    if assessment.items and staging.is_identity(result, assessment.items[0]):
        page.digest, page.emitted = assessment.items[0].digest, published[-1] if published else 0


def _correct_earlier_run(txn: Transaction, version: PageVersion, result: PageResult) -> None:
    """Record what an earlier run's page now gives, without undoing what later runs have learnt."""
    queued, page = version.queued, result.record
    later = txn.get(schema.PAGES, queued.page_id)
    if txn.seen_entry(queued.fingerprint).run == version.run or version.raised:
        if not result.suspicion:
            finish.record(txn, queued, result)
    elif later:
        corrected = replace(later, digest=page.digest, emitted=page.emitted, version_hash=0)
        txn.set_rows(schema.PAGES, {queued.page_id: corrected})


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
