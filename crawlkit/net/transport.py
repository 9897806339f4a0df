"""Sending a request on a pooled connection.

This is our own, and not httpx's, because it must load every response that browsers load, connect
only to addresses that were checked, and tell a proxy's fault from a site's. It also takes a quarter
less CPU. Failures are FetchError or Drop, and deadlines are the caller's.
"""

from typing import Protocol

import trio

from crawlkit.extras import require
from crawlkit.model.errors import FetchError
from crawlkit.model.settings import Settings
from crawlkit.net.connect import Connector
from crawlkit.net.connection import Connection, Http1Connection, Http1Required
from crawlkit.net.decompress import ACCEPT_ENCODING
from crawlkit.net.errors import BodyCutOff, describe
from crawlkit.net.pool import IDLE_SECONDS, Pool, idle_allowance
from crawlkit.net.routes import Route, route_to
from crawlkit.net.session import Call
from crawlkit.net.tunnels import proxy_fault
from crawlkit.net.wire import ResponseHead
from crawlkit.web.cache import BoundedCache
from crawlkit.web.headers import RawHeaders

# Methods whose requests state a length even with no body, as some servers insist.
METHODS_WITH_BODY = ("POST", "PUT", "PATCH")
# Pasted from a browser, these would misframe the request or hand the site a proxy's password.
NEVER_FORWARDED = frozenset((b"content-length", b"transfer-encoding", b"proxy-authorization"))
_SAFE_TO_RESEND = frozenset(("GET", "HEAD", "OPTIONS"))
# Servers keep an idle connection for a second or more, so a younger one is not being closed.
_BARELY_IDLE_SECONDS = 0.5
_REMEMBERED_ROUTES = 4096


class IncomingResponse(Protocol):
    """A response whose head has come, and whose body is still to be read."""

    head: ResponseHead
    public: bool
    peer_address: str

    async def read(self) -> bytes:
        """More of the body as it was sent, or nothing at its end."""

    async def aclose(self) -> None:
        """Releases the connection, whether or not the body was read."""


class Transport(Protocol):
    """What carries an `HttpSession`'s requests."""

    async def send(self, call: Call) -> IncomingResponse:
        """Sends the call's request, and waits for the head of its response."""

    async def aclose(self) -> None:
        """Closes every connection."""


def headers_to_send(call: Call) -> RawHeaders:
    """The call's headers, with those that belong to the connection."""
    names = {name.lower() for name, _ in call.headers}
    headers = [] if b"host" in names else [(b"Host", call.url.host.encode())]
    if names.isdisjoint(NEVER_FORWARDED):
        headers += call.headers
    else:
        headers += [field for field in call.headers if field[0].lower() not in NEVER_FORWARDED]
    if b"accept" not in names:
        headers.append((b"Accept", b"*/*"))
    if b"accept-encoding" not in names:
        # A range of a compressed body could not be decompressed.
        headers.append((b"Accept-Encoding", b"identity" if b"range" in names else ACCEPT_ENCODING))
    if call.spec.body or call.spec.method in METHODS_WITH_BODY:
        headers.append((b"Content-Length", b"%d" % len(call.spec.body)))
    return headers


class PooledTransport:
    """The default transport, which keeps idle connections for reuse."""

    def __init__(self, settings: Settings) -> None:
        if settings.http2:
            require("h2", extra="http2", purpose="The http2 setting")
        # h2 discards a body whose stated length is wrong, so such a site is asked by HTTP/1.1.
        self._http2 = settings.http2 and not settings.allow_truncated
        self._connector = Connector(settings)
        self._pool = Pool(idle_allowance(settings.concurrent_requests))
        self._http1_only: BoundedCache[Route, bool] = BoundedCache(_REMEMBERED_ROUTES)

    async def send(self, call: Call) -> IncomingResponse:
        route = route_to(call.url, call.proxy)
        may_be_private = call.may_be_private(call.url.hostname)
        try:
            response = await self._send_on_idle_connection(route, may_be_private, call)
            return response or await self._send_on_new_connection(route, may_be_private, call)
        except Http1Required:
            # As IIS answers for pages behind Windows authentication. The request was not processed.
            self._http1_only.put(route, True)
            return await self._send_on_new_connection(route, may_be_private, call)

    async def aclose(self) -> None:
        self._pool.close()

    async def _send_on_idle_connection(
        self, route: Route, may_be_private: bool, call: Call
    ) -> IncomingResponse | None:
        """None if there is no idle connection, or it was dead and the request may be sent again."""
        resendable = call.spec.method in _SAFE_TO_RESEND
        if not resendable and route.forwarder:
            return None  # Some proxies close after every answer without saying so.
        max_idle = IDLE_SECONDS if resendable else _BARELY_IDLE_SECONDS
        used_since = trio.current_time() - max_idle
        connection = self._pool.take(route, used_since, may_be_private=may_be_private)
        if connection is None:
            return None
        try:
            return await self._send_on(connection, call)
        except FetchError as error:
            # The server may have closed the connection just as we wrote to it.
            if resendable and error.retryable and not connection.answered:
                return None
            raise

    async def _send_on_new_connection(
        self, route: Route, may_be_private: bool, call: Call
    ) -> IncomingResponse:
        offer_http2 = self._http2 and not self._http1_only.get(route)
        opened = await self._connector.connect(route, may_be_private, offer_http2=offer_http2)
        if opened.http2:
            from crawlkit.net.http2 import Http2Connection

            return await self._send_on(Http2Connection(route, opened), call)
        connection = Http1Connection(route, opened)
        try:
            return await self._send_on(connection, call)
        except FetchError as error:
            # A live proxy answers with an error page even if the site is down.
            if route.forwarder and error.retryable and not connection.answered:
                raise proxy_fault(route.forwarder, error) from None
            raise

    async def _send_on(self, connection: Connection, call: Call) -> IncomingResponse:
        """Closes the connection if no response comes."""
        spec, headers = call.spec, headers_to_send(call)
        try:
            head = await connection.send_request(spec.method, call.url, headers, spec.body)
        except BaseException as error:
            connection.stream.close()
            if isinstance(error, OSError):
                raise FetchError(describe(error)) from None
            raise
        return _PooledResponse(head, connection, self._pool)


class _PooledResponse:
    """Gives its connection back to the pool when it is closed."""

    __slots__ = ("_connection", "_pool", "head", "peer_address", "public")

    def __init__(self, head: ResponseHead, connection: Connection, pool: Pool) -> None:
        self.head = head
        self.public = connection.public
        self.peer_address = connection.peer_address
        self._connection = connection
        self._pool = pool

    async def read(self) -> bytes:
        try:
            return await self._connection.read()
        except OSError as error:
            raise BodyCutOff(f"{describe(error)}, before the end of the body") from None

    async def aclose(self) -> None:
        if self._connection.is_reusable():
            self._pool.give(self._connection, trio.current_time())
        else:
            self._connection.stream.close()
