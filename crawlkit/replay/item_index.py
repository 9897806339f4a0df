"""The tests for repeated items, against working tables in place of the job's own."""

from collections.abc import Iterable

import attrs
from msgspec.structs import replace

from crawlkit.model.rows import ItemVersion, PreparedItem
from crawlkit.model.schema import Rows
from crawlkit.replay.archived_items import LiveItem
from crawlkit.replay.scratch_tables import ScratchTable
from crawlkit.rules.items.delivery import Delivery, classify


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
        elif result is Delivery.SAME_CONTENT and item.key and latest:
            # As in a crawl, it has taken its key for this run.
            self._items[item.key] = replace(latest, run=run)
        return result

    def rows_for(self, items: Iterable[PreparedItem | LiveItem]) -> RepeatRows:
        """The rows that the job's tables must have for these items, to agree with this index."""
        rows = RepeatRows()
        for item in items:
            rows.items[item.key or item.digest] = self.latest(item)
            if item.content:
                rows.content[item.content] = self._content.get(item.content)
        return rows
