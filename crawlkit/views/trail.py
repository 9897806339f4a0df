"""Walks back through the log by the numbers that events hold, so nothing is searched for.

Compaction may have folded any event away. Each walk then ends early, and says so.
"""

from collections import Counter

import attrs

from crawlkit.model import events
from crawlkit.model.events import Event, PageDone, RequestEvent
from crawlkit.model.queued import QueuedRequest
from crawlkit.store.interfaces import JobReader

MAX_LINKS, MAX_STEPS, MAX_ITEMS = 2000, 500, 5
_MAX_YIELDS = 100_000


@attrs.frozen
class Ancestry:
    pages: list[QueuedRequest]  # The earliest first.
    whole: bool


async def ancestry(store: JobReader, parent: int) -> Ancestry:
    pages: list[QueuedRequest] = []
    while parent and len(pages) < MAX_LINKS:
        event = await store.event(parent)
        if not isinstance(event, RequestEvent):
            break
        pages.append(event.queued)
        parent = event.queued.parent
    return Ancestry(pages[::-1], whole=not parent)


async def steps_up_to(store: JobReader, last: RequestEvent) -> list[RequestEvent]:
    """A request's life, the earliest step first. If whole, it begins with RequestIssued."""
    steps = [last]
    while len(steps) < MAX_STEPS:
        step = steps[-1]
        seq = step.failure if isinstance(step, events.RequestReopened) else step.queued.previous
        earlier = await store.event(seq) if 0 < seq < step.seq else None
        if not isinstance(earlier, RequestEvent):
            break
        steps.append(earlier)
    return steps[::-1]


@attrs.define
class Yield:
    """What a page's callback gave."""

    items: list[events.ItemEmitted] = attrs.Factory(list)  # The first few.
    dropped_items: Counter[str] = attrs.Factory(Counter)
    queued: int = 0
    dropped_links: Counter[str] = attrs.Factory(Counter)

    def add(self, event: Event, request: int) -> None:
        match event:
            case events.ItemEmitted() if event.request == request and len(self.items) < MAX_ITEMS:
                self.items.append(event)
            case events.ItemDropped() if event.request == request:
                self.dropped_items[event.reason] += 1
            case events.RequestIssued() if event.queued.parent == request:
                self.queued += 1
            case events.LinkDropped() if event.parent == request:
                self.dropped_links[event.reason] += 1


async def yield_of(store: JobReader, done: PageDone) -> Yield:
    """It was committed with the page, so it lies just before it and has the same time."""
    found, floor = Yield(), max(done.queued.previous, done.seq - _MAX_YIELDS)
    after, reach = done.seq, 64
    while after > floor:
        after, reach = max(done.seq - reach, floor), reach * 4
        batch, _ = await store.events(after - 1)
        if not batch or batch[0].at < done.at:
            break
    while after < done.seq:
        batch, reached = await store.events(after)
        for event in batch:
            if event.seq < done.seq:
                found.add(event, done.queued.id)
        after = reached if reached > after else done.seq
    return found
