"""The one result that each request leaves for its run, and what the job keeps of it afterwards.

These are stored as arrays: add fields only at the end, with a default.
"""

import enum

from crawlkit.model.verdicts import DoubtKind, MutableRow, Suspicion


class ResultKind(enum.IntEnum):
    READ = 0  # A callback read the page, or the page has moved for good.
    SPARED = 1  # It was not fetched, because its version is as it was.
    MISSING = 2
    FAILED = 3
    UNREAD = 4  # It was dropped before any callback could read it.


class PageRecord(MutableRow):
    """What a page gave. Once that is published, it is the page's row in PAGES."""

    run: int
    request: int  # The id of its request, which is the event that holds the request.
    callback: str
    parent: bytes = b""  # The fingerprint of the page that linked to it.
    items: int = 0
    found: int = 0  # Its items, changed or not, less blank ones and repeats of a key.
    # Hashes of its items, and of a single item's longest field. Neither has the page's URL or id.
    signatures: tuple[int, ...] = ()
    # For a page with a single item and no `item_key`: that item's digest.
    digest: bytes = b""
    emitted: int = 0  # A single item's event, if the page has that digest or may be spared.
    once: bool = False
    has_links: bool = False
    was_redirected: bool = False
    filled: dict[str, int] = {}  # How many of its items had a value in each field.

    # For sparing the page in an incremental job. See rules/fetching/sparing.py.
    version_hash: int = 0  # A hash of its version or validators, and of the spider's code.
    content: int = 0  # A hash of its items and links.
    fetched_run: int = 0  # The latest run that fetched it in full.
    has_repeats: bool = False  # Some of its links or keys had come from other pages first.
    has_version: bool = False
    spared: bool = False

    errback_items: tuple[int, ...] = ()  # Published events, which stand until the request works.
    checked_run: int = 0  # The latest run that asked whether the page is gone, and the answer.
    gone: bool = False
    unlinked_since: int = 0  # The first of the complete runs in a row that have asked.


class PageResult(MutableRow):
    """What became of one request in its run. A later result for the request overwrites it."""

    fingerprint: bytes
    record: PageRecord
    kind: ResultKind = ResultKind.READ
    produced: bool = True  # It gave an item with some value, a request, or a reason for neither.
    compared: bool = True  # False for a walk's miss, a known fault, and a left-over request.
    status: int = 200
    counter: str = "pages"  # Under which the run's figures count it.
    longest_field: str = ""

    # Its items, as the numbers of their events.
    published: tuple[int, ...] = ()
    staged: tuple[int, ...] = ()  # They wait to be published.
    replaced: tuple[int, ...] = ()  # Published ones that go when the staged ones come.
    unchanged_items: int = 0

    # What the job knew of the page before.
    old_signatures: tuple[int, ...] | None = None  # None for a new page.
    old_callback: str = ""  # Only if it had another.
    had_links: bool = False
    pairs: tuple[tuple[int, int], ...] = ()  # Some known items' events, before and now.

    suspicion: Suspicion | None = None
    believed: bool = False
    is_blank: bool = False  # It gave items, and all are blank.

    start: bool = False
    walk: bool = False
    is_get: bool = True
    variant: bytes = b""  # What follows the fingerprint in its `page_id`.
    target: bytes = b""  # The fingerprint of the other page that redirects led it to.
    landing: str = ""  # Where a redirect led it that may be a fault of the night.
    to_filters: bool = False  # The Bloom filters are to remember it, in place of a row.
    ran_errback: bool = False

    host: str = ""  # Only if it was spared, or could have been.
    has_lied: bool | None = None  # If it could have been spared: whether that would be wrong.

    retry_group: str = ""  # If it was fetched again in its run: why.
    is_second: bool = False  # It overwrote a result that had items.
    is_pending: bool = False  # Its request is in the frontier again.
    was_carried: bool = False  # An earlier run issued its request.
    has_moved: bool = False  # The redirect to its `landing` is permanent.

    @property
    def page_id(self) -> bytes:
        return self.fingerprint + self.variant

    @property
    def doubt_kind(self) -> DoubtKind | None:
        """Why it is doubtful, unless it is normal or believed."""
        return self.suspicion.kind if self.suspicion and not self.believed else None

    @property
    def is_placeholder(self) -> bool:
        """Whether it gave what stands for no page. A soft 404 does, however often it is seen."""
        if self.suspicion is None:
            return False
        return self.doubt_kind is DoubtKind.PLACEHOLDER or self.suspicion.kind is DoubtKind.SOFT_404

    @property
    def gave_the_same(self) -> bool:
        """Whether it is a known page, with the items that it gave before."""
        old = self.old_signatures
        return bool(old and old[:1] == self.record.signatures[:1])

    @property
    def gave_something_else(self) -> bool:
        """Whether it is a known page, and neither its item nor its longest field is as before."""
        old, new = self.old_signatures, self.record.signatures
        return old is not None and bool(new) and set(new).isdisjoint(old)

    @property
    def waiting_events(self) -> tuple[int, ...]:
        """The events that it takes to publish the page."""
        return (*self.replaced, *self.staged)

    @property
    def is_waiting(self) -> bool:
        """Whether publishing the run would change the items that the page has."""
        return bool(self.staged or self.replaced)
