"""A job's folder: its files, its privacy and its one writer."""

import fcntl
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

import attrs

from crawlkit.model.errors import CrawlkitError, StorageError
from crawlkit.store.interfaces import JobBusy
from crawlkit.supervision.supervisor import command_pid

JOBS_FOLDER = Path(".crawlkit")
_LOCK_ATTEMPTS = 1000
_PID_BYTES = 12


def staged_path(path: Path) -> Path:
    """Return where a file's replacement is written."""
    return path.with_name(path.name + ".new")


def _writer_has_lock(descriptor: int) -> bool:
    """Test the lock, by taking it shared for an instant."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    fcntl.flock(descriptor, fcntl.LOCK_UN)
    return False


def _take_lock(descriptor: int) -> None:
    """Take the writer's lock, or raise BlockingIOError. A reader's test of it is waited out."""
    for attempts_left in reversed(range(_LOCK_ATTEMPTS)):
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return
        except BlockingIOError:
            if not attempts_left or _writer_has_lock(descriptor):
                raise
            time.sleep(0.001)


@attrs.frozen
class Folder:
    """The paths and locks of a job's folder, which need not exist."""

    path: Path

    @property
    def log(self) -> Path:
        return self.path / "log.mdb"

    @property
    def tables(self) -> Path:
        return self.path / "tables.mdb"

    def require(self) -> None:
        if not self.log.exists():
            raise CrawlkitError(f"There is no job at {self.path}. Start one with crawlkit run.")

    def create(self) -> None:
        """Make the folder for a new job, unless it holds one already."""
        if self.log.exists():
            return
        if self.path.exists() and not self._is_unused():
            raise StorageError(
                f"{self.path} holds other files, so it cannot be a job. Name a new folder."
            )
        self.path.mkdir(parents=True, exist_ok=True)
        # It will hold cookies.
        self.path.chmod(0o700)
        (self.path / "lock").touch(0o600)
        (self.path / ".gitignore").write_text("*\n")

    def _is_unused(self) -> bool:
        """Return whether it is empty, or holds only what a job without a log leaves."""
        if not self.path.is_dir():
            return False
        names = {entry.name for entry in self.path.iterdir()} - {"lost+found", ".DS_Store"}
        ours = {"lock", ".gitignore", "log.mdb-lock", "tables.mdb", "tables.mdb-lock"}
        return names <= ours and (not names or "lock" in names)

    def lock(self) -> int:
        """Take the writer's lock, and return the descriptor whose closing releases it.

        The system releases it however the process ends.
        """
        descriptor = os.open(self.path / "lock", os.O_RDWR | os.O_CREAT, 0o600)
        try:
            _take_lock(descriptor)
            os.pwrite(descriptor, str(command_pid()).encode().ljust(_PID_BYTES), 0)
        except OSError as error:
            owner = os.pread(descriptor, _PID_BYTES, 0).decode(errors="replace").strip()
            os.close(descriptor)
            if not isinstance(error, BlockingIOError):
                raise
            raise JobBusy(
                f"The job {self.path} is in use by process {owner or 'unknown'}."
                " Wait for it, stop it, or give this crawl a job of its own with --job."
            ) from None
        return descriptor

    def lock_holder(self) -> str | None:
        """Return the id of the process that has the writer's lock, if one has."""
        try:
            with (self.path / "lock").open("rb") as file:
                if _writer_has_lock(file.fileno()):
                    return file.read(_PID_BYTES).decode(errors="replace").strip() or "unknown"
        except OSError:
            pass
        return None

    def no_swaps(self) -> AbstractContextManager[None]:
        """Keep `swap` waiting, so that a reader opens a log and tables that belong together."""
        return self._lock_folder(fcntl.LOCK_SH)

    @contextmanager
    def _lock_folder(self, how: int) -> Iterator[None]:
        descriptor = os.open(self.path, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, how)
            yield
        finally:
            os.close(descriptor)

    def swap(self, paths: Sequence[Path]) -> None:
        """Put staged files in these files' places. Readers of the old ones go on reading those."""
        with self._lock_folder(fcntl.LOCK_EX):
            for path in paths:
                # First, since LMDB would trust what the old file's readers keep in its lock file.
                path.with_name(path.name + "-lock").unlink(missing_ok=True)
                os.replace(staged_path(path), path)
        self.sync()

    def delete_staged_files(self) -> None:
        for staged in self.path.glob("*.new"):
            staged.unlink(missing_ok=True)

    def generation(self) -> list[int]:
        """Return a value that changes with each swap, even one that was stopped half way."""
        found = []
        for name in ("log.mdb", "log.mdb-lock", "tables.mdb", "tables.mdb-lock"):
            with suppress(FileNotFoundError):
                found.append((self.path / name).stat().st_ino)
        return found

    def sync(self) -> None:
        """Make the names of the folder and its files survive a power cut."""
        for folder in (self.path, self.path.parent, self.path.parent.parent):
            if os.access(folder, os.R_OK):
                descriptor = os.open(folder, os.O_RDONLY)
                try:
                    os.fsync(descriptor)
                finally:
                    os.close(descriptor)

    def size(self) -> int:
        """Return the bytes that its files take up on the disk."""
        total = 0
        for path in self.path.iterdir():
            with suppress(FileNotFoundError):  # A staged file may go while a reader counts.
                total += path.stat().st_blocks * 512 if path.is_file() else 0
        return total
