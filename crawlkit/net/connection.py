"""A connection that carries one exchange at a time, and its HTTP/1.1 form."""

from abc import ABC, abstractmethod

from crawlkit.net.routes import OpenStream, Route
from crawlkit.net.tunnels import proxy_headers, refused_password, wants_password
from crawlkit.net.wire import ResponseHead, ResponseParser, request_head
from crawlkit.web.headers import RawHeaders
from crawlkit.web.urls import Url


class Http1Required(Exception):
    """An HTTP/2 server wants this request sent again by HTTP/1.1 (RFC 9113, section 7)."""


class Connection(ABC):
    """A stream, and the state of its protocol. Its methods raise FetchError or OSError."""

    def __init__(self, route: Route, opened: OpenStream) -> None:
        self.route = route
        self.stream = opened.stream
        self.public = opened.public
        self.peer_address = opened.peer_address
        self.answered = False  # The server has begun to answer the latest request.

    @abstractmethod
    async def send_request(
        self, method: str, url: Url, headers: RawHeaders, body: bytes
    ) -> ResponseHead:
        """Sends a request, and waits for the head of its response."""

    @abstractmethod
    async def read(self) -> bytes:
        """More of the body, or nothing at its end."""

    @abstractmethod
    def is_reusable(self) -> bool:
        """Whether the response has been received to its end, and another may follow."""


class Http1Connection(Connection):
    """HTTP/1.1, to a server or to a proxy that forwards requests."""

    _parser: ResponseParser
    _body_with_head = b""  # The part of the body that came in the same read as the head.

    async def send_request(
        self, method: str, url: Url, headers: RawHeaders, body: bytes
    ) -> ResponseHead:
        self.answered = False
        parser = self._parser = ResponseParser(method)
        forwarder = self.route.forwarder
        if forwarder:
            head = request_head(method, url.bare.encode(), headers + proxy_headers(forwarder))
        else:
            head = request_head(method, url.target.encode(), headers)
        try:
            await self.stream.send(head + body)
        except ConnectionError:
            # A server that refuses an upload may close early, and its answer says why.
            if not body:
                raise
        while parser.head is None:
            self._body_with_head = parser.feed(await self.stream.receive())
            self.answered = True
        if forwarder and wants_password(parser.head):
            raise refused_password(forwarder, status=407)
        return parser.head

    async def read(self) -> bytes:
        data, self._body_with_head = self._body_with_head, b""
        while not data and not self._parser.done:
            data = self._parser.feed(await self.stream.receive())
        return data

    def is_reusable(self) -> bool:
        return self._parser.done and self._parser.reusable
