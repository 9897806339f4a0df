"""The limits that pause one command's crawl: `max_pages`, `max_items` and `max_time`."""

import math
from collections.abc import Callable

from crawlkit.model.settings import Settings
from crawlkit.rules.runs import PauseReason
from crawlkit.supervision.supervisor import Usage


class Limits:
    def __init__(self, settings: Settings, usage: Usage, now: Callable[[], float]) -> None:
        self._settings = settings
        self._usage = usage
        self._now = now
        self.deadline = math.inf  # On the job's clock.
        if settings.max_time is not None:
            self.deadline = now() + settings.max_time - usage.seconds

    def count(self, *, pages: int, items: int) -> None:
        """Count what has been committed."""
        self._usage.pages += pages
        self._usage.items += items

    def pages_left(self) -> float:
        """Return how many more pages may be asked for, if each gives one item."""
        settings, usage = self._settings, self._usage
        return min(_left(settings.max_pages, usage.pages), _left(settings.max_items, usage.items))

    def reached(self) -> PauseReason | None:
        """Return the limit that has been reached, if any has."""
        if _left(self._settings.max_pages, self._usage.pages) <= 0:
            return PauseReason.MAX_PAGES
        if _left(self._settings.max_items, self._usage.items) <= 0:
            return PauseReason.MAX_ITEMS
        if self._now() >= self.deadline:
            return PauseReason.MAX_TIME
        return None


def _left(limit: int | None, used: int) -> float:
    return math.inf if limit is None else limit - used
