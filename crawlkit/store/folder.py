"""A job's folder: its files, its privacy and its one writer."""

import fcntl
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import attrs

from crawlkit.model.errors import CrawlkitError, StorageError

JOBS_FOLDER = Path(".crawlkit")
_GLANCES = 1000


class JobBusy(CrawlkitError):
    pass


def draft_of(path: Path) -> Path:
    return path.with_name(path.name + ".new")


def _is_taken(descriptor: int) -> bool:
    """Whether a writer has the lock. Asking takes it, shared, for an instant."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    fcntl.flock(descriptor, fcntl.LOCK_UN)
    return False


def _take(descriptor: int) -> None:
    """Give way to a writer, but not to a reader that is only asking."""
    for glances_left in reversed(range(_GLANCES)):
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return
        except BlockingIOError:
            if not glances_left or _is_taken(descriptor):
                raise
            time.sleep(0.001)


@attrs.frozen
class Folder:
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
        if self.log.exists():
            return
        if self.path.exists() and not self._is_ours():
            raise StorageError(
                f"{self.path} holds other files, so it cannot be a job. Name a new folder."
            )
        self.path.mkdir(parents=True, exist_ok=True)
        # It will hold cookies.
        self.path.chmod(0o700)
        (self.path / "lock").touch(0o600)
        (self.path / ".gitignore").write_text("*\n")

    def _is_ours(self) -> bool:
        if not self.path.is_dir():
            return False
        names = {entry.name for entry in self.path.iterdir()} - {"lost+found", ".DS_Store"}
        ours = {"lock", ".gitignore", "log.mdb-lock", "tables.mdb", "tables.mdb-lock"}
        return names <= ours and (not names or "lock" in names)

    def lock(self) -> int:
        """A descriptor to close. The system releases the lock however the process ends."""
        descriptor = os.open(self.path / "lock", os.O_RDWR | os.O_CREAT, 0o600)
        try:
            _take(descriptor)
            os.pwrite(descriptor, b"%-12d" % os.getpid(), 0)
        except OSError as error:
            owner = os.pread(descriptor, 12, 0).decode(errors="replace").strip()
            os.close(descriptor)
            if not isinstance(error, BlockingIOError):
                raise
            raise JobBusy(
                f"The job {self.path} is in use by process {owner or 'unknown'}."
                " Wait for it, stop it, or give this crawl a job of its own with --job."
            ) from None
        return descriptor

    def holder(self) -> str | None:
        """The id of the process that has the lock. One that is left in the file proves nothing."""
        try:
            with (self.path / "lock").open("rb") as file:
                if _is_taken(file.fileno()):
                    return file.read(12).decode(errors="replace").strip() or "unknown"
        except OSError:
            pass
        return None

    @contextmanager
    def held(self, how: int = fcntl.LOCK_SH) -> Iterator[None]:
        """No file is swapped while a reader that is opening the files holds the folder."""
        descriptor = os.open(self.path, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, how)
            yield
        finally:
            os.close(descriptor)

    def swap(self, paths: Sequence[Path]) -> None:
        """Put drafts in these files' places. Readers of the old files go on reading those."""
        with self.held(fcntl.LOCK_EX):
            for path in paths:
                # First, since LMDB would trust what the old file's readers keep in its lock file.
                path.with_name(path.name + "-lock").unlink(missing_ok=True)
                os.replace(draft_of(path), path)
        self.sync()

    def delete_drafts(self) -> None:
        for draft in self.path.glob("*.new"):
            draft.unlink(missing_ok=True)

    def generation(self) -> list[int]:
        """This changes with each swap, even one that was stopped half way."""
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
        return sum(file.stat().st_blocks * 512 for file in self.path.iterdir() if file.is_file())
