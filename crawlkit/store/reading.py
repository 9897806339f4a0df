"""Ways to read any store's log."""

from collections.abc import AsyncGenerator
from functools import partial

from crawlkit.model.events import Event, ItemEmitted, PageDone, RowsSet
from crawlkit.rules.transaction import Transaction
from crawlkit.store.interfaces import JobReader, Kinds

_RATE_SECONDS, _RATE_EVENTS = 30.0, 5000


async def live_events(store: JobReader, after: int, kinds: Kinds) -> tuple[list[Event], int]:
    """Like `store.events`, less tables' rows and the items that `replay --commit` took back."""
    events, reached = await store.events(after, kinds)
    return await store.read(partial(_standing, events)), reached


def _standing(events: list[Event], txn: Transaction) -> list[Event]:
    last_retraction = txn.state.last_retraction
    return [
        event
        for event in events
        if type(event) is not RowsSet
        and not (
            type(event) is ItemEmitted and event.seq < last_retraction and txn.retracted(event.seq)
        )
    ]


async def read_batches(
    store: JobReader, after: int, until: int, kinds: Kinds = ()
) -> AsyncGenerator[list[Event]]:
    """The standing events in `after < seq <= until`, a few hundred at a time."""
    while after < min(until, store.head):
        events, after = await live_events(store, after, kinds)
        if batch := [event for event in events if event.seq <= until]:
            yield batch


async def recent_rate(store: JobReader) -> float:
    """Pages a second, over the last half minute or the last few thousand events."""
    now, opened_at = store.now(), await store.read(lambda tables: tables.state.opened_at)
    after = max(store.head - _RATE_EVENTS, 0)
    batches = read_batches(store, after, store.head, [PageDone])
    times = [event.at async for batch in batches for event in batch]
    since = max(now - _RATE_SECONDS, opened_at, times[0] if after and times else 0.0)
    return sum(at > since for at in times) / max(now - since, 0.1)
