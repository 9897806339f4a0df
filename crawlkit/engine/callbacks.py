"""The seam around the user's code: from a response to the items, requests or error that it gave."""

from collections.abc import AsyncGenerator
from types import TracebackType
from typing import Any

import attrs

from crawlkit.engine.hooks import Hooks
from crawlkit.model.errors import CrawlkitError, Drop
from crawlkit.model.request import NO_CALLBACK, RequestSpec
from crawlkit.model.results import CandidateRequest, DropReason, PreparedItem, WalkPlan
from crawlkit.model.settings import Settings
from crawlkit.model.values import fields_of, is_record, pack, unpack
from crawlkit.rules import scope
from crawlkit.rules.items import prepare_item
from crawlkit.spider.callbacks import check_generator
from crawlkit.spider.definition import SpiderDefinition
from crawlkit.spider.idwalk import IdWalk
from crawlkit.spider.request import Request, check_owner, key_of, queued_id_of, spec_of
from crawlkit.spider.response import Response

MAX_OUTPUTS = 500_000
MAX_ITEM_BYTES = 512 * 2**20


@attrs.define
class CallbackResult:
    """All that a page gave, as plain data."""

    items: list[PreparedItem] = attrs.Factory(list)
    dropped_items: list[str] = attrs.Factory(list)  # The reason for each.
    links: list[CandidateRequest] = attrs.Factory(list)
    walks: list[WalkPlan] = attrs.Factory(list)
    again: RequestSpec | None = None  # The callback yielded its own request.


class CallbackRunner:
    def __init__(self, spider: SpiderDefinition, hooks: Hooks, settings: Settings) -> None:
        self._spider = spider
        self._hooks = hooks
        self._settings = settings

    async def run(self, fetched: Response) -> CallbackResult:
        """Pass a response through the plugins' steps and its callback. Raises what they raise."""
        response = await self._hooks.on_response(fetched)
        name = spec_of(fetched.request).callback
        collector = _Collector(self._spider, fetched.request, response, self._hooks)
        if name != NO_CALLBACK:
            await collector.drain(self._start(name, response))
        result = collector.result
        for item in collector.items:
            await self._add_item(result, item, fetched)
        return result

    def _start(self, name: str, response: Response) -> AsyncGenerator[Any, None]:
        callback = getattr(self._spider, name, None)
        if callback is None:
            raise CrawlkitError(
                f"The spider has no method {name!r}, which is this request's callback."
            )
        check_generator(name, callback)
        generator: AsyncGenerator[Any, None] = callback(response)
        return generator

    async def _add_item(
        self, result: CallbackResult, yielded: bytes | dict[str, Any], source: Response
    ) -> None:
        item, data = (unpack(yielded), yielded) if isinstance(yielded, bytes) else (yielded, None)
        if self._hooks.for_items:
            try:
                item, data = await self._hooks.on_item(item, source), None
            except Drop as drop:
                result.dropped_items.append(drop.reason)
                return
        result.items.append(prepare_item(item, data, self._settings))


class _Collector:
    """Sorts what one callback yields."""

    def __init__(
        self, spider: SpiderDefinition, request: Request, response: Response, hooks: Hooks
    ) -> None:
        self._spider = spider
        self._request = request
        self._response = response
        self._has_item_steps = bool(hooks.for_items)
        self._item_bytes = 0
        self.result = CallbackResult()
        # Packed at once, since a callback may change and yield one dict again and again.
        self.items: list[bytes | dict[str, Any]] = []

    async def drain(self, generator: AsyncGenerator[Any, None]) -> None:
        """Take all that is yielded. It never awaits at a yield: a cancel scope may be open."""
        count = 0
        try:
            async for value in generator:
                count += 1
                try:
                    if count > MAX_OUTPUTS:
                        raise ValueError(f"The callback yielded more than {MAX_OUTPUTS:,} results.")
                    self._take(value)
                except (TypeError, ValueError) as error:
                    raise error.with_traceback(at_the_yield(generator)) from None
        finally:
            await generator.aclose()

    def _take(self, value: object) -> None:
        if isinstance(value, Request):
            self._take_request(value)
        elif isinstance(value, IdWalk):
            self.result.walks.append(value.plan)
        elif is_record(value):
            self._take_item(value)
        elif value is not None:
            hint = " Yield its members one by one." if isinstance(value, list | tuple) else ""
            raise TypeError(
                f"A callback yields dicts and requests, not a {type(value).__name__}.{hint}"
            )

    def _take_request(self, request: Request) -> None:
        check_owner(request, self._spider)
        own = self._request
        if queued_id_of(request) == queued_id_of(own) and key_of(request) == key_of(own):
            self.result.again = spec_of(request)
            return
        if not key_of(request) and request.url not in ("", str(None)):
            # `Request(href)` can only mean a link on this page, and dropping it would lose pages.
            request = request.replace(url=self._response.urljoin(request.url))
        self.result.links.append(candidate_from(request))

    def _take_item(self, value: object) -> None:
        try:
            packed = pack(value, "item")
        except TypeError:
            if not self._has_item_steps:
                raise
            self.items.append(fields_of(value))  # A step may yet make it storable.
            return
        self.items.append(packed)
        self._item_bytes += len(packed)
        if self._item_bytes > MAX_ITEM_BYTES:
            raise ValueError(f"One page's items came to more than {MAX_ITEM_BYTES >> 20} MiB.")


def candidate_from(request: Request) -> CandidateRequest:
    """Return a spider's request as plain data."""
    if key := key_of(request):
        return CandidateRequest(spec_of(request), key)
    return CandidateRequest(spec_of(request), request.fingerprint, DropReason(scope.UNFETCHABLE))


def at_the_yield(generator: Any) -> TracebackType | None:
    """Return a traceback that points at the line on which the generator has stopped."""
    frame = getattr(generator, "ag_frame", None)
    return TracebackType(None, frame, frame.f_lasti, frame.f_lineno) if frame else None
