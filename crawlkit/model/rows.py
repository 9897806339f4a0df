"""The rows of the derived tables. history.py, page_results.py and verdicts.py have the rest.

These are stored as arrays: add fields only at the end, with a default.
"""

import enum
from typing import NamedTuple

import msgspec

from crawlkit.model.history import ChangeCounts
from crawlkit.model.queued import QueuedRequest
from crawlkit.model.request import RequestSpec
from crawlkit.model.verdicts import MutableRow, Verdict
from crawlkit.web.record import Record

# The format of the events and rows in this package. See docs/job-format.md.
FORMAT = 3
# What `Invocation.urls` holds when the seed list came through a pipe.
PIPED = "-"


class Invocation(Record, frozen=True):
    """How a spider was started, so that later commands need not be told again."""

    name: str = ""
    file: str = ""
    class_name: str = ""
    source: str = ""  # A hash of the spider's code.
    arguments: dict[str, str] = {}
    overrides: dict[str, str] = {}  # As given to `-s`.
    outputs: tuple[str, ...] = ()
    plugins: tuple[str, ...] = ()  # As given to `--plugin`.
    csv_raw: bool = False  # So that `export` need not load the spider.
    urls: str = ""  # The seed list that the run was given with `--urls`, or PIPED.
    urls_hash: str = ""
    item_key: tuple[str, ...] = ()
    volatile_fields: tuple[str, ...] = ()
    scope: str = ""  # A hash of the scope and item settings, a space, and one of the start URLs.
    ignore_params: tuple[str, ...] = ()  # URL parameters that are left out of fingerprints.
    user_agent: str = ""  # Whose robots.txt rules the crawl obeyed. Empty if it obeyed none.
    start_url: str = ""  # The URL that was given in place of a spider's file.
    seed_host: str = ""  # The origin of a seed list that has exactly one host.

    @property
    def edition(self) -> str:
        """What differs after an edit: the code, the scope and item settings, or the seed list."""
        return f"{self.source} {self.scope} {self.urls_hash}"

    @property
    def page_edition(self) -> str:
        """The part of `edition` that decides what one page gives."""
        return f"{self.source} {self.scope.partition(' ')[0]}"


class Bloom(MutableRow):
    """The shape of a Bloom filter."""

    blocks: int
    hashes: int
    room: int  # How many more fingerprints it takes before it would pass its error rate.


class JobState(MutableRow):
    """The job as a whole, and its current run."""

    seq: int = 0  # The last event applied.
    at: float = 0.0  # The time of the last event that was not maintenance.
    run: int = 0
    incremental: bool = False
    first_seq: int = 0  # The run's RunStarted.
    started_at: float = 0.0
    opened_at: float = 0.0  # When the latest process began.
    earlier_seconds: float = 0.0  # How long earlier processes worked on the run.
    finished: bool = False
    paused: str = ""  # A PauseReason.
    seeding: int = 0  # The latest SeedingStarted.
    seeded: bool = False  # All the start requests have been read.
    frontier_epoch: int = 0  # The latest run that began with an empty frontier.
    last_retraction: int = 0  # The latest ItemRetracted.
    pending: int = 0
    busy_hosts: int = 0  # Hosts with pending requests.
    callbacks: dict[str, int] = {}  # Pending requests, by callback.
    counts: dict[str, int] = {}
    invocation: Invocation = Invocation()
    in_maintenance: bool = False  # The latest events come from `compact` or `replay --commit`.
    run_filter: Bloom | None = None
    cross_run_filter: Bloom | None = None

    finished_at: float = 0.0
    utc_offset: int = 0  # Of local time when the run began, in seconds.
    login_started_at: float = 0.0
    login_finished_at: float = 0.0
    login_headers: dict[str, str] = {}  # As in the latest LoginFinished.

    # The current run, as its audit needs to know it.
    full: bool = False  # It skips no GET as seen or unchanged.
    complete: bool = True  # It skipped nothing as seen or too old, and continued no id walk.
    was_edited: bool = False  # The spider was edited in mid-run.
    spared_links_run: int = 0  # The latest run that spared a page that has links.
    # Of the spared pages that repeat other pages' links or keys: the earliest `fetched_run`, or 0.
    spared_repeats_since: int = 0
    announced: int = 0  # Items that were given out as they came, and are not published.
    verdict: Verdict | None = None
    concluded: bool = False  # The verdict covers all that the run has done, and was acted on.

    # The latest accepted run before the current one, and what has changed since it ended.
    baseline_run: int = 0
    baseline_end: int = 0
    baseline_item_key: tuple[str, ...] = ()
    changes: ChangeCounts = msgspec.field(default_factory=ChangeCounts)

    # The latest RunAccepted. It can be the current run's.
    accepted_run: int = 0
    accepted_seq: int = 0
    accepted_at: float = 0.0
    last_full_at: float = 0.0  # When the latest accepted run that skipped nothing began.

    format: int = FORMAT  # Of the events so far. Older ones wait for store/migration/.
    is_migrating: bool = False

    @property
    def elapsed(self) -> float:
        """Seconds of work on this run, over all its restarts."""
        return self.earlier_seconds + max(self.at - self.opened_at, 0.0)

    @property
    def clean(self) -> bool:
        """Nothing failed, and the run crawled something or had good reason not to."""
        return self.has_crawled and not self.counts.get("failed")

    @property
    def has_crawled(self) -> bool:
        """The run has done a page, or had good reason not to."""
        return any(map(self.counts.get, ("pages", "spared", "expected_skips")))

    @property
    def ignored_params(self) -> tuple[str, ...]:
        return self.invocation.ignore_params

    @property
    def reasons_held(self) -> list[str]:
        """A sentence for each reason why the current run is held, if it is."""
        return self.verdict.problem_texts if self.verdict and self.is_held else []

    @property
    def is_held(self) -> bool:
        return self.verdict is not None and not self.verdict.accepted

    @property
    def is_overruled(self) -> bool:
        """The current run was held, and the user has accepted it."""
        return self.verdict is not None and self.verdict.by_user

    @property
    def is_accepted(self) -> bool:
        """The current run was accepted, and all that waited for that has been published."""
        return self.run > 0 and self.accepted_run == self.run


class Run(MutableRow):
    """One run, past or current."""

    first_seq: int
    started_at: float
    incremental: bool
    finished_at: float = 0.0
    counts: dict[str, int] = {}
    verdict: Verdict | None = None
    accepted_at: float = 0.0
    changes: ChangeCounts = msgspec.field(default_factory=ChangeCounts)
    baseline_run: int = 0  # The accepted run before it, since which its changes are counted.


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
    fetched: int = 0  # The latest event in which `self.fetch` got it.
    first_done_run: int = 0  # What `seen()` and `once` go by. 0 until it is published.
    parsed_run: int = 0  # The latest run in which a callback's result for it was used.
    fetched_at: int = 0
    failed_run: int = 0  # The latest run that it failed in.
    failed_runs: int = 0  # How many runs it has failed in since it last worked.
    failing_since: int = 0  # The first of them.
    requested_run: int = 0  # The latest run that asked for it directly, not through a redirect.
    version: bytes = b""  # From a later link, for a pending request that has none.


class Failure(Record, frozen=True):
    """A failed request, which `retry` can put back in the frontier."""

    queued: QueuedRequest
    run: int
    runs: int  # How many runs it has failed in.
    at: float
    status: int
    cause: str
    traceback: str


class Health(Record, frozen=True):
    """Whether a host is up, as far as its recent answers show."""

    down: bool = False
    since: float = 0.0  # When it went down, or when the consecutive failures began.
    cause: str = ""
    consecutive_failures: tuple[int, ...] = ()  # The ids of the requests.
    paused_until: float = 0.0  # By Retry-After.
    probes: int = 0  # Those that have failed since this process began.
    probed_at: float = 0.0
    robots_failures: int = 0
    recovered_at: float = 0.0


class Host(MutableRow):
    """One host's queue lengths, pace and health."""

    frontier_epoch: int = 0  # The three counts are out of date unless this equals the state's.
    pending: int = 0
    due: int = 0
    parked: int = 0
    sent_at: float = 0.0
    start_scheme: str = ""  # Set if a start request named this host.
    probe_requests: tuple[RequestSpec, ...] = ()  # The latest GETs that worked, newest first.
    health: Health = Health()
    lied_in_run: int = 0  # While this is set, none of its pages is spared.


class Robots(Record, frozen=True):
    """An origin's robots.txt, and when it was read."""

    at: float
    text: str


class PreparedItem(NamedTuple):
    """An item that has been checked and packed, with the hashes by which repeats are known."""

    data: bytes
    key: bytes  # A hash of its `item_key`, if any.
    digest: bytes  # A hash of all but its volatile fields.
    content: bytes  # A hash of its `content_key`, if any.
    filled: tuple[str, ...] = ()  # The fields that have a value.
    empty: tuple[str, ...] = ()  # The others.


class RedirectTarget(Record, frozen=True):
    """The first `once` request or walked id that a redirect sent to a page."""

    queued: QueuedRequest
    shared: bool = False  # Another has been sent there since.


class SeedCounts(MutableRow):
    """Counts of one `dont_filter` start request, which no fingerprint keeps from repeating."""

    run: int = 0
    issued: int = 0  # In that run, or carried into it.
    unsettled: int = 0  # Those that are pending or have failed.
    seeding: int = 0  # The reading of `start_requests` that last gave it.
    times_read: int = 0  # How often that reading has given it.


class Walk(Record, frozen=True):
    """How far an id walk has got."""

    template: QueuedRequest  # Its URL has `{}` for the id.
    start: int
    max_misses: int
    run: int = 0
    hit: int = 0  # The highest id that was a page.
    runner_up: int = 0  # The next highest, in case that one proves to be a miss.
    issued: int = 0  # The highest id issued in this run.
    reach: int = 0  # The highest id issued in earlier runs.
    errors: int = 0  # Failures and incomplete pages past the highest hit.
    has_404s: bool = False  # The site has said of some id that it does not exist.
    recent_hits: dict[int, int] = {}  # The signatures of the highest hits' items, by id.
    soft_404s: tuple[int, ...] = ()  # The signatures of the items that stand for no page.
