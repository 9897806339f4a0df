"""Ways to read any store: its log, its tables, and single events by their numbers."""

import copy
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import TypeVar

import trio

from crawlkit.model import large_values
from crawlkit.model.errors import StorageError
from crawlkit.model.events import Event, ItemEmitted, PageDone, RowsSet, ValueStored
from crawlkit.model.request import RequestSpec
from crawlkit.model.rows import JobState
from crawlkit.model.schema import Pair, ReadableRows, Table, all_rows
from crawlkit.rules.transaction import Transaction
from crawlkit.store.interfaces import JobReader, Kinds, T
from crawlkit.web.cache import BoundedCache

E = TypeVar("E", bound=Event)
# Takes the fraction of a stage that is done.
Advance = Callable[[float], None]
# Takes the name of a stage that begins.
Progress = Callable[[str], Advance]

ROWS_PER_BATCH = 1000
_RATE_SECONDS, _RATE_EVENTS = 30.0, 5000
# Events that are nearer than this are probably in one record, which is then inflated only once.
_NEAR = 64
_BATCH_ITEMS = 2000
_BATCH_BYTES = 8 * 2**20
_LARGE_VALUES_BYTES = 32 * 2**20


def silent(stage: str) -> Advance:
    """A `Progress` that shows nothing."""
    return lambda done: None


async def all_events(
    store: JobReader, after: int, until: int, kinds: Kinds = (), advance: Advance | None = None
) -> AsyncIterator[list[Event]]:
    """Yield the events in `after < seq <= until`, retracted items and `RowsSet` events too."""
    reached = after
    while reached < min(until, store.head):
        batch, reached = await store.events(reached, kinds)
        if reached > until:
            batch = [event for event in batch if event.seq <= until]
        if batch:
            yield batch
        if advance:
            advance(min((reached - after) / (until - after), 1.0))
        await trio.lowlevel.checkpoint()


async def in_batches(
    run: Callable[[Callable[[Transaction], tuple[T, bytes]]], Awaitable[tuple[T, bytes]]],
    step: Callable[[Transaction, bytes], tuple[T, bytes]],
) -> AsyncGenerator[T]:
    """Go through a table without holding up a crawl, and yield the result of each step.

    `run` is a store's `read` or `commit`. `step` takes the key to start from, and returns its
    result with the key to go on from, which is b"" after the last row.
    """

    def step_from(start: bytes, txn: Transaction) -> tuple[T, bytes]:
        return step(txn, start)

    start = b""
    while True:
        result, start = await run(partial(step_from, start))
        yield result
        if not start:
            return
        await trio.lowlevel.checkpoint()


def next_rows(
    table: str, txn: Transaction, start: bytes, prefix: bytes = b""
) -> tuple[list[Pair], bytes]:
    """Return a batch of a table's rows, and the key to go on from. It is a step of `in_batches`."""
    txn.flush()
    rows = txn.rows.scan(table, prefix, max(start, prefix), ROWS_PER_BATCH)
    return rows, rows[-1][0] + b"\0" if len(rows) == ROWS_PER_BATCH else b""


def table_batches(store: JobReader, table: str, prefix: bytes = b"") -> AsyncIterator[list[Pair]]:
    """Yield a table's rows with that prefix, in key order. The last batch may be empty."""
    return in_batches(store.read, partial(next_rows, table, prefix=prefix))


async def rows_of(
    store: JobReader, table: Table[T], wanted: Callable[[Transaction, T], bool] | None = None
) -> AsyncGenerator[T]:
    """Yield a table's rows one by one, decoded: all of them, or the wanted ones."""

    def step(txn: Transaction, start: bytes) -> tuple[list[T], bytes]:
        stored, next_start = next_rows(table.name, txn, start)
        rows = (table.decode(row) for _, row in stored)
        return [row for row in rows if wanted is None or wanted(txn, row)], next_start

    async for batch in in_batches(store.read, step):
        for row in batch:
            yield row


def row_batches(rows: ReadableRows, table: str) -> Iterator[list[Pair]]:
    """Yield the rows of a working table, in key order."""
    each = all_rows(rows, table, step=ROWS_PER_BATCH)
    while batch := list(islice(each, ROWS_PER_BATCH)):
        yield batch


async def wait_for_event(store: JobReader, seq: int) -> None:
    """Wait until the log holds an event. The tables name it while its commit is being written."""
    while store.head < seq:
        await store.refresh()
        if store.head < seq:
            await store.grew.wait()


async def live_events(store: JobReader, after: int, kinds: Kinds) -> tuple[list[Event], int]:
    """Return what `store.events` does, without `RowsSet` events and retracted items."""
    events, reached = await store.events(after, kinds)
    retracted = await store.read(partial(retracted_among, events))
    live = [event for event in events if type(event) is not RowsSet and event.seq not in retracted]
    return live, reached


def retracted_among(events: Sequence[Event], txn: Transaction) -> set[int]:
    """Return the sequence numbers of the ItemEmitted events here that have been taken back."""
    last_retraction = txn.state.last_retraction
    if not events or last_retraction < events[0].seq:
        return set()
    items = (event.seq for event in events if type(event) is ItemEmitted)
    return {seq for seq in items if seq < last_retraction and txn.retracted(seq)}


async def read_batches(
    store: JobReader, after: int, until: int, kinds: Kinds = ()
) -> AsyncGenerator[list[Event]]:
    """Yield the live events in `after < seq <= until`, a few hundred at a time."""
    while after < min(until, store.head):
        events, after = await live_events(store, after, kinds)
        if batch := [event for event in events if event.seq <= until]:
            yield batch


async def recent_rate(store: JobReader) -> float:
    """Return the pages a second, over the last half minute or the last few thousand events."""
    now, opened_at = store.now(), await store.read(lambda tables: tables.state.opened_at)
    after = max(store.head - _RATE_EVENTS, 0)
    batches = read_batches(store, after, store.head, [PageDone])
    times = [event.at async for batch in batches for event in batch]
    since = max(now - _RATE_SECONDS, opened_at)
    if after and times:
        since = max(since, times[0])  # Earlier pages were not read.
    return sum(1 for at in times if at > since) / max(now - since, 0.1)


async def state_of(store: JobReader) -> JobState:
    """Copy the job's state, and make sure that the store can read every event up to it."""
    state = await store.read(lambda tables: copy.deepcopy(tables.state))
    if state.seq > store.head:  # A running crawl has committed since the store was opened.
        await store.refresh()
    return state


async def events_at(store: JobReader, seqs: Sequence[int], kind: type[E]) -> AsyncIterator[list[E]]:
    """Yield the events of that kind with these ascending numbers, in batches of bounded size.

    Any that compaction has dropped are left out.
    """
    batch: list[E] = []
    size = position = 0
    while position < len(seqs):
        first = seqs[position]
        nearby = seqs[position + 1 : position + 2]
        if nearby and nearby[0] - first < _NEAR:
            events, reached = await store.events(first - 1, [kind])
        else:
            event = await store.event(first)
            events, reached = [event] if event else [], first
        by_seq = {event.seq: event for event in events if isinstance(event, kind)}
        while position < len(seqs) and seqs[position] <= max(reached, first):
            if found := by_seq.get(seqs[position]):
                batch.append(found)
                size += len(getattr(found, "data", b""))
            position += 1
        if len(batch) >= _BATCH_ITEMS or size >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


class MissingValue(StorageError):
    """The log no longer holds a value that a request refers to."""


class LargeValues:
    """Keeps recent values, so that all the requests that inherit one share one copy of it."""

    def __init__(self, store: JobReader) -> None:
        self._store = store
        self._recent = BoundedCache[int, bytes](_LARGE_VALUES_BYTES)

    async def expand(self, spec: RequestSpec) -> RequestSpec:
        """The spec, with its values in place of any references to them."""
        values = {}
        for seq in large_values.references(spec):
            values[seq] = await self._value(seq)
        return large_values.expand(spec, values)

    async def _value(self, seq: int) -> bytes:
        store = self._store
        await wait_for_event(store, seq)
        if value := self._recent.get(seq):
            return value
        event = await store.event(seq)
        if not isinstance(event, ValueStored):
            raise MissingValue(
                f"The job's log lacks event {seq}, which holds a request's meta."
                " Restore the job from a backup, or begin a new run with --fresh."
            )
        # Another task may have read it meanwhile, and its copy is the one to share.
        value = self._recent.get(seq) or event.data
        self._recent.put(seq, value, weight=min(len(value), _LARGE_VALUES_BYTES))
        return value
