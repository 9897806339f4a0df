"""Which host goes next, in a job with one writer."""

from crawlkit.core import tables
from crawlkit.core.books import Books
from crawlkit.core.leases import Lease, Offer, Purpose
from crawlkit.core.pacing import Pace, Wait, next_step, take_turn
from crawlkit.core.readiness import Readiness
from crawlkit.core.settings import Settings
from crawlkit.core.tasks import priority_of
from crawlkit.core.urls import Url

# How many hosts one call may look at, so that a huge frontier never holds the loop.
_LOOKS = 500


class Schedule:
    def __init__(self) -> None:
        self._paces: dict[str, Pace] = {}
        self._hosts = Readiness()
        # No request of a host outranks this. It is lowered when the host is looked at.
        self._priorities: dict[str, int] = {}
        self._waiting: set[str] = set()  # Hosts that are down, or have told us to wait.
        self._timed_waits = 0  # How many of those are in `_hosts`.
        self._unmet: bytes | None = b""  # Where the hosts that were stored before we began go on.

    def touch(self, books: Books) -> None:
        """Look again at the hosts that events have changed."""
        for name, slot in books.touched.items():
            if slot:
                self._expect(name, priority_of(slot))
                if pace := self._paces.get(name):
                    pace.cursor = min(pace.cursor, slot)
            self._look_at(name)
        books.touched.clear()

    def lease(self, books: Books, limit: int, settings: Settings, now: float) -> Offer:
        hosts = self._hosts
        for due in hosts.due(now):
            self._look_at(due)
        for _ in range(_LOOKS):
            if self._unmet is None:
                break
            self._meet_a_host(books)
        leases: list[Lease] = []
        for _ in range(_LOOKS):
            if len(leases) >= limit or (name := hosts.pop()) is None:
                break
            self._timed_waits -= name in self._waiting
            if lease := self._step(books, name, settings, now):
                leases.append(lease)
        only_waits = self._unmet is None and len(hosts) == self._timed_waits
        wake_at = hosts.wake_at(now) if self._unmet is None else now
        return Offer(leases, wake_at, only_waits and bool(self._waiting))

    def release(self, lease: Lease, latency: float, *, troubled: bool) -> None:
        pace = self._paces[lease.host]
        pace.end(latency if lease.purpose is Purpose.PAGE else None, troubled=troubled)
        if troubled:
            pace.holding.add(lease.slot)
        self._look_at(lease.host)

    def committed(self, lease: Lease) -> None:
        pace = self._paces[lease.host]
        pace.leased.discard(lease.slot)
        pace.holding.discard(lease.slot)
        # Else a crawl of many hosts would read every robots.txt before its first page, and connect
        # to each host twice.
        self._look_at(lease.host, first=lease.purpose is Purpose.ROBOTS)

    def want_turn(self, name: str, change: int) -> None:
        """While a turn is wanted, no lease takes the host's place."""
        self._pace(name).turns_wanted += change
        self._look_at(name)

    def take_turn(
        self, books: Books, url: Url, settings: Settings, now: float, *, nested: bool
    ) -> float | None:
        return take_turn(books, url, self._pace(url.host), settings, now, nested=nested)

    def end_turn(self, name: str) -> None:
        self._paces[name].end(None, troubled=False)
        self._look_at(name)

    def _step(self, books: Books, name: str, settings: Settings, now: float) -> Lease | None:
        pace, host = self._pace(name), books.host(name)
        step = next_step(books, name, pace, settings, now)
        imposed = isinstance(step, Wait) and step.imposed
        if imposed or (name in self._waiting and host.health.down and host.pending):
            self._waiting.add(name)
        else:
            self._waiting.discard(name)
        if isinstance(step, Wait):
            self._look_later(name, step.until)
        elif step:
            outranked = self._is_outranked(step)
            self._look_at(name)
            if not outranked:
                pace.hand_out(step, settings, now)
                return step
        elif not (host.pending or pace.leased or pace.fetching or pace.turns_wanted):
            self._forget(name, pace, settings, now)
        return None

    def _is_outranked(self, lease: Lease) -> bool:
        """Retries, redirects and probes have had their wait, so only a new request gives way."""
        if not lease.slot or lease.task.due is not None:
            return False
        priority = self._priorities[lease.host] = lease.task.ask.priority
        return priority < self._hosts.top_priority()

    def _forget(self, name: str, pace: Pace, settings: Settings, now: float) -> None:
        self._priorities.pop(name, None)
        # A host may get another link soon, and must then still keep its distance.
        if pace.next_at > now:
            self._look_later(name, pace.next_at)
        elif not settings.autothrottle_enabled:
            del self._paces[name]

    def _meet_a_host(self, books: Books) -> None:
        rows = books.scan(tables.FRONTIER, start=self._unmet or b"")
        if not rows:
            self._unmet = None
            return
        slot, task = rows[0]
        name = slot.partition(b"\0")[0]
        self._unmet = name + b"\1"
        self._expect(name.decode(), task.ask.priority)
        self._look_at(name.decode())

    def _expect(self, name: str, priority: int) -> None:
        self._priorities[name] = max(priority, self._priorities.get(name, priority))

    def _pace(self, name: str) -> Pace:
        pace = self._paces.get(name)
        if pace is None:
            pace = self._paces[name] = Pace()
        return pace

    def _look_at(self, name: str, *, first: bool = False) -> None:
        self._timed_waits += name in self._waiting and name not in self._hosts
        self._hosts.add(name, self._priorities.get(name, 0), first=first)

    def _look_later(self, name: str, at: float) -> None:
        self._timed_waits += name in self._waiting
        self._hosts.add_at(name, at)
