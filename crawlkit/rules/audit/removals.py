"""Finds the keyed items that have left their site.

That an item was not found is not enough, since its page may have failed. There must be evidence:
its own page is a 404, or is believed and no longer gives it; or nothing links to that page any
more, and the nearest page on its old route that the run did ask for is believed.
"""

from collections.abc import Sequence
from functools import cached_property
from itertools import chain

from crawlkit.model import schema
from crawlkit.model.events import ItemEmitted, ItemRemoved
from crawlkit.model.rows import JobState, RequestStatus, SeenEntry
from crawlkit.rules.fetching.statuses import MISSING
from crawlkit.rules.tables import Tables
from crawlkit.rules.transaction import Transaction


def can_remove(state: JobState) -> bool:
    """Whether the run has looked everywhere, so that an item's absence can mean anything."""
    return bool(state.invocation.item_key and state.baseline.run and state.profile.complete)


class Evidence:
    """What the current run has shown of each page. It remembers the routes that it has walked."""

    def __init__(self, tables: Tables) -> None:
        self._tables = tables
        self._ends_at_believed_page: dict[bytes, bool] = {}

    def is_gone(self, page: bytes) -> bool:
        """Whether an item of this page, which the run has not found, has been removed."""
        known = self._tables.seen_entry(page)
        if known.run == self._tables.state.run and self._is_missing(page, known):
            return True
        if known.run != self._tables.state.run and self._may_have_moved_out_of_sight(page):
            return False

        # Go up the old route to the first page that the run asked for, or at least saw a link to.
        route: dict[bytes, None] = {}
        answer = False
        while page and page not in route:
            if page in self._ends_at_believed_page:
                answer = self._ends_at_believed_page[page]
                break
            route[page] = None
            known = self._tables.seen_entry(page)
            if known.run == self._tables.state.run:
                answer = self._is_believed(page, known)
                break
            step = self._tables.get(schema.ROUTES, page)
            page = step.parent if step else b""
        self._ends_at_believed_page.update(dict.fromkeys(route, answer))
        return answer

    def _may_have_moved_out_of_sight(self, page: bytes) -> bool:
        """Whether a page that the run did not reach may lie behind one that it could not read."""
        if self._has_failed_cursor:
            return True
        # Stories move down a list as new ones come. If the second list page fails, the crawl has
        # skipped nothing as seen, and the first no longer links to them. No later run would go back
        # for `once` pages, so their removal would be for good.
        route = self._tables.get(schema.ROUTES, page)
        if not (route and route.once and self._tables.state.incremental):
            return False
        return self._has_unread_listing

    @cached_property
    def _has_failed_cursor(self) -> bool:
        """Whether a listing's next page has failed, under a URL that is new in this run.

        Where each page gives a cursor for the next, the URLs change from night to night. The page
        that failed is then on no old route, though the rest of the listing lies behind it.
        """
        tables = self._tables
        for _, failure in tables.each(schema.FAILED):
            queued = failure.queued
            is_new_failure = failure.run == tables.state.run and failure.runs == 1
            if not (is_new_failure and queued.parent_page):
                continue
            old_route = tables.get(schema.ROUTES, queued.fingerprint)
            parent = tables.get(schema.ROUTES, queued.parent_page)
            if old_route is None and parent and parent.callback == queued.spec.callback:
                return True
        return False

    @cached_property
    def _has_unread_listing(self) -> bool:
        """Whether any page of this run, other than a `once` page, has failed or is doubtful."""
        tables, run = self._tables, self._tables.state.run
        doubted = (one.queued for _, one in tables.each(schema.DOUBTS) if one.is_open_in(run))
        failed = (one.queued for _, one in tables.each(schema.FAILED) if one.run == run)
        return any(not queued.spec.once for queued in chain(doubted, failed))

    def _is_missing(self, page: bytes, known: SeenEntry) -> bool:
        if known.status is RequestStatus.FAILED:
            # A start URL's 404 is a failure.
            failures = self._tables.scan(schema.FAILED, page)
            return any(failure.status in MISSING for _, failure in failures)
        return known.status is RequestStatus.MISSING

    def _is_believed(self, page: bytes, known: SeenEntry) -> bool:
        """Whether the run has a result for the page that can be trusted."""
        tables, run = self._tables, self._tables.state.run
        # Several unfiltered requests can share the entry, so their own rows are read too.
        doubted = (doubt for _, doubt in tables.each(schema.DOUBTS, page))
        if any(one.queued.fingerprint == page and one.is_open_in(run) for one in doubted):
            return False
        failures = (failure for _, failure in tables.each(schema.FAILED, page))
        if any(one.queued.fingerprint == page and one.run == run for one in failures):
            return False
        if known.status is RequestStatus.DROPPED:
            # By its callback, which has read the page, rather than by robots.txt or a redirect.
            route = tables.get(schema.ROUTES, page)
            return route is not None and route.run == run
        if known.status is RequestStatus.DONE:
            return bool(known.first_done_run)  # It is 0 if only a doubtful redirect led there.
        return known.status is RequestStatus.MISSING


def find_removed(tables: Tables, start: bytes) -> tuple[list[int], bytes]:
    """Look through some keys for items that have been removed.

    Returns the events that hold their last versions, and the key to go on from, or b"" at the end.
    """
    rows, next_start = tables.batch(schema.KEYS, start)
    evidence, removed = Evidence(tables), []
    for key, record in rows:
        if record.removed_at:
            continue
        latest = tables.get(schema.ITEMS, key)
        was_found = latest is not None and latest.run == tables.state.run
        if not was_found and evidence.is_gone(record.page):
            removed.append(record.emitted)
    return removed, next_start


def remove(txn: Transaction, versions: Sequence[ItemEmitted]) -> None:
    """Log the removal of those items, unless another worker has just done so."""
    for old in versions:
        record = txn.get(schema.KEYS, old.key)
        if record and record.emitted == old.seq and not record.removed_at:
            txn.emit(ItemRemoved, old.data, old.request, old.key, old.digest, old.content)
