"""One simulated process's hold on a job, which it loses at a chosen moment."""

from collections import Counter
from collections.abc import Mapping

import trio

from crawlkit.model.events import ItemEmitted
from crawlkit.store.codec import Records
from crawlkit.store.memory import MemoryJob, MemoryStore


class KillableStore(MemoryStore):
    """Dies once a count reaches its limit. A step is a request, a commit or a saved cursor."""

    def __init__(self, job: MemoryJob, limits: Mapping[str, int | None]) -> None:
        super().__init__(job)
        self.life = trio.CancelScope()
        self._limits = limits
        self._counts: Counter[str] = Counter()

    def count(self, kind: str, more: int = 1) -> None:
        self._counts[kind] += more
        limit = self._limits[kind]
        if limit is not None and self._counts[kind] >= limit and not self.life.cancel_called:
            # A killed process cleans nothing up, so what it writes from here on goes to a copy.
            job = self.job
            self.job = MemoryJob(list(job.records), dict(job.pages), dict(job.cursors))
            self.life.cancel()

    async def _append(self, records: Records, pages: Mapping[bytes, bytes], head: int) -> None:
        self.count("steps")
        await super()._append(records, pages, head)
        self.count("commits")
        for _, record in records:
            self.count("items", len(list(self.codec.events(record, 0, [ItemEmitted]))))

    async def save_cursor(self, name: str, cursor: bytes) -> None:
        self.count("steps")
        await trio.lowlevel.checkpoint_if_cancelled()  # The dead must not go on as if it was saved.
        await super().save_cursor(name, cursor)
