"""A tab in a browser context of its own, which shows one page after another.

A new context and tab cost several times as much as loading a page in one that is open. All but the
constructor and `suits` runs on the asyncio thread.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from playwright.async_api import BrowserContext, CDPSession, Error, Page

from crawlkit.extend.sessions import Call, site_of
from crawlkit_browser.chromium import Chromium, Crashed
from crawlkit_browser.cookies import DevtoolsCookie
from crawlkit_browser.interception import Paused
from crawlkit_browser.relay import RelayPort
from crawlkit_browser.storage import StorageChanges, TabStorage, answer_between_pages

# A context is replaced after so many pages, which bounds its cache, storage and leaks.
MAX_PAGES_PER_CONTEXT = 200
_OPENING_SECONDS = 20.0
_LEAVING_SECONDS = 5.0
_CLOSING_SECONDS = 10.0


class SiteState(NamedTuple):
    """What the job's jar holds for a page."""

    cookies: Sequence[DevtoolsCookie]
    local_storage: dict[str, str]


class SiteChanges(NamedTuple):
    """What a page did to its site's state."""

    cookies_before: Sequence[DevtoolsCookie]
    cookies_after: Sequence[DevtoolsCookie]
    local_storage: StorageChanges


class Tab:
    """Call `prepare` before each page, and afterwards `clear` or `close`."""

    page: Page
    devtools: CDPSession
    main_frame: str
    _chromium: Chromium

    def __init__(self, port: RelayPort) -> None:
        self.port = port
        self.is_idle = False  # It shows a blank page, and can be used again.
        self.origin = ""  # Of the latest request.
        self.storage = TabStorage()
        # Gets each paused request while a page is being loaded.
        self.handle_paused: Callable[[Paused], Awaitable[None]] | None = None
        self._cookies_before: Sequence[DevtoolsCookie] = ()
        self._context: BrowserContext | None = None
        self._identity: tuple[str, str] | None = None
        self._loaded: set[tuple[bytes, str]] = set()
        self._paused_responses: tuple[str, ...] = ()

    def suits(self, call: Call) -> bool:
        """Whether the open context can load this request."""
        # A page that is asked for again must come from the server, and not from the cache.
        is_repeat = (call.url.key, call.url.route) in self._loaded
        is_worn = len(self._loaded) >= MAX_PAGES_PER_CONTEXT
        return self._identity == _identity_of(call) and not is_repeat and not is_worn

    async def prepare(self, chromium: Chromium, call: Call, state: SiteState) -> None:
        """Opens whatever is not open, and gives it the site's cookies and local storage."""
        if self._context and (
            self._context.browser is not chromium.browser or not self.suits(call)
        ):
            await self.close()
        try:
            # If the tab's process dies now, Playwright neither answers nor reports it.
            async with asyncio.timeout(_OPENING_SECONDS):
                if self._context is None:
                    await self._open_context(chromium, call)
                await self._set_cookies(state.cookies)
                await self.storage.restore(self.page, call.url.origin, state.local_storage)
        except TimeoutError:
            raise Crashed from None
        self.origin = call.url.origin
        self._loaded.add((call.url.key, call.url.route))

    async def read_changes(self, call: Call, *, is_showing: bool) -> SiteChanges:
        """What has changed since `prepare`. `is_showing` says that the page is not leaving."""
        site = site_of(call.url.hostname)
        storage = await self.storage.read_changes(self.page, site, is_showing=is_showing)
        return SiteChanges(self._cookies_before, await self._cookies(), storage)

    async def pause_responses(self, resource_types: tuple[str, ...]) -> None:
        """Has Chromium pause the responses of these types, as well as every request.

        A request that was not paused could get a 401, and wait for ever at a login dialog.
        """
        if resource_types != self._paused_responses:
            self._paused_responses = resource_types
            responses = [
                {"resourceType": kind, "requestStage": "Response"} for kind in resource_types
            ]
            patterns = [{"urlPattern": "*"}, *responses]
            await self.devtools.send(
                "Fetch.enable", {"patterns": patterns, "handleAuthRequests": True}
            )

    async def clear(self, *, replace_page: bool) -> None:
        """Ends the page and its scripts. The tab is then idle, or closed if the page would not end.

        Use `replace_page` if the user's code has had the page, and may have left listeners on it.
        """
        try:
            async with asyncio.timeout(_LEAVING_SECONDS):
                if replace_page:
                    await self._replace_page()
                else:
                    await self.page.goto("about:blank", wait_until="commit")
        except (Error, TimeoutError):
            await self.close()
        else:
            self.is_idle = True

    async def close(self) -> None:
        context, self._context = self._context, None
        if context:
            with suppress(Exception):
                await asyncio.wait_for(context.close(), _CLOSING_SECONDS)

    async def _open_context(self, chromium: Chromium, call: Call) -> None:
        sid, user_agent = _identity_of(call)
        self._identity = (sid, user_agent)
        self._loaded = set()
        self.storage = TabStorage()
        self._context = await chromium.browser.new_context(
            # Given the relay's login, Playwright would intercept every request too. See `_log_in`.
            proxy={"server": self.port.address, "bypass": "<-loopback>"},
            user_agent=user_agent,
            accept_downloads=False,
            service_workers="block",
        )
        self._context.set_default_timeout(0)  # The caller has the one deadline.
        self._chromium = chromium
        await self._open_page()

    async def _replace_page(self) -> None:
        # Closing the old page first would close its window, which is costly to open again.
        old = self.page
        await self._open_page()
        await old.close()

    async def _open_page(self) -> None:
        assert self._context
        self.page = await self._context.new_page()
        self.page.on("crash", lambda _: self._forget_context())
        self.page.on("popup", _close_popup)
        self.devtools = await self._context.new_cdp_session(self.page)
        self.devtools.on("Fetch.authRequired", self._log_in)
        self.devtools.on("Fetch.requestPaused", self._on_paused)
        frames = await self.devtools.send("Page.getFrameTree")
        self.main_frame = frames["frameTree"]["frame"]["id"]
        self._chromium.allow_window(self.page, self.main_frame)
        await self.devtools.send("Network.enable")
        self._paused_responses = ()
        await self.pause_responses(("Document",))

    def _forget_context(self) -> None:
        """After a crash, makes the context suit no request, so that it is replaced."""
        self._identity = None

    async def _on_paused(self, event: dict[str, Any]) -> None:
        with suppress(Error):  # The page has called the request off.
            await (self.handle_paused or answer_between_pages)(Paused(self.devtools, event))

    async def _log_in(self, challenge: dict[str, Any]) -> None:
        """Answers the relay's challenge, which Chromium then remembers, and no site's."""
        answer = {"response": "CancelAuth"}
        if challenge["authChallenge"].get("source") == "Proxy":
            login = {"username": self.port.user, "password": self.port.password}
            answer = {"response": "ProvideCredentials", **login}
        fields = {"requestId": challenge["requestId"], "authChallengeResponse": answer}
        with suppress(Error):
            await self.devtools.send("Fetch.continueWithAuth", fields)

    async def _set_cookies(self, cookies: Sequence[DevtoolsCookie]) -> None:
        """Replaces all of the context's cookies."""
        await self.devtools.send("Network.clearBrowserCookies")
        if not cookies:
            self._cookies_before = ()
            return
        try:
            await self.devtools.send("Network.setCookies", {"cookies": cookies})
        except Error:  # One that Chromium refuses must not cost the others.
            for cookie in cookies:
                with suppress(Error):
                    await self.devtools.send("Network.setCookie", dict(cookie))
        self._cookies_before = await self._cookies()

    async def _cookies(self) -> list[DevtoolsCookie]:
        """Not Playwright's list, which would turn an unstated SameSite into Lax."""
        cookies = (await self.devtools.send("Network.getAllCookies"))["cookies"]
        return [cookie for cookie in cookies if "partitionKey" not in cookie]


def _identity_of(call: Call) -> tuple[str, str]:
    """The session and User-Agent. Requests that differ in them share no cache or storage."""
    return call.spec.sid, (call.header(b"user-agent") or b"").decode()


async def _close_popup(popup: Page) -> None:
    with suppress(Error):
        await popup.close()
