"""Waiting until a page has finished building itself, and scrolling to make it load more."""

import asyncio
import math
import time
from contextlib import AbstractContextManager, suppress

from playwright.async_api import Error, Page, Request
from playwright.async_api import TimeoutError as PlaywrightTimeout

from crawlkit import FetchError
from crawlkit.extend.sessions import Reply
from crawlkit_browser.chromium import first_line, listening
from crawlkit_browser.traffic import Traffic

QUIET_SECONDS = 0.5
# Sites put off loading after a scroll, to see whether the scrolling goes on.
QUIET_SECONDS_AFTER_SCROLL = 1.0
# A page that polls or streams is never quiet, so no wait for quiet is longer than this.
MAX_SETTLING_SECONDS = 10.0
# Once all of a page's HTML has come, a script that takes longer than this to load has stalled.
STALLED_SECONDS = 5.0
POLL_SECONDS = 0.05

_PARSER_MILLISECONDS = 1000
_ENDLESS = ("eventsource", "websocket")
# Scrolls down by most of a window, so that everything that loads on coming into view gets its turn.
# Where the document itself does not scroll, as in many apps, its largest scrolling element does.
_SCROLL = """() => {
    const overflows = element => element.scrollHeight > element.clientHeight + 1;
    const scrolls = element => /auto|scroll/.test(getComputedStyle(element).overflowY);
    const area = element => element.clientWidth * element.clientHeight;
    const root = document.scrollingElement || document.documentElement;
    const panes = [...document.querySelectorAll("*")].filter(e => overflows(e) && scrolls(e));
    const largest = panes.sort((a, b) => area(b) - area(a))[0];
    let moved = false, height = 0;
    for (const element of new Set([root, largest || root])) {
        const before = element.scrollTop;
        const top = Math.min(element.clientHeight, innerHeight) * 0.9;
        element.scrollBy({top, behavior: "instant"});
        moved ||= element.scrollTop !== before;
        height += element.scrollHeight;
    }
    // A page that is shorter than the window gets no scroll event by itself.
    if (!moved) document.dispatchEvent(new Event("scroll", {bubbles: true}));
    return [moved, height];
}"""


class PageWaiter:
    """Follows a page's requests, to know when it has gone quiet.

    With `outwaits_scripts`, it waits even for a script that has stalled.
    """

    def __init__(self, page: Page, traffic: Traffic, *, outwaits_scripts: bool) -> None:
        self._patience = math.inf if outwaits_scripts else STALLED_SECONDS
        self._page = page
        self._traffic = traffic
        self._loading: dict[Request, Reply | None] = {}  # With the document that made each.
        self._last_activity = time.monotonic()

    def watching(self) -> AbstractContextManager[None]:
        """Follows the requests while the block runs. `settle` and `scroll` need that."""
        listeners = {
            "request": self._on_request,
            "requestfinished": self._on_request_ended,
            "requestfailed": self._on_request_ended,
        }
        return listening(self._page, listeners)

    async def until_parsed(self) -> bool:
        """Waits until all of the page's HTML has come and been parsed, and its scripts have run.

        Returns False if it gave up on a script that keeps the parser from the rest of the page.
        """
        whole_since, state = time.monotonic(), "loading"
        while True:
            earlier_state, state = state, await self._ready_state()
            if earlier_state == state == "complete":
                # After `window.stop()`, Chromium never reports the end of the page's request. The
                # second look leaves it time to report a page that was cut off instead.
                self._traffic.note_document_ended()
            if not self._traffic.is_whole:
                whole_since = time.monotonic()
            elif state in ("parsed", "complete"):
                return True
            elif time.monotonic() - whole_since >= self._patience:
                return state == "interactive"  # Only deferred scripts are still to come.
            await asyncio.sleep(POLL_SECONDS)

    async def until_present(self, selector: str) -> None:
        """Waits until the selector matches. Raises FetchError if it is no selector."""
        # Playwright's selector engine is a large script that each page would have to compile.
        await self._ready_state()
        with suppress(Error):  # It is not plain CSS, or the page is leaving.
            if await self._page.evaluate("css => !!document.querySelector(css)", selector):
                return
        try:
            await self._page.locator(selector).first.wait_for(state="attached")
        except Error as error:
            if "selector" not in first_line(error):
                raise
            raise FetchError(f"wait_for is wrong: {first_line(error)}", retryable=False) from None

    async def settle(self) -> None:
        """Waits until the page has stopped loading things, or has shown that it never will."""
        await self.until_parsed()
        began = self._last_activity = time.monotonic()
        while not self._is_quiet(QUIET_SECONDS) and time.monotonic() - began < MAX_SETTLING_SECONDS:
            await asyncio.sleep(POLL_SECONDS)
            if not self._traffic.is_whole:  # It is going on to another page.
                await self.until_parsed()
                began = self._last_activity = time.monotonic()

    async def scroll(self, max_growths: int, stop_at: float) -> bool:
        """Scrolls until the page stops growing. False if a limit came first."""
        tallest, growths = 0, 0
        last_progress = time.monotonic()
        while time.monotonic() < stop_at:
            moved, height = await self._page.evaluate(_SCROLL)
            if tallest and height > tallest:
                growths += 1
            if growths >= max_growths:
                return False
            if moved or height > tallest:
                tallest = max(tallest, height)
                last_progress = self._last_activity = time.monotonic()
            never_quiet = time.monotonic() - last_progress >= MAX_SETTLING_SECONDS
            if never_quiet or self._is_quiet(QUIET_SECONDS_AFTER_SCROLL):
                return True
            await asyncio.sleep(POLL_SECONDS)
        return False

    async def _ready_state(self) -> str:
        """Returns "parsed" if DOMContentLoaded comes within a second, or else `readyState`."""
        with suppress(PlaywrightTimeout):
            await self._page.wait_for_load_state("domcontentloaded", timeout=_PARSER_MILLISECONDS)
            return "parsed"
        # A script that navigates stops the parser, without that event. The page still stays if the
        # navigation comes to nothing, as after a 204.
        try:
            return str(await self._page.evaluate("document.readyState"))
        except Error:  # Another page has just replaced it.
            return "loading"

    def _is_quiet(self, seconds: float) -> bool:
        # The requests of a document that has been left may never be reported as ended.
        is_loading = any(document is self._traffic.document for document in self._loading.values())
        return not is_loading and time.monotonic() - self._last_activity >= seconds

    def _on_request(self, request: Request) -> None:
        if request.resource_type not in _ENDLESS:
            self._loading[request] = self._traffic.document

    def _on_request_ended(self, request: Request) -> None:
        self._loading.pop(request, None)
        self._last_activity = time.monotonic()
