"""Decides which host goes next, in a job with one writer."""

from crawlkit.frontier.host_queue import HostQueue
from crawlkit.frontier.pacing import HostThrottle, Wait, next_step, take_slot
from crawlkit.model import schema
from crawlkit.model.leases import Lease, LeaseBatch, LeaseKind
from crawlkit.model.queued import priority_of
from crawlkit.model.settings import Settings
from crawlkit.rules.tables import Tables
from crawlkit.web.cache import BoundedCache
from crawlkit.web.urls import Url

# How many hosts one call may look at, so that a huge frontier never holds up the event loop.
_HOSTS_PER_CALL = 500
# Autothrottle remembers the latency of this many idle hosts. Any other is measured anew.
_REMEMBERED_LATENCIES = 10_000


class HostScheduler:
    """Looks at a host only when something about it has changed, or its wait is over."""

    def __init__(self) -> None:
        self._throttles: dict[str, HostThrottle] = {}
        self._idle_latencies: BoundedCache[str, float] = BoundedCache(_REMEMBERED_LATENCIES)
        self._queue = HostQueue()
        # No request of a host outranks its entry here, which is lowered when the host is looked at.
        self._priorities: dict[str, int] = {}
        self._waiting: set[str] = set()  # Hosts that are down, or have told us to wait.
        self._waiting_in_queue = 0  # How many of those are in `_queue`.
        # Hosts that were stored before this process began are found by a scan of the frontier.
        # This is the key at which it goes on, or None once it is complete.
        self._scan_cursor: bytes | None = b""

    def touch(self, tables: Tables) -> None:
        """Look again at the hosts that events have changed."""
        for name, lowest_new_key in tables.touched.items():
            if lowest_new_key:
                self._raise_priority(name, priority_of(lowest_new_key))
                if throttle := self._throttles.get(name):
                    throttle.cursor = min(throttle.cursor, lowest_new_key)
            self._look_at(name)
        tables.touched.clear()

    def lease(self, tables: Tables, limit: int, settings: Settings, now: float) -> LeaseBatch:
        """Return up to `limit` leases that may be sent now."""
        queue = self._queue
        for due in queue.due(now):
            self._look_at(due)
        for _ in range(_HOSTS_PER_CALL):
            if self._scan_cursor is None:
                break
            self._scan_next_host(tables, self._scan_cursor)

        leases: list[Lease] = []
        for _ in range(_HOSTS_PER_CALL):
            name = queue.pop() if len(leases) < limit else None
            if name is None:
                break
            if name in self._waiting:
                self._waiting_in_queue -= 1
            try:
                lease = self._step(tables, name, settings, now)
            except Exception:
                # The store repairs damaged tables and asks again, so no host or lease may be lost.
                self._look_at(name)
                if not leases:
                    raise
                break
            if lease:
                leases.append(lease)

        if self._scan_cursor is not None:
            return LeaseBatch(leases, wake_at=now, stalled=False)
        stalled = bool(self._waiting) and len(queue) == self._waiting_in_queue
        return LeaseBatch(leases, queue.wake_at(now), stalled)

    def release(self, lease: Lease, latency: float, *, failed: bool) -> None:
        """Free a lease's host slot. After a failure, the host waits for the lease's commit."""
        throttle = self._throttles[lease.host]
        throttle.end(latency if lease.kind is LeaseKind.PAGE else None, failed=failed)
        if failed:
            throttle.blocking_leases.add(lease.frontier_key)
        self._look_at(lease.host)

    def committed(self, lease: Lease) -> None:
        """End a lease whose outcome is durable."""
        throttle = self._throttles[lease.host]
        throttle.leased.discard(lease.frontier_key)
        throttle.blocking_leases.discard(lease.frontier_key)
        # A host whose robots.txt has just been read goes first. Otherwise a crawl of many hosts
        # would read every robots.txt before its first page, and connect to each host twice.
        self._look_at(lease.host, first=lease.kind is LeaseKind.ROBOTS)

    def want_slot(self, name: str, change: int) -> None:
        """Count the requests that wait in `take_slot`. Meanwhile no lease takes a free slot."""
        self._throttle(name).slots_wanted += change
        self._look_at(name)

    def take_slot(
        self, tables: Tables, url: Url, settings: Settings, now: float, *, nested: bool
    ) -> float | None:
        """Take a slot for a request that is not in the frontier, or return when to try again."""
        return take_slot(tables, url, self._throttle(url.host), settings, now, nested=nested)

    def end_slot(self, name: str) -> None:
        self._throttles[name].end(None, failed=False)
        self._look_at(name)

    def _step(self, tables: Tables, name: str, settings: Settings, now: float) -> Lease | None:
        """Look at a host that has been taken from the queue, and put it back if it has work."""
        throttle, host = self._throttle(name), tables.host(name)
        step = next_step(tables, name, throttle, settings, now)
        must_wait = isinstance(step, Wait) and step.imposed
        # A host that is down still counts as waiting while its probe is out.
        is_still_down = name in self._waiting and host.health.down and host.pending
        if must_wait or is_still_down:
            self._waiting.add(name)
        else:
            self._waiting.discard(name)

        if isinstance(step, Wait):
            self._look_later(name, step.until)
        elif step:
            outranked = self._is_outranked(step)
            self._look_at(name)
            if not outranked:
                throttle.hand_out(step, settings, now)
                return step
        elif not (host.pending or throttle.leased or throttle.fetching or throttle.slots_wanted):
            self._forget(name, throttle, now)
        return None

    def _is_outranked(self, lease: Lease) -> bool:
        """Whether another host may have a request of higher priority, which should go first.

        Retries, redirects and probes have had their wait, so only a new request gives way.
        """
        if lease.kind is LeaseKind.PROBE or lease.queued.due is not None:
            return False
        priority = self._priorities[lease.host] = lease.queued.spec.priority
        return priority < self._queue.top_priority()

    def _forget(self, name: str, throttle: HostThrottle, now: float) -> None:
        """Free the memory of a host that has no work."""
        self._priorities.pop(name, None)
        if throttle.next_at > now:
            # It may get another link soon, and must then still keep its delay.
            self._look_later(name, throttle.next_at)
            return
        if throttle.latency is not None:
            self._idle_latencies.put(name, throttle.latency)
        del self._throttles[name]

    def _scan_next_host(self, tables: Tables, start: bytes) -> None:
        rows = tables.scan(schema.FRONTIER, start=start)
        if not rows:
            self._scan_cursor = None
            return
        key, queued = rows[0]
        name = key.partition(b"\0")[0]
        self._scan_cursor = name + b"\1"  # Past all of this host's keys.
        self._raise_priority(name.decode(), queued.spec.priority)
        self._look_at(name.decode())

    def _raise_priority(self, name: str, priority: int) -> None:
        self._priorities[name] = max(priority, self._priorities.get(name, priority))

    def _throttle(self, name: str) -> HostThrottle:
        throttle = self._throttles.get(name)
        if throttle is None:
            throttle = self._throttles[name] = HostThrottle(latency=self._idle_latencies.get(name))
        return throttle

    def _look_at(self, name: str, *, first: bool = False) -> None:
        if name in self._waiting and name not in self._queue:
            self._waiting_in_queue += 1
        self._queue.add(name, self._priorities.get(name, 0), first=first)

    def _look_later(self, name: str, at: float) -> None:
        if name in self._waiting:
            self._waiting_in_queue += 1
        self._queue.add_at(name, at)
