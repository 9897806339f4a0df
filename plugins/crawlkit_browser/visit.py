"""One page in a tab: load it, act, wait, scroll, and read what it shows. It runs on asyncio."""

import asyncio
import codecs
import re
import time
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from pathlib import Path

import attrs
from playwright.async_api import Error, Page

from crawlkit import Drop, FetchError
from crawlkit.extend.sessions import Call, Reply, Settings, Url, parse_url, too_large
from crawlkit_browser.capture import Capture
from crawlkit_browser.chromium import Chromium, Crashed, first_line, listening, responds
from crawlkit_browser.options import Action, PageOptions
from crawlkit_browser.relay import Relay
from crawlkit_browser.tab import SiteChanges, SiteState, Tab
from crawlkit_browser.traffic import Traffic
from crawlkit_browser.waiting import MAX_SETTLING_SECONDS, POLL_SECONDS, PageWaiter

_NOT_LOADED = "the page did not load"
# Scrolling and waiting for captures end at this share of `timeout`, to leave time to read the page.
_OPTIONAL_WORK_SHARE = 0.8
# When Playwright reports a failed navigation, `Traffic` is about to learn the real cause.
_CAUSE_SECONDS = 1.0
_DEAD_PAGE = re.compile("(Target|Page) crashed|page crashed")
# These describe the HTML that the server sent, which may render another page tomorrow.
_HEADERS_OF_THE_SOURCE = (b"content-type", b"etag", b"last-modified")
_SERIALISE = Path(__file__).with_name("serialise.js").read_text()


class ActionFailed(Exception):
    """`__cause__` is what the user's page action raised."""


class Visit:
    """One attempt at one request.

    `admit` asks the crawl whether the page may go on to a URL, and `disconnect` cuts the page's
    connections.
    """

    def __init__(
        self,
        *,
        call: Call,
        options: PageOptions,
        settings: Settings,
        relay: Relay,
        admit: Callable[[Url], Awaitable[None]],
        disconnect: Callable[[], Awaitable[None]],
    ) -> None:
        self.stage = _NOT_LOADED  # What to say if time runs out.
        self._call = call
        self._options = options
        self._settings = settings
        self._relay = relay
        self._admit = admit
        self._disconnect = disconnect
        self._was_read = False  # Rather than ended early, by a redirect or a download.
        self._capture = None
        if options.capture:
            self._capture = Capture(options.capture, settings.max_body_size)
        self._wrap_up_at = time.monotonic() + _OPTIONAL_WORK_SHARE * settings.timeout

    async def run(
        self, chromium: Chromium, tab: Tab, state: SiteState
    ) -> tuple[Reply, SiteChanges]:
        """Raises FetchError, Drop, ActionFailed or Crashed. The tab is left idle or closed."""
        browser = chromium.browser
        replace_page = self._options.action is not None
        try:
            await tab.prepare(chromium, self._call, state)
            reply = await self._load(tab)
            changes = await tab.read_changes(self._call, is_showing=self._was_read)
            await tab.clear(replace_page=replace_page)
            return reply, changes
        except Exception as error:
            if _DEAD_PAGE.search(str(error.__cause__ or error)) or not await responds(browser):
                raise Crashed from None
            if isinstance(error, Error):
                raise FetchError(f"Chromium: {first_line(error)}") from None
            if isinstance(error, FetchError | Drop):  # The tab itself is sound.
                await tab.clear(replace_page=replace_page)
            raise
        finally:
            if not tab.is_idle:
                await tab.close()

    async def _load(self, tab: Tab) -> Reply:
        """The rendered page, unless the tab's traffic ends the visit first."""
        page = tab.page
        traffic = Traffic(
            tab=tab,
            call=self._call,
            settings=self._settings,
            relay=self._relay,
            admit=self._admit,
            capture=self._capture,
            block=self._options.block,
        )
        listeners = {
            "crash": lambda _: traffic.end(Crashed()),
            "close": lambda _: traffic.end(FetchError("the page closed itself")),
        }
        with listening(page, listeners):
            async with traffic.watching():
                rendering = asyncio.ensure_future(self._render(page, traffic))
                try:
                    await asyncio.wait(
                        [traffic.early_end, rendering], return_when=asyncio.FIRST_COMPLETED
                    )
                    return (traffic.early_end if traffic.early_end.done() else rendering).result()
                finally:
                    rendering.cancel()

    async def _render(self, page: Page, traffic: Traffic) -> Reply:
        options = self._options
        # Without `wait_for`, nothing would show that a page can do without a script that stalls.
        waiter = PageWaiter(page, traffic, outwaits_scripts=not options.wait_for)
        # Following every request is costly, and a page with only a `wait_for` does not need it.
        needs_quiet = options.action or options.max_scrolls or not options.wait_for
        with waiter.watching() if needs_quiet else nullcontext():
            await self._navigate(page, traffic)
            if options.action:
                await waiter.settle()
                await self._act(options.action, page, traffic)
            if options.wait_for:
                self.stage = f"nothing matched wait_for={options.wait_for!r}"
                await waiter.until_present(options.wait_for)
            self.stage = _NOT_LOADED
            is_complete = True
            if not options.wait_for:
                await waiter.settle()
            elif not await waiter.until_parsed():
                await self._disconnect()  # The script that blocks the parser fails, so it goes on.
                is_complete = await waiter.until_parsed()
            if options.max_scrolls:
                is_complete &= await waiter.scroll(options.max_scrolls, stop_at=self._wrap_up_at)
            await self._wait_for_captures()
            reply = await self._read(page, traffic, waiter)
        self._was_read = not traffic.early_end.done()
        return reply if is_complete else attrs.evolve(reply, truncated=True)

    async def _navigate(self, page: Page, traffic: Traffic) -> None:
        url, referer = self._call.url, self._call.header(b"referer")
        try:
            await page.goto(
                url.bare + url.fragment,
                referer=referer.decode() if referer else None,
                wait_until="commit",
            )
        except Error:
            await asyncio.wait([traffic.early_end], timeout=_CAUSE_SECONDS)
            raise

    async def _act(self, action: Action, page: Page, traffic: Traffic) -> None:
        self.stage = "the page action did not end"
        traffic.acting = True
        try:
            await action(page)
        except Exception as error:
            raise ActionFailed from error

    async def _wait_for_captures(self) -> None:
        """Waits for the requests to capture that are still out when `wait_for` has matched."""
        stop_at = min(time.monotonic() + MAX_SETTLING_SECONDS, self._wrap_up_at)
        while self._capture and self._capture.pending and time.monotonic() < stop_at:
            await asyncio.sleep(POLL_SECONDS)

    async def _read(self, page: Page, traffic: Traffic, waiter: PageWaiter) -> Reply:
        """The page as it stands, as HTML in UTF-8."""
        limit = self._settings.max_body_size
        while True:
            try:
                address, html = await page.evaluate(_SERIALISE, limit)
                break
            except Error as error:
                if "navigation" not in str(error):
                    raise
                await waiter.settle()
        body = (html or "").encode(errors="replace")
        if html is None or len(body) > limit:
            raise too_large(limit)
        url = parse_url(address)
        if url is None or traffic.document is None:  # Such as Chromium's own error page.
            await asyncio.wait([traffic.early_end], timeout=_CAUSE_SECONDS)
            raise FetchError(f"the page ended at {address[:100]}")
        if self._settings.encoding:  # Only a byte order mark outranks that setting.
            body = codecs.BOM_UTF8 + body
        headers = [
            field for field in traffic.document.headers if field[0] not in _HEADERS_OF_THE_SOURCE
        ]
        return attrs.evolve(
            traffic.document,
            headers=[*headers, (b"content-type", b"text/html; charset=utf-8")],
            body=body,
            public=self._relay.public,
            url=url.text,
            captured=tuple(self._capture.responses) if self._capture else (),
        )
