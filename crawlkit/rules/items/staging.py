"""An item's way from its page to the outputs.

A first run publishes its items as they come. Once a job has an accepted run, they are *staged*:
they are in the log, and wait there until the audit lets them be published. So are the items of a
doubtful page, and those that take the place of an earlier result's.

Some consumers, such as `stream()`, do not wait for a verdict. A staged item is *announced* to them
at once, unless it is doubtful or a repeat, and is not given to them again when it is published.
"""

from collections.abc import Mapping, Sequence
from random import Random

from msgspec.structs import replace

from crawlkit.model import schema
from crawlkit.model.events import ItemData, ItemEmitted, ItemStaged, ResultRecorded
from crawlkit.model.history import ItemRecord, ItemVersion
from crawlkit.model.page_results import PageResult
from crawlkit.model.rows import PreparedItem
from crawlkit.model.settings import Settings
from crawlkit.model.verdicts import MAX_PAIRS, DoubtKind
from crawlkit.rules.items import delivery
from crawlkit.rules.items.delivery import Delivery, Source
from crawlkit.rules.pages.assessment import Assessment
from crawlkit.rules.tables import Tables
from crawlkit.rules.transaction import Transaction


def take_items(
    txn: Transaction, result: PageResult, assessment: Assessment, settings: Settings
) -> int:
    """Publish, stage or drop a page's items, and note them in its result.

    Returns how many were published or announced.
    """
    items, blanks = assessment.items, assessment.blanks
    if not items:
        return 0
    source, last_event = _source_of(txn, result, items[0])
    is_hidden = bool(
        result.doubt_kind or result.is_placeholder or result.is_second or result.replaced
    )
    has_baseline = txn.state.baseline_run > 0
    published, staged, pairs = list(result.published), [], []
    new_items = 0
    for item in items:
        record, seq = delivery.record_of(txn, item), txn.next_seq
        if is_hidden:
            outcome = None
            _stage(txn, item, source, is_blank=item.digest in blanks)
        elif has_baseline:
            outcome = _stage_and_announce(txn, item, source, record, settings)
        else:
            outcome = _deliver(txn, item, source, record, settings)

        if type(txn.emitted[-1]) is ItemStaged:
            staged.append(seq)
        elif outcome is Delivery.UNCHANGED:
            result.unchanged_items += 1
            seq = record.emitted if record else last_event
        elif outcome and outcome.is_published:
            published.append(seq)
        if outcome and outcome.is_published:
            new_items += 1
        # A repeated key is not found, as when every page of a listing gives its first page's rows.
        if outcome is Delivery.SAME_KEY or item.digest in blanks:
            continue
        result.record.found += 1
        before = record.emitted if record and item.key and not record.is_removed else last_event
        if before and has_baseline:
            pairs.append((before, seq))

    result.published, result.staged = tuple(published), tuple(staged)
    result.pairs = tuple(pairs if len(pairs) <= MAX_PAIRS else Random(0).sample(pairs, MAX_PAIRS))
    if is_identity(result, items[0]):
        result.record.digest = items[0].digest
    if result.record.digest or (result.record.has_version and len(items) == 1):
        result.record.emitted = seq
    return new_items


def is_identity(result: PageResult, item: delivery.Item) -> bool:
    """Whether the page is its item's identity: it gave one, with no key, and is fetched again."""
    page = result.record
    return page.items == 1 and not (item.key or page.once or result.ran_errback)


def _source_of(tables: Tables, result: PageResult, item: delivery.Item) -> tuple[Source, int]:
    """The source of a page's items and, if it is its item's identity, the last item's event."""
    source = Source(result.record.request, result.fingerprint)
    if not is_identity(result, item) or result.old_signatures is None or result.replaced:
        return source, 0
    old = tables.get(schema.PAGES, result.page_id)
    if not (old and old.digest and (old.run < tables.state.run or result.is_second)):
        return source, 0
    return source._replace(last_item=ItemVersion(0, old.digest)), old.emitted


def _deliver(
    txn: Transaction,
    item: delivery.Item,
    source: Source,
    record: ItemRecord | None,
    settings: Settings,
    *,
    announced: bool = False,
) -> Delivery:
    """Publish an item, or drop it as a repeat."""
    outcome = Delivery.NEW
    if item.key or item.content or txn.state.incremental:
        outcome = delivery.classify_against(txn, item, source.last_item or record)
    if outcome.is_published:
        update = outcome is Delivery.UPDATE
        delivery.publish(txn, item, source, record, update=update, announced=announced)
    else:
        delivery.drop(txn, item, source, outcome, settings)
    return outcome


def _stage(txn: Transaction, item: PreparedItem, source: Source, **flags: bool) -> None:
    txn.emit(ItemStaged, item.data, source.request, item.key, item.digest, item.content, **flags)


def _stage_and_announce(
    txn: Transaction,
    item: PreparedItem,
    source: Source,
    record: ItemRecord | None,
    settings: Settings,
) -> Delivery:
    """Stage an item unless it is unchanged, and announce it unless it is a repeat."""
    announced = txn.get(schema.ANNOUNCED, item.key or item.digest)
    text_owner = txn.get(schema.ANNOUNCED, item.content) if item.content else None
    latest = announced or source.last_item or record
    outcome = delivery.classify_against(txn, item, latest, text_owner)
    if outcome is Delivery.UNCHANGED and not announced:
        delivery.drop(txn, item, source, outcome, settings)
    else:
        # A repeat is staged too, since the item that it repeats may never be published.
        _stage(txn, item, source, announced=outcome.is_published, update=outcome is Delivery.UPDATE)
    return outcome


def publish_page(
    txn: Transaction, result: PageResult, events: Mapping[int, ItemData], settings: Settings
) -> None:
    """Publish a page's staged items in place of those that they replace.

    `events` has all of those. An item that is the same as before stays, so no output gets it twice.
    """
    staged = [event for seq in result.staged if isinstance(event := events[seq], ItemStaged)]
    ready = [item for item in staged if _may_be_published(txn, result, item)]
    if not (ready or result.replaced):
        return
    source, _ = _source_of(txn, result, ready[0]) if ready else (Source(0, b""), 0)
    standing = _retract_replaced(txn, result.replaced, ready, events)
    published, keys = list(result.published), set()
    for item in ready:
        record, seq = delivery.record_of(txn, item), txn.next_seq
        if equal := standing.get(item.digest):
            seq = equal.pop()
            published.append(seq)
            if txn.run_at(seq) < txn.state.run:
                delivery.drop(txn, item, source, Delivery.UNCHANGED, settings)
        else:
            is_own_key = record and result.is_second and record.page == result.fingerprint
            if record and is_own_key and item.key not in keys:
                # The page's first result found this key, which must not make the item a repeat.
                record = replace(record, run=txn.state.run - 1)
            announced = item.announced or _was_announced(txn, item, result)
            outcome = _deliver(txn, item, source, record, settings, announced=announced)
            if outcome.is_published:
                published.append(seq)
            elif record:
                seq = record.emitted
        keys.add(item.key)
        if result.record.emitted:
            result.record.emitted = seq
    left = set(result.staged).difference(item.seq for item in ready)
    result.published, result.staged, result.replaced = tuple(published), tuple(sorted(left)), ()
    txn.emit(ResultRecorded, result)


def publish_missed_entries(
    txn: Transaction, result: PageResult, events: Mapping[int, ItemData]
) -> None:
    """Publish the entries that a held run read in a list, and that the current run has not found.

    A feed has moved on by then, so no later run could fetch them.
    """
    run = result.record.run
    staged = [event for seq in result.staged if isinstance(event := events.get(seq), ItemStaged)]
    if not _was_sound_list(txn, result, staged):
        return
    source = Source(result.record.request, result.fingerprint)
    for item in staged:
        record = delivery.record_of(txn, item)
        announced = txn.get(schema.ANNOUNCED, item.key or item.digest)
        is_outdated = record and record.run >= run
        is_found_now = announced and announced.run == txn.state.run
        outcome = delivery.classify_against(txn, item, record)
        if outcome.is_published and not (item.is_blank or is_outdated or is_found_now):
            update, was_announced = outcome is Delivery.UPDATE, announced is not None
            delivery.publish(
                txn, item, source, record, update=update, announced=was_announced, run=run
            )


def _was_sound_list(tables: Tables, result: PageResult, staged: Sequence[ItemStaged]) -> bool:
    """Whether a list's run was held for other pages, and the list shares an item with the job."""
    run = tables.run_row(result.record.run)
    if not (run and run.verdict) or result.doubt_kind not in (None, DoubtKind.PARTLY_INCOMPLETE):
        return False
    if tables.was_held_for_values(result.record.run, result.record.callback):
        return False
    records = ((item, delivery.record_of(tables, item)) for item in staged)
    is_known = (record and record.digest == item.digest for item, record in records)
    return result.unchanged_items > 0 or any(is_known)


def _may_be_published(tables: Tables, result: PageResult, item: ItemStaged) -> bool:
    """A blank item or a placeholder would wipe out a good row, so it needs more than a verdict."""
    state = tables.state
    if result.suspicion and result.suspicion.kind is DoubtKind.SOFT_404:
        return False
    if not result.doubt_kind or not state.baseline_run or state.is_overruled:
        return True
    return not (item.is_blank or result.is_placeholder)


def _retract_replaced(
    txn: Transaction,
    replaced: Sequence[int],
    new_items: Sequence[ItemStaged],
    events: Mapping[int, ItemData],
) -> dict[bytes, list[int]]:
    """Retract the replaced items that the page no longer gives. Returns the others, by digest."""
    given: dict[bytes, int] = {}
    for item in new_items if replaced else ():
        given[item.digest] = given.get(item.digest, 0) + 1
    standing: dict[bytes, list[int]] = {}
    for seq in replaced:
        old = events.get(seq)  # Compaction may have dropped it.
        if not isinstance(old, ItemEmitted) or txn.retracted(seq):
            continue
        equal = standing.setdefault(old.digest, [])
        if len(equal) < given.get(old.digest, 0):
            equal.append(seq)
        else:
            delivery.retract(txn, old)
    return standing


def _was_announced(tables: Tables, item: ItemStaged, result: PageResult) -> bool:
    """Whether an earlier result for the page announced the same item, in this run or a held one."""
    announced = tables.get(schema.ANNOUNCED, item.key or item.digest)
    if announced is None or announced.digest != item.digest:
        return False
    return bool(item.key) or result.is_second or announced.run < tables.state.run
