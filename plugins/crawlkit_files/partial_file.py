"""A file that is being downloaded. It stays in a folder of its own until it is whole."""

import fcntl
import os
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from crawlkit.extend import sync_folder

_PARTIAL_FOLDER = ".partial"


class PartialFile:
    """It is locked while it is open, since several workers or jobs may share the folder."""

    def __init__(self, folder: Path, target: Path) -> None:
        self._path = folder / _PARTIAL_FOLDER / f"{target.name}.part"
        self._target = target
        self._file: BinaryIO | None = None

    def claim(self) -> bool:
        """Opens the file, empty. False if another download of the same URL has it open."""
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._file = _open_locked(self._path)
        if self._file:
            self._file.truncate(0)
        return self._file is not None

    def write(self, data: bytes | bytearray) -> None:
        assert self._file
        self._file.write(data)

    def sync(self) -> os.stat_result:
        """Puts all that was written on the disk, and returns the file's size and times."""
        assert self._file
        self._file.flush()
        os.fsync(self._file.fileno())
        return os.fstat(self._file.fileno())

    def publish(self) -> None:
        """After `sync`: gives the file its real name, durably."""
        assert self._file
        self._target.parent.mkdir(exist_ok=True)
        self._path.rename(self._target)
        file, self._file = self._file, None
        file.close()
        sync_folder(self._target.parent)
        sync_folder(self._target.parent.parent)  # The host's folder may be new too.

    def discard(self) -> None:
        """Deletes the file, unless it has been published."""
        if self._file:
            with suppress(OSError), self._file:
                self._path.unlink()
            self._file = None


def delete_abandoned(folder: Path) -> None:
    """Deletes the partial files that killed processes left."""
    for path in (folder / _PARTIAL_FOLDER).glob("*.part"):
        if file := _open_locked(path):
            with file:
                path.unlink()


def _open_locked(path: Path) -> BinaryIO | None:
    """None if another process or task holds the lock."""
    file = path.open("ab")
    with suppress(BlockingIOError, FileNotFoundError):
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        # Its last holder may have renamed it between our opening and our locking.
        if os.path.samestat(os.fstat(file.fileno()), path.stat()):
            return file
    file.close()
    return None
