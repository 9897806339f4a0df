"""What a job learns of its site, and what it concludes about a page or a run.

These are stored as arrays: add fields only at the end, with a default.
"""

import enum
from collections.abc import Iterable
from typing import NamedTuple, Self

import msgspec

from crawlkit.model.queued import QueuedRequest
from crawlkit.web.record import Record

# A doubtful page is believed once it has had the same result in this many accepted runs.
RUNS_TO_BELIEVE = 3
# An unlinked item goes on this accepted, complete run in a row without it.
RUNS_TO_REMOVE = 3
# A field is usual, a callback reliable, and its items all different, at this share.
USUAL_SHARE = 0.9
# Items whose keys are data, such as a dict by product id, would otherwise grow a row without end.
MAX_FIELDS = 500
# Values are compared for this many known items. They are drawn at random, as rows have patterns.
MAX_PAIRS = 1000


class MutableRow(msgspec.Struct, array_like=True, gc=False):
    """A row that is changed in place."""


class Tally(MutableRow):
    """Sums over some of one callback's pages."""

    pages: int = 0
    produced: int = 0
    empty: int = 0  # Pages that were empty or placeholders, 404s aside.
    items: int = 0
    filled: dict[str, int] = {}  # How many of the items had a value in each field.
    with_items: int = 0
    # Of the pages with items: those whose item no other gave, and the same for its longest field.
    unique_items: int = 0
    unique_texts: int = 0

    def add_filled(self, filled: dict[str, int]) -> None:
        totals = self.filled
        for name, count in filled.items():
            if name in totals:
                totals[name] += count
            elif len(totals) < MAX_FIELDS:
                totals[name] = count

    @classmethod
    def sum(cls, tallies: Iterable[Self]) -> Self:
        total = cls()
        for tally in tallies:
            for name in cls.__struct_fields__:
                if name != "filled":
                    setattr(total, name, getattr(total, name) + getattr(tally, name))
            total.add_filled(tally.filled)
        return total


class Sample(MutableRow):
    """One callback's pages in one run, by how good their results were."""

    normal: Tally = msgspec.field(default_factory=Tally)
    doubtful: Tally = msgspec.field(default_factory=Tally)
    worthless: Tally = msgspec.field(default_factory=Tally)  # Blank items and placeholders.

    @property
    def all_pages(self) -> Tally:
        return Tally.sum([self.normal, self.doubtful, self.worthless])


class Profile(MutableRow):
    """What one callback gave in accepted runs."""

    samples: list[Sample] = []  # Newest first.
    has_produced: bool = False
    is_reliable: bool = False  # Nearly all its pages produced something.
    usual_fields: tuple[str, ...] = ()
    longest_field: str = ""
    items_differ: bool = False  # Nearly all its pages gave an item that no other did.
    texts_differ: bool = False  # The same, for the longest field.
    comparisons: dict[str, int] = {}  # For each field, the runs that compared its values.
    unsteady_fields: tuple[str, ...] = ()  # Those that once changed in most items.
    predates_edit: bool = False  # The callback has had no page since the spider was edited.


class Baseline(MutableRow):
    """What the accepted runs before the current one showed."""

    edition: str = ""  # Of the latest one's spider. Empty if that was edited in mid-run.
    found: int = 0  # Its items, changed or not. Carried pages do not raise it.
    complete: bool = False
    complete_runs: tuple[int, ...] = ()  # The latest accepted runs that were complete.
    start_pages: tuple[bytes, ...] = ()  # The first of those that produced something.
    start_checksum: int = 0  # Of all its start pages, since a piped list has no hash.
    profiles: dict[str, Profile] = {}  # By callback.


class ProblemKind(enum.StrEnum):
    PAGES = "pages"
    FIELD = "field"
    ONE_VALUE = "one value"
    STRANGE_VALUES = "strange values"
    STARTS = "start pages"
    NO_START = "no start"
    ITEMS = "items"
    MIN_ITEMS = "min_items"


_PROBLEM_TEXTS = {
    ProblemKind.PAGES: (
        "The share of {callback}() pages that produce something fell"
        " from {before:.0%} to {after:.0%}."
    ),
    ProblemKind.FIELD: (
        "The share of {callback}() items that have {field!r} fell from {before:.0%} to {after:.0%}."
    ),
    ProblemKind.ONE_VALUE: (
        "In {after:.0%} of the known items of {callback}(), {field!r} changed to {value}."
    ),
    ProblemKind.STRANGE_VALUES: (
        "In {after:.0%} of the known items of {callback}(), {field!r} changed beyond recognition,"
        " as from {value}."
    ),
    ProblemKind.STARTS: (
        "The number of start pages that produce something fell from {before:,.0f} to {after:,.0f}."
    ),
    ProblemKind.NO_START: "No start request could be crawled.",
    ProblemKind.ITEMS: "The number of items found fell from {before:,.0f} to {after:,.0f}.",
    ProblemKind.MIN_ITEMS: "Items found: {after:,.0f}, and min_items is {before:,.0f}.",
}


class Problem(Record, frozen=True):
    """One reason to hold a run. `before` and `after` are shares or counts, by its kind."""

    kind: ProblemKind
    before: int | float = 0
    after: int | float = 0
    callback: str = ""
    field: str = ""
    examples: tuple[str, ...] = ()  # URLs.
    value: str = ""  # A wrong value, quoted and cut short.

    @property
    def text(self) -> str:
        """A sentence that says what is wrong."""
        return _PROBLEM_TEXTS[self.kind].format(**msgspec.structs.asdict(self))


class Verdict(Record, frozen=True):
    """Whether a finished run is accepted or held, and why."""

    accepted: bool
    problems: tuple[Problem, ...] = ()
    by_user: bool = False  # `crawlkit accept` overruled the problems.
    notes: tuple[str, ...] = ()  # Sentences for the summary.
    # A few of the pages that are doubtful, and of those that this run made believed.
    doubtful: tuple[str, ...] = ()
    believed: tuple[str, ...] = ()
    is_partial: bool = False  # Unusually many of its pages are empty or placeholders.

    @property
    def problem_texts(self) -> list[str]:
        return [problem.text for problem in self.problems]


class DoubtKind(enum.StrEnum):
    MISSING = "missing"  # A 404 or 410.
    EMPTY = "empty"  # It produced nothing.
    INCOMPLETE = "incomplete"  # Each of its items lacks a usual field.
    PARTLY_INCOMPLETE = "partly incomplete"  # Some of them do.
    REDIRECTED = "redirected"  # A temporary redirect took it to another request's page.
    PLACEHOLDER = "placeholder"  # It gave what many other pages did.
    SOFT_404 = "soft 404"  # It gave what an id walk's site gives for an unknown id.


class Suspicion(NamedTuple):
    """Why a result is doubtful. Two results are the same if their suspicions are equal."""

    kind: DoubtKind
    cause: str
    signature: int = 0  # What a placeholder has in common with the other pages.


class Doubt(Record, frozen=True):
    """A page whose result may be the site's bad night. rules/audit/doubts.py has its states."""

    queued: QueuedRequest
    suspicion: Suspicion
    status: int
    run: int  # The latest run in which it had this result.
    at: float
    accepted_runs: int = 0  # In how many it has had this result.
    counted_run: int = 0  # The latest of them, since a run can be judged more than once.
    known_since: int = 0  # The accepted run after which it is left out of comparisons.
    requeued_run: int = 0  # The run that put it back in the frontier, until it has a new result.

    @property
    def kind(self) -> DoubtKind:
        return self.suspicion.kind

    @property
    def cause(self) -> str:
        return self.suspicion.cause

    @property
    def believed(self) -> bool:
        return self.accepted_runs >= RUNS_TO_BELIEVE

    def is_open_in(self, run: int) -> bool:
        """Whether this is a result of that run, is not believed, and has not been asked again."""
        return self.run == run and not self.believed and not self.requeued_run
