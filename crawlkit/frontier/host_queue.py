"""Hosts in the order in which to look at them: by time, and the ready ones by priority."""

import heapq
import math
from itertools import count

_SLACK = 500


class HostQueue:
    """Two heaps. An entry that a better one has replaced is discarded when it comes to the top."""

    def __init__(self) -> None:
        self._timed: dict[str, float] = {}
        self._timers: list[tuple[float, str]] = []
        self._ready: dict[str, tuple[int, int]] = {}
        self._ranking: list[tuple[int, int, str]] = []
        self._turns = count()

    def __contains__(self, name: str) -> bool:
        return name in self._ready or name in self._timed

    def __len__(self) -> int:
        return len(self._ready) + len(self._timed)

    def add(self, name: str, priority: int, *, first: bool = False) -> None:
        """Hosts of equal priority take turns, unless one is to go `first`."""
        self._timed.pop(name, None)
        if first or name not in self._ready or -priority < self._ready[name][0]:
            rank = self._ready[name] = (-priority, -1 if first else next(self._turns))
            heapq.heappush(self._ranking, (*rank, name))

    def add_at(self, name: str, at: float) -> None:
        """For a host that has just been popped."""
        self._timed[name] = at
        heapq.heappush(self._timers, (at, name))
        if len(self._timers) > 2 * len(self._timed) + _SLACK:
            self._timers = sorted((at, name) for name, at in self._timed.items())

    def due(self, now: float) -> list[str]:
        """The hosts whose time has come, which the caller must `add`."""
        names = []
        while self._next_time() <= now:
            names.append(heapq.heappop(self._timers)[1])
        return names

    def top_priority(self) -> float:
        ranking = self._ranking
        while ranking and self._ready.get(ranking[0][2]) != ranking[0][:2]:
            heapq.heappop(ranking)
        return -ranking[0][0] if ranking else -math.inf

    def pop(self) -> str | None:
        if self.top_priority() == -math.inf:
            return None
        name = heapq.heappop(self._ranking)[2]
        del self._ready[name]
        return name

    def wake_at(self, now: float) -> float:
        return now if self._ready else self._next_time()

    def _next_time(self) -> float:
        timers = self._timers
        while timers and self._timed.get(timers[0][1]) != timers[0][0]:
            heapq.heappop(timers)
        return timers[0][0] if timers else math.inf
