"""What a running crawl offers its spider: `fetch`, `seen`, `too_old` and `pause`."""

from contextlib import suppress

import trio

from crawlkit.engine.crawl import Crawl, starting, working
from crawlkit.engine.direct_fetch import DirectFetch
from crawlkit.model.errors import FetchError
from crawlkit.rules import scope
from crawlkit.rules.runs import PauseReason
from crawlkit.spider.arguments import Published, published_text
from crawlkit.spider.request import Request
from crawlkit.spider.response import Response
from crawlkit.web.urls import split_url


class SpiderRuntime:
    def __init__(self, crawl: Crawl) -> None:
        self._crawl = crawl
        self._trio = trio.lowlevel.current_trio_token()
        self.log = crawl.log

    async def fetch(self, request: Request) -> Response:
        if not request._fingerprint:
            raise FetchError(f"{request.url!r} is not an http or https URL", retryable=False)
        crawl = self._crawl
        if parent := working.get():
            return await DirectFetch(crawl, parent.public, parent.holds_place).fetch(request)
        # The hosts of `start_requests` are not known yet, so these stand in for them.
        if starting.get() and not crawl.spider.start_urls:
            crawl.client.trust([split_url(request.url)])
        return await DirectFetch(crawl, public=False, holds_place=False).fetch(request)

    async def seen(self, request: Request) -> bool:
        crawl, parent = self._crawl, working.get()
        if not crawl.job.incremental:
            return False
        as_of = parent.queued.as_of if parent else crawl.job.run
        known = await crawl.store.read(lambda tables: tables.seen_entry(request.fingerprint))
        return 0 < known.first_done_run < as_of

    def too_old(self, published: Published) -> bool:
        crawl = self._crawl
        return scope.too_old(published_text(published), crawl.settings, crawl.store.now())

    def pause(self) -> None:
        if trio.lowlevel.in_trio_run() and trio.lowlevel.current_trio_token() is self._trio:
            self._crawl.stop(PauseReason.ASKED)
            return
        with suppress(trio.RunFinishedError):
            self._trio.run_sync_soon(self._crawl.stop, PauseReason.ASKED)
