"""A job kept in memory, for tests. It starts no thread, so a mock clock can drive it."""

from bisect import bisect_right
from collections.abc import Mapping

import attrs
import trio

from crawlkit.model.pages import CROSS_RUN, run_prefix
from crawlkit.rules.apply import apply
from crawlkit.rules.transaction import Transaction
from crawlkit.store.local import LocalWriter, Records
from crawlkit.store.overlay import Overlay


@attrs.define
class MemoryJob:
    """What outlives a process. Each store opened on it recovers from the log alone."""

    records: list[tuple[int, bytes]] = attrs.Factory(list)
    pages: dict[bytes, bytes] = attrs.Factory(dict)
    cursors: dict[str, bytes] = attrs.Factory(dict)


class MemoryStore(LocalWriter):
    def __init__(self, job: MemoryJob | None = None) -> None:
        super().__init__("memory")
        self.job = job or MemoryJob()
        self.txn = Transaction(Overlay())
        for last, record in self.job.records:
            for event in self.codec.events(record):
                apply(self.txn, event)
            self.head = last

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

    async def forget_pages(self, before_run: int) -> None:
        first, end = run_prefix(CROSS_RUN + 1), run_prefix(before_run)
        self.job.pages = {k: body for k, body in self.job.pages.items() if not first <= k < end}

    async def cursors(self) -> dict[str, bytes]:
        return dict(self.job.cursors)

    async def save_cursor(self, name: str, cursor: bytes) -> None:
        self.job.cursors[name] = cursor

    async def size(self) -> int:
        return sum(len(r) for _, r in self.job.records) + sum(map(len, self.job.pages.values()))
