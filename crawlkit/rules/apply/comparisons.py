"""Applies the events about traps and copies."""

from crawlkit.model import events, schema
from crawlkit.model.signatures import PASSAGE_HASH_SIZE, Sharers, Visit
from crawlkit.rules.apply.handlers import Handlers
from crawlkit.rules.tables import Tables

handlers = Handlers()


@handlers.add
def _page_compared(tables: Tables, event: events.PageCompared) -> None:
    for name, family in event.families.items():
        tables.put(schema.FAMILIES, name.encode(), family)
    for name, shape in event.shapes.items():
        tables.put(schema.SHAPES, name.encode(), shape)
    for start in range(0, len(event.passages), PASSAGE_HASH_SIZE):
        tables.put(schema.PASSAGES, event.passages[start : start + PASSAGE_HASH_SIZE], True)
    if event.visit:
        tables.put(schema.VISITS, event.fingerprint, event.visit)


@handlers.add
def _trap_found(tables: Tables, event: events.TrapFound) -> None:
    tables.put(schema.TRAPS, event.family.encode(), event.trap)
    if event.trap.cut:
        tables.put(schema.VISITS, event.fingerprint, Visit(tables.state.run, cut=True))


@handlers.add
def _text_compared(tables: Tables, event: events.TextCompared) -> None:
    tables.put(schema.PAGE_TEXTS, event.page, event.record)
    if event.original:
        tables.put(schema.ORIGINALS, event.text, event.original)
    if event.sharers:
        tables.put(schema.SHARERS, event.text, Sharers(tables.state.run, event.sharers))
