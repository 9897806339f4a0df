"""Which host goes next, in a job with one writer."""

from crawlkit.frontier.host_queue import HostQueue
from crawlkit.frontier.pacing import HostThrottle, Wait, next_step, take_slot
from crawlkit.model import schema
from crawlkit.model.leases import Lease, LeaseBatch, LeaseKind
from crawlkit.model.queued import priority_of
from crawlkit.model.settings import Settings
from crawlkit.rules.tables import Tables
from crawlkit.web.urls import Url

# How many hosts one call may look at, so that a huge frontier never holds the loop.
_LOOKS = 500


class HostScheduler:
    def __init__(self) -> None:
        self._paces: dict[str, HostThrottle] = {}
        self._hosts = HostQueue()
        # No request of a host outranks this. It is lowered when the host is looked at.
        self._priorities: dict[str, int] = {}
        self._waiting: set[str] = set()  # Hosts that are down, or have told us to wait.
        self._timed_waits = 0  # How many of those are in `_hosts`.
        self._unmet: bytes | None = b""  # Where the hosts that were stored before we began go on.

    def touch(self, tables: Tables) -> None:
        """Look again at the hosts that events have changed."""
        for name, frontier_key in tables.touched.items():
            if frontier_key:
                self._expect(name, priority_of(frontier_key))
                if pace := self._paces.get(name):
                    pace.cursor = min(pace.cursor, frontier_key)
            self._look_at(name)
        tables.touched.clear()

    def lease(self, tables: Tables, limit: int, settings: Settings, now: float) -> LeaseBatch:
        hosts = self._hosts
        for due in hosts.due(now):
            self._look_at(due)
        for _ in range(_LOOKS):
            if self._unmet is None:
                break
            self._meet_a_host(tables)
        leases: list[Lease] = []
        for _ in range(_LOOKS):
            if len(leases) >= limit or (name := hosts.pop()) is None:
                break
            self._timed_waits -= name in self._waiting
            if lease := self._step(tables, name, settings, now):
                leases.append(lease)
        only_waits = self._unmet is None and len(hosts) == self._timed_waits
        wake_at = hosts.wake_at(now) if self._unmet is None else now
        return LeaseBatch(leases, wake_at, only_waits and bool(self._waiting))

    def release(self, lease: Lease, latency: float, *, troubled: bool) -> None:
        pace = self._paces[lease.host]
        pace.end(latency if lease.kind is LeaseKind.PAGE else None, troubled=troubled)
        if troubled:
            pace.blocking_leases.add(lease.frontier_key)
        self._look_at(lease.host)

    def committed(self, lease: Lease) -> None:
        pace = self._paces[lease.host]
        pace.leased.discard(lease.frontier_key)
        pace.blocking_leases.discard(lease.frontier_key)
        # Else a crawl of many hosts would read every robots.txt before its first page, and connect
        # to each host twice.
        self._look_at(lease.host, first=lease.kind is LeaseKind.ROBOTS)

    def want_slot(self, name: str, change: int) -> None:
        """While a turn is wanted, no lease takes the host's place."""
        self._pace(name).slots_wanted += change
        self._look_at(name)

    def take_slot(
        self, tables: Tables, url: Url, settings: Settings, now: float, *, nested: bool
    ) -> float | None:
        return take_slot(tables, url, self._pace(url.host), settings, now, nested=nested)

    def end_slot(self, name: str) -> None:
        self._paces[name].end(None, troubled=False)
        self._look_at(name)

    def _step(self, tables: Tables, name: str, settings: Settings, now: float) -> Lease | None:
        pace, host = self._pace(name), tables.host(name)
        step = next_step(tables, name, pace, settings, now)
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
        elif not (host.pending or pace.leased or pace.fetching or pace.slots_wanted):
            self._forget(name, pace, settings, now)
        return None

    def _is_outranked(self, lease: Lease) -> bool:
        """Retries, redirects and probes have had their wait, so only a new request gives way."""
        if not lease.frontier_key or lease.queued.due is not None:
            return False
        priority = self._priorities[lease.host] = lease.queued.spec.priority
        return priority < self._hosts.top_priority()

    def _forget(self, name: str, pace: HostThrottle, settings: Settings, now: float) -> None:
        self._priorities.pop(name, None)
        # A host may get another link soon, and must then still keep its distance.
        if pace.next_at > now:
            self._look_later(name, pace.next_at)
        elif not settings.autothrottle_enabled:
            del self._paces[name]

    def _meet_a_host(self, tables: Tables) -> None:
        rows = tables.scan(schema.FRONTIER, start=self._unmet or b"")
        if not rows:
            self._unmet = None
            return
        frontier_key, queued = rows[0]
        name = frontier_key.partition(b"\0")[0]
        self._unmet = name + b"\1"
        self._expect(name.decode(), queued.spec.priority)
        self._look_at(name.decode())

    def _expect(self, name: str, priority: int) -> None:
        self._priorities[name] = max(priority, self._priorities.get(name, priority))

    def _pace(self, name: str) -> HostThrottle:
        pace = self._paces.get(name)
        if pace is None:
            pace = self._paces[name] = HostThrottle()
        return pace

    def _look_at(self, name: str, *, first: bool = False) -> None:
        self._timed_waits += name in self._waiting and name not in self._hosts
        self._hosts.add(name, self._priorities.get(name, 0), first=first)

    def _look_later(self, name: str, at: float) -> None:
        self._timed_waits += name in self._waiting
        self._hosts.add_at(name, at)
