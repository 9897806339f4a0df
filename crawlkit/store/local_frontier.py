"""The frontier of a job with one writer. Leases live in memory, so a crash ends them all."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from typing import Protocol

from crawlkit.frontier.host_scheduler import HostScheduler
from crawlkit.model.leases import Lease, LeaseBatch
from crawlkit.model.settings import Settings
from crawlkit.rules.transaction import Transaction
from crawlkit.store.interfaces import Frontier, T
from crawlkit.web.urls import Url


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
