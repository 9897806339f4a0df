"""The one way to extend a crawl."""

from typing import Any

from crawlkit.spider.context import Context
from crawlkit.spider.request import Request
from crawlkit.spider.response import Response
from crawlkit.spider.sessions import SessionManager


class Plugin:
    """Define any of these. A step returns what it was given, changed or not, or raises `Drop`."""

    @property
    def name(self) -> str:
        """Its actor's cursor and state are kept under this."""
        return type(self).__name__

    def configure_sessions(self, manager: SessionManager) -> None:
        """Add the kinds of session that this plugin's requests use."""

    async def open(self, spider: Any) -> None:
        """Called before the spider's `on_start`, each time a process begins."""

    async def close(self) -> None:
        """Called however the crawl stops, short of a kill."""

    async def on_request(self, request: Request) -> Request:
        """Before each fetch, with retries and redirects."""
        return request

    async def on_response(self, response: Response) -> Response:
        """Before the callback."""
        return response

    async def on_item(self, item: dict[str, Any]) -> Any:
        """Before the commit."""
        return item

    async def run(self, context: Context) -> None:
        """An actor that follows the log, after the commit."""


def defines(instance: object, base: type, method: str) -> bool:
    """Whether it has a version of its own. Those that have none are not called at all."""
    return getattr(getattr(instance, method), "__func__", None) is not getattr(base, method)
