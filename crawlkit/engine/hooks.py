"""The spider's hooks and its plugins' steps, in order. Those that nobody defines cost nothing."""

from collections.abc import Awaitable, Callable, Sequence
from contextvars import ContextVar
from typing import Any, TypeVar

from crawlkit.model.errors import Drop, FetchFailed, SpiderError
from crawlkit.model.request import NO_CALLBACK, RequestSpec, fingerprint
from crawlkit.model.values import fields_of, is_record
from crawlkit.rules.scope import UNFETCHABLE
from crawlkit.spider.definition import SpiderDefinition
from crawlkit.spider.plugin import Plugin, defines, item_source
from crawlkit.spider.request import Request, request_of
from crawlkit.spider.response import Response
from crawlkit.spider.tracebacks import wrap_user_error

T = TypeVar("T")
Step = tuple[str, Callable[[Any], Awaitable[Any]]]
# The hook may log in with `self.fetch`, which the same ban would send back to the hook.
_replacing: ContextVar[bool] = ContextVar("replacing", default=False)


class Hooks:
    def __init__(
        self, spider: SpiderDefinition, plugins: Sequence[Plugin], *, test_blocking: bool = True
    ) -> None:
        def steps(method: str) -> list[Step]:
            defining = (plugin for plugin in plugins if defines(plugin, Plugin, method))
            return [(f"{plugin.name}.{method}", getattr(plugin, method)) for plugin in defining]

        self._spider = spider
        self.for_requests = steps("on_request")
        self.for_responses = steps("on_response")
        self.for_items = steps("on_item")
        if defines(spider, SpiderDefinition, "on_scraped_item"):
            self.for_items.insert(0, ("on_scraped_item", self._scraped))
        self._tests_blocking = test_blocking and defines(spider, SpiderDefinition, "is_blocked")
        self._replaces_blocked = defines(spider, SpiderDefinition, "retry_blocked_request")

    def request(self, spec: RequestSpec, queued: int = 0) -> Request:
        return request_of(spec, fingerprint(spec), self._spider, queued)

    async def on_request(self, spec: RequestSpec) -> RequestSpec:
        if not self.for_requests:
            return spec
        return _spec_of(await _through(self.for_requests, self.request(spec), _is_request))

    async def on_response(self, response: Response) -> Response:
        return await _through(self.for_responses, response, lambda r: isinstance(r, Response))

    async def on_item(self, item: dict[str, Any], source: Response) -> dict[str, Any]:
        token = item_source.set(source)
        try:
            for step in self.for_items:
                item = fields_of(await _through([step], item, is_record))
        finally:
            item_source.reset(token)
        return item

    async def is_blocked(self, response: Response) -> bool:
        # The spider's test is of its own pages, and would take a saved file for a blank one.
        if not self._tests_blocking or response.request._spec.callback == NO_CALLBACK:
            return False
        return bool(await _through([("is_blocked", self._spider.is_blocked)], response, None))

    async def authenticate(self) -> None:
        await self._spider.authenticate()

    async def is_logged_out(self, response: Response) -> bool:
        # The spider's test is of its own pages, so a saved file is judged by its status alone.
        if response.request._spec.callback == NO_CALLBACK:
            return response.status == 401
        return bool(await _through([("is_logged_out", self._spider.is_logged_out)], response, None))

    async def replacement_request(self, response: Response) -> RequestSpec | None:
        """What the spider would send in place of a blocked request, if that differs."""
        if not self._replaces_blocked or _replacing.get():
            return None
        step: Step = (
            "retry_blocked_request",
            lambda request: self._spider.retry_blocked_request(request, response),
        )
        token = _replacing.set(True)
        try:
            request = await _through([step], response.request, _is_request)
        except FetchFailed:
            return None
        finally:
            _replacing.reset(token)
        return None if request == response.request else _spec_of(request)

    async def _scraped(self, item: dict[str, Any]) -> Any:
        kept = await self._spider.on_scraped_item(item)
        if kept is None:
            raise Drop("on_scraped_item")
        return kept


async def _through(steps: Sequence[Step], value: T, fits: Callable[[Any], bool] | None) -> T:
    for name, step in steps:
        try:
            result = await step(value)
        except (Drop, FetchFailed):  # The second may be an outage, which the caller waits out.
            raise
        except Exception as error:
            raise wrap_user_error(name, error) from error
        if fits and not fits(result):
            raise SpiderError(
                f"{name} returned {type(result).__name__}."
                " It must return what it was given, changed or not, or raise Drop."
            )
        value = result
    return value


def _is_request(value: object) -> bool:
    return isinstance(value, Request)


def _spec_of(request: Request) -> RequestSpec:
    if not request._fingerprint:
        raise Drop(UNFETCHABLE, request.url)
    return request._spec
