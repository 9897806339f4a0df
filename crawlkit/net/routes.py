"""Where a connection leads, and a stream that has been opened to there."""

from typing import NamedTuple

from crawlkit.model.errors import FetchError
from crawlkit.net.proxies import Proxy, parse_proxy
from crawlkit.net.streams import Stream
from crawlkit.web.urls import Url


class Route(NamedTuple):
    """Where a connection leads. Requests with equal routes can share connections."""

    tls: bool
    hostname: str  # An IPv6 address has no brackets.
    port: int
    proxy: Proxy | None

    @property
    def forwarder(self) -> Proxy | None:
        """The proxy, if it reads our requests and forwards them, rather than tunnelling."""
        if self.proxy is None or self.tls or self.proxy.scheme == "socks5":
            return None
        return self.proxy


class OpenStream(NamedTuple):
    """A stream to a route's host, ready for the first request."""

    stream: Stream
    public: bool  # It leads to a public address, or through a proxy to a name.
    peer_address: str  # Empty through a proxy.
    http2: bool = False


def route_to(url: Url, proxy_url: str) -> Route:
    """The route of a request for the URL. An empty `proxy_url` means direct."""
    try:
        proxy = parse_proxy(proxy_url) if proxy_url else None
    except ValueError as error:
        raise FetchError(str(error), retryable=False) from None
    return Route(url.scheme == "https", url.hostname.strip("[]"), url.port, proxy)
