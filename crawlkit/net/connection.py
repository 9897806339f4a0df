"""A connection that carries one exchange at a time, and its HTTP/1.1 form."""

from abc import ABC, abstractmethod

from crawlkit.net.connect import Link, Route
from crawlkit.net.wire import ResponseParser, request_head
from crawlkit.web.headers import RawHeaders


class Connection(ABC):
    """Its methods raise FetchError or OSError."""

    def __init__(self, route: Route, link: Link) -> None:
        self.route = route
        self.stream = link.stream
        self.public = link.public
        self.answered = False  # The server has begun to answer the latest request.

    @abstractmethod
    async def ask(
        self, method: str, target: bytes, headers: RawHeaders, body: bytes
    ) -> tuple[int, RawHeaders]:
        """Sends a request, and returns the status and headers of its response."""

    @abstractmethod
    async def read(self) -> bytes:
        """More of the body, or nothing at its end."""

    @abstractmethod
    def is_reusable(self) -> bool:
        """Whether the response has been received to its end, and another may follow."""


class Http1Connection(Connection):
    _parser: ResponseParser
    _early_body = b""

    async def ask(
        self, method: str, target: bytes, headers: RawHeaders, body: bytes
    ) -> tuple[int, RawHeaders]:
        self.answered = False
        parser = self._parser = ResponseParser(method)
        try:
            await self.stream.send(request_head(method, target, headers) + body)
        except ConnectionError:
            if not body:  # Else the server may have refused the upload, and said why.
                raise
        while not parser.status:
            data = await self.stream.receive()
            self._early_body = parser.feed(data)
            self.answered = True
        return parser.status, parser.headers

    async def read(self) -> bytes:
        data, self._early_body = self._early_body, b""
        while not data and not self._parser.done:
            data = self._parser.feed(await self.stream.receive())
        return data

    def is_reusable(self) -> bool:
        return self._parser.done and self._parser.reusable
