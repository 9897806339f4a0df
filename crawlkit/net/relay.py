"""A proxy on loopback for one page of a browser, so that all its connections obey our rules.

Whatever the page does (frames, workers, WebSockets, redirects) needs a connection, and each is
opened here, by the same code as any other: the address is checked, and the job's proxy is used.
TLS passes through untouched.
"""

import re
import secrets
from base64 import b64encode
from contextlib import suppress

import trio

from crawlkit.model.errors import Drop, FetchError
from crawlkit.model.settings import Settings
from crawlkit.net import tunnels
from crawlkit.net.connect import Connector
from crawlkit.net.errors import describe, too_large
from crawlkit.net.proxies import parse_proxy
from crawlkit.net.routes import Route
from crawlkit.net.session import Call
from crawlkit.net.streams import Stream
from crawlkit.net.wire import MAX_HEAD_SIZE, ResponseParser, declared_length
from crawlkit.web.headers import RawHeaders, header
from crawlkit.web.urls import Url, parse_url

_CHALLENGE = (
    b'HTTP/1.1 407 Who is it?\r\nProxy-Authenticate: Basic realm="crawlkit"\r\n'
    b"Content-Length: 0\r\nConnection: close\r\n\r\n"
)
_HOP_BY_HOP = (b"connection", b"proxy-connection", b"proxy-authorization")
_STATUS_LINE = re.compile(rb"^HTTP/\S+ +[2-9]\d\d[^\n]*\n", re.MULTILINE)
_FRAMING_ALLOWANCE = 2**20


class Relay:
    """Start `serve` in a nursery, and give the browser `address`, `user` and `password`.

    Add each host to `pages` or `frames` before a document is loaded from it.
    """

    user = "crawlkit"

    def __init__(self, connector: Connector, settings: Settings, call: Call) -> None:
        self.address = ""
        self.password = secrets.token_hex(16)  # Other users of this machine can reach the port.
        self.pages = {call.url.host}
        self.frames: set[str] = set()
        self.faults: dict[str, FetchError | Drop] = {}  # The latest, by host.
        # Hosts that have closed a tunnel, or a plain connection in the middle of an answer.
        self.hung_up: set[str] = set()
        self._connector = connector
        self._settings = settings
        self._call = call
        self._public_hosts: set[str] = set()

    @property
    def public(self) -> bool:
        """Whether any of the `pages` came from a public address."""
        return not self._public_hosts.isdisjoint(self.pages)

    async def serve(self, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        listeners = await trio.open_tcp_listeners(0, host="127.0.0.1")
        self.address = f"http://127.0.0.1:{listeners[0].socket.getsockname()[1]}"
        task_status.started()
        await trio.serve_listeners(self._handle, listeners)

    async def _handle(self, client: trio.SocketStream) -> None:
        with suppress(trio.BrokenResourceError, ValueError):
            method, target, headers, body = await _read_request(client)
            expected = b"Basic " + b64encode(f"{self.user}:{self.password}".encode())
            if not secrets.compare_digest(_field(headers, b"proxy-authorization"), expected):
                await client.send_all(_CHALLENGE)
                return
            url = parse_url(f"https://{target}/" if method == "CONNECT" else target)
            if url is None:
                return
            try:
                await self._pass_on(client, url, method, headers, body)
            except (FetchError, Drop) as fault:
                self.faults[url.host] = fault
            except OSError as error:
                self.faults[url.host] = FetchError(describe(error))

    async def _pass_on(
        self, client: trio.SocketStream, url: Url, method: str, headers: RawHeaders, body: bytes
    ) -> None:
        route = self._route(url)
        link = await self._connector.connect_without_tls(route, self._may_be_private(url))
        self.faults.pop(url.host, None)
        if link.public:
            self._public_hosts.add(url.host)
        try:
            if method == "CONNECT":
                await client.send_all(b"HTTP/1.1 200 OK\r\n\r\n")
                await self._splice(client, link.stream, url, None)
            else:
                await link.stream.send(_request_head(method, url, headers, route))
                await _send_body(client, link.stream, headers, body)
                answer = ResponseParser(method)
                await client.send_all(await _read_answer(link.stream, answer, route))
                await self._splice(client, link.stream, url, answer)
        finally:
            link.stream.close()

    def _route(self, url: Url) -> Route:
        call, tls = self._call, url.scheme == "https"
        proxy = call.proxy or call.proxy_for(url)
        port = int(url.host[len(url.hostname) + 1 :] or (443 if tls else 80))
        return Route(tls, url.hostname.strip("[]"), port, parse_proxy(proxy) if proxy else None)

    def _may_be_private(self, url: Url) -> bool:
        if url.hostname in self._settings.allowed_domains:
            return True
        # A private page that shows a public frame can still reach its own server.
        is_home = url.host == self._call.url.host
        tainted = self.public or not (is_home or self._public_hosts.isdisjoint(self.frames))
        return not tainted and self._call.may_be_private(url.hostname)

    async def _splice(
        self, client: trio.SocketStream, server: Stream, url: Url, answer: ResponseParser | None
    ) -> None:
        """Pass on the rest of the answer, or with none a tunnel's bytes in both directions."""

        async def upload() -> None:
            with suppress(trio.BrokenResourceError, OSError):
                async for data in client:
                    if answer is None:
                        await server.send(bytes(data))
            nursery.cancel_scope.cancel()

        room = self._settings.max_body_size + _FRAMING_ALLOWANCE
        async with trio.open_nursery() as nursery:
            nursery.start_soon(upload)
            with suppress(trio.BrokenResourceError, OSError, FetchError):
                while room >= 0 and not (answer and answer.done):
                    data = await server.receive()
                    if answer:
                        answer.feed(data)
                    if not data:
                        break
                    room -= len(data)
                    await client.send_all(data)
            if not (answer and answer.done):
                self.hung_up.add(url.host)
            nursery.cancel_scope.cancel()
        if room < 0:
            raise too_large(self._settings.max_body_size)


def _field(headers: RawHeaders, name: bytes) -> bytes:
    return header([(key.lower(), value) for key, value in headers], name) or b""


async def _read_request(client: trio.SocketStream) -> tuple[str, str, RawHeaders, bytes]:
    """Raises ValueError for what is no request."""
    data = b""
    while b"\r\n\r\n" not in data:
        more = await client.receive_some()
        if not more or len(data) > MAX_HEAD_SIZE:
            raise ValueError("no whole request")
        data += more
    head, _, body = data.partition(b"\r\n\r\n")
    first, *lines = head.split(b"\r\n")
    method, target, _ = first.decode("ascii").split(" ")
    fields = (line.partition(b":") for line in lines)
    return method, target, [(name, value.strip()) for name, _, value in fields], body


def _request_head(method: str, url: Url, headers: RawHeaders, route: Route) -> bytes:
    kept = [field for field in headers if field[0].lower() not in _HOP_BY_HOP]
    kept.append((b"Connection", b"close"))
    if route.forwarder:
        kept += tunnels.proxy_headers(route.forwarder)
    line = f"{method} {url.bare if route.forwarder else url.target} HTTP/1.1".encode()
    return b"\r\n".join([line, *(b"%s: %s" % field for field in kept), b"", b""])


async def _send_body(
    client: trio.SocketStream, server: Stream, headers: RawHeaders, first: bytes
) -> None:
    """Browsers send no chunked body over HTTP/1.1."""
    left = (declared_length(_field(headers, b"content-length")) or 0) - len(first)
    await server.send(first)
    while left > 0 and (data := await client.receive_some(min(left, 2**16))):
        left -= len(data)
        await server.send(data)


async def _read_answer(server: Stream, parser: ResponseParser, route: Route) -> bytes:
    """Its beginning, marked so that the browser sends no second request on this connection."""
    data = b""
    while parser.head is None:
        more = await server.receive()
        parser.feed(more)
        data += more
    if route.forwarder and tunnels.wants_password(parser.head):
        raise tunnels.refused_password(route.forwarder, 407)
    return _STATUS_LINE.sub(rb"\g<0>Connection: close\r\n", data, count=1)
