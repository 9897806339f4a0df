"""Watches one page's requests: gives them their headers, and decides where the page may go.

It uses the DevTools protocol, because Playwright's routes see no redirect, and headers that they
add follow one to any origin.
"""

import asyncio
from base64 import b64decode, b64encode
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import attrs
from playwright.async_api import CDPSession, Error, Request

from crawlkit import FetchError
from crawlkit.extend import (
    Call,
    RawHeaders,
    Relay,
    Reply,
    Settings,
    Url,
    header,
    parse_url,
    too_large,
)

Paused = dict[str, Any]

# The browser sets these from the jar and its own options.
_BROWSERS_OWN = (b"cookie", b"user-agent", b"referer", b"host", b"content-length", b"connection")
_NEVER_PASSED_ON = (b"transfer-encoding", b"proxy-authorization", b"accept-encoding")
_FOR_ONE_REQUEST = (b"accept", b"content-type", b"range", b"if-none-match", b"if-modified-since")
# The body is decoded by now, and the cookies are in the browser.
_SPENT = (b"content-encoding", b"content-length", b"transfer-encoding", b"set-cookie")
_REDIRECTS = (301, 302, 303, 307, 308)


class Traffic:
    """`verdict` is set if the visit must end with something other than a rendered page."""

    def __init__(
        self, call: Call, settings: Settings, relay: Relay, admit: Callable[[Url], Awaitable[None]]
    ) -> None:
        self.verdict: asyncio.Future[Reply] = asyncio.get_running_loop().create_future()
        self.document = Reply(200, [], b"", public=True)  # The head of the page that is showing.
        self.acting = False  # The page action has begun.
        self._navigating = 0
        self._call = call
        self._settings = settings
        self._relay = relay
        self._admit = admit
        self._documents = 0
        self._loading, self._size = "", 0

    @property
    def is_whole(self) -> bool:
        """Whether a page is showing, all of whose HTML has come."""
        return not (self._loading or self._navigating)

    async def watch(self, devtools: CDPSession) -> None:
        self._devtools = devtools
        self._main_frame = (await devtools.send("Page.getFrameTree"))["frameTree"]["frame"]["id"]
        devtools.on("Fetch.requestPaused", self._paused)
        devtools.on("Network.dataReceived", self._received)
        devtools.on("Network.loadingFinished", self._finished)
        devtools.on("Network.loadingFailed", self._stopped)
        await devtools.send("Network.enable")
        patterns = [{"urlPattern": "*"}, {"resourceType": "Document", "requestStage": "Response"}]
        await devtools.send("Fetch.enable", {"patterns": patterns})

    def end(self, verdict: Reply | Exception) -> None:
        if self.verdict.done():
            return
        if isinstance(verdict, Reply):
            self.verdict.set_result(verdict)
        else:
            self.verdict.set_exception(verdict)

    def failed(self, request: Request) -> None:
        """Hears of every request that failed. That ends the visit only if it was for the page."""
        cause, url = request.failure or "", parse_url(request.url)
        if not url or "ERR_ABORTED" in cause or not request.is_navigation_request():
            return
        if request.frame.parent_frame is None:
            fault = FetchError(
                f"Chromium met {cause.removeprefix('net::')}", retryable="ERR_CERT" not in cause
            )
            self.end(self._relay.faults.get(url.host) or fault)

    async def _paused(self, paused: Paused) -> None:
        url = parse_url(paused["request"]["url"])
        answered = "responseStatusCode" in paused or "responseErrorReason" in paused
        if url and paused["resourceType"] == "Document" and paused["frameId"] == self._main_frame:
            self._navigating += 1
            try:
                await (self._arrive(paused, url) if answered else self._depart(paused, url))
            except Exception as error:
                # A script may call its own navigation off. A crash is noticed elsewhere.
                if not isinstance(error, Error) or self._documents == 1:
                    self.end(error)
            finally:
                self._navigating -= 1
            return
        with suppress(Error):  # The page no longer wants it.
            if paused["resourceType"] == "Media":
                await self._send("failRequest", paused, errorReason="Aborted")
            elif answered or url is None:
                await self._send("continueRequest", paused)
            else:
                if paused["resourceType"] == "Document":
                    self._relay.frames.add(url.host)
                await self._send("continueRequest", paused, **self._headers(paused, url))

    async def _depart(self, paused: Paused, url: Url) -> None:
        spec, first = self._call.spec, not self._documents
        self._documents += 1
        changes = self._headers(paused, url, first=first)
        if first and (spec.method != "GET" or spec.body):
            changes |= {"method": spec.method, "postData": b64encode(spec.body).decode()}
        elif not first:
            leaves = url.origin != self._call.url.origin and paused["request"]["method"] == "GET"
            if leaves and not self.acting:
                # As a redirect it gets that site's cookies, proxy and headers.
                target = url.text + paused["request"].get("urlFragment", "")
                self.end(Reply(303, [(b"location", target.encode())], b"", self._relay.public))
                return
            await self._admit(url)
            self._relay.pages.add(url.host)
            self._relay.hung_up.discard(url.host)
        await self._send("continueRequest", paused, **changes)

    async def _arrive(self, paused: Paused, url: Url) -> None:
        if "responseErrorReason" in paused:
            # Only once it has run its course does the error get a name, in `failed`.
            await self._send("continueRequest", paused)
            return
        status, headers = paused["responseStatusCode"], _raw(paused.get("responseHeaders", []))
        first = self._documents == 1
        if status in _REDIRECTS and header(headers, b"location"):
            if first:
                self.end(Reply(status, headers, b"", self._relay.public))
            else:
                await self._send("continueRequest", paused)
            return
        if status in (204, 205) and not first:  # The page stays as it is.
            await self._send("continueRequest", paused)
            return
        self.document = Reply(status, headers, b"", self._relay.public, "" if first else url.text)
        self._loading, self._size = paused["networkId"], 0
        if self._call.spec.method == "HEAD" or status in (204, 205, 304):
            self.end(self.document)
        elif not _is_rendered(self.document):
            self.end(attrs.evolve(self.document, body=await self._read(paused, url)))
        elif encoding := self._settings.encoding:
            label = (b"content-type", f"text/html; charset={encoding}".encode())
            await self._send(
                "fulfillRequest",
                paused,
                responseCode=200,
                responseHeaders=_listed([*(h for h in headers if h[0] != label[0]), label]),
                body=b64encode(await self._read(paused, url)).decode(),
            )
        else:
            await self._send("continueRequest", paused)

    async def _read(self, paused: Paused, url: Url) -> bytes:
        """Take the body away from the browser, which then no longer checks that it is whole."""
        limit, body = self._settings.max_body_size, bytearray()
        stream = (await self._send("takeResponseBodyAsStream", paused))["stream"]
        piece = {"eof": False}
        while not piece["eof"]:
            piece = await self._devtools.send("IO.read", {"handle": stream, "size": 2**20})
            data = str(piece["data"])
            body += b64decode(data) if piece.get("base64Encoded") else data.encode()
            if len(body) > limit:
                raise too_large(limit)
        sent = {h["name"].lower(): h["value"].lower() for h in paused["responseHeaders"]}
        if sent.get("content-length", "").isdigit() and "content-encoding" not in sent:
            is_cut = len(body) < int(sent["content-length"])
        else:
            may_hang_up = url.scheme == "https" and "close" in sent.get("connection", "")
            is_cut = url.host in self._relay.hung_up and not may_hang_up
        if is_cut:
            raise FetchError("the connection closed before the end of the body")
        return bytes(body)

    def _received(self, data: dict[str, Any]) -> None:
        if data["requestId"] == self._loading:
            self._size += data["dataLength"]
            if self._size > self._settings.max_body_size:
                self.end(too_large(self._settings.max_body_size))

    def _finished(self, loaded: dict[str, Any]) -> None:
        if loaded["requestId"] == self._loading:
            self._loading = ""

    def _stopped(self, failed: dict[str, Any]) -> None:
        """A script may stop its own page from loading, or leave it."""
        if failed.get("canceled"):
            self._finished(failed)

    def _headers(self, paused: Paused, url: Url, *, first: bool = False) -> dict[str, Any]:
        """The spider's headers go to the request's own origin, and nowhere else."""
        if url.origin != self._call.url.origin:
            return {}
        left_out = _BROWSERS_OWN + _NEVER_PASSED_ON + (() if first else _FOR_ONE_REQUEST)
        ours = {name: value for name, value in self._call.headers if name not in left_out}
        own = {n.lower().encode(): v.encode() for n, v in paused["request"]["headers"].items()}
        headers = {**own, **ours} if first else {**ours, **own}
        return {"headers": _listed(list(headers.items()))} if ours else {}

    async def _send(self, method: str, paused: Paused, /, **fields: Any) -> Any:
        fields["requestId"] = paused["requestId"]
        return await self._devtools.send(f"Fetch.{method}", fields)


def _is_rendered(reply: Reply) -> bool:
    kind = (header(reply.headers, b"content-type") or b"html").partition(b";")[0].lower()
    saved = (header(reply.headers, b"content-disposition") or b"").lower().startswith(b"attachment")
    return 200 <= reply.status < 300 and b"html" in kind and not saved


def _raw(listed: list[dict[str, str]]) -> RawHeaders:
    pairs = ((h["name"].lower().encode(), h["value"].encode(errors="replace")) for h in listed)
    return [pair for pair in pairs if pair[0] not in _SPENT]


def _listed(headers: RawHeaders) -> list[dict[str, str]]:
    return [{"name": n.decode(), "value": v.decode(errors="replace")} for n, v in headers]
