"""What came of a lease, on its way from a fetcher to the journal."""

from collections.abc import Sequence
from typing import NamedTuple

import attrs

from crawlkit.core.leases import Lease
from crawlkit.core.scope import Refusal
from crawlkit.core.tasks import Ask, StoredPage

CookieChanges = Sequence[tuple[str, bytes]]


class Link(NamedTuple):
    ask: Ask
    fingerprint: bytes
    refusal: Refusal | None = None


class WalkPlan(NamedTuple):
    template: Ask
    start: int
    max_misses: int


class Item(NamedTuple):
    data: bytes
    key: bytes
    digest: bytes
    content: bytes


@attrs.frozen
class Parsed:
    page: StoredPage
    public: bool
    unchanged: bool
    items: Sequence[Item] = ()
    dropped_items: Sequence[str] = ()
    links: Sequence[Link] = ()
    walks: Sequence[WalkPlan] = ()
    duplicates: int = 0
    again: Ask | None = None  # The callback yielded its own request.

    @property
    def empty(self) -> bool:
        return not (self.items or self.dropped_items or self.links or self.walks or self.duplicates)


@attrs.frozen
class Redirected:
    hop: Ask
    public: bool


@attrs.frozen
class Missing:
    pass


@attrs.frozen
class Trouble:
    """A fault that may be the page's or the whole host's."""

    cause: str
    retryable: bool = True
    retry_after: float = 0.0
    ask: Ask | None = None  # What to ask for next time, if the spider changed it.
    blameless: bool = False  # A proxy failed, and another is at hand.


@attrs.frozen
class Broken:
    """A fault that is the page's own, or the spider's."""

    cause: str
    traceback: str = ""
    page: StoredPage | None = None


@attrs.frozen
class Refused:
    refusal: Refusal


@attrs.frozen
class RobotsText:
    text: str


@attrs.frozen
class RobotsUnavailable:
    cause: str
    retry_after: float = 0.0


@attrs.frozen
class Answered:
    """A probe met no trouble."""


Result = (
    Parsed
    | Redirected
    | Missing
    | Trouble
    | Broken
    | Refused
    | RobotsText
    | RobotsUnavailable
    | Answered
)


@attrs.frozen
class Outcome:
    lease: Lease
    result: Result
    sent: float = 0.0
    status: int = 0
    cookies: CookieChanges = ()
    body: tuple[bytes, bytes] | None = None  # To store: its key, and the compressed bytes.
