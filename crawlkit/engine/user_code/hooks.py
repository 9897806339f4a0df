"""Calls the spider's hooks and its plugins' steps. Those that nobody defines cost nothing."""

import inspect
from collections.abc import Awaitable, Callable, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

from crawlkit.engine.user_code.monitor import CallbackMonitor
from crawlkit.model.errors import Drop, FetchFailed, SpiderError
from crawlkit.model.request import NO_CALLBACK, RequestSpec, fingerprint
from crawlkit.model.values import fields_of, is_record
from crawlkit.rules.fetching.scope import UNFETCHABLE
from crawlkit.spider.definition import SpiderDefinition
from crawlkit.spider.plugin import Plugin, RunPause, defines, item_source
from crawlkit.spider.request import Request, key_of, request_of, spec_of
from crawlkit.spider.response import Response
from crawlkit.spider.tracebacks import LoopShutDown, is_interruption, wrap_user_error

# `retry_blocked_request` may log in with `self.fetch`, which the same ban would send back to it.
_replacing: ContextVar[bool] = ContextVar("replacing", default=False)


class _Step(NamedTuple):
    """A function of the user's, and the method of `UserLoop` that runs it on the right loop."""

    name: str
    function: Callable[..., Awaitable[Any]]
    run: Callable[..., Awaitable[Any]]


class Hooks:
    """The engine's one way to the user's code, other than callbacks and plugins' actors."""

    def __init__(
        self,
        spider: SpiderDefinition,
        plugins: Sequence[Plugin],
        *,
        monitor: CallbackMonitor,
        test_blocking: bool = True,
    ) -> None:
        self.loop = monitor.watchdog.loop
        self.monitor = monitor
        self.logins = 0  # How often `authenticate` has run in this process.
        self._spider = spider
        self._request_steps = self._steps_of(plugins, "on_request")
        self._response_steps = self._steps_of(plugins, "on_response")
        self._item_steps = self._steps_of(plugins, "on_item")
        if defines(spider, SpiderDefinition, "on_scraped_item"):
            self._item_steps.insert(
                0, _Step("on_scraped_item", self._on_scraped_item, self.loop.call)
            )
        self.has_response_steps = bool(self._response_steps)
        self.has_item_steps = bool(self._item_steps)
        self._tests_blocking = test_blocking and defines(spider, SpiderDefinition, "is_blocked")
        self._replaces_blocked = defines(spider, SpiderDefinition, "retry_blocked_request")

    def request(self, spec: RequestSpec, queued: int = 0) -> Request:
        """A stored request as the spider sees it. `queued` is its id in the queue."""
        return request_of(spec, fingerprint(spec), self._spider, queued)

    # These raise what the user's code raises, for the caller to report.

    async def on_start(self, resuming: bool) -> None:
        await self.loop.call(self._spider.on_start, resuming)

    async def authenticate(self) -> None:
        try:
            await self.loop.call(self._spider.authenticate)
        finally:
            self.logins += 1

    async def on_close(self) -> None:
        await self.loop.call(self._spider.on_close)

    async def on_error(self, spec: RequestSpec, error: BaseException) -> None:
        await self.loop.call(self._spider.on_error, self.request(spec), error)

    async def open_plugin(self, plugin: Plugin) -> None:
        await self._runner_for(plugin)(plugin.open, self._spider)

    async def close_plugin(self, plugin: Plugin) -> None:
        await self._runner_for(plugin)(plugin.close)

    async def on_run_paused(self, plugin: Plugin, pause: RunPause) -> None:
        await self._runner_for(plugin)(plugin.on_run_paused, pause)

    # These concern one request. They raise Drop, FetchFailed, or a SpiderError that names the step.

    async def on_request(self, spec: RequestSpec) -> RequestSpec:
        if not self._request_steps:
            return spec
        request = self.request(spec)
        for step in self._request_steps:
            request = await _call(step, request)
            _check_result(step, request, isinstance(request, Request))
        return _fetchable_spec(request)

    async def on_response(self, response: Response) -> Response:
        for step in self._response_steps:
            response = await _call(step, response)
            _check_result(step, response, isinstance(response, Response))
        return response

    async def on_item(self, item: dict[str, Any], source: Response | None) -> dict[str, Any]:
        """Pass an item through each step. `source` is None if an errback had no response."""
        token = item_source.set(source)
        try:
            for step in self._item_steps:
                result = await _call(step, item)
                _check_result(step, result, is_record(result))
                item = fields_of(result)
        finally:
            item_source.reset(token)
        return item

    async def is_blocked(self, response: Response) -> bool:
        if not self._tests_blocking:
            return False
        # The spider's test is of its own pages, and would take a saved file for a blank one.
        if spec_of(response.request).callback == NO_CALLBACK:
            return False
        return await self._ask("is_blocked", response)

    async def is_logged_out(self, response: Response) -> bool:
        has_own_test = callable(self._spider.is_logged_out) and defines(
            self._spider, SpiderDefinition, "is_logged_out"
        )
        if not has_own_test:
            return await SpiderDefinition.is_logged_out(self._spider, response)
        return await self._ask("is_logged_out", response)

    async def replacement_request(self, response: Response) -> RequestSpec | None:
        """What the spider would send in place of a blocked request, if that differs."""
        if not self._replaces_blocked or _replacing.get():
            return None
        step = _Step("retry_blocked_request", self._spider.retry_blocked_request, self.loop.call)
        token = _replacing.set(True)
        try:
            request = await _call(step, response.request, response)
        except FetchFailed:
            return None
        finally:
            _replacing.reset(token)
        _check_result(step, request, isinstance(request, Request))
        return None if request == response.request else _fetchable_spec(request)

    async def _ask(self, hook: str, response: Response) -> bool:
        """Call a test of a page. It parses the page as a callback does, so it is watched too."""

        async def test() -> bool:
            answer = getattr(self._spider, hook)(response)
            return bool(await answer if inspect.isawaitable(answer) else answer)

        is_true: bool = await _call(_Step(hook, test, self.monitor.run_test))
        return is_true

    async def _on_scraped_item(self, item: dict[str, Any]) -> Any:
        kept = await self._spider.on_scraped_item(item)
        if kept is None:
            raise Drop("on_scraped_item")
        return kept

    def _steps_of(self, plugins: Sequence[Plugin], method: str) -> list[_Step]:
        return [
            _Step(f"{plugin.name}.{method}", getattr(plugin, method), self._runner_for(plugin))
            for plugin in plugins
            if defines(plugin, Plugin, method)
        ]

    def _runner_for(self, plugin: Plugin) -> Callable[..., Awaitable[Any]]:
        return self.loop.call_in_trio if plugin.steps_use_trio else self.loop.call


async def _call(step: _Step, *arguments: object) -> Any:
    try:
        return await step.run(step.function, *arguments)
    except (Drop, FetchFailed):  # The second may be an outage, which the caller waits out.
        raise
    except BaseException as error:
        if is_interruption(error) or isinstance(error, LoopShutDown):
            raise
        raise wrap_user_error(step.name, error) from error


def _check_result(step: _Step, result: object, is_right_kind: bool) -> None:
    if not is_right_kind:
        raise SpiderError(
            f"{step.name} returned {type(result).__name__}."
            " It must return what it was given, changed or not, or raise Drop."
        )


def _fetchable_spec(request: Request) -> RequestSpec:
    if not key_of(request):
        raise Drop(UNFETCHABLE, request.url)
    return spec_of(request)
