"""Sending an `HttpSession`'s requests through an httpx transport that the user supplies."""

from collections.abc import Callable
from contextlib import suppress

import httpx

from crawlkit.model.errors import FetchError, UsageError
from crawlkit.model.settings import Settings
from crawlkit.net.addresses import Resolver, is_public, known_addresses, public_only
from crawlkit.net.errors import BodyCutOff, describe
from crawlkit.net.session import Call
from crawlkit.net.transport import IncomingResponse, headers_to_send
from crawlkit.net.wire import ResponseHead

HttpxTransportOrFactory = httpx.AsyncBaseTransport | Callable[[Settings], httpx.AsyncBaseTransport]


class HttpxTransport:
    """Adapts an httpx transport. Connections, TLS and proxies are then that transport's job."""

    def __init__(self, transport: HttpxTransportOrFactory, settings: Settings) -> None:
        self._transport = transport(settings) if callable(transport) else transport
        if not isinstance(self._transport, httpx.AsyncBaseTransport):
            raise UsageError(
                "HttpSession's transport must be an httpx.AsyncBaseTransport, such as"
                f" httpx.AsyncHTTPTransport(), not {type(self._transport).__name__}."
            )
        self._resolver = Resolver()

    async def send(self, call: Call) -> IncomingResponse:
        if call.proxy:
            raise FetchError(
                "the request is meant for a proxy, which HttpSession(transport=...) cannot use:"
                " give the transport its own proxy, and set `proxies = []`",
                retryable=False,
            )
        await self._check_address(call)
        try:
            request = httpx.Request(
                call.spec.method,
                call.url.bare,
                headers=headers_to_send(call),
                content=call.spec.body,
                # httpx would respell the path and query.
                extensions={"target": call.url.target.encode()},
            )
            response = await self._transport.handle_async_request(request)
        except httpx.InvalidURL as error:
            raise FetchError(describe(error), retryable=False) from None
        except httpx.TransportError as error:
            raise FetchError(describe(error)) from error
        return _HttpxResponse(response, call.url.hostname)

    async def aclose(self) -> None:
        await self._transport.aclose()

    async def _check_address(self, call: Call) -> None:
        """Applies the private-address rule as far as possible: the transport does its own DNS."""
        hostname = call.url.hostname
        if not call.may_be_private(hostname):
            with suppress(FetchError):  # A mock transport's hosts need not exist.
                public_only(hostname, await self._resolver.resolve(hostname))


class _HttpxResponse:
    """An httpx response as an `IncomingResponse`."""

    def __init__(self, response: httpx.Response, hostname: str) -> None:
        headers = [(name.lower(), value) for name, value in response.headers.raw]
        self.head = ResponseHead(
            response.status_code, headers, response.http_version, response.reason_phrase
        )
        self.peer_address = _peer_address(response)
        reached = (self.peer_address,) if self.peer_address else known_addresses(hostname)
        self.public = all(map(is_public, reached))
        assert isinstance(response.stream, httpx.AsyncByteStream)
        self._stream = response.stream
        self._pieces = aiter(self._stream)

    async def read(self) -> bytes:
        try:
            async for piece in self._pieces:
                if piece:
                    return piece
        except httpx.TransportError as error:
            raise BodyCutOff(describe(error)) from error
        return b""

    async def aclose(self) -> None:
        await self._stream.aclose()


def _peer_address(response: httpx.Response) -> str:
    """The server's IP address, if the transport tells it as httpx's own does."""
    stream = response.extensions.get("network_stream")
    with suppress(OSError):
        address = stream and stream.get_extra_info("server_addr")
        if isinstance(address, tuple):  # A Unix socket's is a path.
            return str(address[0])
    return ""
