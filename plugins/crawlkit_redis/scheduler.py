"""Which host goes next, and who holds which request: the schedule that all workers share.

It has no I/O. What a host may be sent is the core's `next_step`, as in a single process.
"""

import math
from collections.abc import Callable, Iterator
from itertools import takewhile
from typing import NamedTuple

from msgspec.structs import replace

from crawlkit.extend.stores import (
    FRONTIER,
    Lease,
    LeaseBatch,
    LeaseKind,
    Settings,
    Transaction,
    Url,
    Wait,
    fresh_rules,
    next_step,
    parse_url,
    take_slot,
)
from crawlkit_redis.hosts import READY, WAITING, SharedHosts
from crawlkit_redis.tables import CLAIMS, MEMBERS, Claim

# How many hosts one call may look at, so that a huge frontier never holds up other workers.
_MAX_LOOKS = 200
# A worker that has its share of a host's slots leaves a free one to the others for this long.
_FAIR_SHARE_SECONDS = 0.05
# Leases are prefetched only while the frontier could fill every worker this many times over.
_PREFETCH_BACKLOG = 3


class Grant(NamedTuple):
    """A lease, with the token that proves that it is still ours."""

    lease: Lease
    token: int


class SharedScheduler:
    """One worker's view of the schedule, for the length of one commit or query."""

    def __init__(
        self, txn: Transaction, me: str, settings: Settings, tokens: Iterator[int]
    ) -> None:
        self.hosts = SharedHosts(txn)
        self._txn = txn
        self._me = me
        self._settings = settings
        self._tokens = tokens
        self._changed_hosts: set[str] = set()

    # Leases

    def lease(self, limit: int) -> tuple[LeaseBatch, list[Grant]]:
        """Lease up to `limit` requests that may be sent now."""
        grants, deferred = self._grant(limit, may_go=lambda name: True)
        soonest = self.hosts.first(len(deferred) + 1)
        wake_at = min((deferred.get(name, at) for at, name in soonest), default=math.inf)
        leases = [grant.lease for grant in grants]
        return LeaseBatch(leases, wake_at, stalled=self._is_stalled()), grants

    def prefetch(self, limit: int) -> list[Grant]:
        """Lease requests that will be sent later. There are none if any worker might go short."""
        settings = self._settings
        if settings.download_delay[1] or settings.autothrottle_enabled:
            return []
        backlog = _PREFETCH_BACKLOG * self._crawling_workers() * settings.concurrent_requests
        if self._txn.state.pending <= backlog:
            return []
        grants, _ = self._grant(limit, may_go=self._is_unpaced)
        return grants

    def may_send(self, grant: Grant) -> bool:
        """Return whether a prefetched lease is still ours, and its host has not objected since."""
        lease = grant.lease
        blocked_by = self.hosts[lease.host].throttle.blocking_leases - {lease.frontier_key}
        is_ours = self.holds(grant) and self._is_pending(lease)
        return is_ours and not blocked_by and self._is_healthy(lease.host)

    def holds(self, grant: Grant) -> bool:
        return self._claim_of(grant) is not None

    def release(self, grant: Grant, latency: float, *, failed: bool) -> None:
        """Free the host slot of a lease whose exchange is over."""
        claim, lease = self._claim_of(grant), grant.lease
        if claim is None:
            return
        if lease.kind is LeaseKind.PAGE:
            self.hosts[lease.host].throttle.record_latency(latency, failed=failed)
        claim = replace(claim, fetching=False, blocking=claim.blocking or failed)
        self._set_claim(lease.host, _claim_key(lease), claim)

    def end(self, grant: Grant) -> None:
        """End a lease, whether its outcome was committed or it is given back unused."""
        lease = grant.lease
        if not self.holds(grant):
            return
        self._set_claim(lease.host, _claim_key(lease), None)
        # A request that is still in the frontier must be found again.
        if self._is_pending(lease):
            throttle = self.hosts[lease.host].throttle
            throttle.cursor = min(throttle.cursor, lease.frontier_key)

    def reclaim(self, worker: str) -> None:
        """End all the leases and host slots of a worker that has died or left."""
        for key, claim in list(self._txn.each(CLAIMS)):
            if claim.worker == worker:
                name = key.partition(b"\0")[0].decode()
                self._set_claim(name, key, None)
                self.hosts[name].throttle.cursor = b""

    # Host slots, for requests that are not in the frontier

    def take_slot(self, url: Url, token: int, *, nested: bool) -> float | None:
        """Take a slot and return None, or else return when to try again.

        While a slot is waited for, the host gives out no lease.
        """
        txn, throttle = self._txn, self.hosts[url.host].throttle
        retry_at = take_slot(txn, url, throttle, self._settings, txn.now, nested=nested)
        is_taken = retry_at is None
        if is_taken:
            throttle.fetching -= 1  # Its claim is about to count it again.
        claim = Claim(self._me, token, fetching=is_taken, is_slot=True, waiting=not is_taken)
        self._set_claim(url.host, self._slot_key(url.host, token), claim)
        return retry_at

    def end_slot(self, name: str, token: int) -> None:
        self._set_claim(name, self._slot_key(name, token), None)

    def flush(self) -> None:
        """Write all changes to the transaction."""
        self._requeue_changed_hosts()
        self.hosts.save(keep_latency=self._settings.autothrottle_enabled)

    # Choosing hosts

    def _grant(
        self, limit: int, may_go: Callable[[str], bool]
    ) -> tuple[list[Grant], dict[str, float]]:
        """Lease from the ready hosts in turn. Also return those left to others, and until when."""
        self._requeue_changed_hosts()
        grants: list[Grant] = []
        deferred: dict[str, float] = {}
        looks, now = 0, self._txn.now
        while len(grants) < limit and looks < _MAX_LOOKS:
            soonest = self.hosts.first(limit - len(grants) + len(deferred))
            ready = [name for at, name in soonest if at <= now and name not in deferred]
            # Stop at the first host that may not go. To pass over it would be to starve it.
            allowed = list(takewhile(may_go, ready))
            for name in allowed:
                deferred_until = self._fair_share_delay(name)
                if deferred_until > now:
                    deferred[name] = deferred_until
                elif len(grants) < limit and (grant := self._lease_from(name)):
                    grants.append(grant)
            if not allowed or allowed != ready:
                break
            looks += len(allowed)
        return grants, deferred

    def _lease_from(self, name: str) -> Grant | None:
        """Lease the host's next request if it may be sent now, and queue the host again."""
        txn, host = self._txn, self.hosts[name]
        step = next_step(txn, name, host.throttle, self._settings, txn.now)
        stored = txn.host(name)
        is_still_down = host.sub_queue == WAITING and stored.health.down and stored.pending
        must_wait = is_still_down or (isinstance(step, Wait) and step.imposed)
        sub_queue = WAITING if must_wait else READY
        if not isinstance(step, Lease):
            self.hosts.enqueue(host, sub_queue, step.until if step else math.inf)
            return None

        host.throttle.hand_out(step, self._settings, txn.now)
        claim = Claim(
            worker=self._me,
            token=next(self._tokens),
            fetching=step.sends,
            blocking=step.frontier_key in host.throttle.blocking_leases,
            is_progress=step.kind is LeaseKind.PAGE and not step.probing,
        )
        # Not through `_set_claim`, since `hand_out` has counted it already.
        host.claims[_claim_key(step)] = claim
        txn.put(CLAIMS, _claim_key(step), claim)
        self.hosts.enqueue(host, sub_queue, self._next_look(name))
        return Grant(step, claim.token)

    def _next_look(self, name: str) -> float:
        """Return when the host is next worth a look. Every worker with room will take one."""
        throttle, pending = self.hosts[name].throttle, self._txn.host(name).pending
        # The end of any claim queues its host again, so nothing is missed meanwhile.
        all_are_leased = len(throttle.leased) >= pending
        if all_are_leased or throttle.is_full(self._settings) or throttle.slots_wanted:
            return math.inf
        return max(self._txn.now, throttle.next_at)

    def _requeue_changed_hosts(self) -> None:
        """Bring forward in the queue the hosts that events or claims have changed."""
        txn = self._txn
        for name, frontier_key in txn.touched.items():
            throttle = self.hosts[name].throttle
            if frontier_key:
                throttle.cursor = min(throttle.cursor, frontier_key)
            self._changed_hosts.add(name)
        txn.touched.clear()
        for name in self._changed_hosts:
            host, look_at = self.hosts[name], self._next_look(name)
            if not txn.host(name).pending:
                self.hosts.enqueue(host, READY, math.inf)
            elif look_at < host.ready_at:
                self.hosts.enqueue(host, host.sub_queue, look_at)
        self._changed_hosts.clear()

    def _fair_share_delay(self, name: str) -> float:
        """Return until when this worker leaves the host to others, or 0.

        Without this, the worker that came first would keep all of a host's slots for good.
        """
        host, limit = self.hosts[name], self._settings.concurrent_requests_per_domain
        if not limit:
            return 0.0
        mine = [c for c in host.claims.values() if c.fetching and c.worker == self._me]
        if mine and len(mine) * self._crawling_workers() >= limit:
            return host.ready_at + _FAIR_SHARE_SECONDS
        return 0.0

    def _is_stalled(self) -> bool:
        """Return whether every host with work is waiting, and no worker is fetching a page."""
        if not self.hosts.all_are_waiting():
            return False
        return not any(claim.is_progress for _, claim in self._txn.each(CLAIMS))

    def _is_unpaced(self, name: str) -> bool:
        """Return whether it makes no difference to the host just when a request is sent."""
        txn, settings = self._txn, self._settings
        if settings.robots_txt_obey:
            for scheme in ("http", "https"):
                url = parse_url(f"{scheme}://{name}/")
                rules = fresh_rules(txn, url, settings, txn.now) if url else None
                if rules and rules.delay:
                    return False
        return self._is_healthy(name)

    def _is_healthy(self, name: str) -> bool:
        host = self._txn.host(name)
        health = host.health
        if health.down or health.consecutive_failures or health.robots_failures or host.parked:
            return False
        return health.paused_until <= self._txn.now

    def _crawling_workers(self) -> int:
        return sum(1 for _, member in self._txn.each(MEMBERS) if member.crawling)

    # Claims

    def _is_pending(self, lease: Lease) -> bool:
        return self._txn.rows.get(FRONTIER.name, lease.frontier_key) is not None

    def _claim_of(self, grant: Grant) -> Claim | None:
        claim = self.hosts[grant.lease.host].claims.get(_claim_key(grant.lease))
        is_ours = claim and claim.worker == self._me and claim.token == grant.token
        return claim if is_ours else None

    def _set_claim(self, name: str, key: bytes, claim: Claim | None) -> None:
        self.hosts[name].count_claim(key, claim)
        if claim:
            self._txn.put(CLAIMS, key, claim)
        else:
            self._txn.rows.delete(CLAIMS.name, key)
        self._changed_hosts.add(name)

    def _slot_key(self, name: str, token: int) -> bytes:
        return f"{name}\0t{self._me}:{token}".encode()


def _claim_key(lease: Lease) -> bytes:
    """Return a lease's key in CLAIMS. A probe has no frontier key, and a host one probe at most."""
    return lease.frontier_key or lease.host.encode() + b"\0"
