"""Follows the sequence numbers that events hold back through the log, so nothing is searched for.

Compaction may have removed any event. Each walk then ends early, and its result shows that.
"""

from collections import Counter

import attrs

from crawlkit.model import events
from crawlkit.model.events import Attempted, Event, RequestEvent
from crawlkit.model.queued import QueuedRequest
from crawlkit.store.interfaces import JobReader
from crawlkit.store.reading import all_events

MAX_LINKS = 2000
MAX_STEPS = 500
_MAX_ITEMS = 5
_MAX_EVENTS_PER_PAGE = 100_000


@attrs.frozen
class Ancestry:
    """The pages whose links led to a request."""

    pages: list[QueuedRequest]  # The earliest first.
    whole: bool  # It reaches back to a request that has no parent.


async def ancestry(store: JobReader, parent: int) -> Ancestry:
    """Walk from the request with the id `parent` back to a start request."""
    pages: list[QueuedRequest] = []
    while parent and len(pages) < MAX_LINKS:
        event = await store.event(parent)
        if not isinstance(event, RequestEvent):
            break
        pages.append(event.queued)
        parent = event.queued.parent
    return Ancestry(pages[::-1], whole=not parent)


async def steps_up_to(store: JobReader, last: RequestEvent) -> list[RequestEvent]:
    """List a request's events, earliest first. A whole list begins with RequestIssued."""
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
class PageResults:
    """The items and links that a page's callback gave."""

    items: list[events.ItemEmitted] = attrs.Factory(list)  # The first few.
    staged: list[events.ItemStaged] = attrs.Factory(list)  # The first few.
    dropped_items: Counter[str] = attrs.Factory(Counter)
    queued: int = 0
    dropped_links: Counter[str] = attrs.Factory(Counter)

    def add(self, event: Event, request: int) -> None:
        """Count an event, if it came from the page of the request with this id."""
        match event:
            case events.ItemEmitted() if event.request == request:
                if len(self.items) < _MAX_ITEMS:
                    self.items.append(event)
            case events.ItemStaged() if event.request == request:
                if len(self.staged) < _MAX_ITEMS:
                    self.staged.append(event)
            case events.ItemDropped() if event.request == request:
                self.dropped_items[event.reason] += 1
            case events.RequestIssued() if event.queued.parent == request:
                self.queued += 1
            case events.LinkDropped() if event.parent == request:
                self.dropped_links[event.reason] += 1


async def results_of(store: JobReader, done: Attempted) -> PageResults:
    """Collect what a callback or errback gave, from the events just before the request's end."""
    results = PageResults()
    after = await _start_of_commit(store, done)
    async for batch in all_events(store, after, done.seq - 1):
        for event in batch:
            results.add(event, done.queued.id)
    return results


async def _start_of_commit(store: JobReader, done: Attempted) -> int:
    """Find a sequence number before a page's commit, whose events all have the same time."""
    earliest = max(done.queued.previous, done.seq - _MAX_EVENTS_PER_PAGE)
    after, distance = done.seq, 64
    while after > earliest:
        after = max(done.seq - distance, earliest)
        batch, _ = await store.events(after - 1)
        if not batch or batch[0].at < done.at:
            break
        distance *= 4
    return after
