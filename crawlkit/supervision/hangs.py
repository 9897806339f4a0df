"""Tells a parent when its child has failed to stop a callback at `callback_timeout`."""

import signal
import time
from collections.abc import Hashable

from crawlkit.supervision.activity import ActivityFile

# Makes a crawling process write its stack, and interrupt a callback that is overdue. Unlike
# SIGALRM, it is seldom used by a spider or a test runner.
WATCHDOG_SIGNAL = signal.SIGVTALRM

# How long a callback that is out of time has to stop and run its `finally` blocks.
_GRACE_SECONDS = 6.0

# A longer gap between two looks means that we were stopped too, as by Ctrl-Z.
_LONGEST_GAP_SECONDS = 2.0


def check_interval(timeout: float) -> float:
    """How often to look for a callback that has run past this limit."""
    return min(0.5, timeout / 8)


class HangDetector:
    """Adds up how long each state of an activity file has lasted. Ask it at regular intervals."""

    def __init__(self, activity: ActivityFile) -> None:
        self._activity = activity
        self._last_look = time.monotonic()
        self._seconds: dict[Hashable, float] = {}
        self._was_stuck = False

    def signal_to_send(self) -> signal.Signals | None:
        """A stuck process is first asked for its stack, and then killed."""
        was_stuck, self._was_stuck = self._was_stuck, self._is_stuck()
        if not self._was_stuck:
            return None
        return signal.SIGKILL if was_stuck else WATCHDOG_SIGNAL

    def _is_stuck(self) -> bool:
        """Whether the process has failed to stop a callback that ran out of time."""
        timeout, pages = self._activity.timeout, self._activity.pages()
        if timeout is None:
            return False
        # A callback has been told to stop, and goes on.
        limits: dict[Hashable, float] = {page.key: _GRACE_SECONDS for page in pages if page.expired}
        # Or the watchdog cannot even tell it, because some thread never lets go of the GIL.
        if pages:
            limits[self._activity.heartbeats()] = timeout + _GRACE_SECONDS
        self._look(list(limits))
        return any(self._seconds[state] > limit for state, limit in limits.items())

    def _look(self, states: list[Hashable]) -> None:
        """Add the time since the last look to each of these states that was there then too."""
        now = time.monotonic()
        gap = min(now - self._last_look, _LONGEST_GAP_SECONDS)
        self._last_look = now
        earlier = self._seconds
        self._seconds = {state: earlier[state] + gap if state in earlier else 0 for state in states}
