"""The tests for repeated items, against working tables in place of the job's own."""

from collections.abc import Iterable

import attrs

from crawlkit.model.results import PreparedItem
from crawlkit.model.rows import ItemVersion
from crawlkit.model.schema import Rows
from crawlkit.replay.archived_items import LiveItem
from crawlkit.replay.scratch_tables import ScratchTable
from crawlkit.rules.delivery import Delivery


@attrs.frozen
class RepeatRows:
    """Rows for the job's ITEMS and CONTENT tables. None deletes a row."""

    items: dict[bytes, ItemVersion | None] = attrs.Factory(dict)
    content: dict[bytes, ItemVersion | None] = attrs.Factory(dict)

    def update(self, other: "RepeatRows") -> None:
        self.items.update(other.items)
        self.content.update(other.content)


class ItemIndex:
    """The latest item under each identity, and the owner of each `content_key`."""

    def __init__(self, rows: Rows, name: str, *, incremental: bool) -> None:
        self._incremental = incremental
        self._items = ScratchTable(rows, f"{name} items", ItemVersion)
        self._content = ScratchTable(rows, f"{name} content", ItemVersion)

    def latest(self, item: PreparedItem | LiveItem) -> ItemVersion | None:
        return self._items.get(item.key or item.digest)

    def add(self, item: PreparedItem | LiveItem, run: int) -> None:
        first_seen = item.first_seen if isinstance(item, LiveItem) and not item.key else 0.0
        self._items[item.key or item.digest] = ItemVersion(run, item.digest, first_seen)
        if item.content:
            self._content[item.content] = ItemVersion(run, item.key)

    def admit(self, item: PreparedItem, run: int, *, page_had_repeats: bool) -> Delivery:
        """Test an item of that run as a crawl would, and add it unless it is a repeat."""
        latest = self.latest(item)
        # A run keeps equal keyless items only if they were new in that run. A page that had
        # repeats shows that they were not, though the index now dates them to this run.
        if latest and not item.key and page_had_repeats:
            return Delivery.UNCHANGED
        result = classify(
            item,
            latest=latest,
            text_owner=self._content.get(item.content) if item.content else None,
            run=run,
            incremental=self._incremental,
        )
        if result.is_published:
            self.add(item, run)
        return result

    def rows_for(self, items: Iterable[PreparedItem | LiveItem]) -> RepeatRows:
        """The rows that the job's tables must have for these items, to agree with this index."""
        rows = RepeatRows()
        for item in items:
            rows.items[item.key or item.digest] = self.latest(item)
            if item.content:
                rows.content[item.content] = self._content.get(item.content)
        return rows


def classify(
    item: PreparedItem,
    *,
    latest: ItemVersion | None,
    text_owner: ItemVersion | None,
    run: int,
    incremental: bool,
) -> Delivery:
    """Decide whether an item that was found in `run` is new, an update or a repeat."""
    if item.key and latest and latest.run >= run:
        return Delivery.SAME_KEY
    other_runs = latest if incremental and latest and latest.run != run else None
    if other_runs and other_runs.digest == item.digest:
        return Delivery.UNCHANGED
    if text_owner and (not item.key or text_owner.digest != item.key):
        return Delivery.SAME_CONTENT
    return Delivery.UPDATE if other_runs else Delivery.NEW
