"""A store that simulates a kill of its process at a chosen moment."""

import enum
from collections import Counter
from collections.abc import Mapping

import trio

from crawlkit.model.events import ItemEmitted
from crawlkit.store.codec import Records
from crawlkit.store.memory import MemoryJob, MemoryStore


class Count(enum.Enum):
    """What a process can be killed after some number of."""

    REQUESTS = enum.auto()
    ITEMS = enum.auto()
    COMMITS = enum.auto()
    STEPS = enum.auto()  # Requests, commits and saved cursors, each counted just before it is made.


class KillableStore(MemoryStore):
    """Cancels `life` once a count reaches its limit. Nothing reaches the job after that."""

    def __init__(self, job: MemoryJob, limits: Mapping[Count, int | None]) -> None:
        super().__init__(job)
        self.life = trio.CancelScope()
        self._limits = limits
        self._counts: Counter[Count] = Counter()

    def count(self, kind: Count, more: int = 1) -> None:
        self._counts[kind] += more
        limit = self._limits.get(kind)
        if limit is not None and self._counts[kind] >= limit and not self.life.cancel_called:
            # A killed process cleans nothing up, so what it writes from here on goes to a copy.
            job = self.job
            self.job = MemoryJob(
                list(job.records), dict(job.pages), dict(job.cursors), job.packed_until
            )
            self.life.cancel()

    async def _append(self, records: Records, pages: Mapping[bytes, bytes], head: int) -> None:
        self.count(Count.STEPS)
        await super()._append(records, pages, head)
        self.count(Count.COMMITS)
        for _, record in records:
            self.count(Count.ITEMS, len(list(self.codec.events(record, 0, [ItemEmitted]))))

    async def save_cursor(self, name: str, cursor: bytes) -> None:
        self.count(Count.STEPS)
        # If that was the kill, the caller must not go on as if its cursor had been saved.
        await trio.lowlevel.checkpoint_if_cancelled()
        await super().save_cursor(name, cursor)
