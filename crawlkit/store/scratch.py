"""Working tables on disk, for commands that must go through a whole job in bounded memory."""

import os
import shutil
import tempfile
from contextlib import closing
from pathlib import Path

import lmdb

from crawlkit.model.errors import StorageError
from crawlkit.model.schema import Pair
from crawlkit.store.lmdb.environment import LmdbTransaction, delete_range, scan

# A transaction holds each page that it changes in memory, and a write changes about one.
_PAGE = 4096
_UNCOMMITTED = 24 * 2**20
_NEARLY_FULL = 64 * 2**20


class BulkFile:
    """A new LMDB file that nothing else has open. It commits when it likes, and never syncs."""

    def __init__(self, path: Path) -> None:
        self._lmdb = lmdb.open(
            os.fspath(path),
            subdir=False,
            mode=0o600,
            lock=False,
            sync=False,
            readahead=False,
            lib_version=0,
        )
        self._begin(0)

    def _begin(self, coming: int) -> None:
        """Begin a transaction whose first change takes `coming` bytes."""
        info = self._lmdb.info()
        # Growing ahead of need means that no transaction ever has to be done again.
        needed = info["last_pgno"] * self._lmdb.stat()["psize"] + 5 * _UNCOMMITTED + 2 * coming
        if info["map_size"] < needed:
            whole_mebibytes = (needed + needed // 4) // 2**20
            self._lmdb.set_mapsize(whole_mebibytes * 2**20)
        self.lmdb_txn: LmdbTransaction = self._lmdb.begin(write=True)
        self._room = _UNCOMMITTED

    def reserve(self, size: int) -> None:
        """Make room for a change that may take this much memory, by committing if need be."""
        self._room -= size
        if self._room < 0:
            self.lmdb_txn.commit()
            self._begin(size)

    def put(self, key: bytes, value: bytes) -> None:
        self.reserve(_PAGE + len(value))
        self.lmdb_txn.put(key, value)

    def finish(self) -> None:
        self.lmdb_txn.commit()
        self.close()

    def close(self) -> None:
        self._lmdb.close()


class _Prefixes(dict[str, bytes]):
    """Gives each table name the next free byte."""

    def __missing__(self, table: str) -> bytes:
        return self.setdefault(table, bytes([len(self) + 1]))


class Scratch:
    """`Rows` with tables of any name. The file has no name, so not even a kill leaves it behind."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        try:
            descriptor, name = tempfile.mkstemp(prefix="scratch-", suffix=".new", dir=folder)
            os.close(descriptor)
            try:
                self._file = BulkFile(Path(name))
            finally:
                Path(name).unlink(missing_ok=True)  # A writer that starts may have deleted it.
        except (OSError, lmdb.Error) as error:
            raise self._refusal(error) from None
        self._prefixes = _Prefixes()

    def get(self, table: str, key: bytes) -> bytes | None:
        return self._file.lmdb_txn.get(self._prefixes[table] + key)

    def put(self, table: str, key: bytes, value: bytes = b"") -> None:
        try:
            self._file.put(self._prefixes[table] + key, value)
        except lmdb.Error as error:
            raise self._refusal(error) from None

    def has(self, table: str, key: bytes) -> bool:
        return self.get(table, key) is not None

    def delete(self, table: str, key: bytes) -> bool:
        self._reserve(_PAGE)
        return self._file.lmdb_txn.delete(self._prefixes[table] + key)

    def clear(self, table: str) -> None:
        start, step = self._prefixes[table], 1000
        while delete_range(self._file.lmdb_txn, start, bytes([start[0] + 1]), step):
            self._reserve(step * _PAGE // 4)

    def scan(self, table: str, prefix: bytes, start: bytes, limit: int) -> list[Pair]:
        own = self._prefixes[table]
        return scan(self._file.lmdb_txn, own + prefix, own + start, limit)

    def close(self) -> None:
        self._file.close()

    def _reserve(self, size: int) -> None:
        try:
            self._file.reserve(size)
        except lmdb.Error as error:
            raise self._refusal(error) from None

    def _refusal(self, error: Exception) -> StorageError:
        cause = getattr(error, "strerror", None) or str(error).rpartition(": ")[2]
        return StorageError(
            f"Cannot keep working files in {self._folder}: {cause}."
            " If the disk is full, free some space. Nothing is lost."
        )


def writable_folder(preferred: Path | None) -> Path:
    """Return that folder if it has room, or else the temporary one, which is often memory."""
    is_writable = preferred and os.access(preferred, os.W_OK)
    if preferred and is_writable and shutil.disk_usage(preferred).free >= _NEARLY_FULL:
        return preferred
    try:
        return Path(tempfile.gettempdir())
    except FileNotFoundError:  # Its test write failed everywhere, as on one full disk.
        return preferred or Path()


def open_scratch(near: Path | None) -> closing[Scratch]:
    """Open working tables for a `with` block, in that folder if it has room."""
    return closing(Scratch(writable_folder(near)))
