"""Everything that the log records.

Events are stored under their class and field names: rename none, and give new fields a default.
A value that equals its default is not stored, so never change a default.
"""

from typing import Any

import msgspec

from crawlkit.model.history import ChangeCounts
from crawlkit.model.pages import StoredPage
from crawlkit.model.queued import QueuedRequest
from crawlkit.model.request import RequestSpec
from crawlkit.model.rows import (
    Bloom,
    Health,
    Invocation,
    JobState,
    ProvisionalItem,
    RedirectTarget,
    Walk,
)
from crawlkit.model.values import unpack
from crawlkit.model.verdicts import Baseline, Doubt, PageTally, RunProfile, Verdict

# Fields whose name in the log differs from their name here.
_STORED_NAMES = {"queued": "task", "spec": "ask", "sole_worker": "alone"}

# Fields that are large or may hold secrets, so that `repr` and `crawlkit log` leave them out.
HIDDEN_FIELDS = frozenset(
    {"data", "changes", "headers", "spec", "state", "rows", "provisional", "doubt"}
)


class Event(msgspec.Struct, frozen=True, omit_defaults=True, rename=_STORED_NAMES):
    """One fact in the log."""

    seq: int
    at: float  # Seconds since 1970.

    def __repr__(self) -> str:
        names = [name for name in self.__struct_fields__ if name not in HIDDEN_FIELDS]
        fields = ", ".join(f"{name}={getattr(self, name)!r}" for name in names)
        return f"{type(self).__name__}({fields})"


# Runs


class RunStarted(Event, frozen=True):
    """A new run began."""

    run: int
    incremental: bool
    bloom: Bloom | None = None  # With `seen_filter = "bloom"`.
    utc_offset: int = 0  # Of local time, in seconds.
    format: int = 1  # The job's format at the time.


class SpiderStarted(Event, frozen=True):
    """A process began work on the current run."""

    invocation: Invocation
    sole_worker: bool = True  # No other worker was crawling.


class RunPaused(Event, frozen=True):
    """A process stopped before the run was finished."""

    reason: str
    sole_worker: bool = True  # Otherwise only this worker has left, and the run goes on.


class RunJudged(Event, frozen=True):
    """The run had nothing left to fetch, and was compared with its baseline."""

    verdict: Verdict


class RunAccepted(Event, frozen=True):
    """An accepted run has published all that waited for its verdict."""

    run: int
    added: int
    changed: int
    removed: int

    @property
    def changes(self) -> ChangeCounts:
        return ChangeCounts(self.added, self.changed, self.removed)


class RunFinished(Event, frozen=True):
    """The run ended, and its outputs have all its items."""

    counts: dict[str, int]


class RunReopened(Event, frozen=True):
    """A finished run has more to do, because of `retry`, `accept` or `replay --commit`."""


class LoginStarted(Event, frozen=True):
    """A worker began to run `authenticate`."""


class LoginFinished(Event, frozen=True):
    """`authenticate` returned."""

    headers: dict[str, str] = {}  # Those that it set, for the other workers of a cluster.


# Start requests


class SeedingStarted(Event, frozen=True):
    """`start_requests` is being read from its beginning."""


class SeedRepeated(Event, frozen=True):
    """`start_requests` gave a `dont_filter` request that an earlier reading of it had issued."""

    fingerprint: bytes


class SeedingFinished(Event, frozen=True):
    """`start_requests` was read to its end."""

    skipped: bool = False  # `seen()` or `too_old()` said yes to it.


# Requests


class RequestEvent(Event, frozen=True):
    """A step in one request's life. `queued.previous` leads back to the step before."""

    queued: QueuedRequest

    @property
    def url(self) -> str:
        return self.queued.current.url


class RequestIssued(RequestEvent, frozen=True):
    """The request entered the frontier."""


class RequestReopened(RequestEvent, frozen=True):
    """A failed request or a doubtful page entered the frontier again."""

    failure: int  # The event with which it last ended.
    doubtful: bool = False


class Attempted(RequestEvent, frozen=True):
    """The request left its place in the frontier."""

    sent: float  # When it went out, or 0 if it did not.
    status: int


class Requeued(Attempted, frozen=True):
    """The request went back into the frontier, as `then`."""

    then: QueuedRequest


class RequestRedirected(Requeued, frozen=True):
    """The answer was a redirect, which will be followed."""


class RequestRetried(Requeued, frozen=True):
    """The attempt failed, and there will be another."""

    cause: str


class RequestHeld(Requeued, frozen=True):
    """It is out of retries, and fails unless its host turns out to be down."""

    cause: str


class ErrbackQueued(Requeued, frozen=True):
    """It has failed or is missing, and will end when its errback has run."""


class PageDone(Attempted, frozen=True):
    """A callback read the page, and its results were committed."""

    page: StoredPage
    items: int  # Those that were published at once.
    duplicates: int  # Links to requests that the run already knew.
    unchanged: bool = False  # The server answered 304.
    doubtful: bool = False  # It had the result of a doubtful page, even if that is now believed.
    tally: PageTally | None = None  # None in format 1.
    skipped: bool = False  # `seen()` or `too_old()` said yes to its callback.
    to_filters: bool = False  # The Bloom filters remember it, in place of a row.


class PageMissing(Attempted, frozen=True):
    """The answer was a 404 or 410."""

    tally: PageTally | None = None


class RequestDropped(Attempted, frozen=True):
    """The request or its page was discarded on purpose."""

    reason: str
    detail: str = ""
    tally: PageTally | None = None


class RequestFailed(Attempted, frozen=True):
    """The request failed, and waits for `retry` or for the next run."""

    cause: str
    traceback: str = ""
    page: StoredPage | None = None
    revoked: bool = False  # It had ended well, but its page proved to be a login form.
    error_type: str = ""  # Of the exception behind it, as "module:qualified.name".
    error_message: str = ""
    compared: bool = False  # As in Failure.
    proven_start: bool = False


class PageDoubted(Event, frozen=True):
    """A page had a result that may come from a bad night of its site."""

    doubt: Doubt

    @property
    def url(self) -> str:
        return self.doubt.queued.spec.url

    @property
    def cause(self) -> str:
        return self.doubt.cause


class EmptyPageNoted(Event, frozen=True):
    """A page produced nothing. It becomes doubtful if its callback ever produces something."""

    doubt: Doubt


class PageBelieved(Event, frozen=True):
    """A doubtful page has had the same result in enough accepted runs."""

    url: str
    fingerprint: bytes
    cause: str


class DoubtCleared(Event, frozen=True):
    """A doubtful page has had a normal result or has failed, or is no longer linked."""

    page_id: bytes
    healed: bool = False  # It had a normal result.


class DoubtConfirmed(Event, frozen=True):
    """A doubtful page's result belongs to an accepted run."""

    page_id: bytes


class PageRevised(RequestEvent, frozen=True):
    """A page's part in the run's figures was corrected, as `replay --commit` does."""

    old_tally: PageTally | None  # Taken out of the current run's profile.
    tally: PageTally | None  # Added to it.


class LinkDropped(Event, frozen=True):
    """A request was refused before it entered the frontier. Recorded once a run for each."""

    url: str
    fingerprint: bytes
    parent: int
    reason: str
    detail: str = ""
    start: bool = False


class LandingNoted(Event, frozen=True):
    """A redirect ended at a page, so that a second one that ends there can be recognised."""

    page: bytes  # A fingerprint.
    landing: RedirectTarget


class PageFetched(Event, frozen=True):
    """An answer to `self.fetch`."""

    fingerprint: bytes
    method: str
    url: str
    page: StoredPage
    requests: int


class ValueStored(Event, frozen=True):
    """A large `meta` or `cb_kwargs`, to which queued requests refer."""

    data: bytes


# Items


class ItemData(Event, frozen=True):
    """An event that holds a whole item."""

    data: bytes
    request: int  # The id of the request whose page gave it.

    @property
    def item(self) -> dict[str, Any]:
        """A new copy of the item."""
        item: dict[str, Any] = unpack(self.data)
        return item


class ItemEvent(ItemData, frozen=True):
    """Something that outputs must know about an item."""

    key: bytes  # A hash of its `item_key`, if any.
    digest: bytes  # A hash of all but its volatile fields.
    content: bytes  # A hash of its `content_key`, if any.

    @property
    def identity(self) -> str:
        """What a database should know its row by."""
        return (self.key or self.digest).hex()


class ItemEmitted(ItemEvent, frozen=True):
    """The item was published."""

    update: bool = False  # It replaces an earlier run's item with the same identity.
    page: bytes = b""  # For a keyed item: the fingerprint of the request that gave it.
    sole_of: bytes = b""  # For a keyless item: the `page_id` of a page that gave no other.
    # When the job first published its identity, and when its values last differed.
    first_seen: float = 0.0
    changed_at: float = 0.0


class ItemRemoved(ItemEvent, frozen=True):
    """A complete crawl no longer found the item. `item` is its last version."""


class ItemRetracted(ItemEvent, frozen=True):
    """The ItemEmitted at `emitted` was taken back, because its page has another result."""

    emitted: int
    update: bool = False  # That was an update.


class ItemWithheld(Event, frozen=True):
    """An item of a doubtful page waits for the run's verdict."""

    slot: bytes  # Its key in WITHHELD.
    provisional: ProvisionalItem

    @property
    def item(self) -> dict[str, Any]:
        """A new copy of the item."""
        item: dict[str, Any] = unpack(self.provisional.item.data)
        return item


class ProvisionalItemSet(Event, frozen=True):
    """An item that may yet be replaced was published, or, with None, was forgotten."""

    table: str  # WITHHELD or ERRBACK_ITEMS.
    slot: bytes
    provisional: ProvisionalItem | None


class ItemUnchanged(ItemData, frozen=True):
    """An item equals an earlier run's. It is logged whole only if a plugin asks for that."""


class ItemDropped(Event, frozen=True):
    """An item was not published, as a repeat or because a step raised Drop."""

    request: int
    reason: str
    key: bytes = b""
    digest: bytes = b""  # With `key`, the earlier item that this one repeats.
    page: bytes = b""  # As in ItemEmitted.
    sole_of: bytes = b""


# Sites


class CookiesSet(Event, frozen=True):
    """An answer changed a cookie jar."""

    jar: str
    changes: bytes


class RobotsRead(Event, frozen=True):
    """An origin's robots.txt was fetched."""

    origin: str
    text: str


class HostChanged(Event, frozen=True):
    """A host's health changed."""

    host: str
    health: Health


class HostWorked(Event, frozen=True):
    """A GET was answered well, so it can serve as a probe. A PageDone implies the same."""

    host: str
    spec: RequestSpec


class WalkMoved(Event, frozen=True):
    """An id walk began, or learnt the result of one id."""

    key: bytes
    walk: Walk
    missed: bool = False
    continued: bool = False  # It began where an earlier run left off.


# Maintenance


class Replayed(Event, frozen=True):
    """`replay --commit` began to change the job."""

    invocation: Invocation | None = None  # Of the spider that was replayed.


class UpgradeStarted(Event, frozen=True):
    """The rows that follow are those that a job of format 1 lacked."""


class JobUpgraded(Event, frozen=True):
    """A job of format 1 was given a baseline, and its finished runs count as accepted."""

    baseline: Baseline
    profile: RunProfile  # Of the current run so far.
    accepted_run: int
    accepted_seq: int
    accepted_at: float
    changes: ChangeCounts


class Compacted(Event, frozen=True):
    """The tables start again from here. Whatever is left before it is only history."""

    state: JobState
    items_after: int  # `--drop-items` may have taken any item up to this event.


class RowsSet(Event, frozen=True):
    """Sets rows directly, where no other event says what they are.

    It takes a sequence number for each row, so that checkpoints are spaced by the work done.
    """

    table: str
    rows: bytes  # A packed list of keys and values; None deletes.
