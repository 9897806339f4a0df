"""`self.fetch`: a request that is retried where it was made, by the frontier's own fetch policy."""

from functools import partial
from typing import NamedTuple

import attrs
import trio
from structlog.typing import FilteringBoundLogger

from crawlkit.engine.control import RunControl
from crawlkit.engine.fetching.answers import AnswerChecker, FetchServices
from crawlkit.engine.fetching.client import FetchResult
from crawlkit.engine.fetching.side_requests import RequestSeries, SideRequests
from crawlkit.engine.messages import PackedPage
from crawlkit.engine.user_code.caller import current_caller
from crawlkit.model.errors import Drop, FetchError, FetchFailed, HostDown
from crawlkit.model.events import PageFetched
from crawlkit.model.request import RequestSpec, fingerprint
from crawlkit.model.results import PermanentFailure, TransientFailure
from crawlkit.model.settings import Settings
from crawlkit.rules.fetching import fetch_policy
from crawlkit.rules.fetching.fetch_policy import (
    MAX_RETRY_DELAY,
    Action,
    Attempts,
    Decision,
    HostStatus,
)
from crawlkit.rules.fetching.retries import pause_host
from crawlkit.rules.pages.outcomes import keep_cookies
from crawlkit.rules.transaction import Transaction
from crawlkit.spider.response import Response
from crawlkit.web.urls import split_url


class _Answer(NamedTuple):
    result: FetchResult
    response: Response


@attrs.frozen
class _FailedAttempt:
    failure: TransientFailure
    status: int = 0


@attrs.define
class _Outage:
    since: float
    last_failed_at: float

    def is_stale(self, now: float, settings: Settings) -> bool:
        """Whether nothing has failed for so long that the outage may have ended unobserved."""
        return now - self.last_failed_at > settings.outage_wait + MAX_RETRY_DELAY


@attrs.frozen
class DirectFetcher:
    _services: FetchServices
    _answers: AnswerChecker
    _side_requests: SideRequests
    _control: RunControl
    _log: FilteringBoundLogger
    # The hosts that are down, so that all callbacks together wait for each of them only once.
    _outages: dict[str, _Outage] = attrs.field(factory=dict, init=False)

    async def fetch(self, spec: RequestSpec) -> Response:
        """Return the response to a request, once it has been committed.

        A status such as 404 or 401 is a response too. Raises FetchError if the request is dropped,
        or if errors or a ban outlast its retries.
        """
        series = RequestSeries(current_caller.get().public)
        try:
            result, response = await self._fetch_with_retries(spec, series)
        except Exception:
            if series.cookies:
                await self._services.journal.commit(partial(keep_cookies, cookies=series.cookies))
            raise
        packed = await self._services.packer.pack(result, response.url, fingerprint(spec))
        await self._record(spec, packed, series)
        try:
            return await self._services.hooks.on_response(response)
        except Drop as drop:
            raise FetchError(f"{spec.url} was dropped: {drop}", retryable=False) from None

    async def _fetch_with_retries(self, spec: RequestSpec, series: RequestSeries) -> _Answer:
        host, began = split_url(spec.url).host, self._services.store.now()
        attempts, failed_probes = Attempts(), 0
        while True:
            answer = await self._attempt(spec, series)
            if isinstance(answer, _Answer):
                self._outages.pop(host, None)
                return answer
            failure = answer.failure
            cause = f"{failure.cause} for {spec.url}"
            # No health is kept here, so the host counts as up until `_is_down` has probed it.
            decision = fetch_policy.after_failure(
                attempts,
                failure,
                HostStatus.UP,
                self._services.settings,
                jitter_seed=hash(spec.url),
            )
            if decision.action is Action.CHECK_HOST:
                if not self._may_wait_for(host, failure):
                    raise FetchFailed(cause, status=answer.status)
                failed_at = self._services.store.now()
                if failure.network_down or await self._is_down(host, series):
                    self._raise_if_waited_enough(host, began, HostDown(cause, status=answer.status))
                    failed_probes += 1
                    excused = fetch_policy.after_host_is_down(attempts)
                    delay = fetch_policy.probe_delay(self._services.settings, failed_probes)
                    decision = Decision(Action.RETRY, excused, delay)
                else:
                    decision = fetch_policy.after_host_is_up(
                        decision.attempts,
                        seconds_since_failure=self._services.store.now() - failed_at,
                        may_predate_recovery=self._outages.pop(host, None) is not None,
                    )
            if decision.action is Action.FAIL:
                raise FetchFailed(cause, status=answer.status)
            attempts = decision.attempts
            if failure.spec:
                spec, series.resume_at = failure.spec, None
            series.retrying = True
            with current_caller.get().waiting():
                await trio.sleep(decision.delay)

    async def _attempt(self, spec: RequestSpec, series: RequestSeries) -> _Answer | _FailedAttempt:
        try:
            result, response = await self._fetch_logged_in(spec, series)
        except Drop as drop:
            raise FetchError(f"{spec.url} was not fetched: {drop}", retryable=False) from None
        except FetchFailed:
            raise
        except FetchError as error:
            return _FailedAttempt(self._services.client.failure_from(spec, error))
        # The spider may expect a 400 or a 401, as when it checks whether it is logged in.
        failure = await self._answers.failure_in(result, response, any_refusal=False)
        if failure is None:
            return _Answer(result, response)
        if failure.retry_after:
            host = split_url(result.spec.url).host
            await self._services.journal.commit(
                partial(pause_host, host=host, seconds=failure.retry_after)
            )
        return _FailedAttempt(failure, response.status)

    async def _fetch_logged_in(self, spec: RequestSpec, series: RequestSeries) -> _Answer:
        """Fetch a page, and again after a new login for as long as that may help."""
        login = self._services.login
        while True:
            if login.applies:
                with current_caller.get().waiting():
                    await login.wait()
                if login.has_failed:
                    raise HostDown(f"the login has failed, so {spec.url} was not fetched")
            began = self._services.store.now()
            result = await self._side_requests.fetch_page(spec, series)
            response = self._answers.response_for(spec, result)
            if not login.applies:
                return _Answer(result, response)
            was_redirected = result.spec.url != spec.url
            if was_redirected and await login.has_changed_since(began):
                series.resume_at = None
                continue  # The login form may have sent us on to its home page.
            logged_out = await login.check(response, began)
            if logged_out is None:
                return _Answer(result, response)
            if isinstance(logged_out, PermanentFailure) or logged_out.park:
                raise FetchFailed(f"{logged_out.cause} for {spec.url}", status=response.status)
            series.resume_at = None

    def _may_wait_for(self, host: str, failure: TransientFailure) -> bool:
        """Whether an outage of this host is to be detected and waited out here."""
        caller = current_caller.get()
        if caller.can_wait_in_queue_of(host):
            return False  # Failing gives the caller's request back to the frontier, which probes.
        if caller.queued is None:
            # A hook such as `on_start` is told of a 403 at once: it may be about to log in.
            return failure.retryable
        return True  # A callback waits out even a ban, since its page would otherwise fail.

    async def _is_down(self, host: str, series: RequestSeries) -> bool:
        """Whether requests have worked on this host before, and all of them fail now."""
        probes = await self._services.store.read(lambda tables: tables.host(host).probe_requests)
        uncounted = attrs.evolve(series)  # A copy, so that probes do not add to `requests`.
        for spec in probes:
            try:
                result = await self._side_requests.probe(spec, uncounted)
                if not isinstance(result, TransientFailure):
                    return False
            except Drop:
                return False
            except FetchError:
                continue
        return bool(probes)

    def _raise_if_waited_enough(self, host: str, since: float, error: HostDown) -> None:
        """Raise the error once the host has been down for `outage_wait`, or on Ctrl-C."""
        now, outage = self._services.store.now(), self._outages.get(host)
        if outage is None or outage.is_stale(now, self._services.settings):
            outage = self._outages[host] = _Outage(since, now)
            self._log.warning("host is down, so self.fetch waits", host=host, cause=str(error))
        outage.last_failed_at = now
        waited = now - outage.since
        if waited >= self._services.settings.outage_wait or self._control.urgent:
            raise error

    async def _record(self, spec: RequestSpec, packed: PackedPage, series: RequestSeries) -> None:
        """Commit the answer, so that replay can give it again."""
        page = packed.page

        def record(txn: Transaction) -> None:
            keep_cookies(txn, series.cookies)
            # The request's body may hold a password, so only its fingerprint is stored.
            txn.emit(PageFetched, fingerprint(spec), spec.method, spec.url, page, series.requests)

        await self._services.journal.commit(record, packed.bodies)
