"""Chooses the events and stored pages that a compaction keeps. Its marks are kept on disk."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from crawlkit.model import events, schema
from crawlkit.model.events import Event
from crawlkit.model.history import Change
from crawlkit.model.large_values import references
from crawlkit.model.queued import QueuedRequest, final_fingerprint
from crawlkit.model.schema import Table, number_key
from crawlkit.model.verdicts import RUNS_TO_REMOVE
from crawlkit.rules.retention import Retention, page_of
from crawlkit.rules.transaction import Transaction
from crawlkit.store.interfaces import JobReader
from crawlkit.store.reading import Advance, all_events, row_batches, rows_of, table_batches
from crawlkit.store.scratch import Scratch

_ENDINGS = (
    events.PageDone,
    events.PageMissing,
    events.RequestDropped,
    events.RequestFailed,
    events.PageSpared,
)
# The events that the seen-set can point to as a URL's latest.
_URL_EVENTS = (*_ENDINGS, events.LinkDropped, events.PageFetched)
# The tables whose requests are not over: they will be fetched, or can be tried again.
_OPEN_REQUESTS: tuple[Table[Any], ...] = (schema.FAILED, schema.DOUBTS)

# Scratch tables. All but the first are sets.
_PARENTS = "parents"  # Each request's parent, by request id.
_REQUESTS = "requests"  # Those that keep all their events.
_ANCESTORS = "ancestors"  # Those that keep their RequestIssued, for `why` to show the route.
_EVENTS = "events"  # Other events that stay.
_PAGES = "pages"


class Selection:
    """Call `choose`, and then ask it about each event."""

    def __init__(self, store: JobReader, retention: Retention, scratch: Scratch) -> None:
        self._store = store
        self._retention = retention
        self._scratch = scratch
        self._has_large_values = False

    async def choose(self, advance: Advance) -> None:
        """Mark each remembered URL's latest visit, the open requests, and what those need."""
        await self._mark_latest_visits(advance)
        async for queued in rows_of(self._store, schema.FRONTIER):
            self._mark_request(queued)
            if queued.error_page:
                # Its errback has yet to read this page, so even `--drop-pages` keeps it.
                self._mark_pages(queued.error_page.body_keys)
        for table in _OPEN_REQUESTS:
            async for row in rows_of(self._store, table):
                self._mark_request(row.queued)
        if self._retention.reopenable:
            await self._mark_unpublished()
        if self._retention.state.invocation.item_key:
            await self._mark_recent_pages()
        if self._retention.state.last_retraction:
            await self._mark_retracted_history()
        if self._has_large_values:
            await self._mark_large_values()

    def page_batches(self) -> Iterator[list[bytes]]:
        """Yield the keys of the bodies that stay, in order."""
        for rows in row_batches(self._scratch, _PAGES):
            yield [key for key, _ in rows]

    def keeps(self, event: Event, *, retracted: bool = False) -> bool:
        """Return whether an event stays. `retracted` is for an ItemEmitted."""
        retention = self._retention
        if event.seq > retention.untouched_after:
            return True
        match event:
            case events.RequestIssued() if self._is_marked(_ANCESTORS, event.queued.id):
                return True
            case events.RequestEvent():
                is_needed = self._is_marked(_EVENTS, event.seq)
                return is_needed or self._is_marked(_REQUESTS, event.queued.id)
            case events.ResultRecorded():
                # From these, `replay` knows which pages were doubtful or never published.
                return self._is_marked(_REQUESTS, event.result.record.request)
            case events.ItemEmitted():
                if retracted:
                    return self.keeps_retracted_item(event.seq)
                return event.seq > retention.items_after
            case events.ItemRetracted():
                return retention.keeps_retraction(event.seq)
            case events.ItemDropped():
                is_kept_item = event.seq > retention.items_after
                return is_kept_item and self._is_marked(_REQUESTS, event.request)
        return retention.keeps_event(event) or self._is_marked(_EVENTS, event.seq)

    def keeps_retracted_item(self, seq: int) -> bool:
        """Return whether a retracted ItemEmitted stays: it is unread, or `changes` shows it."""
        return seq > self._retention.untouched_after or self._is_marked(_EVENTS, seq)

    async def _mark_unpublished(self) -> None:
        """Mark the staged items, and the requests that an audit or the next run may reopen."""
        async for result in rows_of(self._store, schema.RESULTS):
            if result.staged or not result.produced:
                for seq in (result.record.request, *result.staged):
                    self._scratch.put(_EVENTS, number_key(seq))

    async def _mark_recent_pages(self) -> None:
        """Mark the requests that a run would send to ask whether a live item's page is gone."""
        since = self._retention.state.baseline_run - RUNS_TO_REMOVE
        async for page in rows_of(self._store, schema.PAGES):
            if page.found and page.run > since and not (page.once or page.gone):
                self._scratch.put(_EVENTS, number_key(page.request))

    async def _mark_retracted_history(self) -> None:
        """Mark the retracted items that a change shows, as its new version or its old one."""
        async for rows in table_batches(self._store, schema.CHANGES.name):
            changes = [schema.CHANGES.decode(row) for _, row in rows]
            for seq in await self._store.read(partial(_retracted_versions, changes)):
                if seq > self._retention.items_after:
                    self._scratch.put(_EVENTS, number_key(seq))

    async def _mark_latest_visits(self, advance: Advance) -> None:
        store, retention = self._store, self._retention
        kinds = (*_URL_EVENTS, events.RequestIssued, events.ValueStored)
        async for batch in all_events(store, 0, retention.state.seq, kinds, advance):
            for event in batch:
                if type(event) is events.RequestIssued:
                    parent = number_key(event.queued.parent)
                    self._scratch.put(_PARENTS, number_key(event.seq), parent)
                elif type(event) is events.ValueStored:
                    self._has_large_values = True
            for event in await store.read(partial(_latest_visits, retention, batch)):
                self._mark_visit(event)

    def _mark_visit(self, event: Event) -> None:
        if isinstance(event, events.RequestEvent):
            self._mark_request(event.queued)
        else:
            self._scratch.put(_EVENTS, number_key(event.seq))
        if isinstance(event, events.LinkDropped):
            self._mark_ancestors(event.parent)
        page = page_of(event)
        if page and not self._retention.policy.drop_pages:
            self._mark_pages(page.body_keys)

    def _mark_request(self, queued: QueuedRequest) -> None:
        self._scratch.put(_REQUESTS, number_key(queued.id))
        self._mark_ancestors(queued.parent)
        self._mark_values_of(queued)

    def _mark_ancestors(self, parent: int) -> None:
        """Mark the requests from this one back to a start request, or to one that is marked."""
        scratch = self._scratch
        key: bytes | None = number_key(parent)
        while key and not scratch.has(_ANCESTORS, key):
            scratch.put(_ANCESTORS, key)
            key = scratch.get(_PARENTS, key)

    def _mark_pages(self, keys: Sequence[bytes]) -> None:
        for key in keys:
            self._scratch.put(_PAGES, key)

    async def _mark_large_values(self) -> None:
        """Mark the ValueStored events that any other kept event or row refers to."""
        head = self._retention.state.seq
        async for batch in all_events(self._store, 0, head, [events.RequestEvent]):
            for event in batch:
                if isinstance(event, events.RequestEvent) and self.keeps(event):
                    self._mark_values_of(event.queued)
        async for landing in rows_of(self._store, schema.LANDINGS):
            self._mark_values_of(landing.queued)
        async for walk in rows_of(self._store, schema.WALKS):
            self._mark_values_of(walk.template)

    def _mark_values_of(self, queued: QueuedRequest) -> None:
        if self._has_large_values:
            for seq in (*references(queued.spec), *references(queued.current)):
                self._scratch.put(_EVENTS, number_key(seq))

    def _is_marked(self, table: str, number: int) -> bool:
        return self._scratch.has(table, number_key(number))


def _retracted_versions(changes: Sequence[Change], txn: Transaction) -> list[int]:
    new = [change.event for change in changes]
    old = [change.before.emitted for change in changes if change.before]
    return list(filter(txn.retracted, new + old))


def _latest_visits(retention: Retention, batch: Sequence[Event], txn: Transaction) -> list[Event]:
    """Return the events of a batch that are unread, or the latest of a remembered URL."""

    def is_wanted(event: Event) -> bool:
        fingerprints = _fingerprints_of(event)
        if fingerprints and event.seq > retention.untouched_after:
            return True
        return any(retention.is_latest(event, txn.seen_entry(key)) for key in fingerprints)

    return list(filter(is_wanted, batch))


def _fingerprints_of(event: Event) -> list[bytes]:
    """Return the URLs that an event is a visit to: a request's own, and its redirect's target."""
    if isinstance(event, events.LinkDropped | events.PageFetched):
        return [event.fingerprint]
    if isinstance(event, _ENDINGS):
        target = final_fingerprint(event.queued)
        return [event.queued.fingerprint, target] if target else [event.queued.fingerprint]
    return []
