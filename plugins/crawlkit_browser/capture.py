"""Keeping the responses to a page's XHR and fetch requests, for `response.captured`."""

import re

from crawlkit import FetchError
from crawlkit.extend.sessions import CapturedResponse, has_body, is_redirect, media_type
from crawlkit_browser.interception import Paused

MAX_CAPTURED = 1000
CAPTURED_TYPES = ("XHR", "Fetch")


class Capture:
    """Takes each body before the page gets it, so none is lost if the page leaves or ignores it."""

    def __init__(self, pattern: re.Pattern[str], max_size: int) -> None:
        self.responses: list[CapturedResponse] = []
        self.pending: set[str] = set()  # The network ids of requests that are still out.
        self._pattern = pattern
        self._max_size = max_size
        self._size = 0

    def wants(self, paused: Paused) -> bool:
        """Whether a script made this request, for a URL that matches or by a redirect from one."""
        if not paused.url or paused.resource_type not in CAPTURED_TYPES:
            return False
        if paused.method == "OPTIONS":  # The browser's own check before a cross-origin request.
            return False
        return paused.network_id in self.pending or bool(self._pattern.search(paused.url.bare))

    async def take(self, paused: Paused, hung_up: set[str]) -> None:
        """Keeps a copy of a response, and lets it go on. Raises FetchError past the limits."""
        headers = paused.response_headers
        if is_redirect(paused.status, headers):
            await paused.resume()
            return
        try:
            # A stream of events has no end to wait for.
            if paused.has_failed or media_type(headers) == "text/event-stream":
                await paused.resume()
            elif not has_body(paused.method, paused.status):
                self._keep(paused, b"")
                await paused.resume()
            else:
                body = await paused.take_body(self._max_size)
                if paused.is_cut_off(body, hung_up):
                    raise FetchError("the connection closed before the end of a captured response")
                self._keep(paused, body)
                await paused.give_body(body, headers)
        finally:
            self.pending.discard(paused.network_id)

    def _keep(self, paused: Paused, body: bytes) -> None:
        assert paused.url
        self._size += len(body)
        if len(self.responses) == MAX_CAPTURED or self._size > self._max_size:
            raise FetchError(
                f"`capture` matches over {MAX_CAPTURED:,} responses, or over `max_body_size` in"
                " all: make its pattern narrower",
                retryable=False,
            )
        self.responses.append(
            CapturedResponse(
                url=paused.url.bare,
                method=paused.method,
                status=paused.status,
                headers=paused.response_headers,
                body=body,
            )
        )
