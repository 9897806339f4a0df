"""The rows of the derived tables.

These are stored as arrays: add fields only at the end, with a default.
"""

import enum

import msgspec

from crawlkit.model.queued import QueuedRequest
from crawlkit.model.request import RequestSpec
from crawlkit.web.record import Record


class MutableRow(msgspec.Struct, array_like=True, gc=False):
    """A record that `apply` changes in place."""


class Invocation(Record, frozen=True):
    """How a spider was started, so that later commands need not be told again."""

    name: str = ""
    file: str = ""
    class_name: str = ""
    source: str = ""  # A hash of the file.
    arguments: dict[str, str] = {}
    overrides: dict[str, str] = {}  # As given to `-s`.
    outputs: tuple[str, ...] = ()
    plugins: tuple[str, ...] = ()  # As given to `--plugin`.
    csv_raw: bool = False  # So that `export` need not load the spider.
    urls: str = ""  # The list that the run was given with `--urls`, or "-" for a pipe.
    urls_hash: str = ""
    item_key: tuple[str, ...] = ()


class Bloom(MutableRow):
    blocks: int
    hashes: int
    room: int  # How many more fingerprints it takes before it would pass its error rate.


class JobState(MutableRow):
    """The job as a whole, and its current run."""

    seq: int = 0  # The last event applied.
    at: float = 0.0
    run: int = 0
    incremental: bool = False
    first_seq: int = 0  # The run's RunStarted.
    started_at: float = 0.0
    opened_at: float = 0.0  # When the latest process began.
    earlier_seconds: float = 0.0
    finished: bool = False
    paused: str = ""
    seeding: int = 0  # The latest SeedingStarted.
    seeded: bool = False
    frontier_epoch: int = 0  # The latest run that began with an empty frontier.
    last_retraction: int = 0  # The latest ItemRetracted.
    pending: int = 0
    busy_hosts: int = 0
    callbacks: dict[str, int] = {}  # Pending requests, by callback.
    counts: dict[str, int] = {}
    invocation: Invocation = Invocation()
    in_maintenance: bool = False  # The latest events are upkeep, which does not move `at`.
    run_filter: Bloom | None = None
    cross_run_filter: Bloom | None = None

    @property
    def elapsed(self) -> float:
        return self.earlier_seconds + max(self.at - self.opened_at, 0.0)

    @property
    def clean(self) -> bool:
        """Nothing failed, and the run crawled something or had good reason not to."""
        counts = self.counts
        return not counts.get("failed") and bool(counts.get("pages") or counts.get("excused"))


class Run(MutableRow):
    first_seq: int
    started_at: float
    incremental: bool
    finished_at: float = 0.0
    counts: dict[str, int] = {}


class RequestStatus(enum.IntEnum):
    REDIRECT_TARGET = 0  # Only met as a redirect's target.
    PENDING = 1
    DONE = 2
    MISSING = 3
    FAILED = 4
    DROPPED = 5
    FILTERED = 6  # Never queued. A shorter or later route to it may still be.


class SeenEntry(MutableRow):
    """What the job remembers of a fingerprint."""

    status: RequestStatus = RequestStatus.REDIRECT_TARGET
    run: int = 0  # The latest run that met it.
    last: int = 0  # The latest event about it.
    done: int = 0  # The latest event in which its page reached a callback.
    fetched: int = 0  # The latest in which `self.fetch` got it.
    first_done_run: int = 0
    parsed_run: int = 0
    fetched_at: int = 0
    failed_run: int = 0  # The latest run that it failed in.
    failed_runs: int = 0


class Failure(Record, frozen=True):
    queued: QueuedRequest
    run: int
    runs: int  # How many runs it has failed in.
    at: float
    status: int
    cause: str
    traceback: str


class Health(Record, frozen=True):
    down: bool = False
    since: float = 0.0  # When it went down, or when the streak began.
    cause: str = ""
    consecutive_failures: tuple[int, ...] = ()  # The requests that have met trouble in a row.
    paused_until: float = 0.0
    probes: int = 0  # Those that have failed since this process began.
    probed_at: float = 0.0
    robots_failures: int = 0
    recovered_at: float = 0.0


class Host(MutableRow):
    frontier_epoch: int = 0  # The counts below are void unless this is the state's `floor`.
    pending: int = 0
    due: int = 0
    held: int = 0
    sent_at: float = 0.0
    start_scheme: str = ""  # Set if a start request named this host.
    probe_requests: tuple[RequestSpec, ...] = ()  # The latest GETs that worked, newest first.
    health: Health = Health()


class Robots(Record, frozen=True):
    at: float
    text: str


class ItemVersion(Record, frozen=True):
    """The latest item under a key, or the owner of a piece of content."""

    run: int
    digest: bytes


class RedirectTarget(Record, frozen=True):
    """The first `once` request or walked id that a redirect sent to a page."""

    queued: QueuedRequest
    shared: bool = False


class SeedCounts(MutableRow):
    """Counts of one `dont_filter` start request, which no fingerprint keeps from repeating."""

    run: int = 0
    issued: int = 0  # In that run, or carried into it.
    unsettled: int = 0
    seeding: int = 0
    times_read: int = 0  # How often that reading of `start_requests` has given it.


class Walk(Record, frozen=True):
    template: QueuedRequest  # Its URL has `{}` for the id.
    start: int
    max_misses: int
    run: int = 0
    hit: int = 0  # The highest id that was a page.
    runner_up: int = 0  # The next highest, in case that one proves to be a miss.
    issued: int = 0  # The highest id issued in this run.
    reach: int = 0  # The highest id issued in earlier runs.
    errors: int = 0  # Failures past the highest hit.
