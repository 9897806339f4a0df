"""The one interface through which actors and commands reach a job."""

import math
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import TypeVar

import attrs
import trio

from crawlkit.concurrency import Signal
from crawlkit.model.errors import CrawlkitError
from crawlkit.model.events import Event
from crawlkit.model.leases import Lease, LeaseBatch
from crawlkit.model.schema import Pair
from crawlkit.model.settings import Settings
from crawlkit.rules.transaction import Transaction
from crawlkit.web.urls import Url

T = TypeVar("T")
Kinds = Collection[type[Event]]


@attrs.frozen
class Worker:
    """A process that is running the job."""

    id: str
    rate: float  # Pages a second, lately.


class StagedJob(ABC):
    """What `compact` or `replay --rebuild` would put in a job's place. Nobody sees it until then.

    It starts empty, but for the job's cursors, which stay as they are.
    """

    @abstractmethod
    async def add_events(self, events: Sequence[Event]) -> None:
        """Never none, and in order. Their sequence numbers have gaps."""

    @abstractmethod
    async def keep_pages(self, keys: Sequence[bytes]) -> int:
        """These bodies stay, and all others go. Returns how many of them the job has."""

    @abstractmethod
    async def add_rows(self, table: str, rows: Sequence[Pair]) -> None:
        """Never none, and each table's in order. Together they are the tables as of the head."""

    @abstractmethod
    async def publish(self) -> None:
        """Replace the job in one durable step, and bring the store's `head` up to date."""


class Store(ABC):
    """A log of events, the tables derived from it, stored pages, and followers' cursors.

    `commit` and `read` run the core's rules against the tables. A store may run a rule more than
    once, so rules change nothing but the ledger that they are given.
    """

    # Whether bodies are stored when the spider does not say.
    keeps_pages = True
    # Whether several processes may write it at once.
    shared = False

    def __init__(self, location: str) -> None:
        self.location = location
        self.head = 0  # The last durable event.
        self.grew = Signal()  # `head` rose.
        self.changed = Signal()  # A lease or a turn may have become possible.

    @abstractmethod
    def now(self) -> float:
        """Seconds since 1970, by the clock that the job's times are kept in."""

    async def wait_for_change(self, until: float) -> None:
        if until == math.inf:
            await self.changed.wait()
            return
        # The margin keeps rounding from waking us a moment before `now()` reaches the time.
        with trio.move_on_after(max(until - self.now(), 0.0) + 1e-5):
            await self.changed.wait()

    @abstractmethod
    async def commit(
        self,
        rule: Callable[[Transaction], T],
        pages: Mapping[bytes, bytes] | None = None,
        leases: Sequence[Lease] = (),
    ) -> T:
        """Make the rule's events and the pages durable, all or none, and end the leases.

        The ids of leases that have passed to another worker are in `ledger.stale`.
        """

    @abstractmethod
    async def read(self, query: Callable[[Transaction], T]) -> T: ...

    @abstractmethod
    async def events(self, after: int, kinds: Kinds = ()) -> tuple[list[Event], int]:
        """Some of the next durable events of those kinds, and how far the log was read."""

    async def event(self, seq: int) -> Event | None:
        """None if compaction has folded it away."""
        events, _ = await self.events(seq - 1)
        return events[0] if events and events[0].seq == seq else None

    @abstractmethod
    async def page(self, key: bytes) -> bytes | None:
        """A compressed body."""

    @abstractmethod
    async def forget_pages(self, before_run: int) -> None:
        """Delete the bodies that were stored for those earlier, not incremental, runs."""

    @abstractmethod
    async def cursors(self) -> dict[str, bytes]: ...

    @abstractmethod
    async def save_cursor(self, name: str, cursor: bytes) -> None: ...

    @abstractmethod
    async def lease(self, limit: int, settings: Settings) -> LeaseBatch:
        """Up to `limit` requests whose hosts may be asked now. It does not wait for any."""

    @abstractmethod
    def release(self, lease: Lease, latency: float, *, troubled: bool) -> None:
        """The exchange is over. After trouble, nothing more goes to the host until the commit."""

    @abstractmethod
    def host_slot(
        self, url: Url, settings: Settings, *, nested: bool
    ) -> AbstractAsyncContextManager[None]:
        """Wait for the host's pace and limit, for a request that is not in the frontier.

        A nested request is made while its task holds a place already, so it waits for no other.
        """

    async def run_as_leader(
        self, name: str, work: Callable[[], Awaitable[None]], *, may_submit: bool = False
    ) -> None:
        """Do the work once no other worker is doing it. A job with one writer has no rival.

        If the duty passes to another, the work is cancelled, the cursor of that name can no longer
        be saved, and the wait begins again. The run does not end while work that `may_submit`
        requests is behind, and once one worker has done such work, the others return without it.
        """
        await work()

    async def vote_to_finish(self) -> bool:
        """This worker's duties have nothing to submit as of `head`. Is that so for all workers?"""
        return True

    @abstractmethod
    async def size(self) -> int:
        """The bytes that the job takes up."""

    def draft(self, *, with_log: bool) -> AbstractAsyncContextManager[StagedJob]:
        """Without the log, only the tables are replaced, and pages are untouched.

        Raise CrawlkitError, here or on publishing, if another process writes the job meanwhile.
        """
        raise CrawlkitError("This kind of job cannot be compacted or rebuilt.")

    async def count_pages(self) -> int | None:
        """How many bodies are stored, if that is known."""
        return None

    async def free_space(self) -> int | None:
        """The bytes that a draft may take up, if that is known."""
        return None

    @property
    def scratch_dir(self) -> Path | None:
        """A private folder for large working files, if the job has one."""
        return None

    async def workers(self) -> list[Worker]:
        """Who is running the job now."""
        return []

    async def refresh(self) -> None:  # noqa: B027
        """Bring `head` up to date with what other processes have written."""

    async def close(self) -> None:  # noqa: B027
        """Release the job. It must be safe to call while cancelled."""
