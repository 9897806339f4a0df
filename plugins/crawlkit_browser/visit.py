"""One page, in a browser context of its own: load it, act, wait, and read what it shows."""

import asyncio
import codecs
import re
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any

import attrs
from playwright.async_api import BrowserContext, CDPSession, Error, Page, Request, Route

from crawlkit import FetchError
from crawlkit.extend import Call, Relay, Reply, Settings, Url, header, parse_url, too_large
from crawlkit_browser.chromium import Chromium, Crashed, answers, first_line
from crawlkit_browser.cookies import Described
from crawlkit_browser.traffic import Traffic

_QUIET_SECONDS, _MOST_SETTLING_SECONDS, _GLANCE_SECONDS = 0.5, 10.0, 0.05
_OPENING_SECONDS = 20.0
_DEAD_PAGE = re.compile("(Target|Page) crashed|page crashed")
_ENDLESS = ("eventsource", "websocket")
# They describe what the server sent, and the same shell can render another page tomorrow.
_NOT_OF_THE_RENDERING = (b"content-type", b"etag", b"last-modified")
_SERIALISE = """limit => {
    const doctype = document.doctype ? new XMLSerializer().serializeToString(document.doctype) : "";
    const html = doctype + (document.documentElement ? document.documentElement.outerHTML : "");
    return [location.href, html.length > limit ? null : html];
}"""


class ActionFailed(Exception):
    """`__cause__` is what the user's page action raised."""


@attrs.define
class Visit:
    """Its methods run on the asyncio thread."""

    call: Call
    settings: Settings
    relay: Relay
    admit: Callable[[Url], Awaitable[None]]
    wait_for: str | None
    action: Callable[[Any], Awaitable[object]] | None
    cookies: Sequence[Described]
    cookies_after: Sequence[Described] = ()
    stage: str = "the page did not load"  # What to say if time runs out.
    _loading: set[Request] = attrs.Factory(set)
    _busy_at: float = 0.0

    async def run(self, chromium: Chromium) -> Reply:
        browser, context = chromium.browser, None
        self.cookies_after = self.cookies
        try:
            context = await browser.new_context(**self._options())
            return await self._in(context)
        except Exception as error:
            if _DEAD_PAGE.search(str(error.__cause__ or error)) or not await answers(browser):
                raise Crashed from None
            if isinstance(error, Error):
                raise FetchError(f"Chromium: {first_line(error)}") from None
            raise
        finally:
            with suppress(Exception):
                if context:
                    await asyncio.wait_for(context.close(), _MOST_SETTLING_SECONDS)

    def _options(self) -> dict[str, Any]:
        relay = self.relay
        login = {"username": relay.user, "password": relay.password}
        return {
            "proxy": {"server": relay.address, "bypass": "<-loopback>", **login},
            "user_agent": (header(self.call.headers, b"user-agent") or b"").decode(),
            "accept_downloads": False,
            "service_workers": "block",
        }

    async def _in(self, context: BrowserContext) -> Reply:
        context.set_default_timeout(0)  # The caller has the one deadline.
        traffic = Traffic(self.call, self.settings, self.relay, self.admit)
        try:
            # If the tab's process dies now, Playwright neither answers nor reports it.
            page, devtools = await asyncio.wait_for(self._open(context, traffic), _OPENING_SECONDS)
        except TimeoutError:
            raise Crashed from None

        rendering = asyncio.ensure_future(self._render(page, traffic))
        rivals = (traffic.verdict, rendering)
        try:
            await asyncio.wait(rivals, return_when=asyncio.FIRST_COMPLETED)
            reply = next(rival for rival in rivals if rival.done()).result()
        finally:
            rendering.cancel()
        self.cookies_after = await _cookies_in(devtools)
        return reply

    async def _open(self, context: BrowserContext, traffic: Traffic) -> tuple[Page, CDPSession]:
        page = await context.new_page()
        devtools = await context.new_cdp_session(page)
        await traffic.watch(devtools)
        await context.route("**/*", lambda route: _only_for(page, route))
        self._listen(page, traffic)
        for cookie in self.cookies:
            with suppress(Error):  # One that Chromium refuses must not cost the others.
                await devtools.send("Network.setCookie", dict(cookie))
        self.cookies = self.cookies_after = await _cookies_in(devtools)
        return page, devtools

    def _listen(self, page: Page, traffic: Traffic) -> None:
        def began(request: Request) -> None:
            if request.resource_type not in _ENDLESS:
                self._loading.add(request)

        def ended(request: Request) -> None:
            self._loading.discard(request)
            self._busy_at = asyncio.get_running_loop().time()

        page.on("request", began)
        page.on("requestfinished", ended)
        page.on("requestfailed", ended)
        page.on("requestfailed", lambda request: traffic.failed(request))
        page.on("crash", lambda _: traffic.end(Crashed()))
        page.on("close", lambda _: traffic.end(FetchError("the page closed itself")))

    async def _render(self, page: Page, traffic: Traffic) -> Reply:
        url, referer = self.call.url, header(self.call.headers, b"referer")
        address = url.bare + "".join(url.text.partition("#")[1:])
        try:
            await page.goto(
                address, referer=referer.decode() if referer else None, wait_until="commit"
            )
        except Error:
            await asyncio.wait([traffic.verdict], timeout=1)  # It knows the cause better.
            raise
        if self.action:
            await self._settle(page, traffic)
            self.stage, traffic.acting = "the page action did not end", True
            try:
                await self.action(page)
            except Exception as error:
                raise ActionFailed from error
        if self.wait_for and not self.call.probe:
            self.stage = f"nothing matched wait_for={self.wait_for!r}"
            await _wait_for(page, self.wait_for)
            self.stage = "the page did not load"
            while not traffic.is_whole:
                await asyncio.sleep(_GLANCE_SECONDS)
            await page.wait_for_load_state("domcontentloaded")
        else:
            await self._settle(page, traffic)
        return await self._read(page, traffic)

    async def _settle(self, page: Page, traffic: Traffic) -> None:
        """Wait until the page has stopped loading things, or has shown that it never will."""
        self.stage, now = "the page did not load", asyncio.get_running_loop().time
        began = self._busy_at = now()
        while True:
            await page.wait_for_load_state("domcontentloaded")
            await asyncio.sleep(_GLANCE_SECONDS)
            if not traffic.is_whole:
                began = self._busy_at = now()
            quiet = not self._loading and now() - self._busy_at >= _QUIET_SECONDS
            if quiet or now() - began >= _MOST_SETTLING_SECONDS:
                return

    async def _read(self, page: Page, traffic: Traffic) -> Reply:
        limit = self.settings.max_body_size
        while True:
            try:
                address, html = await page.evaluate(_SERIALISE, limit)
                break
            except Error as error:
                if "navigation" not in str(error):
                    raise
                await self._settle(page, traffic)
        if html is None or len(body := html.encode(errors="replace")) > limit:
            raise too_large(limit)
        url = parse_url(address)
        if url is None:
            await asyncio.wait([traffic.verdict], timeout=1)
            raise FetchError(f"the page ended at {address[:100]}")
        if self.settings.encoding:  # Only this mark outranks that setting.
            body = codecs.BOM_UTF8 + body
        sent = traffic.document
        headers = [field for field in sent.headers if field[0] not in _NOT_OF_THE_RENDERING]
        headers.append((b"content-type", b"text/html; charset=utf-8"))
        return Reply(sent.status, headers, body, self.relay.public, url.text)


async def _wait_for(page: Page, selector: str) -> None:
    try:
        await page.locator(selector).first.wait_for(state="attached")
    except Error as error:
        if "selector" not in first_line(error):
            raise
        raise FetchError(f"wait_for is wrong: {first_line(error)}", retryable=False) from None


async def _cookies_in(devtools: CDPSession) -> list[Described]:
    """Not Playwright's list, which would turn an unsaid SameSite into Lax."""
    cookies = (await devtools.send("Network.getAllCookies"))["cookies"]
    return [cookie for cookie in cookies if "partitionKey" not in cookie]


async def _only_for(page: Page, route: Route) -> None:
    """A window that the page opens would be a page that the crawl never allowed."""
    try:
        ours = route.request.frame.page is page
    except Error:  # A new window's first request comes before its frame.
        ours = False
    with suppress(Error):
        await (route.continue_() if ours else route.abort())
