"""An index of what a stretch of the log can answer with: its pages, and how its requests ended."""

from bisect import bisect_right
from collections.abc import Iterator
from functools import lru_cache

import trio
from msgspec.structs import replace

from crawlkit.model import events, large_values, schema
from crawlkit.model.page_results import PageResult
from crawlkit.model.pages import StoredPage
from crawlkit.model.queued import Ending, QueuedRequest, final_fingerprint
from crawlkit.model.request import RequestSpec, fingerprint
from crawlkit.model.schema import Rows
from crawlkit.model.values import digest
from crawlkit.replay.archived_items import ArchivedItems
from crawlkit.replay.scratch_tables import ScratchTable, key_of
from crawlkit.rules.items.delivery import SAME_CONTENT, UNCHANGED
from crawlkit.spider.tracebacks import CallbackAborted
from crawlkit.store.interfaces import JobReader
from crawlkit.store.reading import Advance, live_events
from crawlkit.web.record import Record
from crawlkit.web.urls import Url, split_url

_KINDS = (
    events.PageDone,
    events.PageMissing,
    events.ResultRecorded,
    events.RequestDropped,
    events.RequestFailed,
    events.PageFetched,
    events.ValueStored,
    events.ItemEmitted,
    events.ItemDropped,
    events.ItemRemoved,
    events.Compacted,
)
# Fingerprints are padded to their greatest length, so that no key begins with another.
_FINGERPRINT_SIZE = 32
_VARIANT_SIZE = 8
_CACHED_VALUES = 8


class PageVersion(Record, frozen=True):
    """One request's input to the spider: a page for its callback, or a failure for its errback.

    Items are compared and committed a version at a time.
    """

    seq: int  # Of the event with which the request ended.
    run: int
    queued: QueuedRequest
    page: StoredPage | None  # None if the request failed or was missing.
    raised: bool = False  # The callback failed.
    crashed: bool = False  # It did so by ending its process, or by running out of time.
    doubtful: bool = False  # It was at some time.
    cleared: bool = False  # It has since been corrected or believed.

    @property
    def url(self) -> str:
        return self.page.url if self.page else self.queued.spec.url


class RequestEnding(Record, frozen=True):
    """How the latest request with some fingerprint ended."""

    seq: int
    run: int
    target: RequestSpec | None = None  # The other page that redirects led it to.
    temporary: bool = False  # One of those redirects was temporary.
    drop_reason: str = ""
    drop_detail: str = ""
    failure: Ending | None = None  # Set if it was missing, or failed before any callback.


class _Unused(Record, frozen=True):
    """A version that the replay has not served yet."""

    seq: int
    run: int


class _FetchedPage(Record, frozen=True):
    """An answer to `self.fetch`."""

    run: int
    page: StoredPage


def _padded(key: bytes) -> bytes:
    return key.ljust(_FINGERPRINT_SIZE, b"\0")


def _page_key(queued: QueuedRequest) -> bytes:
    """The key of the page at which a request ended, after its redirects."""
    return _padded(final_fingerprint(queued) or queued.fingerprint)


def _variant_key(queued: QueuedRequest) -> bytes:
    """The page's key, and then what tells apart the `dont_filter` requests for that page."""
    spec = queued.spec
    if not spec.dont_filter:
        return _page_key(queued) + bytes(_VARIANT_SIZE)
    values = large_values.identities(spec)
    return _page_key(queued) + digest([queued.fingerprint, *values])[:_VARIANT_SIZE]


def _url_and_method(url: Url, method: str) -> bytes:
    return url.key + method.encode()[:12]  # Short enough never to equal a padded fingerprint.


class Archive:
    """The index. It lives in working tables on disk, so a job of any size fits."""

    def __init__(self, rows: Rows, *, incremental: bool) -> None:
        self.versions = ScratchTable(rows, "versions", PageVersion)  # Each page's latest, by seq.
        self.routes = ScratchTable(rows, "routes", RequestEnding)  # By fingerprint.
        self.items = ArchivedItems(rows, incremental=incremental)
        self.unpublished = ScratchTable(rows, "unpublished", bool)  # Requests with staged items.
        self.page_count = 0
        # `compact --drop-items` may have taken the items of any version up to this event.
        self.items_after = 0
        self._unused = ScratchTable(rows, "unused", _Unused)  # By variant key and seq.
        # These three hold the seqs of versions.
        self._latest = ScratchTable(rows, "latest", int)  # By page key.
        self._by_request = ScratchTable(rows, "by request", int)
        self._failures = ScratchTable(rows, "failures", int)  # By the request's own variant key.
        self._fetches = ScratchTable(rows, "fetches", _FetchedPage)  # By fingerprint and seq.
        self._last_fetch = ScratchTable(rows, "last fetch", StoredPage)
        self._values = ScratchTable(rows, "values", bytes)  # Large values, by seq.
        self._value = lru_cache(_CACHED_VALUES)(self._values.__getitem__)

    async def read(self, store: JobReader, stretch: range, pages: range, advance: Advance) -> None:
        """Index the items in a stretch of the log, and the pages in a part of that stretch."""
        runs = await store.read(lambda tables: [run for _, run in tables.each(schema.RUNS)])
        run_starts = [run.first_seq for run in runs]
        reached = stretch.start - 1
        while reached < min(stretch.stop - 1, store.head):
            batch, reached = await live_events(store, reached, _KINDS)
            for event in batch:
                if event.seq in stretch:
                    self._note(event, bisect_right(run_starts, event.seq), pages)
            advance((reached - stretch.start) / len(stretch))
            await trio.lowlevel.checkpoint()
        self.items.flush()

    def _note(self, event: events.Event, run: int, pages: range) -> None:
        match event:
            case events.ItemEmitted():
                self.items.note_emitted(event, run)
            case events.Attempted() if event.seq in pages:
                self._note_ending(event, run)
            case events.ItemDropped(reason=reason) if reason == UNCHANGED:
                self.items.note_unchanged(event, run)
            case events.ItemDropped(reason=reason) if reason == SAME_CONTENT:
                self.items.note_same_content(event, run)
            case events.ItemRemoved():
                self.items.note_removed(event)
            case events.PageFetched() if event.seq in pages:
                self._note_fetch(event, run)
            case events.ResultRecorded(result=result):
                self._note_result(result)
            case events.ValueStored():
                self._values[event.seq] = event.data
            case events.Compacted():
                self.items_after = max(self.items_after, event.items_after)

    def _note_result(self, result: PageResult) -> None:
        request = result.record.request
        version = self._version_of(request)
        if version and version.run < result.record.run:
            return  # The request was carried, and got no page, so the stored one is as it was.
        if result.staged:
            self.unpublished[request] = True
        else:
            self.unpublished.discard(request)
        if version and (result.suspicion or version.doubtful):
            cleared = result.doubt_kind is None
            self.versions[version.seq] = replace(version, doubtful=True, cleared=cleared)

    def _note_fetch(self, event: events.PageFetched, run: int) -> None:
        key = _padded(event.fingerprint)
        # Only the latest run's answers to one request are kept.
        while (oldest := self._fetches.first(key)) and oldest.value.run < run:
            self._fetches.discard(oldest.key)
        self._fetches[key_of(key, event.seq)] = _FetchedPage(run, event.page)
        self._last_fetch[key] = event.page
        self._last_fetch[_url_and_method(split_url(event.url), event.method)] = event.page

    def _note_ending(self, event: events.Attempted, run: int) -> None:
        queued = event.queued
        target = queued.redirect_target if final_fingerprint(queued) else None
        route = RequestEnding(event.seq, run, target, queued.temporary)
        version = PageVersion(event.seq, run, queued, page=None)
        match event:
            case events.PageDone():
                done = replace(version, page=event.page, doubtful=event.doubtful)
                self._note_page(done)
            case events.RequestFailed(page=StoredPage() as page):
                crashed = event.error_type.endswith(f":{CallbackAborted.__name__}")
                self._note_page(replace(version, page=page, raised=True, crashed=crashed))
            case events.RequestFailed() | events.PageMissing():
                route = replace(route, failure=_ending_of(event))
                self._note_failure(version)
            case events.RequestDropped():
                route = replace(route, drop_reason=event.reason, drop_detail=event.detail)
        self.routes[queued.fingerprint] = route

    def _note_page(self, version: PageVersion) -> None:
        """Make this the page's latest version, in place of earlier attempts and earlier runs."""
        queued, variant = version.queued, _variant_key(version.queued)
        self._forget_failure(queued)
        if (attempt := self._version_of(queued.id)) and attempt.page:
            self._forget_page(key_of(_variant_key(attempt.queued), attempt.seq), attempt.seq)
        while older := self._unused.first(variant):
            # One run may fetch a `dont_filter` request many times, and each is a version.
            if queued.spec.dont_filter and older.value.run == version.run:
                break
            self._forget_page(older.key, older.value.seq)
        self.versions[version.seq] = version
        self.page_count += 1
        self._unused[key_of(variant, version.seq)] = _Unused(version.seq, version.run)
        self._latest[_page_key(queued)] = version.seq
        self._by_request[queued.id] = version.seq

    def _note_failure(self, version: PageVersion) -> None:
        """A failure replaces no stored page: the site may only have been down that night."""
        self._forget_failure(version.queued)
        self.versions[version.seq] = version
        self._failures[_failure_key(version.queued)] = version.seq

    def _forget_page(self, unused_key: bytes, seq: int) -> None:
        self._unused.discard(unused_key)
        self.versions.discard(seq)
        self.page_count -= 1

    def _forget_failure(self, queued: QueuedRequest) -> None:
        key = _failure_key(queued)
        if seq := self._failures.get(key):
            self._failures.discard(key)
            self.versions.discard(seq)

    def _version_of(self, request_id: int) -> PageVersion | None:
        seq = self._by_request.get(request_id)
        return self.versions.get(seq) if seq else None

    def order_of(self, queued: QueuedRequest) -> int | None:
        """The seq of the event with which a request like this one ended in the real crawl."""
        if queued.spec.dont_filter and (unused := self._unused.first(_variant_key(queued))):
            return unused.value.seq
        route = self.routes.get(queued.fingerprint)
        return route.seq if route else None

    def knows(self, key: bytes) -> bool:
        """Whether a request with this fingerprint ended, or a redirect ended at its page."""
        return key in self.routes or _padded(key) in self._latest

    def was_requested_since(self, key: bytes, run: int) -> bool:
        """Whether `knows` is true because of that run or a later one."""
        route = self.routes.get(key)
        page = self.page_for(key)
        return any(each.run >= run for each in (route, page) if each)

    def take_page(self, queued: QueuedRequest) -> PageVersion | None:
        """The page for a request. Several versions are given in turn, and then the last again."""
        unused = self._unused.pop_first(_variant_key(queued))
        unused = unused or self._unused.pop_first(_page_key(queued))
        seq = unused.seq if unused else self._latest.get(_page_key(queued))
        return self.versions.get(seq) if seq else None

    def page_for(self, key: bytes) -> PageVersion | None:
        """The latest page that a request with this fingerprint reached, after any redirects."""
        route = self.routes.get(key)
        if route and route.target:
            key = fingerprint(route.target)
        seq = self._latest.get(_padded(key))
        return self.versions.get(seq) if seq else None

    def take_failure(self, queued: QueuedRequest) -> PageVersion | None:
        """The failure of a request like this one. Each is given out once."""
        key = _failure_key(queued)
        seq = self._failures.get(key)
        self._failures.discard(key)
        return self.versions[seq] if seq else None

    def take_if_unused(self, version: PageVersion) -> bool:
        """Mark a version as served. Returns False if it has been already."""
        if version.page is None:
            return self.take_failure(version.queued) is not None
        return self._unused.discard(key_of(_variant_key(version.queued), version.seq))

    def take_fetch(self, key: bytes) -> StoredPage | None:
        """The next answer that `self.fetch` got for a fingerprint, or else its latest page."""
        key = _padded(key)
        if fetched := self._fetches.pop_first(key):
            return fetched.page
        if page := self._last_fetch.get(key):
            return page
        seq = self._latest.get(key)
        version = self.versions.get(seq) if seq else None
        return version.page if version else None

    def fetch_like(self, url: Url, method: str) -> StoredPage | None:
        """The latest answer that `self.fetch` got from a URL, whatever was sent to it."""
        return self._last_fetch.get(_url_and_method(url, method))

    def pages_at(self, key: bytes) -> Iterator[PageVersion]:
        """The versions that were asked for at the URL with this key, or were found at it."""
        route = self.routes.get(key)
        keys = [key, fingerprint(route.target)] if route and route.target else [key]
        for prefix in keys:
            yield from (self.versions[unused.seq] for unused in self._unused.values(prefix))

    def expand(self, spec: RequestSpec) -> RequestSpec:
        """The spec with its large values themselves, which mean the same outside this job's log."""
        values = {seq: self._value(seq) for seq in large_values.references(spec)}
        return large_values.expand(spec, values)


def _failure_key(queued: QueuedRequest) -> bytes:
    return _variant_key(queued.without_redirects() if queued.redirect_target else queued)


def _ending_of(event: events.RequestFailed | events.PageMissing) -> Ending:
    if event.queued.ending:
        return event.queued.ending
    if isinstance(event, events.PageMissing):
        return Ending(f"HTTP {event.status}", event.status, missing=True)
    return Ending(
        event.cause, event.status, error_type=event.error_type, error_message=event.error_message
    )
