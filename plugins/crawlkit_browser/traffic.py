"""Watching one page's requests: giving them their headers, and deciding where the page may go."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any

import attrs
from playwright.async_api import Error

from crawlkit import FetchError
from crawlkit.extend.sessions import (
    NEVER_FORWARDED,
    BodyCutOff,
    Call,
    RawHeaders,
    Reply,
    Settings,
    Url,
    has_body,
    header,
    is_redirect,
    media_type,
    too_large,
)
from crawlkit_browser.capture import CAPTURED_TYPES, Capture
from crawlkit_browser.chromium import listening
from crawlkit_browser.interception import Paused
from crawlkit_browser.relay import Relay
from crawlkit_browser.tab import Tab

# The browser sets these itself, from the jar and from its own options.
_SET_BY_BROWSER = NEVER_FORWARDED | {
    b"cookie",
    b"user-agent",
    b"referer",
    b"host",
    b"connection",
    b"accept-encoding",
}
# These describe the request for the page itself, and would be wrong for its images and scripts.
_FIRST_REQUEST_ONLY = frozenset(
    (b"accept", b"content-type", b"range", b"if-none-match", b"if-modified-since")
)


class IssuerUnknownToChromium(FetchError):
    """Chromium could not trace a page's certificate to an authority that it knows."""

    def __init__(self, host: str) -> None:
        super().__init__(f"Chromium does not know who issued the certificate of {host}")
        self.host = host


class Traffic:
    """`early_end` gets a result if the visit must end with something other than a rendered page."""

    def __init__(
        self,
        *,
        tab: Tab,
        call: Call,
        settings: Settings,
        relay: Relay,
        admit: Callable[[Url], Awaitable[None]],
        capture: Capture | None,
        block: frozenset[str],
    ) -> None:
        self.early_end: asyncio.Future[Reply] = asyncio.get_running_loop().create_future()
        self.document: Reply | None = None  # The head of the page that is showing.
        self.acting = False  # The page action has begun.
        self._tab = tab
        self._call = call
        self._settings = settings
        self._relay = relay
        self._admit = admit
        self._capture = capture
        self._block = block | {"media"}
        self._first_headers = [f for f in call.headers if f[0].lower() not in _SET_BY_BROWSER]
        self._later_headers = [
            f for f in self._first_headers if f[0].lower() not in _FIRST_REQUEST_ONLY
        ]
        self._navigations = 0  # Requests for a document in the main frame, redirects included.
        self._navigation_urls: dict[str, Url] = {}  # By network id, until each has ended.
        self._failed_documents: set[str] = set()  # Their network ids.
        self._document_id = ""  # The network id of `document`.
        self._document_size = 0

    @property
    def is_whole(self) -> bool:
        """Whether a page is showing, all of whose HTML has come, and no other is on its way."""
        return self.document is not None and not self._navigation_urls

    @asynccontextmanager
    async def watching(self) -> AsyncIterator[None]:
        """Handles the tab's requests while the block runs."""
        listeners = {
            "Network.dataReceived": self._on_data,
            "Network.loadingFinished": self._on_finished,
            "Network.loadingFailed": self._on_failed,
        }
        with listening(self._tab.devtools, listeners):
            await self._tab.pause_responses(
                ("Document", *CAPTURED_TYPES) if self._capture else ("Document",)
            )
            self._tab.handle_paused = self._handle_paused
            try:
                yield
            finally:
                self._tab.handle_paused = None

    def note_document_ended(self) -> None:
        """Stops waiting for the rest of the HTML of the page that is showing."""
        self._navigation_urls.pop(self._document_id, None)

    def end(self, result: Reply | Exception) -> None:
        """Ends the visit early. The first result stands."""
        if self.early_end.done():
            return
        if isinstance(result, Reply):
            self.early_end.set_result(result)
        else:
            self.early_end.set_exception(result)

    async def _handle_paused(self, paused: Paused) -> None:
        is_page = paused.resource_type == "Document" and paused.frame == self._tab.main_frame
        try:
            if paused.url is None:
                await paused.resume()
            elif not is_page:
                await self._handle_resource(paused, paused.url)
            elif paused.is_request:
                await self._handle_page_request(paused, paused.url)
            else:
                await self._handle_page_response(paused, paused.url)
        except Error as error:
            # A script may call off its own request or navigation. A crash is noticed elsewhere.
            if is_page and self._navigations == 1:
                self.end(error)
        except Exception as error:
            self.end(error)

    async def _handle_resource(self, paused: Paused, url: Url) -> None:
        """Handles anything but the page's own document: a frame, a script, an image, some data."""
        capture = self._capture if self._capture and self._capture.wants(paused) else None
        is_favicon = paused.resource_type == "Other" and url.path == "/favicon.ico"
        if paused.resource_type.lower() in self._block or is_favicon:
            await paused.fail()
        elif paused.is_request:
            if paused.resource_type == "Document":
                self._relay.frames.add(url.host)
            if capture:
                capture.pending.add(paused.network_id)
            await paused.resume(headers=self._headers_for(paused, url))
        elif capture:
            await capture.take(paused, self._relay.hung_up)
        else:
            await paused.resume()

    async def _handle_page_request(self, paused: Paused, url: Url) -> None:
        """Sends the crawl's own request, or decides whether the page may go on to another."""
        if paused.network_id in self._failed_documents:
            # A script that navigates twice can call off the first request before we hear of it.
            return
        self._navigations += 1
        self._navigation_urls[paused.network_id] = url
        spec = self._call.spec
        if self._navigations == 1:
            headers = _merged(paused.request_headers, self._first_headers)
            method = "" if spec.method == "GET" and not spec.body else spec.method
            await paused.resume(headers=headers, method=method, body=spec.body)
        elif url.origin != self._call.url.origin and paused.method == "GET" and not self.acting:
            # As a redirect, it gets that site's cookies, proxy and headers from the crawl.
            self.end(Reply(303, [(b"location", url.text.encode())], b"", self._relay.public))
        else:
            await self._admit(url)
            self._relay.pages.add(url.host)
            self._relay.hung_up.discard(url.host)
            await paused.resume(headers=self._headers_for(paused, url))

    async def _handle_page_response(self, paused: Paused, url: Url) -> None:
        """Lets Chromium render a page, and ends the visit with any other response."""
        status, headers = paused.status, paused.response_headers
        is_first = self._navigations == 1
        head = Reply(
            status,
            headers,
            b"",
            public=self._relay.public,
            url="" if is_first else url.text,
            reason=paused.reason,
        )
        redirects = is_redirect(status, headers)
        if redirects and is_first:
            # The crawl follows it, as it would any other.
            self.end(attrs.evolve(head, headers=_with_route(headers, self._call.url.route)))
            return
        # An error gets its name only as it runs its course, in `_on_failed`. After a 204 or 205
        # the page that is showing stays.
        if paused.has_failed or redirects or (status in (204, 205) and not is_first):
            await paused.resume()
            return
        if self._call.check_headers:
            self._call.check_headers(status, headers)
        if not has_body(self._call.spec.method, status):
            self.end(head)
        elif not _is_rendered(head):
            self.end(await self._with_body(head, paused))
        else:
            self._tab.storage.note_shown(url)
            await self._render(head, paused)

    async def _render(self, head: Reply, paused: Paused) -> None:
        """Lets Chromium show the page. Under two settings, its body has to pass through us."""
        # When a page's script leaves it early, Chromium may never report the end of its request.
        self.note_document_ended()
        self._document_id = paused.network_id
        self._document_size = 0
        encoding = self._settings.encoding
        if not encoding and not self._settings.allow_truncated:
            self.document = head
            await paused.resume()
            return
        self.document = await self._with_body(head, paused)
        headers = head.headers
        if encoding:
            headers = _merged(
                headers, [(b"content-type", f"text/html; charset={encoding}".encode())]
            )
        await paused.give_body(self.document.body, headers)

    async def _with_body(self, head: Reply, paused: Paused) -> Reply:
        body = await paused.take_body(self._settings.max_body_size)
        truncated = paused.is_cut_off(body, self._relay.hung_up)
        if truncated and not self._settings.allow_truncated:
            raise BodyCutOff("the connection closed before the end of the body")
        return attrs.evolve(head, body=body, truncated=truncated)

    def _on_data(self, event: dict[str, Any]) -> None:
        if event["requestId"] in self._navigation_urls:
            self._document_size += event["dataLength"]
            if self._document_size > self._settings.max_body_size:
                self.end(too_large(self._settings.max_body_size))

    def _on_finished(self, event: dict[str, Any]) -> None:
        self._navigation_urls.pop(event["requestId"], None)

    def _on_failed(self, event: dict[str, Any]) -> None:
        """Ends the visit if the request was for the page, and no script had called it off."""
        if self._capture:
            self._capture.pending.discard(event["requestId"])
        if event["type"] == "Document":
            self._failed_documents.add(event["requestId"])
        url = self._navigation_urls.pop(event["requestId"], None)
        cause = event["errorText"].removeprefix("net::")
        if url is None or cause == "ERR_ABORTED":
            return
        if url.host in self._relay.errors:
            self.end(self._relay.errors[url.host])
        elif cause == "ERR_CERT_AUTHORITY_INVALID":
            self.end(IssuerUnknownToChromium(url.host))
        else:
            self.end(FetchError(f"Chromium met {cause}", retryable="ERR_CERT" not in cause))

    def _headers_for(self, paused: Paused, url: Url) -> RawHeaders | None:
        """Adds the spider's headers to a later request, if that goes to the call's own origin."""
        if not self._later_headers or url.origin != self._call.url.origin:
            return None
        return _merged(self._later_headers, paused.request_headers)


def _is_rendered(head: Reply) -> bool:
    """Whether the response is a page to show, rather than an error, data or a download."""
    disposition = (header(head.headers, b"content-disposition") or b"").lower()
    kind = media_type(head.headers) or "text/html"
    return 200 <= head.status < 300 and "html" in kind and not disposition.startswith(b"attachment")


def _with_route(headers: RawHeaders, route: str) -> RawHeaders:
    """A redirect's headers, such that `/app#/tea` leads to `/app/#/tea` as it does in a browser."""
    return [
        (name, value + route.encode() if name == b"location" and b"#" not in value else value)
        for name, value in headers
    ]


def _merged(headers: RawHeaders, overriding: RawHeaders) -> RawHeaders:
    """Both lists as one, where the second wins for a name in any letter case."""
    return list({name.lower(): (name, value) for name, value in headers + overriding}.values())
