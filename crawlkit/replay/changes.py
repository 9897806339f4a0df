"""What would make the replayed items the job's own, page by page.

An item stays as long as one page that gave it still does, or was not replayed. A new item must
then pass the tests for repeats, against those that stay.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain

import attrs

from crawlkit.model import schema
from crawlkit.model.results import PreparedItem
from crawlkit.model.rows import ItemVersion
from crawlkit.model.schema import Rows
from crawlkit.replay.archive import Archive, Copy, Standing
from crawlkit.replay.findings import Findings
from crawlkit.replay.scratch_tables import ScratchTable, key_of


class Holders:
    """The latest item under each identity, and the owner of each text, as the job keeps them."""

    def __init__(self, rows: Rows, name: str, *, incremental: bool) -> None:
        self._incremental = incremental
        self._items = ScratchTable(rows, f"{name} items", ItemVersion)
        self._content = ScratchTable(rows, f"{name} content", ItemVersion)

    def latest(self, item: PreparedItem | Standing) -> ItemVersion | None:
        return self._items.get(item.key or item.digest)

    def hold(self, item: PreparedItem | Standing, run: int) -> None:
        self._items[item.key or item.digest] = ItemVersion(run, item.digest)
        if item.content:
            self._content[item.content] = ItemVersion(run, item.key)

    def admit(self, item: PreparedItem, run: int, *, had_repeats: bool) -> bool:
        """As a crawl decides, though here later runs may have come first.

        One run keeps equal items that have no key, but only if they were new in that run.
        """
        latest = self.latest(item)
        if latest and item.key and (latest.run >= run or latest.digest == item.digest):
            return False
        if latest and not item.key and self._incremental and (latest.run != run or had_repeats):
            return False
        owner = self._content.get(item.content) if item.content else None
        if owner and (not item.key or owner.digest != item.key):
            return False
        self.hold(item, run)
        return True

    def rows_for(
        self, items: Sequence[PreparedItem | Standing]
    ) -> dict[str, dict[bytes, ItemVersion | None]]:
        return {
            schema.ITEMS.name: {item.key or item.digest: self.latest(item) for item in items},
            schema.CONTENT.name: {
                item.content: self._content.get(item.content) for item in items if item.content
            },
        }


@attrs.frozen
class Change:
    copy: Copy
    removed: Sequence[Standing]
    added: Sequence[
        tuple[PreparedItem, bool]
    ]  # Each with whether it updates an earlier run's item.
    # The rows by which later pages and runs will know repeats, once this is done.
    rows: dict[str, dict[bytes, ItemVersion | None]]

    @property
    def size(self) -> int:
        added = sum(len(item.data) for item, _ in self.added)
        return added + sum(len(item.data) for item in self.removed)


class Comparison:
    def __init__(self, rows: Rows, archive: Archive, findings: Findings, *, incremental: bool):
        self._archive, self._findings, self._incremental = archive, findings, incremental
        self._holders = Holders(rows, "job", incremental=incremental)
        self._compared = ScratchTable(rows, "compared", int)
        self._confirmed = ScratchTable(rows, "confirmed", bool)  # Items that stay, by seq.
        self._doubted = ScratchTable(rows, "doubted", bool)  # Items that some copy gives no more.
        self._lost = ScratchTable(rows, "lost", int)  # The same items, by copy and seq.
        self._fresh = ScratchTable(rows, "fresh", PreparedItem)  # By copy and turn.
        self._unrepeated = ScratchTable(rows, "unrepeated", tuple[bytes, int, int])
        self._runs = ScratchTable(rows, "true runs", int)
        self.same = 0

    def keep(self, copy: Copy) -> None:
        """Its items stay as they are."""
        for item in (*self._own(copy), *self._archive.repeated_items(copy)):
            self._confirmed[item.seq] = True

    def compare(self, copy: Copy) -> None:
        own, repeated = defaultdict(list), defaultdict(list)
        for item in reversed(self._own(copy)):
            own[_likeness(item)].append(item)
        for item in self._archive.repeated_items(copy):
            repeated[_likeness(item)].append(item)
        given_again = set()
        for turn, new in enumerate(self._findings.items.values(copy.seq)):
            likeness = _likeness(new)
            if own.get(likeness):
                self._confirmed[own[likeness].pop().seq] = True
                self.same += 1
            elif likeness in repeated:
                given_again.add(likeness)
            else:
                self._fresh[key_of(copy.seq, turn)] = new
        for likeness in given_again:
            for item in repeated.pop(likeness):
                self.same += item.seq not in self._confirmed
                self._confirmed[item.seq] = True
        for item in chain(*own.values()):
            self._lose(copy.seq, item.seq)
        for item in chain(*repeated.values()):
            if item.key:
                self._lose(copy.seq, item.seq)
            else:
                self._unrepeated[key_of(item.digest, copy.seq)] = item.digest, copy.seq, item.seq
        self._compared[copy.seq] = copy.seq

    def _lose(self, copy: int, item: int) -> None:
        self._doubted[item] = True
        self._lost[key_of(copy, item)] = item

    def _share_out_twins(self) -> None:
        """A repeat with no key stood for every equal item, as a broken selector makes them.

        The copies that give it no more lose one each, and the last of them loses the rest.
        """
        twins = self._archive.twins
        for digest, copy, latest in self._unrepeated.values():
            is_last = not self._unrepeated.first(digest, key_of(digest, copy + 1))
            while latest not in self._confirmed and (twin := twins.first(digest)):
                twins.discard(twin[0])
                if twin[1] not in self._confirmed and twin[1] not in self._doubted:
                    self._lose(copy, twin[1])
                    if not is_last:
                        break

    def _own(self, copy: Copy) -> list[Standing]:
        items = self._archive.own_items(copy)
        for item in items:
            # An earlier `--commit` wrote it, later than the run that its page belongs to.
            if item.seq > copy.seq:
                self._runs[item.seq] = copy.run
        return items

    def changes(self) -> Iterator[Change]:
        """Once every copy has been kept or compared: one for each that was compared."""
        archive, holders = self._archive, self._holders
        self._share_out_twins()
        if self._fresh.first() or self._lost.first():
            for item in archive.items.values():
                if item.seq not in self._doubted or item.seq in self._confirmed:
                    holders.hold(item, self._runs.get(item.seq) or item.run)
        for seq in self._compared.values():
            copy = archive.copies[seq]
            removed = [archive.items[lost] for lost in self._lost.values(seq) if self._goes(lost)]
            for item in removed:
                self._doubted.discard(item.seq)
            added, had_repeats = [], archive.repeated_any(copy)
            for new in self._fresh.values(seq):
                update = self._incremental and bool(new.key and holders.latest(new))
                if holders.admit(new, copy.run, had_repeats=had_repeats):
                    added.append((new, update))
            yield Change(copy, removed, added, holders.rows_for([*removed, *(i for i, _ in added)]))

    def _goes(self, seq: int) -> bool:
        return seq in self._doubted and seq not in self._confirmed


def _likeness(item: PreparedItem | Standing) -> tuple[bytes, bytes, bytes]:
    return item.key, item.digest, item.content
