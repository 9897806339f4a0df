"""What today's code made of each copy, gathered from the events of the replay's own crawl."""

import enum
from collections.abc import Iterable

import attrs

from crawlkit.model import events
from crawlkit.model.queued import QueuedRequest
from crawlkit.model.request import RequestSpec
from crawlkit.model.results import CandidateRequest, PreparedItem
from crawlkit.model.schema import Rows
from crawlkit.replay.network import NEVER_FETCHED, NOT_STORED, StoredPages
from crawlkit.replay.scratch_tables import ScratchTable, key_of
from crawlkit.rules import scope

MOST_EXAMPLES = 5


class Result(enum.IntEnum):
    """A copy that went to several callbacks has the worst of their results."""

    DONE = 1
    LACKING = 2  # Its callback could not fetch something.
    RAISED = 3


@attrs.define
class Examples:
    """How many URLs met some fate, and the first few with their causes."""

    count: int = 0
    first: list[tuple[str, str]] = attrs.Factory(list)

    def add(self, url: str, cause: str = "") -> None:
        self.count += 1
        if len(self.first) < MOST_EXAMPLES:
            self.first.append((url, cause))


class Findings:
    def __init__(self, rows: Rows, network: StoredPages, *, lists_links: bool) -> None:
        self._network = network
        self.results = ScratchTable(rows, "results", Result)  # By copy.
        self.items = ScratchTable(rows, "new items", PreparedItem)  # By copy and turn.
        self.new_links = ScratchTable(rows, "new links", tuple[RequestSpec, bytes])  # Likewise.
        self.walkers = ScratchTable(rows, "walkers", bool)  # The copies that began an IdWalk.
        self.not_stored = Examples()
        self.raised = Examples()
        # For one page alone: each request that it yields, and why that was dropped, if it was.
        self.links: list[tuple[str, str, str]] | None = [] if lists_links else None
        self.dropped_items: list[str] = []

    def links_of(self, copy: int) -> list[CandidateRequest]:
        return [CandidateRequest(*pair) for pair in self.new_links.values(copy)]

    def note(self, committed: Iterable[events.Event]) -> None:
        served = self._network.served
        for event in committed:
            match event:
                case events.ItemEmitted():
                    item = PreparedItem(event.data, event.key, event.digest, event.content)
                    self.items[key_of(served[event.request], event.seq)] = item
                case events.PageDone() | events.RequestFailed() | events.RequestDropped():
                    self._ended(event)
                case events.WalkMoved() if copy := served.get(event.walk.template.parent):
                    self.walkers[copy] = True
            if self.links is not None:
                self._list(event, self.links)

    def _list(self, event: events.Event, links: list[tuple[str, str, str]]) -> None:
        match event:
            case events.RequestIssued(queued=queued) if queued.parent:
                links.append((queued.spec.url, queued.spec.callback, ""))
            case events.LinkDropped():
                links.append((event.url, "", event.reason))
            case events.ItemDropped():
                self.dropped_items.append(event.reason)

    def _ended(self, event: events.PageDone | events.RequestFailed | events.RequestDropped) -> None:
        queued, network = event.queued, self._network
        copy, lacking = network.served.get(queued.id), network.lacking.get(queued.id)
        result = Result.DONE
        if lacking:
            self.not_stored.add(lacking, f"self.fetch asked for it, at {queued.spec.url}")
            result = Result.LACKING
        elif isinstance(event, events.RequestDropped):
            if event.reason == NOT_STORED:
                self._not_stored(queued, event.detail)
            if event.reason in (NOT_STORED, scope.DUPLICATE, scope.WALK_MISS):
                return
        elif isinstance(event, events.RequestFailed):
            if copy is None and (event.status or NOT_STORED in event.cause):
                self.not_stored.add(queued.spec.url, event.cause.rpartition(f"{NOT_STORED}: ")[2])
                return
            self.raised.add(queued.spec.url, event.cause)
            result = Result.RAISED
        if copy:
            self.results[copy] = max(result, self.results.get(copy) or result)

    def _not_stored(self, queued: QueuedRequest, cause: str) -> None:
        if self.links is None:
            self.not_stored.add(queued.spec.url, cause)
        parent = self._network.served.get(queued.parent)
        if parent and cause == NEVER_FETCHED:
            self.new_links[key_of(parent, queued.id)] = queued.spec, queued.fingerprint
