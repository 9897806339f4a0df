"""A request or response that Chromium has paused for us, by the DevTools protocol's Fetch domain.

Playwright's own routes would not do: they see no redirect, and headers that they add follow one to
any origin.
"""

from base64 import b64decode, b64encode
from typing import Any

from playwright.async_api import CDPSession

from crawlkit.extend.sessions import RawHeaders, header, parse_url, too_large

# These no longer hold once Chromium has decoded the body and taken the cookies.
_CONSUMED = (b"content-encoding", b"content-length", b"transfer-encoding", b"set-cookie")
_READ_SIZE = 2**20


class Paused:
    """One `Fetch.requestPaused` event. Its methods raise Error if the page has called it off."""

    def __init__(self, devtools: CDPSession, event: dict[str, Any]) -> None:
        self._devtools = devtools
        self._event = event
        request = event["request"]
        self.url = parse_url(request["url"] + request.get("urlFragment", ""))
        self.method: str = request["method"]
        self.resource_type: str = event["resourceType"]
        self.frame: str = event["frameId"]
        self.network_id: str = event.get("networkId", "")  # Its id in the Network domain's events.
        self.status: int = event.get("responseStatusCode", 0)
        self.reason: str = event.get("responseStatusText", "")
        self.has_failed = "responseErrorReason" in event
        self.is_request = not self.status and not self.has_failed

    @property
    def request_headers(self) -> RawHeaders:
        return [_raw(name, value) for name, value in self._event["request"]["headers"].items()]

    @property
    def response_headers(self) -> RawHeaders:
        """The headers, in lower case, that describe the response as the page gets it."""
        return [field for field in self._sent_headers() if field[0] not in _CONSUMED]

    async def resume(
        self, *, headers: RawHeaders | None = None, method: str = "", body: bytes = b""
    ) -> None:
        """Lets it go on. A request may be given other headers, or a method and a body."""
        changes: dict[str, Any] = {}
        if headers:
            changes["headers"] = _listed(headers)
        if method:
            changes |= {"method": method, "postData": b64encode(body).decode()}
        await self._send("continueRequest", **changes)

    async def fail(self, reason: str = "Aborted") -> None:
        await self._send("failRequest", errorReason=reason)

    async def take_body(self, limit: int) -> bytes:
        """Takes the decoded body from Chromium, which then no longer checks that it is whole."""
        stream = (await self._send("takeResponseBodyAsStream"))["stream"]
        body = bytearray()
        while True:
            piece = await self._devtools.send("IO.read", {"handle": stream, "size": _READ_SIZE})
            data = piece["data"]
            body += b64decode(data) if piece.get("base64Encoded") else data.encode()
            if len(body) > limit:
                raise too_large(limit)
            if piece["eof"]:
                await self._devtools.send("IO.close", {"handle": stream})
                return bytes(body)

    def is_cut_off(self, body: bytes, hung_up: set[str]) -> bool:
        """Whether a body that was taken ended early. `hung_up` is the relay's."""
        assert self.url
        sent = self._sent_headers()
        length = header(sent, b"content-length") or b""
        if length.isdigit() and not header(sent, b"content-encoding"):
            return len(body) < int(length[:20])
        # Inside TLS the relay cannot tell an announced close from an early one.
        announces_close = b"close" in (header(sent, b"connection") or b"").lower()
        if self.url.scheme == "https" and announces_close:
            return False
        return self.url.host in hung_up

    async def give_body(self, body: bytes, headers: RawHeaders) -> None:
        """Answers a request ourselves, or after `take_body` lets the page have the response."""
        await self._send(
            "fulfillRequest",
            responseCode=self.status or 200,
            responsePhrase=self.reason or "OK",  # Chromium wants one for an unusual status.
            responseHeaders=_listed(headers),
            body=b64encode(body).decode(),
        )

    def _sent_headers(self) -> RawHeaders:
        listed = self._event.get("responseHeaders", [])
        return [_raw(field["name"].lower(), field["value"]) for field in listed]

    async def _send(self, command: str, /, **fields: Any) -> Any:
        fields["requestId"] = self._event["requestId"]
        return await self._devtools.send(f"Fetch.{command}", fields)


def _raw(name: str, value: str) -> tuple[bytes, bytes]:
    return name.encode(errors="replace"), value.encode(errors="replace")


def _listed(headers: RawHeaders) -> list[dict[str, str]]:
    return [
        {"name": name.decode(), "value": value.decode(errors="replace")} for name, value in headers
    ]
