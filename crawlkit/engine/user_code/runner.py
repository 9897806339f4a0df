"""Takes a page through the response steps, its callback and the item steps.

Only the callback moves to a worker process. A plugin is one object, so its steps stay here.
"""

from collections.abc import Awaitable, Callable

from msgspec.structs import replace

from crawlkit.engine.user_code.calls import PageId, current_call
from crawlkit.engine.user_code.collector import CallbackInput, collect
from crawlkit.engine.user_code.hooks import Hooks
from crawlkit.model.errors import Drop
from crawlkit.model.request import NO_CALLBACK
from crawlkit.model.results import CallbackResult
from crawlkit.model.settings import Settings
from crawlkit.model.values import unpack
from crawlkit.rules.items.prepare import prepare_item
from crawlkit.spider.definition import SpiderDefinition
from crawlkit.spider.request import spec_of
from crawlkit.spider.response import Response

# Runs a page's callback in a worker process, and raises what it raises.
RunInWorker = Callable[[PageId, CallbackInput], Awaitable[CallbackResult]]


class CallbackRunner:
    """Runs callbacks here, or in workers if there are any."""

    def __init__(
        self,
        spider: SpiderDefinition,
        hooks: Hooks,
        settings: Settings,
        in_worker: RunInWorker | None = None,
    ) -> None:
        self._spider = spider
        self._hooks = hooks
        self._monitor = hooks.monitor
        self._settings = settings
        self._in_worker = in_worker

    async def run(self, page: PageId, given: CallbackInput) -> CallbackResult:
        """Return all that the page gives. Raises what the user's code raises."""
        if self._in_worker is None or _has_no_callback(given):
            return await self._monitor.run(page, self._run_here, given)

        changed = given
        if self._hooks.has_response_steps:
            changed = await self._monitor.run(page, self._apply_response_steps, given)
        result = await self._in_worker(page, changed)
        if result.raw_items:
            return await self._monitor.run(page, self._apply_item_steps, result, given)
        return result

    async def _run_here(self, given: CallbackInput) -> CallbackResult:
        changed = given
        if self._hooks.has_response_steps:
            changed = await self._apply_response_steps(given)
        if _has_no_callback(given):
            return CallbackResult()
        result = await self._collect(changed)
        if result.raw_items:
            return await self._apply_item_steps(result, given)
        return result

    async def _collect(self, given: CallbackInput) -> CallbackResult:
        """Run the callback alone, and time it: workers would leave plugins' steps here."""
        call = current_call.get()
        assert call is not None
        before = call.busy_seconds()
        result = await collect(self._spider, given, self._settings, self._hooks.has_item_steps)
        results = len(result.links) + len(result.items) + len(result.raw_items)
        self._monitor.advice.note_callback(call.busy_seconds() - before, results)
        return result

    async def _apply_response_steps(self, given: CallbackInput) -> CallbackInput:
        return await self._hooks.on_response(given) if isinstance(given, Response) else given

    async def _apply_item_steps(
        self, result: CallbackResult, given: CallbackInput
    ) -> CallbackResult:
        """Return the result with each raw item among its `items`, or counted as dropped."""
        source = given if isinstance(given, Response) else given.response
        items, dropped = [], list(result.dropped_items)
        for raw in result.raw_items:
            item = unpack(raw) if isinstance(raw, bytes) else raw
            try:
                item = await self._hooks.on_item(item, source)
            except Drop as drop:
                dropped.append(drop.reason)
            else:
                items.append(prepare_item(item, None, self._settings))
        return replace(result, items=items, raw_items=(), dropped_items=dropped)


def _has_no_callback(given: CallbackInput) -> bool:
    """Whether it is a download, for which its session has done all the work."""
    return isinstance(given, Response) and spec_of(given.request).callback == NO_CALLBACK
