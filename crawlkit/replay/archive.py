"""What a stretch of the log can answer with: its pages, where requests ended, and their items."""

from bisect import bisect_right
from collections.abc import Iterator

import trio
from msgspec.structs import replace

from crawlkit.model import events, schema
from crawlkit.model.pages import StoredPage
from crawlkit.model.queued import QueuedRequest, final_fingerprint
from crawlkit.model.schema import Rows
from crawlkit.model.values import digest
from crawlkit.model.verdicts import MutableRow
from crawlkit.replay.scratch_tables import ScratchTable, key_of
from crawlkit.rules.delivery import UNCHANGED
from crawlkit.store.interfaces import JobReader
from crawlkit.store.reading import live_events
from crawlkit.store.scanning import Advance
from crawlkit.web.record import Record
from crawlkit.web.urls import Url, split_url

_KINDS = (
    events.PageDone,
    events.PageMissing,
    events.RequestDropped,
    events.RequestFailed,
    events.PageFetched,
    events.ItemEmitted,
    events.ItemDropped,
    events.Compacted,
)


class Copy(Record, frozen=True):
    """A page as it reached a callback. Items are compared and mended a copy at a time."""

    seq: int
    run: int
    queued: QueuedRequest
    page: StoredPage
    failed: bool


class Route(Record, frozen=True):
    """How the latest request with some fingerprint ended."""

    seq: int
    target: str = ""  # The other page that redirects led it to.
    temporary: bool = False
    missing: int = 0  # Its status.
    reason: str = ""  # Why it was dropped.
    detail: str = ""  # Or why it failed.


class Standing(MutableRow):
    """An item that the job has now."""

    seq: int
    run: int  # The latest in which a page gave it.
    data: bytes
    request: int
    key: bytes
    digest: bytes
    content: bytes
    update: bool


class _Slot(Record, frozen=True):
    seq: int
    run: int


class _Fetch(Record, frozen=True):
    run: int
    page: StoredPage


def page_id(queued: QueuedRequest) -> bytes:
    """Padded, so that no id begins with another."""
    return (final_fingerprint(queued) or queued.fingerprint).ljust(32, b"\0")


def _variant(queued: QueuedRequest) -> bytes:
    """`dont_filter` requests can bring one page to many callbacks, and each has its copy."""
    spec = queued.spec
    return page_id(queued) + (
        digest([queued.fingerprint, spec.meta])[:8] if spec.dont_filter else bytes(8)
    )


class Archive:
    def __init__(self, rows: Rows, *, incremental: bool) -> None:
        self._incremental = incremental
        self.copies = ScratchTable(rows, "copies", Copy)  # The latest of each page, by seq.
        self.routes = ScratchTable(rows, "routes", Route)
        self.items = ScratchTable(rows, "items", Standing)
        self.items_after = 0  # Copies up to this event have lost their items to compaction.
        self._unused = ScratchTable(rows, "unused", _Slot)  # By variant and seq.
        self._last = ScratchTable(rows, "last", int)  # By page id.
        self._by_request = ScratchTable(rows, "by request", int)
        self._fetches = ScratchTable(rows, "fetches", _Fetch)  # By fingerprint and seq.
        self._last_fetch = ScratchTable(rows, "last fetch", StoredPage)
        self._latest_item = ScratchTable(rows, "latest item", int)  # By identity.
        self.twins = ScratchTable(rows, "twins", int)  # Items with no key, by digest and seq.
        self._own = ScratchTable(rows, "own", int)  # Items, by request and seq.
        self._repeated = ScratchTable(rows, "repeated", int)  # Likewise, those that were unchanged.

    async def read(self, store: JobReader, stretch: range, pages: range, advance: Advance) -> None:
        """Index the items in a stretch of the log, and the pages in a part of that."""
        starts = await store.read(lambda tables: [r.first_seq for _, r in tables.each(schema.RUNS)])
        reached = stretch.start - 1
        while reached < min(stretch.stop - 1, store.head):
            batch, reached = await live_events(store, reached, _KINDS)
            for event in batch:
                if event.seq in stretch:
                    self._note(event, bisect_right(starts, event.seq), pages)
            advance((reached - stretch.start) / len(stretch))
            await trio.lowlevel.checkpoint()

    def _note(self, event: events.Event, run: int, pages: range) -> None:
        match event:
            case events.ItemEmitted():
                self._note_item(event, run)
            case events.ItemDropped(reason=reason) if reason == UNCHANGED:
                self._note_repeat(event, run)
            case events.Compacted():
                self.items_after = max(self.items_after, event.items_after)
            case events.PageFetched() if event.seq in pages:
                self._note_fetch(event, run)
            case events.Attempted() if event.seq in pages:
                self._note_ending(event, run)

    def _note_item(self, event: events.ItemEmitted, run: int) -> None:
        seq, hashes = event.seq, (event.key, event.digest, event.content)
        self.items[seq] = Standing(seq, run, event.data, event.request, *hashes, event.update)
        self._latest_item[event.key or event.digest] = seq
        self._own[key_of(event.request, seq)] = seq
        if not event.key and self._incremental:
            self.twins[key_of(event.digest, seq)] = seq

    def _note_repeat(self, event: events.ItemDropped, run: int) -> None:
        seq = self._latest_item.get(event.key or event.digest) if event.digest else None
        item = self.items[seq] if seq else None
        # Since then, `replay --commit` may have put another item in its place.
        if item is None or item.digest != event.digest:
            self._repeated[key_of(event.request, 0)] = 0
            return
        self.items[item.seq] = replace(item, run=run)
        self._repeated[key_of(event.request, item.seq)] = item.seq

    def _note_fetch(self, event: events.PageFetched, run: int) -> None:
        prefix = event.fingerprint.ljust(32, b"\0")
        while (first := self._fetches.first(prefix)) and first[1].run < run:
            self._fetches.discard(first[0])
        self._fetches[key_of(prefix, event.seq)] = _Fetch(run, event.page)
        self._last_fetch[prefix] = event.page
        self._last_fetch[split_url(event.url).key + event.method.encode()[:12]] = event.page

    def _note_ending(self, event: events.Attempted, run: int) -> None:
        queued = event.queued
        route = Route(
            event.seq, queued.current.url if final_fingerprint(queued) else "", queued.temporary
        )
        match event:
            case events.PageMissing():
                route = replace(route, missing=event.status)
            case events.RequestDropped():
                route = replace(route, reason=event.reason, detail=event.detail)
            case events.RequestFailed(page=None):
                route = replace(route, detail=event.cause)
            case events.PageDone(page=page) | events.RequestFailed(page=StoredPage() as page):
                failed = isinstance(event, events.RequestFailed)
                self._note_copy(Copy(event.seq, run, queued, page, failed))
        self.routes[queued.fingerprint] = route

    def _note_copy(self, copy: Copy) -> None:
        queued, variant = copy.queued, _variant(copy.queued)
        if attempt := self.copies.get(self._by_request.get(queued.id) or 0):
            self._supersede(key_of(_variant(attempt.queued), attempt.seq), attempt.seq)
        while first := self._unused.first(variant):
            if queued.spec.dont_filter and first[1].run == copy.run:
                break
            self._supersede(first[0], first[1].seq)
        self.copies[copy.seq] = copy
        self._unused[key_of(variant, copy.seq)] = _Slot(copy.seq, copy.run)
        self._last[page_id(queued)] = self._by_request[queued.id] = copy.seq

    def _supersede(self, key: bytes, seq: int) -> None:
        self._unused.discard(key)
        self.copies.discard(seq)

    def turn_of(self, queued: QueuedRequest) -> int | None:
        """The event that ended this request the first time round."""
        if queued.spec.dont_filter and (first := self._unused.first(_variant(queued))):
            return first[1].seq
        route = self.routes.get(queued.fingerprint)
        return route.seq if route else None

    def take_copy(self, queued: QueuedRequest) -> Copy | None:
        """A page that was fetched several times gives its copies in turn, then its last again."""
        first = self._unused.first(_variant(queued)) or self._unused.first(page_id(queued))
        if first is None:
            return self.copies.get(self._last.get(page_id(queued)) or 0)
        self._unused.discard(first[0])
        return self.copies[first[1].seq]

    def take_if_unused(self, copy: Copy) -> bool:
        key = key_of(_variant(copy.queued), copy.seq)
        unused = key in self._unused
        self._unused.discard(key)
        return unused

    def take_fetch(self, fingerprint: bytes) -> StoredPage | None:
        prefix = fingerprint.ljust(32, b"\0")
        if first := self._fetches.first(prefix):
            self._fetches.discard(first[0])
            return first[1].page
        copy = self.copies.get(self._last.get(prefix) or 0)
        return self._last_fetch.get(prefix) or (copy.page if copy else None)

    def fetch_like(self, url: Url, method: str) -> StoredPage | None:
        """The latest answer from that URL, whatever was sent to it."""
        return self._last_fetch.get(url.key + method.encode()[:12])

    def copies_at(self, url: Url) -> Iterator[Copy]:
        """Those that were asked for at this URL, or found at it."""
        route = self.routes.get(url.key)
        for key in [url.key, *([split_url(route.target).key] if route and route.target else [])]:
            yield from (self.copies[slot.seq] for slot in self._unused.values(key))

    def own_items(self, copy: Copy) -> list[Standing]:
        """Not those of an earlier attempt, whose callback asked again: that page was not kept."""
        queued = copy.queued
        return [self.items[seq] for seq in self._own.values(queued.id) if seq > queued.previous]

    def repeated_items(self, copy: Copy) -> list[Standing]:
        """Earlier runs' items that the copy gave again."""
        return [self.items[seq] for seq in self._repeated.values(copy.queued.id) if seq]

    def repeated_any(self, copy: Copy) -> bool:
        return self._repeated.first(copy.queued.id) is not None
