"""Events as they are stored: compressed records of a few hundred each.

A commit's record holds its events whole. A packed one may also hold edits of whole events, its
own or earlier records'. `packing.py` writes those.
"""

import math
from collections.abc import Awaitable, Callable, Collection, Iterator, Sequence
from functools import cache, cached_property
from operator import attrgetter
from typing import Any, NamedTuple, TypeVar

import msgspec
from msgspec import Raw

from crawlkit.model import events as event_classes
from crawlkit.model.errors import StorageError
from crawlkit.model.events import Event, retired
from crawlkit.model.rows import FORMAT
from crawlkit.store.compression import Compressor, damaged_log
from crawlkit.store.edits import EditTable, apply_edit
from crawlkit.web.cache import BoundedCache

T = TypeVar("T")
# Compressed batches of events, each with the sequence number of its last event.
Records = Sequence[tuple[int, bytes]]
# Gives the next few records that hold events past a sequence number, up to a limit.
ReadRecords = Callable[[int, int], Records]
# An event's sequence number, class name and fields. The fields are decoded on demand.
Entry = tuple[int, str, Raw]

# Reading one event means inflating its record, so records stay small.
RECORD_EVENTS = 256
RECORD_BYTES = 2**20
# One read stops after about this many inflated bytes. Large items can compress a thousandfold.
READ_BYTES = 4 * 2**20
_CACHE_BYTES = 24 * 2**20
_RECORD_OVERHEAD = 64 * 1024  # About what the objects of an open record take.
# A record with edits is a msgpack list of two zstd frames. Any other is a frame alone.
_TWO_FRAMES = b"\x92"

KINDS = {
    name: kind
    for name, kind in (vars(event_classes) | vars(retired)).items()
    if isinstance(kind, type) and issubclass(kind, Event)
}
KINDS["RequestHeld"] = event_classes.RequestParked  # Its name in formats 1 and 2.
_encoder = msgspec.msgpack.Encoder()
_entries_decoder = msgspec.msgpack.Decoder(list[Entry])
_frames_decoder = msgspec.msgpack.Decoder(tuple[bytes, bytes])
_tables_decoder = msgspec.msgpack.Decoder(list[EditTable])
_decoders = {name: msgspec.msgpack.Decoder(kind) for name, kind in KINDS.items()}


class Wanted(NamedTuple):
    """Which of a record's events to read: those of some kinds, or of all, in a range."""

    after: int = 0
    until: float = math.inf
    kinds: Collection[type[Event]] = ()


class Record:
    """A record, inflated as far as it is read."""

    def __init__(self, stored: bytes, compressor: Compressor) -> None:
        self._decompress = compressor.decompress
        whole, self._edits = stored, b""
        if has_edits(stored):
            whole, self._edits = _decode(_frames_decoder, stored)
        inflated = self._decompress(whole)
        self.whole: list[Entry] = _decode(_entries_decoder, inflated)
        self.size = len(inflated)  # Of its whole events.

    @cached_property
    def fields(self) -> dict[int, tuple[str, Raw]]:
        """The class name and fields of each whole event, by its number."""
        return {seq: (name, fields) for seq, name, fields in self.whole}

    @cached_property
    def _tables(self) -> list[EditTable]:
        return _decode(_tables_decoder, self._decompress(self._edits)) if self._edits else []

    def edits(self, wanted: Wanted) -> Iterator[tuple[EditTable, tuple[Any, ...]]]:
        """Yield the rows of the wanted events that are edits, each with its table."""
        names = _names_of(frozenset(wanted.kinds))
        for table in self._tables:
            if table.kind in names:
                for row in table.rows_between(wanted.after, wanted.until):
                    yield table, row

    def bases(self, wanted: Wanted) -> list[int]:
        """Return the numbers of the events in other records that these edits are of, in order."""
        return sorted({row[1] for _, row in self.edits(wanted)}.difference(self.fields))


class Codec(Compressor):
    """Turns events into records and back. It needs `read` only for records with edits."""

    def __init__(self, read: ReadRecords = lambda after, limit: ()) -> None:
        super().__init__()
        self._read = read
        self._recent = BoundedCache[bytes, Record](_CACHE_BYTES)

    def records(self, events: Sequence[Event]) -> Iterator[tuple[int, bytes]]:
        """Yield the records that hold these events whole, each with its last event's number."""
        entries: list[Raw] = []
        size = 0
        for event in events:
            entry = _encoder.encode((event.seq, type(event).__name__, event))
            entries.append(Raw(entry))
            size += len(entry)
            if len(entries) == RECORD_EVENTS or size >= RECORD_BYTES or event is events[-1]:
                yield event.seq, self.compress(_encoder.encode(entries))
                entries, size = [], 0

    def packed_record(self, whole: Sequence[Entry], tables: Sequence[EditTable]) -> bytes:
        frame = self.compress(_encoder.encode(whole))
        return _encoder.encode((frame, self.compress(_encoder.encode(tables)))) if tables else frame

    def open(self, stored: bytes) -> Record:
        """Inflate a record, or find it among those that were opened lately."""
        if (record := self._recent.get(stored)) is None:
            record = Record(stored, self)
            self._recent.put(stored, record, weight=record.size + len(stored) + _RECORD_OVERHEAD)
        return record

    def events(
        self, record: bytes, after: int = 0, kinds: Collection[type[Event]] = ()
    ) -> list[Event]:
        """Return a record's events of those kinds, or of all kinds, that come after `after`."""
        return self._events(Record(record, self), Wanted(after, kinds=kinds), self._read)

    def decode_some(
        self, records: Records, wanted: Wanted, read: ReadRecords | None = None
    ) -> tuple[list[Event], int]:
        """Return the events of as many records as memory allows, and the last number read."""
        events: list[Event] = []
        reached, size = wanted.after, 0
        # Whoever looks up one event is likely to ask for its neighbours next.
        is_lookup = wanted.until == wanted.after + 1
        for last, stored in records:
            record = self.open(stored) if is_lookup else Record(stored, self)
            events += self._events(record, wanted, read or self._read)
            reached = int(min(last, wanted.until))
            # Edits can stand for that many bytes.
            size += READ_BYTES if has_edits(stored) else record.size
            if size >= READ_BYTES or last >= wanted.until:
                break
        return events, reached

    async def fetch_and_decode(
        self, records: Records, wanted: Wanted, fetch: Callable[[int, int], Awaitable[Records]]
    ) -> tuple[list[Event], int]:
        """Do as `decode_some` does, for a store that must wait for the records of the bases."""
        # Decoding ends with the first record that has edits.
        with_edits = next((stored for _, stored in records if has_edits(stored)), None)
        holders: dict[int, Records] = {}
        holder: Records = ()
        for base in self.open(with_edits).bases(wanted) if with_edits else ():
            if not holder or base > holder[0][0]:
                holder = await fetch(base - 1, 1)
            holders[base] = holder
        return self.decode_some(records, wanted, lambda after, limit: holders[after + 1])

    def _events(self, record: Record, wanted: Wanted, read: ReadRecords) -> list[Event]:
        after, until, names = wanted.after, wanted.until, _names_of(frozenset(wanted.kinds))
        try:
            events: list[Event] = [
                _decoders[name].decode(fields)
                for seq, name, fields in record.whole
                if after < seq <= until and name in names
            ]
            # In the order of their bases, so that each record of bases is opened once.
            edits = sorted(record.edits(wanted), key=lambda edit: edit[1][1])
            holder = record
            for table, (_, base, *values) in edits:
                if base in record.fields:
                    holder = record
                elif base not in holder.fields:
                    holder = self.holder_of(base, read(base - 1, 1))
                fields = apply_edit(holder.fields[base][1], table.shape, iter(values))
                events.append(_decoders[table.kind].decode(_encoder.encode(fields)))
        except msgspec.DecodeError as error:
            raise damaged_log(error) from None
        return sorted(events, key=attrgetter("seq")) if edits else events

    def holder_of(self, base: int, candidates: Records) -> Record:
        """Open the record that holds an edit's base."""
        for _, stored in candidates:
            if base in (record := self.open(stored)).fields:
                return record
        raise damaged_log(f"event {base} is missing")


def has_edits(record: bytes) -> bool:
    return record.startswith(_TWO_FRAMES)


def entry_of(event: Event) -> Entry:
    return event.seq, type(event).__name__, Raw(_encoder.encode(event))


def event_of(entry: Entry) -> Event | None:
    """Decode an entry, unless no class has its name any more."""
    _, name, fields = entry
    return _decode(_decoders[name], fields) if name in _decoders else None


def _decode(decoder: "msgspec.msgpack.Decoder[T]", encoded: bytes | Raw) -> T:
    try:
        return decoder.decode(encoded)
    except msgspec.DecodeError as error:
        raise damaged_log(error) from None


@cache
def _names_of(kinds: frozenset[type[Event]]) -> frozenset[str]:
    """Return the names of these event classes and their subclasses, or of all if there are none."""
    bases = tuple(kinds) or Event
    return frozenset(name for name, kind in KINDS.items() if issubclass(kind, bases))


def check_format(found: int, location: str) -> None:
    """Refuse a job that a later crawlkit has written."""
    if found > FORMAT:
        raise StorageError(
            f"The job {location} has format {found}, and this crawlkit reads up to {FORMAT}."
            " Upgrade crawlkit."
        )
