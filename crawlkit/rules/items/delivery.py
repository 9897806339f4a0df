"""Decides which items are published, and which are dropped as repeats."""

import enum
from functools import cached_property

from crawlkit.model import schema
from crawlkit.model.events import ItemDropped, ItemEmitted, ItemUnchanged
from crawlkit.model.queued import QueuedRequest
from crawlkit.model.rows import ItemSource, ItemVersion, PreparedItem
from crawlkit.model.settings import Settings
from crawlkit.rules import history
from crawlkit.rules.transaction import Transaction

# The reasons for which an item is dropped.
UNCHANGED, SAME_KEY, SAME_CONTENT = "unchanged", "duplicate key", "duplicate content"


class Delivery(enum.Enum):
    """What became of an item."""

    NEW = enum.auto()
    UPDATE = enum.auto()
    UNCHANGED = enum.auto()
    SAME_KEY = enum.auto()
    SAME_CONTENT = enum.auto()

    @cached_property
    def is_published(self) -> bool:
        return self in (Delivery.NEW, Delivery.UPDATE)


def source_of(queued: QueuedRequest, *, sole: bool) -> ItemSource:
    """The source of a request's items. `sole` says that its page gave exactly one."""
    return ItemSource(queued.id, queued.fingerprint, queued.page_id, sole and not queued.spec.once)


def deliver(
    txn: Transaction, item: PreparedItem, source: ItemSource, settings: Settings
) -> Delivery:
    """Publish the item, or log that it was dropped as a repeat."""
    latest = txn.get(schema.ITEMS, item.key or item.digest)
    if not (item.key or item.content or txn.state.incremental):
        _emit(txn, item, source, latest, update=False)  # Nothing can make it a repeat.
        return Delivery.NEW

    page_item = _last_item_of_page(txn, item, source) if source.sole else None
    delivery = classify(
        item,
        latest=page_item or latest,
        text_owner=txn.get(schema.CONTENT, item.content) if item.content else None,
        run=txn.state.run,
        incremental=txn.state.incremental,
    )

    if delivery.is_published:
        _emit(txn, item, source, latest, update=delivery is Delivery.UPDATE)
        return delivery

    page = source.fingerprint if item.key else b""
    match delivery:
        case Delivery.UNCHANGED:
            sole_of = _sole_of(txn, item, source)
            txn.emit(ItemDropped, source.request, UNCHANGED, item.key, item.digest, page, sole_of)
            if settings.logs_unchanged_items:
                txn.emit(ItemUnchanged, item.data, source.request)
        case Delivery.SAME_KEY:
            txn.emit(ItemDropped, source.request, SAME_KEY)
        case Delivery.SAME_CONTENT:
            # With its key, so that an earlier version of it does not count as removed.
            txn.emit(ItemDropped, source.request, SAME_CONTENT, item.key, page=page)
    return delivery


def publish(txn: Transaction, item: PreparedItem, source: ItemSource, *, update: bool) -> None:
    """Publish an item that the caller has already tested for repeats."""
    _emit(txn, item, source, txn.get(schema.ITEMS, item.key or item.digest), update=update)


def classify(
    item: PreparedItem,
    *,
    latest: ItemVersion | None,
    text_owner: ItemVersion | None,
    run: int,
    incremental: bool,
) -> Delivery:
    """Decide whether an item that was found in `run` is new, an update or a repeat.

    `latest` is the last item with its identity, and `text_owner` the last with its `content_key`.
    In a replay, either may be from a later run than the item.
    """
    if item.key and latest and latest.run >= run:
        return Delivery.SAME_KEY
    # Within one run, equal items with no key are all kept.
    earlier = latest if incremental and latest and latest.run != run else None
    if earlier and earlier.digest == item.digest:
        return Delivery.UNCHANGED
    if text_owner and (incremental or text_owner.run == run):
        is_own_text = item.key and text_owner.digest == item.key
        if not is_own_text:
            return Delivery.SAME_CONTENT
    return Delivery.UPDATE if earlier else Delivery.NEW


def _last_item_of_page(
    txn: Transaction, item: PreparedItem, source: ItemSource
) -> ItemVersion | None:
    """What an earlier run found on the page, if the page serves as the item's identity.

    Without this, "in stock" could never follow "sold out": an equal item was once delivered.
    """
    if not _sole_of(txn, item, source):
        return None
    version = txn.get(schema.SOLE_ITEMS, source.page_id)
    return version if version and version.run < txn.state.run else None


def _sole_of(txn: Transaction, item: PreparedItem, source: ItemSource) -> bytes:
    """The page that serves as the item's identity, or b"" if none does."""
    if source.sole and not item.key and txn.state.incremental:
        return source.page_id
    return b""


def _emit(
    txn: Transaction,
    item: PreparedItem,
    source: ItemSource,
    latest: ItemVersion | None,
    *,
    update: bool,
) -> None:
    first_seen = changed_at = txn.now
    if item.key:
        record = txn.get(schema.KEYS, item.key)
        if record:
            first_seen = record.first_seen
        if record and history.is_current(record, item.digest):
            changed_at = record.changed_at
    elif latest:
        first_seen = changed_at = latest.first_seen
    event = ItemEmitted(
        seq=txn.next_seq,
        at=txn.now,
        data=item.data,
        request=source.request,
        key=item.key,
        digest=item.digest,
        content=item.content,
        update=update,
        page=source.fingerprint if item.key else b"",
        sole_of=_sole_of(txn, item, source) if source.sole else b"",
        first_seen=first_seen,
        changed_at=changed_at,
    )
    txn.append(event)
