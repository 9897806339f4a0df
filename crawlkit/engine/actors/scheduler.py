"""The scheduler: hands out leases while there is room, until the run is drained or pauses.

Leases are credits. Each gives exactly one outcome, and comes back when that has been committed.
"""

import math
from collections.abc import Callable, Sequence

import attrs
import trio

from crawlkit.engine.backlog import Backlog
from crawlkit.engine.conclusion import conclude
from crawlkit.engine.control import Limits, RunControl
from crawlkit.model.leases import Lease, LeaseBatch, LeaseKind
from crawlkit.model.results import Missing, Outcome, Parsed, PermanentFailure
from crawlkit.model.settings import Settings
from crawlkit.rules.runs import PauseReason, is_drained
from crawlkit.rules.tables import Tables
from crawlkit.store.interfaces import JobWriter


@attrs.define(kw_only=True)
class Scheduler:
    _store: JobWriter
    _settings: Settings
    _run: int
    _control: RunControl
    _limits: Limits
    _backlog: Backlog
    _fetchers: trio.MemorySendChannel[Lease]
    _leases_out: int = 0
    _fetching: int = 0  # Leases that a fetcher has not finished with.
    _pages_out: int = 0  # Leases for pages, as against robots.txt and probes.
    _probing_pages_out: int = 0  # Those of them that went to a host that is down.
    _pause_at: float = math.inf
    # All that is left is waiting for hosts that are down, or have told us to wait.
    stalled: bool = False

    async def run(self, consumers_caught_up: Callable[[], bool]) -> None:
        """Return when no lease is out, and the crawl has been paused or has nothing left to do."""
        frontier = self._store.frontier
        while True:
            changes = frontier.changed.fired
            if not self._leases_out and await self._is_over(consumers_caught_up):
                return
            wake_at = await self._hand_out_leases()
            if frontier.changed.fired == changes:
                await frontier.wait_for_change(wake_at)
            else:
                await trio.lowlevel.checkpoint()

    def fetch_ended(self) -> None:
        """Note that a fetcher is free again."""
        self._fetching -= 1

    def committed(self, outcomes: Sequence[Outcome], items: int) -> None:
        """Take back the credits of leases whose outcomes are durable, with that many items."""
        pages = 0
        for outcome in outcomes:
            self._leases_out -= 1
            self._backlog.remove_results(outcome)
            if outcome.lease.kind is not LeaseKind.PAGE:
                continue
            self._pages_out -= 1
            if outcome.lease.probing:
                self._probing_pages_out -= 1
            if isinstance(outcome.result, Parsed | Missing | PermanentFailure):
                pages += 1
        self._limits.count(pages=pages, items=items)
        self._store.frontier.changed.fire()

    async def _is_over(self, consumers_caught_up: Callable[[], bool]) -> bool:
        """Decide, while no lease is out, whether this process has no more to fetch."""
        run, drained, concluded = await self._store.read(_progress)
        if run != self._run:
            self._control.stop(PauseReason.REPLACED)
        if self._control.pause:
            return True
        if not drained:
            if limit := self._limits.reached():
                self._control.stop(limit)
            return False
        # A plugin's actor that is behind, here or on another worker, may yet submit requests.
        if not consumers_caught_up():
            return False
        if concluded:
            return await self._store.coordinator.vote_to_finish()
        await conclude(self._store, self._settings, self._run)
        # Look again: there may now be second tries to fetch, or items for the actors to read.
        self._store.frontier.changed.fire()
        return False

    async def _hand_out_leases(self) -> float:
        """Give the fetchers what may be sent now. Returns when to look again if nothing changes."""
        room = self._room()
        if room <= 0:
            return math.inf
        batch = await self._store.frontier.lease(room, self._settings)
        for lease in batch.leases:
            self._hand_out(lease)
        self._watch_for_stall(batch)
        if self._room() <= 0:
            return math.inf
        return min(batch.wake_at, self._pause_at, self._limits.deadline)

    def _room(self) -> int:
        """Return how many more leases may be out."""
        if self._control.pause or self._limits.reached() or not self._backlog.has_room_for_pages:
            return 0
        settings = self._settings
        idle_fetchers = settings.concurrent_requests - self._fetching
        pages_left = self._limits.pages_left() - self._pages_out
        return int(min(idle_fetchers, settings.credits - self._leases_out, pages_left))

    def _hand_out(self, lease: Lease) -> None:
        self._leases_out += 1
        self._fetching += 1
        if lease.kind is LeaseKind.PAGE:
            self._pages_out += 1
            if lease.probing:
                self._probing_pages_out += 1
            else:
                self._pause_at = math.inf
        self._fetchers.send_nowait(lease)

    def _watch_for_stall(self, batch: LeaseBatch) -> None:
        """Pause the run once nothing but probes has been sent for `outage_wait`."""
        self.stalled = batch.stalled and self._pages_out == self._probing_pages_out
        if not self.stalled:
            self._pause_at = math.inf
            return
        now = self._store.now()
        self._pause_at = min(self._pause_at, now + self._settings.outage_wait)
        if now >= self._pause_at:
            self._control.stop(PauseReason.OUTAGE)


def _progress(tables: Tables) -> tuple[int, bool, bool]:
    return tables.state.run, is_drained(tables.state), tables.state.concluded
