"""Calls a callback, of whatever kind it is, and sorts what it gives into plain data."""

import inspect
from collections.abc import AsyncGenerator, Generator
from contextlib import closing
from types import AsyncGeneratorType, GeneratorType
from typing import Any

from crawlkit.model.errors import CrawlkitError, Drop, ItemDrop
from crawlkit.model.large_values import cb_kwargs_of
from crawlkit.model.request import RequestSpec
from crawlkit.model.results import CallbackResult, CandidateRequest, DropReason, WalkPlan
from crawlkit.model.rows import PreparedItem
from crawlkit.model.settings import Settings
from crawlkit.model.values import fields_of, is_record, pack_item
from crawlkit.rules.fetching import scope
from crawlkit.rules.items.prepare import IncompleteItem, prepare_item
from crawlkit.spider.callbacks import as_iterable, at_the_yield
from crawlkit.spider.definition import RequestFailure, SpiderDefinition
from crawlkit.spider.request import (
    Request,
    check_owner,
    key_of,
    plain_link,
    queued_id_of,
    spec_of,
    with_login_of,
)
from crawlkit.spider.response import Response
from crawlkit.spider.sitemaps import holds_a_sitemap
from crawlkit.spider.start_requests import IdWalk
from crawlkit.web.urls import parse_url

MAX_RESULTS = 500_000
MAX_ITEM_BYTES = 512 * 2**20

_GENERATORS = (AsyncGeneratorType, GeneratorType)

# A callback is given a response, and an errback a failure.
CallbackInput = Response | RequestFailure


async def collect(
    spider: SpiderDefinition, given: CallbackInput, settings: Settings, has_item_steps: bool
) -> CallbackResult:
    """Run the callback or errback to its end. Raises what it raises."""
    collector = _Collector(spider, given, settings, has_item_steps=has_item_steps)
    returned = _call(spider, given)
    if not isinstance(returned, _GENERATORS) and inspect.isawaitable(returned):
        returned = await returned
    if isinstance(returned, AsyncGenerator):
        await collector.take_async(returned)
    elif isinstance(returned, Generator):
        collector.take_generator(returned)
    else:
        collector.take_returned(returned)
    return collector.result()


def candidate_from(request: Request) -> CandidateRequest:
    """Return a spider's request as plain data."""
    key = key_of(request)
    if key:
        return CandidateRequest(spec_of(request), key)
    return CandidateRequest(spec_of(request), request.fingerprint, DropReason(scope.UNFETCHABLE))


def _call(spider: SpiderDefinition, given: CallbackInput) -> Any:
    spec = spec_of(given.request)
    if isinstance(given, RequestFailure):
        return _method(spider, spec.errback, role="errback")(given)
    may_be_listed = spec.callback == "parse" and spec.referer and spider.sitemap_urls
    if may_be_listed and holds_a_sitemap(given.body):
        # A sitemap listed it as a page, and its URL did not give it away.
        return spider.parse_sitemap(given)
    callback = _method(spider, spec.callback, role="callback")
    if spec.cb_kwargs:
        return callback(given, **cb_kwargs_of(spec))
    return callback(given)


def _method(spider: SpiderDefinition, name: str, *, role: str) -> Any:
    method = getattr(spider, name, None)
    if not callable(method):
        raise CrawlkitError(f"The spider has no method {name!r}, which is this request's {role}.")
    return method


class _Collector:
    """Sorts what one callback gives."""

    def __init__(
        self,
        spider: SpiderDefinition,
        given: CallbackInput,
        settings: Settings,
        *,
        has_item_steps: bool,
    ) -> None:
        self._spider = spider
        self._settings = settings
        self._request = given.request
        self._page = given if isinstance(given, Response) else given.response
        self._has_item_steps = has_item_steps
        self._has_login = "@" in given.request.url
        self._count = 0
        self._item_bytes = 0
        self._items: list[PreparedItem] = []
        self._raw_items: list[bytes | dict[str, Any]] = []
        self._dropped_items: list[str] = []
        self._links: list[CandidateRequest] = []
        self._walks: list[WalkPlan] = []
        self._again: RequestSpec | None = None
        self._drop_reason = ""
        # Raised only at the end, since the callback may yet drop its page.
        self._incomplete: IncompleteItem | None = None

    def result(self) -> CallbackResult:
        if self._incomplete is not None and not self._drop_reason:
            raise self._incomplete
        return CallbackResult(
            items=self._items,
            raw_items=self._raw_items,
            dropped_items=self._dropped_items,
            links=self._links,
            walks=self._walks,
            again=self._again,
            drop_reason=self._drop_reason,
        )

    async def take_async(self, generator: AsyncGenerator[Any, None]) -> None:
        """Take all that is yielded. It never awaits at a yield: a cancel scope may be open."""
        try:
            async for value in generator:
                self._take(value, generator)
        finally:
            await generator.aclose()

    def take_generator(self, generator: Generator[Any, None, Any]) -> None:
        """Take all that is yielded, and then anything that is returned, which `for` would lose."""
        with closing(generator):
            while True:
                try:
                    value = next(generator)
                except StopIteration as stop:
                    self.take_returned(stop.value)
                    return
                self._take(value, generator)

    def take_returned(self, returned: object) -> None:
        for value in as_iterable(returned):
            self._take(value, source=None)

    def _take(self, value: object, source: object) -> None:
        """Take one result. An error points at the line where `source`, a generator, stands."""
        self._count += 1
        try:
            if self._count > MAX_RESULTS:
                raise ValueError(f"The callback yielded more than {MAX_RESULTS:,} results.")
            # The two usual kinds go first, since this runs for every result.
            if type(value) is dict:
                self._take_item(value)
            elif (link := plain_link(value, self._spider)) and not self._has_login:
                self._links.append(link)
            else:
                self._take_other(value)
        except (TypeError, ValueError) as error:
            raise error.with_traceback(at_the_yield(source)) from None

    def _take_other(self, value: object) -> None:
        if isinstance(value, Request):
            self._take_request(value)
        elif isinstance(value, ItemDrop):
            self._dropped_items.append(value.reason)
        elif isinstance(value, Drop):
            self._take_drop(value)
        elif is_record(value):
            self._take_item(value)
        elif isinstance(value, IdWalk):
            self._walks.append(value.plan)
        elif value is not None:
            raise TypeError(_not_a_result(value))

    def _take_request(self, request: Request) -> None:
        check_owner(request, self._spider)
        if not request.url:
            return  # `follow` of no link, as on the last page of a list.
        if self._is_own(request):
            self._again = spec_of(request)
            return
        if not key_of(request):
            # `Request(href)` can only mean a link on this page, and dropping it would lose pages.
            request = request.replace(url=self._absolute(request.url))
        if self._has_login:
            request = with_login_of(self._request.url, request)
        self._links.append(candidate_from(request))

    def _take_drop(self, drop: Drop) -> None:
        if not drop.url:
            self._drop_reason = drop.reason
            return
        link = Request(self._absolute(drop.url))
        reason = DropReason(drop.reason, drop.detail)
        self._links.append(CandidateRequest(spec_of(link), link.fingerprint, reason))

    def _is_own(self, request: Request) -> bool:
        """Whether it is the page's own request, perhaps with other headers or `meta`."""
        own_id = queued_id_of(self._request)
        is_derived = own_id != 0 and queued_id_of(request) == own_id
        return is_derived and key_of(request) == key_of(self._request)

    def _absolute(self, link: str) -> str:
        if self._page is not None:
            return self._page.urljoin(link)
        url = parse_url(link, self._request.url)  # An errback may have no response.
        return url.text if url else link

    def _take_item(self, value: object) -> None:
        """Pack it at once, since a callback may change and yield one dict again and again."""
        try:
            packed, fields = pack_item(value)
        except TypeError:
            if not self._has_item_steps:
                raise
            self._raw_items.append(fields_of(value))  # A step may yet make it storable.
            return
        if self._has_item_steps:
            self._raw_items.append(packed)
        else:
            try:
                self._items.append(prepare_item(fields, packed, self._settings))
            except IncompleteItem as error:
                self._incomplete = self._incomplete or error
        self._item_bytes += len(packed)
        if self._item_bytes > MAX_ITEM_BYTES:
            raise ValueError(f"One page's items came to more than {MAX_ITEM_BYTES >> 20} MiB.")


def _not_a_result(value: object) -> str:
    kind = type(value)
    message = f"A callback gives dicts and requests, not a {kind.__name__}."
    if kind.__module__.startswith("scrapy."):
        return f"{message} That one is Scrapy's: write `from crawlkit import Request`."
    if isinstance(value, list | tuple) or inspect.isgenerator(value):
        return f"{message} Yield its members one by one."
    return message
