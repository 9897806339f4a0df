"""Asking a proxy for a stream to a host: HTTP's CONNECT, and SOCKS5 (RFC 1928 and 1929).

A proxy that works but cannot reach the host is not at fault, so that is a plain FetchError.
"""

import ipaddress
from base64 import b64encode

from crawlkit.model.errors import FetchError, ProxyError
from crawlkit.net.proxies import Proxy
from crawlkit.net.streams import Stream
from crawlkit.net.wire import ResponseParser, request_head
from crawlkit.web.headers import RawHeaders, header

_NO_PASSWORD, _PASSWORD = b"\0", b"\2"
_IPV4, _NAME, _IPV6 = 1, 3, 4
_UNREACHABLE = {
    3: "network is unreachable",
    4: "host is unreachable",
    5: "connection refused",
    6: "connection timed out",
}


def proxy_fault(proxy: Proxy, cause: object, status: int = 0) -> ProxyError:
    return ProxyError(f"proxy {proxy}: {cause}", status=status)


def refused_password(proxy: Proxy, status: int = 0) -> ProxyError:
    if proxy.user or proxy.password:
        return proxy_fault(proxy, "it refused the user name or password", status)
    return proxy_fault(proxy, "it wants a password: write it as USER:PASSWORD@HOST:PORT", status)


def wants_password(status: int, headers: RawHeaders) -> bool:
    """Whether the answer to a forwarded request is the proxy's own refusal."""
    # tinyproxy meets a wrong password with 401, as if the site had.
    server = header(headers, b"server") or b""
    return status == 407 or (status == 401 and server.startswith(b"tinyproxy"))


def proxy_headers(proxy: Proxy) -> RawHeaders:
    if not proxy.user and not proxy.password:
        return []
    return [(b"Proxy-Authorization", b"Basic " + b64encode(proxy.user + b":" + proxy.password))]


async def http_connect(stream: Stream, proxy: Proxy, hostname: str, port: int) -> None:
    authority = (f"[{hostname}]:{port}" if ":" in hostname else f"{hostname}:{port}").encode()
    headers = [(b"Host", authority), *proxy_headers(proxy)]
    await stream.send(request_head("CONNECT", authority, headers))
    answer = ResponseParser("CONNECT")
    try:
        while not answer.done:
            answer.feed(await stream.receive())
    except FetchError as error:
        raise proxy_fault(proxy, error) from None
    if answer.status in (401, 407):
        raise refused_password(proxy, 407)
    if answer.status >= 500:
        raise FetchError(f"proxy {proxy} could not reach the host (it answered {answer.status})")
    if answer.status >= 300 or answer.surplus:
        raise proxy_fault(proxy, f"it refused the tunnel (it answered {answer.status})")


async def socks_log_in(stream: Stream, proxy: Proxy) -> None:
    methods = _NO_PASSWORD + (_PASSWORD if proxy.user or proxy.password else b"")
    await stream.send(b"\5" + _sized(methods))
    answer = await _read(stream, proxy, 2)
    if answer[0] != 5:
        raise proxy_fault(proxy, "it does not speak SOCKS5")
    if answer[1] not in methods:
        raise refused_password(proxy)
    if answer[1:2] == _PASSWORD:
        await stream.send(b"\1" + _sized(proxy.user) + _sized(proxy.password))
        if (await _read(stream, proxy, 2))[1]:
            raise refused_password(proxy)


async def socks_connect(stream: Stream, proxy: Proxy, hostname: str, port: int) -> None:
    try:
        ip = ipaddress.ip_address(hostname)
        address = bytes([_IPV4 if ip.version == 4 else _IPV6]) + ip.packed
    except ValueError:
        if len(hostname) > 255:
            raise FetchError(f"no such host: {hostname}", retryable=False) from None
        address = bytes([_NAME]) + _sized(hostname.encode())
    await stream.send(b"\5\1\0" + address + port.to_bytes(2))
    answer = await _read(stream, proxy, 5)
    # Many proxies give the "general failure" code for a name that they cannot resolve.
    if answer[1] == 1 or answer[1] in _UNREACHABLE:
        cause = _UNREACHABLE.get(answer[1], "general failure")
        raise FetchError(f"proxy {proxy} could not reach the host: {cause}")
    if answer[1]:
        raise proxy_fault(proxy, f"it refused the tunnel (SOCKS5 code {answer[1]})")
    bound_address_size = {_IPV4: 4, _IPV6: 16}.get(answer[3], 1 + answer[4])
    await _read(stream, proxy, 4 + bound_address_size + 2, answer)


def _sized(data: bytes) -> bytes:
    return bytes([len(data)]) + data


async def _read(stream: Stream, proxy: Proxy, size: int, data: bytes = b"") -> bytes:
    """At least so many bytes. Nothing can follow them, since each side waits for the other."""
    while len(data) < size:
        if not (more := await stream.receive()):
            raise proxy_fault(proxy, "it closed the connection")
        data += more
    return data
