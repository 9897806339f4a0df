"""One LMDB file: shared within the process, and grown when it fills.

Keys begin with a byte that names their table. Opening one of LMDB's named databases would wait for
the crawl that is writing the file.
"""

import errno
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TypeAlias, TypeVar

import lmdb

from crawlkit.model.errors import StorageError
from crawlkit.model.schema import Pair

T = TypeVar("T")
LmdbTransaction: TypeAlias = "lmdb.Transaction[bytes]"

# What LMDB raises for a file that has been cut short or overwritten.
CORRUPTION = (
    lmdb.InvalidError,
    lmdb.CorruptedError,
    lmdb.PageNotFoundError,
    lmdb.VersionMismatchError,
)

_FIRST_MAP = 32 * 2**20
_LOCK_FILE_BLOCK = 4096
_NEGLIGIBLE_SPACE = 64 * 1024
_LARGEST_STEP = 4 * 2**30
_NO_PERMISSION = tuple(map(os.strerror, (errno.EACCES, errno.EPERM, errno.EROFS)))

# LMDB forbids a process to open a file twice. These are by device and inode.
_open_files: dict[tuple[int, int], "Environment"] = {}
_open_files_lock = threading.RLock()


def storage_error(job: Path, error: Exception, *, verb: str = "write") -> StorageError:
    """Explain an error of the operating system or of LMDB, and say what to do."""
    cause = _cause_of(error)
    if cause in _NO_PERMISSION:
        advice = f"This command needs permission to {verb} there. Or name another job with --job."
    else:
        # LMDB reports a write that a full disk cut short as an I/O error.
        advice = "If the disk is full, free some space."
    return StorageError(
        f"Cannot {verb} {job}: {cause}. {advice} Nothing is lost: the same command will continue."
    )


def _cause_of(error: Exception) -> str:
    """Return the system's text for an error. LMDB puts a path before it."""
    return getattr(error, "strerror", None) or str(error).rpartition(": ")[2]


class Environment:
    """An open LMDB file. Get one with `share`, and give it back with `release`."""

    def __init__(self, path: Path, *, write: bool, readahead: bool) -> None:
        self.path = path
        is_new = not path.exists()
        try:
            self.lmdb = _open(path, readonly=False, readahead=readahead)
        except lmdb.Error as error:
            if write and is_new:
                # A full disk may have left half of its header, which would pass for damage.
                path.unlink(missing_ok=True)
            if write or _cause_of(error) not in _NO_PERMISSION:
                raise
            # On a read-only disk, a reader cannot register in LMDB's lock file, and need not.
            self.lmdb = _open(path, readonly=True, readahead=readahead)
        # Growing the map moves it from under any transaction in this process.
        self._map_lock = threading.RLock()
        self._write_lock = threading.Lock()
        self._users = 0
        self._identity = _identity(path)

    @classmethod
    def share(cls, path: Path, *, write: bool, readahead: bool = False) -> "Environment":
        """Open the file, or join this process's other users of it."""
        with _open_files_lock:
            environment = _open_files.get(_identity(path)) if path.exists() else None
            if environment is None:
                environment = cls(path, write=write, readahead=readahead)
                _open_files[environment._identity] = environment
            environment._users += 1
            return environment

    def release(self) -> None:
        with _open_files_lock:
            self._users -= 1
            if not self._users:
                del _open_files[self._identity]
                self.lmdb.close()

    def pad(self) -> None:
        """Fill a file that ends before its last page with zeros, if it can be written.

        To read a page past the file's end is a SIGBUS, while a page of zeros is a plain error.
        Shortness alone proves no damage: LMDB does not write last pages that it has freed again.
        """
        size, used = self.path.stat().st_size, self.used()
        # Unlike truncate, this cannot cut off what another process has written meanwhile.
        if size < used and hasattr(os, "posix_fallocate"):
            with suppress(OSError), self.path.open("r+b") as file:
                os.posix_fallocate(file.fileno(), size, used - size)

    def begin(self, *, write: bool = False) -> LmdbTransaction:
        try:
            return self.lmdb.begin(write=write)
        except lmdb.MapResizedError:
            # Another process has grown the file. A size of 0 adopts the new one.
            self.lmdb.set_mapsize(0)
            return self.lmdb.begin(write=write)

    @contextmanager
    def reading(self) -> Iterator[LmdbTransaction]:
        with self._map_lock, self.begin() as txn:
            yield txn

    def write(self, change: Callable[[LmdbTransaction], T]) -> T:
        """Make one fsynced transaction, from any thread."""
        with self._write_lock:
            while True:
                try:
                    with self.begin(write=True) as txn:
                        return change(txn)
                except lmdb.MapFullError:
                    self.grow()

    def grow(self) -> None:
        with self._map_lock:
            size = self.lmdb.info()["map_size"]
            self.lmdb.set_mapsize(size + min(size, _LARGEST_STEP))

    def used(self) -> int:
        """Return the bytes up to the end of the last page."""
        return (self.lmdb.info()["last_pgno"] + 1) * self.lmdb.stat()["psize"]

    def room(self) -> int:
        """Return the bytes that can be added before the map must grow."""
        return self.lmdb.info()["map_size"] - self.used()

    def has_much_free_space(self) -> bool:
        """Return whether so much of the file is free that a copy without it is worth its cost."""
        stat = self.lmdb.stat()
        live = (stat["branch_pages"] + stat["leaf_pages"] + stat["overflow_pages"]) * stat["psize"]
        return self.used() - live > max(live // 4, _NEGLIGIBLE_SPACE)

    def copy_compactly(self, path: Path) -> None:
        """Durably write a copy that has no free pages."""
        with open(path, "wb", opener=partial(os.open, mode=0o600)) as copy:
            self.lmdb.copyfd(copy.fileno(), compact=True)
            os.fsync(copy.fileno())


def _open(path: Path, *, readonly: bool, readahead: bool) -> "lmdb.Environment":
    if not readonly:
        _allocate_lock_file(path)
    return lmdb.open(
        os.fspath(path),
        subdir=False,
        map_size=max(_FIRST_MAP, path.stat().st_size if path.exists() else 0),
        max_readers=512,
        mode=0o600,
        readonly=readonly,
        lock=not readonly,
        readahead=readahead,
        lib_version=0,
    )


def _allocate_lock_file(path: Path) -> None:
    """Give a new lock file its first block. LMDB maps it, and on a full disk would get a SIGBUS."""
    lock_file = path.with_name(path.name + "-lock")
    try:
        with open(lock_file, "ab", opener=partial(os.open, mode=0o600)) as file:
            if not file.tell():
                file.write(bytes(_LOCK_FILE_BLOCK))
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):  # LMDB reports any other itself.
            raise


def scan(txn: LmdbTransaction, prefix: bytes, start: bytes, limit: int | None) -> list[Pair]:
    """Return the first rows with a prefix, from `start` on. Keys lose their table's byte."""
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


def delete_range(txn: LmdbTransaction, start: bytes, end: bytes, limit: int | None = None) -> bool:
    """Delete the keys in `start <= key < end`. Return True if the limit stopped it."""
    cursor = txn.cursor()
    cursor.set_range(start)
    deleted = 0
    while deleted != limit and start <= cursor.key() < end:
        cursor.delete()
        deleted += 1
    return deleted == limit


def _identity(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino
