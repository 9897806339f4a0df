"""What came of a lease, on its way from a fetcher to the journal."""

from collections.abc import Sequence
from typing import NamedTuple

import attrs

from crawlkit.model.leases import Lease
from crawlkit.model.pages import StoredPage
from crawlkit.model.request import RequestSpec
from crawlkit.model.rows import PreparedItem

# Pairs of a jar's name and the changes to it.
CookieChanges = Sequence[tuple[str, bytes]]
# A body to store: its key, and its compressed bytes.
StoredBody = tuple[bytes, bytes]


class DropReason(NamedTuple):
    """Why a request was discarded. Drops are counted by `reason`."""

    reason: str
    detail: str = ""


class CandidateRequest(NamedTuple):
    """A request that the spider gave, before the test for duplicates."""

    spec: RequestSpec
    fingerprint: bytes
    drop_reason: DropReason | None = None  # Set if it is out of scope.


class WalkPlan(NamedTuple):
    """An id walk that the spider asked for."""

    template: RequestSpec
    start: int
    max_misses: int


@attrs.frozen
class Parsed:
    """A callback ran to its end."""

    page: StoredPage
    public: bool  # The page came from a public address.
    unchanged: bool  # The server answered 304.
    items: Sequence[PreparedItem] = ()
    dropped_items: Sequence[str] = ()  # The reasons that item steps gave.
    links: Sequence[CandidateRequest] = ()
    walks: Sequence[WalkPlan] = ()
    duplicates: int = 0  # Links that were left out of `links` as plain repeats.
    again: RequestSpec | None = None  # The callback yielded its own request.
    skipped: bool = False  # `seen()` or `too_old()` said yes to it.


@attrs.frozen(kw_only=True)
class ErrbackResult:
    """An errback ran to its end. The fields are as in Parsed."""

    items: Sequence[PreparedItem] = ()
    dropped_items: Sequence[str] = ()
    links: Sequence[CandidateRequest] = ()
    walks: Sequence[WalkPlan] = ()
    duplicates: int = 0


@attrs.frozen
class Redirected:
    """The answer was a redirect to a URL that is in scope."""

    redirect_target: RequestSpec
    public: bool


@attrs.frozen
class Missing:
    """The answer was a 404 or 410."""


@attrs.frozen
class TransientFailure:
    """A fault that may be the page's or the whole host's."""

    cause: str
    retryable: bool = True
    retry_after: float = 0.0
    spec: RequestSpec | None = None  # What to ask for next time, if the spider changed it.
    proxy_fault: bool = False  # A proxy failed, and another is at hand.
    network_down: bool = False  # Our own network or DNS is down.
    error_type: str = ""  # As in RequestFailed.
    error_message: str = ""


@attrs.frozen
class PermanentFailure:
    """A fault that is the page's own, or the spider's."""

    cause: str
    traceback: str = ""
    page: StoredPage | None = None  # Set if the page reached its callback.
    error_type: str = ""  # As in RequestFailed.
    error_message: str = ""


@attrs.frozen
class Postponed:
    """Nothing was learnt, as when a login has expired. The request spends no retry."""

    cause: str
    restart: bool = False  # Begin again from the request's own URL.
    hold: bool = False


@attrs.frozen
class Dropped:
    """The request or its page was discarded on purpose."""

    drop_reason: DropReason
    by_callback: bool = False  # The page arrived, and the spider's code raised Drop for it.


@attrs.frozen
class RobotsText:
    """robots.txt was read. The text is empty if there is none."""

    text: str


@attrs.frozen
class RobotsUnavailable:
    """robots.txt gave a server error, so nothing may be fetched yet."""

    cause: str
    retry_after: float = 0.0


@attrs.frozen
class ProbeSucceeded:
    """A probe got a normal answer, so its host is up."""


LeaseResult = (
    Parsed
    | ErrbackResult
    | Redirected
    | Missing
    | TransientFailure
    | PermanentFailure
    | Postponed
    | Dropped
    | RobotsText
    | RobotsUnavailable
    | ProbeSucceeded
)


@attrs.frozen
class Outcome:
    """A lease's result, with all else that must be committed together with it."""

    lease: Lease
    result: LeaseResult
    sent: float = 0.0  # When the request went out, or 0 if it did not.
    status: int = 0
    cookies: CookieChanges = ()
    body: StoredBody | None = None
    captured_bodies: Sequence[StoredBody] = ()
    error_page: StoredPage | None = None  # A failed attempt's answer, for the request's errback.
