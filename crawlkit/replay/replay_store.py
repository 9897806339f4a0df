"""The store in which a replay crawls."""

import math
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager

import trio

from crawlkit.model import events
from crawlkit.model.leases import Lease, LeaseBatch, LeaseKind
from crawlkit.model.queued import QueuedRequest
from crawlkit.model.schema import Rows
from crawlkit.model.settings import Settings
from crawlkit.model.verdicts import Verdict
from crawlkit.replay.archive import Archive, PageVersion
from crawlkit.replay.scratch_tables import ScratchTable, ThrowawayStore, key_of
from crawlkit.replay.stored_web import StoredWeb
from crawlkit.rules.runs import is_drained
from crawlkit.rules.transaction import Transaction
from crawlkit.store.interfaces import Frontier, JobReader, T
from crawlkit.web.urls import Url

# Requests that the real crawl never ended come after all those that it did.
_LAST = 2**63


class ReplayStore(ThrowawayStore):
    """A job that keeps no log. Its items are tested for repeats later, against the real job's."""

    def __init__(
        self,
        *,
        rows: Rows,
        job: JobReader,
        archive: Archive,
        web: StoredWeb,
        unlinked: Iterator[Sequence[PageVersion]],
    ) -> None:
        """Whenever the frontier is empty, the next batch of `unlinked` goes to its callbacks."""
        super().__init__(rows, "replay")
        self._job = job
        self._archive = archive
        self._web = web
        self._unlinked = unlinked
        self._large_values = ScratchTable(rows, "replay values", events.ValueStored)
        self.frontier = self._queue = _ReplayFrontier(self.now, rows, archive)

    async def commit(
        self,
        rule: Callable[[Transaction], T],
        pages: Mapping[bytes, bytes] | None = None,
        leases: Sequence[Lease] = (),
    ) -> T:
        txn = self.txn
        txn.begin(self.now())
        result = rule(txn)
        self._web.committed(txn.emitted)
        if is_drained(txn.state) and not txn.state.finished:
            self._issue_unlinked(txn)
        if is_drained(txn.state) and not txn.state.concluded:
            # Stored pages would not heal at a second try, and only the real job is judged.
            txn.emit(events.RunJudged, Verdict(accepted=True))
            txn.emit(events.RunAccepted, txn.state.run, added=0, changed=0, removed=0)
        for event in txn.emitted:
            if isinstance(event, events.RequestIssued):
                self._queue.add(event.queued)
            elif isinstance(event, events.Requeued):
                self._queue.add(event.then)
            elif isinstance(event, events.ValueStored):
                self._large_values[event.seq] = event
        txn.touched.clear()
        txn.flush()
        self.head = txn.state.seq
        self.frontier.changed.fire()
        await trio.lowlevel.cancel_shielded_checkpoint()
        return result

    def _issue_unlinked(self, txn: Transaction) -> None:
        """Queue the next versions that no link has reached, each with its recorded request."""
        for batch in self._unlinked:
            for version in filter(self._archive.take_if_unused, batch):
                seq = txn.next_seq
                old = version.queued
                queued = QueuedRequest(
                    id=seq,
                    spec=self._archive.expand(old.spec),
                    fingerprint=old.fingerprint,
                    as_of=txn.state.run,
                    depth=old.depth,
                    previous=seq,
                    redirect_target=old.redirect_target
                    and self._archive.expand(old.redirect_target),
                    redirect_count=old.redirect_count,
                )
                self._web.assign(seq, version)
                txn.emit(events.RequestIssued, queued)
            if not is_drained(txn.state):
                return

    async def event(self, seq: int) -> events.Event | None:
        """Of its events, it keeps only the large values that its queued requests refer to."""
        return self._large_values.get(seq)

    async def page(self, key: bytes) -> bytes | None:
        """An errback reads the body of the real job's error page."""
        return await self._job.page(key)


class _ReplayFrontier(Frontier):
    """Hands out requests in the order in which they ended in the real crawl, with no pacing.

    So a link is found first by the page that found it then, with that page's meta and depth.
    """

    def __init__(self, now: Callable[[], float], rows: Rows, archive: Archive) -> None:
        super().__init__(now)
        self._archive = archive
        self._queue = ScratchTable(rows, "queue", QueuedRequest)  # By order and id.

    def add(self, queued: QueuedRequest) -> None:
        self._queue[key_of(self._archive.order_of(queued) or _LAST, queued.id)] = queued

    async def lease(self, limit: int, settings: Settings) -> LeaseBatch:
        leases: list[Lease] = []
        while len(leases) < limit and (queued := self._queue.pop_first()):
            kind = LeaseKind.ERRBACK if queued.ending else LeaseKind.PAGE
            leases.append(Lease(kind, queued, queued.url.host, queued.frontier_key))
        return LeaseBatch(leases, wake_at=math.inf, stalled=False)

    def release(self, lease: Lease, latency: float, *, failed: bool) -> None:
        """No host has a pace or a limit here."""

    @asynccontextmanager
    async def host_slot(self, url: Url, settings: Settings, *, nested: bool) -> AsyncIterator[None]:
        yield
