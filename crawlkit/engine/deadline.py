"""A time limit that can be suspended."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import trio


class Deadline:
    """Cancels `scope` after some seconds, not counting the time for which it was suspended."""

    def __init__(self, seconds: float | None) -> None:
        self._remaining = math.inf if seconds is None else seconds
        self._suspensions = 0  # A callback may have several fetches waiting at once.
        self.scope = trio.CancelScope(deadline=trio.current_time() + self._remaining)

    @contextmanager
    def suspended(self) -> Iterator[None]:
        if not self._suspensions:
            self._remaining = self.scope.deadline - trio.current_time()
            self.scope.deadline = math.inf
        self._suspensions += 1
        try:
            yield
        finally:
            self._suspensions -= 1
            if not self._suspensions:
                self.scope.deadline = trio.current_time() + self._remaining
