"""What a running crawl offers its spider: `fetch`, `seen`, `too_old` and `pause`."""

import time
from collections.abc import AsyncGenerator
from contextlib import suppress
from typing import Protocol, TypeVar

import attrs
import trio
from structlog.typing import FilteringBoundLogger

from crawlkit.engine.control import RunControl
from crawlkit.engine.fetching.request_headers import RequestHeaders
from crawlkit.engine.user_code.caller import UserLoop, current_caller
from crawlkit.model.errors import FetchError
from crawlkit.model.request import Fingerprinter, RequestSpec
from crawlkit.model.rows import JobState
from crawlkit.model.settings import Settings
from crawlkit.rules.fetching import scope
from crawlkit.rules.runs import PauseReason
from crawlkit.spider.arguments import Published, published_text
from crawlkit.spider.request import Request, key_of, spec_of, with_login_of
from crawlkit.spider.response import Response
from crawlkit.store.interfaces import JobReader
from crawlkit.web.urls import split_url

T = TypeVar("T")


class ResponseSource(Protocol):
    """What answers `self.fetch`: the network in a crawl, and stored answers in a replay."""

    async def fetch(self, spec: RequestSpec) -> Response:
        """Return the response to a request. Raises FetchError if there is none."""


@attrs.frozen(kw_only=True)
class SpiderRuntime:
    """Its methods may be called from the user's loop, be that trio or asyncio."""

    log: FilteringBoundLogger
    _store: JobReader
    _job: JobState
    _settings: Settings
    _fetcher: ResponseSource
    _headers: RequestHeaders
    _control: RunControl
    _loop: UserLoop
    _fingerprinter: Fingerprinter
    _trio: trio.lowlevel.TrioToken = attrs.field(
        factory=trio.lowlevel.current_trio_token, init=False
    )
    # The job's time less the monotonic clock's, for the threads and workers that cannot ask trio.
    _clock_offset: float = attrs.field(init=False)

    @_clock_offset.default
    def _measure_clock_offset(self) -> float:
        return self._store.now() - time.monotonic()

    async def fetch(self, request: Request) -> Response:
        if not key_of(request):
            raise FetchError(f"{request.url!r} is not an http or https URL", retryable=False)
        return await self._loop.call_in_trio(self._fetch, request)

    async def seen(self, request: Request) -> bool:
        """Whether a run before the caller's own did the request.

        A request that was carried over from an earlier run keeps that run's view.
        """
        if not self._job.incremental or (self._job.full and request.method == "GET"):
            return False
        caller = current_caller.get()
        as_of = caller.queued.as_of if caller.queued else self._job.run
        _, key = self._fingerprinter.apply(spec_of(request), key_of(request))
        entry = await self._loop.call_in_trio(
            self._store.read, lambda tables: tables.seen_entry(key or request.fingerprint)
        )
        was_seen: bool = 0 < entry.first_done_run < as_of
        if was_seen:
            caller.callback.skipped = True
        return was_seen

    def too_old(self, published: Published) -> bool:
        now = self._store.now() if self._is_in_engine() else self._clock_offset + time.monotonic()
        is_old = scope.too_old(published_text(published), self._settings, now)
        if is_old:
            current_caller.get().callback.skipped = True
        return is_old

    def pause(self) -> None:
        """Pause the crawl, from any thread."""
        if self._is_in_engine():
            self._control.stop(PauseReason.ASKED)
            return
        with suppress(trio.RunFinishedError):
            self._trio.run_sync_soon(self._control.stop, PauseReason.ASKED)

    def iterate(self, generator: AsyncGenerator[T, None]) -> AsyncGenerator[T, None]:
        return self._loop.iterate(generator)

    async def _fetch(self, request: Request) -> Response:
        caller = current_caller.get()
        if caller.starting:
            self._headers.note_early_fetch(split_url(request.url))
        if caller.queued is not None:
            request = with_login_of(caller.queued.spec.url, request)
        return await self._fetcher.fetch(spec_of(request))

    def _is_in_engine(self) -> bool:
        return trio.lowlevel.in_trio_run() and trio.lowlevel.current_trio_token() is self._trio
