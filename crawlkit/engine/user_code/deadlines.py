"""The time limit of a callback that is awaiting something. The watchdog covers one that blocks."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import trio

from crawlkit.concurrency import Signal
from crawlkit.supervision.activity import ActivityFile

# While a callback waits for a host, its limit is looked at no more often than this.
_SHORTEST_SLEEP_SECONDS = 0.1


class CallbackDeadline:
    """How long one callback has used.

    Waiting for a host does not count, nor does the time for which other callbacks of its process
    blocked the loop: one page that spins must not make the pages beside it fail.
    """

    __slots__ = ("_activity", "_began", "_blocked_before", "_key", "_waited", "_waits", "expire")

    def __init__(self, activity: ActivityFile, key: bytes, expire: Callable[[], None]) -> None:
        """`activity` is that of the process which runs the callback."""
        self.expire = expire
        self._activity = activity
        self._key = key
        self._began = trio.current_time()
        self._blocked_before = activity.blocked_seconds()
        self._waited = 0.0
        self._waits: list[float] = []  # When each wait that is under way began.

    @contextmanager
    def suspended(self) -> Iterator[None]:
        """Stop the clock. A callback may have several fetches waiting at once."""
        self._waits.append(self._waits[0] if self._waits else trio.current_time())
        try:
            yield
        finally:
            since = self._waits.pop()
            if not self._waits:
                self._waited += trio.current_time() - since

    def seconds_used(self) -> float:
        until = self._waits[0] if self._waits else trio.current_time()
        return until - self._began - self._waited - self._blocked_by_others()

    def _blocked_by_others(self) -> float:
        seconds = self._activity.blocked_seconds() - self._blocked_before
        for page in self._activity.pages():
            if page.key == self._key:
                seconds -= page.blocked_seconds
            else:
                seconds += page.step_seconds()
        return max(seconds, 0.0)


class DeadlineTimer:
    """One task that expires every callback's deadline."""

    def __init__(self, timeout: float | None) -> None:
        self._timeout = timeout
        self._deadlines: dict[CallbackDeadline, None] = {}
        self._added = Signal()

    def add(self, deadline: CallbackDeadline) -> None:
        self._deadlines[deadline] = None
        self._added.fire()

    def discard(self, deadline: CallbackDeadline) -> None:
        self._deadlines.pop(deadline, None)

    async def run(self) -> None:
        if self._timeout is None:
            return
        while True:
            while not self._deadlines:
                await self._added.wait()
            # A deadline that is added meanwhile has the whole timeout left, so it can wait.
            soonest = self._timeout
            for deadline in list(self._deadlines):
                left = self._timeout - deadline.seconds_used()
                if left <= 0:
                    self.discard(deadline)
                    deadline.expire()
                else:
                    soonest = min(soonest, max(left, _SHORTEST_SLEEP_SECONDS))
            await trio.sleep(soonest)
