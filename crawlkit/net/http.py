"""The default session: one HTTP exchange, with its body decompressed and within its limit."""

import math
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

import trio

from crawlkit.model.errors import FetchError
from crawlkit.model.settings import Settings
from crawlkit.net.decompress import Decompressor
from crawlkit.net.errors import BodyCutOff, too_large
from crawlkit.net.session import Call, Reply, Session
from crawlkit.net.transport import IncomingResponse, PooledTransport, Transport
from crawlkit.net.wire import declared_length, has_body
from crawlkit.web.headers import RawHeaders, header, is_redirect

if TYPE_CHECKING:
    from crawlkit.net.httpx_transport import HttpxTransportOrFactory

WritePiece = Callable[[bytes], Awaitable[object]]

# Under `allow_truncated`, a body that is silent for this long has ended.
MAX_SILENCE_SECONDS = 10.0
# Keeping the compressed form of a larger body would cost more memory than it saves time.
_MAX_GZIPPED_SIZE = 4 * 2**20


class _BodyCollector:
    """Decompresses one body into memory, within `max_body_size`. Raises only FetchError."""

    __slots__ = ("_allow_truncated", "_decompressor", "_pieces", "_received", "_size", "truncated")

    def __init__(self, headers: RawHeaders, settings: Settings) -> None:
        limit = settings.max_body_size
        # A site that needs `allow_truncated` states lengths that mean nothing.
        if not settings.allow_truncated:
            stated = declared_length(header(headers, b"content-length") or b"")
            if stated and stated > limit:
                raise too_large(limit)
        self.truncated = False
        self._allow_truncated = settings.allow_truncated
        self._decompressor = Decompressor(headers, limit)
        self._pieces: list[bytes] = []
        self._received: list[bytes] = []
        self._size = 0

    def add(self, data: bytes) -> int:
        """Takes bytes from the connection, and returns how many bytes of body they made."""
        self._size += len(data)
        if self._size <= _MAX_GZIPPED_SIZE:
            self._received.append(data)
        pieces = list(self._decompressor.decode(data))
        self._pieces += pieces
        return sum(map(len, pieces))

    def cut_off(self, error: BodyCutOff) -> None:
        """Notes that the body ended early. Raises the error, unless `allow_truncated` is set."""
        if not self._allow_truncated:
            raise error
        self.truncated = True

    def finish(self) -> bytes:
        """The body, once no more of it will come."""
        try:
            for piece in self._decompressor.decode(b"", last=True):
                self._pieces.append(piece)
        except BodyCutOff as error:
            self.cut_off(error)
        return b"".join(self._pieces)

    def gzipped(self) -> bytes:
        """After `finish`: the body as it was sent, if that was one whole gzip stream."""
        if self._size <= _MAX_GZIPPED_SIZE and self._decompressor.was_one_gzip_stream():
            return b"".join(self._received)
        return b""


class HttpSession(Session):
    """Fetches over HTTP.

    `transport` replaces crawlkit's own connections with an `httpx.AsyncBaseTransport`. It may also
    be a function that makes one from the crawl's settings.
    """

    def __init__(self, transport: "HttpxTransportOrFactory | None" = None) -> None:
        self._httpx_transport = transport
        self._transport: Transport | None = None

    async def open(self, settings: Settings) -> None:
        self._settings = settings
        self._transport = self.create_transport(settings)

    def create_transport(self, settings: Settings) -> Transport:
        """What carries the requests. A subclass may supply another, and keep all else."""
        if self._httpx_transport is None:
            return PooledTransport(settings)
        from crawlkit.net.httpx_transport import HttpxTransport  # httpx is slow to import.

        return HttpxTransport(self._httpx_transport, settings)

    async def close(self) -> None:
        if self._transport:
            await self._transport.aclose()

    async def exchange(self, call: Call) -> Reply:
        return await self._fetch(call, write=None)

    async def stream(self, call: Call, write: WritePiece) -> Reply:
        """Like `exchange`, but a 2xx body goes to `write` in pieces, and may be of any size.

        Any other body is in the reply, as usual. After a FetchError, what was written is not whole.
        """
        return await self._fetch(call, write)

    async def _fetch(self, call: Call, write: WritePiece | None) -> Reply:
        assert self._transport, "the session has not been opened"
        response = await self._transport.send(call)
        status, headers, http_version, reason = response.head
        body, gzipped_body, truncated = b"", b"", False
        try:
            if call.check_headers:
                call.check_headers(status, headers)
            if not has_body(call.spec.method, status):
                await response.read()  # Only reaches the end, so that the connection is reused.
            elif write and status < 300:
                await _stream_body(response, write)
            else:
                collector = _BodyCollector(headers, self._settings)
                await self._collect_body(response, collector, call)
                body = collector.finish()
                gzipped_body, truncated = collector.gzipped(), collector.truncated
        except FetchError:
            # Browsers follow a redirect without reading its body, so a broken one does not matter.
            if not is_redirect(status, headers):
                raise
        finally:
            await response.aclose()
        return Reply(
            status,
            headers,
            body,
            public=response.public,
            truncated=truncated,
            http_version=http_version,
            reason=reason,
            peer_address=response.peer_address,
            gzipped_body=gzipped_body,
        )

    async def _collect_body(
        self, response: IncomingResponse, collector: _BodyCollector, call: Call
    ) -> None:
        """Reads the body to its end, or to where it was cut off if that is allowed."""
        read = self._read_unless_silent if self._settings.allow_truncated else _read
        try:
            while data := await read(response):
                size = collector.add(data)
                if call.count_bytes:
                    await call.count_bytes(size)
        except BodyCutOff as error:
            collector.cut_off(error)

    async def _read_unless_silent(self, response: IncomingResponse) -> bytes:
        # A server that overstates the length and keeps the connection open never marks the end.
        with trio.move_on_after(min(MAX_SILENCE_SECONDS, self._settings.timeout / 3)):
            return await response.read()
        raise BodyCutOff("the server fell silent before the end of the body")


def _read(response: IncomingResponse) -> Awaitable[bytes]:
    return response.read()


async def _stream_body(response: IncomingResponse, write: WritePiece) -> None:
    decompressor = Decompressor(response.head.headers, limit=math.inf)
    ended = False
    while not ended:
        data = await response.read()
        ended = not data
        for piece in decompressor.decode(data, last=ended):
            await write(piece)
