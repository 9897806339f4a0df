"""Durable steps on an output's file. They block, so they run in a thread."""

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

# Size, inode and times: while they stand, the file need not be read to know that it is unchanged.
Stamp = tuple[int, ...]


class Place:
    """Where an output's file is. A symbolic link stays, and what it points to is written."""

    def __init__(self, target: str) -> None:
        self.target = target
        self.path = Path(os.path.realpath(os.path.expanduser(target)))
        # Workers on two machines may use one path for two files.
        self.name = f"{socket.gethostname()}:{self.path}"
        stem = f".{self.path.name[:48]}.{zlib.crc32(os.fsencode(self.path.name)):08x}"
        self._draft = self.path.parent / f"{stem}.part"
        self._lock_path = self.path.parent / f"{stem}.lock"
        self._lock: int | None = None

    @contextmanager
    def explaining(self) -> Iterator[None]:
        """Turn the system's errors into ones that say what to do."""
        try:
            yield
        except OSError as error:
            full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
            step = "Free some space" if full else "Mend that or choose another path"
            raise StorageError(
                f"Cannot write {self.target}: {error.strerror or error}."
                f" {step}, and run the command again. No item is lost."
            ) from error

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
        """Become the file's only writer, or return the `owner` that the present one gave."""
        while self._lock is None:
            fd = os.open(self._lock_path, os.O_RDWR | os.O_CREAT, 0o666)
            try:
                fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
                # With no link left, its last holder removed it after we opened it.
                if os.fstat(fd).st_nlink:
                    os.pwrite(fd, owner.encode().ljust(64), 0)
                    self._draft.unlink(missing_ok=True)
                    self._lock = fd
            except BlockingIOError:
                return os.pread(fd, 64, 0).decode(errors="replace").strip()
            finally:
                if self._lock is None:
                    os.close(fd)
        return None

    def unlock(self) -> None:
        if self._lock is not None:
            with suppress(OSError):
                self._draft.unlink(missing_ok=True)
                self._lock_path.unlink()
            os.close(self._lock)
            self._lock = None

    def stamp(self) -> Stamp:
        """Empty if there is no file."""
        try:
            found = self.path.stat()
        except FileNotFoundError:
            return ()
        return found.st_size, found.st_ino, found.st_mtime_ns, found.st_ctime_ns

    def checksum(self, length: int) -> int:
        with self.path.open("rb") as file:
            return _checksum(file, length)

    def ends_with(self, length: int, ending: bytes) -> bool:
        """Whether `ending` is all that follows the first `length` bytes."""
        with self.path.open("rb") as file:
            file.seek(length)
            return file.read(len(ending) + 1) == ending

    def write_from(self, offset: int, data: bytes) -> Stamp:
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
        return self.stamp()

    @contextmanager
    def drafting(self) -> Iterator[BinaryIO]:
        """A new file beside the real one. It is durable when the block ends."""
        with self._draft.open("w+b") as file:
            with suppress(FileNotFoundError, PermissionError):
                shutil.copymode(self.path, self._draft)
            yield file
            file.flush()
            os.fsync(file.fileno())

    def measure_draft(self, ending: int) -> tuple[int, int]:
        """The draft's length and checksum, less its last `ending` bytes."""
        length = self._draft.stat().st_size - ending
        with self._draft.open("rb") as file:
            return length, _checksum(file, length)

    def publish(self) -> Stamp:
        """Put the draft in the file's place."""
        os.replace(self._draft, self.path)
        self.sync_name()
        return self.stamp()

    def sync_name(self) -> None:
        sync_folder(self.path.parent)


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
    fd = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(fd)
    except OSError as error:
        if error.errno != errno.EINVAL:  # Some network file systems cannot, and need not.
            raise
    finally:
        os.close(fd)
