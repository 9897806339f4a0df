"""A file that is being downloaded. It stays in a folder of its own until it is whole."""

import fcntl
import os
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

_PARTIAL_FOLDER = ".partial"


class PartialFile:
    """It is locked while it is open, since several workers or jobs may share the folder."""

    def __init__(self, folder: Path, path: str) -> None:
        self.path = folder / _PARTIAL_FOLDER / f"{os.path.basename(path)}.part"
        self._file: BinaryIO | None = None

    def claim(self) -> bool:
        """Opens the file, empty. False if another download of the same URL has it open."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self._file = _open_locked(self.path)
        if self._file:
            self._file.truncate(0)
        return self._file is not None

    def write(self, data: bytes | bytearray) -> None:
        assert self._file
        self._file.write(data)

    def sync(self) -> None:
        """Puts all that was written on the disk."""
        assert self._file
        self._file.flush()
        os.fsync(self._file.fileno())

    def release(self) -> None:
        """Call this once the file has been renamed."""
        assert self._file
        file, self._file = self._file, None
        file.close()

    def discard(self) -> None:
        """Deletes the file, unless it has been released."""
        if self._file:
            with suppress(OSError), self._file:
                self.path.unlink()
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
