"""The Chromium process: started when it is first needed, and again whenever it has died.

Pipes lead from us to Playwright and on to Chromium, so each ends when its parent is killed.
"""

import asyncio
import os
import shlex
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from playwright.async_api import Browser, CDPSession, Error, Page, Playwright, async_playwright

from crawlkit import CrawlkitError
from crawlkit_browser.options import LaunchOptions

_PROGRAMS = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable", "chrome")
# Pages get a relay as their proxy. These close every other way out.
_OFFLINE_ARGUMENTS = (
    "--disable-background-networking",
    "--proxy-server=http://nowhere.invalid",
    "--proxy-bypass-list=<-loopback>",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--disable-quic",
    "--webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--force-webrtc-ip-handling-policy=disable_non_proxied_udp",
)
# Together these take 40% of a crawl's CPU: a spare process that is replaced whenever another tab
# navigates, new frame objects for each page, and an address bar that is itself two web pages.
_COSTLY_FEATURES = (
    "SpareRendererForSitePerProcess,RenderDocument,WebUIOmniboxPopup,WebUIOmniboxAimPopup"
)
# Chromium reads only the last --disable-features, so ours repeats Playwright's. A test compares.
_PLAYWRIGHT_DISABLES = (
    "AimEnabled,AvoidCorsURLLoaderRestartOnRedirect,AvoidUnnecessaryBeforeUnloadCheckSync,"
    "DestroyProfileOnBrowserClose,HttpsFirstBalancedModeAutoEnable,HttpsUpgrades,LensOverlay,"
    "MediaRouter,NetworkTimeServiceQuerying,OptimizationHints,PaintHolding,PreconnectToSearch,"
    "SuppressFullscreenFromUnfocusedView,TcpPortRandomizationWin,ThirdPartyStoragePartitioning,"
    "msEdgeUpdateLaunchServicesPreferredVersion,msForceBrowserSignIn"
)
_FEATURES_ARGUMENT = f"--disable-features={_PLAYWRIGHT_DISABLES},{_COSTLY_FEATURES}"
# Tabs refuse blocked requests too. With these they are never made, even by other sites' frames.
_BLOCKING_ARGUMENTS = {
    # It replaces Playwright's own --blink-settings, which say that there is a mouse.
    "image": "--blink-settings=imagesEnabled=false,primaryHoverType=2,availableHoverTypes=2,"
    "primaryPointerType=4,availablePointerTypes=4",
    "font": "--disable-remote-fonts",
}
_CLOSING_SECONDS = 5


class Crashed(Exception):
    """The browser or the page's own process died."""


class Chromium:
    """Its methods run on the asyncio thread."""

    def __init__(self, options: LaunchOptions) -> None:
        installed = filter(None, map(shutil.which, _PROGRAMS))
        self._executable = options.executable or next(installed, None)
        self._headless = options.headless
        self._sandbox = options.sandbox and os.geteuid() != 0  # Chromium refuses it to root.
        blocking = [flag for kind, flag in _BLOCKING_ARGUMENTS.items() if kind in options.block]
        self._arguments = [*_OFFLINE_ARGUMENTS, _FEATURES_ARGUMENT, *blocking, *options.arguments]
        self.may_be_dead = False  # Set this after a crash, to have `start` check.
        self._allowed_windows: set[str] = set()
        self._driver: Playwright | None = None
        self._browser: Browser | None = None
        self._starting = asyncio.Lock()

    @property
    def browser(self) -> Browser:
        if self._browser is None:
            raise Crashed
        return self._browser

    async def start(self) -> bool:
        """Makes sure that Chromium is running. Returns whether that took a launch."""
        before = self._browser
        if before and before.is_connected() and not self.may_be_dead:
            return False
        # A crawl that stops must not leave a browser half started.
        await asyncio.shield(self._start())
        return self._browser is not before

    async def _start(self) -> None:
        async with self._starting:
            if self._browser is None or not await responds(self._browser):
                await self._stop()
                browser = await self._launch()
                await self._block_popups(browser)
                self._browser = browser
            self.may_be_dead = False

    async def close(self) -> None:
        async with self._starting:
            await self._stop()

    def allow_window(self, page: Page, main_frame: str) -> None:
        """Lets one of our own tabs load pages, which no other window may."""
        self._allowed_windows.add(main_frame)
        page.on("close", lambda _: self._allowed_windows.discard(main_frame))

    async def _block_popups(self, browser: Browser) -> None:
        """A window that a page opens would be a page that the crawl never allowed."""
        devtools = await browser.new_browser_cdp_session()
        devtools.on("Fetch.requestPaused", partial(self._check_document, devtools))
        await devtools.send("Fetch.enable", {"patterns": [{"resourceType": "Document"}]})

    async def _check_document(self, devtools: CDPSession, paused: dict[str, Any]) -> None:
        frame, request = paused["frameId"], {"requestId": paused["requestId"]}
        with suppress(Error):  # The page no longer wants it.
            if frame not in self._allowed_windows and await _is_window(devtools, frame):
                await devtools.send("Fetch.failRequest", {**request, "errorReason": "Aborted"})
            else:
                await devtools.send("Fetch.continueRequest", request)

    async def _launch(self) -> Browser:
        self._driver = await async_playwright().start()
        program = self._executable or self._driver.chromium.executable_path
        if (found := shutil.which(os.path.expanduser(program))) is None:
            install = shlex.join([sys.executable, "-m", "playwright", "install", "chromium"])
            raise CrawlkitError(
                f"BrowserSession cannot find {self._executable or 'Chromium'}. Name the program"
                f" with executable=, or install one with: {install}"
            )
        try:
            return await self._driver.chromium.launch(
                executable_path=found,
                headless=self._headless,
                chromium_sandbox=self._sandbox,
                args=self._arguments,
                handle_sigint=False,  # The first Ctrl-C lets pages finish.
                handle_sigterm=False,
            )
        except Exception as error:
            if self._sandbox and "sandbox" in str(error).lower():
                advice = "Where it can have no sandbox, pass sandbox=False."
            else:
                advice = "Run it by hand to see why, or name another with executable=."
            raise CrawlkitError(f"{found} did not start: {first_line(error)}. {advice}") from None

    async def _stop(self) -> None:
        """Ends Chromium and Playwright, either of which may be dead or stuck already."""
        browser, self._browser = self._browser, None
        driver, self._driver = self._driver, None
        if browser:
            with suppress(Exception):
                await asyncio.wait_for(browser.close(), _CLOSING_SECONDS)
        if driver:
            with suppress(Exception):
                await asyncio.wait_for(driver.stop(), _CLOSING_SECONDS)


async def _is_window(devtools: CDPSession, frame: str) -> bool:
    """Whether a frame is a whole window, rather than an iframe."""
    try:
        target = await devtools.send("Target.getTargetInfo", {"targetId": frame})
    except Error:  # An iframe in its parent's process is no target.
        return False
    return bool(target["targetInfo"]["type"] == "page")


async def responds(browser: Browser) -> bool:
    """Whether the browser answers a command.

    `is_connected` learns late of a crash, and never of a hang or of Playwright's own death.
    """
    try:
        async with asyncio.timeout(2 * _CLOSING_SECONDS):
            await (await browser.new_browser_cdp_session()).detach()
    except Exception:
        return False
    return True


@contextmanager
def listening(emitter: Page | CDPSession, listeners: dict[str, Any]) -> Iterator[None]:
    """Has each function listen to its event while the block runs."""
    for event, listener in listeners.items():
        emitter.on(event, listener)  # type: ignore[call-overload]
    try:
        yield
    finally:
        for event, listener in listeners.items():
            emitter.remove_listener(event, listener)


def first_line(error: Exception) -> str:
    """A Playwright error without the call log that follows it."""
    return str(error).partition("\n")[0].rstrip(". ")
