"""Finds the keyed items that have left their site.

That an item was not found is not enough, since its page may have failed, or a list may have shifted
while it was read. `Routes.status_of` says what the run has shown of the item's page, and
`remove_or_check` what follows from that.
"""

import enum
from itertools import chain
from typing import NamedTuple

import attrs
from msgspec.structs import replace

from crawlkit.model import schema
from crawlkit.model.events import ItemEmitted, ItemRemoved, RequestIssued
from crawlkit.model.history import ItemRecord
from crawlkit.model.page_results import PageRecord
from crawlkit.model.queued import CHECK_SUFFIX, QueuedRequest
from crawlkit.model.rows import JobState, RequestStatus, SeenEntry
from crawlkit.model.settings import Settings
from crawlkit.model.verdicts import RUNS_TO_REMOVE, Doubt, DoubtKind
from crawlkit.rules.fetching import scope
from crawlkit.rules.fetching.statuses import MISSING
from crawlkit.rules.tables import Tables
from crawlkit.rules.transaction import Transaction


class PageStatus(enum.Enum):
    """What a run has shown of a page whose item it did not find."""

    MISSING = enum.auto()  # It is a 404 or 410.
    GONE = enum.auto()  # It no longer gives the item, or the spider now excludes it.
    UNLINKED = enum.auto()  # The pages on its old route no longer lead to it.
    # As GONE or UNLINKED, but it may have moved to a page of its list that the run could not read.
    MAY_HAVE_MOVED = enum.auto()
    ARCHIVED = enum.auto()  # It is an unlinked `once` page, or lies behind one.
    SPARED = enum.auto()  # It is unchanged, or lies behind a page that is.
    UNKNOWN = enum.auto()  # It failed or is doubtful, or lies behind such a page.


class AbsentItem(NamedTuple):
    """An item that the run did not find."""

    emitted: int
    status: PageStatus
    page: bytes
    request: int  # The event that holds its page's last request, or 0.


@attrs.define
class RouteCache:
    """What `Routes` has worked out, kept between the batches of one pass through a table."""

    # The status of each page that has links, and that the run has not met.
    behind: dict[bytes, PageStatus] = attrs.Factory(dict)
    unread_callbacks: set[str] | None = None


class Routes:
    """Follows pages' old routes up to the first page that the run has met."""

    def __init__(self, tables: Tables, cache: RouteCache) -> None:
        self._tables = tables
        self._run = tables.state.run
        self._cache = cache

    def status_of(self, page: bytes) -> PageStatus:
        known = self._tables.seen_entry(page)
        if not self._has_met(known):
            return self._status_of_unmet(page)
        if self._is_missing(page, known):
            return PageStatus.MISSING
        status, record = self._status_behind(page, known), self._tables.get(schema.PAGES, page)
        if status is not PageStatus.UNLINKED:
            return status
        # An entry of a listing may have moved to the next page, and that may be away.
        may_have_moved = record and record.items > 1 and record.callback in self._unread_callbacks
        return PageStatus.MAY_HAVE_MOVED if may_have_moved else PageStatus.GONE

    def _has_met(self, known: SeenEntry) -> bool:
        """A refused link does not count, since the page that usually links there may be away."""
        is_refused = known.status is RequestStatus.FILTERED and not known.failed_runs
        return known.run == self._run and not is_refused

    def _is_on_a_route(self, page: bytes, known: SeenEntry) -> bool:
        """Whether the run's result for a page says anything of the pages that it once led to.

        The last page of a list that has become shorter is still carried, but it hides no items.
        """
        doubt = self._tables.get(schema.DOUBTS, page)
        return self._has_met(known) and not (doubt and self._is_left_over(doubt))

    def _is_left_over(self, doubt: Doubt) -> bool:
        return self._tables.is_left_over(doubt.queued, is_missing=doubt.kind is DoubtKind.MISSING)

    def _status_of_unmet(self, page: bytes) -> PageStatus:
        tables = self._tables
        route: dict[bytes, PageRecord] = {}
        status = None
        while status is None and page not in route and (record := tables.get(schema.PAGES, page)):
            route[page], page = record, record.parent
            if not page:  # It was a start request.
                status = PageStatus.UNLINKED
            elif self._is_on_a_route(page, known := tables.seen_entry(page)):
                status = self._status_behind(page, known)
            else:
                status = self._cache.behind.get(page)
        status = status or PageStatus.UNKNOWN
        for child, record in reversed(route.items()):
            status = self._step_down(status, child, record)
            if record.has_links:
                self._cache.behind[child] = status
        return status

    def _step_down(self, status: PageStatus, page: bytes, record: PageRecord) -> PageStatus:
        """The status of a page that the run has not met, given that of the page before it."""
        if status is PageStatus.SPARED:
            parent = self._tables.get(schema.PAGES, record.parent)
            was_linked = parent is None or record.run >= parent.fetched_run
            status = PageStatus.SPARED if was_linked else PageStatus.UNLINKED
        if status is PageStatus.MAY_HAVE_MOVED and record.once:
            return PageStatus.ARCHIVED
        if status is not PageStatus.UNLINKED:
            return status
        known = self._tables.seen_entry(page)
        if known.run == self._run and known.status is RequestStatus.FILTERED:
            return PageStatus.GONE  # A link to it was refused.
        if record.once:
            return PageStatus.ARCHIVED
        is_listing = record.items != 1
        if is_listing and record.callback in self._unread_callbacks:
            return PageStatus.MAY_HAVE_MOVED
        return status

    def _status_behind(self, page: bytes, known: SeenEntry) -> PageStatus:
        """The status of the pages that this one once led to, and that the run has not met."""
        record = self._tables.get(schema.PAGES, page)
        if not self._is_trusted(page, known, record):
            return PageStatus.UNKNOWN
        is_spared = record and record.spared and record.run == self._run
        return PageStatus.SPARED if is_spared else PageStatus.UNLINKED

    @property
    def _unread_callbacks(self) -> set[str]:
        """The callbacks of the pages that this run is the first to fail on, or to get nothing from.

        Where each page of a listing gives a cursor for the next, the URLs change from night to
        night. The page that failed is then on no old route, though the rest lies behind it.
        """
        tables, run, cache = self._tables, self._run, self._cache
        if cache.unread_callbacks is None:
            failures = (row for _, row in tables.each(schema.FAILED))
            doubts = (row for _, row in tables.each(schema.DOUBTS))
            failed = (row.queued for row in failures if row.run == run and row.runs == 1)
            doubted = (row.queued for row in doubts if self._is_newly_unread(row))
            cache.unread_callbacks = {queued.spec.callback for queued in chain(failed, doubted)}
        return cache.unread_callbacks

    def _is_newly_unread(self, doubt: Doubt) -> bool:
        if not (doubt.is_open_in(self._run) and doubt.known_since in (0, self._run)):
            return False
        if self._is_left_over(doubt):
            return False
        if doubt.kind is DoubtKind.MISSING:
            # One that never worked, such as an expired cursor, hides nothing.
            return self._tables.get(schema.PAGES, doubt.queued.fingerprint) is not None
        return doubt.kind not in (DoubtKind.INCOMPLETE, DoubtKind.PARTLY_INCOMPLETE)

    def _is_missing(self, page: bytes, known: SeenEntry) -> bool:
        if known.status is RequestStatus.FAILED:
            # A start URL's 404 is a failure.
            failures = self._tables.scan(schema.FAILED, page)
            return any(failure.status in MISSING for _, failure in failures)
        return known.status is RequestStatus.MISSING

    def _is_trusted(self, page: bytes, known: SeenEntry, record: PageRecord | None) -> bool:
        """Whether the run's result for a page that it has met is normal or believed."""
        tables = self._tables
        # Several unfiltered requests can share the entry, so their own rows are read too.
        doubts = (doubt for _, doubt in tables.each(schema.DOUBTS, page))
        if any(one.queued.fingerprint == page and one.is_open_in(self._run) for one in doubts):
            return False
        if any(one.queued.fingerprint == page for _, one in tables.each(schema.FAILED, page)):
            return False
        if known.status is RequestStatus.DROPPED:
            # By its callback or for a permanent redirect, rather than by robots.txt.
            return record is not None and record.run == self._run
        if known.status is RequestStatus.DONE:
            is_spared = record is not None and record.spared
            return is_spared or bool(known.first_done_run)  # It is 0 behind a doubtful redirect.
        return known.status is RequestStatus.MISSING


def found_behind_spared(tables: Tables, start: bytes, cache: RouteCache) -> tuple[int, bytes]:
    """Count, among some pages, the items that are found only because a page before was spared."""
    rows, next_start = tables.batch(schema.PAGES, start)
    routes, run = Routes(tables, cache), tables.state.run
    unmet = ((page, record) for page, record in rows if record.run < run and record.found)
    spared = (record for page, record in unmet if routes.status_of(page) is PageStatus.SPARED)
    return sum(record.found for record in spared), next_start


def can_remove(state: JobState) -> bool:
    """Whether the run has looked widely enough for an item's absence to mean anything."""
    return bool(state.invocation.item_key and state.baseline_run and (state.complete or state.full))


def find_absent(tables: Tables, start: bytes, cache: RouteCache) -> tuple[list[AbsentItem], bytes]:
    """Look through some keys for the items that may have been removed."""
    state, routes = tables.state, Routes(tables, cache)
    rows, next_start = tables.batch(schema.ITEMS, start)
    absent = []
    for _, item in rows:
        if not item.page or item.is_removed or item.run == state.run:
            continue
        status = routes.status_of(item.page)
        # A full run that skipped pages as too old has proved nothing but its 404s.
        is_left_out = state.complete and status not in (PageStatus.SPARED, PageStatus.UNKNOWN)
        if not (status is PageStatus.MISSING or is_left_out):
            continue
        if status is PageStatus.ARCHIVED and state.incremental:
            continue  # An archive of `once` pages is long, so its items are not even read.
        page = tables.get(schema.PAGES, item.page)
        absent.append(AbsentItem(item.emitted, status, item.page, page.request if page else 0))
    return absent, next_start


def remove_or_check(
    txn: Transaction,
    absent: AbsentItem,
    item: ItemEmitted,
    request: QueuedRequest | None,
    settings: Settings,
) -> None:
    """Remove an item that is proved to be gone, or else request its page to find out."""
    state, record = txn.state, txn.get(schema.ITEMS, item.key)
    if record is None or record.emitted != item.seq or record.is_removed:
        return  # Another worker has just removed it.
    text = txn.get(schema.CONTENT, item.content) if item.content else None
    has_moved = text is not None and text.run == state.run
    if text and has_moved and text.digest == item.key:
        return  # Its text came under another key, which was dropped in favour of this row.

    page = txn.get(schema.PAGES, absent.page)
    if page is None or has_moved:
        is_proved = True
    elif absent.status is PageStatus.GONE and page.items > 1:
        is_proved = not _may_be_on_spared_page(state, since=record.run)
    elif absent.status is PageStatus.MAY_HAVE_MOVED:
        # A list that is read until it is empty may end at a new, and so doubtful, page each night.
        is_proved = _is_overdue(txn, found_in=record.run)
    elif absent.status is PageStatus.UNLINKED:
        is_proved = _is_gone(txn, record, page, request, settings)
    else:
        is_proved = absent.status is not PageStatus.ARCHIVED
    if is_proved:
        txn.emit(ItemRemoved, item.data, item.request, item.key, item.digest, item.content)


def _is_gone(
    txn: Transaction,
    item: ItemRecord,
    page: PageRecord,
    request: QueuedRequest | None,
    settings: Settings,
) -> bool:
    """Whether an unlinked page's item is proved to be gone. If not, this may queue a check."""
    state = txn.state
    is_checked = page.checked_run == state.run
    is_excluded = request and scope.is_excluded(request.spec, settings)
    if state.is_overruled or is_excluded or (is_checked and page.gone):
        return True
    found_in = max(item.run, page.run)
    # A check never waits for a host, since one that is no longer linked may have closed.
    can_check = request and request.spec.method == "GET" and _is_up(txn, request.url.host)
    if can_check:
        # Until lately it may have been found behind a spared page, which no row records.
        found_in = max(found_in, min(state.spared_links_run, txn.unlinked_since(page) - 1))
    if _is_overdue(txn, found_in):
        return True
    if request and can_check and not is_checked:
        _check(txn, item.page, request)
    return False


def _is_overdue(txn: Transaction, found_in: int) -> bool:
    """Whether enough accepted, complete runs have gone by without an item to need no proof."""
    earlier = txn.baseline().complete_runs
    are_enough = len(earlier) == RUNS_TO_REMOVE - 1 and earlier[0] > found_in
    return are_enough and not _may_be_on_spared_page(txn.state, since=found_in)


def _is_up(txn: Transaction, host: str) -> bool:
    health = txn.host(host).health
    return not health.down and health.paused_until <= txn.now


def _may_be_on_spared_page(state: JobState, since: int) -> bool:
    """Whether a page that repeats other pages' links or keys has been spared ever since that run.

    A product in two categories is known by one of them, and may have left only that one.
    """
    return 0 < state.spared_repeats_since <= since and not state.is_overruled


def _check(txn: Transaction, page: bytes, old: QueuedRequest) -> None:
    """Queue a request that only asks whether a page is gone."""
    key, seq = page + CHECK_SUFFIX, txn.next_seq
    # `replay --commit` concludes a finished run, and fetches nothing.
    if txn.state.finished or txn.is_pending(txn.seen_entry(key)):
        return
    spec = replace(old.spec, errback="", dont_filter=False, version=b"")
    check = QueuedRequest(
        seq, spec, key, as_of=txn.state.run, depth=old.depth, public=old.public, previous=seq
    )
    txn.emit(RequestIssued, replace(check, is_check=True))
