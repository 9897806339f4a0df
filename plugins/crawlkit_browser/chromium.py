"""The Chromium process: started when it is first needed, and again whenever it has died.

Pipes lead from us to Playwright and on to Chromium, so each ends when its parent is killed.
"""

import asyncio
import os
import shlex
import shutil
import sys
from collections.abc import Sequence
from contextlib import suppress

from playwright.async_api import Browser, Playwright, async_playwright

from crawlkit import CrawlkitError

_PROGRAMS = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable", "chrome")
# Pages get a relay as their proxy. These close every other way out.
_OFFLINE = (
    "--disable-background-networking",
    "--proxy-server=http://nowhere.invalid",
    "--proxy-bypass-list=<-loopback>",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--disable-quic",
    "--webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--force-webrtc-ip-handling-policy=disable_non_proxied_udp",
)
_CLOSING_SECONDS = 5


class Crashed(Exception):
    """The browser or the page's own process died."""


class Chromium:
    def __init__(
        self, executable: str | None, headless: bool, sandbox: bool, arguments: Sequence[str]
    ) -> None:
        self._executable = executable or next(filter(None, map(shutil.which, _PROGRAMS)), None)
        self._headless = headless
        self._sandbox = sandbox and os.geteuid() != 0  # Chromium refuses it to root.
        self._arguments = [*_OFFLINE, *arguments]
        self._driver: Playwright | None = None
        self._browser: Browser | None = None
        self._starting = asyncio.Lock()

    @property
    def browser(self) -> Browser:
        if self._browser is None:
            raise Crashed
        return self._browser

    async def start(self) -> bool:
        """Returns whether the caller had to wait for a launch."""
        before = self._browser
        # A crawl that stops must not leave a browser half started.
        await asyncio.shield(self._start())
        return self._browser is not before

    async def _start(self) -> None:
        async with self._starting:
            if self._browser is None or not await answers(self._browser):
                await self._stop()
                self._browser = await self._launch()

    async def close(self) -> None:
        async with self._starting:
            await self._stop()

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
            sandboxed = self._sandbox and "sandbox" in str(error).lower()
            advice = "Where it can have no sandbox, pass sandbox=False" if sandboxed else None
            raise CrawlkitError(
                f"{found} did not start: {first_line(error)}."
                f" {advice or 'Run it by hand to see why, or name another with executable='}."
            ) from None

    async def _stop(self) -> None:
        browser, driver, self._browser, self._driver = self._browser, self._driver, None, None
        for stop in (browser and browser.close, driver and driver.stop):
            with suppress(Exception):
                if stop:
                    await asyncio.wait_for(stop(), _CLOSING_SECONDS)


async def answers(browser: Browser) -> bool:
    """`is_connected` learns late of a crash, and never of a hang or of Playwright's own death."""
    try:
        async with asyncio.timeout(2 * _CLOSING_SECONDS):
            await (await browser.new_browser_cdp_session()).detach()
    except Exception:
        return False
    return True


def first_line(error: Exception) -> str:
    return str(error).partition("\n")[0].rstrip(". ")
