"""Compaction, for any store: a new log of the events that stay, then a snapshot of the tables.

Events keep their sequence numbers, so cursors and the numbers that rows hold stay good.
"""

import copy
from collections.abc import AsyncIterator, Iterator, Sequence
from functools import partial

import attrs
import trio
from msgspec import msgpack

from crawlkit.model import events, schema
from crawlkit.model.errors import CrawlkitError
from crawlkit.model.events import Event
from crawlkit.model.queued import final_fingerprint
from crawlkit.model.rows import JobState, SeenEntry
from crawlkit.model.schema import Pair, number_key
from crawlkit.model.values import unpack
from crawlkit.rules.retention import (
    RUN_EVENTS,
    Policy,
    Recency,
    Retention,
    is_known,
    page_of,
    recency,
    was_fetched,
)
from crawlkit.rules.tables import STATE_KEY
from crawlkit.rules.transaction import Transaction
from crawlkit.store.codec import Codec
from crawlkit.store.interfaces import JobReader, StagedJob
from crawlkit.store.rebuilding import maintenance_of, verify
from crawlkit.store.scanning import Progress, all_events, row_batches, table_batches
from crawlkit.store.scratch import Scratch, open_scratch

_ENDINGS = (events.PageDone, events.PageMissing, events.RequestDropped, events.RequestFailed)
_MARKED = (*_ENDINGS, events.LinkDropped, events.PageFetched)
_OUTPUT = "output:"
_LARGEST = 2**64 - 1
_SNAPSHOT_BYTES = 2**18
# The scratch tables.
_RANKS, _PARENTS, _REQUESTS, _ANCESTORS, _EVENTS, _PAGES = "abcdef"


@attrs.define
class Census:
    bytes: int = 0
    events: int = 0
    urls: int = 0
    items: int = 0
    pages: int | None = 0


@attrs.frozen
class Compaction:
    before: Census
    after: Census
    rules: Retention


async def compact(
    store: JobReader, policy: Policy, progress: Progress, *, dry_run: bool
) -> Compaction:
    """In a dry run the size afterwards is an estimate."""
    if not dry_run and (await verify(store, progress)).faults:
        raise CrawlkitError(
            "The job's tables differ from its log, and compacting would make that final."
            " Nothing was changed. Mend them first with: crawlkit replay --rebuild"
        )
    size, pages = await store.size(), await store.count_pages()
    with open_scratch(store.scratch_dir) as scratch:
        rules = await _retention(store, policy, scratch)
        fold = _Fold(store, rules, scratch, progress)
        await fold.choose()
        if dry_run:
            estimate = _Estimate(store)
            before, after = await fold.write(estimate)
            after.bytes = estimate.size
        else:
            await _require_room(store, fold, size)
            async with maintenance_of(store).stage(with_log=True) as draft:
                before, after = await fold.write(draft)
                await draft.publish()
            after.bytes = await store.size()
    return Compaction(attrs.evolve(before, bytes=size, pages=pages), after, rules)


async def _require_room(store: JobReader, fold: "_Fold", size: int) -> None:
    free = await maintenance_of(store).free_space()
    if free is None or free > 2 * size:
        return
    estimate = _Estimate(store)
    await fold.write(estimate)
    if free < (needed := estimate.size + estimate.size // 10):
        raise CrawlkitError(
            f"Compacting writes a new copy of the job, which needs about {needed / 2**20:,.1f} MiB,"
            f" and {free / 2**20:,.1f} MiB is free. Nothing was changed."
            " Free some space, or keep less: see --older-than and --drop-pages."
        )


async def _retention(store: JobReader, policy: Policy, scratch: Scratch) -> Retention:
    def read(txn: Transaction) -> tuple[JobState, list[int], bool]:
        starts = [run.first_seq for _, run in txn.each(schema.RUNS)]
        return copy.deepcopy(txn.state), starts, bool(txn.scan(schema.FAILED))

    state, run_starts, has_failures = await store.read(read)
    if not state.run:
        raise CrawlkitError("This job has not run yet, so there is nothing to compact.")
    positions: dict[str, int] = {n: unpack(c)[0] for n, c in (await store.cursors()).items()}
    # A run finishes only when its followers have caught up, so one that is further behind is not
    # the last run's. Until then, any may be.
    since = state.first_seq if state.finished else 0

    def slowest(since: int, *, outputs: bool) -> int:
        own = (at for name, at in positions.items() if name.startswith(_OUTPUT) == outputs)
        return min((at for at in own if at >= since), default=state.seq)

    return Retention(
        policy=policy,
        state=state,
        now=store.now(),
        run_starts=run_starts,
        last_kept=await _last_kept(store, policy.keep_last, scratch) if policy.keep_last else None,
        reopenable=not state.finished or has_failures or bool(state.pending),
        actors_read=slowest(since, outputs=False),
        outputs_read=slowest(since, outputs=True),
        old_outputs_read=slowest(0, outputs=True),
    )


async def _last_kept(store: JobReader, count: int, scratch: Scratch) -> Recency:
    async for rows in table_batches(store, schema.SEEN.name):
        for known in (schema.SEEN.decode(row) for _, row in rows):
            if was_fetched(known):
                scratch.put(_RANKS, b"".join(number_key(_LARGEST - n) for n in recency(known)))
    for ranks in row_batches(scratch, _RANKS):
        if count <= len(ranks):
            key = ranks[count - 1][0]
            return _LARGEST - int.from_bytes(key[:8]), _LARGEST - int.from_bytes(key[8:])
        count -= len(ranks)
    return 0, 0


class _Fold:
    def __init__(self, store: JobReader, rules: Retention, scratch: Scratch, progress: Progress):
        self._store, self._rules, self._scratch, self._progress = store, rules, scratch, progress

    async def choose(self) -> None:
        """Mark the requests whose events stay, and those that lead to them from a start."""
        store, rules, scratch = self._store, self._rules, self._scratch
        kinds = (*_MARKED, events.RequestIssued)
        async for batch in all_events(store, 0, rules.state.seq, kinds, self._progress("Choosing")):
            for event in batch:
                if type(event) is events.RequestIssued:
                    scratch.put(_PARENTS, number_key(event.seq), number_key(event.queued.parent))
            for event in await store.read(partial(_latest, rules, batch)):
                if isinstance(event, events.RequestEvent):
                    self._keep_request(event.queued.id, event.queued.parent)
                else:
                    scratch.put(_EVENTS, number_key(event.seq))
                    self._keep_ancestors(getattr(event, "parent", 0))
                if (page := page_of(event)) and page.body and not rules.policy.drop_pages:
                    scratch.put(_PAGES, page.body)
        async for rows in table_batches(store, schema.FRONTIER.name):
            for queued in (schema.FRONTIER.decode(row) for _, row in rows):
                self._keep_request(queued.id, queued.parent)
        async for rows in table_batches(store, schema.FAILED.name):
            for queued in (schema.FAILED.decode(row).queued for _, row in rows):
                self._keep_request(queued.id, queued.parent)

    def _keep_request(self, request: int, parent: int) -> None:
        self._scratch.put(_REQUESTS, number_key(request))
        self._keep_ancestors(parent)

    def _keep_ancestors(self, parent: int) -> None:
        scratch = self._scratch
        key: bytes | None = number_key(parent)
        while key and not scratch.has(_ANCESTORS, key):
            scratch.put(_ANCESTORS, key)
            key = scratch.get(_PARENTS, key)

    async def write(self, draft: StagedJob) -> tuple[Census, Census]:
        before, after = Census(), Census()
        kept = 0
        for rows in row_batches(self._scratch, _PAGES):
            kept += await draft.keep_pages([key for key, _ in rows])
            self._progress("Copying pages")(int.from_bytes(rows[-1][0][4:6]) / 2**16)
            await trio.lowlevel.checkpoint()
        after.pages = kept
        await self._write_history(draft, before, after)
        await self._write_snapshot(draft, before, after)
        return before, after

    async def _write_history(self, draft: StagedJob, before: Census, after: Census) -> None:
        store, head = self._store, self._rules.state.seq
        async for batch in all_events(store, 0, head, (), self._progress("Copying events")):
            batch = [event for event in batch if type(event) is not events.RowsSet]
            retracted = await store.read(partial(_retracted, batch))
            kept = [event for event in batch if self._keeps(event, retracted)]
            for census, counted in ((before, batch), (after, kept)):
                census.events += len(counted)
                items = (event for event in counted if type(event) is events.ItemEmitted)
                census.items += sum(event.seq not in retracted for event in items)
            if kept:
                await draft.add_events(kept)

    def _keeps(self, event: Event, retracted: set[int]) -> bool:
        rules, has = self._rules, self._scratch.has
        if event.seq > rules.untouched_after:
            return True
        match event:
            case events.RequestEvent():
                key = number_key(event.queued.id)
                return has(_REQUESTS, key) or (
                    event.seq == event.queued.id and has(_ANCESTORS, key)
                )
            case events.ItemEmitted():
                return rules.keeps_item(event.seq, retracted=event.seq in retracted)
            case events.ItemRetracted():
                return rules.keeps_retraction(event.seq)
            case events.ItemDropped():
                return event.seq > rules.items_after and has(_REQUESTS, number_key(event.request))
        return isinstance(event, RUN_EVENTS) or has(_EVENTS, number_key(event.seq))

    async def _write_snapshot(self, draft: StagedJob, before: Census, after: Census) -> None:
        rules, now = self._rules, self._rules.now
        seq = rules.state.seq + 1
        await draft.add_events([events.Compacted(seq, now, rules.state, rules.items_after)])
        after.events += 1
        for done, table in enumerate(schema.TABLE_NAMES):
            self._progress("Copying tables")(done / len(schema.TABLE_NAMES))
            async for rows in self._kept_rows(table, before, after):
                await draft.add_rows(table, rows)
                for part in _parts(rows):
                    seq += len(part)
                    await draft.add_events([events.RowsSet(seq, now, table, msgpack.encode(part))])
        state = copy.copy(rules.state)
        state.seq, state.in_maintenance = seq, True
        await draft.add_rows(schema.STATE.name, [(STATE_KEY, schema.STATE.encode(state))])

    async def _kept_rows(
        self, table: str, before: Census, after: Census
    ) -> AsyncIterator[list[Pair]]:
        rules = self._rules
        if table == schema.STATE.name:
            return
        async for rows in table_batches(self._store, table):
            if table == schema.SEEN.name:
                kept = list(self._remembered(rows, before, after))
            elif table == schema.RETRACTED.name:
                kept = [row for row in rows if int.from_bytes(row[0]) > rules.untouched_after]
            elif table == schema.LANDINGS.name:
                kept = await self._store.read(partial(_landings, rules, rows))
            else:
                kept = [(key, row) for key, row in rows if rules.keeps_row(table, row)]
            if kept:
                yield kept

    def _remembered(self, rows: list[Pair], before: Census, after: Census) -> Iterator[Pair]:
        for key, row in rows:
            known = schema.SEEN.decode(row)
            before.urls += is_known(known)
            if self._rules.remembers(known):
                after.urls += 1
                yield key, row
            elif remnant := self._rules.remnant(known):
                yield key, schema.SEEN.encode(remnant)


def _latest(rules: Retention, batch: Sequence[Event], txn: Transaction) -> list[Event]:
    def entries(event: Event) -> list[SeenEntry]:
        if isinstance(event, _ENDINGS):
            keys = filter(None, [event.queued.fingerprint, final_fingerprint(event.queued)])
            return [txn.seen_entry(key) for key in keys]
        assert isinstance(event, events.LinkDropped | events.PageFetched)
        return [txn.seen_entry(event.fingerprint)]

    return [
        event
        for event in batch
        if isinstance(event, _MARKED)
        and (
            event.seq > rules.untouched_after
            or any(rules.is_latest(event, known) for known in entries(event))
        )
    ]


def _retracted(batch: Sequence[Event], txn: Transaction) -> set[int]:
    last_retraction = txn.state.last_retraction
    items = (e.seq for e in batch if e.seq < last_retraction and type(e) is events.ItemEmitted)
    return set(filter(txn.retracted, items))


def _landings(rules: Retention, rows: list[Pair], txn: Transaction) -> list[Pair]:
    """A login form stays known as one. Any other landing goes with its request."""
    return [
        (key, row)
        for key, row in rows
        if rules.reopenable
        or (noted := schema.LANDINGS.decode(row)).shared
        or rules.remembers(txn.seen_entry(noted.queued.fingerprint))
    ]


def _parts(rows: list[Pair]) -> Iterator[list[Pair]]:
    """Large rows, such as requests with bodies, must not make one huge event."""
    start = size = 0
    for end, (_, row) in enumerate(rows, 1):
        size += len(row)
        if size >= _SNAPSHOT_BYTES or end == len(rows):
            yield rows[start:end]
            start, size = end, 0


class _Estimate(StagedJob):
    """Writes nothing, and adds up what would be written, with a B-tree's overheads."""

    _PAGE, _ROW, _EMPTY = 4096, 12, 48 * 1024

    def __init__(self, store: JobReader) -> None:
        self._store, self._codec = store, Codec()
        self.size = self._EMPTY

    def _add(self, size: int) -> None:
        whole_pages = -(-(size + 16) // self._PAGE) * self._PAGE
        self.size += whole_pages if size > self._PAGE // 2 else (size + self._ROW) * 9 // 8

    async def add_events(self, events: Sequence[Event]) -> None:
        for _, record in self._codec.records(events):
            self._add(len(record))

    async def keep_pages(self, keys: Sequence[bytes]) -> int:
        kept = 0
        for key in keys:
            if (body := await self._store.page(key)) is not None:
                self._add(len(key) + len(body))
                kept += 1
        return kept

    async def add_rows(self, table: str, rows: Sequence[Pair]) -> None:
        for key, row in rows:
            self._add(len(key) + len(row))

    async def publish(self) -> None:
        raise AssertionError("an estimate is never published")
