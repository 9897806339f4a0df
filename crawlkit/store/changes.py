"""Reads what was added, changed and removed: in one accepted run, or under one key."""

from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from crawlkit.model import schema
from crawlkit.model.events import ItemEvent
from crawlkit.model.history import Change, ChangeKind
from crawlkit.model.rows import Run
from crawlkit.model.schema import number_key
from crawlkit.model.values import digest
from crawlkit.rules.tables import Tables
from crawlkit.store.interfaces import JobReader
from crawlkit.store.reading import events_at, in_batches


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
    async for changes in in_batches(store.read, partial(_changes_of, run)):
        async for change in _with_items(store, run, changes):
            yield change


def _changes_of(run: int, tables: Tables, start: bytes) -> tuple[list[Change], bytes]:
    """Some of the changes from the end of the accepted run before that one to its own end."""
    row, following = tables.run_row(run), tables.run_row(run + 1)
    first = tables.run_row(row.baseline_run + 1) if row and row.accepted_at else None
    if first is None:
        return [], b""
    end = number_key(following.first_seq if following else tables.state.seq + 1)
    rows, next_start = tables.batch(schema.CHANGES, start or number_key(first.first_seq))
    return [change for key, change in rows if key < end], next_start if next_start < end else b""


async def key_history(store: JobReader, key: bytes) -> AsyncIterator[ItemChange]:
    """The changes to the item with this hash of its `item_key`, oldest first."""

    def find(tables: Tables) -> list[tuple[int, Change]]:
        accepted = [number for number, _ in accepted_runs(tables)]
        found, record = [], tables.get(schema.ITEMS, key)
        while record and (change := tables.get(schema.CHANGES, number_key(record.change))):
            made_in = tables.run_at(record.change)
            if run := next((number for number in accepted if number >= made_in), 0):
                found.append((run, change))
            record = change.before
        return found[::-1]

    for run, change in await store.read(find):
        async for each in _with_items(store, run, [change]):
            yield each


async def _with_items(
    store: JobReader, run: int, changes: Sequence[Change]
) -> AsyncIterator[ItemChange]:
    """Fetch the changes' items from the log, and compare each with its earlier version."""
    volatile = await store.read(lambda tables: tables.state.invocation.volatile_fields)
    kinds = {change.event: change.kind for change in changes}
    earlier = {
        change.event: change.before.emitted
        for change in changes
        if change.before and change.kind is ChangeKind.CHANGED
    }
    async for events in events_at(store, sorted(kinds), ItemEvent):
        old_seqs = sorted(earlier[event.seq] for event in events if event.seq in earlier)
        old: dict[int, ItemEvent] = {}
        async for batch in events_at(store, old_seqs, ItemEvent):
            old.update((event.seq, event) for event in batch)

        for event in events:
            kind, item = kinds[event.seq], event.item
            if kind is not ChangeKind.CHANGED:
                yield ItemChange(kind, run, event.at, item, None)
            elif earlier[event.seq] not in old:
                # `compact --drop-items` has taken the earlier version.
                yield ItemChange(ChangeKind.ADDED, run, event.at, item, None)
            elif before := old_values(old[earlier[event.seq]].item, item, volatile):
                yield ItemChange(kind, run, event.at, item, before)


def old_values(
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
