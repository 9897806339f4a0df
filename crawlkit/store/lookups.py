"""Looks things up in any store: the job's state, and item events by their sequence numbers."""

import copy
from collections.abc import AsyncIterator, Sequence

from crawlkit.model.events import ItemEvent
from crawlkit.model.rows import JobState
from crawlkit.store.interfaces import JobReader

# Events that are nearer than this are probably in one record, which is then inflated only once.
_NEAR = 64
_BATCH_ITEMS = 2000
_BATCH_BYTES = 8 * 2**20


async def state_of(store: JobReader) -> JobState:
    """Copy the job's state, and make sure that the store can read every event up to it."""
    state = await store.read(lambda tables: copy.deepcopy(tables.state))
    if state.seq > store.head:  # A running crawl has committed since the store was opened.
        await store.refresh()
    return state


async def events_at(store: JobReader, seqs: Sequence[int]) -> AsyncIterator[list[ItemEvent]]:
    """The item events with these ascending numbers, in batches of bounded size.

    Any that compaction has dropped are left out.
    """
    batch: list[ItemEvent] = []
    size = position = 0
    while position < len(seqs):
        first = seqs[position]
        nearby = seqs[position + 1 : position + 2]
        if nearby and nearby[0] - first < _NEAR:
            events, reached = await store.events(first - 1, [ItemEvent])
        else:
            event = await store.event(first)
            events, reached = [event] if event else [], first
        by_seq = {event.seq: event for event in events if isinstance(event, ItemEvent)}
        while position < len(seqs) and seqs[position] <= max(reached, first):
            if found := by_seq.get(seqs[position]):
                batch.append(found)
                size += len(found.data)
            position += 1
        if len(batch) >= _BATCH_ITEMS or size >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
