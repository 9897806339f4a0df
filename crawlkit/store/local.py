"""A job with one writer: what the LMDB and in-memory stores have in common."""

import time
from abc import abstractmethod
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager

import trio

from crawlkit.frontier.host_scheduler import HostScheduler
from crawlkit.model.events import Event
from crawlkit.model.leases import Lease, LeaseBatch
from crawlkit.model.settings import Settings
from crawlkit.rules.transaction import Transaction
from crawlkit.store.codec import Codec
from crawlkit.store.interfaces import Kinds, Store, T
from crawlkit.web.urls import Url

Records = Sequence[tuple[int, bytes]]


class LocalStore(Store):
    """The tables run ahead of the log while a commit is being written, and are saved only when it
    has caught up. So a page's links can be fetched without waiting for an fsync, and a crash
    forgets them together with their page.
    """

    txn: Transaction

    def __init__(self, location: str) -> None:
        super().__init__(location)
        self.codec = Codec()
        self._schedule = HostScheduler()
        self._committing = trio.StrictFIFOLock()
        self._epoch: float | None = None

    @abstractmethod
    def records(self, after: int, limit: int = 64) -> Records:
        """The next few records that hold events past `after`, each with its last event's number."""

    @abstractmethod
    async def _append(self, records: Records, pages: Mapping[bytes, bytes], head: int) -> None: ...

    def _decide(self, rule: Callable[[Transaction], T]) -> T:
        self.txn.begin(self.now())
        return rule(self.txn)

    def now(self) -> float:
        # Trio's clock never jumps, and tests can replace it.
        if self._epoch is None:
            self._epoch = self._calendar_time() - trio.current_time()
        return self._epoch + trio.current_time()

    def _calendar_time(self) -> float:
        return time.time()

    async def commit(
        self,
        rule: Callable[[Transaction], T],
        pages: Mapping[bytes, bytes] | None = None,
        leases: Sequence[Lease] = (),
    ) -> T:
        async with self._committing:
            result = self._decide(rule)
            events = self.txn.emitted
            self._schedule.touch(self.txn)
            self.changed.fire()
            if events:
                with trio.CancelScope(shield=True):
                    await self._append(
                        list(self.codec.records(events)), pages or {}, events[-1].seq
                    )
                self.grew.fire()
            for lease in leases:
                self._schedule.committed(lease)
            self.changed.fire()
            return result

    async def read(self, query: Callable[[Transaction], T]) -> T:
        return self.read_now(query)

    def read_now(self, query: Callable[[Transaction], T]) -> T:
        return query(self.txn)

    async def events(self, after: int, kinds: Kinds = ()) -> tuple[list[Event], int]:
        records = [(last, record) for last, record in self.records(after) if last <= self.head]
        events = [e for _, record in records for e in self.codec.events(record, after, kinds)]
        return events, records[-1][0] if records else max(after, self.head)

    async def event(self, seq: int) -> Event | None:
        for _, record in self.records(seq - 1, limit=1):
            return self.codec.event(record, seq)
        return None

    async def lease(self, limit: int, settings: Settings) -> LeaseBatch:
        now = self.now()
        return self.read_now(lambda tables: self._schedule.lease(tables, limit, settings, now))

    def release(self, lease: Lease, latency: float, *, troubled: bool) -> None:
        self._schedule.release(lease, latency, troubled=troubled)
        self.changed.fire()

    @asynccontextmanager
    async def host_slot(self, url: Url, settings: Settings, *, nested: bool) -> AsyncIterator[None]:
        schedule = self._schedule
        schedule.want_slot(url.host, 1)
        try:
            while at := self.read_now(
                lambda txn: schedule.take_slot(txn, url, settings, self.now(), nested=nested)
            ):
                await self.wait_for_change(at)
        finally:
            schedule.want_slot(url.host, -1)
            self.changed.fire()
        try:
            yield
        finally:
            schedule.end_slot(url.host)
            self.changed.fire()
