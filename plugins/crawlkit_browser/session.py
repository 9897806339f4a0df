"""The session that users configure. `PageLoader` does its work."""

import inspect
import math
import re
from collections.abc import Collection, Mapping, Sequence

from crawlkit import FetchError
from crawlkit.extend import UsageError, require
from crawlkit.extend.sessions import Call, Reply, Session, Settings
from crawlkit_browser.options import Action, LaunchOptions, PageOptions


class BrowserSession(Session):
    """Loads pages in Chromium, and gives the callback what they show.

    A request's meta can override `wait_for` and `page_action`. As meta is stored, it names an
    action by its key in `actions`. The XHR and fetch responses in whose URLs `capture` is found
    become `response.captured`. `scroll` scrolls until nothing more loads. `block` names kinds of
    resource not to load, such as "image" and "font". The session has the cookies and local storage
    of the session `cookies_of`, or with None its own.
    """

    # The deadline is kept here, so that waiting for a tab or for a relaunch is not part of it.
    timeout = math.inf
    fetches_robots = False
    has_fragment_routes = True

    def __init__(
        self,
        *,
        wait_for: str | None = None,
        page_action: Action | str | None = None,
        actions: Mapping[str, Action] | None = None,
        capture: str | re.Pattern[str] | None = None,
        scroll: bool | int = False,
        block: str | Collection[str] = (),
        tabs: int = 4,
        cookies_of: str | None = "",
        executable: str | None = None,
        headless: bool = True,
        sandbox: bool = True,
        arguments: Sequence[str] = (),
    ) -> None:
        require("playwright", extra="browser", purpose="BrowserSession")
        if not isinstance(tabs, int) or tabs < 1:
            raise UsageError(f"tabs must be a whole number from 1 up, not {tabs!r}.")
        self.shares_cookies_with = cookies_of
        self._tabs = tabs
        self._actions = dict(actions or {})
        try:
            self._options = PageOptions(capture=capture, max_scrolls=scroll, block=block).with_meta(
                {"wait_for": wait_for, "page_action": page_action}, self._actions
            )
        except FetchError as error:
            raise UsageError(f"In BrowserSession, {error}.") from None
        for action in (self._options.action, *self._actions.values()):
            if action is not None and not inspect.iscoroutinefunction(action):
                raise UsageError(f"A page action is an `async def` of the page, not {action!r}.")
        self._launch = LaunchOptions(
            executable=executable,
            headless=headless,
            sandbox=sandbox,
            arguments=tuple(arguments),
            block=self._options.block,
        )

    async def open(self, settings: Settings) -> None:
        from crawlkit_browser.loader import PageLoader  # Playwright is slow to import.

        self._loader = PageLoader(settings, self._launch, tabs=self._tabs)

    async def close(self) -> None:
        await self._loader.close()

    async def exchange(self, call: Call) -> Reply:
        options = PageOptions() if call.probe else self._options.with_meta(call.meta, self._actions)
        reply = await self._loader.load(call, options)
        if call.count_bytes:
            await call.count_bytes(len(reply.body) + sum(len(c.body) for c in reply.captured))
        return reply
