"""The store in which a replay crawls."""

import math
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager

import trio
from msgspec.structs import replace

from crawlkit.core import events, tables
from crawlkit.core.leases import Lease, Offer, Purpose
from crawlkit.core.ledger import Ledger
from crawlkit.core.runs import is_drained
from crawlkit.core.settings import Settings
from crawlkit.core.tables import Rows
from crawlkit.core.tasks import Task
from crawlkit.core.urls import Url
from crawlkit.job.store import T
from crawlkit.replay.archive import Archive, Copy
from crawlkit.replay.findings import Findings
from crawlkit.replay.network import StoredPages
from crawlkit.replay.shelves import Shelf, ThrowawayStore, key_of

_LAST_TURN = 2**63


class Stage(ThrowawayStore):
    """It has no hosts to spare, and hands out requests in the order in which they first ended.

    So a link is found first by the page that found it then, with that page's meta and depth.
    Repeated items are let through, to be judged against the job's own afterwards.
    """

    def __init__(
        self,
        rows: Rows,
        archive: Archive,
        network: StoredPages,
        findings: Findings,
        leftovers: Iterator[Copy],
    ) -> None:
        """Whenever the frontier is empty, the next unused of `leftovers` goes to its callback."""
        super().__init__(rows, "stage", frozenset({tables.ITEMS.name, tables.CONTENT.name}))
        self._archive, self._network, self._findings = archive, network, findings
        self._leftovers = leftovers
        self._queue = Shelf(rows, "queue", bytes)  # Slots, by turn and id.

    async def commit(
        self,
        rule: Callable[[Ledger], T],
        pages: Mapping[bytes, bytes] | None = None,
        leases: Sequence[Lease] = (),
    ) -> T:
        ledger = self.ledger
        ledger.begin(self.now())
        result = rule(ledger)
        if is_drained(ledger.state) and not ledger.state.finished:
            self._issue_a_leftover(ledger)
        self._findings.note(ledger.emitted)
        for event in ledger.emitted:
            if isinstance(event, events.RequestIssued):
                self._line_up(event.task)
            elif isinstance(event, events.Requeued):
                self._line_up(event.then)
        ledger.touched.clear()
        ledger.flush()
        self.head = ledger.state.seq
        self.changed.fire()
        await trio.lowlevel.cancel_shielded_checkpoint()
        return result

    def _issue_a_leftover(self, ledger: Ledger) -> None:
        if copy := next(filter(self._archive.take_if_unused, self._leftovers), None):
            seq, at = ledger.stamp()
            old = copy.task
            task = Task(seq, old.ask, old.fingerprint, 1, depth=old.depth, previous=seq)
            self._network.served[seq] = copy.seq
            ledger.emit(events.RequestIssued(seq, at, replace(task, hop=old.hop, hops=old.hops)))

    def _line_up(self, task: Task) -> None:
        self._queue[key_of(self._archive.turn_of(task) or _LAST_TURN, task.id)] = task.slot

    async def lease(self, limit: int, settings: Settings) -> Offer:
        leases: list[Lease] = []
        while len(leases) < limit and (first := self._queue.first()):
            key, slot = first
            self._queue.discard(key)
            if task := self.ledger.get(tables.FRONTIER, slot):
                # Stored pages do not change, so a request that met trouble is not tried again.
                purpose = Purpose.FORBIDDEN if task.tried_at else Purpose.PAGE
                leases.append(Lease(purpose, task, task.url.host, slot))
        return Offer(leases, math.inf, stalled=False)

    def release(self, lease: Lease, latency: float, *, troubled: bool) -> None:
        """No host has a pace or a limit here."""

    @asynccontextmanager
    async def turn(self, url: Url, settings: Settings, *, nested: bool) -> AsyncIterator[None]:
        yield
