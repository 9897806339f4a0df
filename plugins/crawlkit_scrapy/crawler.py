"""What the project's code sees as `crawler`, and its logging. There is no engine or reactor."""

import logging
import os
import pickle
import tempfile
import traceback
from collections.abc import Callable
from functools import partial
from itertools import chain
from typing import Any, NoReturn

import scrapy
import scrapy.crawler
from pydispatch import dispatcher  # type: ignore[import-untyped]
from scrapy import signals
from scrapy.downloadermiddlewares.cookies import CookiesMiddleware
from scrapy.exceptions import NotConfigured
from scrapy.settings import Settings
from scrapy.signalmanager import SignalManager
from scrapy.statscollectors import StatsCollector
from scrapy.utils.misc import build_from_crawler, load_object
from structlog.typing import FilteringBoundLogger

from crawlkit import CrawlkitError
from crawlkit.extend import UsageError
from crawlkit_scrapy.settings import path_of

logger = logging.getLogger(__name__)

ENGINE_ADVICE = (
    "Yield requests from a callback in place of crawl() and download(), and raise CloseSpider in"
    " place of close_spider()."
)

COMPONENT_SETTINGS = (
    "DOWNLOADER_MIDDLEWARES",
    "EXTENSIONS",
    "ITEM_PIPELINES",
    "SPIDER_MIDDLEWARES",
)
_SENT_SIGNALS = {
    "engine_started",
    "engine_stopped",
    "item_dropped",
    "item_error",
    "item_scraped",
    "response_received",
    "spider_closed",
    "spider_error",
    "spider_opened",
}
_NEVER_SENT = {
    signal: name
    for name, signal in vars(signals).items()
    if type(signal) is object and name not in _SENT_SIGNALS
}
# The reactor's methods that would wait for ever for it to run.
_REACTOR_METHODS = (
    "callFromThread",
    "callInThread",
    "callLater",
    "callWhenRunning",
    "connectTCP",
    "getThreadPool",
    "listenTCP",
    "run",
    "spawnProcess",
)
# Scrapy's components whose work crawlkit or this plugin does, even if a project lists them itself.
_REPLACED_COMPONENTS = (
    "scrapy.downloadermiddlewares.",
    "scrapy.extensions.",
    "scrapy.spidermiddlewares.",
)


class Signals(SignalManager):
    """Asks PyDispatcher who listens, since older projects connect to it directly."""

    def __init__(self, sender: object) -> None:
        super().__init__(sender)
        self._unchecked = dict(_NEVER_SENT)

    def receivers(self, signal: object) -> list[Any]:
        return list(dispatcher.liveReceivers(dispatcher.getAllReceivers(self.sender, signal)))

    def warn_of_unsent(self) -> None:
        """Warn once of each signal that the project listens for, and that is never sent."""
        for signal, name in list(self._unchecked.items()):
            for receiver in self.receivers(signal):
                if not getattr(receiver, "__module__", "").startswith("scrapy."):
                    listener = getattr(receiver, "__qualname__", receiver)
                    logger.warning(f"{listener} is never called: crawlkit sends no {name} signal.")
                    self._unchecked.pop(signal, None)

    async def send(self, signal: object, **arguments: object) -> list[tuple[Any, Any]]:
        """Return each receiver with what it returned or raised."""
        if not self.receivers(signal):
            return []
        return await self.send_catch_log_async(signal, **arguments)


class _NoEngine:
    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("__"):
            raise AttributeError(name)
        raise CrawlkitError(f"crawler.engine.{name} does not exist here. {ENGINE_ADVICE}")


class Crawler(scrapy.crawler.Crawler):
    """Scrapy's own, which is never started."""

    signals: Signals
    spider: scrapy.Spider
    effective_settings: Settings  # For the work of Scrapy's components that is done here.
    first_domains: object  # The spider's `allowed_domains` as it was made, which is our setting.

    def __init__(self, spider_class: type[scrapy.Spider], settings: Settings) -> None:
        super().__init__(spider_class, settings)
        self.signals = Signals(self)
        self.engine = _NoEngine()  # type: ignore[assignment]
        self.stats = load_object(self.settings["STATS_CLASS"])(self)
        self.logformatter = self._build("LOG_FORMATTER")
        self.request_fingerprinter = self._build("REQUEST_FINGERPRINTER_CLASS")
        self._components: list[Any] = []

    def component_paths(self, setting: str) -> list[Any]:
        """Return what a setting such as ITEM_PIPELINES enables, in order."""
        priorities = self.settings.get_component_priority_dict_with_base(setting)
        enabled = [path for path in priorities if priorities[path] is not None]
        return sorted(enabled, key=priorities.__getitem__)

    def component_classes(self, setting: str, also: tuple[str, ...] = ()) -> list[Any]:
        """Return those that are to run: the project's, and Scrapy's with a name in `also`."""
        return [
            load_object(path)
            for path in self.component_paths(setting)
            if not path_of(path).startswith(_REPLACED_COMPONENTS) or path_of(path).endswith(also)
        ]

    def enabled_built_ins(self) -> set[str]:
        """Return the class names of Scrapy's own components that the project has left on."""
        paths = map(path_of, chain.from_iterable(map(self.component_paths, COMPONENT_SETTINGS)))
        names = {path.rpartition(".")[2] for path in paths if path.startswith("scrapy.")}
        # A subclass would miss the cookies that redirects set, so our jar stays in its place.
        own = self.component_classes("DOWNLOADER_MIDDLEWARES")
        if any(CookiesMiddleware in getattr(kind, "__mro__", ()) for kind in own):
            names.add(CookiesMiddleware.__name__)
        return names

    def build_components(self, classes: list[Any]) -> tuple[Any, ...]:
        """Make an instance of each, but for those that raise NotConfigured."""
        components = []
        for kind in classes:
            try:
                components.append(build_from_crawler(kind, self))
            except NotConfigured as error:
                if error.args:
                    logger.warning(f"{path_of(kind)} is turned off: {error}")
        self._components += components
        return tuple(components)

    def _find_component(self, kind: Any) -> Any:
        return next((each for each in self._components if isinstance(each, kind)), None)

    # Scrapy's versions look in the engine.
    get_downloader_middleware = get_extension = _find_component  # type: ignore[assignment]
    get_item_pipeline = get_spider_middleware = _find_component  # type: ignore[assignment]

    def _build(self, setting: str) -> Any:
        return build_from_crawler(load_object(self.settings[setting]), self)


def disable_reactor() -> None:
    """Make the reactor refuse work. It never runs, so whoever waited for it would hang."""
    from twisted.internet import reactor

    for name in _REACTOR_METHODS:
        setattr(reactor, name, _refuse_reactor)


def refuse_own_crawls() -> None:
    """Keep a script that starts Scrapy when it is imported from crawling with Scrapy's engine."""

    def refuse(*arguments: object, **options: object) -> NoReturn:
        raise UsageError(
            "The spider's code starts a crawl of its own. Put the lines with CrawlerProcess under"
            ' `if __name__ == "__main__":`, and its settings in custom_settings.'
        )

    for kind in (scrapy.crawler.CrawlerProcess, scrapy.crawler.AsyncCrawlerProcess):
        kind.__init__ = refuse  # type: ignore[method-assign]


def _refuse_reactor(*arguments: object, **options: object) -> NoReturn:
    frames = (frame for frame, _ in traceback.walk_stack(None))
    caller = next(
        frame.f_code.co_qualname
        for frame in frames
        if not frame.f_globals["__name__"].startswith(("twisted.", "scrapy.", __name__))
    )
    raise CrawlkitError(
        f"{caller} needs Twisted's reactor, which does not run under crawlkit. Write it with"
        " async def and asyncio, as in asyncio.sleep() or asyncio.to_thread()."
    )


class LogForwarder(logging.Handler):
    """Passes what the project logs with `logging` on to the crawl's log, which masks secrets."""

    def __init__(self, current_log: Callable[[], FilteringBoundLogger]) -> None:
        super().__init__()
        self._current_log = current_log
        self.stats: StatsCollector | None = None

    def install(self) -> None:
        is_verbose = self._current_log().is_enabled_for(logging.DEBUG)
        # A command may load its spider twice: to find the job, and then to run it.
        others = [each for each in logging.root.handlers if not isinstance(each, LogForwarder)]
        logging.root.handlers = [*others, self]
        logging.root.setLevel(logging.DEBUG if is_verbose else logging.INFO)
        logging.captureWarnings(True)
        # Below this level they describe Scrapy's engine, or repeat our own messages.
        for name in ("asyncio", "httpx", "scrapy"):
            logging.getLogger(name).setLevel(logging.WARNING)

    def obey(self, settings: Settings) -> None:
        """Leave out what the project's settings do. Our own warnings always show."""
        name = settings["LOG_LEVEL"] if settings.getbool("LOG_ENABLED") else "CRITICAL"
        threshold = logging.getLevelNamesMapping().get(name) or int(name)
        self.addFilter(lambda r: r.levelno >= threshold or r.name.startswith("crawlkit"))

    def emit(self, record: logging.LogRecord) -> None:
        if self.stats is not None:
            self.stats.inc_value(f"log_count/{record.levelname}")
        try:
            message = record.getMessage().strip()
        except (TypeError, ValueError):  # Its arguments do not fit, which `logging` never raises.
            message = f"{record.msg} {record.args}"
        level = min(max(record.levelno // 10 * 10, logging.DEBUG), logging.CRITICAL)
        self._current_log().log(level, message, exc_info=record.exc_info and record.exc_info[1])


class SharedStats:
    """Brings what `callback_workers` do to their copies of the stats back to the crawling process.

    Workers append their calls to a file, which they inherit when they are forked.
    """

    def __init__(self, stats: StatsCollector) -> None:
        self._stats = stats
        self._pid = os.getpid()
        self._file = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115
        for name in ("inc_value", "max_value", "min_value", "set_value"):
            setattr(stats, name, partial(self._call, name, getattr(stats, name)))

    def _call(self, name: str, method: Callable[..., None], *values: Any, **options: Any) -> None:
        options.pop("spider", None)
        method(*values, **options)
        if os.getpid() != self._pid:
            self._file.write(pickle.dumps((name, values, options)))

    def merge(self) -> None:
        """Repeat the workers' calls here, once they have no more to make."""
        with self._file, open(self._file.fileno(), "rb", closefd=False) as calls:
            calls.seek(0)
            while calls.peek(1):
                name, values, options = pickle.load(calls)
                getattr(self._stats, name)(*values, **options)
