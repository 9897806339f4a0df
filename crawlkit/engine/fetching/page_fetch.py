"""Makes one attempt at a queued request, and tells a page from a redirect, a ban or an error."""

import attrs
from msgspec.structs import replace

from crawlkit.engine.fetching.answers import AnswerChecker, FetchServices
from crawlkit.engine.fetching.client import FetchResult, SendOptions
from crawlkit.engine.fetching.revalidation import Revalidator
from crawlkit.engine.fetching.side_requests import SideRequests
from crawlkit.engine.messages import FetchedPage
from crawlkit.model.leases import Lease
from crawlkit.model.queued import QueuedRequest
from crawlkit.model.request import NO_CALLBACK, Fingerprinter
from crawlkit.model.results import (
    Dropped,
    DropReason,
    LeaseResult,
    Missing,
    Outcome,
    PermanentFailure,
    Postponed,
    Redirected,
    TransientFailure,
)
from crawlkit.rules.fetching import scope
from crawlkit.rules.fetching.redirects import PERMANENT, location_text, next_hop, redirect_location
from crawlkit.rules.fetching.statuses import MISSING
from crawlkit.spider.response import Response
from crawlkit.web.urls import split_url

_SHOWN_URL_LENGTH = 200
_STILL_THERE = DropReason("it was only checked")
_LOGIN_CAME_BETWEEN = "a login came between"


@attrs.frozen
class PageFetcher:
    _services: FetchServices
    _answers: AnswerChecker
    _side_requests: SideRequests
    _revalidator: Revalidator | None  # Only an incremental job revalidates.
    _fingerprinter: Fingerprinter

    async def fetch_page(
        self, lease: Lease, sent: float, cookies: list[tuple[str, bytes]]
    ) -> FetchedPage | Outcome:
        """Cookie changes are added to `cookies` at once, to be kept even if a hook then raises."""
        queued = lease.queued
        if queued.spec.callback == NO_CALLBACK and not self._services.client.has_session(
            queued.spec.sid
        ):
            # Its session does all the work, so a plain fetch would mark it done with nothing saved.
            cause = f"its session {queued.spec.sid!r} is gone: put back the plugin that added it"
            return Outcome(lease, PermanentFailure(cause))

        login = self._services.login
        # A request that has waited goes back to the frontier, so that its host's pace is kept.
        if login.applies and (
            await login.wait() or login.has_failed or await self._logged_in_since_redirect(queued)
        ):
            return Outcome(lease, Postponed(_LOGIN_CAME_BETWEEN, restart=queued.temporary))

        fetched, unchanged = await self._send(queued)
        cookies += fetched.cookies
        spec = await self._services.large_values.expand(queued.spec)
        response = self._answers.response_for(spec, fetched, queued.id)
        if result := await self._result_unless_a_page(queued, fetched, response, sent):
            outcome = Outcome(lease, result, sent, response.status, cookies)
            if queued.spec.errback and isinstance(
                result, Missing | TransientFailure | PermanentFailure
            ):
                # The errback may run much later, and gets the last answer from the job.
                packed = await self._services.packer.pack(fetched, response.url, needs_body=True)
                return replace(outcome, error_page=packed.page, bodies=packed.bodies)
            return outcome
        if queued.is_check:
            return Outcome(lease, Dropped(_STILL_THERE), sent, response.status, cookies)
        if queued.redirect_target and response.status < 300:
            await self._answers.offer_as_probe(queued.redirect_target)
        packed = await self._services.packer.pack(fetched, response.url, queued.fingerprint)
        return FetchedPage(lease, response, packed, sent, cookies, fetched.reply.public, unchanged)

    async def _result_unless_a_page(
        self, queued: QueuedRequest, fetched: FetchResult, response: Response, sent: float
    ) -> LeaseResult | None:
        """Return what an answer leads to, or None if it is a page for the callback."""
        status, login = response.status, self._services.login
        is_handled = queued.spec.handles(status, self._services.settings.handle_statuses)
        if login.applies and await self._logged_in_since_redirect(queued):
            return Postponed(_LOGIN_CAME_BETWEEN, restart=True)
        location = redirect_location(status, fetched.reply.headers)
        if location is not None and not is_handled:
            return await self._redirect(queued, fetched, location, sent)
        rejection = fetched.reply.rejection
        if login.applies:
            # A download that was saved has no body here, so is_logged_out has nothing to judge.
            is_saved = queued.spec.callback == NO_CALLBACK and 200 <= status < 300 and not rejection
            began = queued.redirected_at or sent
            if caught := await login.check(response, began, is_known_good=is_saved):
                return caught
        if rejection:
            return PermanentFailure(rejection)
        if failure := await self._answers.failure_in(fetched, response):
            return failure
        if location := self._answers.refresh_location(fetched):
            return await self._redirect(queued, fetched, location, sent)
        if 200 <= status < 300 or is_handled:
            return None
        return Missing() if status in MISSING else PermanentFailure(f"HTTP {status}")

    async def _logged_in_since_redirect(self, queued: QueuedRequest) -> bool:
        """Whether there has been a login since the request was first redirected.

        It may have been on its way to the login form, which would now send it to the home page.
        """
        return queued.temporary and await self._services.login.has_changed_since(
            queued.redirected_at
        )

    async def _send(self, queued: QueuedRequest) -> tuple[FetchResult, bool]:
        """Make the exchange. Also returns whether a 304 was replaced by the stored page."""
        spec = await self._services.hooks.on_request(
            await self._services.large_values.expand(queued.current)
        )
        revalidator = self._revalidator
        cached = await revalidator.cached_response(queued) if revalidator else None
        options = SendOptions(
            public=queued.public,
            admit=self._side_requests.admit,
            extra_headers=cached.conditions() if cached else [],
            retry=queued.total_failures > 0,
        )
        fetched = await self._services.client.send(spec, options)
        if revalidator and cached and fetched.reply.status == 304:
            return replace(fetched, reply=revalidator.reply_from(cached, fetched.reply)), True
        return fetched, False

    async def _redirect(
        self, queued: QueuedRequest, fetched: FetchResult, location: bytes, sent: float
    ) -> Redirected | Dropped | Postponed:
        # The location is relative to the URL that was sent, which a plugin's step may have changed.
        # Its other changes are left out, since the steps will see the next hop too.
        source = replace(queued.current, url=fetched.spec.url)
        hop = next_hop(source, fetched.reply.status, location)
        if hop is None:
            detail = f"redirected to {location_text(location)[:_SHOWN_URL_LENGTH]}"
            return Dropped(DropReason(scope.UNFETCHABLE, detail))
        if reason := scope.check_url_scope(hop, split_url(hop.url), self._services.settings):
            is_temporary = queued.temporary or fetched.reply.status not in PERMANENT
            to, began = split_url(hop.url), queued.redirected_at or sent
            login = self._services.login
            if is_temporary and (again := await login.check_diversion(queued, to, began)):
                return again
            detail = f"redirected to {hop.url[:_SHOWN_URL_LENGTH]}: {reason.detail}"
            return Dropped(DropReason(reason.reason, detail))
        return Redirected(self._fingerprinter.mark(hop), fetched.reply.public)
