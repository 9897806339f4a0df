"""The seam through which `replay` runs the engine on a job's stored answers."""

from typing import Protocol

import attrs

from crawlkit.engine.backlog import Backlog
from crawlkit.engine.fetching.answers import AnswerChecker, FetchServices
from crawlkit.engine.fetching.client import FetchResult
from crawlkit.engine.messages import FetchedPage
from crawlkit.model.errors import Drop, FetchError
from crawlkit.model.leases import Lease
from crawlkit.model.request import RequestSpec
from crawlkit.model.results import Outcome
from crawlkit.net.session import Reply
from crawlkit.spider.response import Response


class RecordedWeb(Protocol):
    """Answers requests as they were answered before. The plugins' `on_request` steps still run.

    Requests are given as they were before those steps, which is how a job stores them. Answers are
    final: none is retried, or tested for a ban, a login form or a refresh.
    """

    # Run one callback at a time, in the order of the leases, so that two replays agree.
    in_order: bool

    async def answer(self, lease: Lease) -> Reply | Outcome:
        """Return the page for the request's callback, or else how its attempt ended."""

    async def fetch(self, spec: RequestSpec) -> Reply:
        """Answer `self.fetch`. Raises FetchError if no answer was stored."""

    def note(self, outcome: Outcome) -> Outcome:
        """Be told of each lease's outcome, and return what is to be committed for it."""


@attrs.frozen
class RecordedFetcher:
    """Fetches from a RecordedWeb, in place of `PageFetcher` and `DirectFetcher`."""

    _services: FetchServices
    _web: RecordedWeb
    _answers: AnswerChecker
    _backlog: Backlog

    async def fetch_page(
        self, lease: Lease, sent: float, cookies: list[tuple[str, bytes]]
    ) -> FetchedPage | Outcome:
        """Answer a queued request."""
        # A replay leases many pages at once, and reads each in an instant, so it waits for room
        # here. A real crawl must not: its lease holds a host's slot, which `self.fetch` may need.
        await self._backlog.wait_for_room_for_pages()
        queued = lease.queued
        spec = await self._services.hooks.on_request(
            await self._services.large_values.expand(queued.current)
        )
        reply = await self._web.answer(lease)
        if isinstance(reply, Outcome):
            return reply
        result = FetchResult(spec, reply)
        asked = await self._services.large_values.expand(queued.spec)
        response = self._answers.response_for(asked, result, queued.id)
        packed = await self._services.packer.pack(result, response.url)
        return FetchedPage(lease, response, packed, sent, cookies, public=False, unchanged=False)

    async def fetch(self, spec: RequestSpec) -> Response:
        """Answer `self.fetch`."""
        try:
            sent = await self._services.hooks.on_request(spec)
            result = FetchResult(sent, await self._web.fetch(spec))
            return await self._services.hooks.on_response(self._answers.response_for(spec, result))
        except Drop as drop:
            raise FetchError(f"{spec.url} was dropped: {drop}", retryable=False) from None
