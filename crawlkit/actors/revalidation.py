"""Asking a server whether the copy from an earlier run is still good."""

import attrs

from crawlkit.actors.crawl import Crawl
from crawlkit.core.events import PageDone
from crawlkit.core.tasks import Ask, RawHeaders, StoredPage, fingerprint
from crawlkit.core.urls import split_url
from crawlkit.net.session import Reply

_CONDITIONS = {b"etag": b"if-none-match", b"last-modified": b"if-modified-since"}


@attrs.frozen
class Copy:
    page: StoredPage
    compressed: bytes

    def as_reply(self, crawl: Crawl, not_modified: Reply) -> Reply:
        newer = {name: value for name, value in not_modified.headers if name in _CONDITIONS}
        headers = [(name, newer.get(name, value)) for name, value in self.page.headers]
        body = crawl.codec.decompress(self.compressed)
        return Reply(self.page.status, headers, body, not_modified.public)


def conditions(copy: Copy) -> RawHeaders:
    return [(_CONDITIONS[name], value) for name, value in copy.page.headers if name in _CONDITIONS]


async def stored_copy(crawl: Crawl, ask: Ask) -> Copy | None:
    if ask.method != "GET" or any(
        name.lower().startswith(("if-", "range")) for name, _ in ask.headers
    ):
        return None
    key = fingerprint(ask)
    done = await crawl.store.read(lambda ledger: ledger.known(key).done)
    event = await crawl.store.event(done) if done else None
    if not isinstance(event, PageDone):
        return None
    page = event.page
    is_this_url = split_url(page.url).key == split_url(ask.url).key
    has_validator = any(name in _CONDITIONS for name, _ in page.headers)
    if not (page.status == 200 and page.body and is_this_url and has_validator):
        return None
    compressed = await crawl.store.page(page.body)
    return Copy(page, compressed) if compressed else None
