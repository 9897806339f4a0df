"""Brings a job of format 1 up to format 2, for any store. The old events stay as they are.

A writer migrates the job when it opens it, in three steps, each of which can be done again:

1. The job is marked as format 2, and its tables are rebuilt from its log by today's rules.
2. `rules/upgrade.py` works out from the log what format 1 never recorded, and commits those rows.
3. The last of those commits sets `state.upgraded`.

A reader changes nothing: it takes the same steps in scratch space.
"""

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import trio

from crawlkit.model.events import Event
from crawlkit.rules.transaction import Transaction
from crawlkit.rules.upgrade import Upgrade
from crawlkit.store.codec import FORMAT
from crawlkit.store.interfaces import JobBusy, JobReader, JobWriter, Kinds, T, Worker
from crawlkit.store.reading import read_batches, silent
from crawlkit.store.rebuilding import Rebuilt, rebuild
from crawlkit.store.scratch import Scratch, open_scratch

_RETRY_SECONDS = 0.5


async def needs_migration(store: JobReader) -> bool:
    """Return whether the job has an older format, or a kill has left its migration half done."""
    if await store.stored_format() < FORMAT:
        return True
    return await store.read(lambda tables: tables.state.run > 0 and not tables.state.upgraded)


async def migrate(store: JobWriter, *, lease_time: float) -> None:
    """Migrate the job. Of several workers that start together, one does, and the others wait."""

    async def migrate_unless_done() -> None:
        if await store.stored_format() < FORMAT:
            await _rebuild_when_idle(store, lease_time)
        if await needs_migration(store):
            with open_scratch(store.local_folder) as scratch:
                for rule in (await _read_upgrade(store, scratch)).rules():
                    await store.commit(rule)

    await store.coordinator.run_as_leader("migration", migrate_unless_done)


async def _rebuild_when_idle(store: JobWriter, lease_time: float) -> None:
    """Rebuild the tables. A worker that was killed counts as crawling for up to `lease_time`."""
    give_up_at = trio.current_time() + 1.5 * lease_time
    while True:
        try:
            await rebuild(store, silent)
            return
        except JobBusy:
            if trio.current_time() >= give_up_at:
                raise JobBusy(
                    f"The job {store.location} must be migrated to format {FORMAT}, and a worker of"
                    " an older crawlkit is running it. Stop or upgrade that worker, and run the"
                    " command again. Nothing was changed."
                ) from None
        await trio.sleep(_RETRY_SECONDS)


async def _read_upgrade(store: JobReader, scratch: Scratch) -> Upgrade:
    upgrade = Upgrade(scratch)
    async for batch in read_batches(store, 0, store.head):
        for event in batch:
            upgrade.note(event)
        await trio.lowlevel.checkpoint()
    return upgrade


class MigratedView(JobReader):
    """Shows a job that has not been migrated as it will be afterwards.

    The log is the job's own. The tables are made from it in scratch space, at the first query.
    """

    has_saved_tables = False

    def __init__(self, store: JobReader) -> None:
        super().__init__(store.location)
        self.head = store.head
        self._store = store
        self._scratch = ExitStack()
        self._rebuilt: Rebuilt | None = None

    async def read(self, query: Callable[[Transaction], T]) -> T:
        if self._rebuilt is None:
            scratch = self._scratch.enter_context(open_scratch(self.local_folder))
            self._rebuilt = Rebuilt(self._store, scratch)
            await self._rebuilt.reach(self.head)
            if not self._rebuilt.txn.state.upgraded:  # A writer may have done it meanwhile.
                await self._upgrade(self._rebuilt.txn)
        elif self._rebuilt.txn.state.seq < self.head:
            await self._rebuilt.reach(self.head)  # An older crawlkit is still running the job.
        return query(self._rebuilt.txn)

    async def _upgrade(self, txn: Transaction) -> None:
        head = txn.state.seq
        with open_scratch(self.local_folder) as scratch:
            for rule in (await _read_upgrade(self, scratch)).rules():
                txn.begin(self.now())
                rule(txn)
        txn.state.seq = head  # The upgrade's events are in no log.
        txn.flush()

    async def refresh(self) -> None:
        await self._store.refresh()
        self.head = self._store.head

    async def close(self) -> None:
        self._scratch.close()
        await self._store.close()

    # All the rest is the job's own.

    def now(self) -> float:
        return self._store.now()

    async def events(self, after: int, kinds: Kinds = ()) -> tuple[list[Event], int]:
        return await self._store.events(after, kinds)

    async def event(self, seq: int) -> Event | None:
        return await self._store.event(seq)

    async def page(self, key: bytes) -> bytes | None:
        return await self._store.page(key)

    async def cursors(self) -> dict[str, bytes]:
        return await self._store.cursors()

    async def size(self) -> int:
        return await self._store.size()

    async def stored_format(self) -> int:
        return await self._store.stored_format()

    async def count_pages(self) -> int | None:
        return await self._store.count_pages()

    async def workers(self) -> list[Worker]:
        return await self._store.workers()

    @property
    def local_folder(self) -> Path | None:
        return self._store.local_folder
