"""A job with one writer: what the LMDB and in-memory stores have in common."""

import time
from abc import abstractmethod
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import Protocol

import trio

from crawlkit.frontier.host_scheduler import HostScheduler
from crawlkit.model.events import Event
from crawlkit.model.leases import Lease, LeaseBatch
from crawlkit.model.settings import Settings
from crawlkit.rules.transaction import Transaction
from crawlkit.store.codec import Codec, Records, Wanted
from crawlkit.store.interfaces import Frontier, JobReader, JobWriter, Kinds, SoleWorker, T
from crawlkit.web.urls import Url


class LocalReader(JobReader):
    """A job whose records and tables can be read without waiting."""

    def __init__(self, location: str) -> None:
        super().__init__(location)
        self.codec = Codec(self.records)
        self._epoch: float | None = None

    @abstractmethod
    def records(self, after: int, limit: int = 64) -> Records:
        """Return the next few records that hold events past `after`."""

    def now(self) -> float:
        # Trio's clock never jumps, and tests can replace it.
        if self._epoch is None:
            self._epoch = self._calendar_time() - trio.current_time()
        return self._epoch + trio.current_time()

    def _calendar_time(self) -> float:
        return time.time()

    async def read(self, query: Callable[[Transaction], T]) -> T:
        return self.read_now(query)

    @abstractmethod
    def read_now(self, query: Callable[[Transaction], T]) -> T:
        """Run a query, like `read`, from code that cannot await."""

    async def events(self, after: int, kinds: Kinds = ()) -> tuple[list[Event], int]:
        records = self.records(after) if after < self.head else ()
        if not records:
            return [], max(after, self.head)
        return self.codec.decode_some(records, Wanted(after, self.head, kinds))

    async def event(self, seq: int) -> Event | None:
        events, _ = self.codec.decode_some(self.records(seq - 1, limit=1), Wanted(seq - 1, seq))
        return events[0] if events else None

    async def read_records(self, after: int, limit: int) -> Records:
        return self.records(after, limit)


class LocalWriter(LocalReader, JobWriter):
    """The one writer of a job.

    The tables run ahead of the log while a commit is being written, and are saved only when it
    has caught up. So a page's links can be fetched without waiting for an fsync, and a crash
    forgets them together with their page.
    """

    txn: Transaction

    def __init__(self, location: str) -> None:
        super().__init__(location)
        self.frontier = self._local_frontier = LocalFrontier(self.now, self.read_now)
        self.coordinator = SoleWorker()
        self._committing = trio.StrictFIFOLock()

    @abstractmethod
    async def _append(self, records: Records, pages: Mapping[bytes, bytes], head: int) -> None:
        """Make the records and pages durable, and then set `self.head`."""

    def read_now(self, query: Callable[[Transaction], T]) -> T:
        return query(self.txn)

    def _decide(self, rule: Callable[[Transaction], T]) -> T:
        self.txn.begin(self.now())
        return rule(self.txn)

    async def commit(
        self,
        rule: Callable[[Transaction], T],
        pages: Mapping[bytes, bytes] | None = None,
        leases: Sequence[Lease] = (),
    ) -> T:
        async with self._committing:
            result = self._decide(rule)
            events = self.txn.emitted
            self._local_frontier.tables_changed(self.txn)
            if events:
                records = list(self.codec.records(events))
                with trio.CancelScope(shield=True):
                    await self._append(records, pages or {}, events[-1].seq)
                self.grew.fire()
            self._local_frontier.committed(leases)
            return result


class ReadNow(Protocol):
    """Runs a query against the tables, without waiting."""

    def __call__(self, query: Callable[[Transaction], T]) -> T: ...


class LocalFrontier(Frontier):
    """Connects the I/O-free `HostScheduler` to the job's tables and clock."""

    def __init__(self, now: Callable[[], float], read_now: ReadNow) -> None:
        super().__init__(now)
        self._read_now = read_now
        self._scheduler = HostScheduler()

    def tables_changed(self, txn: Transaction) -> None:
        """Take note of the hosts that a rule has changed, before its events are durable."""
        self._scheduler.touch(txn)
        self.changed.fire()

    def committed(self, leases: Sequence[Lease]) -> None:
        """End the leases whose outcomes are now durable."""
        for lease in leases:
            self._scheduler.committed(lease)
        self.changed.fire()

    async def lease(self, limit: int, settings: Settings) -> LeaseBatch:
        now = self._now()
        return self._read_now(lambda tables: self._scheduler.lease(tables, limit, settings, now))

    def release(self, lease: Lease, latency: float, *, failed: bool) -> None:
        self._scheduler.release(lease, latency, failed=failed)
        self.changed.fire()

    @asynccontextmanager
    async def host_slot(self, url: Url, settings: Settings, *, nested: bool) -> AsyncIterator[None]:
        scheduler = self._scheduler

        def take_slot(tables: Transaction) -> float | None:
            return scheduler.take_slot(tables, url, settings, self._now(), nested=nested)

        scheduler.want_slot(url.host, 1)
        try:
            while (retry_at := self._read_now(take_slot)) is not None:
                await self.wait_for_change(retry_at)
        finally:
            scheduler.want_slot(url.host, -1)
            self.changed.fire()
        try:
            yield
        finally:
            scheduler.end_slot(url.host)
            self.changed.fire()
