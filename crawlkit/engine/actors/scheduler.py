"""The scheduler: hands out leases while there is credit, until the run ends or pauses."""

import math
from collections.abc import Callable

import trio

from crawlkit.engine.crawl import Crawl
from crawlkit.model.leases import Lease, LeaseBatch, LeaseKind
from crawlkit.rules.runs import PauseReason, is_drained
from crawlkit.rules.tables import Tables


def _progress(tables: Tables) -> tuple[int, bool]:
    return tables.state.run, is_drained(tables.state)


class Scheduler:
    def __init__(self, crawl: Crawl, fetchers: trio.MemorySendChannel[Lease]) -> None:
        self._crawl = crawl
        self._fetchers = fetchers
        self._give_up_at = math.inf

    async def run(self, followers_caught_up: Callable[[], bool]) -> None:
        """Returns when no lease is out, and `crawl.pause` is set or there is nothing left to do."""
        crawl, store, traffic = self._crawl, self._crawl.store, self._crawl.traffic
        while True:
            fired = store.frontier.changed.fired
            wake_at = math.inf
            if not traffic.out:
                run, drained = await store.read(_progress)
                if run != crawl.job.run:
                    crawl.stop(PauseReason.REPLACED)
                # An actor that is behind, here or on another worker, may yet submit requests.
                if crawl.pause or (
                    drained and followers_caught_up() and await store.coordinator.vote_to_finish()
                ):
                    return
                if not drained and self._pages_left() <= 0:
                    crawl.stop(PauseReason.MAX_PAGES)
            if (room := self._room()) > 0:
                offer = await store.frontier.lease(room, crawl.settings)
                for lease in offer.leases:
                    self._hand_out(lease)
                self._watch_for_stall(offer)
                if self._room() > 0:
                    wake_at = min(offer.wake_at, self._give_up_at)
            if store.frontier.changed.fired == fired:
                await store.frontier.wait_for_change(wake_at)
            else:
                await trio.lowlevel.checkpoint()

    def _pages_left(self) -> int:
        limit, traffic = self._crawl.settings.max_pages, self._crawl.traffic
        return (
            self._crawl.settings.credits if limit is None else limit - traffic.ended - traffic.pages
        )

    def _room(self) -> int:
        settings, traffic = self._crawl.settings, self._crawl.traffic
        if self._crawl.pause:
            return 0
        fetchers = settings.concurrent_requests - traffic.fetching
        room = min(fetchers, settings.credits - traffic.out)
        return room if settings.max_pages is None else min(room, self._pages_left())

    def _hand_out(self, lease: Lease) -> None:
        traffic = self._crawl.traffic
        traffic.out += 1
        traffic.fetching += 1
        if lease.kind is LeaseKind.PAGE:
            traffic.pages += 1
            traffic.probing += lease.probing
            if not lease.probing:
                self._give_up_at = math.inf
        self._fetchers.send_nowait(lease)

    def _watch_for_stall(self, offer: LeaseBatch) -> None:
        crawl, traffic = self._crawl, self._crawl.traffic
        traffic.stalled = offer.stalled and traffic.pages == traffic.probing
        if not traffic.stalled:
            self._give_up_at = math.inf
            return
        now = crawl.store.now()
        self._give_up_at = min(self._give_up_at, now + crawl.settings.outage_wait)
        if now >= self._give_up_at:
            crawl.stop(PauseReason.OUTAGE)
