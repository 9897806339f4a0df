"""Drives an `httpx.Auth`, such as Digest or an OAuth flow, with our own exchanges.

Import it only when the `http_auth` setting is used, since httpx is slow to load.
"""

from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import Any

import httpx
from msgspec.structs import replace

from crawlkit.engine.user_code.caller import UserLoop
from crawlkit.model.errors import FetchError
from crawlkit.model.request import RequestSpec
from crawlkit.net.session import Reply
from crawlkit.spider.tracebacks import describe
from crawlkit.web.urls import parse_url, split_url

MAX_EXCHANGES = 10
# httpx adds these, which are the session's to set unless the page's request has its own.
_SESSION_HEADERS = frozenset({b"host", b"content-length"})

# Takes a request, and whether it is for the page, as against a token.
Send = Callable[[RequestSpec, bool], Awaitable[Reply]]


async def send_with_auth(auth: httpx.Auth, page: RequestSpec, send: Send, loop: UserLoop) -> Reply:
    """Send all that the auth flow asks for, and return the last answer.

    The flow is the user's code, and may await the user's loop, as for an `asyncio.Lock`.
    """
    headers = [(name.encode(), value.encode()) for name, value in page.headers]
    first = httpx.Request(page.method, split_url(page.url).bare, headers=headers, content=page.body)
    flow = auth.async_auth_flow(first)
    try:
        request = await loop.call(_advance, flow, None)
        for _ in range(MAX_EXCHANGES):
            if request is None:
                break
            spec, is_page = await _spec_for(request, page, is_original=request is first)
            reply = await send(spec, is_page)
            request = await loop.call(_advance, flow, _response_for(request, reply))
            if request is None and is_page:
                return reply
    finally:
        await loop.call(flow.aclose)
    raise FetchError(f"http_auth did not get to the page within {MAX_EXCHANGES} requests")


async def _advance(
    flow: AsyncGenerator[httpx.Request, Any], answer: httpx.Response | None
) -> httpx.Request | None:
    """Return the flow's next request, or None if it has ended."""
    try:
        return await flow.asend(answer)
    except StopAsyncIteration:
        return None
    except Exception as error:
        # A token server that is down makes flows raise. That must be waited out, as any outage is.
        raise FetchError(f"http_auth raised {describe(error)}") from error


async def _spec_for(
    request: httpx.Request, page: RequestSpec, *, is_original: bool
) -> tuple[RequestSpec, bool]:
    """Return a request of the flow as ours, and whether it is for the page."""
    url, page_url = parse_url(str(request.url)), split_url(page.url)
    if url is None:
        raise FetchError("http_auth asked for a URL that is not http or https", retryable=False)
    added = _SESSION_HEADERS
    if is_original:
        added -= {name.lower().encode() for name, _ in page.headers}
    headers = tuple(
        (name.decode(), value.decode())
        for name, value in request.headers.raw
        if name.lower() not in added
    )
    body = await request.aread()
    # A flow may add a key to the query, and httpx escapes paths in its own way.
    is_same_path = request.url.path == httpx.URL(page_url.bare).path
    # One that signs URLs may change the original's path too.
    is_page = url.origin == page_url.origin and (is_same_path or is_original)
    if not is_page:
        return RequestSpec(url.text, request.method, headers, body, proxy=page.proxy), False
    is_unchanged = request.url == httpx.URL(page_url.bare)
    address = page.url if is_unchanged else url.text
    return replace(page, url=address, method=request.method, headers=headers, body=body), True


def _response_for(request: httpx.Request, reply: Reply) -> httpx.Response:
    # The body has been decompressed, and httpx must not try that again.
    headers = [pair for pair in reply.headers if pair[0] != b"content-encoding"]
    return httpx.Response(reply.status, headers=headers, content=reply.body, request=request)
