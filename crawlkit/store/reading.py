"""Ways to read any store's log."""

from collections.abc import AsyncGenerator, Sequence
from functools import partial

from crawlkit.model.events import Event, ItemEmitted, PageDone, RowsSet
from crawlkit.rules.transaction import Transaction
from crawlkit.store.interfaces import JobReader, Kinds

_RATE_SECONDS, _RATE_EVENTS = 30.0, 5000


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
