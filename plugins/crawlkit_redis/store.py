"""A job in Redis, opened by one of its workers."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from typing import TypeVar

import trio

from crawlkit import PageDone
from crawlkit.extend import (
    FORMAT,
    JobWriter,
    Lease,
    Maintenance,
    RunFinished,
    RunPaused,
    Settings,
    SpiderStarted,
    StagedJob,
    StorageError,
    Transaction,
)
from crawlkit_redis import keys
from crawlkit_redis.committer import Committer, RedisTransaction
from crawlkit_redis.crew import Crew
from crawlkit_redis.draft import RedisDraft
from crawlkit_redis.frontier import RedisFrontier
from crawlkit_redis.link import Link
from crawlkit_redis.pulse import Heart
from crawlkit_redis.reader import RedisReader
from crawlkit_redis.shared import CURSORS, MEMBERS, Member, members_in, name_key

T = TypeVar("T")

# If Redis does not answer by then, the other workers take us for dead, which is as good.
_LEAVING_SECONDS = 3


class RedisStore(RedisReader, JobWriter, Maintenance):
    keeps_pages = False

    def __init__(self, link: Link, job: str, me: str, settings: Settings) -> None:
        super().__init__(link, job, me)
        self._committer = Committer(self.replica, settings, self._enrol)
        self._heart = Heart(self.replica, settings.lease_time)
        self._crew = Crew(self.replica, self._committer, self._heart)
        self.frontier = frontier = RedisFrontier(self.replica, self._committer)
        self._leases = frontier.leases
        self.coordinator, self.maintenance = self._crew, self
        self._enrolled = self._crawling = False
        self._fault: Exception | None = None
        # Shielded, since a crawl that is being cancelled still has cursors to save.
        self._tasks = trio.CancelScope(shield=True)

    def _moved(self) -> None:
        super()._moved()
        self.frontier.changed.fire()

    async def start(self, nursery: trio.Nursery) -> None:
        await self._heart.beat(self.replica.link)
        await nursery.start(self._work)
        await self._crew.dismiss_the_dead()

    async def _work(self, task_status: trio.TaskStatus[None]) -> None:
        crew = self._crew
        tasks = (self._committer.run, self.replica.follow_feed, self._heart.run)
        with self._tasks:
            async with trio.open_nursery() as nursery:
                for queued in (*tasks, crew.watch, crew.guard, self._leases.clear_the_shelf):
                    nursery.start_soon(self._until_fault, queued)
                task_status.started()

    async def _until_fault(self, queued: Callable[[], Awaitable[None]]) -> None:
        """A fault is raised to those who use the store, and none of them is left waiting."""
        try:
            await queued()
        except Exception as error:
            self._stop(error)

    def _stop(self, fault: Exception) -> None:
        self._fault = self._fault or fault
        self._tasks.cancel()
        self._committer.fail(self._fault)
        self.replica.link.close(self._fault)
        for signal in (self.frontier.changed, self.grew, self.replica.moved):
            signal.fire()

    async def close(self) -> None:
        with trio.move_on_after(_LEAVING_SECONDS, shield=True), suppress(StorageError):
            await self._crew.leave(enrolled=self._enrolled)
        self._stop(StorageError(f"The job {self.location} has been closed."))

    def _enrol(self, transaction: RedisTransaction) -> None:
        """At our first commit, and again if the others have taken us for dead."""
        self._enrolled, me = True, self.replica.me.encode()
        if transaction.txn.get(MEMBERS, me) is None:
            transaction.txn.put(MEMBERS, me, Member(self._crawling))
            transaction.writes.append((b"HSETNX", keys.META, [b"format", FORMAT]))

    async def read(self, query: Callable[[Transaction], T]) -> T:
        if self._fault:
            raise self._fault
        return await super().read(query)

    async def commit(
        self,
        rule: Callable[[Transaction], T],
        pages: Mapping[bytes, bytes] | None = None,
        leases: Sequence[Lease] = (),
    ) -> T:
        held = self._leases.tokens_of(leases)
        me = self.replica.me

        def commit(transaction: RedisTransaction) -> tuple[T, bool, int]:
            txn, board = transaction.txn, transaction.board
            lost_leases = {
                lease.queued.id for lease, token in held if not board.holds(lease, token)
            }
            others = (member for name, member in members_in(txn).items() if name != me)
            txn.begin(txn.now, lost_leases, other_workers=any(other.crawling for other in others))
            result, crawling = rule(txn), self._crawling
            for lease, token in held:
                board.end(lease, token)
            for event in txn.emitted:
                if isinstance(event, SpiderStarted | RunPaused | RunFinished):
                    crawling = isinstance(event, SpiderStarted)
                    txn.put(MEMBERS, me.encode(), Member(crawling))
            transaction.events += txn.emitted
            transaction.writes += keys.storing(pages.items()) if pages and txn.emitted else []
            return result, crawling, sum(type(event) is PageDone for event in txn.emitted)

        result, self._crawling, done = await self._committer.do(commit, strict=True)
        self._leases.forget(leases)
        self._heart.pages += done
        return result

    async def forget_pages(self, before_run: int) -> None:
        if old := [self.replica.key(keys.pages_part(run)) for run in range(1, before_run)]:
            await self.replica.link.call(b"UNLINK", *old)

    async def save_cursor(self, name: str, cursor: bytes) -> None:
        def save(transaction: RedisTransaction) -> bool:
            if ours := self._crew.holds(name, transaction.txn):
                transaction.txn.put(CURSORS, name_key(name), cursor)
            return ours

        if not await self._committer.do(save, strict=True):
            self._crew.abandon(name)
            await trio.lowlevel.checkpoint()

    async def free_space(self) -> int | None:
        facts = await self.replica.link.facts()
        limit = int(facts.get("maxmemory", 0))
        return max(limit - int(facts["used_memory"]), 0) if limit else None

    @asynccontextmanager
    async def stage(self, *, with_log: bool) -> AsyncIterator[StagedJob]:
        draft = RedisDraft(self.replica, self._committer, with_log=with_log)
        await draft.begin()
        try:
            yield draft
        finally:
            with trio.move_on_after(_LEAVING_SECONDS, shield=True):
                await draft.end()
