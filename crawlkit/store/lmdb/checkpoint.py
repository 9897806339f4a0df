"""The derived tables on disk. One write transaction stays open from checkpoint to checkpoint."""

from contextlib import suppress
from pathlib import Path

import lmdb
import msgspec

from crawlkit.model.rows import FORMAT
from crawlkit.model.schema import TABLE_NAMES, TABLES, Pair
from crawlkit.rules.apply import apply
from crawlkit.rules.transaction import Transaction
from crawlkit.store.lmdb.environment import (
    CORRUPTION,
    Environment,
    LmdbTransaction,
    delete_range,
    scan,
)
from crawlkit.store.lmdb.integrity import is_intact, mark_intact
from crawlkit.store.lmdb.log import Log

# A restart replays at most this many events, and the open transaction holds their pages in memory.
CHECKPOINT_EVENTS = 10_000
# A few events can fill that memory too, as when large items wait for a verdict.
_CHECKPOINT_BYTES = 32 * 2**20

PREFIXES = {table.name: bytes([table.number]) for table in TABLES}
SOURCE_KEY = b"\0source"
# What reading a damaged table raises.
DAMAGE = (*CORRUPTION, msgspec.DecodeError)
_SPARE_MAP = 16 * 2**20


class LmdbRows:
    """`Rows` in an LMDB transaction."""

    def __init__(self, lmdb_txn: LmdbTransaction) -> None:
        self.lmdb_txn = lmdb_txn
        self.unsaved_bytes = 0

    def get(self, table: str, key: bytes) -> bytes | None:
        return self.lmdb_txn.get(PREFIXES[table] + key)

    def put(self, table: str, key: bytes, value: bytes) -> None:
        self.unsaved_bytes += len(value)
        self.lmdb_txn.put(PREFIXES[table] + key, value)

    def delete(self, table: str, key: bytes) -> bool:
        return self.lmdb_txn.delete(PREFIXES[table] + key)

    def clear(self, table: str) -> None:
        prefix = PREFIXES[table]
        delete_range(self.lmdb_txn, prefix, bytes([prefix[0] + 1]))

    def scan(self, table: str, prefix: bytes, start: bytes, limit: int) -> list[Pair]:
        return scan(self.lmdb_txn, PREFIXES[table] + prefix, PREFIXES[table] + start, limit)


def source_label(log_id: bytes) -> bytes:
    """Return what tables record of where they came from: the format, their names and the log."""
    return f"{FORMAT} {TABLE_NAMES} ".encode() + log_id


def derives_from(lmdb_txn: LmdbTransaction, log: Log) -> bool:
    return lmdb_txn.get(SOURCE_KEY) == source_label(log.id)


def delete_tables(path: Path) -> None:
    path.unlink(missing_ok=True)
    path.with_name(path.name + "-lock").unlink(missing_ok=True)


class _UnusableTables(Exception):
    """The tables are damaged, come from another log or format, or are ahead of this log."""


class Checkpoint:
    """The writer's tables. Opening them is recovery: the log is replayed from the last save.

    Tables that cannot be used are deleted, and made again from the whole log.
    """

    txn: Transaction  # Recovery replaces it.
    saved: int  # The last event that the file holds.

    def __init__(self, path: Path, log: Log) -> None:
        self._path = path
        self._log = log
        self.environment: Environment | None = None
        self._rows: LmdbRows | None = None
        try:
            self._open()
        except (*DAMAGE, _UnusableTables):
            self.rebuild()

    @property
    def needs_saving(self) -> bool:
        """Whether the unsaved changes have grown too long to replay, or too large to hold."""
        assert self._rows
        is_long = self.txn.state.seq - self.saved >= CHECKPOINT_EVENTS
        return is_long or self._rows.unsaved_bytes >= _CHECKPOINT_BYTES

    def rebuild(self) -> None:
        """Delete the tables, and make them again from the log."""
        self.close()
        delete_tables(self._path)
        self._open()

    def recover(self, *, grow: bool = False) -> None:
        """Drop all unsaved changes, and apply the events that the log holds past the last save."""
        assert self.environment
        while True:
            self._abort()
            if grow:
                self.environment.grow()
            self._begin()
            try:
                self._replay()
                return
            except lmdb.MapFullError:
                grow = True

    def save(self) -> None:
        """Write a checkpoint. The log must hold every event that has been applied."""
        try:
            self._commit()
        except lmdb.MapFullError:
            self.recover(grow=True)

    def close(self) -> None:
        self._abort()
        if self.environment:
            self.environment.release()
            self.environment = None

    def _open(self) -> None:
        if self._path.exists() and not is_intact(self._path):
            raise _UnusableTables
        self.environment = environment = Environment.share(self._path, write=True)
        try:
            environment.lmdb.reader_check()  # Frees what killed readers held.
            lmdb_txn = self._begin()
            is_empty = not lmdb_txn.cursor().first()
            is_ours = derives_from(lmdb_txn, self._log) and self.saved <= self._log.head()
            if not (is_empty or is_ours):
                raise _UnusableTables
            mark_intact(self._path)
            self.recover()
        except BaseException:
            self.close()
            raise

    def _begin(self) -> LmdbTransaction:
        assert self.environment
        self._rows = LmdbRows(self.environment.begin(write=True))
        self.txn = Transaction(self._rows)
        self.saved = self.txn.state.seq
        return self._rows.lmdb_txn

    def _abort(self) -> None:
        if self._rows:
            with suppress(lmdb.Error):
                self._rows.lmdb_txn.abort()
            self._rows = None

    def _replay(self) -> None:
        for event in self._log.replay(self.saved):
            apply(self.txn, event)
            if self.needs_saving:
                self._commit()
                self.txn.touched.clear()

    def _commit(self) -> None:
        environment, rows = self.environment, self._rows
        assert environment and rows
        self.txn.flush()
        rows.lmdb_txn.put(SOURCE_KEY, source_label(self._log.id))
        rows.lmdb_txn.commit()
        rows.unsaved_bytes = 0
        self.saved = self.txn.state.seq
        mark_intact(self._path)
        # Growing now is free. Growing when the map is full costs a replay.
        if environment.room() < max(_SPARE_MAP, environment.used() // 4):
            environment.grow()
        rows.lmdb_txn = environment.begin(write=True)
