"""One worker's leases. It keeps a few spare, so that a free fetcher need not wait for Redis."""

from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import trio

from crawlkit.extend import Lease, LeaseBatch, Transaction
from crawlkit_redis.board import Board
from crawlkit_redis.committer import Committer, RedisTransaction, Step
from crawlkit_redis.replica import Replica

# A spare lease that no fetcher has wanted for this long goes back, for workers that are less busy.
_SHELF_SECONDS = 2.0
# In a commit, leases come after the steps that add requests and free places.
_LEASING, _STOCKING = 1, 2


class _Spare(NamedTuple):
    lease: Lease
    token: int
    expires: float


class Leases:
    def __init__(self, replica: Replica, committer: Committer, stocked: Callable[[], None]) -> None:
        self._replica, self._committer, self._stocked = replica, committer, stocked
        self._tokens: dict[Lease, int] = {}
        self._troubled: set[Lease] = set()  # Redis may not have heard yet.
        self._spares: deque[_Spare] = deque()
        self._stocking = False

    async def take(self, limit: int) -> LeaseBatch:
        spares = [self._spares.popleft() for _ in range(min(limit, len(self._spares)))]
        fit = await self._replica.read(partial(self._fit, spares)) if spares else []
        self._give_back([spare for spare in spares if spare not in fit])
        self._stock()
        if fit:
            self._tokens.update((spare.lease, spare.token) for spare in fit)
            return LeaseBatch(
                [spare.lease for spare in fit], self._replica.clock.now(), stalled=False
            )

        offer, tokens = await self._committer.do(lambda t: t.board.lease(limit), stage=_LEASING)
        self._tokens.update(zip(offer.leases, tokens, strict=True))
        return offer

    def release(self, lease: Lease, latency: float, *, troubled: bool) -> None:
        token, settings = self._tokens[lease], self._committer.settings
        if troubled:
            self._troubled.add(lease)
        # Where nobody can be waiting for the place, the news can go with the page's commit.
        awaited = settings.concurrent_requests_per_domain or settings.autothrottle_enabled
        step = Step(lambda t: t.board.release(lease, token, latency, troubled=troubled))
        self._committer.post(step, urgent=bool(troubled or awaited))

    def tokens_of(self, leases: Sequence[Lease]) -> list[tuple[Lease, int]]:
        return [(lease, self._tokens[lease]) for lease in leases]

    def forget(self, leases: Sequence[Lease]) -> None:
        for lease in leases:
            del self._tokens[lease]
            self._troubled.discard(lease)

    async def clear_the_shelf(self) -> None:
        while True:
            await trio.sleep(_SHELF_SECONDS / 2)
            while self._spares and self._spares[0].expires < trio.current_time():
                self._give_back([self._spares.popleft()])

    def _fit(self, spares: list[_Spare], txn: Transaction) -> list[_Spare]:
        """Those that are still ours, and whose hosts have not objected since."""
        committer, troubled = self._committer, {lease.host for lease in self._troubled}
        board = Board(txn, self._replica.me, committer.settings, committer.tokens)
        return [s for s in spares if s.lease.host not in troubled and board.may_send(*s[:2])]

    def _stock(self) -> None:
        def shelve(spares: list[tuple[Lease, int]]) -> None:
            self._stocking = False
            expires = trio.current_time() + _SHELF_SECONDS
            self._spares += [_Spare(lease, token, expires) for lease, token in spares]
            if spares:
                self._stocked()

        if not self._stocking:
            self._stocking = True
            self._committer.post(Step(self._more, stage=_STOCKING, then=shelve), urgent=False)

    def _more(self, transaction: RedisTransaction) -> list[tuple[Lease, int]]:
        # One request at a time means that each page's links are queued before the next is chosen.
        wanted = self._committer.settings.concurrent_requests
        return transaction.board.lease_spares(wanted - len(self._spares)) if wanted > 1 else []

    def _give_back(self, spares: Sequence[_Spare]) -> None:
        for lease, token, _ in spares:
            self._committer.post(Step(partial(_end, lease, token)))


def _end(lease: Lease, token: int, transaction: RedisTransaction) -> None:
    transaction.board.end(lease, token)
