"""The store in which a replay crawls."""

import math
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager

import trio
from msgspec.structs import replace

from crawlkit.model import events, schema
from crawlkit.model.leases import Lease, LeaseBatch, LeaseKind
from crawlkit.model.queued import QueuedRequest
from crawlkit.model.schema import Rows
from crawlkit.model.settings import Settings
from crawlkit.replay.archive import Archive, Copy
from crawlkit.replay.findings import Findings
from crawlkit.replay.network import StoredPages
from crawlkit.replay.scratch_tables import ScratchTable, ThrowawayStore, key_of
from crawlkit.rules.runs import is_drained
from crawlkit.rules.transaction import Transaction
from crawlkit.store.interfaces import Frontier, T
from crawlkit.web.urls import Url

_LAST_TURN = 2**63


class ReplayStore(ThrowawayStore):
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
        super().__init__(rows, "stage", frozenset({schema.ITEMS.name, schema.CONTENT.name}))
        self._archive, self._network, self._findings = archive, network, findings
        self._leftovers = leftovers
        self.frontier = self._replay_frontier = _ReplayFrontier(self.now, self.txn, rows, archive)

    async def commit(
        self,
        rule: Callable[[Transaction], T],
        pages: Mapping[bytes, bytes] | None = None,
        leases: Sequence[Lease] = (),
    ) -> T:
        txn = self.txn
        txn.begin(self.now())
        result = rule(txn)
        if is_drained(txn.state) and not txn.state.finished:
            self._issue_a_leftover(txn)
        self._findings.note(txn.emitted)
        for event in txn.emitted:
            if isinstance(event, events.RequestIssued):
                self._replay_frontier.line_up(event.queued)
            elif isinstance(event, events.Requeued):
                self._replay_frontier.line_up(event.then)
        txn.touched.clear()
        txn.flush()
        self.head = txn.state.seq
        self.frontier.changed.fire()
        await trio.lowlevel.cancel_shielded_checkpoint()
        return result

    def _issue_a_leftover(self, txn: Transaction) -> None:
        if copy := next(filter(self._archive.take_if_unused, self._leftovers), None):
            seq, at = txn.stamp()
            old = copy.queued
            queued = QueuedRequest(seq, old.spec, old.fingerprint, 1, depth=old.depth, previous=seq)
            self._network.served[seq] = copy.seq
            txn.append(
                events.RequestIssued(
                    seq,
                    at,
                    replace(
                        queued,
                        redirect_target=old.redirect_target,
                        redirect_count=old.redirect_count,
                    ),
                )
            )


class _ReplayFrontier(Frontier):
    def __init__(
        self, now: Callable[[], float], txn: Transaction, rows: Rows, archive: Archive
    ) -> None:
        super().__init__(now)
        self._txn, self._archive = txn, archive
        self._queue = ScratchTable(rows, "queue", bytes)  # Slots, by turn and id.

    def line_up(self, queued: QueuedRequest) -> None:
        self._queue[key_of(self._archive.turn_of(queued) or _LAST_TURN, queued.id)] = (
            queued.frontier_key
        )

    async def lease(self, limit: int, settings: Settings) -> LeaseBatch:
        leases: list[Lease] = []
        while len(leases) < limit and (first := self._queue.first()):
            key, slot = first
            self._queue.discard(key)
            if queued := self._txn.get(schema.FRONTIER, slot):
                # Stored pages do not change, so a request that met trouble is not tried again.
                purpose = LeaseKind.ROBOTS_DISALLOWED if queued.tried_at else LeaseKind.PAGE
                leases.append(Lease(purpose, queued, queued.url.host, slot))
        return LeaseBatch(leases, math.inf, stalled=False)

    def release(self, lease: Lease, latency: float, *, failed: bool) -> None:
        """No host has a pace or a limit here."""

    @asynccontextmanager
    async def host_slot(self, url: Url, settings: Settings, *, nested: bool) -> AsyncIterator[None]:
        yield
