"""Takes a page through the response steps, its callback and the item steps.

Only the callback moves to a worker process. A plugin is one object, so its steps stay here.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

import trio

from crawlkit.engine.backlog import Backlog
from crawlkit.engine.user_code.collector import CallbackInput, CallbackResult, collect
from crawlkit.engine.user_code.hooks import Hooks
from crawlkit.engine.user_code.watched_call import PageId
from crawlkit.model.errors import Drop
from crawlkit.model.request import NO_CALLBACK
from crawlkit.model.settings import Settings
from crawlkit.model.values import unpack
from crawlkit.rules.items.prepare import prepare_item
from crawlkit.spider.definition import SpiderDefinition
from crawlkit.spider.request import spec_of
from crawlkit.spider.response import Response

if TYPE_CHECKING:
    from crawlkit.engine.workers.pool import WorkerPool


class CallbackRunner:
    """Runs callbacks here, or in the pool if there is one."""

    def __init__(
        self,
        spider: SpiderDefinition,
        hooks: Hooks,
        settings: Settings,
        pool: "WorkerPool | None" = None,
    ) -> None:
        self._spider = spider
        self._hooks = hooks
        self._monitor = hooks.monitor
        self._settings = settings
        self._pool = pool

    async def run(self, page: PageId, given: CallbackInput) -> CallbackResult:
        """Return all that the page gives. Raises what the user's code raises."""
        if self._pool is None or _has_no_callback(given):
            return await self._monitor.run(page, self._run_here, given)

        changed = given
        if self._hooks.has_response_steps:
            changed = await self._monitor.run(page, self._apply_response_steps, given)
        result = await self._pool.run(page, changed)
        if result.raw_items:
            await self._monitor.run(page, self._apply_item_steps, result, given)
        return result

    async def _run_here(self, given: CallbackInput) -> CallbackResult:
        changed = given
        if self._hooks.has_response_steps:
            changed = await self._apply_response_steps(given)
        if _has_no_callback(given):
            return CallbackResult()
        result = await collect(self._spider, changed, self._settings, self._hooks.has_item_steps)
        if result.raw_items:
            await self._apply_item_steps(result, given)
        return result

    async def _apply_response_steps(self, given: CallbackInput) -> CallbackInput:
        return await self._hooks.on_response(given) if isinstance(given, Response) else given

    async def _apply_item_steps(self, result: CallbackResult, given: CallbackInput) -> None:
        """Move each of the result's raw items to its `items`, or count it as dropped."""
        source = given if isinstance(given, Response) else given.response
        raw_items, result.raw_items = result.raw_items, []
        for raw in raw_items:
            item = unpack(raw) if isinstance(raw, bytes) else raw
            try:
                item = await self._hooks.on_item(item, source)
            except Drop as drop:
                result.dropped_items.append(drop.reason)
            else:
                result.items.append(prepare_item(item, None, self._settings))


def _has_no_callback(given: CallbackInput) -> bool:
    """Whether it is a download, for which its session has done all the work."""
    return isinstance(given, Response) and spec_of(given.request).callback == NO_CALLBACK


@asynccontextmanager
async def open_runner(
    spider: SpiderDefinition, hooks: Hooks, settings: Settings, backlog: Backlog
) -> AsyncIterator[CallbackRunner]:
    """A runner, with any worker processes that it needs."""
    if settings.callback_workers == 1:
        yield CallbackRunner(spider, hooks, settings)
        return

    from crawlkit.engine.workers.pool import WorkerPool

    async with trio.open_nursery() as nursery:
        pool = WorkerPool(spider, hooks, settings, backlog, nursery)
        yield CallbackRunner(spider, hooks, settings, pool)
        nursery.cancel_scope.cancel()
