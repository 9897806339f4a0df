"""What pages are compared by, and the rows in which the trap and copy rules keep what they learn.

The rows are stored as arrays: add fields only at the end, with a default.
"""

from collections.abc import Sequence

import msgspec

from crawlkit.model.rows import PreparedItem
from crawlkit.web.record import Record

PASSAGE_HASH_SIZE = 8


class PageSignature(msgspec.Struct, frozen=True):
    """What a page says beyond its own URL. See rules/fetching/traps.py."""

    passages: Sequence[bytes]  # A hash of each entry of its lists, and one of all the rest.
    links: dict[bytes, str]  # Its links by their hashes, with those that the run has already.
    digest: bytes  # A hash of both.


class ItemsSignature(msgspec.Struct, frozen=True):
    """What a page's items have in common with those of its copies. See rules/pages/copies.py."""

    text: bytes  # A hash of the items, less their keys and the targets of their links.
    page: bytes  # What identifies the page from run to run: its items' keys, or else its URL.
    dropped: Sequence[PreparedItem] = ()  # The items, if the callback has dropped them.


class Visit(Record, frozen=True):
    """What the trap rule found on a page, when a run last reached it."""

    run: int
    cut: bool = False  # It was not fetched. The other fields are then blank.
    digest: bytes = b""
    changed: bool = False  # Its digest differs from that of the visit before.
    family: str = ""
    is_new: bool = False  # It had a passage that no earlier page of the run had.
    # These two are only for a page that is not new.
    leads_to: tuple[str, ...] = ()  # The shapes of the URLs that it was the first to link to.
    lookahead: int = 0  # If it is a step in a chain, how many more are certain to be taken.


class Family(Record, frozen=True):
    """How the pages of a family of URLs have done in this run."""

    streak: int = 0  # How many in a row have brought nothing new.
    changed: bool = False  # One of them is not as it was in earlier runs.


class Shape(Record, frozen=True):
    """How the latest pages of one shape of URL have done. Each adds or takes away a point."""

    content: int = 0  # For being new.
    lists: int = 0  # For being new, or for leading to a shape that has content.
    pages: int = 0  # How many it has had, up to the few that make a trial.


class Trap(Record, frozen=True):
    """A family that has stopped bringing anything new in this run."""

    prefix: str  # What the URLs at which it was noticed begin with.
    cut: int = 0  # How many of its requests were dropped. None are without `stop_at_traps`.


class Original(Record, frozen=True):
    """The page under which a text is delivered, and the request that reached it."""

    page: bytes
    url: str
    fingerprint: bytes
    run: int  # The latest run in which it had the text.


class Sharers(Record, frozen=True):
    """How many pages have left a text of their own for one text."""

    run: int = 0
    pages: int = 0


class PageText(Record, frozen=True):
    """What the copy rule remembers of a page."""

    run: int = 0  # The latest run that read it.
    own_text: bytes = b""  # The text of which it is the original, or was before a placeholder.
    waited: bool = False  # That run has sent it to the back of the queue.
    copied_text: bytes = b""  # The text of which it was last a copy.
