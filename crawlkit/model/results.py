"""What came of a lease, on its way from a fetcher to the journal."""

from collections.abc import Sequence
from typing import NamedTuple

import attrs

from crawlkit.model.leases import Lease
from crawlkit.model.pages import StoredPage
from crawlkit.model.request import RequestSpec

CookieChanges = Sequence[tuple[str, bytes]]


class DropReason(NamedTuple):
    reason: str
    detail: str = ""


class CandidateRequest(NamedTuple):
    spec: RequestSpec
    fingerprint: bytes
    drop_reason: DropReason | None = None


class WalkPlan(NamedTuple):
    template: RequestSpec
    start: int
    max_misses: int


class PreparedItem(NamedTuple):
    data: bytes
    key: bytes
    digest: bytes
    content: bytes


@attrs.frozen
class Parsed:
    page: StoredPage
    public: bool
    unchanged: bool
    items: Sequence[PreparedItem] = ()
    dropped_items: Sequence[str] = ()
    links: Sequence[CandidateRequest] = ()
    walks: Sequence[WalkPlan] = ()
    duplicates: int = 0
    again: RequestSpec | None = None  # The callback yielded its own request.

    @property
    def empty(self) -> bool:
        return not (self.items or self.dropped_items or self.links or self.walks or self.duplicates)


@attrs.frozen
class Redirected:
    redirect_target: RequestSpec
    public: bool


@attrs.frozen
class Missing:
    pass


@attrs.frozen
class TransientFailure:
    """A fault that may be the page's or the whole host's."""

    cause: str
    retryable: bool = True
    retry_after: float = 0.0
    spec: RequestSpec | None = None  # What to ask for next time, if the spider changed it.
    proxy_fault: bool = False  # A proxy failed, and another is at hand.


@attrs.frozen
class PermanentFailure:
    """A fault that is the page's own, or the spider's."""

    cause: str
    traceback: str = ""
    page: StoredPage | None = None


@attrs.frozen
class Dropped:
    drop_reason: DropReason


@attrs.frozen
class RobotsText:
    text: str


@attrs.frozen
class RobotsUnavailable:
    cause: str
    retry_after: float = 0.0


@attrs.frozen
class ProbeSucceeded:
    """A probe met no trouble."""


LeaseResult = (
    Parsed
    | Redirected
    | Missing
    | TransientFailure
    | PermanentFailure
    | Dropped
    | RobotsText
    | RobotsUnavailable
    | ProbeSucceeded
)


@attrs.frozen
class Outcome:
    lease: Lease
    result: LeaseResult
    sent: float = 0.0
    status: int = 0
    cookies: CookieChanges = ()
    body: tuple[bytes, bytes] | None = None  # To store: its key, and the compressed bytes.
