"""A session's options: how to start Chromium, and what to do with each page."""

import inspect
import re
from collections.abc import Awaitable, Callable, Collection, Mapping
from typing import Any

import attrs

from crawlkit import FetchError
from crawlkit.extend import UsageError

Action = Callable[[Any], Awaitable[object]]

DEFAULT_SCROLLS = 100
BLOCKABLE = ("image", "font", "stylesheet", "media")


@attrs.frozen(kw_only=True)
class LaunchOptions:
    """How to start Chromium."""

    executable: str | None
    headless: bool
    sandbox: bool
    arguments: tuple[str, ...]
    block: frozenset[str]


@attrs.frozen(kw_only=True)
class PageOptions:
    """The options for one page. The defaults only load it."""

    wait_for: str | None = None
    action: Action | None = None
    capture: re.Pattern[str] | None = None
    max_scrolls: int = 0  # How many times scrolling may make the page grow.
    block: frozenset[str] = frozenset()  # The kinds of resource that are not loaded.


class SessionOptions:
    """A session's options, checked. Raises UsageError for a wrong one."""

    def __init__(
        self,
        *,
        wait_for: str | None,
        page_action: Action | str | None,
        actions: Mapping[str, Action],
        capture: str | re.Pattern[str] | None,
        scroll: bool | int,
        block: str | Collection[str],
    ) -> None:
        self.block = _blocked_kinds(block)
        self._wait_for = wait_for
        self._page_action = page_action
        self._actions = dict(actions)
        self._capture = _capture_pattern(capture)
        self._max_scrolls = _max_scrolls(scroll)
        try:
            default = self.for_page({})
        except FetchError as error:
            raise UsageError(f"In BrowserSession, {error}.") from None
        for action in (default.action, *actions.values()):
            if action is not None and not inspect.iscoroutinefunction(action):
                raise UsageError(f"A page action is an `async def` of the page, not {action!r}.")

    def for_page(self, meta: Mapping[str, Any]) -> PageOptions:
        """The options for a request with this meta. Raises FetchError if the meta is wrong."""
        wait_for = meta.get("wait_for", self._wait_for)
        if not isinstance(wait_for, str | None):
            raise FetchError(f"wait_for must be a selector, not {wait_for!r}", retryable=False)
        action = meta.get("page_action", self._page_action)
        if action is not None and not callable(action):
            if not isinstance(action, str) or action not in self._actions:
                known = f"actions={sorted(self._actions)}"
                raise FetchError(f"page_action {action!r} is not among {known}", retryable=False)
            action = self._actions[action]
        return PageOptions(
            wait_for=wait_for,
            action=action,
            capture=self._capture,
            max_scrolls=self._max_scrolls,
            block=self.block,
        )


def _capture_pattern(capture: str | re.Pattern[str] | None) -> re.Pattern[str] | None:
    if capture is None:
        return None
    try:
        pattern = re.compile(capture)
        pattern.search("")  # Refuses a pattern of bytes.
    except (re.error, TypeError) as error:
        raise UsageError(
            f'capture must be a regular expression for URLs, such as "/api/", not {capture!r}'
            f" ({error})."
        ) from None
    return pattern


def _blocked_kinds(block: str | Collection[str]) -> frozenset[str]:
    kinds = [block] if isinstance(block, str) else block
    if not isinstance(kinds, Collection) or not all(kind in BLOCKABLE for kind in kinds):
        raise UsageError(f"block takes any of {BLOCKABLE}, not {block!r}.")
    return frozenset(kinds)


def _max_scrolls(scroll: bool | int) -> int:
    if isinstance(scroll, bool):
        return DEFAULT_SCROLLS if scroll else 0
    if not isinstance(scroll, int) or scroll < 0:
        raise UsageError(f"scroll must be True, False or a number of loads, not {scroll!r}.")
    return scroll
