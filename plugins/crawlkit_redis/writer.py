"""A job in Redis, opened by one of its workers."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from typing import TypeVar

import trio

from crawlkit import PageDone
from crawlkit.extend import StorageError
from crawlkit.extend.stores import (
    FORMAT,
    Event,
    JobWriter,
    Lease,
    RunFinished,
    RunPaused,
    Settings,
    SpiderStarted,
    Transaction,
    group_of,
)
from crawlkit_redis import keys
from crawlkit_redis.client import ReconnectingClient
from crawlkit_redis.committer import Committer, RedisTransaction
from crawlkit_redis.coordinator import RedisCoordinator
from crawlkit_redis.frontier import RedisFrontier
from crawlkit_redis.heartbeats import Heartbeater
from crawlkit_redis.keys import RedisCommand
from crawlkit_redis.membership import Membership
from crawlkit_redis.reader import RedisReader
from crawlkit_redis.staging import RedisMaintenance
from crawlkit_redis.tables import CURSORS, MEMBERS, Member, name_key, others_are_crawling

T = TypeVar("T")

# If Redis does not answer by then, the other workers take us for dead, which is as good.
_LEAVING_SECONDS = 3
# Before Redis 7.4, a scan of keys brings their bodies too.
_PAGES_A_SCAN = 256


class RedisWriter(RedisReader, JobWriter):
    """Joins a worker's parts together, and runs their background tasks."""

    frontier: RedisFrontier
    coordinator: RedisCoordinator
    keeps_pages = False

    def __init__(self, client: ReconnectingClient, job: str, me: str, settings: Settings) -> None:
        super().__init__(client, job, me)
        replica = self.replica
        self._committer = committer = Committer(replica, settings, prelude=self._ensure_member)
        self._heartbeater = Heartbeater(replica, settings.lease_time)
        self._membership = Membership(replica, committer, self._heartbeater)
        self.frontier = RedisFrontier(replica, committer)
        self.coordinator = RedisCoordinator(replica, committer)
        self.maintenance = RedisMaintenance(replica, committer)
        self._is_member = False
        self._is_crawling = False
        self._fault: Exception | None = None
        # Shielded, since a crawl that is being cancelled still has cursors to save.
        self._background = trio.CancelScope(shield=True)

    async def start(self, nursery: trio.Nursery, *, restarted: bool) -> None:
        """Start the background tasks, and free the work of the workers that have died."""
        await self._heartbeater.beat(self.replica.client)
        await nursery.start(self._run_background_tasks)
        await self._membership.remove_dead_workers()
        if restarted:
            await self._membership.remove_predecessors()

    async def close(self) -> None:
        with trio.move_on_after(_LEAVING_SECONDS, shield=True), suppress(StorageError):
            await self._membership.leave(is_member=self._is_member)
        self._stop(StorageError(f"The job {self.location} has been closed."))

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
        grants, me = self.frontier.grants_of(leases), self.replica.me

        def commit(transaction: RedisTransaction) -> tuple[T, list[Event]]:
            txn, scheduler = transaction.txn, transaction.scheduler
            lost_leases = {grant.lease.queued.id for grant in grants if not scheduler.holds(grant)}
            txn.begin(txn.now, lost_leases, other_workers=others_are_crawling(txn, me))
            result = rule(txn)
            for grant in grants:
                scheduler.end(grant)
            is_crawling = _is_crawling_after(txn.emitted)
            if is_crawling is not None:
                txn.put(MEMBERS, me.encode(), Member(crawling=is_crawling))
            transaction.events += txn.emitted
            if pages and txn.emitted:
                transaction.writes += keys.store_pages(pages.items())
            return result, txn.emitted

        result, events = await self._committer.do(commit, strict=True)
        is_crawling = _is_crawling_after(events)
        if is_crawling is not None:
            self._is_crawling = is_crawling
        self.frontier.committed(leases)
        self._heartbeater.pages += sum(1 for event in events if type(event) is PageDone)
        return result

    async def save_cursor(self, name: str, cursor: bytes) -> None:
        def save(transaction: RedisTransaction) -> bool:
            is_allowed = self.coordinator.may_save_cursor(name, transaction.txn)
            if is_allowed:
                transaction.txn.put(CURSORS, name_key(name), cursor)
            return is_allowed

        if not await self._committer.do(save, strict=True):
            # Another worker has taken over, so the caller must not go on as if it was saved.
            self.coordinator.cancel_work(name)
            await trio.lowlevel.checkpoint()

    async def page_keys(self, group: int) -> AsyncIterator[list[bytes]]:
        part, cursor = keys.pages_part(group), 0
        while True:
            cursor, found = await self.replica.call(b"HSCAN", part, cursor, b"COUNT", _PAGES_A_SCAN)
            yield found[::2]
            if not int(cursor):
                return

    async def delete_pages(self, page_keys: Sequence[bytes]) -> None:
        await self.replica.call(b"HDEL", keys.pages_part(group_of(page_keys[0])), *page_keys)

    def _on_move(self) -> None:
        super()._on_move()
        self.frontier.changed.fire()

    def _ensure_member(self, transaction: RedisTransaction) -> None:
        """Register this worker, at its first commit and after others have taken it for dead."""
        self._is_member = True
        me = self.replica.me.encode()
        if transaction.txn.get(MEMBERS, me) is None:
            transaction.txn.put(MEMBERS, me, Member(crawling=self._is_crawling))
            transaction.writes.append(RedisCommand(b"HSETNX", keys.META, [b"format", FORMAT]))

    async def _run_background_tasks(self, task_status: trio.TaskStatus[None]) -> None:
        tasks = (
            self._committer.run,
            self.replica.follow_feed,
            self._heartbeater.run,
            self._membership.watch,
            self.coordinator.cancel_lost_work,
            self.frontier.expire_prefetched,
        )
        with self._background:
            async with trio.open_nursery() as nursery:
                for task in tasks:
                    nursery.start_soon(self._stop_on_fault, task)
                task_status.started()

    async def _stop_on_fault(self, task: Callable[[], Awaitable[None]]) -> None:
        try:
            await task()
        except Exception as error:
            self._stop(error)

    def _stop(self, fault: Exception) -> None:
        """Make every use of the job raise the fault, and wake all who are waiting."""
        self._fault = self._fault or fault
        self._background.cancel()
        self._committer.fail(self._fault)
        self.replica.client.close(self._fault)
        for signal in (self.frontier.changed, self.grew, self.replica.moved):
            signal.fire()


def _is_crawling_after(events: Sequence[Event]) -> bool | None:
    """Return whether a worker is crawling after its own events, or None if they do not say."""
    for event in reversed(events):
        if isinstance(event, SpiderStarted | RunPaused | RunFinished):
            return isinstance(event, SpiderStarted)
    return None
