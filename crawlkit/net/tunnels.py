"""Asking a proxy for a stream to a host: HTTP's CONNECT, and SOCKS5 (RFC 1928 and 1929).

A proxy that works but cannot reach the host is not at fault, so that is a plain FetchError.
"""

import ipaddress

from crawlkit.model.errors import FetchError, ProxyError
from crawlkit.net.proxies import Proxy
from crawlkit.net.streams import Stream
from crawlkit.net.wire import ResponseHead, ResponseParser, request_head
from crawlkit.web.headers import RawHeaders, basic_authorization, header

_SOCKS5, _LOGIN_VERSION = 5, 1
_NO_LOGIN, _PASSWORD_LOGIN = 0, 2
_CONNECT, _RESERVED, _SUCCEEDED = 1, 0, 0
_IPV4, _NAME, _IPV6 = 1, 3, 4
_UNREACHABLE = {
    1: "general failure",  # Many proxies give this for a name that they cannot resolve.
    3: "network is unreachable",
    4: "host is unreachable",
    5: "connection refused",
    6: "connection timed out",
}


def proxy_fault(proxy: Proxy, cause: object, status: int = 0) -> ProxyError:
    """An error that blames the proxy, and names it without its password."""
    return ProxyError(f"proxy {proxy}: {cause}", status=status)


def refused_password(proxy: Proxy, status: int = 0) -> ProxyError:
    """The error for a proxy that did not accept our login, or got none."""
    if proxy.user or proxy.password:
        return proxy_fault(proxy, "it refused the user name or password", status)
    return proxy_fault(proxy, "it wants a password, written as USER:PASSWORD@HOST:PORT", status)


def wants_password(head: ResponseHead) -> bool:
    """Whether the answer to a forwarded request is the proxy's own refusal."""
    # tinyproxy answers a wrong password with 401, as if the site had.
    server = header(head.headers, b"server") or b""
    return head.status == 407 or (head.status == 401 and server.startswith(b"tinyproxy"))


def proxy_headers(proxy: Proxy) -> RawHeaders:
    """The header that logs in to an HTTP proxy, if it has a login."""
    if not proxy.user and not proxy.password:
        return []
    return [(b"Proxy-Authorization", basic_authorization(proxy.user + b":" + proxy.password))]


async def http_connect(stream: Stream, proxy: Proxy, hostname: str, port: int) -> None:
    """Turns a stream to an HTTP proxy into a tunnel to the host."""
    bracketed = f"[{hostname}]" if ":" in hostname else hostname
    authority = f"{bracketed}:{port}".encode()
    headers = [(b"Host", authority), *proxy_headers(proxy)]
    await stream.send(request_head("CONNECT", authority, headers))
    answer = ResponseParser("CONNECT")
    try:
        while answer.head is None:
            answer.feed(await stream.receive())
    except FetchError as error:
        raise proxy_fault(proxy, error) from None
    status = answer.head.status
    if status in (401, 407):
        raise refused_password(proxy, status=407)
    if status >= 500:
        raise FetchError(f"proxy {proxy} could not reach the host (it answered {status})")
    if status >= 300 or answer.surplus:
        raise proxy_fault(proxy, f"it refused the tunnel (it answered {status})")


async def socks_log_in(stream: Stream, proxy: Proxy) -> None:
    """Greets a SOCKS5 proxy, and logs in if it asks."""
    methods = [_NO_LOGIN, _PASSWORD_LOGIN] if proxy.user or proxy.password else [_NO_LOGIN]
    await stream.send(bytes([_SOCKS5]) + _sized(bytes(methods)))
    version, method = (await _read(stream, proxy, 2))[:2]
    if version != _SOCKS5:
        raise proxy_fault(proxy, "it does not speak SOCKS5")
    if method not in methods:
        raise refused_password(proxy)
    if method == _PASSWORD_LOGIN:
        await stream.send(bytes([_LOGIN_VERSION]) + _sized(proxy.user) + _sized(proxy.password))
        _, code = (await _read(stream, proxy, 2))[:2]
        if code != _SUCCEEDED:
            raise refused_password(proxy)


async def socks_connect(stream: Stream, proxy: Proxy, hostname: str, port: int) -> None:
    """Turns a stream to a SOCKS5 proxy, once logged in, into a tunnel to the host."""
    command = bytes([_SOCKS5, _CONNECT, _RESERVED])
    await stream.send(command + _socks_address(hostname) + port.to_bytes(2))
    answer = await _read(stream, proxy, 5)
    _, code, _, address_type, name_length = answer[:5]
    if code in _UNREACHABLE:
        raise FetchError(f"proxy {proxy} could not reach the host: {_UNREACHABLE[code]}")
    if code != _SUCCEEDED:
        raise proxy_fault(proxy, f"it refused the tunnel (SOCKS5 code {code})")
    # The answer ends with the proxy's own address and port, which must be read out of the way.
    address_size = {_IPV4: 4, _IPV6: 16}.get(address_type, 1 + name_length)
    await _read(stream, proxy, 4 + address_size + 2, answer)


def _socks_address(hostname: str) -> bytes:
    """An IP address as such, or else the name, for the proxy to look up."""
    try:
        ip = ipaddress.ip_address(hostname)
    except ValueError:
        if len(hostname) > 255:
            raise FetchError(f"no such host: {hostname}", retryable=False) from None
        return bytes([_NAME]) + _sized(hostname.encode())
    return bytes([_IPV4 if ip.version == 4 else _IPV6]) + ip.packed


def _sized(data: bytes) -> bytes:
    """The data, after one byte for its length."""
    return bytes([len(data)]) + data


async def _read(stream: Stream, proxy: Proxy, size: int, data: bytes = b"") -> bytes:
    """At least so many bytes. Nothing can follow them, since each side waits for the other."""
    while len(data) < size:
        if not (more := await stream.receive()):
            raise proxy_fault(proxy, "it closed the connection")
        data += more
    return data
