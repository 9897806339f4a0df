"""The frontier of a job in Redis, as one worker sees it."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from crawlkit.extend import Frontier, Lease, LeaseBatch, Settings, Url
from crawlkit_redis.committer import Committer, Step
from crawlkit_redis.leases import Leases
from crawlkit_redis.replica import Replica


class RedisFrontier(Frontier):
    def __init__(self, replica: Replica, committer: Committer) -> None:
        super().__init__(replica.clock.now)
        self._committer = committer
        self.leases = Leases(replica, committer, self.changed.fire)

    async def lease(self, limit: int, settings: Settings) -> LeaseBatch:
        self._committer.settings = settings
        return await self.leases.take(limit)

    def release(self, lease: Lease, latency: float, *, failed: bool) -> None:
        self.leases.release(lease, latency, troubled=failed)
        self.changed.fire()

    @asynccontextmanager
    async def host_slot(self, url: Url, settings: Settings, *, nested: bool) -> AsyncIterator[None]:
        committer, token = self._committer, next(self._committer.tokens)
        committer.settings = settings
        try:
            while True:
                fired = self.changed.fired
                at = await committer.do(lambda t: t.board.take_slot(url, token, nested=nested))
                if at is None:
                    break
                if self.changed.fired == fired:
                    await self.wait_for_change(at)
            yield
        finally:
            committer.post(Step(lambda t: t.board.end_slot(url.host, token)))
