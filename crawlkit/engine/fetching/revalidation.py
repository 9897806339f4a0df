"""Asks a server whether the copy from an earlier run is still good."""

import attrs

from crawlkit.model.events import PageDone
from crawlkit.model.pages import StoredPage
from crawlkit.model.queued import QueuedRequest
from crawlkit.model.request import fingerprint
from crawlkit.net.session import Reply
from crawlkit.rules.fetching.sparing import must_fetch_in_full
from crawlkit.rules.tables import Tables
from crawlkit.store.bodies import Bodies
from crawlkit.store.interfaces import JobReader
from crawlkit.web.headers import RawHeaders
from crawlkit.web.urls import split_url

# Each validator in a response, with the header that sends it back.
_CONDITIONS = {b"etag": b"If-None-Match", b"last-modified": b"If-Modified-Since"}
# These describe the stored body, which a 304 does not replace.
_BODY_HEADERS = frozenset(
    b"content-" + name
    for name in (b"length", b"type", b"encoding", b"range", b"md5", b"digest", b"language")
) | {b"transfer-encoding", b"repr-digest", b"content-location", b"content-disposition"}


@attrs.frozen
class CachedResponse:
    page: StoredPage
    body: bytes

    def conditions(self) -> RawHeaders:
        """Return the headers that ask for a 304 if the page has not changed."""
        headers = self.page.headers
        return [(_CONDITIONS[name], value) for name, value in headers if name in _CONDITIONS]


class Revalidator:
    def __init__(self, store: JobReader) -> None:
        self._store = store
        self._bodies = Bodies(store)

    async def cached_response(self, queued: QueuedRequest) -> CachedResponse | None:
        """Return the stored copy of a request's page, if it can be revalidated."""
        spec = queued.current
        is_conditional = any(name.lower().startswith(("if-", "range")) for name, _ in spec.headers)
        # A version that has changed outranks a validator, which may lie.
        if spec.method != "GET" or is_conditional or spec.version:
            return None

        def last_done(tables: Tables) -> int:
            in_full = must_fetch_in_full(tables, queued)
            return 0 if in_full else tables.seen_entry(fingerprint(spec)).done

        done = await self._store.read(last_done)
        event = await self._store.event(done) if done else None
        # A maintenance page's Last-Modified could keep the real page away for good.
        if not isinstance(event, PageDone) or event.doubtful or event.page.truncated:
            return None
        page = event.page
        is_this_url = split_url(page.url).key == split_url(spec.url).key  # Not a redirect's target.
        has_validator = any(name in _CONDITIONS for name, _ in page.headers)
        if not (page.status == 200 and page.body and is_this_url and has_validator):
            return None
        body = await self._bodies.read(page.body)
        return None if body is None else CachedResponse(page, body)

    def reply_from(self, cached: CachedResponse, not_modified: Reply) -> Reply:
        """Return the stored page, with its headers updated by a 304 (RFC 9111, section 3.2)."""
        updates = [pair for pair in not_modified.headers if pair[0] not in _BODY_HEADERS]
        updated = {name for name, _ in updates}
        kept = [pair for pair in cached.page.headers if pair[0] not in updated]
        return attrs.evolve(
            not_modified,
            status=cached.page.status,
            headers=kept + updates,
            body=cached.body,
            reason=cached.page.reason,
            gzipped_body=b"",
        )
