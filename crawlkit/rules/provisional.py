"""Items that a later result for their page will replace.

Three kinds of item are provisional:

- A doubtful page's. They wait in WITHHELD for the run's verdict. Once published they stay listed
  there until the next run, since `retry` can still fetch the page again.
- Those of the first page that a temporary redirect leads to, which turns out to be doubtful if a
  second redirect leads there. They are published at once, and are listed in WITHHELD too. If it
  does turn out so, they are listed with the errbacks' until it works or a run is accepted with it.
- An errback's. They are published at once, and are listed in ERRBACK_ITEMS until the request works.
"""

from collections import Counter
from collections.abc import Iterator, Sequence

from crawlkit.model import schema
from crawlkit.model.events import ItemRetracted, ItemWithheld, ProvisionalItemSet
from crawlkit.model.queued import QueuedRequest
from crawlkit.model.rows import ItemSource, ItemVersion, PreparedItem, ProvisionalItem
from crawlkit.model.schema import Table, number_key
from crawlkit.model.settings import Settings
from crawlkit.rules.items import delivery
from crawlkit.rules.items.delivery import Delivery
from crawlkit.rules.tables import Tables
from crawlkit.rules.transaction import Transaction

ItemTable = Table[ProvisionalItem]

# One commit releases about this many items, or this many bytes of them.
_RELEASE_ITEMS = 2000
_RELEASE_BYTES = 8 * 2**20
_MAX_SCAN = 256


def withhold(txn: Transaction, item: PreparedItem, source: ItemSource, *, blank: bool) -> None:
    """Make an item wait for the run's verdict."""
    waiting = ProvisionalItem(item, source, txn.state.run, blank=blank, waiting=True)
    txn.emit(ItemWithheld, _new_slot(txn, source), waiting)


def deliver(
    txn: Transaction,
    table: ItemTable,
    item: PreparedItem,
    source: ItemSource,
    settings: Settings,
    slot: bytes = b"",
) -> Delivery:
    """Deliver an item, and list it in the table with what it takes to undo that."""
    replaced = txn.get(schema.ITEMS, item.key or item.digest)
    seq = txn.next_seq
    result = delivery.deliver(txn, item, source, settings)
    listed = None
    if result.is_published:
        update = result is Delivery.UPDATE
        listed = ProvisionalItem(
            item, source, txn.state.run, emitted=seq, update=update, replaced=replaced
        )
    elif result is not Delivery.SAME_KEY:
        # Even as a repeat it has taken its key for this run.
        listed = ProvisionalItem(item, source, txn.state.run, replaced=replaced)
    if listed or slot:
        txn.emit(ProvisionalItemSet, table.name, slot or _new_slot(txn, source), listed)
    return result


def publish(
    txn: Transaction, table: ItemTable, item: PreparedItem, source: ItemSource, *, update: bool
) -> None:
    """As `deliver`, for an item that the caller has already tested for repeats."""
    replaced = txn.get(schema.ITEMS, item.key or item.digest)
    listed = ProvisionalItem(
        item, source, txn.state.run, emitted=txn.next_seq, update=update, replaced=replaced
    )
    delivery.publish(txn, item, source, update=update)
    txn.emit(ProvisionalItemSet, table.name, _new_slot(txn, source), listed)


def release(txn: Transaction, start: bytes, settings: Settings) -> bytes:
    """Publish some of the items that waited, now that the run is accepted.

    Returns the key to go on from, or b"" when all have been looked at.
    """
    count = size = 0
    limit = 1
    while count < _RELEASE_ITEMS and size < _RELEASE_BYTES:
        rows = txn.scan(schema.WITHHELD, start=start, limit=limit)
        if not rows:
            return b""
        for slot, listed in rows:
            if listed.waiting and _may_be_published(txn, listed):
                deliver(txn, schema.WITHHELD, listed.item, listed.source, settings, slot)
            count += 1
            size += len(listed.item.data)
        start = rows[-1][0] + b"\0"
        # An item can be megabytes, so read only as many as are likely to fit.
        limit = max(min(2 * limit, _MAX_SCAN, _RELEASE_BYTES * count // size), 1)
    return start


def _may_be_published(txn: Transaction, listed: ProvisionalItem) -> bool:
    """A blank item would wipe out a good row, so it needs more than an accepted run."""
    state = txn.state
    is_first_run = not state.baseline.run
    if not listed.blank or is_first_run or state.is_overruled:
        return True
    doubt = txn.get(schema.DOUBTS, listed.source.page_id)
    return doubt is not None and doubt.believed


def supersede(
    txn: Transaction,
    queued: QueuedRequest,
    items: Sequence[PreparedItem],
    *,
    still_failing: bool = False,
) -> Sequence[PreparedItem]:
    """Make way for a page's new result: take back those of its old items that it lacks.

    Returns the new items that are still to be delivered. One that is equal to an old, published
    item is not, so that no output gets it twice. `still_failing` is for an errback's new result.
    """
    if not txn.state.has_provisional_items:
        return items
    unmatched = Counter(item.digest for item in items)
    matched: Counter[bytes] = Counter()
    for table, slot, old in _listed_for(txn, queued):
        digest = old.item.digest
        stands = not old.waiting and unmatched[digest] > 0
        if stands:
            unmatched[digest] -= 1
            # An earlier run's item is delivered again, to be counted as found and unchanged.
            if old.run == txn.state.run:
                matched[digest] += 1
        elif table is schema.WITHHELD and still_failing and not old.waiting:
            continue  # A failure is no reason to take back what the page once gave.
        elif not old.waiting:
            _take_back(txn, old)
        # Behind a temporary redirect, the same item may be the same notice again.
        works_now = table is schema.ERRBACK_ITEMS and not (still_failing or queued.temporary)
        if not stands or works_now:
            txn.emit(ProvisionalItemSet, table.name, slot, None)

    remaining = []
    for item in items:
        if matched[item.digest]:
            matched[item.digest] -= 1
        else:
            remaining.append(item)
    return remaining


def forget_unpublished(txn: Transaction, queued: QueuedRequest) -> None:
    """Forget a page's items that are waiting, or that `replay --commit` has retracted."""
    if not txn.state.has_provisional_items:
        return
    for table, slot, old in _listed_for(txn, queued):
        if old.waiting or (old.emitted and txn.retracted(old.emitted)):
            txn.emit(ProvisionalItemSet, table.name, slot, None)


def relist(txn: Transaction, queued: QueuedRequest, target: ItemTable) -> None:
    """Move a page's published items to the other table, which changes how long they are listed."""
    if not txn.state.has_provisional_items:
        return
    for table, slot, old in list(_listed_for(txn, queued)):
        if table is not target and not old.waiting:
            txn.emit(ProvisionalItemSet, table.name, slot, None)
            txn.emit(ProvisionalItemSet, target.name, slot, old)


def withheld_items(tables: Tables, queued: QueuedRequest) -> list[PreparedItem]:
    """The page's items that wait for the current run's verdict."""
    return [old.item for _, _, old in _listed_for(tables, queued) if old.waiting]


def _listed_for(
    tables: Tables, queued: QueuedRequest
) -> Iterator[tuple[ItemTable, bytes, ProvisionalItem]]:
    """The provisional items of earlier results for this request."""
    for table in (schema.WITHHELD, schema.ERRBACK_ITEMS):
        for slot, old in tables.each(table, _page_prefix(queued.page_id)):
            # Equal unfiltered requests in one run each have a result of their own.
            is_twin = queued.spec.dont_filter and old.source.request != queued.id
            if not (is_twin and old.run == tables.state.run):
                yield table, slot, old


def _take_back(txn: Transaction, old: ProvisionalItem) -> None:
    """Retract a delivered item, and restore the rows by which repeats are known."""
    item = old.item
    if old.emitted and not txn.retracted(old.emitted):
        txn.emit(
            ItemRetracted,
            data=item.data,
            request=old.source.request,
            key=item.key,
            digest=item.digest,
            content=item.content,
            emitted=old.emitted,
            update=old.update,
        )
        if item.content:
            txn.set_rows(schema.CONTENT, {item.content: None})
        if old.source.sole:
            txn.set_rows(schema.SOLE_ITEMS, {old.source.page_id: None})
    identity = item.key or item.digest
    latest: ItemVersion | None = txn.get(schema.ITEMS, identity)
    if latest and latest.digest == item.digest:
        txn.set_rows(schema.ITEMS, {identity: old.replaced})


def _page_prefix(page_id: bytes) -> bytes:
    """With its length first, since one page's id can begin with another's."""
    return bytes([len(page_id)]) + page_id


def _new_slot(txn: Transaction, source: ItemSource) -> bytes:
    return _page_prefix(source.page_id) + number_key(txn.next_seq)
