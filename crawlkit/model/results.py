"""What came of a lease, on its way from a fetcher to the journal."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import msgspec
from msgspec.structs import replace

from crawlkit.model.events import RequestFailed
from crawlkit.model.leases import Lease
from crawlkit.model.pages import StoredPage
from crawlkit.model.queued import Ending
from crawlkit.model.request import RequestSpec
from crawlkit.model.rows import PreparedItem
from crawlkit.model.signatures import ItemsSignature, PageSignature

# In place of the time at which a request went out, if none did.
NOT_SENT = 0.0

# Pairs of a jar's name and the changes to it.
CookieChanges = Sequence[tuple[str, bytes]]
# A body to store: its key, and its compressed bytes.
StoredBody = tuple[bytes, bytes]


class DropReason(NamedTuple):
    """Why a request was discarded. Drops are counted by `reason`."""

    reason: str
    detail: str = ""


class CandidateRequest(msgspec.Struct, frozen=True, gc=False):
    """A request that the spider gave, before the test for duplicates."""

    spec: RequestSpec
    fingerprint: bytes
    drop_reason: DropReason | None = None  # Set if it is out of scope.


class WalkPlan(NamedTuple):
    """An id walk that the spider asked for."""

    template: RequestSpec
    start: int
    max_misses: int


class CallbackResult(msgspec.Struct, frozen=True, kw_only=True):
    """All that a callback or an errback gave, as plain data. An errback's lease ends with this."""

    items: Sequence[PreparedItem] = ()
    # Items that have still to pass the item steps. Each is packed, if it can be yet.
    raw_items: Sequence[bytes | dict[str, Any]] = ()
    dropped_items: Sequence[str] = ()  # The reason for each.
    links: Sequence[CandidateRequest] = ()
    walks: Sequence[WalkPlan] = ()
    duplicates: int = 0  # Links that were left out of `links` as plain repeats.
    again: RequestSpec | None = None  # It yielded its own request.
    drop_reason: str = ""  # It yielded a Drop of its page's items.


class Parsed(CallbackResult, frozen=True, kw_only=False):
    """A page, with what its callback gave."""

    page: StoredPage
    public: bool  # The page came from a public address.
    unchanged: bool  # The server answered 304.
    skipped: bool = False  # `seen()` or `too_old()` said yes to its callback.
    links_hash: int = 0  # In an incremental job: of all its links, or 0 if it has none.
    signature: PageSignature | None = None  # For the trap rule.
    items_signature: ItemsSignature | None = None  # For the copy rule.

    def without_items(self, reason: str) -> "Parsed":
        """The result with its items dropped. With none, the reason says that this is right."""
        dropped = [reason] * max(len(self.items), 1)
        return replace(self, items=(), dropped_items=[*self.dropped_items, *dropped])


class Redirected(msgspec.Struct, frozen=True):
    """The answer was a redirect to a URL that is in scope."""

    redirect_target: RequestSpec
    public: bool  # The redirect came from a public address.


class Missing(msgspec.Struct, frozen=True):
    """The answer was a 404 or 410."""


class TransientFailure(msgspec.Struct, frozen=True):
    """A fault that may be the page's or the whole host's."""

    cause: str
    retryable: bool = True  # If not, as after a 403, it has no retries, but its host is checked.
    retry_after: float = 0.0
    spec: RequestSpec | None = None  # What to ask for next time, if the spider changed it.
    proxy_fault: bool = False  # A proxy failed, and another is at hand.
    network_down: bool = False  # Our own network or DNS is down.


class PermanentFailure(msgspec.Struct, frozen=True):
    """A fault that is the page's own, or the spider's.

    It is the one record of an error in memory. The log stores its fields in `RequestFailed` and,
    while an errback is due, in `Ending`.
    """

    cause: str
    traceback: str = ""
    page: StoredPage | None = None  # Set if the page reached its callback.
    error_type: str = ""  # As in RequestFailed.
    error_message: str = ""

    @classmethod
    def from_stored(cls, stored: Ending | RequestFailed) -> Self:
        """The stored error, without its page."""
        return cls(
            cause=stored.cause,
            traceback=stored.traceback,
            error_type=stored.error_type,
            error_message=stored.error_message,
        )

    def as_ending(self, status: int) -> Ending:
        return Ending(
            cause=self.cause,
            status=status,
            traceback=self.traceback,
            error_type=self.error_type,
            error_message=self.error_message,
        )


class Postponed(msgspec.Struct, frozen=True):
    """Nothing was learnt, as when a login has expired. The request spends no retry."""

    cause: str
    restart: bool = False  # Begin again from the request's own URL.
    park: bool = False  # Keep it back until another request to its host has been answered.


class Dropped(msgspec.Struct, frozen=True):
    """The request or its page was discarded on purpose."""

    drop_reason: DropReason
    by_callback: bool = False  # The page arrived, and the spider's code raised Drop for it.


class RobotsText(msgspec.Struct, frozen=True):
    """robots.txt was read. The text is empty if there is none."""

    text: str


class RobotsUnavailable(msgspec.Struct, frozen=True):
    """robots.txt gave a server error, so nothing may be fetched yet."""

    cause: str
    retry_after: float = 0.0


class ProbeSucceeded(msgspec.Struct, frozen=True):
    """A probe got a normal answer, so its host is up."""


LeaseResult = (
    Parsed
    | CallbackResult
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


class Outcome(msgspec.Struct, frozen=True):
    """A lease's result, with all else that must be committed together with it."""

    lease: Lease
    result: LeaseResult
    sent: float = NOT_SENT  # When the request went out.
    status: int = 0
    cookies: CookieChanges = ()
    bodies: Sequence[StoredBody] = ()  # The page's, and those of any answers that it captured.
    error_page: StoredPage | None = None  # A failed attempt's answer, for the request's errback.
