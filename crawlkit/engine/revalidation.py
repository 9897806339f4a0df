"""Asking a server whether the copy from an earlier run is still good."""

import attrs

from crawlkit.engine.crawl import Crawl
from crawlkit.model.events import PageDone
from crawlkit.model.pages import StoredPage
from crawlkit.model.request import RequestSpec, fingerprint
from crawlkit.net.session import Reply
from crawlkit.web.headers import RawHeaders
from crawlkit.web.urls import split_url

_CONDITIONS = {b"etag": b"if-none-match", b"last-modified": b"if-modified-since"}


@attrs.frozen
class CachedResponse:
    page: StoredPage
    compressed: bytes

    def as_reply(self, crawl: Crawl, not_modified: Reply) -> Reply:
        newer = {name: value for name, value in not_modified.headers if name in _CONDITIONS}
        headers = [(name, newer.get(name, value)) for name, value in self.page.headers]
        body = crawl.codec.decompress(self.compressed)
        return Reply(self.page.status, headers, body, not_modified.public)


def conditions(copy: CachedResponse) -> RawHeaders:
    return [(_CONDITIONS[name], value) for name, value in copy.page.headers if name in _CONDITIONS]


async def stored_copy(crawl: Crawl, spec: RequestSpec) -> CachedResponse | None:
    if spec.method != "GET" or any(
        name.lower().startswith(("if-", "range")) for name, _ in spec.headers
    ):
        return None
    key = fingerprint(spec)
    done = await crawl.store.read(lambda tables: tables.seen_entry(key).done)
    event = await crawl.store.event(done) if done else None
    if not isinstance(event, PageDone):
        return None
    page = event.page
    is_this_url = split_url(page.url).key == split_url(spec.url).key
    has_validator = any(name in _CONDITIONS for name, _ in page.headers)
    if not (page.status == 200 and page.body and is_this_url and has_validator):
        return None
    compressed = await crawl.store.page(page.body)
    return CachedResponse(page, compressed) if compressed else None
