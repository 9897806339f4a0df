"""Events as they are stored: compressed records of a few hundred each."""

from collections.abc import Collection, Iterator, Sequence
from functools import cache

import msgspec
import zstandard

from crawlkit.model import events as event_classes
from crawlkit.model.errors import StorageError
from crawlkit.model.events import Event
from crawlkit.web.gzip import GZIP_MAGIC, gunzip

FORMAT = 3

# Compressed batches of events, each with the sequence number of its last event.
Records = Sequence[tuple[int, bytes]]

# Reading one event means inflating its record, so records stay small.
_RECORD_EVENTS = 256
_RECORD_BYTES = 2**20
# One read stops after about this many inflated bytes. Large items can compress a thousandfold.
_READ_BYTES = 4 * 2**20

KINDS = {
    name: kind
    for name, kind in vars(event_classes).items()
    if isinstance(kind, type) and issubclass(kind, Event)
}
_encoder = msgspec.msgpack.Encoder()
# An entry is an event's sequence number, class name and fields. The fields are decoded on demand.
_entries_decoder = msgspec.msgpack.Decoder(list[tuple[int, str, msgspec.Raw]])
_decoders = {name: msgspec.msgpack.Decoder(kind) for name, kind in KINDS.items()}


class Codec:
    """Turns events into records and back.

    zstd's contexts are costly to make and cannot be shared by threads, so each job has its own.
    """

    def __init__(self) -> None:
        self.compress = zstandard.ZstdCompressor(level=1, write_checksum=True).compress
        self.decompress = zstandard.ZstdDecompressor().decompress

    def body(self, stored: bytes) -> bytes:
        """Decompress a stored page's body, which is in zstd or, if it came so, in gzip."""
        try:
            return gunzip(stored) if stored.startswith(GZIP_MAGIC) else self.decompress(stored)
        except (ValueError, zstandard.ZstdError) as error:
            raise damaged_log(error) from None

    def records(self, events: Sequence[Event]) -> Iterator[tuple[int, bytes]]:
        """Yield the records that hold these events, each with its last event's number."""
        entries: list[msgspec.Raw] = []
        size = 0
        for event in events:
            entry = _encoder.encode((event.seq, type(event).__name__, event))
            entries.append(msgspec.Raw(entry))
            size += len(entry)
            if len(entries) == _RECORD_EVENTS or size >= _RECORD_BYTES or event is events[-1]:
                yield event.seq, self.compress(_encoder.encode(entries))
                entries, size = [], 0

    def events(
        self, record: bytes, after: int = 0, kinds: Collection[type[Event]] = ()
    ) -> list[Event]:
        """Return a record's events of those kinds, or of all kinds, that come after `after`."""
        return self._decode(self._inflate(record), after, kinds)

    def decode_some(
        self, records: Records, after: int, kinds: Collection[type[Event]]
    ) -> tuple[list[Event], int]:
        """Return the events of as many records as memory allows, and the last number read."""
        events: list[Event] = []
        reached, size = after, 0
        for last, record in records:
            entries = self._inflate(record)
            events += self._decode(entries, after, kinds)
            reached = last
            size += len(entries)
            if size >= _READ_BYTES:
                break
        return events, reached

    def event(self, record: bytes, wanted: int) -> Event | None:
        """Return the event with that sequence number, if the record holds it."""
        try:
            for seq, name, fields in _entries_decoder.decode(self._inflate(record)):
                if seq == wanted:
                    return _decoders[name].decode(fields)
        except msgspec.DecodeError as error:
            raise damaged_log(error) from None
        return None

    def _inflate(self, record: bytes) -> bytes:
        try:
            return self.decompress(record)
        except zstandard.ZstdError as error:
            raise damaged_log(error) from None

    def _decode(self, entries: bytes, after: int, kinds: Collection[type[Event]]) -> list[Event]:
        names = _names_of(frozenset(kinds))
        try:
            return [
                _decoders[name].decode(fields)
                for seq, name, fields in _entries_decoder.decode(entries)
                if seq > after and name in names
            ]
        except msgspec.DecodeError as error:
            raise damaged_log(error) from None


def compress_against(known: bytes, data: bytes, level: int = 1) -> bytes:
    """Compress data for a reader that has `known`, so that what they share costs little."""
    # At zstd's own sizes for a level, it finds no match in most of a long dictionary.
    window_log = max((len(known) + len(data)).bit_length(), zstandard.WINDOWLOG_MIN)
    parameters = zstandard.ZstdCompressionParameters.from_level(
        level,
        source_size=len(data),
        dict_size=len(known),
        window_log=window_log,
        hash_log=max(window_log - 3, 12),
        write_checksum=True,
    )
    compressor = zstandard.ZstdCompressor(
        dict_data=_dictionary(known), compression_params=parameters
    )
    return compressor.compress(data)


def decompress_against(known: bytes, compressed: bytes) -> bytes:
    try:
        return zstandard.ZstdDecompressor(dict_data=_dictionary(known)).decompress(compressed)
    except zstandard.ZstdError as error:
        raise damaged_log(error) from None


def _dictionary(known: bytes) -> zstandard.ZstdCompressionDict:
    return zstandard.ZstdCompressionDict(known, dict_type=zstandard.DICT_TYPE_RAWCONTENT)


@cache
def _names_of(kinds: frozenset[type[Event]]) -> frozenset[str]:
    """Return the names of these event classes and their subclasses, or of all if there are none."""
    bases = tuple(kinds) or Event
    return frozenset(name for name, kind in KINDS.items() if issubclass(kind, bases))


def damaged_log(cause: Exception, name: str = "The job's log") -> StorageError:
    return StorageError(
        f"{name} is damaged ({cause}). Restore the job from a backup: its log is all that it needs."
        " To crawl meanwhile, name a new job with --job."
    )


def check_format(found: int, location: str) -> None:
    """Refuse a job that a later crawlkit has written."""
    if found > FORMAT:
        raise StorageError(
            f"The job {location} has format {found}, and this crawlkit reads up to {FORMAT}."
            " Upgrade crawlkit."
        )
