"""Sending requests through libcurl, with a pool of handles that keep their connections."""

from collections.abc import Callable
from functools import partial

from curl_cffi import CurlECode, CurlInfo

from crawlkit import FetchError
from crawlkit.extend import redact
from crawlkit.extend.sessions import (
    BodyCutOff,
    BoundedCache,
    Call,
    Connector,
    IncomingResponse,
    ResponseHead,
    Route,
    Settings,
    certificate_refused,
    is_public,
    proxy_fault,
    refused_password,
    route_to,
    wants_password,
)
from crawlkit_impersonate.handle import Handle
from crawlkit_impersonate.options import (
    HandleKey,
    connection_options,
    is_plain_get,
    request_options,
)

_PROXY_FAULTS = (CurlECode.COULDNT_RESOLVE_PROXY, CurlECode.COULDNT_CONNECT, CurlECode.PROXY)
_REMEMBERED_HOSTS = 4096


class _UnknownIssuer(FetchError):
    """The site's chain leads to no authority that curl knows."""


class CurlTransport:
    """A transport whose requests look like those of the browser `target`."""

    def __init__(self, target: str, settings: Settings) -> None:
        self._target = target
        self._settings = settings
        self._connector = Connector(settings)
        self._idle: list[tuple[HandleKey, Handle]] = []  # The most recently used comes last.
        self._issuers: BoundedCache[Route, tuple[bytes, ...]] = BoundedCache(_REMEMBERED_HOSTS)

    async def send(self, call: Call) -> IncomingResponse:
        route = route_to(call.url, call.proxy)
        may_be_private = call.may_be_private(call.url.hostname)
        addresses = await self._connector.addresses(
            route.hostname, may_be_private, proxied=bool(route.proxy)
        )
        try:
            return await self._send(
                call, HandleKey(route, addresses, self._issuers.get(route) or ())
            )
        except _UnknownIssuer:
            # curl fetches no missing intermediate, and would trust any that it is given. So it
            # gets only those that crawlkit's own connection has traced to a trusted root.
            issuers = await self._connector.verified_issuers(route, may_be_private)
            self._issuers.put(route, issuers)
            return await self._send(call, HandleKey(route, addresses, issuers))

    async def aclose(self) -> None:
        while self._idle:
            _, handle = self._idle.pop()
            handle.close()

    async def _send(self, call: Call, destination: HandleKey) -> IncomingResponse:
        route = destination.route
        handle = self._take_handle(destination)
        try:
            handle.set_options(request_options(call, self._settings))
            handle.start()
            while (head := _final_head(handle.header_lines)) is None:
                if handle.result is not None:
                    raise _failure(handle, route)
                await handle.advance()
            if route.forwarder and wants_password(head):
                raise refused_password(route.forwarder, status=407)
        except BaseException:
            handle.close()
            raise
        release = partial(self._release, destination, needs_reset=not is_plain_get(call))
        return _CurlResponse(head, handle, destination, release)

    def _take_handle(self, destination: HandleKey) -> Handle:
        for index in reversed(range(len(self._idle))):
            if self._idle[index][0] == destination:
                return self._idle.pop(index)[1]
        handle = Handle()
        self._configure(handle, destination)
        return handle

    def _configure(self, handle: Handle, destination: HandleKey) -> None:
        handle.curl.impersonate(self._target)
        handle.set_options(connection_options(destination, self._settings))

    def _release(self, destination: HandleKey, handle: Handle, *, needs_reset: bool) -> None:
        """Keeps the handle for the next request, if its transfer ended well."""
        if handle.result != CurlECode.OK:
            handle.close()
            return
        if needs_reset:
            handle.curl.clean_handles_and_buffers()
            handle.curl.reset()
            self._configure(handle, destination)
        self._idle.append((destination, handle))
        if len(self._idle) > 2 * self._settings.concurrent_requests:
            _, oldest = self._idle.pop(0)
            oldest.close()


class _CurlResponse:
    """A transfer whose head has come."""

    def __init__(
        self,
        head: ResponseHead,
        handle: Handle,
        destination: HandleKey,
        release: Callable[[Handle], None],
    ) -> None:
        self.head = head
        self.peer_address = "" if destination.route.proxy else handle.peer_address()
        reached = (self.peer_address,) if self.peer_address else destination.addresses
        self.public = all(map(is_public, reached))
        self._handle = handle
        self._release = release

    async def read(self) -> bytes:
        handle = self._handle
        while not handle.body_pieces and handle.result is None:
            await handle.advance()
        data = b"".join(handle.body_pieces)
        handle.body_pieces.clear()
        if not data and handle.result != CurlECode.OK:
            raise BodyCutOff(f"{handle.error_text()}, before the end of the body")
        return data

    async def aclose(self) -> None:
        self._release(self._handle)


def _final_head(lines: list[bytes]) -> ResponseHead | None:
    """The first whole head in these lines that is not an interim one, such as `100 Continue`."""
    head = None
    for line in lines:
        name, colon, value = line.partition(b":")
        if line.startswith(b"HTTP/"):
            version, _, rest = line.decode("latin-1").strip().partition(" ")
            code, _, reason = rest.strip().partition(" ")
            head = ResponseHead(int(code) if code.isdecimal() else 200, [], version, reason)
        elif head and colon:
            head.headers.append((name.strip().lower(), value.strip()))
        elif head and head.status >= 200 and not line.strip():
            return head
    return None


def _failure(handle: Handle, route: Route) -> FetchError:
    """The error for a transfer that ended with no response."""
    cause = redact(handle.error_text()) if handle.result else "the answer has no whole head"
    if handle.result == CurlECode.PEER_FAILED_VERIFICATION:
        refusal = certificate_refused(route.hostname, cause)
        if route.tls and "local issuer" in cause:
            return _UnknownIssuer(str(refusal), retryable=False)
        return refusal
    if route.proxy and _is_proxys_fault(handle, cause):
        return proxy_fault(route.proxy, cause)
    return FetchError(cause)


def _is_proxys_fault(handle: Handle, cause: str) -> bool:
    tunnel_status = handle.number(CurlInfo.HTTP_CONNECTCODE)
    # A proxy that works but cannot reach the host is not at fault.
    if tunnel_status >= 500 or "complete SOCKS5 connection" in cause:
        return False
    return handle.result in _PROXY_FAULTS or tunnel_status >= 300 or not handle.peer_address()
