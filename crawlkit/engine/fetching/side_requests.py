"""Sends requests that are not in the frontier: robots.txt, probes, and `self.fetch`'s attempts.

The frontier queues each hop of a redirect. These follow theirs on the spot, and each hop waits for
its host's pace and limit.
"""

import enum
import math
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress

import attrs
import trio
from msgspec.structs import replace

from crawlkit.engine.fetching.answers import AnswerChecker, FetchServices
from crawlkit.engine.fetching.client import FetchResult, SendOptions
from crawlkit.engine.user_code.caller import calling_as, current_caller
from crawlkit.frontier.pacing import fresh_rules
from crawlkit.model.errors import Drop, FetchError, FetchFailed, HostDown
from crawlkit.model.events import RobotsRead
from crawlkit.model.request import RequestSpec
from crawlkit.model.results import (
    PermanentFailure,
    Postponed,
    ProbeSucceeded,
    RobotsText,
    RobotsUnavailable,
    TransientFailure,
)
from crawlkit.rules.fetching import scope
from crawlkit.rules.fetching.redirects import MAX_HOPS, next_hop, redirect_location
from crawlkit.rules.fetching.statuses import BANS, failure_from_status
from crawlkit.web.robots import decode_robots, rules_for
from crawlkit.web.urls import Url, split_url

# How soon a request that waits for a slot notices that its host has asked for a long pause.
_RECHECK_SECONDS = 30.0


class TooManyRedirects(FetchError):
    """A request was redirected more than MAX_HOPS times."""


class _Kind(enum.Enum):
    PAGE = enum.auto()  # For `self.fetch`. Only these obey scope, robots.txt and refreshes.
    PROBE = enum.auto()
    ROBOTS = enum.auto()


@attrs.define
class RequestSeries:
    """The state that a series of side requests shares."""

    public: bool  # They descend from a public page, so they may not reach a private address.
    leased: bool = False  # A lease has taken a host slot for the next exchange already.
    retrying: bool = False
    # The hop that a request other than a GET has reached. A retry goes on from there, as in the
    # frontier, because the first hop may have had an effect.
    resume_at: RequestSpec | None = None
    cookies: list[tuple[str, bytes]] = attrs.Factory(list)  # Changes, for the caller to commit.
    requests: int = 0  # How many were sent, robots.txt aside.


@attrs.frozen
class SideRequests:
    _services: FetchServices
    _answers: AnswerChecker

    async def fetch_page(self, spec: RequestSpec, series: RequestSeries) -> FetchResult:
        """Make one attempt. Raises Drop if scope or robots.txt forbid any of its hops."""
        start = series.resume_at or spec
        return await self._follow(start, series, _Kind.PAGE, resumable=spec.method != "GET")

    async def probe(
        self, spec: RequestSpec, series: RequestSeries
    ) -> TransientFailure | ProbeSucceeded | Postponed:
        """Repeat a GET that once worked, to learn whether its host is up."""
        login, began = self._services.login, self._services.store.now()
        result = await self._follow(spec, series, _Kind.PROBE)
        response = self._answers.response_for(spec, result)
        if login.applies and (logged_out := await login.check(response, began)):
            if isinstance(logged_out, PermanentFailure):
                return ProbeSucceeded()  # The host is up, though this page has been closed to us.
            if logged_out.park:
                # New logins have not helped even a page that once worked, so the login is bad.
                login.give_up()
            return logged_out
        return await self._answers.failure_in(result, response) or ProbeSucceeded()

    async def read_robots(
        self, page: RequestSpec, series: RequestSeries
    ) -> RobotsText | RobotsUnavailable:
        """Fetch the robots.txt of a page's origin, through the page's session and proxy."""
        try:
            result = await self._follow(_robots_request(page), series, _Kind.ROBOTS)
        except TooManyRedirects:
            return RobotsText("")  # RFC 9309 lets a crawler treat this as no robots.txt.
        reply = result.reply
        failure = failure_from_status(reply.status, reply.headers, self._services.store.now())
        if failure and reply.status in BANS:
            failure = self._services.client.note_ban(result, failure)
        if failure and failure.retryable:
            return RobotsUnavailable(f"HTTP {reply.status} for robots.txt", failure.retry_after)
        return RobotsText(decode_robots(reply.body) if 200 <= reply.status < 300 else "")

    async def admit(self, spec: RequestSpec, public: bool) -> None:
        """Let a session go on to a page by itself, as a browser does when a script tells it to."""
        caller = current_caller.get()
        series = RequestSeries(public or caller.public)
        # The session asks from inside an exchange, which holds a slot already.
        with calling_as(replace(caller, holds_slot=True)):
            await self._check_scope_and_robots(spec, series)
            async with self._host_slot(spec, series):
                pass  # This only waits for the host's pace. The session sends the request.

    async def _follow(
        self, spec: RequestSpec, series: RequestSeries, kind: _Kind, *, resumable: bool = False
    ) -> FetchResult:
        """Send a request and follow its redirects, and return the last exchange.

        If it is `resumable`, each hop is noted in `series.resume_at`, for a retry to start from.
        """
        page, robots = kind is _Kind.PAGE, kind is _Kind.ROBOTS
        public = series.public
        for _ in range(MAX_HOPS + 1):
            if page:
                await self._check_scope_and_robots(spec, series)
            sent = await self._after_plugin_steps(spec, robots=robots)
            async with self._host_slot(sent, series):
                if not robots:
                    series.requests += 1
                options = SendOptions(
                    public=public,
                    admit=self.admit,
                    robots=robots,
                    probe=kind is _Kind.PROBE,
                    retry=series.retrying,
                )
                result = await self._services.client.send(sent, options)
            series.cookies += result.cookies
            reply = result.reply
            is_handled = page and spec.handles(
                reply.status, self._services.settings.handle_statuses
            )
            location = None if is_handled else redirect_location(reply.status, reply.headers)
            if location is None and page:
                location = await self._refresh_location(spec, result)
            if location is None:
                return result
            hop = next_hop(replace(spec, url=sent.url), reply.status, location)
            if hop is None:
                return result
            spec, public = hop, public or reply.public
            if resumable:
                series.resume_at, series.public = hop, public
        raise TooManyRedirects(f"more than {MAX_HOPS} redirects", retryable=False)

    async def _refresh_location(self, spec: RequestSpec, result: FetchResult) -> bytes | None:
        location = self._answers.refresh_location(result)
        # A challenge page often refreshes, and must be reported as the block that it is.
        if location and await self._services.hooks.is_blocked(
            self._answers.response_for(spec, result)
        ):
            return None
        return location

    async def _after_plugin_steps(self, spec: RequestSpec, *, robots: bool) -> RequestSpec:
        if not robots:
            return await self._services.hooks.on_request(spec)
        # A plugin that drops all but some pages does not mean to lift robots.txt.
        with suppress(Drop):
            return await self._services.hooks.on_request(spec)
        return spec

    async def _check_scope_and_robots(self, spec: RequestSpec, series: RequestSeries) -> None:
        """Raise Drop unless the request may be sent. It fetches robots.txt if the job has none."""
        settings, url = self._services.settings, split_url(spec.url)
        if reason := scope.check_url_scope(spec, url, settings, start=True):
            raise Drop(*reason)
        if not settings.robots_txt_obey:
            return
        now = self._services.store.now()
        rules = await self._services.store.read(
            lambda tables: fresh_rules(tables, url, settings, now)
        )
        if rules is None:
            robots = await self.read_robots(spec, series)
            if isinstance(robots, RobotsUnavailable):
                raise FetchError(robots.cause)
            text = robots.text
            await self._services.journal.commit(lambda txn: txn.emit(RobotsRead, url.origin, text))
            rules = rules_for(text, settings.user_agent)
        if rule := rules.forbids(url.target):
            raise Drop(scope.ROBOTS, f"{rule} (robots_txt_obey = False turns this off)")

    @asynccontextmanager
    async def _host_slot(self, spec: RequestSpec, series: RequestSeries) -> AsyncIterator[None]:
        """Hold one of the host's slots for the time of an exchange."""
        if series.leased:
            series.leased = False
            yield
            return
        url, caller = split_url(spec.url), current_caller.get()
        while True:
            await self._refuse_a_long_pause(url)
            with trio.move_on_after(_RECHECK_SECONDS) as wait:
                async with AsyncExitStack() as held:
                    slot = self._services.store.frontier.host_slot(
                        url, self._services.settings, nested=caller.holds_slot
                    )
                    with caller.waiting():
                        await held.enter_async_context(slot)
                    wait.deadline = math.inf  # It limits the wait, not the exchange.
                    if not wait.cancel_called:
                        yield
                        return

    async def _refuse_a_long_pause(self, url: Url) -> None:
        """Raise if the host's Retry-After reaches beyond `outage_wait`."""
        until = await self._services.store.read(
            lambda tables: tables.host(url.host).health.paused_until
        )
        if until <= self._services.store.now() + self._services.settings.outage_wait:
            return
        cause = f"{url.host} has asked us to wait for longer than outage_wait"
        if current_caller.get().can_wait_in_queue_of(url.host):
            raise FetchFailed(cause)
        raise HostDown(cause)


def _robots_request(page: RequestSpec) -> RequestSpec:
    url = split_url(page.url)
    userinfo = f"{url.userinfo}@" if url.userinfo else ""
    address = f"{url.scheme}://{userinfo}{url.host}/robots.txt"
    return RequestSpec(
        address,
        callback=page.callback,
        meta=page.meta,
        large_meta=page.large_meta,
        proxy=page.proxy,
        sid=page.sid,
    )
