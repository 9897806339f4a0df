"""The crawler you can kill.

Names are imported when first used, so that `crawlkit --help` need not load a crawler.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from crawlkit.version import VERSION as __version__

if TYPE_CHECKING:
    from crawlkit.html.prices import Price, parse_price
    from crawlkit.html.selectors import Selector, SelectorList
    from crawlkit.launch.result import CrawlResult
    from crawlkit.launch.spider import Spider
    from crawlkit.model.errors import CrawlkitError, Drop, FetchError
    from crawlkit.model.events import (
        Event,
        ItemEmitted,
        ItemRemoved,
        ItemRetracted,
        ItemUnchanged,
        LinkDropped,
        PageDone,
        PageMissing,
        RequestDropped,
        RequestFailed,
        RequestIssued,
        RunAccepted,
        RunJudged,
        RunStarted,
    )
    from crawlkit.spider.aliases import Aliases, canonical_url, robots_rules
    from crawlkit.spider.context import Context
    from crawlkit.spider.definition import RequestFailure
    from crawlkit.spider.plugin import Plugin, RunPause, SessionManager
    from crawlkit.spider.request import Request
    from crawlkit.spider.response import Response
    from crawlkit.spider.start_requests import IdWalk
    from crawlkit.spider.stats import Stats

__all__ = [
    "Aliases",
    "Context",
    "CrawlResult",
    "CrawlkitError",
    "Drop",
    "Event",
    "FetchError",
    "IdWalk",
    "ItemEmitted",
    "ItemRemoved",
    "ItemRetracted",
    "ItemUnchanged",
    "LinkDropped",
    "PageDone",
    "PageMissing",
    "Plugin",
    "Price",
    "Request",
    "RequestDropped",
    "RequestFailed",
    "RequestFailure",
    "RequestIssued",
    "Response",
    "RunAccepted",
    "RunJudged",
    "RunPause",
    "RunStarted",
    "Selector",
    "SelectorList",
    "SessionManager",
    "Spider",
    "Stats",
    "__version__",
    "canonical_url",
    "parse_price",
    "robots_rules",
]

# The module that defines each name.
_MODULES = {
    "Price": "html.prices",
    "parse_price": "html.prices",
    "Selector": "html.selectors",
    "SelectorList": "html.selectors",
    "CrawlResult": "launch.result",
    "Spider": "launch.spider",
    "CrawlkitError": "model.errors",
    "Drop": "model.errors",
    "FetchError": "model.errors",
    "Event": "model.events",
    "ItemEmitted": "model.events",
    "ItemRemoved": "model.events",
    "ItemRetracted": "model.events",
    "LinkDropped": "model.events",
    "PageDone": "model.events",
    "PageMissing": "model.events",
    "RequestDropped": "model.events",
    "RequestFailed": "model.events",
    "RequestIssued": "model.events",
    "RunAccepted": "model.events",
    "RunJudged": "model.events",
    "ItemUnchanged": "model.events",
    "RunStarted": "model.events",
    "Aliases": "spider.aliases",
    "canonical_url": "spider.aliases",
    "robots_rules": "spider.aliases",
    "Context": "spider.context",
    "IdWalk": "spider.start_requests",
    "RequestFailure": "spider.definition",
    "Plugin": "spider.plugin",
    "RunPause": "spider.plugin",
    "Request": "spider.request",
    "Response": "spider.response",
    "SessionManager": "spider.plugin",
    "Stats": "spider.stats",
}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module 'crawlkit' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"crawlkit.{_MODULES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
