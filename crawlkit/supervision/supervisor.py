"""The supervisor: the process that a user starts, which restarts a crawl that a callback killed.

It forks before the crawler is imported, and then only waits. The child does all the work.
"""

import ctypes
import mmap
import os
import resource
import signal
import sys
import time
from contextlib import suppress
from types import FrameType
from typing import NoReturn

from crawlkit.supervision.activity import ActivityFile, Death
from crawlkit.supervision.hangs import HangDetector
from crawlkit.supervision.piped_input import PipedInput
from crawlkit.supervision.processes import die_with_parent

# With this many deaths in a row and no callback ending between them, no one page is the cause.
MAX_FUTILE_RESTARTS = 50

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
# A spider may have its own use for these, and the user knows only the supervisor's process id.
_RELAYED_SIGNALS = (signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
_CHECK_SECONDS = 0.5
_Path = ctypes.c_char * 4096


class Usage(ctypes.Structure):
    """What a command has used of `max_pages`, `max_items` and `max_time`.

    It is a C structure so that it can live in memory that the supervisor shares.
    """

    _fields_ = (("pages", ctypes.c_int64), ("items", ctypes.c_int64), ("seconds", ctypes.c_double))
    pages: int
    items: int
    seconds: float  # Before this process began.


class _SharedMemory(ctypes.Structure):
    """The layout of the page of memory that every child shares with the supervisor."""

    _fields_ = (
        ("usage", Usage),
        ("printed_seq", ctypes.c_int64),
        ("activity_path", _Path),
        ("temporary_folder", _Path),
    )
    usage: Usage
    printed_seq: int
    activity_path: bytes
    temporary_folder: bytes


class Supervision:
    """What a crawling process and its supervisor share."""

    def __init__(self, urls: str | None) -> None:
        self._shared = _SharedMemory.from_buffer(mmap.mmap(-1, ctypes.sizeof(_SharedMemory)))
        self.usage = self._shared.usage
        self.piped_urls = PipedInput.open(urls) if urls else None
        self.restarted = False  # This process was started in place of one that died.

    @property
    def printed_seq(self) -> int:
        """The last item that `-o -` has printed, which a restart must not print again."""
        return self._shared.printed_seq

    @printed_seq.setter
    def printed_seq(self, seq: int) -> None:
        self._shared.printed_seq = seq

    @property
    def activity_path(self) -> str:
        """The crawling process's activity file, once it has made one."""
        return os.fsdecode(self._shared.activity_path)

    @activity_path.setter
    def activity_path(self, path: str) -> None:
        self._shared.activity_path = os.fsencode(path)

    def temporary_folder(self) -> str:
        """A folder that lasts until the command ends, for a replay, which may not touch its job."""
        if not self._shared.temporary_folder:
            import tempfile

            self._shared.temporary_folder = os.fsencode(tempfile.mkdtemp(prefix="crawlkit-"))
        return os.fsdecode(self._shared.temporary_folder)

    def remove_temporary_folder(self) -> None:
        if self._shared.temporary_folder:
            import shutil

            shutil.rmtree(self._shared.temporary_folder, ignore_errors=True)


_supervision: Supervision | None = None


def current_supervision() -> Supervision | None:
    """What this process shares with its supervisor, or None if it has none."""
    return _supervision


def command_pid() -> int:
    """The id of the process that the user started, which is the one to signal."""
    return os.getppid() if _supervision else os.getpid()


def fork_supervised(*, urls: str | None = None) -> None:
    """Return in a child process, and again in a new one each time that a callback kills it.

    The caller's own process becomes the supervisor, and exits as its last child did. `urls` is
    what was given to `--urls`.
    """
    global _supervision
    supervision = Supervision(urls)
    supervisor = _Supervisor(supervision)
    began = time.monotonic()
    while supervisor.fork():
        exit_code = supervisor.wait()
        if not supervisor.should_restart(exit_code):
            supervisor.exit_as(exit_code)
        supervision.restarted = True
        supervision.usage.seconds = time.monotonic() - began
    _supervision = supervision


class _Supervisor:
    """The parent's side. It blocks in `wait`, and does everything else in signal handlers."""

    def __init__(self, supervision: Supervision) -> None:
        self._supervision = supervision
        self._child = 0
        self._stop_signal: int | None = None
        self._futile_restarts = 0
        self._activity: ActivityFile | None = None
        self._hangs: HangDetector | None = None
        self._killed_for_hanging = False

        handlers = {
            **dict.fromkeys(_STOP_SIGNALS, self._on_stop_signal),
            **dict.fromkeys(_RELAYED_SIGNALS, self._relay),
        }
        # A shell starts background jobs with SIGINT ignored, and nohup with SIGHUP ignored.
        self._handlers = {
            number: handler
            for number, handler in handlers.items()
            if signal.getsignal(number) is not signal.SIG_IGN
        }
        self._handlers[signal.SIGALRM] = self._check_for_hang
        self._child_handlers = {number: signal.getsignal(number) for number in self._handlers}
        # If it is ignored, as some launchers leave it, the system discards the child's exit code.
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)

    def fork(self) -> int:
        """Start a child. Returns its process id in the supervisor, and 0 in the child."""
        self._supervision.activity_path = ""
        self._killed_for_hanging = False
        parent = os.getpid()
        # Held back until each process has its own handlers.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, self._handlers)
        try:
            self._child = os.fork()
        except OSError as error:
            _print(f"error: Cannot start a process: {error.strerror}. End some, and try again.\n")
            self.exit_as(1)
        if self._child:
            for number, handler in self._handlers.items():
                signal.signal(number, handler)
        else:
            die_with_parent(parent)
            for number, original in self._child_handlers.items():
                signal.signal(number, original)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        return self._child

    def wait(self) -> int:
        """Wait for the child to end, and kill it if a callback hangs. Returns its exit code."""
        signal.setitimer(signal.ITIMER_REAL, _CHECK_SECONDS, _CHECK_SECONDS)
        exit_code = self._reap_child()
        self._child = 0
        signal.setitimer(signal.ITIMER_REAL, 0)
        return exit_code

    def _reap_child(self) -> int:
        """Return the child's exit code, which is negative for a signal.

        As process 1 of a container, the supervisor inherits every orphan, such as a browser's
        helpers. Each would stay a zombie unless it were waited for too.
        """
        while True:
            pid, status = os.wait()
            if pid == self._child:
                return os.waitstatus_to_exitcode(status)

    def should_restart(self, exit_code: int) -> bool:
        """Whether a page may have killed the child. If so, note how for the next child to read."""
        self._close_activity()
        activity = ActivityFile.open(self._supervision.activity_path, writable=True)
        if activity is None:  # A crawl that ends by itself removes its file.
            return False
        try:
            if not activity.pages() or self._stop_signal is not None:
                _print(activity.stack())
                return False
            activity.record_death(Death(exit_code, hung=self._killed_for_hanging))
            if activity.has_any_callback_ended():
                self._futile_restarts = 0
            self._futile_restarts += 1
            if self._futile_restarts > MAX_FUTILE_RESTARTS:
                _print(
                    f"{activity.stack()}error: The crawl died {self._futile_restarts} times in a"
                    " row before any callback ended. Fix the cause, and run the same command.\n"
                )
                self.exit_as(1)
            return True
        finally:
            activity.close()

    def exit_as(self, exit_code: int) -> NoReturn:
        """End as the child did, so that a shell or a service manager sees the real cause."""
        self._supervision.remove_temporary_folder()
        if exit_code >= 0:
            os._exit(exit_code)
        number = -exit_code
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # Ours would replace the child's core.
        if number != signal.SIGKILL:
            signal.signal(number, signal.SIG_DFL)
        os.kill(os.getpid(), number)
        os._exit(128 + number)

    def _on_stop_signal(self, number: int, frame: FrameType | None) -> None:
        """Pass the first on, so that the crawl pauses. At the second, stop it at once."""
        if self._stop_signal is None:
            self._stop_signal = number
            self._relay(number, frame)
            if self._child:
                return
        elif self._child:
            self._relay(signal.SIGKILL, frame)
            with suppress(ChildProcessError):
                self._reap_child()
        self.exit_as(128 + number)

    def _relay(self, number: int, frame: FrameType | None) -> None:
        if self._child:
            with suppress(ProcessLookupError):
                os.kill(self._child, number)

    def _check_for_hang(self, number: int, frame: FrameType | None) -> None:
        path = self._supervision.activity_path
        if self._activity is None or self._activity.path != path:
            self._close_activity()
            self._activity = ActivityFile.open(path)
            if self._activity is not None:
                self._hangs = HangDetector(self._activity)
        to_send = self._hangs.signal_to_send() if self._hangs else None
        if to_send is not None:
            self._killed_for_hanging = to_send is signal.SIGKILL
            self._relay(to_send, frame)

    def _close_activity(self) -> None:
        if self._activity is not None:
            self._activity.close()
        self._activity = self._hangs = None


def _print(text: str) -> None:
    with suppress(OSError, ValueError):
        print(text, end="", file=sys.stderr, flush=True)
