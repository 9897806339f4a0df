"""Everything that the log records.

Events are stored under their class and field names: rename none, and give new fields a default.
"""

from typing import Any

import msgspec

from crawlkit.model.pages import StoredPage
from crawlkit.model.queued import QueuedRequest
from crawlkit.model.request import RequestSpec
from crawlkit.model.rows import Bloom, Health, Invocation, JobState, RedirectTarget, Walk
from crawlkit.model.values import unpack

# Fields whose name in the log differs from their name here.
_STORED_NAMES = {"queued": "task", "spec": "ask", "sole_worker": "alone"}

# Fields that are large or may hold secrets, so that `repr` and `crawlkit log` leave them out.
HIDDEN_FIELDS = frozenset({"data", "changes", "spec", "state", "rows"})


class Event(msgspec.Struct, frozen=True, rename=_STORED_NAMES):
    seq: int
    at: float  # Seconds since 1970.

    def __repr__(self) -> str:
        names = [name for name in self.__struct_fields__ if name not in HIDDEN_FIELDS]
        fields = ", ".join(f"{name}={getattr(self, name)!r}" for name in names)
        return f"{type(self).__name__}({fields})"


class RunStarted(Event, frozen=True):
    run: int
    incremental: bool
    bloom: Bloom | None = None  # With `seen_filter = "bloom"`.


class SpiderStarted(Event, frozen=True):
    """A process began work on the current run."""

    invocation: Invocation
    sole_worker: bool = True  # No other worker was crawling.


class RunPaused(Event, frozen=True):
    reason: str
    sole_worker: bool = True  # Otherwise only this worker has left, and the run goes on.


class RunFinished(Event, frozen=True):
    counts: dict[str, int]


class RunReopened(Event, frozen=True):
    pass


class SeedingStarted(Event, frozen=True):
    """`start_requests` is being read from its beginning."""


class SeedRepeated(Event, frozen=True):
    """It gave a `dont_filter` request that an earlier reading had already issued."""

    fingerprint: bytes


class SeedingFinished(Event, frozen=True):
    pass


class RequestEvent(Event, frozen=True):
    """A step in one request's life. `task.previous` leads back to the step before."""

    queued: QueuedRequest

    @property
    def url(self) -> str:
        return self.queued.current.url


class RequestIssued(RequestEvent, frozen=True):
    """The request entered the frontier."""


class RequestReopened(RequestEvent, frozen=True):
    """A failed request entered the frontier again."""

    failure: int  # The sequence number of its RequestFailed.


class Attempted(RequestEvent, frozen=True):
    """The request left its place in the frontier."""

    sent: float  # When it went out, or 0 if it did not.
    status: int


class Requeued(Attempted, frozen=True):
    then: QueuedRequest


class RequestRedirected(Requeued, frozen=True):
    pass


class RequestRetried(Requeued, frozen=True):
    cause: str


class RequestHeld(Requeued, frozen=True):
    """It is out of retries, and fails unless its host turns out to be down."""

    cause: str


class PageDone(Attempted, frozen=True):
    page: StoredPage
    items: int
    duplicates: int  # Links to requests that the run already knew.
    unchanged: bool = False  # The server answered 304.


class PageMissing(Attempted, frozen=True):
    pass


class RequestDropped(Attempted, frozen=True):
    reason: str
    detail: str = ""


class RequestFailed(Attempted, frozen=True):
    cause: str
    traceback: str = ""
    page: StoredPage | None = None
    revoked: bool = False  # It had ended well, but its page proved to be a login form.


class LinkDropped(Event, frozen=True):
    """A request was refused before it entered the frontier. Recorded once a run for each."""

    url: str
    fingerprint: bytes
    parent: int
    reason: str
    detail: str = ""
    start: bool = False


class LandingNoted(Event, frozen=True):
    page: bytes  # A fingerprint.
    landing: RedirectTarget


class PageFetched(Event, frozen=True):
    """An answer to `self.fetch`."""

    fingerprint: bytes
    method: str
    url: str
    page: StoredPage
    requests: int


class ItemEvent(Event, frozen=True):
    data: bytes
    request: int  # The id of the task whose page gave it.
    key: bytes  # A hash of its `item_key`, if any.
    digest: bytes  # A hash of all but its volatile fields.
    content: bytes  # A hash of its `content_key`, if any.

    @property
    def item(self) -> dict[str, Any]:
        """A new copy of the item."""
        item: dict[str, Any] = unpack(self.data)
        return item

    @property
    def identity(self) -> str:
        """What a database should know its row by."""
        return (self.key or self.digest).hex()


class ItemEmitted(ItemEvent, frozen=True):
    update: bool = False  # It replaces an earlier run's item with the same key.


class ItemRetracted(ItemEvent, frozen=True):
    """`replay --commit` took back the ItemEmitted at `emitted`."""

    emitted: int
    update: bool = False  # That was an update.


class ItemDropped(Event, frozen=True):
    request: int
    reason: str
    key: bytes = b""
    digest: bytes = b""  # With `key`, the earlier item that this one repeats.


class CookiesSet(Event, frozen=True):
    jar: str
    changes: bytes


class RobotsRead(Event, frozen=True):
    origin: str
    text: str


class HostChanged(Event, frozen=True):
    host: str
    health: Health


class HostWorked(Event, frozen=True):
    """A GET was answered well, so it can serve as a probe. PageDone says as much of a page."""

    host: str
    spec: RequestSpec


class WalkMoved(Event, frozen=True):
    key: bytes
    walk: Walk
    missed: bool = False


class Replayed(Event, frozen=True):
    """`replay --commit` began to mend the job."""


class Compacted(Event, frozen=True):
    """The tables start again from here. Whatever is left before it is only history."""

    state: JobState
    items_after: int  # `--drop-items` may have taken any item up to this event.


class RowsSet(Event, frozen=True):
    """Rows that stand for folded or mended events. It takes a sequence number for each row."""

    table: str
    rows: bytes  # A packed list of keys and values; None deletes.
