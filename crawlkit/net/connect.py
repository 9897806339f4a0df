"""Opening a stream to a host: directly or through a proxy, in the clear or with TLS."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import trio

from crawlkit.model.errors import FetchError, ProxyError
from crawlkit.model.settings import Settings
from crawlkit.net import tunnels
from crawlkit.net.addresses import Resolver, is_public, known_addresses, public_only
from crawlkit.net.dial import dial_first
from crawlkit.net.errors import NetworkDown, certificate_refused, describe
from crawlkit.net.issuers import ChainSearch, IssuerDownloader
from crawlkit.net.proxies import Proxy
from crawlkit.net.routes import OpenStream, Route
from crawlkit.net.streams import Stream, TlsStream
from crawlkit.net.tls import (
    Intermediates,
    TlsClient,
    UnknownIssuer,
    ca_file_context,
    tls_context,
    unverified_certificate,
)
from crawlkit.web.cache import BoundedCache
from crawlkit.web.urls import Url

MAX_PROXY_SECONDS = 15.0
_REMEMBERED_HOSTS = 4096


def proxy_timeout(settings: Settings) -> float:
    """Seconds to reach a proxy: less than `timeout`, which could not tell whose fault it was."""
    return min(MAX_PROXY_SECONDS, settings.timeout / 2)


class Connector:
    """Opens streams under a crawl's rules for proxies, private addresses and certificates.

    Its methods raise FetchError, or Drop if a host is private and may not be.
    """

    def __init__(self, settings: Settings) -> None:
        if settings.ca_file:
            ca_file_context(settings.ca_file)  # Refuses a bad file now, not at the first https URL.
        self._settings = settings
        self._resolver = Resolver()
        self._tls = TlsClient(partial(tls_context, settings.ca_file))
        self._issuers = IssuerDownloader(settings.user_agent)
        self._intermediates: BoundedCache[Route, Intermediates] = BoundedCache(_REMEMBERED_HOSTS)

    async def connect(
        self, route: Route, may_be_private: bool, *, offer_http2: bool = False
    ) -> OpenStream:
        """A stream to the route's host, with verified TLS if the route has TLS."""
        try:
            return await self._connect(route, may_be_private, offer_http2=offer_http2)
        except UnknownIssuer as error:
            return await self._complete_chain(route, may_be_private, offer_http2, cause=str(error))

    async def connect_without_tls(self, route: Route, may_be_private: bool) -> OpenStream:
        """A stream to the route's host, for a caller that makes any TLS handshake itself."""
        proxy = route.proxy
        addresses = await self.addresses(route.hostname, may_be_private, proxied=bool(proxy))
        if proxy:
            stream = await self._connect_through(proxy, route)
            return OpenStream(stream, public=all(map(is_public, addresses)), peer_address="")
        try:
            stream, address = await dial_first(addresses, route.port)
        except OSError as error:
            raise FetchError(describe(error)) from None
        return OpenStream(stream, public=is_public(address), peer_address=address)

    async def addresses(
        self, hostname: str, may_be_private: bool, *, proxied: bool
    ) -> tuple[str, ...]:
        """Where the host may be reached. A proxy looks names up itself, so those have none here."""
        addresses = known_addresses(hostname) if proxied else await self._resolver.resolve(hostname)
        return addresses if may_be_private else public_only(hostname, addresses)

    async def verified_issuers(self, route: Route, may_be_private: bool) -> Intermediates:
        """The certificates that link the route's host to a trusted root, that root included.

        This is for clients that cannot fetch a missing intermediate by themselves.
        """
        opened = await self.connect(route, may_be_private)
        opened.stream.close()
        assert isinstance(opened.stream, TlsStream)
        return tuple(opened.stream.verified_chain()[1:])

    async def _connect(
        self,
        route: Route,
        may_be_private: bool,
        *,
        offer_http2: bool = False,
        intermediates: Intermediates = (),
    ) -> OpenStream:
        """Raises UnknownIssuer, beside the usual errors."""
        opened = await self.connect_without_tls(route, may_be_private)
        if not route.tls:
            return opened
        with _closing_on_error(opened.stream):
            secured = await self._tls.handshake(
                opened.stream,
                route.hostname,
                protocols=("h2", "http/1.1") if offer_http2 else ("http/1.1",),
                intermediates=intermediates or self._intermediates.get(route) or (),
            )
        return opened._replace(stream=secured, http2=secured.tls.selected_alpn_protocol() == "h2")

    async def _complete_chain(
        self, route: Route, may_be_private: bool, offer_http2: bool, *, cause: str
    ) -> OpenStream:
        """Connects to a site whose chain is incomplete, with the issuers that can be fetched."""
        # A failed handshake does not give up the certificate, so it takes one more connection.
        unverified = await self.connect_without_tls(route, may_be_private)
        with _closing_on_error(unverified.stream):
            certificate = await unverified_certificate(unverified.stream, route.hostname)
        unverified.stream.close()

        async def open_issuers_route(issuers_route: Route) -> OpenStream:
            # The URL is the site's choice, so it is under the same rules as a link on that site.
            is_allowed = issuers_route.hostname in self._settings.allowed_domains
            return await self._connect(issuers_route, is_allowed or not unverified.public)

        async def download(url: Url) -> list[bytes]:
            return await self._issuers.intermediates_at(url, route.proxy, open_issuers_route)

        async def connect(intermediates: Intermediates) -> OpenStream:
            opened = await self._connect(
                route, may_be_private, offer_http2=offer_http2, intermediates=intermediates
            )
            self._intermediates.put(route, intermediates)
            return opened

        search = ChainSearch(hostname=route.hostname, download=download, connect=connect)
        if opened := await search.extend(certificate):
            return opened
        failures = [*search.failures, certificate_refused(route.hostname, cause)]
        # If one of them may pass, so may the whole search.
        raise max(failures, key=lambda failure: failure.retryable)

    async def _connect_through(self, proxy: Proxy, route: Route) -> Stream:
        """A stream to the proxy: a tunnel to the host, unless the proxy forwards requests."""
        stream = await self._reach_proxy(proxy)
        with _closing_on_error(stream):
            try:
                if proxy.scheme == "socks5":
                    await tunnels.socks_connect(stream, proxy, route.hostname, route.port)
                elif route.tls:
                    await tunnels.http_connect(stream, proxy, route.hostname, route.port)
            except OSError as error:
                raise tunnels.proxy_fault(proxy, describe(error)) from None
        return stream

    async def _reach_proxy(self, proxy: Proxy) -> Stream:
        """The steps that involve the proxy alone, so that any failure is its own."""
        seconds = proxy_timeout(self._settings)
        try:
            with trio.move_on_after(seconds):
                addresses = await self._resolver.resolve(proxy.hostname)
                stream, _ = await dial_first(addresses, proxy.port)
                with _closing_on_error(stream):
                    if proxy.scheme == "https":
                        return await self._tls.handshake(stream, proxy.hostname)
                    if proxy.scheme == "socks5":
                        await tunnels.socks_log_in(stream, proxy)
                    return stream
        except (NetworkDown, ProxyError):
            raise
        except UnknownIssuer as error:
            refusal = certificate_refused(proxy.hostname, str(error))
            raise tunnels.proxy_fault(proxy, refusal) from None
        except (FetchError, OSError) as error:
            raise tunnels.proxy_fault(proxy, describe(error)) from None
        raise tunnels.proxy_fault(proxy, f"no answer in {seconds:g} s")


@contextmanager
def _closing_on_error(stream: Stream) -> Iterator[None]:
    """Closes the stream if the block fails or is cancelled. An OSError becomes a FetchError."""
    try:
        yield
    except BaseException as error:
        stream.close()
        if isinstance(error, OSError):
            raise FetchError(describe(error)) from None
        raise
