"""The fetcher: makes one lease's exchange. Pages go to a parser, and all else to the journal."""

from typing import Protocol

import attrs
import trio

from crawlkit.engine.actors.scheduler import Scheduler
from crawlkit.engine.backlog import Backlog
from crawlkit.engine.fetching.answers import FetchServices
from crawlkit.engine.fetching.side_requests import RequestSeries, SideRequests
from crawlkit.engine.messages import FetchedPage, put
from crawlkit.engine.user_code.caller import Caller, current_caller
from crawlkit.engine.user_code.errors import RaisedErrors
from crawlkit.model.errors import CrawlkitError, Drop, FetchError, SpiderError
from crawlkit.model.leases import Lease, LeaseKind
from crawlkit.model.results import (
    Dropped,
    DropReason,
    LeaseResult,
    Outcome,
    PermanentFailure,
    Postponed,
    TransientFailure,
)
from crawlkit.rules.fetching import scope


class PageSource(Protocol):
    """Where pages come from: the network in a crawl, and the job's stored answers in a replay."""

    async def fetch_page(
        self, lease: Lease, sent: float, cookies: list[tuple[str, bytes]]
    ) -> FetchedPage | Outcome:
        """Make one attempt at a request. Return its page, or else what came of the attempt."""


@attrs.frozen(kw_only=True)
class Fetcher:
    _services: FetchServices
    _pages: PageSource
    _side_requests: SideRequests
    _errors: RaisedErrors
    _scheduler: Scheduler
    _backlog: Backlog
    _parsers: trio.MemorySendChannel[FetchedPage | Lease]

    async def run(self, leases: trio.abc.ReceiveChannel[Lease]) -> None:
        async for lease in leases:
            await self._serve(lease)

    async def _serve(self, lease: Lease) -> None:
        """Handle one lease. It is a method of its own so that an idle fetcher holds no page."""
        if lease.kind is LeaseKind.ERRBACK:  # Nothing is to be sent.
            self._scheduler.fetch_ended()
            await put(self._parsers, lease)
            return
        message: FetchedPage | Outcome
        if lease.kind is LeaseKind.ROBOTS_DISALLOWED:
            message = Outcome(lease, await self._forbidden(lease))
        elif lease.kind is LeaseKind.CRAWLER_TRAP:
            message = Outcome(lease, Dropped(DropReason(scope.CRAWLER_TRAP, lease.detail)))
        elif lease.kind is LeaseKind.HOST_GAVE_UP:
            cause = f"its host has been down for days ({lease.detail})"
            message = Outcome(lease, PermanentFailure(cause))
        else:
            current_caller.set(Caller(lease.queued, lease.queued.public, holds_slot=True))
            sent = self._services.store.now()
            message = await self._attempt(lease, sent)
            failed = isinstance(message, Outcome) and isinstance(message.result, TransientFailure)
            self._services.store.frontier.release(
                lease, self._services.store.now() - sent, failed=failed
            )
        self._scheduler.fetch_ended()
        if isinstance(message, FetchedPage):
            self._backlog.add_body(message.packed.page.size)
            await put(self._parsers, message)
        else:
            await self._services.journal.send(message)

    async def _forbidden(self, lease: Lease) -> Dropped | Postponed:
        """What becomes of a request that robots.txt forbids. It may have reached a sign-on host."""
        queued, again = lease.queued, None
        if queued.temporary:
            current_caller.set(Caller(queued, queued.public))
            login = self._services.login
            again = await login.check_diversion(queued, queued.url, queued.redirected_at)
        return again or Dropped(DropReason(scope.ROBOTS, lease.detail))

    async def _attempt(self, lease: Lease, sent: float) -> FetchedPage | Outcome:
        """Send the lease's request, and make a result of whatever goes wrong."""
        queued = lease.queued
        cookies: list[tuple[str, bytes]] = []  # Kept whatever becomes of the request.
        result: LeaseResult
        try:
            if lease.kind is LeaseKind.PAGE:
                return await self._pages.fetch_page(lease, sent, cookies)
            series = RequestSeries(queued.public, leased=True, cookies=cookies)
            if lease.kind is LeaseKind.PROBE:
                result = await self._side_requests.probe(queued.spec, series)
            else:
                page = await self._services.large_values.expand(queued.current)
                result = await self._side_requests.read_robots(page, series)
            return Outcome(lease, result, sent, cookies=cookies)
        except FetchError as error:
            failure = self._services.client.failure_from(queued.current, error)
            return Outcome(lease, failure, sent, cookies=cookies)
        except Drop as drop:
            result = Dropped(DropReason(drop.reason, drop.detail))
        except Exception as error:
            if isinstance(error, CrawlkitError) and not isinstance(error, SpiderError):
                raise  # Such as a browser that is not installed: no request will fare better.
            result = self._errors.record(queued.id, error)
        if lease.kind is LeaseKind.PROBE:
            result = TransientFailure("the probe could not be sent")
        return Outcome(lease, result, cookies=cookies)
