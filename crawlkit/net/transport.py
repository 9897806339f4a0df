"""An httpx transport that is lean, and loads what browsers load.

Request extensions: "target" (bytes, sent as they are), "proxy" (a URL) and "may_be_private".
Response extension: "public". Failures are FetchError or Drop, and deadlines are the caller's.
"""

from importlib.util import find_spec
from typing import Self

import httpx
import trio

from crawlkit.model.errors import CrawlkitError, FetchError
from crawlkit.model.settings import Settings
from crawlkit.net.connect import Connector, Route
from crawlkit.net.connection import Connection, Http1Connection
from crawlkit.net.pool import IDLE_SECONDS, Pool, idle_allowance
from crawlkit.net.proxies import parse_proxy
from crawlkit.net.streams import describe
from crawlkit.net.tunnels import proxy_fault, proxy_headers, refused_password, wants_password

_SAFE_TO_RESEND = frozenset(("GET", "HEAD", "OPTIONS"))
_BARELY_IDLE_SECONDS = 0.5


class Transport(httpx.AsyncBaseTransport):
    def __init__(self, settings: Settings) -> None:
        if settings.http2 and not find_spec("h2"):
            raise CrawlkitError("The `http2` setting needs the h2 package. Run: pip install h2")
        self._connector = Connector(settings)
        self._pool = Pool(idle_allowance(settings.concurrent_requests))

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        route = _route(request)
        may_be_private = request.extensions.get("may_be_private", True)
        resendable = request.method in _SAFE_TO_RESEND
        content = request.stream
        body = b"".join(content) if isinstance(content, httpx.ByteStream) else await request.aread()
        idle_after = trio.current_time() - _trusted_for(route, resendable)
        if connection := self._pool.take(route, idle_after, may_be_private):
            try:
                return await self._exchange(connection, request, body)
            except FetchError as error:
                # The server may have closed it just as we wrote.
                if connection.answered or not resendable or not error.retryable:
                    raise
        link = await self._connector.connect(route, may_be_private)
        if link.http2:
            from crawlkit.net.http2 import Http2Connection

            return await self._exchange(Http2Connection(route, link), request, body)
        connection = Http1Connection(route, link)
        try:
            return await self._exchange(connection, request, body)
        except FetchError as error:
            # A live proxy answers with an error page even if the site is down.
            if route.forwarder and error.retryable and not connection.answered:
                raise proxy_fault(route.forwarder, error) from None
            raise

    async def aclose(self) -> None:
        self._pool.close()

    async def _exchange(
        self, connection: Connection, request: httpx.Request, body: bytes
    ) -> httpx.Response:
        target = request.extensions.get("target") or request.url.raw_path
        headers = request.headers.raw
        if forwarder := connection.route.forwarder:
            target = b"http://" + request.url.netloc + target
            headers += proxy_headers(forwarder)
        try:
            status, headers = await connection.ask(request.method, target, headers, body)
            if forwarder and wants_password(status, headers):
                raise refused_password(forwarder, 407)
        except BaseException as error:
            connection.stream.close()
            if isinstance(error, OSError):
                raise FetchError(describe(error)) from None
            raise
        return httpx.Response(
            status,
            headers=headers,
            stream=_Body(connection, self._pool),
            extensions={"public": connection.public},
        )


def _trusted_for(route: Route, resendable: bool) -> float:
    """How long a connection may have been idle, given that its other end may be closing it."""
    if resendable:
        return IDLE_SECONDS
    # Some proxies close after every answer without saying so. Servers wait a second or more.
    return -1.0 if route.forwarder else _BARELY_IDLE_SECONDS


def _route(request: httpx.Request) -> Route:
    url = request.url
    tls = url.scheme == "https"
    try:
        proxy = parse_proxy(text) if (text := request.extensions.get("proxy")) else None
    except ValueError as error:
        raise FetchError(str(error), retryable=False) from None
    port = url.port
    return Route(tls, url.raw_host.decode(), (443 if tls else 80) if port is None else port, proxy)


class _Body(httpx.AsyncByteStream):
    """Not a generator, so that leaving it early leaves nothing to finalise."""

    def __init__(self, connection: Connection, pool: Pool) -> None:
        self._connection: Connection | None = connection
        self._pool = pool

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        try:
            if self._connection and (data := await self._connection.read()):
                return data
        except OSError as error:
            raise FetchError(f"{describe(error)}, before the end of the body") from None
        raise StopAsyncIteration

    async def aclose(self) -> None:
        connection, self._connection = self._connection, None
        if connection and connection.is_reusable():
            self._pool.give(connection, trio.current_time())
        elif connection:
            connection.stream.close()
