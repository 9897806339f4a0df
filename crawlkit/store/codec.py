"""Events as they are stored: compressed records of a few hundred each."""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cache

import msgspec
import zstandard

from crawlkit.model import events as kinds
from crawlkit.model.errors import StorageError
from crawlkit.model.events import Event
from crawlkit.web.gzip import GZIP_MAGIC, gunzip

FORMAT = 1

# Reading one event means inflating its record, so records stay small.
_RECORD_EVENTS = 256
_RECORD_BYTES = 2**20

KINDS = {
    name: kind
    for name, kind in vars(kinds).items()
    if isinstance(kind, type) and issubclass(kind, Event)
}
_encoder = msgspec.msgpack.Encoder()
_entries = msgspec.msgpack.Decoder(list[tuple[int, str, msgspec.Raw]])
_decoders = {name: msgspec.msgpack.Decoder(kind) for name, kind in KINDS.items()}


class Codec:
    """zstd's contexts are costly to make and cannot be shared by threads, so each job has one."""

    def __init__(self) -> None:
        self.compress = zstandard.ZstdCompressor(level=1, write_checksum=True).compress
        self.decompress = zstandard.ZstdDecompressor().decompress

    def body(self, stored: bytes) -> bytes:
        """Decompress a stored page's body, which is in zstd or, if it came so, in gzip."""
        return gunzip(stored) if stored.startswith(GZIP_MAGIC) else self.decompress(stored)

    def records(self, events: Sequence[Event]) -> Iterator[tuple[int, bytes]]:
        """Each record, with the sequence number of its last event."""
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
        self, record: bytes, after: int = 0, wanted: Collection[type[Event]] = ()
    ) -> list[Event]:
        names = _names_of(frozenset(wanted))
        return self._decode(record, lambda seq, name: seq > after and name in names)

    def event(self, record: bytes, wanted: int) -> Event | None:
        return next(iter(self._decode(record, lambda seq, _: seq == wanted)), None)

    def _decode(self, record: bytes, wanted: Callable[[int, str], bool]) -> list[Event]:
        try:
            entries = _entries.decode(self.decompress(record))
            return [
                _decoders[name].decode(body) for seq, name, body in entries if wanted(seq, name)
            ]
        except (zstandard.ZstdError, msgspec.DecodeError) as error:
            raise StorageError(
                f"The job's log is damaged ({error})."
                " Restore the job from a backup, or delete it to start again."
            ) from None


@cache
def _names_of(wanted: frozenset[type[Event]]) -> frozenset[str]:
    bases = tuple(wanted) or Event
    return frozenset(name for name, kind in KINDS.items() if issubclass(kind, bases))


def check_format(found: int, location: str) -> None:
    if found > FORMAT:
        raise StorageError(
            f"The job {location} has format {found}, and this crawlkit reads up to {FORMAT}."
            " Upgrade crawlkit."
        )
