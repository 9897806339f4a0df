"""Which host goes next: a heap of the times at which hosts become ready."""

import heapq
from itertools import count

from crawlkit.core import tables
from crawlkit.core.books import Books
from crawlkit.core.leases import Lease, Offer, Purpose
from crawlkit.core.pacing import Pace, Wait, next_step, take_turn
from crawlkit.core.settings import Settings
from crawlkit.core.urls import Url

# How many hosts one call may look at, so that a huge frontier never holds the loop.
_LOOKS = 500
# Hosts with work come before hosts not yet met, up to this many. A crawl of very many hosts then
# finishes some, on open connections, before it begins others.
_READY_HOSTS = 1000


class Schedule:
    def __init__(self) -> None:
        self._paces: dict[str, Pace] = {}
        self._heap: list[tuple[float, int, str]] = []
        self._queued: dict[str, float] = {}  # Each host's one live entry in the heap.
        self._waiting: set[str] = set()  # Hosts that are down, or have told us to wait.
        self._timed_waits = 0  # How many of those are in the heap.
        self._turns = count()
        self._unmet: bytes | None = b""  # Where the hosts that were stored before we began go on.

    def touch(self, books: Books, now: float) -> None:
        """Look again at the hosts that events have changed."""
        for name, slot in books.touched.items():
            pace = self._paces.get(name)
            if pace and slot:
                pace.cursor = min(pace.cursor, slot)
            self._queue(name, now)
        books.touched.clear()

    def lease(self, books: Books, limit: int, settings: Settings, now: float) -> Offer:
        leases: list[Lease] = []
        for _ in range(_LOOKS):
            if len(leases) >= limit:
                break
            if self._unmet is not None and (len(self._queued) < _READY_HOSTS or self._next() > now):
                self._meet_a_host(books, now)
            if self._next() > now:
                if self._unmet is None:
                    break
                continue
            name = heapq.heappop(self._heap)[2]
            self._unqueue(name)
            if lease := self._step(books, name, settings, now):
                leases.append(lease)
        only_waits = self._unmet is None and len(self._queued) == self._timed_waits
        wake_at = self._next() if self._unmet is None else now
        return Offer(leases, wake_at, only_waits and bool(self._waiting))

    def release(self, lease: Lease, latency: float, now: float, *, troubled: bool) -> None:
        pace = self._paces[lease.host]
        pace.end(latency if lease.purpose is Purpose.PAGE else None, troubled=troubled)
        if troubled:
            pace.holding.add(lease.slot)
        self._queue(lease.host, now)

    def committed(self, lease: Lease, now: float) -> None:
        pace = self._paces[lease.host]
        pace.leased.discard(lease.slot)
        pace.holding.discard(lease.slot)
        self._queue(lease.host, now)

    def want_turn(self, name: str, change: int, now: float) -> None:
        """While a turn is wanted, no lease takes the host's place."""
        self._pace(name).turns_wanted += change
        self._queue(name, now)

    def take_turn(
        self, books: Books, url: Url, settings: Settings, now: float, *, nested: bool
    ) -> float | None:
        return take_turn(books, url, self._pace(url.host), settings, now, nested=nested)

    def end_turn(self, name: str, now: float) -> None:
        self._paces[name].end(None, troubled=False)
        self._queue(name, now)

    def _step(self, books: Books, name: str, settings: Settings, now: float) -> Lease | None:
        pace, host = self._pace(name), books.host(name)
        step = next_step(books, name, pace, settings, now)
        imposed = isinstance(step, Wait) and step.imposed
        if imposed or (name in self._waiting and host.health.down and host.pending):
            self._waiting.add(name)
        else:
            self._waiting.discard(name)
        if isinstance(step, Wait):
            self._queue(name, step.until)
        elif step:
            pace.hand_out(step, settings, now)
            self._queue(name, now)
            return step
        elif not (host.pending or pace.leased or pace.fetching or pace.turns_wanted):
            self._forget(name, pace, settings, now)
        return None

    def _forget(self, name: str, pace: Pace, settings: Settings, now: float) -> None:
        # A host may get another link soon, and must then still keep its distance.
        if pace.next_at > now:
            self._queue(name, pace.next_at)
        elif not settings.autothrottle_enabled:
            del self._paces[name]

    def _meet_a_host(self, books: Books, now: float) -> None:
        rows = books.rows.scan(tables.FRONTIER.name, b"", self._unmet or b"", 1)
        if not rows:
            self._unmet = None
            return
        name = rows[0][0].partition(b"\0")[0]
        self._unmet = name + b"\1"
        self._queue(name.decode(), now)

    def _pace(self, name: str) -> Pace:
        pace = self._paces.get(name)
        if pace is None:
            pace = self._paces[name] = Pace()
        return pace

    def _queue(self, name: str, at: float) -> None:
        queued = self._queued.get(name)
        if queued is None or at < queued:
            self._timed_waits += queued is None and name in self._waiting
            self._queued[name] = at
            heapq.heappush(self._heap, (at, next(self._turns), name))
            if len(self._heap) > 2 * len(self._queued) + _LOOKS:
                self._heap = [(at, next(self._turns), name) for name, at in self._queued.items()]
                heapq.heapify(self._heap)

    def _unqueue(self, name: str) -> None:
        del self._queued[name]
        self._timed_waits -= name in self._waiting

    def _next(self) -> float:
        """When the first host is ready. Entries that an earlier time has replaced are discarded."""
        heap = self._heap
        while heap and self._queued.get(heap[0][2]) != heap[0][0]:
            heapq.heappop(heap)
        return heap[0][0] if heap else float("inf")
