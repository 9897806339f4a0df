"""What a job learns of its site, and what it concludes about a page or a run.

These are stored as arrays: add fields only at the end, with a default.
"""

import enum

import msgspec

from crawlkit.model.queued import QueuedRequest
from crawlkit.web.record import Record

# A doubtful page is believed once it has had the same result in this many accepted runs.
RUNS_TO_BELIEVE = 3


class MutableRow(msgspec.Struct, array_like=True, gc=False):
    """A row that `apply` changes in place."""


class Quality(enum.IntEnum):
    """How good a page's result was. A callback's pages are summed apart for each."""

    NORMAL = 0
    DOUBTFUL = 1
    BLANK = 2  # Doubtful, and it gave only items that lack all the usual fields.


class PageTally(Record, frozen=True):
    """What one page adds to the figures by which its run is judged."""

    produced: bool  # It gave an item with some value, a request, or a reason for giving none.
    compared: bool = True  # False for a walk's miss, and for a page with a known fault.
    quality: Quality = Quality.NORMAL
    returning: bool = False  # An earlier run did this page too.
    proven_start: bool = False  # It is a start page that has produced something before.
    items: int = 0
    filled: dict[str, int] = {}  # How many of its items had a value in each field.
    found: int = 0  # Its items, changed or not, less blank ones and repeats of a key.


class Tally(MutableRow):
    """A sum of PageTally."""

    pages: int = 0
    produced: int = 0
    items: int = 0
    filled: dict[str, int] = {}


class Sample(MutableRow):
    """One callback's compared pages in one run."""

    tallies: list[Tally] = msgspec.field(default_factory=lambda: [Tally() for _ in Quality])
    returning: int = 0
    failed: int = 0  # Requests that failed, and so are in no tally.


class Profile(MutableRow):
    """What one callback gives in this run, and what it gave before."""

    current: Sample = msgspec.field(default_factory=Sample)
    baseline: list[Sample] = []  # Of earlier accepted runs, newest first.
    usual_fields: tuple[str, ...] = ()
    has_produced: bool = False
    # URLs to show with a problem: this run's first pages, and the first with each field empty.
    urls: list[str] = []
    urls_by_empty_field: dict[str, list[str]] = {}


class RunProfile(MutableRow):
    """The figures of a whole run, whatever the callback."""

    found: int = 0
    complete: bool = True  # It skipped nothing as seen or too old, and continued no id walk.
    productive_starts: int = 0  # Start pages that produced something.
    proven_starts: int = 0  # Start pages that had produced something before.
    silent_starts: int = 0  # Those of `proven_starts` that produced nothing.
    seed_sum: int = 0  # A checksum of the start pages, since a piped list has no hash.
    mixed: bool = False  # The spider was edited in mid-run.


class Baseline(Record, frozen=True):
    """The latest accepted run before the current one. `run` is 0 if there is none."""

    run: int = 0
    profile: RunProfile = msgspec.field(default_factory=RunProfile)
    # The rest are as in that run's Invocation.
    source: str = ""
    urls_hash: str = ""
    scope: str = ""


class ProblemKind(enum.StrEnum):
    PAGES = "pages"  # A callback's share of pages that produce something.
    FIELD = "field"  # A field's fill rate.
    STARTS = "start pages"
    ITEMS = "items"
    MIN_ITEMS = "min_items"


class Problem(Record, frozen=True):
    """One reason to hold a run. `before` and `after` are shares or counts, by its kind."""

    kind: ProblemKind
    before: int | float
    after: int | float
    callback: str = ""
    field: str = ""
    examples: tuple[str, ...] = ()  # URLs.

    @property
    def subject(self) -> tuple[ProblemKind, str, str]:
        """What fell. Problems of different runs are the same if this is."""
        return self.kind, self.callback, self.field

    @property
    def text(self) -> str:
        """A sentence that says what fell, from what to what."""
        shares = f"from {self.before:.0%} to {self.after:.0%}"
        counts = f"from {self.before:,.0f} to {self.after:,.0f}"
        match self.kind:
            case ProblemKind.PAGES:
                return f"The share of {self.callback}() pages that produce something fell {shares}."
            case ProblemKind.FIELD:
                return (
                    f"The share of {self.callback}() items that have {self.field!r} fell {shares}."
                )
            case ProblemKind.STARTS:
                return f"The number of start pages that produce something fell {counts}."
            case ProblemKind.ITEMS:
                return f"The number of items found fell {counts}."
            case ProblemKind.MIN_ITEMS:
                return f"Items found: {self.after:,.0f}, and min_items is {self.before:,.0f}."


class Verdict(Record, frozen=True):
    """Whether a finished run is accepted or held, and why."""

    accepted: bool
    problems: tuple[Problem, ...] = ()
    by_user: bool = False  # `crawlkit accept` overruled the problems.
    notes: tuple[str, ...] = ()  # Of a first run: fields and callbacks that gave nothing.
    # A few of the pages that are doubtful, and of those that this run made believed.
    doubtful: tuple[str, ...] = ()
    believed: tuple[str, ...] = ()

    @property
    def problem_texts(self) -> list[str]:
        return [problem.text for problem in self.problems]


class DoubtKind(enum.StrEnum):
    MISSING = "missing"  # A 404 or 410.
    EMPTY = "empty"  # It produced nothing.
    INCOMPLETE = "incomplete"  # Each of its items lacks a usual field.
    PARTLY_INCOMPLETE = "partly incomplete"  # Some of them do.
    REDIRECTED = "redirected"  # A temporary redirect took it to another request's page.


class Doubt(Record, frozen=True):
    """A page whose result may be the site's bad night rather than the truth."""

    queued: QueuedRequest  # As it ended, with its redirects.
    kind: DoubtKind
    cause: str  # In words. Two results are the same if their causes are equal.
    status: int
    run: int  # The latest run in which it had this result.
    at: float
    tally: PageTally
    parsed: bool  # Its callback's result was used, rather than dropped as a duplicate.
    accepted_runs: int = 0  # In how many it has had this result.
    counted_run: int = 0  # The latest of them, since a run can be judged more than once.
    known_since: int = 0  # The accepted run after which it is left out of comparisons.
    drop_reason: str = ""  # If it ended as a dropped request.
    awaits_second_try: bool = False
    requeued_run: int = 0  # The run that put it back in the frontier, until it has a new result.

    @property
    def believed(self) -> bool:
        return self.accepted_runs >= RUNS_TO_BELIEVE

    @property
    def group(self) -> str:
        """Pages in one group probably share a fault, so a sample of them speaks for the rest."""
        age = "known" if self.known_since else "new"
        return f"{self.queued.spec.callback} {self.kind} {age}"

    def is_open_in(self, run: int) -> bool:
        """Whether this is a result of that run, is not believed, and has not been asked again."""
        return self.run == run and not self.believed and not self.requeued_run


class SecondTries(MutableRow):
    """How the second tries of one group of doubtful pages stand."""

    waiting: int = 0
    tried: int = 0
    healed: int = 0
