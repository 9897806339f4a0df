"""Going through a whole log or table of any store, a batch at a time."""

from collections.abc import AsyncIterator, Callable, Iterator
from functools import partial

import trio

from crawlkit.model.events import Event
from crawlkit.model.schema import Pair, ReadableRows
from crawlkit.rules.transaction import Transaction
from crawlkit.store.interfaces import JobReader, Kinds

# Takes the fraction of a stage that is done.
Advance = Callable[[float], None]
# Takes the name of a stage that begins.
Progress = Callable[[str], Advance]

ROWS_PER_BATCH = 1000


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


def next_rows(table: str, start: bytes, txn: Transaction) -> list[Pair]:
    """Return a table's next batch of rows, from the key `start` on."""
    txn.flush()
    return txn.rows.scan(table, b"", start, ROWS_PER_BATCH)


async def table_batches(store: JobReader, table: str) -> AsyncIterator[list[Pair]]:
    """Yield all of a table's rows, in key order. Each batch is a read of its own."""
    start = b""
    while rows := await store.read(partial(next_rows, table, start)):
        yield rows
        start = rows[-1][0] + b"\0"
        await trio.lowlevel.checkpoint()


def row_batches(rows: ReadableRows, table: str) -> Iterator[list[Pair]]:
    start = b""
    while batch := rows.scan(table, b"", start, ROWS_PER_BATCH):
        yield batch
        start = batch[-1][0] + b"\0"
