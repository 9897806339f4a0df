"""A queue of the hosts to look at: some at a set time, and the ready ones by priority."""

import heapq
import math
from itertools import count

# The heap of timers is rebuilt once it has this many more outdated entries than live ones.
_SLACK = 500


class HostQueue:
    """Two heaps, each with a dict of its live entries.

    An entry that is replaced stays in its heap, and is discarded when it comes to the top.
    """

    def __init__(self) -> None:
        self._timed: dict[str, float] = {}
        self._timers: list[tuple[float, str]] = []
        self._ready: dict[str, tuple[int, int]] = {}  # The negated priority, and the arrival order.
        self._ranking: list[tuple[int, int, str]] = []
        self._arrivals = count()

    def __contains__(self, name: str) -> bool:
        return name in self._ready or name in self._timed

    def __len__(self) -> int:
        return len(self._ready) + len(self._timed)

    def add(self, name: str, priority: int, *, first: bool = False) -> None:
        """Make a host ready. Those of equal priority take turns, unless one is to go `first`."""
        self._timed.pop(name, None)
        current = self._ready.get(name)
        if first or current is None or -priority < current[0]:
            arrival = -1 if first else next(self._arrivals)
            self._ready[name] = (-priority, arrival)
            heapq.heappush(self._ranking, (-priority, arrival, name))

    def add_at(self, name: str, at: float) -> None:
        """Put back a host that has just been popped, to be looked at again at that time."""
        self._timed[name] = at
        heapq.heappush(self._timers, (at, name))
        if len(self._timers) > 2 * len(self._timed) + _SLACK:
            self._timers = sorted((at, name) for name, at in self._timed.items())

    def due(self, now: float) -> list[str]:
        """Return the hosts whose time has come. The caller must `add` each of them."""
        names = []
        while self._next_time() <= now:
            names.append(heapq.heappop(self._timers)[1])
        return names

    def top_priority(self) -> float:
        """Return the highest priority of any ready host, or minus infinity if there is none."""
        ranking = self._ranking
        while ranking and self._ready.get(ranking[0][2]) != ranking[0][:2]:
            heapq.heappop(ranking)
        return -ranking[0][0] if ranking else -math.inf

    def pop(self) -> str | None:
        """Remove and return the ready host that is next."""
        if self.top_priority() == -math.inf:
            return None
        name = heapq.heappop(self._ranking)[2]
        del self._ready[name]
        return name

    def wake_at(self, now: float) -> float:
        """Return the time at which there is next a host to look at."""
        return now if self._ready else self._next_time()

    def _next_time(self) -> float:
        timers = self._timers
        while timers and self._timed.get(timers[0][1]) != timers[0][0]:
            heapq.heappop(timers)
        return timers[0][0] if timers else math.inf
