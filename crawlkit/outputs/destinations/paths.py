"""Durable operations on an output's file. They block, so callers run them in a thread."""

import errno
import fcntl
import os
import shutil
import socket
import stat
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from crawlkit.model.errors import StorageError
from crawlkit.outputs.waiting import cannot_write

PARTIAL_SUFFIX = ".partial"

# Size, inode and times, or () if there is no file. While they are the same, so is the content.
FileStat = tuple[int, ...]

_LOCK_OWNER_BYTES = 64


class OutputPath:
    """Where an output's file is. A symbolic link stays, and what it points to is written.

    With `partial`, it is the file `NAME.EXT.partial` beside that one. The two share one lock, one
    draft and their permissions.
    """

    def __init__(self, target: str, *, partial: bool = False) -> None:
        main = self._main = Path(os.path.realpath(os.path.expanduser(target)))
        self.target, self.path = target, main
        if partial:
            self.path = main.parent / (main.name + PARTIAL_SUFFIX)
            is_link = os.path.islink(os.path.expanduser(target))
            self.target = str(self.path) if is_link else target + PARTIAL_SUFFIX
        # Workers on two machines may use one path for two files.
        self.name = f"{socket.gethostname()}:{self.path}"
        stem = f".{main.name[:48]}.{zlib.crc32(os.fsencode(main.name)):08x}"
        self._draft = main.parent / f"{stem}.part"
        self._lock_path = main.parent / f"{stem}.lock"
        self._lock: int | None = None

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        """Turn the system's errors into ones that say what to do."""
        try:
            yield
        except OSError as error:
            full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
            step = "Free some space" if full else "Fix that or choose another path"
            raise cannot_write(self.target, error.strerror or str(error), step) from error

    def prepare(self) -> None:
        """Make the folder, and refuse a path that cannot be written as a file."""
        if self.path.is_dir():
            raise StorageError(f"{self.target} is a folder. Give the name of a file.")
        missing = [folder for folder in self.path.parents if not folder.exists()]
        for folder in reversed(missing):
            folder.mkdir(exist_ok=True)
            sync_folder(folder.parent)
        with suppress(FileNotFoundError):
            if not stat.S_ISREG(self.path.stat().st_mode):
                raise StorageError(
                    f"{self.target} is not a regular file. To feed a pipe or a device, use -o -."
                )
            _require_access(self.path)
        _require_access(self.path.parent)

    def lock(self, owner: str) -> str | None:
        """Become the file's only writer. If it has one, return the `owner` which that one gave."""
        while self._lock is None:
            fd = os.open(self._lock_path, os.O_RDWR | os.O_CREAT, 0o666)
            try:
                fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
                # With no link left, its last holder removed it after we opened it.
                if os.fstat(fd).st_nlink:
                    os.pwrite(fd, owner.encode().ljust(_LOCK_OWNER_BYTES), 0)
                    self._draft.unlink(missing_ok=True)
                    self._lock = fd
            except BlockingIOError:
                return os.pread(fd, _LOCK_OWNER_BYTES, 0).decode(errors="replace").strip()
            finally:
                if self._lock is None:
                    os.close(fd)
        return None

    def unlock(self) -> None:
        """Release the lock, if we hold it, and remove the hidden files."""
        if self._lock is not None:
            with suppress(OSError):
                self._draft.unlink(missing_ok=True)
                self._lock_path.unlink()
            os.close(self._lock)
            self._lock = None

    def stat(self) -> FileStat:
        try:
            found = self.path.stat()
        except FileNotFoundError:
            return ()
        return found.st_size, found.st_ino, found.st_mtime_ns, found.st_ctime_ns

    def has_content(self) -> bool:
        """Return whether the file exists and is not empty."""
        found = self.stat()
        return bool(found) and found[0] > 0

    def checksum(self, length: int) -> int:
        """Return the CRC-32 of the first `length` bytes."""
        with self.path.open("rb") as file:
            return _checksum(file, length)

    def ends_with(self, length: int, ending: bytes) -> bool:
        """Return whether `ending` is all that follows the first `length` bytes."""
        with self.path.open("rb") as file:
            file.seek(length)
            return file.read(len(ending) + 1) == ending

    def write_from(self, offset: int, data: bytes) -> FileStat:
        """Durably make `data` all that follows the first `offset` bytes."""
        fd = os.open(self.path, os.O_WRONLY)
        try:
            rest = memoryview(data)
            while rest:
                written = os.pwrite(fd, rest, offset)
                rest, offset = rest[written:], offset + written
            if os.fstat(fd).st_size > offset:
                os.ftruncate(fd, offset)
            os.fsync(fd)
        finally:
            os.close(fd)
        return self.stat()

    @contextmanager
    def drafting(self) -> Iterator[BinaryIO]:
        """Open the draft, a new file beside the real one. It is durable when the block ends."""
        with self._draft.open("w+b") as file:
            self._copy_permissions_to(self._draft)
            yield file
            file.flush()
            os.fsync(file.fileno())

    def measure_draft(self, ending: bytes) -> tuple[int, int]:
        """Return the draft's length and checksum, both without its `ending`."""
        length = self._draft.stat().st_size - len(ending)
        with self._draft.open("rb") as file:
            return length, _checksum(file, length)

    def publish(self, replacement: Path | None = None) -> FileStat:
        """Durably put the draft, or another file of the same folder, in this file's place."""
        if replacement:
            self._copy_permissions_to(replacement)
        os.replace(replacement or self._draft, self.path)
        self.sync_name()
        return self.stat()

    def delete(self) -> None:
        """Durably remove the file, if there is one."""
        self.path.unlink(missing_ok=True)
        self.sync_name()

    def sync_name(self) -> None:
        sync_folder(self.path.parent)

    def _copy_permissions_to(self, path: Path) -> None:
        with suppress(FileNotFoundError, PermissionError):
            shutil.copymode(self._main, path)


def delete_abandoned(folder: Path) -> None:
    """Delete the locks and drafts that killed processes left in a folder.

    The next writer of a file would do it, but a dated file has none.
    """
    for lock in folder.glob(f".*.{'[0-9a-f]' * 8}.lock"):
        with suppress(OSError):
            # A lock is empty until its writer has taken it. One of another size is not ours.
            if lock.stat().st_size != _LOCK_OWNER_BYTES:
                continue
            with lock.open("r+b") as file:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if os.fstat(file.fileno()).st_nlink:
                    lock.with_suffix(".part").unlink(missing_ok=True)
                    lock.unlink()


def split_name(name: str) -> tuple[str, str]:
    """Split an `OutputPath.name` into the host's name and the path."""
    host, _, path = name.partition(":")
    return host, path


def _require_access(path: Path) -> None:
    # Not tried by opening it: closing any handle drops the process's SQLite locks on a file.
    if not os.access(path, os.R_OK | os.W_OK):
        raise PermissionError(errno.EACCES, f"no permission to write to {path}")


def _checksum(file: BinaryIO, length: int) -> int:
    # A CRC, unlike a hash, can be carried on from its value: an append reads nothing.
    checksum = 0
    while chunk := file.read(min(length, 2**20)):
        checksum, length = zlib.crc32(chunk, checksum), length - len(chunk)
    return checksum


def sync_folder(folder: Path) -> None:
    """Make the names in a folder durable, as is needed after creating or renaming a file."""
    fd = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(fd)
    except OSError as error:
        if error.errno != errno.EINVAL:  # Some network file systems cannot, and need not.
            raise
    finally:
        os.close(fd)
