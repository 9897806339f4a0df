"""Downloading the intermediate certificates that a site leaves out of its chain, as browsers do.

A certificate's Authority Information Access extension says where its issuer's can be had. Nothing
here is trusted: `TlsClient` still has to find a path from the site to a root that it knows.
"""

from collections.abc import Awaitable, Callable

import trio

from crawlkit.model.errors import FetchError
from crawlkit.net.connection import Http1Connection
from crawlkit.net.proxies import Proxy
from crawlkit.net.routes import OpenStream, Route, route_to
from crawlkit.web.cache import BoundedCache
from crawlkit.web.headers import header, is_redirect
from crawlkit.web.urls import Url, parse_url

OpenRoute = Callable[[Route], Awaitable[OpenStream]]

MAX_INTERMEDIATES = 8
MAX_DOWNLOAD_SIZE = 256 * 1024
MAX_DOWNLOAD_SECONDS = 15.0
_MAX_REDIRECTS = 3
_CACHED_BYTES = 4 * 2**20


class IssuerDownloader:
    """Remembers its downloads, since most sites that lack an intermediate lack a common one."""

    def __init__(self, user_agent: str) -> None:
        self._user_agent = user_agent.encode()
        self._downloads: BoundedCache[str, bytes] = BoundedCache(_CACHED_BYTES)

    async def issuer_of(
        self, certificate: bytes, proxy: Proxy | None, open_route: OpenRoute
    ) -> list[bytes]:
        """The intermediates at the first http or https URL that the certificate names, if any.

        Raises FetchError or OSError if the download fails, or Drop for a private address.
        """
        from crawlkit.net.certificates import intermediates_in, issuer_urls  # Slow to import.

        url = next(filter(None, map(parse_url, issuer_urls(certificate))), None)
        if url is None:
            return []
        download = self._downloads.get(url.text)
        if download is None:
            with trio.move_on_after(MAX_DOWNLOAD_SECONDS):
                download = await self._download(url, proxy, open_route)
            if download is None:
                raise FetchError(f"no answer in {MAX_DOWNLOAD_SECONDS:g} s")
        intermediates = intermediates_in(download)[:MAX_INTERMEDIATES]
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


async def _read_body(connection: Http1Connection) -> bytes:
    body = b""
    while data := await connection.read():
        body += data
        if len(body) > MAX_DOWNLOAD_SIZE:
            raise FetchError(f"it is over {MAX_DOWNLOAD_SIZE // 1024} KiB", retryable=False)
    return body
