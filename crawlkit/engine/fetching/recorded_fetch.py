"""Fetches from a job's stored answers, in place of `PageFetcher` and `DirectFetcher`."""

import attrs

from crawlkit.engine.backlog import Backlog
from crawlkit.engine.fetching.answers import AnswerChecker
from crawlkit.engine.fetching.client import FetchResult
from crawlkit.engine.fetching.page_packer import PagePacker
from crawlkit.engine.fetching.recorded_web import RecordedWeb
from crawlkit.engine.hooks import Hooks
from crawlkit.engine.messages import FetchedPage
from crawlkit.model.errors import Drop, FetchError
from crawlkit.model.leases import Lease
from crawlkit.model.request import RequestSpec
from crawlkit.model.results import Outcome
from crawlkit.spider.response import Response
from crawlkit.store.reading import LargeValues


@attrs.frozen(kw_only=True)
class RecordedFetcher:
    _web: RecordedWeb
    _hooks: Hooks
    _answers: AnswerChecker
    _packer: PagePacker
    _large_values: LargeValues
    _backlog: Backlog

    async def fetch_page(
        self, lease: Lease, sent: float, cookies: list[tuple[str, bytes]]
    ) -> FetchedPage | Outcome:
        """Answer a queued request."""
        # A replay leases many pages at once, and reads each in an instant, so it waits for room
        # here. A real crawl must not: its lease holds a host's slot, which `self.fetch` may need.
        await self._backlog.wait_for_room_for_pages()
        queued = lease.queued
        spec = await self._hooks.on_request(await self._large_values.expand(queued.current))
        reply = await self._web.answer(lease)
        if isinstance(reply, Outcome):
            return reply
        result = FetchResult(spec, reply)
        asked = await self._large_values.expand(queued.spec)
        response = self._answers.response_for(asked, result, queued.id)
        packed = await self._packer.pack(result, response.url)
        return FetchedPage(lease, response, packed, sent, cookies, public=False, unchanged=False)

    async def fetch(self, spec: RequestSpec) -> Response:
        """Answer `self.fetch`."""
        try:
            sent = await self._hooks.on_request(spec)
            result = FetchResult(sent, await self._web.fetch(spec))
            return await self._hooks.on_response(self._answers.response_for(spec, result))
        except Drop as drop:
            raise FetchError(f"{spec.url} was dropped: {drop}", retryable=False) from None
