"""Events about what comparing a site's pages has shown: its traps and its copies."""

from crawlkit.model.events.base import Event
from crawlkit.model.signatures import Family, Original, PageText, Shape, Trap, Visit


class PageCompared(Event, frozen=True):
    """The trap rule has compared a page with the earlier ones of its run."""

    fingerprint: bytes
    families: dict[str, Family]
    shapes: dict[str, Shape]
    passages: bytes = b""  # The hashes of those that it was the first to have, joined.
    visit: Visit | None = None  # Kept only under `stop_at_traps`.


class TrapFound(Event, frozen=True):
    """A request belongs to a family that has stopped bringing anything new."""

    fingerprint: bytes
    family: str
    trap: Trap


class TextCompared(Event, frozen=True):
    """The copy rule has looked up a page's text."""

    page: bytes
    text: bytes
    record: PageText
    original: Original | None = None  # Set if the page is the original.
    sharers: int = 0  # If not 0, how many pages have now left a text of their own for this one.
