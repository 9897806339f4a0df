"""The activity file: which pages a process's callbacks are working on, readable after it dies.

The file is a header, a slot for each callback in flight, and then any stack that `faulthandler`
has dumped. The header and slots are mapped into memory, so writing them costs no system call.
"""

import faulthandler
import fcntl
import mmap
import os
import stat
import struct
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import ClassVar, NamedTuple, Self

FILE_PREFIX = "activity-"

_MAX_URL_BYTES = 928
# The number of slots, callback_timeout (0 for none), and the hash of the spider's code.
_HEADER = struct.Struct("=qd32s")
_COUNT = struct.Struct("=I")
# Whether the process's parent saw it die, whether it killed it for hanging, and its exit code.
_DEATH = struct.Struct("=??xxi")
_ENDED_AT = _HEADER.size  # 1 once any callback has ended.
_HEARTBEATS_AT = _ENDED_AT + _COUNT.size  # How often the watchdog's thread has run.
_DEATH_AT = _HEARTBEATS_AT + _COUNT.size
_SLOTS_AT = _DEATH_AT + _DEATH.size
# A slot begins with when its callback last resumed (0 while it awaits), and on which thread.
_STEP = struct.Struct("=dQ")
# Then when the callback began (0 in a free slot), whether its time is up, and its key and URL.
_PAGE = struct.Struct(f"=d?63p{_MAX_URL_BYTES}s")
_BEGAN = struct.Struct("=d")
_EXPIRED_AT = _STEP.size + _BEGAN.size
_SLOT_SIZE = _STEP.size + _PAGE.size


class RunningPage(NamedTuple):
    """A page whose callback has begun and not ended. Times are on the monotonic clock."""

    key: bytes
    url: str
    began: float
    step_began: float  # 0 while it is awaiting something.
    thread: int
    expired: bool  # It has used up `callback_timeout`, and has been told to stop.


class Death(NamedTuple):
    """How a process ended, as its parent saw it."""

    exit_code: int  # Negative for a signal.
    hung: bool  # The parent killed it, because a step would not end.


class ActivityFile:
    """One process writes it. Its parent, `crawlkit status` and the next crawl read it."""

    # A process has one fault handler, but may run several crawls.
    _receiving_crashes: ClassVar["ActivityFile | None"] = None
    _had_fault_handler: ClassVar[bool] = False

    def __init__(self, descriptor: int, path: str, *, writable: bool = True) -> None:
        """Take over an open file. `path` is empty if it has no name."""
        self.descriptor = descriptor
        self.path = path
        slots, timeout, code_hash = _HEADER.unpack(os.pread(descriptor, _HEADER.size, 0))
        self.timeout: float | None = timeout or None
        self.code_hash: str = code_hash.rstrip(b"\0").decode()
        self._stack_at = _SLOTS_AT + slots * _SLOT_SIZE
        access = mmap.ACCESS_WRITE if writable else mmap.ACCESS_READ
        self._map = mmap.mmap(descriptor, self._stack_at, access=access)
        self._slots = range(_SLOTS_AT, self._stack_at, _SLOT_SIZE)
        self._free_slots = list(reversed(self._slots))

    @classmethod
    def create(
        cls, folder: str | None, *, slots: int, timeout: float | None, code_hash: str = ""
    ) -> Self:
        """Make a file, which is locked until it is closed. With no folder it has no name."""
        if folder is None:
            import tempfile

            descriptor, name = tempfile.mkstemp()
            os.unlink(name)
            path = ""
        else:
            path = os.path.join(folder, f"{FILE_PREFIX}{time.time_ns()}-{os.getpid()}")
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            # Until it has a header, readers pass it over. So none can find it unlocked.
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            fcntl.fcntl(descriptor, fcntl.F_SETFL, os.O_APPEND)
            # Written in full: on a full disk, touching a hole in a mapped file raises SIGBUS.
            header = _HEADER.pack(slots, timeout or 0, code_hash.encode())
            with open(descriptor, "wb", closefd=False) as file:
                file.write(header.ljust(_SLOTS_AT + slots * _SLOT_SIZE, b"\0"))
            return cls(descriptor, path)
        except OSError:
            os.close(descriptor)
            _remove(path)
            raise

    @classmethod
    def open(cls, path: str, *, writable: bool = False) -> Self | None:
        """Open another process's file. None if it is gone, or was never completed."""
        try:
            descriptor = os.open(path, os.O_RDWR if writable else os.O_RDONLY)
        except OSError:
            return None
        try:
            return cls(descriptor, path, writable=writable)
        except (OSError, ValueError, OverflowError, struct.error):
            os.close(descriptor)
            return None

    def close(self) -> None:
        if ActivityFile._receiving_crashes is self:
            ActivityFile._receiving_crashes = None
            faulthandler.disable()
            if self._had_fault_handler and sys.__stderr__:
                with suppress(OSError, ValueError):
                    faulthandler.enable(sys.__stderr__)
        self._map.close()
        os.close(self.descriptor)

    def remove(self) -> None:
        _remove(self.path)

    def discard(self) -> None:
        """Remove and close the file, which has nothing to tell a later process."""
        self.remove()
        self.close()

    def begin(self, key: bytes, url: str) -> int | None:
        """Note that a callback begins. Returns its slot, or None if all are taken."""
        try:
            slot = self._free_slots.pop()
        except IndexError:
            return None
        now = time.monotonic()
        _PAGE.pack_into(self._map, slot + _STEP.size, now, False, key, url.encode())
        return slot

    def note_step(self, slot: int, began: float, thread: int) -> None:
        """Note that the slot's callback is running, or with zeros that it is awaiting something."""
        _STEP.pack_into(self._map, slot, began, thread)
        if ActivityFile._receiving_crashes is not self:
            self._receive_crash_stacks()

    def mark_expired(self, slot: int) -> None:
        self._map[slot + _EXPIRED_AT] = 1

    def end(self, slot: int) -> None:
        """Note that the slot's callback has ended."""
        _BEGAN.pack_into(self._map, slot + _STEP.size, 0.0)
        self._map[_ENDED_AT] = 1
        self._free_slots.append(slot)

    def pages(self) -> list[RunningPage]:
        """The pages whose callbacks are in flight."""
        found = []
        for slot in self._slots:
            if _BEGAN.unpack_from(self._map, slot + _STEP.size)[0]:
                step_began, thread = _STEP.unpack_from(self._map, slot)
                began, expired, key, url = _PAGE.unpack_from(self._map, slot + _STEP.size)
                text = url.rstrip(b"\0").decode(errors="ignore")
                found.append(RunningPage(key, text, began, step_began, thread, expired))
        return found

    def has_any_callback_ended(self) -> bool:
        return bool(self._map[_ENDED_AT])

    def note_heartbeat(self) -> None:
        """Note that the process can still run Python code."""
        _COUNT.pack_into(self._map, _HEARTBEATS_AT, (self.heartbeats() + 1) % 2**32)

    def heartbeats(self) -> int:
        count: int = _COUNT.unpack_from(self._map, _HEARTBEATS_AT)[0]
        return count

    def stack(self) -> str:
        """What `faulthandler` has written, if anything."""
        size = os.fstat(self.descriptor).st_size - self._stack_at
        return os.pread(self.descriptor, size, self._stack_at).decode(errors="replace")

    def clear_stack(self) -> None:
        os.ftruncate(self.descriptor, self._stack_at)

    def death(self) -> Death | None:
        """How the process ended, or None if no parent survived to say."""
        was_seen, hung, exit_code = _DEATH.unpack_from(self._map, _DEATH_AT)
        return Death(exit_code, hung) if was_seen else None

    def record_death(self, death: Death) -> None:
        _DEATH.pack_into(self._map, _DEATH_AT, True, death.hung, death.exit_code)

    def is_in_use(self) -> bool:
        """Whether the process that made it is alive. Ask it only of a file from `open`."""
        try:
            fcntl.flock(self.descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        fcntl.flock(self.descriptor, fcntl.LOCK_UN)
        return False

    def _receive_crash_stacks(self) -> None:
        if ActivityFile._receiving_crashes is None:
            ActivityFile._had_fault_handler = faulthandler.is_enabled()
        ActivityFile._receiving_crashes = self
        faulthandler.enable(self.descriptor)


def activity_folder(job: str, spider_name: str) -> str | None:
    """The job's own folder or, for a job at a URL, one that is private to this machine's user.

    None if no such folder can be made.
    """
    if "://" not in job:
        return os.path.abspath(job)
    import hashlib
    import tempfile

    name = hashlib.sha256(f"{job} {spider_name}".encode()).hexdigest()[:16]
    path = os.path.join(tempfile.gettempdir(), f"crawlkit-{os.getuid()}-{name}")
    try:
        os.makedirs(path, mode=0o700, exist_ok=True)
        found = os.lstat(path)
    except OSError:
        return None
    # Anybody may write in the temporary folder, so another user may have made this one first.
    is_private = found.st_uid == os.getuid() and stat.S_IMODE(found.st_mode) == 0o700
    return path if stat.S_ISDIR(found.st_mode) and is_private else None


def activity_files(folder: str) -> Iterator[ActivityFile]:
    """The files in a folder, oldest first. Each is closed when the next is asked for."""
    try:
        names = sorted(name for name in os.listdir(folder) if name.startswith(FILE_PREFIX))
    except OSError:
        return
    for name in names:
        file = ActivityFile.open(os.path.join(folder, name))
        if file is not None:
            try:
                yield file
            finally:
                file.close()


def long_callbacks(folder: str, at_least: float) -> list[tuple[str, float]]:
    """The URL and age in seconds of each live callback that has run so long, oldest first."""
    now = time.monotonic()
    ages = [
        (page.url, now - page.began)
        for file in activity_files(folder)
        if file.is_in_use()
        for page in file.pages()
        if now - page.began >= at_least
    ]
    return sorted(ages, key=lambda pair: pair[1], reverse=True)


def _remove(path: str) -> None:
    with suppress(OSError):
        os.unlink(path)
