"""One LMDB file: shared within the process, and grown when it fills.

Keys begin with a byte that names their table. Opening one of LMDB's named databases would wait for
the crawl that is writing the file.
"""

import errno
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeAlias, TypeVar

import lmdb

from crawlkit.model.errors import StorageError

T = TypeVar("T")
LmdbTransaction: TypeAlias = "lmdb.Transaction[bytes]"

_FIRST_MAP = 32 * 2**20
_LARGEST_STEP = 4 * 2**30

# LMDB forbids a process to open a file twice.
_open: dict[tuple[int, int], "Environment"] = {}
_opening = threading.RLock()


def storage_error(path: Path, error: Exception) -> StorageError:
    """LMDB reports a write that a full disk cut short as an I/O error."""
    if isinstance(error, lmdb.CorruptedError | lmdb.InvalidError | lmdb.PageNotFoundError):
        return StorageError(
            f"{path} is damaged, or is no part of a job ({error})."
            " Restore the job from a backup, or delete it to start again."
        )
    cause = getattr(error, "strerror", None) or str(error).rpartition(": ")[2]
    mend = "If the disk is full, free some space."
    if cause in map(os.strerror, (errno.EACCES, errno.EPERM, errno.EROFS)):
        mend = (
            "Even reading a job needs leave to write there. Mend that, or name another with --job."
        )
    return StorageError(
        f"Cannot write {path}: {cause}. {mend} Nothing is lost: the same command will continue."
    )


class Environment:
    def __init__(self, path: Path, *, readahead: bool) -> None:
        self.path = path
        self.lmdb = lmdb.open(
            os.fspath(path),
            subdir=False,
            map_size=max(_FIRST_MAP, path.stat().st_size if path.exists() else 0),
            max_readers=512,
            mode=0o600,
            readahead=readahead,
            lib_version=0,
        )
        # Growing the map pulls it from under any transaction in this process.
        self._mapping = threading.RLock()
        self._writing = threading.Lock()
        self._users = 0
        self._identity = _identity(path)
        self._pad()

    def _pad(self) -> None:
        """A page past the file's end is a SIGBUS, while a page of zeros is a plain error.

        Shortness alone proves no damage: LMDB does not write last pages that it has freed again.
        """
        size = self.path.stat().st_size
        if size < self.used() and hasattr(os, "posix_fallocate"):
            with suppress(OSError), self.path.open("r+b") as file:
                os.posix_fallocate(file.fileno(), size, self.used() - size)

    @classmethod
    def share(cls, path: Path, *, readahead: bool = False) -> "Environment":
        with _opening:
            environment = _open.get(_identity(path)) if path.exists() else None
            if environment is None:
                environment = cls(path, readahead=readahead)
                _open[environment._identity] = environment
            environment._users += 1
            return environment

    def release(self) -> None:
        with _opening:
            self._users -= 1
            if not self._users:
                del _open[self._identity]
                self.lmdb.close()

    def begin(self, *, write: bool = False) -> LmdbTransaction:
        try:
            return self.lmdb.begin(write=write)
        except lmdb.MapResizedError:
            self.lmdb.set_mapsize(0)
            return self.lmdb.begin(write=write)

    @contextmanager
    def reading(self) -> Iterator[LmdbTransaction]:
        with self._mapping, self.begin() as txn:
            yield txn

    def write(self, change: Callable[[LmdbTransaction], T]) -> T:
        """One fsynced transaction, from any thread."""
        with self._writing:
            while True:
                try:
                    with self.begin(write=True) as txn:
                        return change(txn)
                except lmdb.MapFullError:
                    self.grow()

    def grow(self) -> None:
        with self._mapping:
            size = self.lmdb.info()["map_size"]
            self.lmdb.set_mapsize(size + min(size, _LARGEST_STEP))

    def used(self) -> int:
        return (self.lmdb.info()["last_pgno"] + 1) * self.lmdb.stat()["psize"]

    def room(self) -> int:
        return self.lmdb.info()["map_size"] - self.used()


def scan(
    txn: LmdbTransaction, prefix: bytes, start: bytes, limit: int
) -> list[tuple[bytes, bytes]]:
    """Keys come back without their table's byte."""
    found = []
    cursor = txn.cursor()
    if cursor.set_range(start):
        for key, value in cursor:
            if not key.startswith(prefix):
                break
            found.append((key[1:], value))
            if len(found) == limit:
                break
    return found


def delete_range(txn: LmdbTransaction, start: bytes, end: bytes, limit: int = -1) -> bool:
    """Returns whether the limit stopped it."""
    cursor = txn.cursor()
    cursor.set_range(start)
    while limit and start <= cursor.key() < end:
        cursor.delete()
        limit -= 1
    return not limit


def _identity(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino
