"""The crawlkit spider that stands in for a Scrapy spider, and opens and closes it."""

import copy
import inspect
import logging
import re
import sys
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from pathlib import Path
from types import CodeType
from typing import Any, ClassVar, Self

import scrapy
from scrapy import signals
from scrapy.exceptions import CloseSpider
from scrapy.extensions.corestats import CoreStats
from scrapy.spiders import SitemapSpider
from scrapy.utils.asyncio import is_asyncio_available
from scrapy.utils.project import get_project_settings

from crawlkit import CrawlkitError, Plugin, Request, Response, RunPause, SessionManager
from crawlkit.extend import UsageError
from crawlkit.extend.spiders import AdaptedSpider
from crawlkit_scrapy import settings as translation
from crawlkit_scrapy.crawler import (
    COMPONENT_SETTINGS,
    ENGINE_ADVICE,
    Crawler,
    LogForwarder,
    SharedStats,
    disable_reactor,
)
from crawlkit_scrapy.downloader import Downloader, LocalSession, middleware_classes
from crawlkit_scrapy.requests import LOCAL_SESSION, is_label
from crawlkit_scrapy.scraper import PICKLED_ITEM, Scraper, spider_middleware_classes

logger = logging.getLogger(__name__)

# The modules of Scrapy's whose classes cannot run, nor their subclasses, with what to do.
_DOWNLOAD_BY_ENGINE = {
    "scrapy.downloadermiddlewares.robotstxt": "Use Scrapy's own RobotsTxtMiddleware.",
    "scrapy.pipelines.media": "Take it out of ITEM_PIPELINES, and use the Files plugin.",
}
# Our reasons for a pause that Scrapy has a name for.
_CLOSE_REASONS = {
    "max_items": "closespider_itemcount",
    "max_pages": "closespider_pagecount",
    "max_time": "closespider_timeout",
    "signal": "shutdown",
}
# The reason of a CloseSpider is kept in the stats, which is how it gets here from a worker.
_REASON = "finish_reason"
_AWAITS = re.compile(rb"\bawait\b|async (for|with)|asyncio|[Dd]efer")


class ScrapySpider(AdaptedSpider):
    """Every callback that a stored request names is `Scraper.scrape`, which finds the real one."""

    _scrapy_class: ClassVar[type[scrapy.Spider]]
    _crawler: Crawler
    _components: "_Components"

    @classmethod
    def adapt(cls, kind: type[scrapy.Spider]) -> type[AdaptedSpider]:
        name = getattr(kind, "name", "")
        members = {"name": name, "_scrapy_class": kind, "__module__": kind.__module__}
        return type(kind.__name__, (cls,), members)

    @classmethod
    def create(cls, arguments: Mapping[str, str], overrides: dict[str, str]) -> Self:
        spider = cls()
        # Before and after the crawl, the spider itself has no log but this one.
        log = spider.logger
        forwarder = LogForwarder(lambda: spider.logger if spider._running else log)
        forwarder.install()
        disable_reactor()

        theirs = {name: overrides.pop(name) for name in list(overrides) if name.isupper()}
        crawler = _make_crawler(cls._scrapy_class, arguments, theirs)
        forwarder.stats = crawler.stats
        forwarder.obey(crawler.settings)
        classes = [crawler.component_classes(setting) for setting in COMPONENT_SETTINGS]
        own_classes = [type(crawler.spider), *(kind for each in classes for kind in each)]
        _check(crawler, own_classes)

        ours = translation.translate(crawler.spider, crawler.effective_settings)
        if _may_use_asyncio(crawler, own_classes):
            ours.setdefault("event_loop", "asyncio")
        vars(spider).update(ours)
        spider.name = crawler.spider.name
        spider.start_urls = getattr(crawler.spider, "start_urls", ())
        # Whatever its name, an argument is the spider's own, and so names the job.
        spider._arguments = dict(arguments)
        spider._adapted_classes = _project_classes(own_classes)
        spider._crawler = crawler
        spider._components = components = _Components(crawler)
        # Each step costs time, so a crawl has only those that it needs.
        plugins: list[Plugin] = [components]
        if any(hasattr(kind, "process_request") for kind in middleware_classes(crawler)):
            plugins.append(_RequestStep(components))
        if "callback_workers" in {*ours, *overrides}:
            plugins.append(_ItemStep(components))
        spider.plugins = plugins
        return spider

    def __getattr__(self, name: str) -> Any:
        if "_crawler" in vars(self) and is_label(self._crawler.spider, name):
            return self.parse
        return super().__getattr__(name)

    def configure_sessions(self, manager: SessionManager) -> None:
        manager.add(LOCAL_SESSION, LocalSession())

    async def on_start(self, resuming: bool = False) -> None:
        await self._components.start(self)

    def start_requests(self) -> AsyncIterator[Request]:
        return self._components.scraper.start_requests()

    def parse(self, response: Response) -> AsyncIterator[Any]:
        return self._components.scraper.scrape(response)

    async def on_close(self) -> None:
        self._is_closed = self._components.close_reason() is not None


class _Components(Plugin):
    """The project's extensions, middlewares and pipelines, from their opening to their closing."""

    name = "scrapy"

    downloader: Downloader
    scraper: Scraper

    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler
        self._core_stats = CoreStats(crawler.stats)
        self._shared_stats: SharedStats | None = None
        self._pause_reason = ""
        self._is_open = False

    async def start(self, owner: ScrapySpider) -> None:
        """Make and open them. `open` is too early, since commands that do not crawl call that."""
        crawler, spider = self._crawler, self._crawler.spider

        def close(reason: str) -> None:
            if crawler.stats.get_value(_REASON) is None:
                logger.info(f"The spider has raised CloseSpider: {reason}")
                crawler.stats.set_value(_REASON, str(reason or "cancelled"))
            owner.pause()

        if owner.settings.callback_workers > 1:
            self._shared_stats = SharedStats(crawler.stats)
        crawler.build_components(crawler.component_classes("EXTENSIONS"))
        crawler.settings.freeze()
        self.downloader = Downloader(crawler, owner)
        self.scraper = Scraper(crawler, owner, self.downloader, close)
        self._core_stats.spider_opened(spider)
        self._pause_reason = ""
        crawler.stats.open_spider()
        try:
            await self.scraper.pipelines.open_spider_async()
            for _, result in await crawler.signals.send(signals.spider_opened, spider=spider):
                if isinstance(result, CloseSpider | CrawlkitError):
                    raise result
        except CloseSpider as error:
            close(error.reason)
        self._is_open = True
        await crawler.signals.send(signals.engine_started)
        crawler.signals.warn_of_unsent()

    async def on_run_paused(self, pause: RunPause) -> None:
        self._pause_reason = _CLOSE_REASONS.get(pause.reason, pause.reason)

    def close_reason(self) -> str | None:
        """Return the reason of any CloseSpider. Call it only once the workers are idle."""
        if self._shared_stats:
            self._shared_stats.merge()
            self._shared_stats = None
        reason: str | None = self._crawler.stats.get_value(_REASON)
        return reason

    async def close(self) -> None:
        if not self._is_open:
            return
        self._is_open = False
        crawler, spider = self._crawler, self._crawler.spider
        crawler.signals.warn_of_unsent()  # A callback may have connected one.
        reason = self.close_reason() or self._pause_reason or "finished"
        try:
            await self.scraper.pipelines.close_spider_async()
        finally:
            self._core_stats.spider_closed(spider, reason)
            is_error = reason == "error"
            await crawler.signals.send(
                signals.spider_closed, spider=spider, reason=reason, error=is_error
            )
            crawler.stats.close_spider(reason=reason)
            await crawler.signals.send(signals.engine_stopped)


class _RequestStep(Plugin):
    name = "DOWNLOADER_MIDDLEWARES"

    def __init__(self, components: _Components) -> None:
        self._components = components

    async def on_request(self, request: Request) -> Request:
        return await self._components.downloader.before_fetch(request)


class _ItemStep(Plugin):
    """Gives the pipelines the items that come from worker processes."""

    name = "ITEM_PIPELINES"

    def __init__(self, components: _Components) -> None:
        self._components = components

    async def on_item(self, item: dict[str, Any]) -> Any:
        if PICKLED_ITEM not in item:
            return item
        page = None
        with suppress(CrawlkitError):  # An errback's item may have no page.
            page = self.current_response()
        return await self._components.scraper.process_pickled_item(item[PICKLED_ITEM], page)


def _make_crawler(
    kind: type[scrapy.Spider], arguments: Mapping[str, str], overrides: Mapping[str, str]
) -> Crawler:
    """Make the crawler and its spider, with the settings applied in Scrapy's order."""
    settings = get_project_settings()
    settings.setdict(dict(overrides), priority="cmdline")
    crawler = Crawler(kind, settings)
    crawler.spider = spider = kind.from_crawler(crawler, **arguments)
    crawler.first_domains = copy.copy(getattr(spider, "allowed_domains", None))
    crawler.addons.load_settings(crawler.settings)
    translation.apply_spider_attributes(spider, crawler.settings)
    built_ins = crawler.enabled_built_ins()
    crawler.effective_settings = translation.effective(crawler.settings, built_ins)
    if crawler.settings["JOBDIR"]:
        spider.state = {}  # Scrapy would also save it.
    if isinstance(spider, SitemapSpider):
        # Or it would wait for the robots_parsed signal, in place of asking for robots.txt.
        spider._obey_robotstxt = False
    return crawler


def _check(crawler: Crawler, own_classes: list[Any]) -> None:
    """Refuse what cannot work, and warn of what will have no effect or may not work."""
    translation.refuse_replaced_parts(crawler.settings)
    translation.exported_fields(crawler.settings)
    for kind in filter(inspect.isclass, own_classes):
        for module in _DOWNLOAD_BY_ENGINE.keys() & {base.__module__ for base in kind.__mro__}:
            raise UsageError(
                f"{kind.__name__} downloads through crawler.engine, which does not exist here."
                f" {_DOWNLOAD_BY_ENGINE[module]}"
            )
    if names := ", ".join(translation.ineffective_settings(crawler.settings)):
        logger.warning(f"These settings of Scrapy's have no effect under crawlkit: {names}.")
    for kind in _project_classes(own_classes):
        for name, member in vars(kind).items():
            code = getattr(getattr(member, "__func__", member), "__code__", None)
            if isinstance(code, CodeType) and {"crawler", "engine"} <= set(code.co_names):
                logger.warning(
                    f"{kind.__name__}.{name} will fail if it gets to crawler.engine, which does"
                    f" not exist here. {ENGINE_ADVICE}"
                )
    spider = crawler.spider
    if hasattr(spider, "start_requests") and type(spider).start is scrapy.Spider.start:
        logger.warning("Scrapy no longer calls start_requests(). Write it as `async def start`.")


def _may_use_asyncio(crawler: Crawler, own_classes: list[Any]) -> bool:
    """Whether the project's code may await anything.

    If not, it stays on the engine's thread. That is faster, and an SQLite connection that
    the spider's `__init__` opened works there.
    """
    # Scrapy's own code awaits asyncio around middlewares, or if the asyncio reactor is installed.
    has_middlewares = middleware_classes(crawler) or spider_middleware_classes(crawler)
    if has_middlewares or is_asyncio_available():
        return True
    modules = map(inspect.getmodule, _project_classes(own_classes))
    files = filter(None, {getattr(module, "__file__", None) for module in modules})
    return any(_AWAITS.search(Path(file).read_bytes()) for file in files)


def _project_classes(classes: list[Any]) -> list[type]:
    """Return these classes and their bases, without Scrapy's and Python's own."""
    bases = dict.fromkeys(base for kind in classes for base in getattr(kind, "__mro__", ()))
    foreign = {"scrapy", *sys.stdlib_module_names}
    return [base for base in bases if base.__module__.partition(".")[0] not in foreign]
