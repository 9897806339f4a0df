"""The crawler you can kill.

Names are imported when first used, so that `crawlkit --help` need not load a crawler.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from crawlkit.version import VERSION as __version__

if TYPE_CHECKING:
    from crawlkit.launch.result import CrawlResult
    from crawlkit.launch.spider import Spider
    from crawlkit.model.errors import CrawlkitError, Drop, FetchError
    from crawlkit.model.events import (
        Event,
        ItemEmitted,
        ItemRetracted,
        LinkDropped,
        PageDone,
        PageMissing,
        RequestDropped,
        RequestFailed,
        RequestIssued,
        RunStarted,
    )
    from crawlkit.spider.context import Context
    from crawlkit.spider.idwalk import IdWalk
    from crawlkit.spider.plugin import Plugin
    from crawlkit.spider.request import Request
    from crawlkit.spider.response import Response
    from crawlkit.spider.sessions import SessionManager
    from crawlkit.spider.stats import Stats

__all__ = [
    "Context",
    "CrawlResult",
    "CrawlkitError",
    "Drop",
    "Event",
    "FetchError",
    "IdWalk",
    "ItemEmitted",
    "ItemRetracted",
    "LinkDropped",
    "PageDone",
    "PageMissing",
    "Plugin",
    "Request",
    "RequestDropped",
    "RequestFailed",
    "RequestIssued",
    "Response",
    "RunStarted",
    "SessionManager",
    "Spider",
    "Stats",
    "__version__",
]

_HOMES = (
    "model.errors",
    "model.events",
    "spider.request",
    "spider.response",
    "spider.idwalk",
    "spider.sessions",
    "spider.stats",
    "spider.context",
    "spider.plugin",
    "launch.result",
    "launch.spider",
)


def __getattr__(name: str) -> object:
    for home in _HOMES if name in __all__ else ():
        if value := getattr(import_module(f"crawlkit.{home}"), name, None):
            globals()[name] = value
            return value
    raise AttributeError(f"module 'crawlkit' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
