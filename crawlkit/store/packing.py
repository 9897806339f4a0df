"""Packs the log, so that a night costs about what changed.

Commits write their events whole. Most of those repeat an event of the night before, but for a few
numbers. Packing writes them again as edits of that event, in fewer and larger records. Readers get
the same events either way. A base is always whole, so reading an event takes at most two records.
"""

from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from hashlib import blake2b
from pathlib import Path
from typing import NamedTuple

import trio
from msgspec import Raw, msgpack

from crawlkit.model import schema
from crawlkit.model.errors import StorageError
from crawlkit.model.events import Event, ItemStaged, ResultRecorded
from crawlkit.model.pages import StoredPage, base_key
from crawlkit.rules.transaction import Transaction
from crawlkit.store.codec import (
    KINDS,
    READ_BYTES,
    RECORD_BYTES,
    RECORD_EVENTS,
    Codec,
    Entry,
    Record,
    Wanted,
    entry_of,
    event_of,
)
from crawlkit.store.edits import EditTable, Shape, Value, find_edit
from crawlkit.store.interfaces import JobWriter, Maintenance
from crawlkit.store.scratch import Scratch, open_scratch

_PACKED_EVENTS = 1024  # In one record, of which at most RECORD_EVENTS are whole.
_TABLE_ROWS = 64  # To look up one event is to decode its whole table.
# Records are replaced in steps, each of which is one commit.
_STEP_BYTES = 8 * 2**20
# An edit is paid for every night. So an event whose content has changed becomes a new base,
# unless the edit is this many times smaller than the event.
_SMALL_EDIT = 64
_ANNOUNCED_EVENTS = 100_000  # These take a few seconds.
_BASES = "bases"  # A scratch table, by subject.
# A staged item has the same base as the event that publishes it, so one of the two is enough.
_RECALLED = Wanted(kinds=[kind for kind in KINDS.values() if not issubclass(ItemStaged, kind)])


class _Base(NamedTuple):
    seq: int
    version: bytes
    fields: bytes


_decode_base = msgpack.Decoder(_Base).decode


def _subject_and_version(event: Event | None) -> tuple[bytes, bytes]:
    """Return what an event is about, if that may recur, and what changes with its content."""
    kind = type(event).__name__.encode()
    if isinstance(event, ResultRecorded):
        # A result holds the hashes of the night before, which a page's first result lacks.
        return kind + event.result.page_id, msgpack.encode(event.result.old_signatures)
    data, digest = getattr(event, "data", b""), getattr(event, "digest", b"")
    if digest:
        # The events that hold an item's data share one subject, so that it is stored once.
        return (b"item" if data else kind) + (getattr(event, "key", b"") or digest), digest
    if data:
        return kind + blake2b(data, digest_size=16).digest(), b""
    if fingerprint := getattr(getattr(event, "queued", event), "fingerprint", b""):
        page = getattr(event, "page", None)
        return kind + fingerprint, base_key(page.body) if isinstance(page, StoredPage) else b""
    return b"", b""


class Packer:
    """Turns events into packed records. It remembers the latest whole event on each subject."""

    def __init__(self, scratch: Scratch) -> None:
        self._scratch = scratch
        self._codec = Codec()

    def records(self, events: Sequence[Event]) -> Iterator[tuple[int, bytes]]:
        """Yield the records that hold these events, each with its last event's number."""
        return self.pack([entry_of(event) for event in events])

    def pack(self, entries: Sequence[Entry]) -> Iterator[tuple[int, bytes]]:
        """Like `records`, for events as they are stored."""
        start = 0
        while start < len(entries):
            record, count = self._pack_first(entries[start : start + _PACKED_EVENTS])
            start += count
            yield entries[start - 1][0], record

    def add_base(self, entry: Entry) -> None:
        """Let later events be edits of this one, which must be whole in a packed record."""
        self._remember(entry, *_subject_and_version(event_of(entry)))

    def _pack_first(self, entries: Iterable[Entry]) -> tuple[bytes, int]:
        """Return a record of as many of the entries as fit in one, and how many those are."""
        whole: list[Entry] = []
        edits: dict[tuple[str, Shape], list[list[Value]]] = defaultdict(list)
        count = whole_bytes = all_bytes = 0
        for entry in entries:
            _, name, fields = entry
            subject, version = _subject_and_version(event_of(entry))
            if edit := subject and self._as_edit(entry, subject, version):
                shape, row = edit
                edits[name, shape].append(row)
            else:
                self._remember(entry, subject, version)
                whole.append(entry)
                whole_bytes += len(fields)
            count += 1
            all_bytes += len(fields)
            if (
                len(whole) == RECORD_EVENTS
                or whole_bytes >= RECORD_BYTES
                or all_bytes >= READ_BYTES
            ):
                break
        tables = [
            EditTable.of(name, shape, rows[start : start + _TABLE_ROWS])
            for (name, shape), rows in edits.items()
            for start in range(0, len(rows), _TABLE_ROWS)
        ]
        return self._codec.packed_record(whole, tables), count

    def _as_edit(
        self, entry: Entry, subject: bytes, version: bytes
    ) -> tuple[Shape, list[Value]] | None:
        """Return the entry's shape and row in an `EditTable`, or None if it is to stay whole."""
        stored = self._scratch.get(_BASES, subject)
        if stored is None:
            return None
        base = _decode_base(stored)
        seq, _, fields = entry
        row: list[Value] = [seq, base.seq]
        shape = find_edit(Raw(base.fields), fields, row)
        if version != base.version:
            size = len(msgpack.encode(row))
            if size * _SMALL_EDIT > len(fields):
                return None
        return shape, row

    def _remember(self, entry: Entry, subject: bytes, version: bytes) -> None:
        if subject:
            seq, _, fields = entry
            self._scratch.put(_BASES, subject, msgpack.encode((seq, version, bytes(fields))))


@contextmanager
def open_packer(near: Path | None) -> Iterator[Packer]:
    """Make a packer, whose working file is in that folder if it has room."""
    with open_scratch(near) as scratch:
        yield Packer(scratch)


async def pack_log(store: JobWriter, announce: Callable[[str], object] | None = None) -> bool:
    """Pack what has been logged since the last time, if a run has finished that is not the first.

    Return whether it did. If it is stopped, or fails as on a full disk, the next run does the rest.
    """
    with suppress(StorageError):
        is_due = await store.read(lambda tables: tables.state.finished and tables.state.run > 1)
        log = store.maintenance
        if is_due and log and (packed := await log.packed_until()) < store.head:
            if announce and store.head - packed >= _ANNOUNCED_EVENTS:
                announce("The run is complete. Packing its log, which is safe to interrupt.")
            with open_packer(store.local_folder) as packer:
                start = await store.read(lambda tables: _last_accepted_start(tables, packed))
                await _recall_bases(log, packer, start, packed)
                await _pack_from(log, packer, packed, store.head)
            await log.shrink()
            return True
    return False


def _last_accepted_start(txn: Transaction, until: int) -> int:
    """Return the first event of the last accepted run to begin by then. A bad night lacks pages."""
    starts = (run.first_seq for _, run in txn.each(schema.RUNS) if run.accepted_at)
    return max((start for start in starts if start <= until), default=1)


async def _recall_bases(log: Maintenance, packer: Packer, start: int, until: int) -> None:
    """Give the packer the whole events of these packed records, and the bases of their edits."""
    codec = Codec()
    async for _, stored in _records_between(log, start - 1, until):
        record = codec.open(stored)
        holder = record
        for seq in record.bases(_RECALLED):
            if seq not in holder.fields:
                holder = codec.holder_of(seq, await log.read_records(seq - 1, 1))
            packer.add_base((seq, *holder.fields[seq]))
        for entry in record.whole:
            packer.add_base(entry)


async def _pack_from(log: Maintenance, packer: Packer, packed: int, head: int) -> None:
    codec, size = Codec(), 0
    entries: list[Entry] = []
    async for last, stored in _records_between(log, packed, head):
        record = Record(stored, codec)
        entries += record.whole
        size += record.size
        if size >= _STEP_BYTES or last >= head:
            records = []
            for packed_record in packer.pack(entries):
                records.append(packed_record)
                await trio.lowlevel.checkpoint()  # A cluster's heartbeats must go on.
            if not await log.replace_records(packed, records):
                return  # Another worker is packing it.
            packed, entries, size = last, [], 0


async def _records_between(
    log: Maintenance, after: int, until: int
) -> AsyncIterator[tuple[int, bytes]]:
    while after < until and (records := await log.read_records(after, 64)):
        for last, stored in records:
            if after < until:
                yield last, stored
                after = last
        await trio.lowlevel.checkpoint()
