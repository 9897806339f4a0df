"""Applies the events about items."""

from crawlkit.model import events, schema
from crawlkit.model.rows import ItemVersion
from crawlkit.model.schema import number_key
from crawlkit.rules import history
from crawlkit.rules.apply.handlers import Handlers
from crawlkit.rules.tables import Tables

handlers = Handlers()


@handlers.add
def _emitted(tables: Tables, event: events.ItemEmitted) -> None:
    run = tables.state.run
    if event.key:
        tables.put(schema.ITEMS, event.key, ItemVersion(run, event.digest))
    else:
        tables.put(schema.ITEMS, event.digest, ItemVersion(run, event.digest, event.first_seen))
    if event.content:
        tables.put(schema.CONTENT, event.content, ItemVersion(run, event.key))
    if event.sole_of:
        tables.put(schema.SOLE_ITEMS, event.sole_of, ItemVersion(run, event.digest))
    # Format 1 did not record the page. The upgrade to format 2 supplies those items' history.
    if event.page:
        history.note_emitted(tables, event)
    tables.count("items")
    if event.update:
        tables.count("updates")


@handlers.add
def _dropped(tables: Tables, event: events.ItemDropped) -> None:
    run = tables.state.run
    tables.count_drop("item dropped", event.reason)
    # An unchanged item has still been found, and is this run's first with its key.
    latest = tables.get(schema.ITEMS, event.key) if event.key else None
    if latest:
        tables.put(schema.ITEMS, event.key, ItemVersion(run, latest.digest))
    if event.sole_of:
        tables.put(schema.SOLE_ITEMS, event.sole_of, ItemVersion(run, event.digest))
    if event.page:
        history.note_found(tables, event.key, event.page)


@handlers.add
def _unchanged(tables: Tables, event: events.ItemUnchanged) -> None:
    """It is only for plugins. The ItemDropped before it has changed the tables."""


@handlers.add
def _retracted(tables: Tables, event: events.ItemRetracted) -> None:
    # Only the rule that retracts knows which item now has the key and the content, so it sets
    # the rows of ITEMS and CONTENT itself.
    tables.put(schema.RETRACTED, number_key(event.emitted), True)
    tables.state.last_retraction = event.seq
    if event.key:
        history.note_retracted(tables, event)
    if event.emitted > tables.state.first_seq:
        tables.count("items", -1)
        if event.update:
            tables.count("updates", -1)


@handlers.add
def _removed(tables: Tables, event: events.ItemRemoved) -> None:
    # With these rows gone, an item that comes back is published even if it is unchanged, and its
    # text is free to appear under another key.
    tables.rows.delete(schema.ITEMS.name, event.key)
    owner = tables.get(schema.CONTENT, event.content) if event.content else None
    if owner and owner.digest == event.key:
        tables.rows.delete(schema.CONTENT.name, event.content)
    history.note_removed(tables, event)

    # If its page was a `once` page, that must be fetched again when a link to it comes back.
    record = tables.get(schema.KEYS, event.key)
    known = tables.get(schema.SEEN, record.page) if record else None
    if record and known and known.run != tables.state.run:
        known.first_done_run = 0
        tables.put(schema.SEEN, record.page, known)


@handlers.add
def _withheld(tables: Tables, event: events.ItemWithheld) -> None:
    tables.put(schema.WITHHELD, event.slot, event.provisional)
    tables.state.has_provisional_items = True
    tables.count("withheld")


@handlers.add
def _provisional_item_set(tables: Tables, event: events.ProvisionalItemSet) -> None:
    table = schema.WITHHELD if event.table == schema.WITHHELD.name else schema.ERRBACK_ITEMS
    old = tables.get(table, event.slot)
    if old and old.waiting:
        tables.count("withheld", -1)
    if event.provisional:
        tables.put(table, event.slot, event.provisional)
        tables.state.has_provisional_items = True
    else:
        tables.rows.delete(table.name, event.slot)
