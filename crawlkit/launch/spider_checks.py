"""Refuses a spider that cannot run, before any job is opened."""

import inspect
from collections.abc import Sequence

from crawlkit.model.errors import CrawlkitError, UsageError
from crawlkit.spider.definition import SpiderDefinition
from crawlkit.spider.plugin import Plugin, defines
from crawlkit.spider.request import Request

_ASYNC_HOOKS = (
    "on_start",
    "on_close",
    "on_error",
    "on_scraped_item",
    "on_sitemap_entry",
    "is_blocked",
    "retry_blocked_request",
)
_ASYNC_STEPS = ("open", "close", "on_request", "on_response", "on_item", "on_run_paused", "run")


def check_spider(spider: SpiderDefinition) -> None:
    """Refuse hooks and plugins that are written wrongly."""
    _check_async(spider, _ASYNC_HOOKS)
    if inspect.isasyncgenfunction(getattr(spider, "start", None)):
        raise CrawlkitError("start() is what runs a spider. Name yours start_requests().")
    if not isinstance(spider.plugins, list | tuple):
        raise UsageError("plugins must be a list, such as plugins = [MyPlugin()].")
    for plugin in spider.plugins:
        if not isinstance(plugin, Plugin):
            hint = f" Write {plugin.__name__}()." if isinstance(plugin, type) else ""
            raise UsageError(f"plugins must hold instances of Plugin, not {plugin!r}.{hint}")
        _check_async(plugin, _ASYNC_STEPS)


def check_start(spider: SpiderDefinition, *, from_a_list: bool = False) -> None:
    """Refuse a spider that has no start requests, or no callback for them."""
    kind = type(spider).__name__
    if not from_a_list:
        for name in ("start_urls", "sitemap_urls"):
            if isinstance(getattr(spider, name), str):
                raise CrawlkitError(
                    f'{name} must be a list. In {kind}, write {name} = ["https://..."].'
                )
        if _names_own_callbacks(spider):
            return
        if not (spider.start_urls or spider.sitemap_urls):
            raise CrawlkitError(
                f"{kind} has nowhere to start."
                " Give it start_urls, sitemap_urls or start_requests(), or run it with --urls."
            )
    if not defines(spider, SpiderDefinition, "parse"):
        raise CrawlkitError(f"{kind} needs `def parse(self, response)` for its start URLs.")


def _names_own_callbacks(spider: SpiderDefinition) -> bool:
    """Whether the spider makes its start requests itself, and so may have no `parse`."""
    urls = spider.start_urls
    if defines(spider, SpiderDefinition, "start_requests"):
        return True
    if urls:
        return isinstance(urls, Sequence) and isinstance(urls[0], Request)
    return bool(spider.sitemap_urls) and defines(spider, SpiderDefinition, "on_sitemap_entry")


def _check_async(owner: object, names: Sequence[str]) -> None:
    for name in names:
        method = getattr(owner, name)
        if not any(map(inspect.iscoroutinefunction, (method, inspect.unwrap(method)))):
            raise CrawlkitError(
                f"{type(owner).__name__}.{name}() must be written `async def`, with no yield."
            )
