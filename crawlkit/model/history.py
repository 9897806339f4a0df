"""The rows from which a job knows what was added, changed and removed.

These are stored as arrays: add fields only at the end, with a default.
"""

import enum

from crawlkit.model.verdicts import MutableRow
from crawlkit.web.record import Record


class ChangeKind(enum.StrEnum):
    ADDED = "added"
    CHANGED = "changed"
    REMOVED = "removed"


class ChangeCounts(MutableRow):
    added: int = 0
    changed: int = 0
    removed: int = 0


class KeyRecord(Record, frozen=True):
    """The current version of the item with one `item_key`."""

    emitted: int  # The ItemEmitted that first gave this version.
    digest: bytes
    page: bytes  # The fingerprint of the request that gave it most recently.
    first_seen: float
    changed_at: float
    removed_at: float = 0.0


class Change(Record, frozen=True):
    """The net change to one key between two accepted runs."""

    kind: ChangeKind
    event: int  # The ItemEmitted or ItemRemoved that made it.
    before: KeyRecord | None  # As of the earlier accepted run.


class PageRoute(Record, frozen=True):
    """How a page was last reached, which shows whether its items are still linked."""

    parent: bytes  # The fingerprint of the request that linked to it, if any.
    run: int  # The latest run in which a callback read it.
    callback: str
    once: bool = False
