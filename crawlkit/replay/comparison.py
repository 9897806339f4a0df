"""Works out, page by page, what would make the replayed items the job's own.

An old item stays as long as one page that gave it still does, or was not replayed. A new item must
then pass the tests for repeats, against those that stay.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from operator import attrgetter
from typing import NamedTuple

import attrs

from crawlkit.model.rows import PreparedItem
from crawlkit.model.schema import Rows
from crawlkit.replay.archive import Archive, PageVersion
from crawlkit.replay.archived_items import LiveItem
from crawlkit.replay.item_index import ItemIndex
from crawlkit.replay.scratch_tables import ScratchTable, key_of
from crawlkit.rules.items.delivery import Delivery


class AddedItem(NamedTuple):
    item: PreparedItem
    update: bool  # It replaces an earlier run's item with the same key.


@attrs.frozen
class PageChange:
    """How one page's items differ from those that the job has for it."""

    version: PageVersion
    removed: Sequence[LiveItem]
    added: Sequence[AddedItem]
    # New to this page, but equal to items that the job has from other runs.
    repeated: Sequence[PreparedItem]
    kept: Sequence[int]  # The events of its own items that stay.

    @property
    def size(self) -> int:
        """The bytes of item data in the events that make the change."""
        added = sum(len(each.item.data) for each in self.added)
        return added + sum(len(item.data) for item in self.removed)


class _LostRepeat(NamedTuple):
    """A keyless item of an earlier run, which a page repeated and no longer gives."""

    digest: bytes
    version: int
    item: int


class Comparison:
    """Call `keep` or `compare` for every version, and then read `changes`."""

    def __init__(self, rows: Rows, archive: Archive, *, incremental: bool) -> None:
        self._archive = archive
        self._incremental = incremental
        self._index = ItemIndex(rows, "job", incremental=incremental)
        self._compared = ScratchTable(rows, "compared", int)  # The seqs of versions.
        # Old items, by seq: those that some page still gives, and those that some page does not.
        self._confirmed = ScratchTable(rows, "confirmed", bool)
        self._unconfirmed = ScratchTable(rows, "unconfirmed", bool)
        self._lost = ScratchTable(rows, "lost", int)  # The latter again, by version and seq.
        self._lost_repeats = ScratchTable(rows, "lost repeats", _LostRepeat)
        self._new = ScratchTable(rows, "new", list[PreparedItem])  # By version.
        self._page_runs = ScratchTable(rows, "page runs", int)  # By an item's seq.
        self.unchanged = 0

    def keep(self, version: PageVersion) -> None:
        """Leave a version's items as they are."""
        repeated = self._archive.items.repeated_by(version.queued)
        for item in (*self._emitted(version), *repeated):
            self._confirm(item)

    def compare(self, version: PageVersion, items: Sequence[PreparedItem]) -> None:
        """Match a version's old items with those that it gives now."""
        old_items = self._emitted(version)
        if not self._incremental and list(map(_hashes, old_items)) == list(map(_hashes, items)):
            self.unchanged += len(items)  # By far the commonest case.
            return
        emitted = _by_hashes(reversed(old_items))
        repeated = _by_hashes(self._archive.items.repeated_by(version.queued))
        new: list[PreparedItem] = []
        repeated_again = set()
        for item in items:
            hashes = _hashes(item)
            if emitted.get(hashes):
                self._confirm(emitted[hashes].pop())
                self.unchanged += 1
            elif hashes in repeated:
                repeated_again.add(hashes)
            else:
                new.append(item)
        for old in chain.from_iterable(map(repeated.pop, repeated_again)):
            # Several pages may repeat one item, and it is counted once.
            if old.seq not in self._confirmed:
                self.unchanged += 1
            self._confirm(old)

        lost = list(chain.from_iterable(emitted.values()))
        lost_repeats = list(chain.from_iterable(repeated.values()))
        for old in lost:
            self._lose(version.seq, old.seq)
        for old in lost_repeats:
            if old.key:
                self._lose(version.seq, old.seq)
            else:
                repeat = _LostRepeat(old.digest, version.seq, old.seq)
                self._lost_repeats[key_of(old.digest, version.seq)] = repeat
        if new:
            self._new[version.seq] = new
        if new or lost or lost_repeats:
            self.include(version)

    def include(self, version: PageVersion) -> None:
        """Have `changes` give a change for this version, even an empty one."""
        self._compared[version.seq] = version.seq

    def _confirm(self, item: LiveItem) -> None:
        # In a plain job an item has one page, so no other can call it into question.
        if self._incremental:
            self._confirmed[item.seq] = True

    def _lose(self, version_seq: int, item_seq: int) -> None:
        self._unconfirmed[item_seq] = True
        self._lost[key_of(version_seq, item_seq)] = item_seq

    def _emitted(self, version: PageVersion) -> list[LiveItem]:
        items = self._archive.items.emitted_by(version.queued, version.run)
        for item in items:
            # An earlier `--commit` may have written it in a later run than its page's.
            if item.run > version.run:
                self._page_runs[item.seq] = version.run
        return items

    def changes(self) -> Iterator[PageChange]:
        """Yield the change for each version that differs or was included."""
        archive, index = self._archive, self._index
        self._assign_equal_items()
        if self._new.first() or self._lost.first():
            for item in archive.items:
                if not self._is_retracted(item.seq):
                    index.add(
                        item, self._page_runs.get(item.seq) or archive.items.last_found_in(item)
                    )
        for seq in self._compared.values():
            version = archive.versions[seq]
            lost = self._lost.values(seq)
            removed = [archive.items[item_seq] for item_seq in lost if self._is_retracted(item_seq)]
            for item in removed:
                # Another page may have lost the same item, and it is retracted only once.
                self._unconfirmed.discard(item.seq)
            added, repeated = self._admit_new_items(version)
            own = {item.seq for item in archive.items.emitted_by(version.queued, version.run)}
            kept = sorted(own.difference(self._lost.values(seq)))
            yield PageChange(version, removed, added, repeated, kept)

    def _is_retracted(self, item_seq: int) -> bool:
        return item_seq in self._unconfirmed and item_seq not in self._confirmed

    def _admit_new_items(self, version: PageVersion) -> tuple[list[AddedItem], list[PreparedItem]]:
        """Sort a version's new items into those to add, and those that other runs have given."""
        had_repeats = self._archive.items.had_repeats(version.queued)
        added, repeated = [], []
        for item in self._new.get(version.seq) or ():
            latest = self._index.latest(item)
            delivery = self._index.admit(item, version.run, page_had_repeats=had_repeats)
            if delivery.is_published:
                added.append(AddedItem(item, update=delivery is Delivery.UPDATE))
            elif delivery is Delivery.UNCHANGED and latest and latest.run < version.run:
                repeated.append(item)
        return added, repeated

    def _assign_equal_items(self) -> None:
        """Decide which page retracts which of several equal items that have no key.

        A broken selector makes nine pages give nine equal items in one run. In the next run, each
        page is recorded as repeating only the latest of the nine. If no page gives that item now,
        all nine must go: each page retracts one, and the last page retracts any that remain.
        """
        for repeat in self._lost_repeats.values():
            if repeat.item in self._confirmed:
                continue
            after_this = key_of(repeat.digest, repeat.version + 1)
            is_last_page = self._lost_repeats.first(repeat.digest, after_this) is None
            while seq := self._archive.items.take_keyless(repeat.digest):
                if seq in self._confirmed or seq in self._unconfirmed:
                    continue
                self._lose(repeat.version, seq)
                if not is_last_page:
                    break


_Hashes = tuple[bytes, bytes, bytes]


_hashes: Callable[[PreparedItem | LiveItem], _Hashes] = attrgetter("key", "digest", "content")


def _by_hashes(items: Iterable[LiveItem]) -> dict[_Hashes, list[LiveItem]]:
    grouped = defaultdict(list)
    for item in items:
        grouped[_hashes(item)].append(item)
    return grouped
