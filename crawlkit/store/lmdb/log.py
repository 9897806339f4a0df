"""The file that is the truth: events, stored pages and log consumers' cursors."""

import secrets
from collections.abc import Iterator, Mapping, Sequence
from hashlib import blake2b
from itertools import islice, takewhile
from pathlib import Path

from crawlkit.model.events import Event
from crawlkit.model.rows import FORMAT
from crawlkit.model.schema import number_key
from crawlkit.store.codec import Codec, Records, check_format
from crawlkit.store.lmdb.environment import Environment, LmdbTransaction, delete_range, scan

# Events sort last, so that each record is a plain append.
CURSORS, META, PAGES, EVENTS = b"c", b"m", b"p", b"z"
FORMAT_KEY, ID_KEY = META + b"format", META + b"id"
BASE_KEY = META + b"base"  # After a compaction, the event after which rebuilding begins.
PACKED_KEY = META + b"packed"  # The last event of the packed records.
_READ_BYTES = 2**16
_PAGES_PER_SWEEP = 20_000


def new_log_id() -> bytes:
    return secrets.token_bytes(16)


class Log:
    """`log.mdb`. docs/job-format.md lists its keys."""

    def __init__(self, path: Path, *, write: bool) -> None:
        # Unlike the tables, it is read in about the order in which it was written.
        self.environment = Environment.share(path, write=write, readahead=True)
        try:
            self.environment.pad()
            check_format(self.format, str(path.parent))
        except BaseException:
            self.close()
            raise

    def initialise(self) -> bool:
        """Label a new log, or mark an older one as today's format. Return whether it is new.

        The mark comes before any other write, so that no older crawlkit opens the job again.
        """

        def label(txn: LmdbTransaction) -> None:
            txn.put(FORMAT_KEY, b"%d" % FORMAT)
            txn.put(ID_KEY, new_log_id(), overwrite=False)

        is_new = not self.id
        if is_new or self.format < FORMAT:
            self.environment.write(label)
        return is_new

    @property
    def format(self) -> int:
        return int(self._get(FORMAT_KEY) or FORMAT)

    @property
    def id(self) -> bytes:
        """Random bytes that the tables repeat, so that another log's tables are never used."""
        return self._get(ID_KEY) or b""

    def head(self) -> int:
        """Return the sequence number of the last event, or 0."""
        with self.environment.reading() as txn:
            cursor = txn.cursor()
            if cursor.last() and cursor.key().startswith(EVENTS):
                return int.from_bytes(cursor.key()[1:], "big")
        return 0

    def append(self, records: Records, pages: Mapping[bytes, bytes]) -> None:
        """Write records and pages in one durable transaction."""

        def add(txn: LmdbTransaction) -> None:
            for key, body in pages.items():
                txn.put(PAGES + key, body, overwrite=False)
            for last, record in records:
                if not txn.put(EVENTS + number_key(last), record, append=True):
                    raise AssertionError(f"event {last} is in the log already")

        self.environment.write(add)

    @property
    def packed_until(self) -> int:
        return int(self._get(PACKED_KEY) or 0)

    def replace(self, after: int, records: Records) -> None:
        """Put packed records in place of those with the same events, in one durable transaction."""
        until = records[-1][0]

        def replace(txn: LmdbTransaction) -> None:
            delete_range(txn, EVENTS + number_key(after + 1), EVENTS + number_key(until + 1))
            for last, record in records:
                txn.put(EVENTS + number_key(last), record)
            txn.put(PACKED_KEY, b"%d" % until)

        self.environment.write(replace)

    def records(self, after: int, limit: int = 64) -> list[tuple[int, bytes]]:
        """Return the next few records that hold events past `after`."""
        found: list[tuple[int, bytes]] = []
        size = 0
        with self.environment.reading() as txn:
            cursor = txn.cursor()
            if cursor.set_range(EVENTS + number_key(after + 1)):
                for key, record in cursor:
                    found.append((int.from_bytes(key[1:], "big"), record))
                    size += len(record)
                    if len(found) == limit or size >= _READ_BYTES:
                        break
        return found

    def replay(self, after: int) -> Iterator[Event]:
        """Yield the events that tables as of `after` lack, from the last compaction on."""
        after = max(after, int(self._get(BASE_KEY) or 0))
        codec = Codec(self.records)
        while records := self.records(after):
            for _, record in records:
                yield from codec.events(record, after)
            after = records[-1][0]

    def page(self, key: bytes) -> bytes | None:
        return self._get(PAGES + key)

    def page_keys(self, prefix: bytes = b"") -> Iterator[list[bytes]]:
        """Yield the bodies' keys that have this prefix. Each batch is a read of its own."""
        start = prefix = PAGES + prefix
        while True:
            with self.environment.reading() as txn:
                cursor = txn.cursor()
                keys = cursor.iternext(values=False) if cursor.set_range(start) else ()
                wanted = takewhile(lambda key: key.startswith(prefix), keys)
                batch = list(islice(wanted, _PAGES_PER_SWEEP))
            if not batch:
                return
            yield [key.removeprefix(PAGES) for key in batch]
            start = batch[-1] + b"\0"

    def delete_pages(self, keys: Sequence[bytes]) -> None:
        def delete(txn: LmdbTransaction) -> None:
            for key in keys:
                txn.delete(PAGES + key)

        self.environment.write(delete)

    def cursor_rows(self) -> list[tuple[bytes, bytes]]:
        """Return the cursors as they are stored, for copying to another log."""
        with self.environment.reading() as txn:
            return scan(txn, CURSORS, CURSORS, limit=None)

    def cursors(self) -> dict[str, bytes]:
        named = (value.partition(b"\0") for _, value in self.cursor_rows())
        return {name.decode(errors="surrogateescape"): cursor for name, _, cursor in named}

    def save_cursor(self, name: str, cursor: bytes) -> None:
        # A name can be a path, which can be longer than a key.
        label = name.encode(errors="surrogateescape")
        key = CURSORS + blake2b(label, digest_size=16).digest()
        self.environment.write(lambda txn: txn.put(key, label + b"\0" + cursor))

    def close(self) -> None:
        self.environment.release()

    def _get(self, key: bytes) -> bytes | None:
        with self.environment.reading() as txn:
            return txn.get(key)
