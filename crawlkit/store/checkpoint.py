"""The derived tables on disk. One write transaction stays open from checkpoint to checkpoint."""

from contextlib import suppress
from pathlib import Path

import lmdb
import msgspec

from crawlkit.model.schema import TABLE_NAMES, Pair
from crawlkit.rules.apply import apply
from crawlkit.rules.transaction import Transaction
from crawlkit.store.codec import FORMAT, Codec
from crawlkit.store.environment import Environment, LmdbTransaction, delete_range, scan
from crawlkit.store.log import Log

# A restart replays at most this many events, and the open transaction holds their pages in memory.
CHECKPOINT_EVENTS = 10_000

PREFIXES = {name: bytes([n]) for n, name in enumerate(TABLE_NAMES, 1)}
SOURCE_KEY = b"\0source"
# What reading a damaged table raises.
DAMAGE = (lmdb.InvalidError, lmdb.CorruptedError, lmdb.PageNotFoundError, msgspec.DecodeError)
_SPARE_MAP = 16 * 2**20


class LmdbRows:
    def __init__(self, lmdb_txn: LmdbTransaction) -> None:
        self.lmdb_txn = lmdb_txn

    def get(self, table: str, key: bytes) -> bytes | None:
        return self.lmdb_txn.get(PREFIXES[table] + key)

    def put(self, table: str, key: bytes, value: bytes) -> None:
        self.lmdb_txn.put(PREFIXES[table] + key, value)

    def delete(self, table: str, key: bytes) -> bool:
        return self.lmdb_txn.delete(PREFIXES[table] + key)

    def clear(self, table: str) -> None:
        prefix = PREFIXES[table]
        delete_range(self.lmdb_txn, prefix, bytes([prefix[0] + 1]))

    def scan(self, table: str, prefix: bytes, start: bytes, limit: int) -> list[Pair]:
        return scan(self.lmdb_txn, PREFIXES[table] + prefix, PREFIXES[table] + start, limit)


def derives_from(lmdb_txn: LmdbTransaction, log: Log) -> bool:
    return lmdb_txn.get(SOURCE_KEY) == source_label(log.id)


def source_label(log_id: bytes) -> bytes:
    return f"{FORMAT} {TABLE_NAMES} ".encode() + log_id


def delete_tables(path: Path) -> None:
    path.unlink(missing_ok=True)
    path.with_name(path.name + "-lock").unlink(missing_ok=True)


class Checkpoint:
    """Opening it is recovery: the log is replayed from where the tables were last saved."""

    def __init__(self, path: Path, log: Log) -> None:
        self._log = log
        self._codec = Codec()
        try:
            self._open(path)
        except (*DAMAGE, _Unusable):
            delete_tables(path)
            self._open(path)

    def _open(self, path: Path) -> None:
        self._environment = Environment.share(path)
        try:
            self._environment.lmdb.reader_check()
            self._begin()
            lmdb_txn = self._rows.lmdb_txn
            ours = derives_from(lmdb_txn, self._log) and self.saved <= self._log.head()
            if not ours and lmdb_txn.cursor().first():
                raise _Unusable
            self.recover()
        except BaseException:
            self.close()
            raise

    def _begin(self) -> None:
        self._rows = LmdbRows(self._environment.begin(write=True))
        self.txn = Transaction(self._rows)
        self.saved = self.txn.state.seq

    def recover(self, *, grow: bool = False) -> None:
        """Forget whatever the log does not hold. This replaces `ledger`."""
        while True:
            self._rows.lmdb_txn.abort()
            if grow:
                self._environment.grow()
            self._begin()
            try:
                for event in self._log.replay(self._codec, self.saved):
                    apply(self.txn, event)
                    if event.seq - self.saved >= 2 * CHECKPOINT_EVENTS:
                        self._commit()
                        self.txn.touched.clear()
            except lmdb.MapFullError:
                grow = True
            else:
                return

    def save(self) -> None:
        """Only when the log holds every event that has been applied."""
        try:
            self._commit()
        except lmdb.MapFullError:
            self.recover(grow=True)

    def _commit(self) -> None:
        self.txn.flush()
        self._rows.lmdb_txn.put(SOURCE_KEY, source_label(self._log.id))
        self._rows.lmdb_txn.commit()
        self.saved = self.txn.state.seq
        # Growing now is free. Growing when the map is full costs a replay.
        if self._environment.room() < max(_SPARE_MAP, self._environment.used() // 4):
            self._environment.grow()
        self._rows.lmdb_txn = self._environment.begin(write=True)

    def close(self) -> None:
        with suppress(AttributeError, lmdb.Error):
            self._rows.lmdb_txn.abort()
        self._environment.release()


class _Unusable(Exception):
    """The tables come from another log, or are ahead of this one."""
