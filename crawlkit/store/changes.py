"""Reads what was added, changed and removed: in one accepted run, or under one key."""

from collections.abc import AsyncIterator, Collection, Mapping
from typing import Any, NamedTuple

from crawlkit.model import schema
from crawlkit.model.events import ItemEvent
from crawlkit.model.history import Change, ChangeKind
from crawlkit.model.rows import Run
from crawlkit.model.values import digest
from crawlkit.rules.history import changes_prefix
from crawlkit.rules.tables import Tables
from crawlkit.store.interfaces import JobReader
from crawlkit.store.reading import events_at, table_batches

# A run's changes are sorted into the log's order, this many at a time, so that reading their
# items is one pass over the log.
_SORTED_AT_ONCE = 250_000


class ItemChange(NamedTuple):
    """One key's net change in one accepted run."""

    change: ChangeKind
    run: int
    time: float
    item: dict[str, Any]  # For a removal, its last version.
    before: dict[str, Any] | None  # For a change, the old values of the fields that differ.


def accepted_runs(tables: Tables) -> list[tuple[int, Run]]:
    """Each accepted run with its number, oldest first."""
    return [(int.from_bytes(key), run) for key, run in tables.each(schema.RUNS) if run.accepted_at]


async def run_changes(store: JobReader, run: int) -> AsyncIterator[ItemChange]:
    """An accepted run's changes. Any other run has none of its own."""
    row = await store.read(lambda tables: tables.run_row(run))
    if row is None or not row.accepted_at:
        return
    # By the event that made it: a change's kind, and the event with the version before it.
    pending: dict[int, tuple[ChangeKind, int]] = {}
    async for rows in table_batches(store, schema.CHANGES.name, changes_prefix(row.baseline_run)):
        changes = (schema.CHANGES.decode(stored) for _, stored in rows)
        pending.update((change.event, _summary(change)) for change in changes)
        if len(pending) >= _SORTED_AT_ONCE:
            async for change in _with_items(store, run, pending):
                yield change
            pending = {}
    async for change in _with_items(store, run, pending):
        yield change


async def key_history(store: JobReader, key: bytes) -> AsyncIterator[ItemChange]:
    """The changes to the item with this hash of its `item_key`, oldest first."""

    def find(tables: Tables) -> list[tuple[int, Change | None]]:
        return [
            (number, tables.get(schema.CHANGES, changes_prefix(run.baseline_run) + key))
            for number, run in accepted_runs(tables)
        ]

    for run, change in await store.read(find):
        if change:
            async for found in _with_items(store, run, {change.event: _summary(change)}):
                yield found


def _summary(change: Change) -> tuple[ChangeKind, int]:
    is_edit = change.kind is ChangeKind.CHANGED
    return change.kind, change.before.emitted if change.before and is_edit else 0


async def _with_items(
    store: JobReader, run: int, changes: Mapping[int, tuple[ChangeKind, int]]
) -> AsyncIterator[ItemChange]:
    """Fetch the changes' items from the log, and compare each with its earlier version."""
    volatile = await store.read(lambda tables: tables.state.invocation.volatile_fields)
    async for events in events_at(store, sorted(changes), ItemEvent):
        old_seqs = sorted(seq for event in events if (seq := changes[event.seq][1]))
        old: dict[int, ItemEvent] = {}
        async for batch in events_at(store, old_seqs, ItemEvent):
            old.update((event.seq, event) for event in batch)

        for event in events:
            kind, old_seq = changes[event.seq]
            item = event.item
            if kind is not ChangeKind.CHANGED:
                yield ItemChange(kind, run, event.at, item, None)
            elif old_seq not in old:
                # `compact --drop-items` has taken the earlier version.
                yield ItemChange(ChangeKind.ADDED, run, event.at, item, None)
            elif before := _differences(old[old_seq].item, item, volatile):
                yield ItemChange(kind, run, event.at, item, before)


def _differences(
    old: Mapping[str, Any], new: Mapping[str, Any], volatile: Collection[str]
) -> dict[str, Any]:
    """The old values of the fields that differ. A field that is new had None."""
    names = [name for name in {**old, **new} if name not in volatile]
    return {name: old.get(name) for name in names if not _is_same(name, old, new)}


def _is_same(name: str, old: Mapping[str, Any], new: Mapping[str, Any]) -> bool:
    if name not in old or name not in new:
        return False
    if type(old[name]) is str:
        return bool(old[name] == new[name])
    # By digest, as items are compared: 1 and 1.0 differ, and NaN equals itself.
    return digest(old[name]) == digest(new[name])
