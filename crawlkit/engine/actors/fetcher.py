"""The fetcher: makes one lease's exchange. Pages go to a parser, and all else to the journal."""

import attrs
import trio
from msgspec.structs import replace

from crawlkit.engine.actors.scheduler import Scheduler
from crawlkit.engine.answers import AnswerChecker
from crawlkit.engine.backlog import Backlog
from crawlkit.engine.caller import Caller, current_caller
from crawlkit.engine.client import Client, FetchResult
from crawlkit.engine.commit_queue import CommitQueue
from crawlkit.engine.hooks import Hooks
from crawlkit.engine.messages import FetchedPage, put
from crawlkit.engine.raised_errors import RaisedErrors
from crawlkit.engine.revalidation import Revalidator
from crawlkit.engine.side_requests import RequestSeries, SideRequests
from crawlkit.model.errors import CrawlkitError, Drop, FetchError, SpiderError
from crawlkit.model.leases import Lease, LeaseKind
from crawlkit.model.queued import QueuedRequest
from crawlkit.model.request import NO_CALLBACK
from crawlkit.model.results import (
    Dropped,
    DropReason,
    LeaseResult,
    Missing,
    Outcome,
    PermanentFailure,
    Redirected,
    TransientFailure,
)
from crawlkit.model.settings import Settings
from crawlkit.rules import scope
from crawlkit.rules.redirects import location_text, next_hop, redirect_location
from crawlkit.rules.statuses import MISSING
from crawlkit.store.interfaces import JobWriter
from crawlkit.web.urls import split_url

_SHOWN_URL_LENGTH = 200
_Cookies = list[tuple[str, bytes]]


@attrs.frozen(kw_only=True)
class Fetcher:
    _store: JobWriter
    _settings: Settings
    _client: Client
    _hooks: Hooks
    _answers: AnswerChecker
    _side_requests: SideRequests
    _revalidator: Revalidator | None  # Only an incremental job revalidates.
    _errors: RaisedErrors
    _scheduler: Scheduler
    _backlog: Backlog
    _parsers: trio.MemorySendChannel[FetchedPage]
    _journal: CommitQueue

    async def run(self, leases: trio.MemoryReceiveChannel[Lease]) -> None:
        async for lease in leases:
            await self._serve(lease)

    async def _serve(self, lease: Lease) -> None:
        """Handle one lease. It is a method of its own so that an idle fetcher holds no page."""
        message: FetchedPage | Outcome
        if lease.kind is LeaseKind.ROBOTS_DISALLOWED:
            message = Outcome(lease, Dropped(DropReason(scope.ROBOTS, lease.detail)))
        elif lease.kind is LeaseKind.HOST_GAVE_UP:
            cause = f"its host has been down for days ({lease.detail})"
            message = Outcome(lease, PermanentFailure(cause))
        else:
            current_caller.set(Caller(lease.queued, lease.queued.public, holds_slot=True))
            sent = self._store.now()
            message = await self._attempt(lease, sent)
            failed = isinstance(message, Outcome) and isinstance(message.result, TransientFailure)
            self._store.frontier.release(lease, self._store.now() - sent, failed=failed)
        self._scheduler.fetch_ended()
        if isinstance(message, FetchedPage):
            self._backlog.add_body(len(message.response.body))
            await put(self._parsers, message)
        else:
            await self._journal.send(message)

    async def _attempt(self, lease: Lease, sent: float) -> FetchedPage | Outcome:
        """Send the lease's request, and make a result of whatever goes wrong."""
        queued = lease.queued
        cookies: _Cookies = []  # Kept whatever becomes of the request.
        result: LeaseResult
        try:
            if lease.kind is LeaseKind.PAGE:
                return await self._fetch_page(lease, sent, cookies)
            series = RequestSeries(queued.public, leased=True, cookies=cookies)
            if lease.kind is LeaseKind.PROBE:
                result = await self._side_requests.probe(queued.spec, series)
            else:
                result = await self._side_requests.read_robots(queued.current, series)
            return Outcome(lease, result, sent, cookies=cookies)
        except FetchError as error:
            failure = self._client.failure_from(queued.current, error)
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

    async def _fetch_page(
        self, lease: Lease, sent: float, cookies: _Cookies
    ) -> FetchedPage | Outcome:
        queued = lease.queued
        if queued.spec.callback == NO_CALLBACK and not self._client.has_session(queued.spec.sid):
            # Its session does all the work, so a plain fetch would mark it done with nothing saved.
            cause = f"its session {queued.spec.sid!r} is gone: put back the plugin that added it"
            return Outcome(lease, PermanentFailure(cause))

        fetched, unchanged = await self._send(queued)
        cookies += fetched.cookies
        reply, handled = fetched.reply, self._settings.handle_statuses
        response = self._answers.response_for(queued.spec, fetched, queued.id)
        location = redirect_location(reply.status, reply.headers, handled)
        result: LeaseResult
        if location is not None:
            result = self._redirect(queued, fetched, location)
        elif failure := await self._answers.failure_in(fetched, response):
            result = failure
        elif 200 <= reply.status < 300 or reply.status in handled:
            if queued.redirect_target and reply.status < 300:
                await self._answers.offer_as_probe(queued.redirect_target)
            return FetchedPage(lease, response, sent, cookies, reply.public, unchanged)
        elif reply.status in MISSING:
            result = Missing()
        else:
            result = PermanentFailure(f"HTTP {reply.status}")
        return Outcome(lease, result, sent, reply.status, cookies)

    async def _send(self, queued: QueuedRequest) -> tuple[FetchResult, bool]:
        """Make the exchange. Also returns whether a 304 was replaced by the stored page."""
        spec = await self._hooks.on_request(queued.current)
        revalidator = self._revalidator
        cached = await revalidator.cached_response(queued.current) if revalidator else None
        fetched = await self._client.send(
            spec,
            public=queued.public,
            admit=self._side_requests.admit,
            extra_headers=cached.conditions() if cached else None,
            retry=queued.total_failures > 0,
        )
        if revalidator and cached and fetched.reply.status == 304:
            return attrs.evolve(fetched, reply=revalidator.reply_from(cached, fetched.reply)), True
        return fetched, False

    def _redirect(
        self, queued: QueuedRequest, fetched: FetchResult, location: bytes
    ) -> Redirected | Dropped:
        # The location is relative to the URL that was sent, which a plugin's step may have changed.
        # Its other changes are left out, since the steps will see the next hop too.
        source = replace(queued.current, url=fetched.spec.url)
        hop = next_hop(source, fetched.reply.status, location)
        if hop is None:
            detail = f"redirected to {location_text(location)[:_SHOWN_URL_LENGTH]}"
            return Dropped(DropReason(scope.UNFETCHABLE, detail))
        if reason := scope.check_url_scope(split_url(hop.url), self._settings):
            detail = f"redirected to {hop.url[:_SHOWN_URL_LENGTH]}: {reason.detail}"
            return Dropped(DropReason(reason.reason, detail))
        return Redirected(hop, fetched.reply.public)
