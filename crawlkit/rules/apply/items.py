"""Applies the events about items: each identity's published version, and each key's history.

The rows hold the numbers of events, and the items stay in the log. A key has one row in CHANGES for
all that happened to it between two accepted runs, and that row leads back to the one before.
"""

from msgspec.structs import replace

from crawlkit.model import events, schema
from crawlkit.model.history import Change, ChangeKind, ItemRecord, ItemVersion
from crawlkit.model.schema import number_key
from crawlkit.rules.apply.handlers import Handlers
from crawlkit.rules.tables import Tables

handlers = Handlers()


@handlers.add
def _staged(tables: Tables, event: events.ItemStaged) -> None:
    if not event.announced:
        return
    state = tables.state
    state.announced += 1
    tables.put(schema.ANNOUNCED, event.key or event.digest, ItemVersion(state.run, event.digest))
    if event.content:
        tables.put(schema.ANNOUNCED, event.content, ItemVersion(state.run, event.key))


@handlers.add
def _emitted(tables: Tables, event: events.ItemEmitted) -> None:
    run = event.run or tables.state.run
    new = ItemRecord(run, event.digest, event.seq, event.first_seen, event.page)
    if not event.key:
        tables.put(schema.ITEMS, event.digest, new)
    else:
        if event.changed_at != event.first_seen:
            new.changed_at = event.changed_at
        old = tables.get(schema.ITEMS, event.key)
        if old and old.digest == event.digest and not old.is_removed:
            # A plain job publishes unchanged items too.
            tables.put(schema.ITEMS, event.key, replace(new, change=old.change))
        else:
            _change(tables, event, old, new)
    if event.content:
        tables.put(schema.CONTENT, event.content, ItemVersion(run, event.key))
    tables.count("items")
    if event.update:
        tables.count("updates")
    if event.announced:
        tables.state.announced -= 1


@handlers.add
def _dropped(tables: Tables, event: events.ItemDropped) -> None:
    run = tables.state.run
    tables.count_drop("item dropped", event.reason)
    # An unchanged item has still been found, and is this run's first with its key.
    if event.key and (record := tables.get(schema.ITEMS, event.key)):
        tables.put(schema.ITEMS, event.key, replace(record, run=run, page=event.page))
    if event.content and (owner := tables.get(schema.CONTENT, event.content)):
        tables.put(schema.CONTENT, event.content, replace(owner, run=run))
        # If the text's own page was not met, it has moved, and its row now depends on the new page.
        record = tables.get(schema.ITEMS, owner.digest) if event.page and owner.digest else None
        if record and record.page and tables.seen_entry(record.page).run != run:
            tables.put(schema.ITEMS, owner.digest, replace(record, page=event.page))


@handlers.add
def _unchanged(tables: Tables, event: events.ItemUnchanged) -> None:
    """It is only for plugins. The ItemDropped before it has changed the tables."""


@handlers.add
def _retracted(tables: Tables, event: events.ItemRetracted) -> None:
    state = tables.state
    tables.put(schema.RETRACTED, number_key(event.emitted), True)
    state.last_retraction = event.seq
    if event.emitted > state.first_seq:
        tables.count("items", -1)
        if event.update:
            tables.count("updates", -1)
    old = tables.get(schema.ITEMS, event.key or event.digest)
    if old and (old.emitted != event.emitted or old.is_removed):
        return  # Another item has taken its place already.
    _release_text(tables, event)
    if not event.key:
        tables.rows.delete(schema.ITEMS.name, event.digest)
    elif old:
        _restore_earlier_version(tables, event, old)


def _restore_earlier_version(tables: Tables, event: events.ItemRetracted, old: ItemRecord) -> None:
    made = tables.get(schema.CHANGES, number_key(event.emitted))
    if made is None:
        # It repeated the version that the key had, so that is only no longer found in this run.
        last = tables.get(schema.CHANGES, number_key(old.change))
        earlier = replace(old, run=old.run - 1, emitted=last.event if last else old.emitted)
        tables.put(schema.ITEMS, event.key, earlier)
    elif made.before is None and event.emitted < tables.state.baseline_end:
        # An earlier run has reported it as added, so its going is a change too.
        _change(tables, event, old, replace(old, is_removed=True))
    else:
        _change(tables, event, old, made.before)


@handlers.add
def _removed(tables: Tables, event: events.ItemRemoved) -> None:
    _release_text(tables, event)
    old = tables.get(schema.ITEMS, event.key)
    if old is None:
        return
    _change(tables, event, old, replace(old, is_removed=True))
    # If a link to its old route comes back, all of that must be fetched, whatever `once` or a
    # version says.
    page = old.page
    while page and (known := tables.get(schema.SEEN, page)) and known.run != tables.state.run:
        record = tables.get(schema.PAGES, page) if known.first_done_run else None
        tables.put(schema.SEEN, page, replace(known, first_done_run=0))
        page = record.parent if record else b""


def _release_text(tables: Tables, event: events.ItemEvent) -> None:
    """Let an item's `content_key` text appear under another key."""
    owner = tables.get(schema.CONTENT, event.content) if event.content else None
    if owner and owner.digest == event.key:
        tables.rows.delete(schema.CONTENT.name, event.content)


def _change(
    tables: Tables, event: events.ItemEvent, old: ItemRecord | None, new: ItemRecord | None
) -> None:
    """Replace a key's record, and fold the step into its net change since the last accepted run."""
    state, before = tables.state, old
    if old and old.change > state.baseline_end:
        earlier = tables.get(schema.CHANGES, number_key(old.change))
        if earlier:
            tables.rows.delete(schema.CHANGES.name, number_key(old.change))
            _count(tables, earlier.kind, -1)
            before = earlier.before
    kind = _net_change(before, new)
    if kind:
        _count(tables, kind, 1)
        shown = event.seq if new is None or new.is_removed else new.emitted
        tables.put(schema.CHANGES, number_key(event.seq), Change(kind, shown, before))
    if new is None:
        tables.rows.delete(schema.ITEMS.name, event.key)
    else:
        unchanged_since = before.change if before else 0
        latest_change = event.seq if kind else unchanged_since
        tables.put(schema.ITEMS, event.key, replace(new, change=latest_change))


def _net_change(before: ItemRecord | None, after: ItemRecord | None) -> ChangeKind | None:
    if after is None or after.is_removed:
        return ChangeKind.REMOVED if before and not before.is_removed else None
    if before is None or before.is_removed:
        return ChangeKind.ADDED
    return ChangeKind.CHANGED if before.digest != after.digest else None


def _count(tables: Tables, kind: ChangeKind, change: int) -> None:
    counts = tables.state.changes
    setattr(counts, kind.value, getattr(counts, kind.value) + change)
