"""Everything that the log records.

Events are stored under their class and field names: rename none, and give new fields a default.
"""

from typing import Any

import attrs

from crawlkit.core.records import Bloom, Health, Invocation, Landing, State, Walk
from crawlkit.core.tasks import Ask, StoredPage, Task
from crawlkit.core.values import unpack


@attrs.frozen
class Event:
    seq: int
    at: float  # Seconds since 1970.


@attrs.frozen
class RunStarted(Event):
    run: int
    incremental: bool
    bloom: Bloom | None = None  # With `seen_filter = "bloom"`.


@attrs.frozen
class SpiderStarted(Event):
    """A process began work on the current run."""

    invocation: Invocation
    alone: bool = True  # No other worker was crawling.


@attrs.frozen
class RunPaused(Event):
    reason: str
    alone: bool = True  # Otherwise only this worker has left, and the run goes on.


@attrs.frozen
class RunFinished(Event):
    counts: dict[str, int]


@attrs.frozen
class RunReopened(Event):
    pass


@attrs.frozen
class SeedingStarted(Event):
    """`start_requests` is being read from its beginning."""


@attrs.frozen
class SeedRepeated(Event):
    """It gave a `dont_filter` request that an earlier reading had already issued."""

    fingerprint: bytes


@attrs.frozen
class SeedingFinished(Event):
    pass


@attrs.frozen
class RequestEvent(Event):
    """A step in one request's life. `task.previous` leads back to the step before."""

    task: Task

    @property
    def url(self) -> str:
        return self.task.current.url


@attrs.frozen
class RequestIssued(RequestEvent):
    """The request entered the frontier."""


@attrs.frozen
class RequestReopened(RequestEvent):
    """A failed request entered the frontier again."""

    failure: int  # The sequence number of its RequestFailed.


@attrs.frozen
class Attempted(RequestEvent):
    """The request left its place in the frontier."""

    sent: float  # When it went out, or 0 if it did not.
    status: int


@attrs.frozen
class Requeued(Attempted):
    then: Task


@attrs.frozen
class RequestRedirected(Requeued):
    pass


@attrs.frozen
class RequestRetried(Requeued):
    cause: str


@attrs.frozen
class RequestHeld(Requeued):
    """It is out of retries, and fails unless its host turns out to be down."""

    cause: str


@attrs.frozen
class PageDone(Attempted):
    page: StoredPage
    items: int
    duplicates: int  # Links to requests that the run already knew.
    unchanged: bool = False  # The server answered 304.


@attrs.frozen
class PageMissing(Attempted):
    pass


@attrs.frozen
class RequestDropped(Attempted):
    reason: str
    detail: str = ""


@attrs.frozen
class RequestFailed(Attempted):
    cause: str
    traceback: str = ""
    page: StoredPage | None = None
    revoked: bool = False  # It had ended well, but its page proved to be a login form.


@attrs.frozen
class LinkDropped(Event):
    """A request was refused before it entered the frontier. Recorded once a run for each."""

    url: str
    fingerprint: bytes
    parent: int
    reason: str
    detail: str = ""
    start: bool = False


@attrs.frozen
class LandingNoted(Event):
    page: bytes  # A fingerprint.
    landing: Landing


@attrs.frozen
class PageFetched(Event):
    """An answer to `self.fetch`."""

    fingerprint: bytes
    method: str
    url: str
    page: StoredPage
    requests: int


@attrs.frozen
class ItemEvent(Event):
    data: bytes = attrs.field(repr=False)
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


@attrs.frozen
class ItemEmitted(ItemEvent):
    update: bool = False  # It replaces an earlier run's item with the same key.


@attrs.frozen
class ItemRetracted(ItemEvent):
    """`replay --commit` took back the ItemEmitted at `emitted`."""

    emitted: int
    update: bool = False  # That was an update.


@attrs.frozen
class ItemDropped(Event):
    request: int
    reason: str
    key: bytes = b""
    digest: bytes = b""  # With `key`, the earlier item that this one repeats.


@attrs.frozen
class CookiesSet(Event):
    jar: str
    changes: bytes = attrs.field(repr=False)


@attrs.frozen
class RobotsRead(Event):
    origin: str
    text: str


@attrs.frozen
class HostChanged(Event):
    host: str
    health: Health


@attrs.frozen
class HostWorked(Event):
    """A GET was answered well, so it can serve as a probe. PageDone says as much of a page."""

    host: str
    ask: Ask = attrs.field(repr=False)


@attrs.frozen
class WalkMoved(Event):
    key: bytes
    walk: Walk
    missed: bool = False


@attrs.frozen
class Replayed(Event):
    """`replay --commit` began to mend the job."""


@attrs.frozen
class Compacted(Event):
    """The tables start again from here. Whatever is left before it is only history."""

    state: State = attrs.field(repr=False)
    items_after: int  # `--drop-items` may have taken any item up to this event.


@attrs.frozen
class RowsSet(Event):
    """Rows that stand for folded or mended events. It takes a sequence number for each row."""

    table: str
    rows: bytes = attrs.field(repr=False)  # A packed list of keys and values; None deletes.
