"""What a running crawl offers its spider: `fetch`, `seen`, `too_old` and `pause`."""

from contextlib import suppress

import attrs
import trio
from structlog.typing import FilteringBoundLogger

from crawlkit.engine.caller import current_caller
from crawlkit.engine.control import RunControl
from crawlkit.engine.direct_fetch import DirectFetcher
from crawlkit.engine.recorded_fetch import RecordedFetcher
from crawlkit.engine.request_headers import RequestHeaders
from crawlkit.model.errors import FetchError
from crawlkit.model.rows import JobState
from crawlkit.model.settings import Settings
from crawlkit.rules import scope
from crawlkit.rules.runs import PauseReason
from crawlkit.spider.arguments import Published, published_text
from crawlkit.spider.request import Request, key_of, spec_of
from crawlkit.spider.response import Response
from crawlkit.store.interfaces import JobReader
from crawlkit.web.urls import split_url


@attrs.frozen(kw_only=True)
class SpiderRuntime:
    log: FilteringBoundLogger
    _store: JobReader
    _job: JobState
    _settings: Settings
    _fetcher: DirectFetcher | RecordedFetcher
    _headers: RequestHeaders
    _control: RunControl
    _trio: trio.lowlevel.TrioToken = attrs.field(
        factory=trio.lowlevel.current_trio_token, init=False
    )

    async def fetch(self, request: Request) -> Response:
        if not key_of(request):
            raise FetchError(f"{request.url!r} is not an http or https URL", retryable=False)
        if current_caller.get().starting:
            self._headers.note_early_fetch(split_url(request.url))
        return await self._fetcher.fetch(spec_of(request))

    async def seen(self, request: Request) -> bool:
        """Whether a run before the caller's own did the request.

        A request that was carried over from an earlier run keeps that run's view.
        """
        if not self._job.incremental:
            return False
        queued = current_caller.get().queued
        as_of = queued.as_of if queued else self._job.run
        entry = await self._store.read(lambda tables: tables.seen_entry(request.fingerprint))
        return 0 < entry.first_done_run < as_of

    def too_old(self, published: Published) -> bool:
        return scope.too_old(published_text(published), self._settings, self._store.now())

    def pause(self) -> None:
        """Pause the crawl, from any thread."""
        if trio.lowlevel.in_trio_run() and trio.lowlevel.current_trio_token() is self._trio:
            self._control.stop(PauseReason.ASKED)
            return
        with suppress(trio.RunFinishedError):
            self._trio.run_sync_soon(self._control.stop, PauseReason.ASKED)
