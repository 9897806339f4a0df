"""The hosts' throttles, claims and queue, as one commit reads and changes them."""

import math
from typing import NamedTuple

import attrs

from crawlkit.extend.stores import HostThrottle, Transaction
from crawlkit_redis.tables import CLAIMS, HOST_QUEUE, THROTTLES, Claim, HostThrottleRow

# The two sub-queues. Hosts in the second are down, or have told us to wait.
READY, WAITING = b"r", b"w"
_NEVER = 2**64 - 1


class QueuedHost(NamedTuple):
    ready_at: float
    name: str


@attrs.define
class SharedHost:
    """A host's traffic from all workers, in the form that the core's pacing rules take."""

    name: str
    throttle: HostThrottle
    queue_key: bytes  # Its sub-queue, the microsecond at which it is ready, and its name.
    claims: dict[bytes, Claim] = attrs.Factory(dict)

    @property
    def sub_queue(self) -> bytes:
        return self.queue_key[:1] or READY

    @property
    def ready_at(self) -> float:
        return _ready_at(self.queue_key)

    def count_claim(self, key: bytes, claim: Claim | None) -> None:
        """Replace the claim under a key, and keep the throttle's counts in step."""
        throttle = self.throttle
        if old := self.claims.pop(key, None):
            if old.fetching:
                throttle.fetching -= 1
            if old.waiting:
                throttle.slots_wanted -= 1
            throttle.leased.discard(key)
            throttle.blocking_leases.discard(key)
        if claim:
            self.claims[key] = claim
            if claim.fetching:
                throttle.fetching += 1
            if claim.waiting:
                throttle.slots_wanted += 1
            if not claim.is_slot:
                throttle.leased.add(key)
            if claim.blocking:
                throttle.blocking_leases.add(key)


class SharedHosts:
    """Loads each host on first use. `save` writes back those that were loaded."""

    def __init__(self, txn: Transaction) -> None:
        self._txn = txn
        self._loaded: dict[str, SharedHost] = {}

    def __getitem__(self, name: str) -> SharedHost:
        host = self._loaded.get(name)
        if host is None:
            row = self._txn.get(THROTTLES, name.encode()) or HostThrottleRow()
            throttle = HostThrottle(
                cursor=row.cursor, started=row.started, next_at=row.next_at, latency=row.latency
            )
            host = self._loaded[name] = SharedHost(name, throttle, row.queue_key)
            for key, claim in self._txn.each(CLAIMS, name.encode() + b"\0"):
                host.count_claim(key, claim)
        return host

    def enqueue(self, host: SharedHost, sub_queue: bytes, ready_at: float) -> None:
        """Move a host in the queue. One that is never ready leaves it, unless it is WAITING."""
        if host.queue_key:
            self._txn.rows.delete(HOST_QUEUE.name, host.queue_key)
        host.queue_key = b""
        if ready_at == math.inf and sub_queue == READY:
            return
        if ready_at == math.inf:
            microsecond = _NEVER
        elif ready_at > self._txn.now:
            microsecond = int(ready_at * 1e6) + 1  # Rounded up, so that the wait is over by then.
        else:
            microsecond = int(ready_at * 1e6) - 1  # Rounded down, so that it is ready now.
        host.queue_key = sub_queue + microsecond.to_bytes(8) + host.name.encode()
        self._txn.put(HOST_QUEUE, host.queue_key, host.name)

    def first(self, count: int) -> list[QueuedHost]:
        """Return the hosts that are ready soonest, from both sub-queues."""
        found = [
            QueuedHost(_ready_at(key), name)
            for sub_queue in (READY, WAITING)
            for key, name in self._txn.scan(HOST_QUEUE, sub_queue, limit=count)
        ]
        return sorted(found)[:count]

    def all_are_waiting(self) -> bool:
        txn = self._txn
        return bool(txn.scan(HOST_QUEUE, WAITING)) and not txn.scan(HOST_QUEUE, READY)

    def forget_times_after(self, limit: float) -> None:
        """Make ready at once each host whose stored times are later than that."""
        for key, _ in list(self._txn.each(THROTTLES)):
            host = self[key.decode()]
            if max(host.throttle.started, host.throttle.next_at) > limit:
                host.throttle.started = host.throttle.next_at = 0.0
            if limit < host.ready_at < math.inf:
                self.enqueue(host, host.sub_queue, self._txn.now)

    def save(self, *, keep_latency: bool) -> None:
        """Write the loaded hosts' rows, and delete those with nothing to remember."""
        txn = self._txn
        for name, host in self._loaded.items():
            throttle = host.throttle
            # An idle host may get another link soon, and must then still keep its pace.
            is_paced = throttle.next_at > txn.now or keep_latency
            if host.queue_key or host.claims or is_paced:
                row = HostThrottleRow(
                    cursor=throttle.cursor,
                    started=throttle.started,
                    next_at=throttle.next_at,
                    latency=throttle.latency if keep_latency else None,
                    queue_key=host.queue_key,
                )
                txn.put(THROTTLES, name.encode(), row)
            else:
                txn.rows.delete(THROTTLES.name, name.encode())


def _ready_at(queue_key: bytes) -> float:
    microsecond = int.from_bytes(queue_key[1:9]) if queue_key else _NEVER
    return math.inf if microsecond == _NEVER else microsecond / 1e6
