"""Whether this process's crawl should stop, and why."""

import math
from collections.abc import Callable

from structlog.typing import FilteringBoundLogger

from crawlkit.concurrency import Signal
from crawlkit.model.errors import CrawlkitError, HostDown, StorageError
from crawlkit.model.settings import Settings
from crawlkit.rules.runs import PauseReason
from crawlkit.spider.tracebacks import wrap_user_error
from crawlkit.supervision.supervisor import Usage

# After one of these the crawl must stop soon, so nothing goes on waiting for a server that is down.
_URGENT = frozenset(
    {PauseReason.SIGNAL, PauseReason.ASKED, PauseReason.ERROR, PauseReason.REPLACED}
)


class RunControl:
    """Lets any part of a crawl pause it."""

    def __init__(self, changed: Signal, log: FilteringBoundLogger) -> None:
        """`changed` is the signal on which the scheduler waits."""
        self._changed = changed
        self._log = log
        self.pause: PauseReason | None = None
        self.error: CrawlkitError | None = None
        self.urgent = False

    def stop(self, reason: PauseReason, error: CrawlkitError | None = None) -> None:
        """Send nothing new, and let what is in flight finish. The first reason is kept."""
        # REPLACED alone would make this worker join the next run, so any other reason overrides it.
        if self.pause in (None, PauseReason.REPLACED):
            self.pause = reason
        self.error = self.error or error
        if reason in _URGENT:
            self.urgent = True
        self._changed.fire()

    def withdraw_pause(self) -> None:
        """Forget a pause that was asked for too late, when all the run's work was done."""
        self.pause = None

    def hook_raised(self, hook: str, error: Exception) -> None:
        """Pause because a hook such as `on_start` raised."""
        if isinstance(error, HostDown):
            self._log.warning(f"{hook} needs a host that is down", cause=str(error))
            self.stop(PauseReason.OUTAGE)
        elif isinstance(error, StorageError):
            self.stop(PauseReason.ERROR, error)
        else:
            self.stop(PauseReason.ERROR, wrap_user_error(hook, error))

    async def wait_for_signal(self) -> None:
        """Return once Ctrl-C or SIGTERM has paused the crawl."""
        while self.pause is not PauseReason.SIGNAL:
            await self._changed.wait()


class Limits:
    """The limits that pause one command's crawl: `max_pages`, `max_items` and `max_time`."""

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
