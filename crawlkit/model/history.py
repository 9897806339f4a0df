"""The rows from which a job knows which items are new, changed and removed.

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


class ItemVersion(MutableRow):
    """The latest item under an identity. For a `content_key`, `digest` is the item's key."""

    run: int  # The latest run that found it.
    digest: bytes


class ItemRecord(ItemVersion):
    """The published item with one `item_key`, or with one digest where there is no key."""

    emitted: int  # Its latest ItemEmitted.
    first_seen: float
    # The rest is only for an item with a key.
    page: bytes = b""  # The fingerprint of the request that gave it most recently.
    change: int = 0  # The key of its latest row in CHANGES.
    changed_at: float | None = None  # None if it has never changed.
    is_removed: bool = False


class Change(Record, frozen=True):
    """The net change to one key between two accepted runs."""

    kind: ChangeKind
    event: int  # The event that holds the item.
    before: ItemRecord | None  # As of the earlier accepted run.
