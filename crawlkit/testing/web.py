"""A web that answers from a dict."""

import inspect
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

import attrs
import msgspec
import trio

from crawlkit.model.errors import UsageError
from crawlkit.model.request import fingerprint
from crawlkit.net.session import Call, CapturedResponse, Reply, Session
from crawlkit.spider.request import Request, request_of
from crawlkit.web.urls import parse_url

Body = str | bytes | dict[str, Any] | list[Any]


@attrs.frozen
class Page:
    """Text is served as HTML, and a dict or list as JSON, unless `headers` say otherwise."""

    body: Body = ""
    status: int = 200
    headers: Mapping[str, str] = attrs.Factory(dict)
    # What the page's scripts fetched, by whole URL, as a browser session would capture it.
    captured: Mapping[str, "Page | Body"] = attrs.field(factory=dict, kw_only=True)


PageOrBody = Page | Body
Pages = Mapping[str, PageOrBody | Callable[[Request], PageOrBody | Awaitable[PageOrBody]]]


def redirect(location: str, status: int = 302) -> Page:
    return Page(status=status, headers={"Location": location})


class Web(Session):
    """A URL that is not among the pages answers 404. `on_request` hears all but robots.txt."""

    def __init__(self, pages: Pages, on_request: Callable[[Request], None]) -> None:
        self._pages = {_key(url): page for url, page in pages.items()}
        self._on_request = on_request

    async def exchange(self, call: Call) -> Reply:
        await trio.lowlevel.checkpoint()
        headers = {
            name.decode().lower(): value.decode(errors="replace") for name, value in call.headers
        }
        request = request_of(call.spec, fingerprint(call.spec)).replace(headers=headers)
        if call.url.target != "/robots.txt":
            self._on_request(request)
        await trio.lowlevel.checkpoint_if_cancelled()
        answer: Any = self._pages.get(call.url.key, Page(status=404))
        if callable(answer):
            answer = answer(request)
        if inspect.isawaitable(answer):
            answer = await answer
        return _reply(answer)


def _key(text: str) -> bytes:
    url = parse_url(text)
    if url is None:
        raise UsageError(f"Name each page by its whole URL, like https://a.example/, not {text!r}.")
    return url.key


def _reply(answer: PageOrBody) -> Reply:
    page = answer if isinstance(answer, Page) else Page(answer)
    if isinstance(page.body, str):
        body, kind = page.body.encode(), b"text/html; charset=utf-8"
    elif isinstance(page.body, bytes):
        body, kind = page.body, b"text/html"
    else:
        body, kind = msgspec.json.encode(page.body), b"application/json"
    given = {name.lower().encode(): value.encode() for name, value in page.headers.items()}
    headers = list({b"content-type": kind, **given}.items())
    captured = tuple(_captured(url, _reply(each)) for url, each in page.captured.items())
    return Reply(page.status, headers, body, public=True, captured=captured)


def _captured(url: str, reply: Reply) -> CapturedResponse:
    return CapturedResponse(url, "GET", reply.status, reply.headers, reply.body)
