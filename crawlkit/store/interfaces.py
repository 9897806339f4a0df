"""The interfaces through which actors and commands reach a job, one for each kind of work.

- `JobReader` reads the log, the tables and the stored pages.
- `JobWriter` also commits. It has a `Frontier`, a `Coordinator` and, usually, `Maintenance`.
- `Frontier` hands out the requests that may be sent now.
- `Coordinator` shares out the work that only one worker of a cluster may do.
- `Maintenance` replaces the log or the tables, for compaction, rebuilding and packing.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import TypeVar

import attrs
import trio

from crawlkit.concurrency import Signal
from crawlkit.model.errors import CrawlkitError
from crawlkit.model.events import Event
from crawlkit.model.leases import Lease, LeaseBatch
from crawlkit.model.rows import FORMAT
from crawlkit.model.schema import Pair
from crawlkit.model.settings import Settings
from crawlkit.rules.runs import StartMode
from crawlkit.rules.transaction import Transaction
from crawlkit.store.codec import Records
from crawlkit.web.urls import Url

T = TypeVar("T")
# The event classes that a caller wants. An empty collection means all of them.
Kinds = Collection[type[Event]]

# The names under which log consumers save their cursors. They are stored, so they never change.
OUTPUT_PREFIX = "output:"
PLUGIN_PREFIX = "plugin:"
ON_ERROR_CURSOR = "on_error"


def output_cursor(name: str) -> str:
    return OUTPUT_PREFIX + name


def plugin_cursor(name: str) -> str:
    return PLUGIN_PREFIX + name


def output_name(cursor: str) -> str | None:
    """Return the name of the output that owns this cursor, or None if no output does."""
    if cursor.startswith(OUTPUT_PREFIX):
        return cursor.removeprefix(OUTPUT_PREFIX)
    return None


class JobBusy(CrawlkitError):
    """Another process is writing the job."""


@attrs.frozen
class Worker:
    """A process that is running the job."""

    id: str
    rate: float  # Pages a second, lately.


class JobReader(ABC):
    """A log of events, the tables derived from it, stored pages, and log consumers' cursors."""

    # False if the tables are made from the log for this reader, so there are none to verify.
    has_saved_tables = True

    def __init__(self, location: str) -> None:
        self.location = location
        self.head = 0  # The sequence number of the last durable event.
        self.grew = Signal()  # Fired when `head` rises.

    @abstractmethod
    def now(self) -> float:
        """Return the seconds since 1970, by the clock that the job's times are kept in."""

    @abstractmethod
    async def read(self, query: Callable[[Transaction], T]) -> T:
        """Run a query against the tables. It may be run more than once, so it changes nothing."""

    @abstractmethod
    async def events(self, after: int, kinds: Kinds = ()) -> tuple[list[Event], int]:
        """Return some of the next durable events of those kinds, and how far the log was read."""

    @abstractmethod
    async def event(self, seq: int) -> Event | None:
        """Return the event with this sequence number, or None if compaction has removed it."""

    @abstractmethod
    async def page(self, key: bytes) -> bytes | None:
        """Return what is stored under a body's key. `Bodies.read` gives the body itself."""

    @abstractmethod
    async def cursors(self) -> dict[str, bytes]:
        """Return each log consumer's saved cursor, by the consumer's name."""

    @abstractmethod
    async def size(self) -> int:
        """Return the bytes that the job takes up."""

    async def stored_format(self) -> int:
        """Return the format that the job was last written in."""
        return FORMAT

    async def count_pages(self) -> int | None:
        """Return how many bodies are stored, if that is known."""
        return None

    @property
    def local_folder(self) -> Path | None:
        """The job's own folder, if it is kept in one. Large working files go there."""
        return None

    async def workers(self) -> list[Worker]:
        """Return the processes that are running the job now."""
        return []

    async def refresh(self) -> None:  # noqa: B027
        """Bring `head` up to date with what other processes have written."""

    async def close(self) -> None:  # noqa: B027
        """Release the job. It must be safe to call while cancelled."""


class Frontier(ABC):
    """Hands out queued requests, within each host's pace and limit."""

    def __init__(self, now: Callable[[], float]) -> None:
        self._now = now
        # Fired by each commit, release and freed host slot: a lease may have become possible.
        self.changed = Signal()

    @abstractmethod
    async def lease(self, limit: int, settings: Settings) -> LeaseBatch:
        """Return up to `limit` requests that may be sent now, without waiting for any."""

    @abstractmethod
    def release(self, lease: Lease, latency: float, *, failed: bool) -> None:
        """Free the host slot of a lease whose exchange is over. The lease ends with its commit.

        If it `failed` with a transient error, the host gets no other request until that commit.
        """

    @abstractmethod
    def host_slot(
        self, url: Url, settings: Settings, *, nested: bool
    ) -> AbstractAsyncContextManager[None]:
        """Wait for the host's pace and limit, for a request that is not in the frontier.

        A `nested` request is made by a task that holds a slot already. It does not wait for a
        second one, because that could deadlock.
        """

    async def wait_for_change(self, until: float) -> None:
        """Wait until `changed` fires, or until the job's clock reaches that time."""
        if until == math.inf:
            await self.changed.wait()
            return
        # The margin keeps rounding from waking us a moment before the clock reaches the time.
        with trio.move_on_after(max(until - self._now(), 0.0) + 1e-5):
            await self.changed.wait()


class Coordinator(ABC):
    """Shares out the work that only one worker may do at a time, such as feeding a plugin."""

    # Whether several processes may write the job at once.
    shared: bool

    @abstractmethod
    def start_mode(
        self, txn: Transaction, requested: StartMode, settings: Settings, command_started_at: float
    ) -> StartMode:
        """Return the mode to open the run with: JOIN, if this worker belongs to the current run.

        Call it in the commit that opens the run. `command_started_at` is on the job's clock.
        """

    @abstractmethod
    async def run_as_leader(
        self, name: str, work: Callable[[], Awaitable[None]], *, may_submit: bool = False
    ) -> None:
        """Do the work while holding the leader lock of that name.

        If the lock passes to another worker, the work is cancelled, the cursor of that name can no
        longer be saved, and the wait for the lock begins again.

        Work that `may_submit` requests keeps the run from finishing until it has caught up. Once
        one worker has completed such work, the others return without doing it.
        """

    @abstractmethod
    async def vote_to_finish(self) -> bool:
        """Declare that this worker has nothing more to submit, and return whether none has."""


class SoleWorker(Coordinator):
    """The coordinator of a job with one writer, which leads everything."""

    shared = False

    def start_mode(
        self, txn: Transaction, requested: StartMode, settings: Settings, command_started_at: float
    ) -> StartMode:
        return requested

    async def run_as_leader(
        self, name: str, work: Callable[[], Awaitable[None]], *, may_submit: bool = False
    ) -> None:
        await work()

    async def vote_to_finish(self) -> bool:
        return True


class StagedJob(ABC):
    """A replacement for a job, which nobody sees until it is published.

    It starts empty, but for the job's cursors, which stay as they are.
    """

    @abstractmethod
    async def add_events(self, events: Sequence[Event]) -> None:
        """Append at least one event, in order. Their sequence numbers may have gaps."""

    @abstractmethod
    async def keep_pages(self, keys: Sequence[bytes]) -> int:
        """Copy these bodies from the job, and return how many of them it has."""

    @abstractmethod
    async def add_rows(self, table: str, rows: Sequence[Pair]) -> None:
        """Append at least one row, in key order. In the end the rows are the tables at the head."""

    @abstractmethod
    async def publish(self) -> None:
        """Replace the job in one durable step, and bring the writer's `head` up to date."""


class Maintenance(ABC):
    """Replaces a job's log or tables, for `compact`, `replay --rebuild` and packing."""

    @abstractmethod
    def stage(self, *, with_log: bool) -> AbstractAsyncContextManager[StagedJob]:
        """Begin a replacement. Without the log, it replaces only the tables, and keeps all pages.

        Raises JobBusy, here or on publishing, if another process writes the job meanwhile.
        """

    async def free_space(self) -> int | None:
        """Return the bytes that a replacement may take up, if that is known."""
        return None

    @abstractmethod
    async def packed_until(self) -> int:
        """Return the last event of the packed records. A staged log is all packed."""

    @abstractmethod
    async def read_records(self, after: int, limit: int) -> Records:
        """Return the next few records that hold events past `after`."""

    @abstractmethod
    async def replace_records(self, packed_until: int, records: Records) -> bool:
        """Durably put packed records in place of those with the same events, all or none.

        Return False if the packed records no longer end at `packed_until`.
        """

    async def shrink(self) -> None:  # noqa: B027
        """Give back the space that packing has freed."""


class JobWriter(JobReader):
    """A job that this process may change."""

    frontier: Frontier
    coordinator: Coordinator
    maintenance: Maintenance | None = None  # None if the job cannot be compacted or rebuilt.
    # Whether bodies are stored when the spider does not say.
    keeps_pages = True

    @abstractmethod
    async def commit(
        self,
        rule: Callable[[Transaction], T],
        pages: Mapping[bytes, bytes] | None = None,
        leases: Sequence[Lease] = (),
    ) -> T:
        """Run a rule, make its events and the pages durable, all or none, and end the leases.

        The rule may be run more than once, so it changes nothing but the transaction that it gets.
        Requests whose leases have passed to another worker are in the transaction's `lost_leases`.
        """

    @abstractmethod
    async def save_cursor(self, name: str, cursor: bytes) -> None:
        """Durably record how far a log consumer has read."""

    async def page_keys(self, group: int) -> AsyncIterator[list[bytes]]:
        """Yield the keys of a group's stored bodies, in batches that may be deleted meanwhile."""
        yield []

    async def delete_pages(self, keys: Sequence[bytes]) -> None:
        """Delete what is stored under these keys, which are all of one group."""
