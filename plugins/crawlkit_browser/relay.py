"""A proxy on loopback for one tab of the browser, so that all its connections obey our rules.

Whatever a page does (frames, workers, WebSockets, redirects) needs a connection, and each is opened
here by the same code as any other: the address is checked, and the job's proxy is used.
"""

import re
import secrets
import socket
from contextlib import suppress

import h11
import trio

from crawlkit import Drop, FetchError
from crawlkit.extend.sessions import (
    Call,
    Connector,
    OpenStream,
    ResponseParser,
    Route,
    Settings,
    Stream,
    Url,
    basic_authorization,
    describe,
    parse_url,
    proxy_headers,
    refused_password,
    route_to,
    too_large,
    wants_password,
)
from crawlkit_browser.tls import TlsTerminator

_CHALLENGE = (
    b"HTTP/1.1 407 Proxy Authentication Required\r\n"
    b'Proxy-Authenticate: Basic realm="crawlkit"\r\nContent-Length: 0\r\nConnection: close\r\n\r\n'
)
_HOP_BY_HOP = (b"connection", b"proxy-connection", b"proxy-authorization")
_FINAL_STATUS_LINE = re.compile(rb"^HTTP/\S+ +[2-9]\d\d[^\n]*\n", re.MULTILINE)
_MAX_REQUEST_HEAD_SIZE = 2**20
# A connection may bring this much more than `max_body_size`, for headers, chunks and TLS.
_FRAMING_ALLOWANCE = 2**20


class RelayPort:
    """The address and login that a tab has for its proxy. They last as long as the tab."""

    user = "crawlkit"

    def __init__(self) -> None:
        self._socket = socket.create_server(("127.0.0.1", 0), backlog=1024)
        self.listener = trio.SocketListener(trio.socket.from_stdlib_socket(self._socket))
        self.address = f"http://127.0.0.1:{self._socket.getsockname()[1]}"
        self.password = secrets.token_hex(16)  # Other users of this machine can reach the port.
        # Kept from page to page, since a page from the browser's cache makes no connection.
        self.public_hosts: set[str] = set()

    def accepts(self, request: h11.Request) -> bool:
        """Whether the request carries this port's login."""
        given = dict(request.headers).get(b"proxy-authorization", b"")
        expected = basic_authorization(f"{self.user}:{self.password}".encode())
        return secrets.compare_digest(given, expected)

    def drop_waiting_connections(self) -> None:
        """Closes what the last page opened too late, so that it cannot pass for the next one's."""
        with suppress(OSError):
            while True:
                self._socket.accept()[0].close()

    def close(self) -> None:
        self.listener.socket.close()


class Relay:
    """Serves a port for the length of one call. No connection outlasts it.

    Add each host to `pages` or `frames` before a document is loaded from it.
    """

    def __init__(
        self,
        port: RelayPort,
        call: Call,
        *,
        connector: Connector,
        terminator: TlsTerminator,
        settings: Settings,
    ) -> None:
        self.pages = {call.url.host}
        self.frames: set[str] = set()
        self.errors: dict[str, FetchError | Drop] = {}  # The latest, by host.
        # Hosts that have closed a tunnel, or a plain connection in the middle of an answer.
        self.hung_up: set[str] = set()
        self._port = port
        self._call = call
        self._connector = connector
        self._terminator = terminator
        self._settings = settings
        self._connections = trio.CancelScope()
        port.drop_waiting_connections()

    @property
    def public(self) -> bool:
        """Whether any of the `pages` came from a public address."""
        return not self._port.public_hosts.isdisjoint(self.pages)

    async def serve(self) -> None:
        """Relays connections until it is cancelled."""
        while True:
            with self._connections:
                async with trio.open_nursery() as nursery:
                    await self._accept(nursery)
            self._connections = trio.CancelScope()

    async def disconnect(self) -> None:
        """Closes the connections that are open. New ones are still served."""
        self._connections.cancel()

    async def _accept(self, nursery: trio.Nursery) -> None:
        while True:
            try:
                nursery.start_soon(self._handle, await self._port.listener.accept())
            except OSError:  # Out of files. Others will be closed.
                await trio.sleep(0.1)

    async def _handle(self, client: trio.SocketStream) -> None:
        """Relays one request or tunnel. An error is kept, to explain why a page did not load."""
        parser = h11.Connection(h11.SERVER, max_incomplete_event_size=_MAX_REQUEST_HEAD_SIZE)
        with client.socket, suppress(trio.BrokenResourceError, h11.RemoteProtocolError):
            request = await _next_event(client, parser)
            if not isinstance(request, h11.Request):
                return
            if not self._port.accepts(request):
                await client.send_all(_CHALLENGE)
                return
            is_tunnel, target = request.method == b"CONNECT", request.target.decode()
            url = parse_url(f"https://{target}/" if is_tunnel else target)
            if url is None:
                return
            try:
                if is_tunnel:
                    await self._tunnel(client, url)
                else:
                    await self._forward(client, parser, request, url)
            except (FetchError, Drop) as error:
                self.errors[url.host] = error
            except OSError as error:
                self.errors[url.host] = FetchError(describe(error))

    async def _tunnel(self, client: trio.SocketStream, url: Url) -> None:
        route, may_be_private = self._route(url), self._may_be_private(url)
        terminates = await self._terminator.applies_to(url.host, route, may_be_private)
        connect = self._connector.connect if terminates else self._connector.connect_without_tls
        server = self._note_opened(url, await connect(route, may_be_private))
        try:
            await client.send_all(b"HTTP/1.1 200 OK\r\n\r\n")
            browser = self._terminator.accept(client) if terminates else client
            await self._splice(browser, server, url, response=None)
        finally:
            server.close()

    async def _forward(
        self, client: trio.SocketStream, parser: h11.Connection, request: h11.Request, url: Url
    ) -> None:
        """Passes on one plain HTTP request, and its response."""
        route = self._route(url)
        opened = await self._connector.connect_without_tls(route, self._may_be_private(url))
        server = self._note_opened(url, opened)
        try:
            await server.send(_request_head(request, url, route))
            # Browsers send no chunked body over HTTP/1.1, so the body needs no framing.
            while isinstance(event := await _next_event(client, parser), h11.Data):
                await server.send(bytes(event.data))
            response = ResponseParser(request.method.decode())
            await client.send_all(await _response_start(server, response, route))
            await self._splice(client, server, url, response=response)
        finally:
            server.close()

    def _route(self, url: Url) -> Route:
        return route_to(url, self._call.proxy or self._call.proxy_for(url))

    def _note_opened(self, url: Url, opened: OpenStream) -> Stream:
        self.errors.pop(url.host, None)
        if opened.public:
            self._port.public_hosts.add(url.host)
        return opened.stream

    def _may_be_private(self, url: Url) -> bool:
        """Whether this host may have a private address, given what the tab is showing."""
        if url.hostname in self._settings.allowed_domains:
            return True
        if self.public:
            return False
        # We cannot tell a frame's requests from its page's. So a private page that shows a public
        # frame can reach no private host but its own.
        shows_public_frame = not self._port.public_hosts.isdisjoint(self.frames)
        if shows_public_frame and url.host != self._call.url.host:
            return False
        return self._call.may_be_private(url.hostname)

    async def _splice(
        self, client: trio.abc.Stream, server: Stream, url: Url, *, response: ResponseParser | None
    ) -> None:
        """Passes on the rest of the response, or with none a tunnel's bytes in both directions."""

        async def upload() -> None:
            # For a plain response this only notices when the browser stops listening.
            with suppress(trio.BrokenResourceError, OSError):
                async for data in client:
                    if response is None:
                        await server.send(bytes(data))
            nursery.cancel_scope.cancel()

        room = self._settings.max_body_size + _FRAMING_ALLOWANCE
        async with trio.open_nursery() as nursery:
            nursery.start_soon(upload)
            with suppress(trio.BrokenResourceError, OSError, FetchError):
                while room >= 0 and not (response and response.done):
                    data = await server.receive()
                    if response:
                        response.feed(data)
                    if not data:
                        break
                    room -= len(data)
                    await client.send_all(data)
            if not (response and response.done):
                self.hung_up.add(url.host)
            nursery.cancel_scope.cancel()
        if room < 0:
            raise too_large(self._settings.max_body_size)


async def _next_event(client: trio.SocketStream, parser: h11.Connection) -> object:
    while (event := parser.next_event()) is h11.NEED_DATA:
        parser.receive_data(await client.receive_some())
    return event


def _request_head(request: h11.Request, url: Url, route: Route) -> bytes:
    """The browser's request line and headers, as they go to the server or to the job's proxy."""
    fields = [field for field in request.headers.raw_items() if field[0].lower() not in _HOP_BY_HOP]
    fields.append((b"Connection", b"close"))
    if route.forwarder:
        fields += proxy_headers(route.forwarder)
    target = url.bare if route.forwarder else url.target
    line = b"%s %s HTTP/1.1" % (request.method, target.encode())
    return b"\r\n".join([line, *(b"%s: %s" % field for field in fields), b"", b""])


async def _response_start(server: Stream, parser: ResponseParser, route: Route) -> bytes:
    """The response up to the end of its head at least, with `Connection: close` added.

    Otherwise the browser would send a request for another host on the same connection.
    """
    data = b""
    while parser.head is None:
        more = await server.receive()
        parser.feed(more)
        data += more
    if route.forwarder and wants_password(parser.head):
        raise refused_password(route.forwarder, status=407)
    return _FINAL_STATUS_LINE.sub(rb"\g<0>Connection: close\r\n", data, count=1)
