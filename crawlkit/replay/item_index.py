"""The tests for repeated items, against working tables in place of the job's own."""

from msgspec.structs import replace

from crawlkit.model.history import ItemVersion
from crawlkit.model.rows import PreparedItem
from crawlkit.model.schema import Rows
from crawlkit.replay.archived_items import LiveItem
from crawlkit.replay.scratch_tables import ScratchTable
from crawlkit.rules.items.delivery import Delivery, classify


class ItemIndex:
    """The latest item under each identity, and the owner of each `content_key`."""

    def __init__(self, rows: Rows, name: str, *, incremental: bool) -> None:
        self._incremental = incremental
        self._items = ScratchTable(rows, f"{name} items", ItemVersion)
        self._content = ScratchTable(rows, f"{name} content", ItemVersion)

    def latest(self, item: PreparedItem | LiveItem) -> ItemVersion | None:
        return self._items.get(item.key or item.digest)

    def add(self, item: PreparedItem | LiveItem, run: int) -> None:
        self._items[item.key or item.digest] = ItemVersion(run, item.digest)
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
