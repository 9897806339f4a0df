"""Makes the tables again from the log alone, to compare, install or look at, for any store."""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import takewhile

import attrs

from crawlkit.model import schema
from crawlkit.model.errors import CrawlkitError, UsageError
from crawlkit.model.events import Compacted, RowsSet
from crawlkit.model.schema import Pair
from crawlkit.rules.apply import apply
from crawlkit.rules.transaction import Transaction
from crawlkit.store.interfaces import JobReader, JobWriter, Maintenance
from crawlkit.store.reading import (
    Advance,
    Progress,
    all_events,
    next_rows,
    row_batches,
)
from crawlkit.store.scratch import Scratch, open_scratch


class Rebuilt:
    """Tables in scratch space, made from the job's log and from nothing else."""

    def __init__(self, store: JobReader, scratch: Scratch) -> None:
        self._store = store
        self.txn = Transaction(scratch)
        self.events = 0  # How many have been applied, `RowsSet` aside.
        self._reached = 0

    async def reach(self, until: int, advance: Advance | None = None) -> None:
        """Apply the events up to that one."""
        store = self._store
        if until > store.head:
            await store.refresh()
        if not self._reached:
            await self._skip_history(until)
        async for batch in all_events(store, self._reached, until, (), advance):
            for event in batch:
                apply(self.txn, event)
            self.events += sum(1 for event in batch if type(event) is not RowsSet)
            self.txn.touched.clear()
            self.txn.flush()
        self._reached = max(self._reached, until)
        self.txn.flush()

    async def _skip_history(self, until: int) -> None:
        """Begin at the last compaction, since the events that it kept no longer fill tables."""
        async for batch in all_events(self._store, 0, self._store.head, [Compacted]):
            self._reached = batch[-1].seq - 1
        if until < self._reached:
            raise UsageError(
                f"Event {until} is from before the last compaction."
                f" The earliest state that can be shown is that of event {self._reached}."
            )

    async def reach_whole(self, until: int, advance: Advance) -> None:
        """Like `reach`, but go on to the end of a snapshot, since part of one means nothing."""
        await self.reach(until, advance)
        async for batch in all_events(self._store, until, self._store.head):
            rows = list(takewhile(lambda event: isinstance(event, Compacted | RowsSet), batch))
            if rows:
                await self.reach(rows[-1].seq)
            if len(rows) < len(batch):
                break


@attrs.define
class VerifyResult:
    """How many events and rows were gone through, and how the tables differ from the log."""

    events: int = 0
    rows: int = 0
    # By table: how many rows are missing, extra or different.
    faults: dict[str, Counter[str]] = attrs.Factory(dict)


async def verify(store: JobReader, progress: Progress) -> VerifyResult:
    """Compare the job's tables with tables that are made from its log.

    It works beside a crawl: each batch of rows is compared as of the event at which it was read.
    """
    result = VerifyResult()
    with open_scratch(store.local_folder) as scratch:
        rebuilt = Rebuilt(store, scratch)
        await rebuilt.reach(await store.read(_last_applied), progress("Reading"))
        tables = schema.TABLE_NAMES if store.has_saved_tables else ()
        for done, table in enumerate(tables):
            progress("Comparing")(done / len(schema.TABLE_NAMES))
            start = b""
            while True:
                seq, (found, found_end) = await store.read(partial(_seq_and_rows, table, start))
                await rebuilt.reach(seq)
                expected, expected_end = next_rows(table, rebuilt.txn, start)
                # Compare only as far as both batches reach, and go on from there.
                start = min(filter(None, (found_end, expected_end)), default=b"")
                found, expected = _before(start, found), _before(start, expected)
                result.rows += len(expected)
                if found != expected:
                    result.faults.setdefault(table, Counter()).update(_faults(found, expected))
                if not start:
                    break
        result.events = rebuilt.events
    return result


def _last_applied(txn: Transaction) -> int:
    return txn.state.seq


def _seq_and_rows(
    table: str, start: bytes, txn: Transaction
) -> tuple[int, tuple[list[Pair], bytes]]:
    return _last_applied(txn), next_rows(table, txn, start)


def _before(end: bytes, rows: list[Pair]) -> list[Pair]:
    return [row for row in rows if not end or row[0] < end]


def _faults(found: list[Pair], expected: list[Pair]) -> Iterator[str]:
    """Yield "missing", "different" or "extra" for each row that is wrong."""
    rows = dict(found)
    for key, row in expected:
        own = rows.pop(key, None)
        if own != row:
            yield "missing" if own is None else "different"
    yield from ["extra"] * len(rows)


def maintenance_of(store: JobReader) -> Maintenance:
    """Return the means to replace a job's log or tables, or raise if it has none."""
    if not isinstance(store, JobWriter) or store.maintenance is None:
        raise CrawlkitError(f"The job {store.location} cannot be compacted or rebuilt.")
    return store.maintenance


async def rebuild(store: JobReader, progress: Progress) -> VerifyResult:
    """Replace the job's tables with tables that are made from its log."""
    with open_scratch(store.local_folder) as scratch:
        rebuilt = Rebuilt(store, scratch)
        async with maintenance_of(store).stage(with_log=False) as staged:
            await rebuilt.reach(store.head, progress("Reading"))
            result = VerifyResult(rebuilt.events)
            for done, table in enumerate(schema.TABLE_NAMES):
                progress("Writing")(done / len(schema.TABLE_NAMES))
                for rows in row_batches(scratch, table):
                    await staged.add_rows(table, rows)
                    result.rows += len(rows)
            await staged.publish()
    return result
