"""Answers a replay's requests from the job, and notes what the spider makes of each answer."""

from collections.abc import Iterable, Sequence

import attrs
import trio
from msgspec.structs import replace

from crawlkit.engine.user_code.caller import current_caller
from crawlkit.model.errors import FetchError
from crawlkit.model.events import Attempted, Event, RequestDropped
from crawlkit.model.leases import Lease
from crawlkit.model.pages import StoredPage
from crawlkit.model.queued import Ending, QueuedRequest
from crawlkit.model.request import RequestSpec, fingerprint
from crawlkit.model.results import (
    CallbackResult,
    CandidateRequest,
    Dropped,
    DropReason,
    LeaseResult,
    Missing,
    Outcome,
    Parsed,
    PermanentFailure,
    Postponed,
    Redirected,
    TransientFailure,
)
from crawlkit.model.settings import Settings
from crawlkit.net.session import CapturedResponse, Reply
from crawlkit.replay.archive import Archive, PageVersion, RequestEnding
from crawlkit.replay.findings import Findings, ReplayedPage, ReplayStatus
from crawlkit.replay.scratch_tables import ScratchTable
from crawlkit.rules.fetching import scope
from crawlkit.rules.fetching.redirects import next_hop
from crawlkit.rules.fetching.statuses import failure_from_status
from crawlkit.store.bodies import Bodies
from crawlkit.store.interfaces import JobReader
from crawlkit.web.urls import split_url

NOT_STORED = "not stored"
NOT_REPLAYED = "not replayed"
_NEVER_FETCHED = "it was never fetched, or has been forgotten"
# A callback that polls a page until it changes would poll its last version for ever.
_MOST_REPEATS = 100


class NotStored(FetchError):
    """The job has no answer to a request."""

    def __init__(self, cause: str, url: str = "") -> None:
        super().__init__(f"{url} is {NOT_STORED}: {cause}" if url else cause, retryable=False)
        self.cause = cause


class StoredPageReader:
    """Reads stored pages back as the replies that they were."""

    def __init__(self, store: JobReader, settings: Settings) -> None:
        self._bodies = Bodies(store)
        self._handled_statuses = settings.handle_statuses

    async def load(self, page: StoredPage, spec: RequestSpec) -> Reply:
        """Raises NotStored if the body is gone, or if today's spider would not be given it."""
        is_handled = spec.handles(page.status, self._handled_statuses)
        if not is_handled and failure_from_status(page.status, [], 0):
            raise NotStored(f"only its HTTP {page.status} was")
        captured = [
            CapturedResponse(
                method=each.method,
                url=each.url,
                status=each.status,
                headers=each.headers,
                body=await self._body(each),
            )
            for each in page.captured
        ]
        return Reply(
            page.status,
            page.headers,
            await self._body(page),
            public=False,
            url=page.url,
            truncated=page.truncated,
            captured=tuple(captured),
        )

    async def _body(self, page: StoredPage) -> bytes:
        if not page.body:
            raise NotStored("keep_pages was off")
        body = await self._bodies.read(page.body)
        if body is None:
            raise NotStored("its body has been deleted")
        return body


@attrs.define
class _InFlight:
    """What is known of one of the replay's requests until it ends."""

    version: PageVersion | None = None  # The one that it was served.
    missing_fetch: str = ""  # A URL that `self.fetch` could not give to its callback.


@attrs.define(kw_only=True)
class StoredWeb:
    """The RecordedWeb of one replay."""

    in_order: bool
    _loader: StoredPageReader
    _archive: Archive
    _findings: Findings
    _settings: Settings
    _follows_links: bool
    _is_incremental: bool
    _runs_crashed_pages: bool
    # The page that gives each text: the real job's, and then the first to have a new one.
    _originals: ScratchTable[bytes]
    _repeats: ScratchTable[int]  # How often each `dont_filter` version was served, by its seq.
    # These two are by the id of the replay's request.
    _in_flight: dict[int, _InFlight] = attrs.Factory(dict)
    _uncommitted: dict[int, tuple[int, ReplayedPage]] = attrs.Factory(dict)

    def assign(self, request_id: int, version: PageVersion) -> None:
        """Answer one of the replay's requests with this version, whatever its URL leads to."""
        self._in_flight[request_id] = _InFlight(version)

    async def answer(self, lease: Lease) -> Reply | Outcome:
        queued = lease.queued
        flight = self._in_flight.setdefault(queued.id, _InFlight())
        try:
            if flight.version is None:
                route = self._archive.routes.get(queued.fingerprint)
                if route and (redirect := self._redirect(lease, route)):
                    return redirect
                flight.version = self._take_page(queued)
            if flight.version and flight.version.crashed and not self._runs_crashed_pages:
                flight.version = None
                return _dropped(lease, NOT_REPLAYED)
            if flight.version and flight.version.page:
                return await self._loader.load(flight.version.page, queued.spec)
            return self._ending_without_page(lease, flight)
        except NotStored as error:
            flight.version = None
            self._findings.not_stored.add(queued.spec.url, error.cause)
            return _dropped(lease, NOT_STORED, error.cause)

    def _redirect(self, lease: Lease, route: RequestEnding) -> Outcome | None:
        """All of a request's redirects as one, so that routes to the same page meet as they did."""
        queued, target = lease.queued, route.target
        if (
            target is None
            or queued.redirect_count
            or route.drop_reason not in ("", scope.DUPLICATE)
        ):
            return None
        status = 302 if route.temporary else 301
        hop = next_hop(queued.spec, status, target.url.encode())
        if hop is None:
            return None
        if reason := scope.check_url_scope(hop, split_url(hop.url), self._settings):
            return Outcome(lease, Dropped(reason))
        hop = replace(
            hop,
            ignored_params=target.ignored_params,
            with_route=target.with_route,
            redirects=target.redirects,
        )
        return Outcome(lease, Redirected(hop, public=False), status=status)

    def _take_page(self, queued: QueuedRequest) -> PageVersion | None:
        version = self._archive.take_page(queued)
        if version and queued.spec.dont_filter:
            repeats = (self._repeats.get(version.seq) or 0) + 1
            self._repeats[version.seq] = repeats
            if repeats > _MOST_REPEATS:
                raise NotStored(f"it was asked for over {_MOST_REPEATS} times")
        return version

    def _ending_without_page(self, lease: Lease, flight: _InFlight) -> Outcome:
        """End a request as it ended before: dropped, missing or failed."""
        queued = lease.queued
        route = self._archive.routes.get(queued.fingerprint)
        if route is None and queued.walk:
            # A walk that continues from an earlier run has no need of the ids before that.
            return _dropped(lease, NOT_REPLAYED)
        if route and route.drop_reason and route.drop_reason != scope.DUPLICATE:
            return _dropped(lease, route.drop_reason, route.drop_detail)
        failure = route.failure if route else None
        if failure is None:
            raise NotStored(_NEVER_FETCHED)
        if failure.status and queued.spec.handles(failure.status, self._settings.handle_statuses):
            raise NotStored(f"only its HTTP {failure.status} was")

        version = flight.version or self._archive.take_failure(queued)
        had_errback = version is not None and bool(version.queued.spec.errback)
        flight.version = version if queued.spec.errback or had_errback else None
        if not failure.missing and not queued.spec.errback:
            self._findings.not_stored.add(queued.spec.url, f"it failed: {failure.cause}")
            # A walk looks further past a failure than past a miss, so it must see a failure.
            if not queued.walk:
                return _dropped(lease, NOT_STORED)
        error_page = version.queued.error_page if version else None
        return Outcome(lease, _result_for(failure), status=failure.status, error_page=error_page)

    async def fetch(self, spec: RequestSpec) -> Reply:
        await trio.lowlevel.checkpoint()
        queued = current_caller.get().queued
        page = self._archive.take_fetch(fingerprint(spec))
        if page is None and queued is None:
            # A login may send a time or a nonce, and no item depends on its answer being exact.
            page = self._archive.fetch_like(split_url(spec.url), spec.method)
        try:
            if page is None:
                raise NotStored(_NEVER_FETCHED)
            return await self._loader.load(page, spec)
        except NotStored as error:
            if queued:
                self._in_flight.setdefault(queued.id, _InFlight()).missing_fetch = spec.url
            raise NotStored(error.cause, spec.url) from None

    def note(self, outcome: Outcome) -> Outcome:
        queued, result = outcome.lease.queued, outcome.result
        if _goes_to_errback(queued, result) or isinstance(result, Redirected):
            return outcome
        flight = self._in_flight.pop(queued.id, _InFlight())
        page_result = self._page_result(queued, self._unless_copy(result), flight)
        if flight.version:
            self._uncommitted[queued.id] = flight.version.seq, page_result
        to_commit = self._to_commit(queued, result)
        return outcome if to_commit is result else replace(outcome, result=to_commit)

    def committed(self, emitted: Iterable[Event]) -> None:
        """Add the results that the replay's own job has taken to the findings."""
        for event in emitted:
            if not isinstance(event, Attempted) or event.queued.id not in self._uncommitted:
                continue
            version_seq, result = self._uncommitted.pop(event.queued.id)
            # When a link and a redirect lead to one page, both read it and only one counts.
            if not (isinstance(event, RequestDropped) and event.reason == scope.DUPLICATE):
                self._findings.add(version_seq, result)

    def _unless_copy(self, result: LeaseResult) -> LeaseResult:
        """The result, without its items if another page gives the same."""
        if not (isinstance(result, Parsed) and result.items and result.items_signature):
            return result
        text, page = result.items_signature.text, result.items_signature.page
        if text not in self._originals:
            self._originals[text] = page
        return result if self._originals[text] == page else result.without_items(scope.COPY)

    def _page_result(
        self, queued: QueuedRequest, result: LeaseResult, flight: _InFlight
    ) -> ReplayedPage:
        findings, version = self._findings, flight.version
        if flight.missing_fetch:
            cause = f"self.fetch asked for it, at {queued.spec.url}"
            findings.not_stored.add(flight.missing_fetch, cause)
            return ReplayedPage(ReplayStatus.LACKS_FETCH)
        if isinstance(result, CallbackResult):
            if not self._follows_links:
                findings.links += result.links
            return ReplayedPage.of(result, self._links_to_queue(version, result.links))
        if isinstance(result, PermanentFailure | TransientFailure) and not _is_recorded(result):
            findings.raised.add(queued.spec.url, result.cause)
            return ReplayedPage(ReplayStatus.RAISED)
        return ReplayedPage(gave_reason=isinstance(result, Dropped))

    def _links_to_queue(
        self, version: PageVersion | None, links: Sequence[CandidateRequest]
    ) -> list[CandidateRequest]:
        """The page's links that a commit must add to the real job."""
        if version is None:
            return []
        is_skipped_later = self._is_incremental and version.queued.spec.once
        # A run that lacks a page's links would take the items behind them for removed.
        run_lacks_links = version.raised or version.doubtful
        if not is_skipped_later and not run_lacks_links:
            return []

        def is_needed(link: CandidateRequest) -> bool:
            if run_lacks_links and not link.spec.once:
                return not self._archive.was_requested_since(link.fingerprint, version.run)
            return not self._archive.knows(link.fingerprint)

        return [link for link in links if not link.drop_reason and is_needed(link)]

    def _to_commit(self, queued: QueuedRequest, result: LeaseResult) -> LeaseResult:
        """The result for the replay's own job, which needs only to know what to request next."""
        if isinstance(result, TransientFailure | Postponed):
            # Stored pages never change, so nothing is retried or asked for again.
            return Dropped(DropReason(NOT_REPLAYED, result.cause))
        if not isinstance(result, CallbackResult):
            return result
        links, walks = (result.links, result.walks) if self._follows_links else ((), ())
        if not isinstance(result, Parsed):  # An errback's.
            return CallbackResult(links=links, walks=walks)
        if queued.walk:  # Its items decide whether the id is a hit.
            return replace(result, links=links, walks=walks, again=None, items_signature=None)
        # With `skipped`, the page has a reason for giving no items, and so is not doubted.
        return Parsed(
            result.page, public=False, unchanged=False, links=links, walks=walks, skipped=True
        )


class _RecordedFailure(PermanentFailure, frozen=True):
    """A failure of the real crawl, as opposed to one of today's code."""


def _is_recorded(result: LeaseResult) -> bool:
    return isinstance(result, Missing | _RecordedFailure)


def _goes_to_errback(queued: QueuedRequest, result: LeaseResult) -> bool:
    return bool(queued.spec.errback) and queued.ending is None and _is_recorded(result)


def _result_for(failure: Ending) -> LeaseResult:
    return Missing() if failure.missing else _RecordedFailure.from_stored(failure)


def _dropped(lease: Lease, reason: str, detail: str = "") -> Outcome:
    return Outcome(lease, Dropped(DropReason(reason, detail)))
