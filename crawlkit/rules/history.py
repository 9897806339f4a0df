"""Keeps each keyed item's current version, and its net change since the last accepted run.

The rows hold the numbers of events, and the items stay in the log. Changes are filed under the
accepted run that they follow, so what a held or abandoned run delivered falls to the next
accepted run.
"""

from msgspec.structs import replace

from crawlkit.model import schema
from crawlkit.model.events import ItemEmitted, ItemRemoved, ItemRetracted
from crawlkit.model.history import Change, ChangeCounts, ChangeKind, KeyRecord
from crawlkit.rules.tables import Tables


def changes_prefix(baseline_run: int) -> bytes:
    """The prefix in CHANGES of all that changed after that accepted run, up to the next."""
    return baseline_run.to_bytes(4)


def is_current(record: KeyRecord, digest: bytes) -> bool:
    """Whether an item with this digest is the version that the job has."""
    return record.digest == digest and not record.removed_at


def note_emitted(tables: Tables, event: ItemEmitted) -> None:
    """Record a published item. A plain job publishes unchanged items too."""
    old = tables.get(schema.KEYS, event.key)
    if old and is_current(old, event.digest):
        _move(tables, event.key, old, event.page)
        return
    new = KeyRecord(
        emitted=event.seq,
        digest=event.digest,
        page=event.page,
        first_seen=old.first_seen if old else event.at,
        changed_at=event.at,
    )
    _change(tables, event.key, old, new, event.seq)


def note_found(tables: Tables, key: bytes, page: bytes) -> None:
    """Record the page on which an item was found again."""
    record = tables.get(schema.KEYS, key)
    if record:
        _move(tables, key, record, page)


def _move(tables: Tables, key: bytes, record: KeyRecord, page: bytes) -> None:
    if record.page != page:
        tables.put(schema.KEYS, key, replace(record, page=page))


def note_removed(tables: Tables, event: ItemRemoved) -> None:
    """Record that an item is gone from its site."""
    old = tables.get(schema.KEYS, event.key)
    if old:
        _change(tables, event.key, old, replace(old, removed_at=event.at), event.seq)


def note_retracted(tables: Tables, event: ItemRetracted) -> None:
    """Go back to the version that the key had before the retracted one."""
    old = tables.get(schema.KEYS, event.key)
    if old is None or old.emitted != event.emitted or old.removed_at:
        return
    emitted_in = tables.run_row(tables.run_at(event.emitted))
    baseline_run = emitted_in.baseline_run if emitted_in else 0
    made = tables.get(schema.CHANGES, changes_prefix(baseline_run) + event.key)
    if made is None:
        return  # It restored an earlier version, so there is no other to go back to.
    before = made.before
    if before is None and baseline_run != tables.state.baseline.run:
        # An earlier run has reported it as added, so its going is a change too.
        before = replace(old, removed_at=event.at)
    is_live = before is not None and not before.removed_at
    _change(tables, event.key, old, before, before.emitted if before and is_live else event.seq)


def _change(
    tables: Tables, key: bytes, old: KeyRecord | None, new: KeyRecord | None, seq: int
) -> None:
    """Replace a key's record, and fold the step into its net change."""
    state = tables.state
    if new:
        tables.put(schema.KEYS, key, new)
    else:
        tables.rows.delete(schema.KEYS.name, key)

    slot = changes_prefix(state.baseline.run) + key
    earlier = tables.get(schema.CHANGES, slot) if old else None
    if earlier:
        _count(state.changes, earlier.kind, -1)
    before = earlier.before if earlier else old
    kind = _net_change(before, new)
    if kind:
        _count(state.changes, kind, 1)
        tables.put(schema.CHANGES, slot, Change(kind, seq, before))
    else:
        tables.rows.delete(schema.CHANGES.name, slot)


def _net_change(before: KeyRecord | None, after: KeyRecord | None) -> ChangeKind | None:
    if after is None or after.removed_at:
        return ChangeKind.REMOVED if before and not before.removed_at else None
    if before is None or before.removed_at:
        return ChangeKind.ADDED
    return ChangeKind.CHANGED if before.digest != after.digest else None


def _count(counts: ChangeCounts, kind: ChangeKind, change: int) -> None:
    setattr(counts, kind.value, getattr(counts, kind.value) + change)
