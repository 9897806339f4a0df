"""A file that is being written. It lies in a folder of its own until it is whole."""

import fcntl
import os
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from crawlkit.extend import sync_folder

_DRAFTS = ".partial"


class Draft:
    """Locked while it is open, since several workers or jobs may share the folder."""

    def __init__(self, folder: Path, target: Path) -> None:
        self._path = folder / _DRAFTS / f"{target.name}.part"
        self._target = target
        self._file: BinaryIO | None = None

    def claim(self) -> bool:
        """False if another download of the same file has it."""
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._file = _locked(self._path)
        if self._file:
            self._file.truncate(0)
        return self._file is not None

    def write(self, data: bytes | bytearray) -> None:
        assert self._file
        self._file.write(data)

    def publish(self) -> None:
        assert self._file
        self._file.flush()
        os.fsync(self._file.fileno())
        self._target.parent.mkdir(exist_ok=True)
        self._path.rename(self._target)
        file, self._file = self._file, None
        file.close()
        sync_folder(self._target.parent)
        sync_folder(self._target.parent.parent)

    def discard(self) -> None:
        if self._file:
            with suppress(OSError), self._file:
                self._path.unlink()
            self._file = None


def sweep(folder: Path) -> None:
    """Delete the drafts that killed processes left."""
    for path in (folder / _DRAFTS).glob("*.part"):
        if file := _locked(path):
            with file:
                path.unlink()


def _locked(path: Path) -> BinaryIO | None:
    file = path.open("ab")
    with suppress(BlockingIOError, FileNotFoundError):
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        # Its last holder may have renamed it between our opening and our locking.
        if os.path.samestat(os.fstat(file.fileno()), path.stat()):
            return file
    file.close()
    return None
