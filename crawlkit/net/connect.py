"""Opening a stream to a host: directly or through a proxy, in the clear or with TLS."""

import os
import socket
import ssl
from contextlib import suppress
from itertools import chain, zip_longest
from typing import NamedTuple

import trio

from crawlkit.model.errors import Drop, FetchError, UsageError
from crawlkit.model.settings import Settings
from crawlkit.net import tunnels
from crawlkit.net.addresses import Resolver, is_public, known_addresses
from crawlkit.net.proxies import Proxy
from crawlkit.net.streams import SocketStream, Stream, TlsStream, close_socket, describe

MAX_ADDRESSES = 8
PROXY_PATIENCE = 15.0
_HEAD_START = 0.25  # Of one address over the next (RFC 8305).
# Python's own list lacks the last two, which browsers still offer and old sites need.
_CIPHERS = "ECDHE+AESGCM:ECDHE+CHACHA20:DHE+AESGCM:ECDHE+AES:kRSA+AES:!AESCCM"
_OP_LEGACY_SERVER_CONNECT = 0x4  # Likewise. `ssl` names it from Python 3.12.


class Route(NamedTuple):
    """Where a connection leads. Requests with equal routes can share connections."""

    tls: bool
    hostname: str  # An IPv6 address has no brackets.
    port: int
    proxy: Proxy | None

    @property
    def forwarder(self) -> Proxy | None:
        """The proxy, if it reads our requests rather than tunnelling them."""
        return self.proxy if self.proxy and not self.tls and self.proxy.scheme != "socks5" else None


class Link(NamedTuple):
    stream: Stream
    public: bool
    http2: bool


class Connector:
    def __init__(self, settings: Settings) -> None:
        self._resolver = Resolver()
        self._protocols = ["h2", "http/1.1"] if settings.http2 else ["http/1.1"]
        # Less than the caller's deadline, which could not tell whom to blame.
        self._proxy_patience = min(PROXY_PATIENCE, settings.timeout / 2)
        # A context takes 30 ms to make, so it waits for its first use, unless it may be refused.
        self._context = _tls_context(settings.ca_file) if settings.ca_file else None

    async def connect(self, route: Route, may_be_private: bool, *, handshake: bool = True) -> Link:
        """Raises FetchError, or Drop if the host is private and may not be.

        Without `handshake`, TLS is left to the caller.
        """
        hostname, proxy = route.hostname, route.proxy
        addresses = await self.addresses(hostname, may_be_private, proxied=bool(proxy))
        stream: Stream | None = None
        try:
            if proxy:
                stream = await self._through(proxy, route)
                public = all(map(is_public, addresses))
            else:
                stream, address = await _race(addresses, route.port)
                public = is_public(address)
            protocol = None
            if route.tls and handshake:
                stream, protocol = await self._secure(stream, hostname, self._protocols)
            return Link(stream, public, protocol == "h2")
        except BaseException as error:
            if stream:
                stream.close()
            if isinstance(error, OSError):
                raise FetchError(describe(error)) from None
            raise

    async def addresses(
        self, hostname: str, may_be_private: bool, *, proxied: bool
    ) -> tuple[str, ...]:
        """Where the host may be reached. A proxied name has no address here. Raises as above."""
        addresses = known_addresses(hostname) if proxied else await self._resolver.resolve(hostname)
        if addresses and not may_be_private:
            first, addresses = addresses[0], tuple(filter(is_public, addresses))
            if not addresses:
                where = hostname if hostname == first else f"{hostname} ({first})"
                raise Drop("private address", f"{where} is not named in `allowed_domains`")
        return addresses

    async def _through(self, proxy: Proxy, route: Route) -> Stream:
        stream = await self._reach(proxy)
        try:
            if proxy.scheme == "socks5":
                await tunnels.socks_connect(stream, proxy, route.hostname, route.port)
            elif route.tls:
                await tunnels.http_connect(stream, proxy, route.hostname, route.port)
        except BaseException as error:
            stream.close()
            if isinstance(error, OSError):
                raise tunnels.proxy_fault(proxy, describe(error)) from None
            raise
        return stream

    async def _reach(self, proxy: Proxy) -> Stream:
        """The steps that involve the proxy alone, so that any failure is its own."""
        stream: Stream | None = None
        try:
            with trio.move_on_after(self._proxy_patience):
                stream, _ = await _race(await self._resolver.resolve(proxy.hostname), proxy.port)
                if proxy.scheme == "https":
                    stream, _ = await self._secure(stream, proxy.hostname, ["http/1.1"])
                elif proxy.scheme == "socks5":
                    await tunnels.socks_log_in(stream, proxy)
                return stream
            raise TimeoutError(f"no answer in {self._proxy_patience:g} s")
        except BaseException as error:
            if stream:
                stream.close()
            if isinstance(error, OSError) or type(error) is FetchError:
                raise tunnels.proxy_fault(proxy, describe(error)) from None
            raise

    async def _secure(
        self, stream: Stream, hostname: str, protocols: list[str]
    ) -> tuple[Stream, str | None]:
        self._context = self._context or _tls_context(None)
        self._context.set_alpn_protocols(protocols)  # Each connection copies them as it is made.
        try:
            secured = TlsStream(stream, self._context, hostname.strip("[]").rstrip("."))
            return secured, await secured.handshake()
        except ssl.SSLCertVerificationError as error:
            raise FetchError(
                f"the TLS certificate of {hostname} was refused: {error.verify_message.rstrip('.')}"
                " (to trust a private authority, set `ca_file`)",
                retryable=False,
            ) from None
        except ValueError:
            raise FetchError(f"no such host: {hostname}", retryable=False) from None


def _tls_context(ca_file: str | None) -> ssl.SSLContext:
    context = ssl.create_default_context()  # Reads SSL_CERT_FILE and SSL_CERT_DIR.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # It refuses certificates that browsers take.
    context.options |= _OP_LEGACY_SERVER_CONNECT
    context.set_ciphers(_CIPHERS)
    if not ssl.get_default_verify_paths().cafile:  # As with python.org's builds for macOS.
        import certifi

        context.load_verify_locations(certifi.where())
    if ca_file:
        try:
            context.load_verify_locations(os.path.expanduser(ca_file))
        except OSError as error:
            cause = (
                "it holds no certificate" if isinstance(error, ssl.SSLError) else describe(error)
            )
            raise UsageError(
                f"Cannot use {ca_file} as `ca_file`: {cause}. Name a file of PEM certificates."
            ) from None
    return context


async def _race(addresses: tuple[str, ...], port: int) -> tuple[Stream, str]:
    """Connects to whichever address answers first, taking IPv6 and IPv4 in turn."""
    if len(addresses) == 1:
        return await _dial(addresses[0], port), addresses[0]
    families: dict[bool, list[str]] = {}
    for address in addresses:
        families.setdefault(":" in address, []).append(address)
    in_turn = [address for address in chain(*zip_longest(*families.values())) if address]
    connected: list[tuple[Stream, str]] = []
    errors: list[OSError] = []

    async def attempt(address: str, failed: trio.Event) -> None:
        try:
            connected.append((await _dial(address, port), address))
            nursery.cancel_scope.cancel()
        except OSError as error:
            errors.append(error)
            failed.set()

    try:
        async with trio.open_nursery() as nursery:
            for address in in_turn[:MAX_ADDRESSES]:
                failed = trio.Event()
                nursery.start_soon(attempt, address, failed)
                with trio.move_on_after(_HEAD_START):
                    await failed.wait()
        if connected:
            return connected.pop(0)
    finally:
        for loser, _ in connected:
            loser.close()
    # A refusal says more than that this machine has no IPv6.
    raise max(errors, key=lambda error: isinstance(error, ConnectionError))


async def _dial(address: str, port: int) -> Stream:
    sock = socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET)
    try:
        sock.setblocking(False)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with suppress(BlockingIOError):
            sock.connect((address, port))
        await trio.lowlevel.wait_writable(sock)
        if code := sock.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
            raise OSError(code, os.strerror(code))
    except BaseException:
        close_socket(sock)
        raise
    return SocketStream(sock)
