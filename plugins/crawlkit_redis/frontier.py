"""One worker's leases and host slots.

It prefetches a few leases, so that a free fetcher need not wait for a round trip to Redis.
"""

from collections import deque
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import NamedTuple

import trio

from crawlkit.extend.stores import Frontier, Lease, LeaseBatch, Settings, Transaction, Url
from crawlkit_redis.committer import CommitStep, Committer, RedisTransaction, Stage
from crawlkit_redis.replica import Replica
from crawlkit_redis.scheduler import Grant, SharedScheduler

# A prefetched lease that no fetcher has wanted for this long goes back, for less busy workers.
_PREFETCH_SECONDS = 2.0


class _Prefetched(NamedTuple):
    grant: Grant
    expires: float


class RedisFrontier(Frontier):
    """Turns the scheduler's requests into steps of this worker's commits."""

    def __init__(self, replica: Replica, committer: Committer) -> None:
        super().__init__(replica.clock.now)
        self._replica = replica
        self._committer = committer
        self._grants: dict[Lease, Grant] = {}  # Those that are out with fetchers or callbacks.
        self._failed: set[Lease] = set()  # Redis may not have heard of their errors yet.
        self._prefetched: deque[_Prefetched] = deque()
        self._is_prefetching = False

    async def lease(self, limit: int, settings: Settings) -> LeaseBatch:
        self._committer.settings = settings
        grants = await self._take_prefetched(limit)
        self._start_prefetch()
        if grants:
            batch = LeaseBatch([grant.lease for grant in grants], self._now(), stalled=False)
        else:
            batch, grants = await self._committer.do(
                lambda transaction: transaction.scheduler.lease(limit), stage=Stage.LEASE
            )
        self._grants.update((grant.lease, grant) for grant in grants)
        return batch

    def release(self, lease: Lease, latency: float, *, failed: bool) -> None:
        grant, settings = self._grants[lease], self._committer.settings
        if failed:
            self._failed.add(lease)
        step = CommitStep(
            lambda transaction: transaction.scheduler.release(grant, latency, failed=failed)
        )
        # If no worker can be waiting for the slot, the news can go with the page's own commit.
        is_limited = settings.concurrent_requests_per_domain > 0 or settings.autothrottle_enabled
        self._committer.post(step, urgent=failed or is_limited)
        self.changed.fire()

    @asynccontextmanager
    async def host_slot(self, url: Url, settings: Settings, *, nested: bool) -> AsyncIterator[None]:
        committer, token = self._committer, next(self._committer.tokens)
        committer.settings = settings

        def take_slot(transaction: RedisTransaction) -> float | None:
            return transaction.scheduler.take_slot(url, token, nested=nested)

        try:
            while True:
                times_fired = self.changed.fired
                retry_at = await committer.do(take_slot)
                if retry_at is None:
                    break
                if self.changed.fired == times_fired:
                    await self.wait_for_change(retry_at)
            yield
        finally:
            committer.post(
                CommitStep(lambda transaction: transaction.scheduler.end_slot(url.host, token))
            )

    def grants_of(self, leases: Sequence[Lease]) -> list[Grant]:
        return [self._grants[lease] for lease in leases]

    def committed(self, leases: Sequence[Lease]) -> None:
        """Forget the leases that a commit has ended."""
        for lease in leases:
            del self._grants[lease]
            self._failed.discard(lease)

    async def expire_prefetched(self) -> None:
        """Give back the prefetched leases that have waited too long, until cancelled."""
        while True:
            await trio.sleep(_PREFETCH_SECONDS / 2)
            while self._prefetched and self._prefetched[0].expires < trio.current_time():
                self._give_back(self._prefetched.popleft().grant)

    async def _take_prefetched(self, limit: int) -> list[Grant]:
        """Return up to `limit` prefetched leases, and give back any that may no longer be sent."""
        count = min(limit, len(self._prefetched))
        if not count:
            return []
        grants = [self._prefetched.popleft().grant for _ in range(count)]
        sendable = await self._replica.read(partial(self._sendable, grants))
        for grant in set(grants).difference(sendable):
            self._give_back(grant)
        return sendable

    def _sendable(self, grants: list[Grant], txn: Transaction) -> list[Grant]:
        committer = self._committer
        scheduler = SharedScheduler(txn, self._replica.me, committer.settings, committer.tokens)
        failing_hosts = {lease.host for lease in self._failed}
        return [g for g in grants if g.lease.host not in failing_hosts and scheduler.may_send(g)]

    def _start_prefetch(self) -> None:
        """Ask for more leases with the next commit, whenever that is."""
        if not self._is_prefetching:
            self._is_prefetching = True
            step = CommitStep(self._prefetch, stage=Stage.PREFETCH, on_commit=self._keep_prefetched)
            self._committer.post(step, urgent=False)

    def _prefetch(self, transaction: RedisTransaction) -> list[Grant]:
        wanted = self._committer.settings.concurrent_requests
        # One request at a time means that each page's links are queued before the next is chosen.
        if wanted == 1:
            return []
        return transaction.scheduler.prefetch(wanted - len(self._prefetched))

    def _keep_prefetched(self, grants: list[Grant]) -> None:
        self._is_prefetching = False
        expires = trio.current_time() + _PREFETCH_SECONDS
        self._prefetched.extend(_Prefetched(grant, expires) for grant in grants)
        if grants:
            self.changed.fire()

    def _give_back(self, grant: Grant) -> None:
        self._committer.post(CommitStep(lambda transaction: transaction.scheduler.end(grant)))
