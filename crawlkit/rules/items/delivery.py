"""Publishes an item, or drops it as a repeat."""

import enum
from functools import cached_property
from typing import NamedTuple

from crawlkit.model import schema
from crawlkit.model.events import (
    ItemDropped,
    ItemEmitted,
    ItemRetracted,
    ItemStaged,
    ItemUnchanged,
)
from crawlkit.model.history import ItemRecord, ItemVersion
from crawlkit.model.rows import PreparedItem
from crawlkit.model.settings import Settings
from crawlkit.rules.tables import Tables
from crawlkit.rules.transaction import Transaction

# An item with the hashes by which repeats are known.
Item = PreparedItem | ItemStaged

# The reasons for which an item is dropped.
UNCHANGED, SAME_KEY, SAME_CONTENT = "unchanged", "duplicate key", "duplicate content"


class Delivery(enum.Enum):
    """What becomes of an item."""

    NEW = enum.auto()
    UPDATE = enum.auto()
    UNCHANGED = enum.auto()
    SAME_KEY = enum.auto()
    SAME_CONTENT = enum.auto()

    @cached_property
    def is_published(self) -> bool:
        return self in (Delivery.NEW, Delivery.UPDATE)


class Source(NamedTuple):
    """The request whose page gave an item."""

    request: int
    fingerprint: bytes
    # What the page gave in an earlier run, if it serves as its one item's identity. Without this,
    # "in stock" could never follow "sold out": an equal item was once delivered.
    last_item: ItemVersion | None = None


def classify(
    item: Item,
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


def record_of(tables: Tables, item: Item) -> ItemRecord | None:
    """The row of the item's identity. It may be that of an item that has been removed."""
    return tables.get(schema.ITEMS, item.key or item.digest)


def classify_against(
    tables: Tables, item: Item, latest: ItemVersion | None, text_owner: ItemVersion | None = None
) -> Delivery:
    """Classify an item of the current run. `text_owner` overrides the published one."""
    if isinstance(latest, ItemRecord) and latest.is_removed:
        latest = None
    if item.content and text_owner is None:
        text_owner = tables.get(schema.CONTENT, item.content)
    state = tables.state
    return classify(
        item, latest=latest, text_owner=text_owner, run=state.run, incremental=state.incremental
    )


def drop(
    txn: Transaction, item: Item, source: Source, delivery: Delivery, settings: Settings
) -> None:
    """Log that an item is a repeat."""
    page = source.fingerprint if item.key else b""
    if delivery is Delivery.UNCHANGED:
        txn.emit(ItemDropped, source.request, UNCHANGED, item.key, item.digest, page)
        if settings.logs_unchanged_items:
            txn.emit(ItemUnchanged, item.data, source.request)
    elif delivery is Delivery.SAME_CONTENT:
        # With its key, so that an earlier version of it does not count as removed.
        txn.emit(ItemDropped, source.request, SAME_CONTENT, item.key, b"", page, item.content)
    else:
        txn.emit(ItemDropped, source.request, SAME_KEY)


def publish(
    txn: Transaction,
    item: Item,
    source: Source,
    record: ItemRecord | None,
    *,
    update: bool,
    announced: bool = False,
    run: int = 0,
) -> int:
    """Publish an item that is no repeat, and return its event. `record` is its `record_of`."""
    seq = txn.next_seq
    first_seen = changed_at = txn.now
    if record:
        first_seen = record.first_seen
        if record.digest == item.digest and not record.is_removed:
            changed_at = record.changed_at or first_seen
    event = ItemEmitted(
        seq=seq,
        at=txn.now,
        data=item.data,
        request=source.request,
        key=item.key,
        digest=item.digest,
        content=item.content,
        update=update,
        page=source.fingerprint if item.key else b"",
        first_seen=first_seen,
        changed_at=changed_at,
        announced=announced,
        run=0 if run == txn.state.run else run,
    )
    txn.append(event)
    return seq


def retract(txn: Transaction, old: ItemEmitted) -> None:
    """Take back a published item."""
    hashes = (old.key, old.digest, old.content)
    txn.emit(ItemRetracted, old.data, old.request, *hashes, emitted=old.seq, update=old.update)
