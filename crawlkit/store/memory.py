"""A job kept in memory, for tests. It starts no thread, so a mock clock can drive it."""

from bisect import bisect_right
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager

import attrs
import trio

from crawlkit.model.events import Compacted, Event
from crawlkit.model.pages import group_of
from crawlkit.model.schema import Pair
from crawlkit.rules.apply import apply
from crawlkit.rules.transaction import Transaction
from crawlkit.store.codec import Records
from crawlkit.store.interfaces import Maintenance, StagedJob
from crawlkit.store.local import LocalWriter
from crawlkit.store.overlay import Overlay
from crawlkit.store.packing import Packer, open_packer


@attrs.define
class MemoryJob:
    """What outlives a process. Each store that is opened on it recovers from the log alone."""

    records: list[tuple[int, bytes]] = attrs.Factory(list)
    pages: dict[bytes, bytes] = attrs.Factory(dict)
    cursors: dict[str, bytes] = attrs.Factory(dict)
    packed_until: int = 0


class MemoryStore(LocalWriter, Maintenance):
    """The writer of a `MemoryJob`."""

    def __init__(self, job: MemoryJob | None = None) -> None:
        super().__init__("memory")
        self.job = job or MemoryJob()
        self.maintenance = self
        self._recover()

    def _recover(self) -> None:
        """Make the tables from the log. The events before a compaction are only history."""
        self.txn = Transaction(Overlay())
        events = [event for _, record in self.job.records for event in self.codec.events(record)]
        compactions = [index for index, event in enumerate(events) if type(event) is Compacted]
        for event in events[max(compactions, default=0) :]:
            apply(self.txn, event)
        self.head = self.txn.state.seq

    def _calendar_time(self) -> float:
        # Under a mock clock, the last process may have ended in the future.
        return max(super()._calendar_time(), self.txn.state.at + 1e-6)

    def records(self, after: int, limit: int = 64) -> Records:
        first = bisect_right(self.job.records, after, key=lambda record: record[0])
        return self.job.records[first : first + limit]

    async def _append(self, records: Records, pages: Mapping[bytes, bytes], head: int) -> None:
        await trio.lowlevel.checkpoint()
        self.job.records += records
        self.job.pages.update(pages)
        self.head = head

    async def page(self, key: bytes) -> bytes | None:
        return self.job.pages.get(key)

    async def page_keys(self, group: int) -> AsyncIterator[list[bytes]]:
        yield [key for key in self.job.pages if group_of(key) == group]

    async def delete_pages(self, keys: Sequence[bytes]) -> None:
        for key in keys:
            del self.job.pages[key]

    async def cursors(self) -> dict[str, bytes]:
        return dict(self.job.cursors)

    async def save_cursor(self, name: str, cursor: bytes) -> None:
        self.job.cursors[name] = cursor

    async def size(self) -> int:
        log_bytes = sum(len(record) for _, record in self.job.records)
        return log_bytes + sum(map(len, self.job.pages.values()))

    async def packed_until(self) -> int:
        return self.job.packed_until

    async def replace_records(self, packed_until: int, records: Records) -> bool:
        job, until = self.job, records[-1][0]
        others = [record for record in job.records if not packed_until < record[0] <= until]
        job.records, job.packed_until = sorted([*others, *records]), until
        return True

    @asynccontextmanager
    async def stage(self, *, with_log: bool) -> AsyncIterator[StagedJob]:
        def publish(staged: MemoryJob) -> None:
            if with_log:
                self.job.records, self.job.pages = staged.records, staged.pages
                self.job.packed_until = staged.records[-1][0]
            self._recover()

        with open_packer(None) as packer:
            yield _StagedMemoryJob(self.job, packer, publish)


class _StagedMemoryJob(StagedJob):
    def __init__(
        self, old: MemoryJob, packer: Packer, publish: Callable[[MemoryJob], None]
    ) -> None:
        self._old = old
        self._new = MemoryJob()
        self._publish = publish
        self._packer = packer

    async def add_events(self, events: Sequence[Event]) -> None:
        self._new.records += self._packer.records(events)

    async def keep_pages(self, keys: Sequence[bytes]) -> int:
        found = {key: self._old.pages[key] for key in keys if key in self._old.pages}
        self._new.pages.update(found)
        return len(found)

    async def add_rows(self, table: str, rows: Sequence[Pair]) -> None:
        """Ignore them, since this store always makes its tables from the log."""

    async def publish(self) -> None:
        self._publish(self._new)
