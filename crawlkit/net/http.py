"""The default session: one HTTP exchange, with its body decompressed and within its limit."""

import math
from collections.abc import Awaitable, Callable
from functools import lru_cache

import httpx

from crawlkit.model.errors import FetchError
from crawlkit.model.settings import Settings
from crawlkit.net.decompress import ACCEPT_ENCODING, Decompressor, too_large
from crawlkit.net.session import Call, Reply, Session
from crawlkit.net.streams import describe
from crawlkit.net.transport import Transport
from crawlkit.net.wire import declared_length, has_body
from crawlkit.web.headers import RawHeaders, header

Write = Callable[[bytes], Awaitable[object]]

_REDIRECTS = (301, 302, 303, 307, 308)
_ALWAYS_SIZED = ("POST", "PUT", "PATCH")
# Pasted from a browser, these would misframe the request or hand the site a proxy's password.
_NEVER_PASSED_ON = frozenset((b"content-length", b"transfer-encoding", b"proxy-authorization"))


class HttpSession(Session):
    """Fetches over HTTP. Proxies and the address rule need the default transport."""

    _transport: httpx.AsyncBaseTransport
    _max_body_size: int

    def __init__(self, transport: Callable[[Settings], httpx.AsyncBaseTransport] = Transport):
        self._make_transport = transport

    async def open(self, settings: Settings) -> None:
        self._max_body_size = settings.max_body_size
        self._transport = self._make_transport(settings)

    async def close(self) -> None:
        if hasattr(self, "_transport"):
            await self._transport.aclose()

    async def exchange(self, call: Call) -> Reply:
        return await self._fetch(call, None)

    async def stream(self, call: Call, write: Write) -> Reply:
        """Like `exchange`, but a 2xx body goes to `write` in pieces, and may be of any size.

        Any other body is in the reply, as usual. After a FetchError, what was written is not whole.
        """
        return await self._fetch(call, write)

    async def _fetch(self, call: Call, write: Write | None) -> Reply:
        try:
            response = await self._transport.handle_async_request(_request(call))
            stream = response.stream
            assert isinstance(stream, httpx.AsyncByteStream)
            try:
                status = response.status_code
                headers = [(name.lower(), value) for name, value in response.headers.raw]
                body = b""
                try:
                    sized = has_body(call.spec.method, status)
                    body = await self._read(stream, headers, sized, write if status < 300 else None)
                except (FetchError, httpx.TransportError):
                    # Browsers follow a redirect without reading its body.
                    if status not in _REDIRECTS or not header(headers, b"location"):
                        raise
            finally:
                await stream.aclose()
        except httpx.TransportError as error:
            raise FetchError(describe(error)) from error
        return Reply(status, headers, body, response.extensions.get("public", True))

    async def _read(
        self, stream: httpx.AsyncByteStream, headers: RawHeaders, sized: bool, write: Write | None
    ) -> bytes:
        limit = math.inf if write else self._max_body_size
        if sized and (declared_length(header(headers, b"content-length") or b"") or 0) > limit:
            raise too_large(limit)
        decompressor = Decompressor(headers, limit)
        kept: list[bytes] = []
        received = aiter(stream)
        while True:
            data = await anext(received, None)
            for piece in decompressor.decode(data or b"", last=data is None):
                if write:
                    await write(piece)
                else:
                    kept.append(piece)
            if data is None:
                return b"".join(kept)


@lru_cache(4096)
def _origin(scheme: str, host: str) -> httpx.URL:
    """httpx would be slow to parse every URL, and would respell it."""
    try:
        return httpx.URL(f"{scheme}://{host}")
    except httpx.InvalidURL:
        raise FetchError(f"no such host: {host}", retryable=False) from None


def _request(call: Call) -> httpx.Request:
    url, method, body = call.url, call.spec.method, call.spec.body
    headers = call.headers
    names = {name.lower() for name, _ in headers}
    if not names.isdisjoint(_NEVER_PASSED_ON):
        headers = [field for field in headers if field[0].lower() not in _NEVER_PASSED_ON]
    headers = [*headers] if b"host" in names else [(b"Host", url.host.encode()), *headers]
    if b"accept" not in names:
        headers.append((b"Accept", b"*/*"))
    if b"accept-encoding" not in names:
        # Part of a compressed body could not be read.
        headers.append((b"Accept-Encoding", b"identity" if b"range" in names else ACCEPT_ENCODING))
    if body or method in _ALWAYS_SIZED:
        headers.append((b"Content-Length", b"%d" % len(body)))
    return httpx.Request(
        method,
        _origin(url.scheme, url.host),
        headers=headers,
        stream=httpx.ByteStream(body),
        extensions={
            "target": url.target.encode(),
            "proxy": call.proxy,
            "may_be_private": call.may_be_private(url.hostname),
        },
    )
