"""Runs a task that fetches pages by a crawl's own rules, in a job that is thrown away."""

from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TypeVar

import attrs

from crawlkit.launch.config import RunConfig
from crawlkit.launch.launcher import launch
from crawlkit.model.errors import CrawlkitError, FetchError
from crawlkit.spider.definition import SpiderDefinition
from crawlkit.spider.request import Request
from crawlkit.spider.response import Response
from crawlkit.store.memory import MemoryJob, MemoryStore

T = TypeVar("T")


async def run_with_fetch(task: Callable[[], Awaitable[T]], config: RunConfig, job: MemoryJob) -> T:
    """Call `task` in a crawl, so that it can use the spider's `fetch`. `job` has the cookies."""
    results: list[T] = []
    refusals: list[CrawlkitError] = []

    async def run_task() -> AsyncIterator[Request]:
        """Stands in for the start requests, which run after `on_start` and the login."""
        try:
            results.append(await task())
        except CrawlkitError as error:
            refusals.append(error)
        return
        yield

    settings = attrs.evolve(
        config.settings or config.spider.settings,
        incremental=False,
        keep_pages=False,
        max_age=None,
        callback_workers=1,
    )
    config = attrs.evolve(config, settings=settings, starts=run_task, side_effects=False)
    summary = await launch(config, MemoryStore(job))
    if error := summary.error or next(iter(refusals), None):
        raise error
    if not results:
        raise CrawlkitError("It was stopped before it had fetched its pages.")
    return results[0]


async def fetch_page(spider: SpiderDefinition, request: Request) -> Response | str:
    """The page that a callback would get, or else the reason why there is none."""
    try:
        response = await spider.fetch(request)
    except FetchError as error:
        return str(error).removesuffix(f" for {request.url}").removeprefix(f"{request.url} ")
    is_handled = response.status < 300 or response.status in spider.settings.handle_statuses
    return response if is_handled else f"HTTP {response.status}"
