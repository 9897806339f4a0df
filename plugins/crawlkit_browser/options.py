"""A session's options: how to start Chromium, and what to do with each page."""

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


@attrs.frozen(kw_only=True)
class PageOptions:
    """What to do with a page. The defaults only load it. Raises UsageError for a wrong option."""

    wait_for: str | None = None
    action: Action | None = None
    capture: re.Pattern[str] | None = attrs.field(default=None, converter=_capture_pattern)
    # How many times scrolling may make the page grow.
    max_scrolls: int = attrs.field(default=0, converter=_max_scrolls)
    block: frozenset[str] = attrs.field(default=frozenset(), converter=_blocked_kinds)

    def with_meta(self, meta: Mapping[str, Any], actions: Mapping[str, Action]) -> "PageOptions":
        """The options for a request with this meta. Raises FetchError if the meta is wrong."""
        wait_for = meta.get("wait_for", self.wait_for)
        if not isinstance(wait_for, str | None):
            raise FetchError(f"wait_for must be a selector, not {wait_for!r}", retryable=False)
        action = meta.get("page_action", self.action)
        if action is not None and not callable(action):
            if not isinstance(action, str) or action not in actions:
                known = f"actions={sorted(actions)}"
                raise FetchError(f"page_action {action!r} is not among {known}", retryable=False)
            action = actions[action]
        return attrs.evolve(self, wait_for=wait_for, action=action)
