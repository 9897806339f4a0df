"""Brings a job of an older format up to today's, for any store. The old events stay as they are.

A writer migrates the job when it opens it, in three steps, each of which can be done again:

1. The job is marked with today's format, and its tables are emptied.
2. conversion.py works out the new tables from the old log, in scratch space.
3. They are committed as a snapshot, whose last event ends the migration.

A reader changes nothing: it takes the second step, and reads the scratch tables.
"""

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import trio

from crawlkit.model.events import Event
from crawlkit.model.rows import FORMAT
from crawlkit.rules.transaction import Transaction
from crawlkit.store.conversion import Conversion
from crawlkit.store.interfaces import JobBusy, JobReader, JobWriter, Kinds, T, Worker
from crawlkit.store.reading import all_events, silent
from crawlkit.store.rebuilding import rebuild
from crawlkit.store.scratch import open_scratch

_RETRY_SECONDS = 0.5


async def needs_migration(store: JobReader) -> bool:
    """Return whether the job has an older format, or a kill has left its migration half done."""
    if await store.stored_format() < FORMAT:
        return True
    return await store.read(
        lambda tables: tables.state.format < FORMAT or tables.state.is_migrating
    )


async def migrate(store: JobWriter, *, lease_time: float) -> None:
    """Migrate the job. Of several workers that start together, one does, and the others wait."""

    async def migrate_unless_done() -> None:
        if await store.stored_format() < FORMAT:
            await _rebuild_when_idle(store, lease_time)
        if await needs_migration(store):
            with open_scratch(store.local_folder) as scratch:
                conversion = Conversion(scratch)
                await _convert(store, conversion)
                for rule in conversion.rules():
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


async def _convert(store: JobReader, conversion: Conversion) -> None:
    """Give the conversion the events that it has not had yet."""
    async for batch in all_events(store, conversion.txn.state.seq, store.head):
        for event in batch:
            conversion.note(event)
        conversion.txn.flush()
    conversion.txn.state.seq = store.head  # The last events may be of a kind that is not read.
    conversion.complete()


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
        self._conversion: Conversion | None = None

    async def read(self, query: Callable[[Transaction], T]) -> T:
        if self._conversion is None:
            scratch = self._scratch.enter_context(open_scratch(self.local_folder))
            self._conversion = Conversion(scratch)
        # It is behind at first, and again if an older crawlkit is still running the job.
        if self._conversion.txn.state.seq < self.head:
            await _convert(self._store, self._conversion)
        return query(self._conversion.txn)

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
