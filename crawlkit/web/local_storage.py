"""A browser's local storage for one site, kept in the job beside that site's cookies.

As with cookies, pages commit in any order, so each entry carries its time and the latest wins.
"""

from collections.abc import Iterable

from crawlkit.web.record import Record

# Characters for one site. Chromium gives an origin as many.
MAX_STORAGE_SIZE = 5 * 2**20
MAX_STORAGE_ENTRIES = 10_000

StorageKey = tuple[str, str]  # An origin, and a name.


class StorageEntry(Record, frozen=True):
    """One name and value in an origin's local storage."""

    origin: str
    name: str
    value: str | None  # None marks a removal, so that a late commit cannot bring the value back.
    set_at: float

    def __repr__(self) -> str:
        return f"<StorageEntry {self.name!r} for {self.origin}>"

    @property
    def key(self) -> StorageKey:
        return self.origin, self.name

    @property
    def size(self) -> int:
        return len(self.name) + len(self.value or "")


def latest_entries(entries: Iterable[StorageEntry]) -> dict[StorageKey, StorageEntry]:
    """The latest entry under each key, whatever their order."""
    # Ties are broken by value, only so that the order of arrival does not matter.
    in_order = sorted(
        entries, key=lambda entry: (entry.set_at, entry.value is None, entry.value or "")
    )
    return {entry.key: entry for entry in in_order}


def trim_entries(entries: Iterable[StorageEntry], forget_before: float) -> list[StorageEntry]:
    """The entries without old removals, and within the limits.

    The largest go first, since those are caches, while a login's token is small.
    """
    kept: list[StorageEntry] = []
    room = MAX_STORAGE_SIZE
    for entry in sorted(entries, key=lambda entry: (entry.size, entry.key)):
        if entry.value is None and entry.set_at < forget_before:
            continue
        room -= entry.size
        if room < 0 or len(kept) == MAX_STORAGE_ENTRIES:
            break
        kept.append(entry)
    return kept
