"""Downloading the intermediate certificates that a site leaves out of its chain, as browsers do.

A certificate's Authority Information Access extension says where its issuer's can be had. Nothing
here is trusted: `TlsClient` still has to find a path from the site to a root that it knows.
"""

from collections.abc import Awaitable, Callable

import attrs
import trio

from crawlkit.model.errors import Drop, FetchError, ProxyError
from crawlkit.net.connection import Http1Connection
from crawlkit.net.errors import NetworkDown, describe
from crawlkit.net.proxies import Proxy
from crawlkit.net.routes import OpenStream, Route, route_to
from crawlkit.net.tls import Intermediates, UnknownIssuer
from crawlkit.web.cache import BoundedCache
from crawlkit.web.headers import header, is_redirect
from crawlkit.web.urls import Url, parse_url

OpenRoute = Callable[[Route], Awaitable[OpenStream]]

# For one site: so many downloads, and so many handshakes with what they gave.
MAX_TRIES = 8
_MAX_CERTIFICATES_IN_FILE = 32
MAX_DOWNLOAD_SIZE = 256 * 1024
MAX_DOWNLOAD_SECONDS = 15.0
_MAX_REDIRECTS = 3
_CACHED_BYTES = 4 * 2**20


class IssuerDownloader:
    """Remembers its downloads, since most sites that lack an intermediate lack a common one."""

    def __init__(self, user_agent: str) -> None:
        self._user_agent = user_agent.encode()
        self._downloads: BoundedCache[str, bytes] = BoundedCache(_CACHED_BYTES)

    async def intermediates_at(
        self, url: Url, proxy: Proxy | None, open_route: OpenRoute
    ) -> list[bytes]:
        """Raises FetchError or OSError if the download fails, or Drop for a private address."""
        from crawlkit.net.certificates import intermediates_in  # Slow to import.

        download = self._downloads.get(url.text)
        if download is None:
            with trio.move_on_after(MAX_DOWNLOAD_SECONDS):
                download = await self._download(url, proxy, open_route)
            if download is None:
                raise FetchError(f"no answer in {MAX_DOWNLOAD_SECONDS:g} s")
        intermediates = intermediates_in(download)[:_MAX_CERTIFICATES_IN_FILE]
        if intermediates:
            self._downloads.put(url.text, download, weight=len(download) + len(url.text))
        return intermediates

    async def _download(self, url: Url, proxy: Proxy | None, open_route: OpenRoute) -> bytes:
        for _ in range(1 + _MAX_REDIRECTS):
            route = route_to(url, "")._replace(proxy=proxy)
            connection = Http1Connection(route, await open_route(route))
            try:
                headers = [(b"Host", url.host.encode()), (b"User-Agent", self._user_agent)]
                head = await connection.send_request("GET", url, headers, b"")
                if head.status == 200:
                    return await _read_body(connection)
            finally:
                connection.stream.close()
            location = (header(head.headers, b"location") or b"").decode("latin-1")
            target = parse_url(location, url.bare)
            if target is None or not is_redirect(head.status, head.headers):
                raise FetchError(f"HTTP {head.status}", retryable=head.status >= 500)
            url = target
        raise FetchError("too many redirects", retryable=False)


@attrs.define(kw_only=True)
class ChainSearch:
    """A depth-first search for the intermediates that link one site to a trusted root.

    A certificate may name several URLs, and a file may hold several issuers. Some may be down,
    expired, or lead to a root that we do not trust.
    """

    hostname: str
    download: Callable[[Url], Awaitable[list[bytes]]]
    connect: Callable[[Intermediates], Awaitable[OpenStream]]  # It may raise UnknownIssuer.
    failures: list[FetchError] = attrs.Factory(list)
    _fetched: set[str] = attrs.Factory(set)
    _downloaded: list[bytes] = attrs.Factory(list)
    _tried: set[Intermediates] = attrs.Factory(set)

    async def extend(self, certificate: bytes, chain: Intermediates = ()) -> OpenStream | None:
        """Try each issuer of the certificate, which is the last of the chain or the site's own."""
        from crawlkit.net.certificates import is_issuer, issuer_urls  # Slow to import.

        urls = filter(None, map(parse_url, issuer_urls(certificate)))
        while len(self._tried) < MAX_TRIES:
            # An issuer that failed above an expired intermediate may work above its renewal.
            unused = (each for each in self._downloaded if each not in chain)
            candidates = (each for each in unused if (*chain, each) not in self._tried)
            if issuer := next((each for each in candidates if is_issuer(each, certificate)), None):
                if opened := await self._try((*chain, issuer)):
                    return opened
            elif url := next(urls, None):
                await self._fetch(url)
            else:
                break
        return None

    async def _try(self, chain: Intermediates) -> OpenStream | None:
        self._tried.add(chain)
        try:
            return await self.connect(chain)
        except UnknownIssuer:
            return await self.extend(chain[-1], chain)
        except FetchError as error:
            if error.retryable:
                raise  # The site is at fault, and not this chain.
            self.failures.append(error)
            return None

    async def _fetch(self, url: Url) -> None:
        if url.text in self._fetched or len(self._fetched) == MAX_TRIES:
            return
        self._fetched.add(url.text)
        try:
            self._downloaded += await self.download(url)
        except (NetworkDown, ProxyError):
            raise
        except (FetchError, OSError, Drop, UnknownIssuer) as error:
            retryable = isinstance(error, OSError) or getattr(error, "retryable", False)
            cause = (
                f"the TLS certificate of {self.hostname} comes without its issuer's, which could"
                f" not be fetched: {describe(error)} (to supply it, set `ca_file`)"
            )
            self.failures.append(FetchError(cause, retryable=retryable))


async def _read_body(connection: Http1Connection) -> bytes:
    body = b""
    while data := await connection.read():
        body += data
        if len(body) > MAX_DOWNLOAD_SIZE:
            raise FetchError(f"it is over {MAX_DOWNLOAD_SIZE // 1024} KiB", retryable=False)
    return body
