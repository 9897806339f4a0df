"""Writes a compacted job: the chosen pages, the chosen events, and a snapshot of the tables."""

import copy
import math
from collections.abc import Iterator, Sequence
from functools import partial

import attrs
import trio
from msgspec import msgpack
from msgspec.structs import replace

from crawlkit.model import events, schema
from crawlkit.model.events import Event
from crawlkit.model.pages import Difference, StoredPage
from crawlkit.model.schema import Pair
from crawlkit.rules.retention import Retention, is_known
from crawlkit.rules.tables import STATE_KEY
from crawlkit.rules.transaction import Transaction
from crawlkit.store.compaction.selection import Selection
from crawlkit.store.interfaces import JobReader, StagedJob
from crawlkit.store.packing import Packer
from crawlkit.store.reading import Progress, all_events, retracted_among, table_batches
from crawlkit.store.scratch import Scratch

_SNAPSHOT_EVENT_BYTES = 2**18
# LMDB's overheads, in bytes.
_PAGE = 4096
_PAGE_HEADER = 16
_ROW_HEADER = 12
_EMPTY_JOB = 48 * 1024


@attrs.define
class JobSize:
    """How much a job holds."""

    bytes: int = 0
    events: int = 0
    urls: int = 0
    items: int = 0
    pages: int | None = 0  # None if the store cannot count them.

    def count_events(self, batch: Sequence[Event], retracted: set[int]) -> None:
        self.events += len(batch)
        items = (event for event in batch if type(event) is events.ItemEmitted)
        self.items += sum(1 for item in items if item.seq not in retracted)


class Compactor:
    """Copies what a `Selection` keeps to a staged job. It can do so more than once."""

    def __init__(
        self, store: JobReader, retention: Retention, selection: Selection, progress: Progress
    ) -> None:
        self._store = store
        self._retention = retention
        self._selection = selection
        self._progress = progress

    async def write(self, staged: StagedJob) -> tuple[JobSize, JobSize]:
        """Fill the staged job, and return the counts before and after, without their bytes."""
        before, after = JobSize(), JobSize()
        after.pages = await self._write_pages(staged)
        await self._write_history(staged, before, after)
        await self._write_snapshot(staged, before, after)
        return before, after

    async def _write_pages(self, staged: StagedJob) -> int:
        kept = 0
        for keys in self._selection.page_batches():
            kept += await staged.keep_pages(keys)
            # After its group a key is a hash, so that says how far through the group we are.
            self._progress("Copying pages")(int.from_bytes(keys[-1][4:6]) / 2**16)
            await trio.lowlevel.checkpoint()
        return kept

    async def _write_history(self, staged: StagedJob, before: JobSize, after: JobSize) -> None:
        store, keeps = self._store, self._selection.keeps
        advance = self._progress("Copying events")
        async for batch in all_events(store, 0, self._retention.state.seq, (), advance):
            history = [event for event in batch if type(event) is not events.RowsSet]
            retracted = await store.read(partial(retracted_among, history))
            kept = [event for event in history if keeps(event, retracted=event.seq in retracted)]
            if self._retention.policy.drop_pages:
                kept = [_without_differences(event) for event in kept]
            before.count_events(history, retracted)
            after.count_events(kept, retracted)
            if kept:
                await staged.add_events(kept)

    async def _write_snapshot(self, staged: StagedJob, before: JobSize, after: JobSize) -> None:
        """Write the rows that stay twice: as tables, and as events from which to rebuild them."""
        retention, now = self._retention, self._retention.now
        seq = retention.state.seq + 1
        compacted = events.Compacted(seq, now, retention.items_after, retention.state)
        await staged.add_events([compacted])
        after.events += 1
        tables = [name for name in schema.TABLE_NAMES if name != schema.STATE.name]
        for done, table in enumerate(tables):
            self._progress("Copying tables")(done / len(tables))
            async for rows in table_batches(self._store, table):
                kept = await self._kept_rows(table, rows, before, after)
                for part in _split_by_size(kept):
                    seq += len(part)
                    await staged.add_rows(table, part)
                    await staged.add_events([events.RowsSet(seq, now, table, msgpack.encode(part))])
        state = copy.copy(retention.state)
        state.seq, state.in_maintenance = seq, True
        await staged.add_rows(schema.STATE.name, [(STATE_KEY, schema.STATE.encode(state))])

    async def _kept_rows(
        self, table: str, rows: list[Pair], before: JobSize, after: JobSize
    ) -> list[Pair]:
        retention = self._retention
        match table:
            case schema.SEEN.name:
                return list(self._kept_seen_entries(rows, before, after))
            case schema.RETRACTED.name:
                is_kept = self._selection.keeps_retracted_item
                return [row for row in rows if is_kept(int.from_bytes(row[0]))]
            case schema.PAGES.name:
                return await self._store.read(partial(_kept_pages, retention, rows))
            case schema.LANDINGS.name:
                return await self._store.read(partial(_kept_landings, retention, rows))
            case schema.VISITS.name | schema.ORIGINALS.name | schema.PAGE_TEXTS.name:
                return await self._store.read(partial(_kept_comparisons, retention, table, rows))
        return [(key, row) for key, row in rows if retention.keeps_row(table, row)]

    def _kept_seen_entries(
        self, rows: list[Pair], before: JobSize, after: JobSize
    ) -> Iterator[Pair]:
        for key, row in rows:
            entry = schema.SEEN.decode(row)
            if is_known(entry):
                before.urls += 1
            if self._retention.remembers(entry):
                after.urls += 1
                yield key, row
            elif remnant := self._retention.remnant(entry):
                yield key, schema.SEEN.encode(remnant)


def _without_differences(event: Event) -> Event:
    """Remove the parts of bodies that an event holds itself, in the keys of small differences."""

    def stripped(page: StoredPage) -> StoredPage:
        key = page.body.removesuffix(Difference.of(page.body).inline)
        return replace(page, body=key, captured=tuple(map(stripped, page.captured)))

    page = getattr(event, "page", None)
    return replace(event, page=stripped(page)) if isinstance(page, StoredPage) else event


def _kept_pages(retention: Retention, rows: list[Pair], txn: Transaction) -> list[Pair]:
    decode = schema.PAGES.decode
    return [
        (key, row) for key, row in rows if retention.keeps_page(decode(row), txn.seen_entry(key))
    ]


def _kept_comparisons(
    retention: Retention, table: str, rows: list[Pair], txn: Transaction
) -> list[Pair]:
    return [(key, row) for key, row in rows if retention.keeps_comparison(txn, table, key)]


def _kept_landings(retention: Retention, rows: list[Pair], txn: Transaction) -> list[Pair]:
    """Keep a redirect's target while its request is remembered, and a login form for good."""
    if retention.reopenable:
        return rows

    def is_kept(row: bytes) -> bool:
        landing = schema.LANDINGS.decode(row)
        return landing.shared or retention.remembers(txn.seen_entry(landing.queued.fingerprint))

    return [(key, row) for key, row in rows if is_kept(row)]


def _split_by_size(rows: list[Pair]) -> Iterator[list[Pair]]:
    """Split rows, so that large ones, such as requests with bodies, do not make one huge event."""
    start = size = 0
    for end, (_, row) in enumerate(rows, 1):
        size += len(row)
        if size >= _SNAPSHOT_EVENT_BYTES or end == len(rows):
            yield rows[start:end]
            start, size = end, 0


class SizeEstimate(StagedJob):
    """A staged job that only adds up what it is given."""

    def __init__(self, store: JobReader, scratch: Scratch) -> None:
        self.size = _EMPTY_JOB
        self._store = store
        self._packer = Packer(scratch)

    async def add_events(self, events: Sequence[Event]) -> None:
        for _, record in self._packer.records(events):
            self._add(len(record))

    async def keep_pages(self, keys: Sequence[bytes]) -> int:
        kept = 0
        for key in keys:
            body = await self._store.page(key)
            if body is not None:
                self._add(len(key) + len(body))
                kept += 1
        return kept

    async def add_rows(self, table: str, rows: Sequence[Pair]) -> None:
        for key, row in rows:
            self._add(len(key) + len(row))

    async def publish(self) -> None:
        """Do nothing, since nothing was written."""

    def _add(self, size: int) -> None:
        if size > _PAGE // 2:
            # A large value gets whole pages of its own.
            self.size += math.ceil((size + _PAGE_HEADER) / _PAGE) * _PAGE
        else:
            # Small ones share pages, which are not quite full.
            self.size += (size + _ROW_HEADER) * 9 // 8
