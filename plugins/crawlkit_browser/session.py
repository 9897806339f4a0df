"""The session: the trio side of a page's visit."""

import inspect
import math
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import trio

from crawlkit import FetchError
from crawlkit.extend import (
    Call,
    Connector,
    Relay,
    Reply,
    RequestSpec,
    Session,
    Settings,
    Url,
    UsageError,
    require,
)
from crawlkit_browser import cookies
from crawlkit_browser.bridge import AsyncioThread, TrioDesk

if TYPE_CHECKING:
    from crawlkit_browser.visit import Visit

Action = Callable[[Any], Awaitable[object]]

MAX_NAVIGATIONS = 20
MAX_CRASHES = 3


class BrowserSession(Session):
    """Loads pages in Chromium, and gives the callback what they show.

    A request's meta can override `wait_for` and `page_action`. As meta is stored, it names an
    action by its key in `actions`. It has the cookies of the session `cookies_of`, or with None
    its own.
    """

    # The deadline is kept here, so that waiting for a tab or for a relaunch is not part of it.
    timeout = math.inf
    fetches_robots = False

    def __init__(
        self,
        *,
        wait_for: str | None = None,
        page_action: Action | str | None = None,
        actions: Mapping[str, Action] | None = None,
        tabs: int = 4,
        cookies_of: str | None = "",
        executable: str | None = None,
        headless: bool = True,
        sandbox: bool = True,
        arguments: Sequence[str] = (),
    ) -> None:
        require("playwright", extra="browser", purpose="BrowserSession")
        self.shares_cookies_with = cookies_of
        self._actions = dict(actions or {})
        self._wait_for = wait_for
        self._page_action = page_action
        self._launch = (executable, headless, sandbox, arguments)
        if not isinstance(tabs, int) or tabs < 1:
            raise UsageError(f"tabs must be a whole number from 1 up, not {tabs!r}.")
        self._tabs = trio.Semaphore(tabs)
        try:
            default = self._wishes({})[1]
        except FetchError as error:
            raise UsageError(f"In BrowserSession, {error}.") from None
        for action in filter(None, (default, *self._actions.values())):
            if not inspect.iscoroutinefunction(action):
                raise UsageError(f"A page action is an `async def` of the page, not {action!r}.")

    async def open(self, settings: Settings) -> None:
        from crawlkit_browser.chromium import Chromium

        self._settings = settings
        self._connector = Connector(settings)
        self._chromium = Chromium(*self._launch)
        self._thread = AsyncioThread()

    async def close(self) -> None:
        try:
            await self._thread.run(self._chromium.close())
        finally:
            self._thread.stop()

    async def exchange(self, call: Call) -> Reply:
        from crawlkit_browser.chromium import Crashed

        wishes = (None, None) if call.probe else self._wishes(call.meta)
        late = not self._tabs.value
        async with self._tabs:
            for _ in range(MAX_CRASHES):
                late |= await self._thread.run(self._chromium.start())
                if late:
                    # Its turn has passed, and pages that waited together must not leave together.
                    await call.admit(call.spec, False)
                try:
                    return await self._visit(call, *wishes)
                except Crashed:
                    late = True
        raise FetchError(f"Chromium crashed {MAX_CRASHES} times on this page")

    def _wishes(self, meta: Mapping[str, Any]) -> tuple[str | None, Action | None]:
        wait_for = meta.get("wait_for", self._wait_for)
        action = meta.get("page_action", self._page_action)
        if not isinstance(wait_for, str | None):
            raise FetchError(f"wait_for must be a selector, not {wait_for!r}", retryable=False)
        if action is None or callable(action):
            return wait_for, action
        if not isinstance(action, str) or action not in self._actions:
            known = f"actions={sorted(self._actions)}"
            raise FetchError(f"page_action {action!r} is not among {known}", retryable=False)
        return wait_for, self._actions[action]

    async def _visit(self, call: Call, wait_for: str | None, action: Action | None) -> Reply:
        from crawlkit_browser.visit import ActionFailed, Visit

        relay, desk = Relay(self._connector, self._settings, call), TrioDesk()
        deadline = trio.CancelScope(relative_deadline=self._settings.timeout)
        navigations = 0

        async def admit(url: Url) -> None:
            nonlocal navigations
            navigations += 1
            if navigations > MAX_NAVIGATIONS:
                raise FetchError(f"more than {MAX_NAVIGATIONS} navigations", retryable=False)
            left, deadline.deadline = deadline.relative_deadline, math.inf  # Pacing is no delay.
            await call.admit(
                RequestSpec(url.text, proxy=call.spec.proxy, sid=call.spec.sid), relay.public
            )
            deadline.relative_deadline = left

        def admit_from_asyncio(url: Url) -> Awaitable[None]:
            return desk.ask(partial(admit, url))

        given = cookies.for_browser(call)
        visit = Visit(call, self._settings, relay, admit_from_asyncio, wait_for, action, given)
        async with trio.open_nursery() as nursery:
            await nursery.start(relay.serve)
            nursery.start_soon(desk.serve)
            outcome = await self._outcome(visit, deadline)
            nursery.cancel_scope.cancel()
        if isinstance(outcome, Reply):
            cookies.keep_changes(call, visit.cookies, visit.cookies_after)
            return outcome
        raise (outcome.__cause__ or outcome) if isinstance(outcome, ActionFailed) else outcome

    async def _outcome(self, visit: "Visit", deadline: trio.CancelScope) -> Reply | Exception:
        """An error is returned, since a nursery would wrap it."""
        try:
            with deadline:
                return await self._thread.run(visit.run(self._chromium))
        except Exception as error:
            return error
        return FetchError(f"timeout: {visit.stage} within {self._settings.timeout:g} s")
