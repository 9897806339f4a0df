"""Runs the spider's `start`, callbacks and errbacks, with its spider middlewares and pipelines."""

import datetime
import inspect
import json
import logging
import os
from collections.abc import AsyncIterator, Callable, Mapping
from typing import Any

import scrapy
from itemadapter import ItemAdapter, is_item
from scrapy import signals
from scrapy.core.spidermw import SpiderMiddlewareManager
from scrapy.exceptions import CloseSpider, DropItem, IgnoreRequest
from scrapy.http import Response as ScrapyResponse
from scrapy.pipelines import ItemPipelineManager
from scrapy.spidermiddlewares.httperror import HttpError, HttpErrorMiddleware
from scrapy.spidermiddlewares.referer import RefererMiddleware
from scrapy.utils.defer import ensure_awaitable
from scrapy.utils.misc import arg_to_iter
from twisted.python.failure import Failure

from crawlkit import CrawlkitError, Drop, Request, RequestFailure, Response, Spider
from crawlkit.extend.spiders import ItemDrop, RequestSpec, sent_spec_of
from crawlkit_scrapy.crawler import ENGINE_ADVICE, Crawler
from crawlkit_scrapy.downloader import Downloader, response_for
from crawlkit_scrapy.settings import exported_fields

logger = logging.getLogger(__name__)

# The key under which a worker sends an item to the pipelines of the crawling process.
PICKLED_ITEM = "pickled_scrapy_item"

_SETTING = "SPIDER_MIDDLEWARES"
_START_ITEMS_PER_REQUEST = 500
_SCALARS = frozenset({str, int, float, bool, type(None)})


class Scraper:
    """Depth, the Referer and the limit on a URL's length are applied here.

    Scrapy's own middlewares for them would take a third of a crawl's time.
    """

    def __init__(
        self, crawler: Crawler, owner: Spider, downloader: Downloader, close: Callable[[str], None]
    ) -> None:
        """`close` is called with the reason of each CloseSpider."""
        settings = crawler.effective_settings
        self._crawler = crawler
        self._spider = crawler.spider
        self._downloader = downloader
        self._requests = downloader.requests
        self._close = close
        self._pid = os.getpid()
        middlewares = crawler.build_components(spider_middleware_classes(crawler))
        pipelines = crawler.build_components(crawler.component_classes("ITEM_PIPELINES"))
        self._middlewares = SpiderMiddlewareManager(*middlewares, crawler=crawler)
        self.pipelines = ItemPipelineManager(*pipelines, crawler=crawler)
        self._http_errors = HttpErrorMiddleware.from_crawler(crawler)
        self._http_errors.handle_httpstatus_all = settings.getbool("HTTPERROR_ALLOW_ALL")
        self._http_errors.handle_httpstatus_list = [
            *self._http_errors.handle_httpstatus_list,
            *owner.settings.handle_statuses,  # They may come from -s, in our spelling.
        ]
        has_referers = settings.getbool("REFERER_ENABLED")
        self._referers = RefererMiddleware(settings) if has_referers else None
        self._depth_priority = settings.getint("DEPTH_PRIORITY")
        self._max_url_length = settings.getint("URLLENGTH_LIMIT") or float("inf")
        self._fields = exported_fields(settings)
        self._empty_visits: set[int] = set()

    async def start_requests(self) -> AsyncIterator[Request]:
        items: list[bytes] = []
        batches = 0
        try:
            async for value in await self._middlewares.process_start():  # type: ignore[union-attr]
                if isinstance(value, scrapy.Request):
                    value.meta.setdefault("is_start_request", True)
                    request = self._start_request(value)
                    if isinstance(request, Drop):
                        logger.warning(f"A start request was dropped: {request}")
                    else:
                        yield request
                elif value is not None:
                    items.append(self._requests.pickle(value, "An item of start()"))
                if len(items) == _START_ITEMS_PER_REQUEST:
                    yield self._requests.start_items_request(batches, items)
                    items, batches = [], batches + 1
        except CloseSpider as error:
            self._close(error.reason)
        if items:
            yield self._requests.start_items_request(batches, items)

    def _start_request(self, request: scrapy.Request) -> Request | Drop:
        scheme = request.url.partition(":")[0].lower()
        if scheme in ("data", "file"):
            return self._requests.local_request(request)
        if scheme not in ("http", "https"):
            raise CrawlkitError(f"crawlkit cannot fetch {scheme}: URLs. Use http, https or file.")
        return self._requests.to_ours(request)

    async def scrape(self, given: Response | RequestFailure) -> AsyncIterator[Any]:
        """Be the callback or errback of every request: yield what the spider's own one gives."""
        sent = self._downloader.sent_for(given)
        if start_items := self._requests.start_items_of(sent):
            for item in start_items:
                yield await self.process_item(item, None)
            return

        # A page that gave nothing may get a second try. If that brings the same again, the
        # spider's code is not run: a tally that it keeps on `self` would be wrong.
        visit = (given.request.fingerprint, given.body if isinstance(given, Response) else None)
        if self._empty_visits and hash(visit) in self._empty_visits:
            return
        is_empty = True
        try:
            async for result in self._scrape(given, sent):
                is_empty = False
                yield result
        except CloseSpider as error:
            self._close(error.reason)
            if is_empty:  # It had a reason, so the page is not doubted and fetched again.
                raise Drop("CloseSpider", str(error.reason)) from None
        if is_empty and not sent.dont_filter:
            self._empty_visits.add(hash(visit))

    async def _scrape(
        self, given: Response | RequestFailure, sent: RequestSpec
    ) -> AsyncIterator[Any]:
        request = self._requests.to_scrapy(sent)
        result = await self._downloader.after_fetch(request, sent, given)
        if isinstance(result, scrapy.Request):
            yield self._requests.to_ours(result)
            return
        response = result if isinstance(result, ScrapyResponse) else None
        referers: dict[str, str] = {}
        try:
            async for value in await self._output_for(request, result):
                if not isinstance(value, scrapy.Request):
                    if value is not None:
                        yield await self.process_item(value, response)
                elif value.url.startswith(("data:", "file:")) and _may_read(value, request):
                    yield self._requests.local_request(value)
                elif len(value.url) <= self._max_url_length:
                    yield self._requests.to_ours(value, self._referer(value, response, referers))
                else:
                    logger.info(f"Ignoring a link beyond URLLENGTH_LIMIT: {value.url[:200]}")
        except CloseSpider:
            raise
        except HttpError as error:
            raise Drop(f"HTTP {error.response.status}") from None
        except IgnoreRequest as error:
            raise Drop("IgnoreRequest", str(error)) from None
        except Exception as error:
            if error is result and isinstance(given, RequestFailure):
                return  # No errback has dealt with it, and the job has recorded it already.
            if isinstance(error, RuntimeError) and "can only be awaited" in str(error):
                raise CrawlkitError(f"A request cannot be awaited here. {ENGINE_ADVICE}") from None
            await self._report(error, response)
            raise

    async def _output_for(
        self, request: scrapy.Request, result: ScrapyResponse | Exception
    ) -> AsyncIterator[Any]:
        if isinstance(result, CloseSpider):
            raise result
        if isinstance(result, Exception):
            return await self._call(_failure(result), request)
        self._crawler.stats.inc_value("response_received_count")
        await self._send(signals.response_received, response=result, request=request)
        if not self._middlewares.middlewares:
            return await self._call(result, request, result)

        async def call(given: ScrapyResponse | Failure, request: scrapy.Request) -> Any:
            return await self._call(given, request, result)

        return await self._middlewares.scrape_response_async(call, result, request)

    async def _call(
        self,
        given: ScrapyResponse | Failure,
        request: scrapy.Request,
        response: ScrapyResponse | None = None,
    ) -> AsyncIterator[Any]:
        """Call the callback, or for a failure or a status that is not handled, the errback."""
        if isinstance(given, ScrapyResponse) and not 200 <= given.status < 300:
            try:
                self._http_errors.process_spider_input(given)
            except HttpError as error:
                given = _failure(error)
        output: Any
        if isinstance(given, Failure):
            given.request = request  # type: ignore[attr-defined]
            output = request.errback(given) if request.errback else given
        else:
            request = given.request or request
            output = (request.callback or self._spider._parse)(given, **request.cb_kwargs)
        if inspect.isawaitable(output) and not isinstance(output, scrapy.Request):
            output = await ensure_awaitable(output)
        if isinstance(output, Failure):
            output.raiseException()
        return self._with_depth(output, response)

    async def _with_depth(self, output: Any, response: ScrapyResponse | None) -> AsyncIterator[Any]:
        depth = response.meta.setdefault("depth", 0) + 1 if response else 0

        def mark(value: Any) -> Any:
            if response and isinstance(value, scrapy.Request):
                meta = value.meta
                meta["depth"] = 0 if meta.pop("depth_reset", False) else depth
                value.priority -= meta["depth"] * self._depth_priority
            return value

        if isinstance(output, AsyncIterator):
            async for value in output:
                yield mark(value)
        else:
            for value in arg_to_iter(output):
                yield mark(value)

    def _referer(
        self, request: scrapy.Request, response: ScrapyResponse | None, known: dict[str, str]
    ) -> str:
        """Return a link's Referer by Scrapy's policy. `known` has the page's answers by origin."""
        if response is None or self._referers is None or "Referer" in request.headers:
            return ""
        url = request.url
        key = url if "referrer_policy" in request.meta else url[: url.find("/", len("https://"))]
        referer = known.get(key)
        if referer is None:
            policy = self._referers.policy(response, request)
            referer = known[key] = policy.referrer(response.url, url) or ""
        return referer

    async def process_item(self, item: Any, response: ScrapyResponse | None) -> Any:
        """Return what the pipelines make of an item: its fields to export, or an ItemDrop."""
        if os.getpid() != self._pid:
            # Each worker has a copy of the pipelines, and only the original sees every item.
            return {PICKLED_ITEM: self._requests.pickle(item, "An item")}
        stats, about = self._crawler.stats, {"item": item, "response": response}
        try:
            if self.pipelines.middlewares:
                item = await self.pipelines.process_item_async(item)
        except DropItem as error:
            logger.debug(f"Dropped an item: {error}")
            stats.inc_value("item_dropped_count")
            stats.inc_value(f"item_dropped_reasons_count/{type(error).__name__}")
            await self._send(signals.item_dropped, exception=error, **about)
            return ItemDrop(type(error).__name__)
        except CrawlkitError:
            raise
        except Exception as error:
            logger.exception("A pipeline raised, so its item is dropped")
            await self._send(signals.item_error, failure=_failure(error), **about)
            return ItemDrop(f"a pipeline raised {type(error).__name__}")
        stats.inc_value("item_scraped_count")
        await self._send(signals.item_scraped, item=item, response=response)
        return ItemDrop("a pipeline returned None") if item is None else self._exported(item)

    async def process_pickled_item(self, pickled: bytes, page: Response | None) -> Any:
        """Do as `process_item` for an item from a worker. Raises Drop."""
        response = None
        about_items = (signals.item_scraped, signals.item_dropped)
        if page and any(map(self._crawler.signals.receivers, about_items)):
            response = response_for(self._requests.to_scrapy(sent_spec_of(page.request)), page)
        result = await self.process_item(self._requests.unpickle(pickled), response)
        if isinstance(result, Drop):
            raise result
        return result

    def _exported(self, item: Any) -> Any:
        """Return an item's fields as Scrapy's exporters read them."""
        if type(item) is dict:
            fields = {name: _plain(value) for name, value in item.items()}
        elif is_item(item):
            adapter = ItemAdapter(item)
            fields = {
                name: _plain(adapter.get_field_meta(name).get("serializer", _same)(value))
                for name, value in adapter.items()
            }
        else:
            logger.error(f"A callback gives items and requests, not a {type(item).__name__}.")
            return ItemDrop("not an item")
        if self._fields is None:
            return fields
        return {new: fields[old] for old, new in self._fields.items() if old in fields}

    async def _report(self, error: Exception, response: ScrapyResponse | None) -> None:
        self._crawler.stats.inc_value("spider_exceptions/count")
        self._crawler.stats.inc_value(f"spider_exceptions/{type(error).__name__}")
        await self._send(signals.spider_error, failure=_failure(error), response=response)

    async def _send(self, signal: object, **arguments: object) -> None:
        await self._crawler.signals.send(signal, spider=self._spider, **arguments)


def spider_middleware_classes(crawler: Crawler) -> list[Any]:
    """Return the project's own, and Scrapy's for sticky keys of `meta` if there are any."""
    also = ("StickyMetaParamsMiddleware",) if crawler.settings.getlist("STICKY_META_KEYS") else ()
    return crawler.component_classes(_SETTING, also)


def _may_read(request: scrapy.Request, parent: scrapy.Request) -> bool:
    """Whether a local URL may be read. A web page must not lead to this machine's files."""
    return request.url.startswith("data:") or parent.url.startswith("file:")


def _failure(error: Exception) -> Failure:
    return Failure(error)  # type: ignore[no-untyped-call]


def _same(value: Any) -> Any:
    return value


def _plain(value: Any) -> Any:
    """Return a value without the types that Scrapy's exporters write and a job does not store."""
    if type(value) in _SCALARS:
        return value
    if isinstance(value, list | tuple):
        return [_plain(part) for part in value]
    if isinstance(value, set | frozenset):
        # In a fixed order, or the item would seem to have changed on every run.
        return sorted(map(_plain, value), key=str)
    if isinstance(value, Mapping):
        return {_plain_key(key): _plain(part) for key, part in value.items()}
    if isinstance(value, datetime.time | scrapy.Request | ScrapyResponse):
        return str(value)
    return _plain(dict(ItemAdapter(value))) if is_item(value) else value


def _plain_key(key: object) -> object:
    """Return a key of None, a float or a boolean as the text that JSON makes of it."""
    return json.dumps(key) if key is None or isinstance(key, float | bool) else key
