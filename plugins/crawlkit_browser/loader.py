"""The part of loading a page that runs under trio: tabs, the relay, the deadline and crashes.

The part that runs under asyncio, as Playwright must, is `Visit`.
"""

import math
from functools import partial

import attrs
import trio

from crawlkit import FetchError
from crawlkit.extend.sessions import (
    AsyncioBridge,
    Call,
    Connector,
    Reply,
    RequestSpec,
    Settings,
    TrioPortal,
    Url,
)
from crawlkit_browser import cookies
from crawlkit_browser.chromium import Chromium, Crashed
from crawlkit_browser.options import LaunchOptions, PageOptions
from crawlkit_browser.relay import Relay, RelayPort
from crawlkit_browser.storage import save_storage
from crawlkit_browser.tab import SiteChanges, SiteState, Tab
from crawlkit_browser.tls import TlsTerminator
from crawlkit_browser.traffic import IssuerUnknownToChromium
from crawlkit_browser.visit import ActionFailed, Visit

MAX_NAVIGATIONS = 20
MAX_CRASHES = 3


class PageLoader:
    """Loads pages in a limited number of tabs, which it reuses."""

    def __init__(self, settings: Settings, launch: LaunchOptions, *, tabs: int) -> None:
        self._settings = settings
        self._connector = Connector(settings)
        self._terminator = TlsTerminator(self._connector, settings)
        arguments = (self._terminator.chromium_argument, *launch.arguments)
        self._chromium = Chromium(attrs.evolve(launch, arguments=arguments))
        # A loop of its own, so that a callback that blocks under asyncio stalls no page.
        self._bridge = AsyncioBridge()
        # A page that is closed leaves calls unanswered, and asyncio would print each one.
        self._bridge.loop.set_exception_handler(lambda loop, context: None)
        self._free_tabs = trio.Semaphore(tabs)
        self._idle: list[Tab] = []

    async def close(self) -> None:
        while self._idle:
            self._idle.pop().port.close()
        try:
            await self._bridge.run(self._chromium.close)
        finally:
            self._bridge.close()

    async def load(self, call: Call, options: PageOptions) -> Reply:
        """Loads the page, and again if Chromium crashes or cannot verify its certificate."""
        waited = self._free_tabs.value == 0
        async with self._free_tabs:
            for _ in range(MAX_CRASHES):
                launched = await self._bridge.run(self._chromium.start)
                if waited or launched:
                    # The time that the host's pace gave this page has passed. Without a new one,
                    # pages that waited together would all go out together.
                    await call.admit(call.spec, False)
                try:
                    return await self._load_verified(call, options)
                except Crashed:
                    self._chromium.may_be_dead = True
                    waited = True
        raise FetchError(f"Chromium crashed {MAX_CRASHES} times on this page")

    async def _load_verified(self, call: Call, options: PageOptions) -> Reply:
        try:
            return await self._load_in_a_tab(call, options)
        except IssuerUnknownToChromium as error:
            self._terminator.take_over(error.host)
            if error.host != call.url.host:
                raise  # The page has run already, so loading it again is a retry like any other.
        return await self._load_in_a_tab(call, options)

    async def _load_in_a_tab(self, call: Call, options: PageOptions) -> Reply:
        tab = self._take_tab(call)
        try:
            return await self._visit(tab, call, options)
        finally:
            if tab.is_idle:
                self._idle.append(tab)
            else:
                tab.port.close()

    def _take_tab(self, call: Call) -> Tab:
        """An idle tab, if possible one that last showed this origin and has its scripts cached."""
        if not self._idle:
            return Tab(RelayPort())
        tab = max(self._idle, key=lambda tab: (tab.suits(call), tab.origin == call.url.origin))
        self._idle.remove(tab)
        tab.is_idle = False
        return tab

    async def _visit(self, tab: Tab, call: Call, options: PageOptions) -> Reply:
        """Runs one visit under the deadline, and puts what the page stored into the jar."""
        relay = Relay(
            tab.port,
            call,
            connector=self._connector,
            terminator=self._terminator,
            settings=self._settings,
        )
        deadline = trio.CancelScope(relative_deadline=self._settings.timeout)
        navigations = 0

        async def admit(url: Url) -> None:
            nonlocal navigations
            navigations += 1
            if navigations > MAX_NAVIGATIONS:
                raise FetchError(f"more than {MAX_NAVIGATIONS} navigations", retryable=False)
            # Waiting for the host's pace does not count against the page's time.
            seconds_left = deadline.relative_deadline
            deadline.deadline = math.inf
            spec = RequestSpec(url.text, proxy=call.spec.proxy, sid=call.spec.sid)
            await call.admit(spec, relay.public)
            deadline.relative_deadline = seconds_left

        state = SiteState(cookies.for_browser(call), call.jar.local_storage(call.url.origin))
        async with trio.open_nursery() as nursery:
            nursery.start_soon(relay.serve)
            portal = TrioPortal(nursery)
            visit = Visit(
                call=call,
                options=options,
                settings=self._settings,
                relay=relay,
                admit=partial(portal.run, admit),
                disconnect=partial(portal.run, relay.disconnect),
            )
            # An error is raised only outside the nursery, which would wrap it in a group.
            outcome: tuple[Reply, SiteChanges] | BaseException
            try:
                with deadline:
                    outcome = await self._bridge.run(visit.run, self._chromium, tab, state)
            except ActionFailed as error:
                outcome = error.__cause__ or error
            except Exception as error:
                outcome = error
            nursery.cancel_scope.cancel()
        if deadline.cancelled_caught:
            raise FetchError(f"timeout: {visit.stage} within {self._settings.timeout:g} s")
        if isinstance(outcome, BaseException):
            raise outcome
        reply, changes = outcome
        cookies.save_changes(call, changes.cookies_before, changes.cookies_after)
        save_storage(call, changes.local_storage)
        return reply
