"""Decides which page, if any, made a process die.

A **suspect** was in flight at a death. It is run again, alone, and is a **culprit** if the process
dies again. A culprit fails without being run. The decision is a pure function of the dead
process's activity file and of the earlier ones.
"""

import re
import signal
from typing import NamedTuple

from crawlkit.spider.tracebacks import CallbackAborted, format_frames
from crawlkit.supervision.activity import ActivityFile, Death, RunningPage
from crawlkit.text.formatting import format_duration

# The parts of a dump that `faulthandler` writes.
_FATAL = re.compile(r"^Fatal Python error: (.*)", re.MULTILINE)
_THREAD = re.compile(r"^(Current thread|Thread) 0x([0-9a-f]+).*\n((?:  .*\n?)*)", re.MULTILINE)
_FRAME = re.compile(r'^  File "(.*)", line (\d+) in (.*)', re.MULTILINE)


class DeathReport(NamedTuple):
    """What the activity file of a dead process says."""

    pages: list[RunningPage]
    stack: str
    death: Death | None  # None if no parent of ours survived: a script, or a user's `kill -9`.
    timeout: float | None

    @classmethod
    def of(cls, activity: ActivityFile) -> "DeathReport":
        return cls(activity.pages(), activity.stack(), activity.death(), activity.timeout)

    @property
    def was_killed(self) -> bool:
        """Whether its parent saw it get a SIGKILL that was not the parent's own."""
        return self.death == Death(-signal.SIGKILL, hung=False)


class CrashHistory:
    """The suspects and culprits among the pages, each by its key."""

    def __init__(self) -> None:
        self.suspects: set[bytes] = set()
        self._culprits: dict[bytes, tuple[str, str]] = {}  # The cause and the stack of each.

    def check(self, key: bytes) -> None:
        """Raise CallbackAborted if the page is a culprit."""
        if key in self._culprits:
            raise CallbackAborted(*self._culprits[key])

    def add(self, report: DeathReport) -> bool:
        """Learn from a death, and return whether any page may have caused it."""
        expired = [page for page in report.pages if page.expired]
        for page in expired:
            self._blame(page, timeout_cause(report.timeout), report)
        if expired:
            return True
        if report.death is None and not report.stack:
            return False  # It was killed from outside, which is never a page's fault.

        culprit = self._culprit_in(report)
        if culprit is None:
            self.suspects.update(page.key for page in report.pages)
        else:
            self._blame(culprit, f"the callback {describe_death(report)}", report)
        return bool(report.pages)

    def _culprit_in(self, report: DeathReport) -> RunningPage | None:
        if len(report.pages) == 1:
            [page] = report.pages
            if page.key in self.suspects or _hung(report):
                return page
        if report.death is None:
            # Nothing restarts a script, so a second trial would cost its user another crash.
            thread = _crashed_thread(report.stack)
            for page in report.pages:
                if page.step_began and thread in (None, page.thread):
                    return page
        return None

    def _blame(self, page: RunningPage, cause: str, report: DeathReport) -> None:
        thread = _crashed_thread(report.stack) or page.thread
        self._culprits[page.key] = (cause, format_frames(_frames_of(report.stack, thread)))


def timeout_cause(timeout: float | None) -> str:
    return f"the callback {_ran_past(timeout)}"


def describe_death(report: DeathReport) -> str:
    """What the callback did, as the rest of a sentence that begins with it."""
    if _hung(report):
        return _ran_past(report.timeout)
    if is_fatal(report.stack) or report.death is None:
        return f"crashed its process ({_fatal_error(report.stack)})"
    code = report.death.exit_code
    if report.was_killed:
        return "had its process killed (SIGKILL), perhaps for lack of memory"
    if code < 0:
        return f"had its process ended by a signal ({signal.strsignal(-code)})"
    return f"ended its process, with exit code {code}"


def _ran_past(timeout: float | None) -> str:
    return f"ran past callback_timeout, {format_duration(timeout or 0)}"


def _hung(report: DeathReport) -> bool:
    if report.death is not None:
        return report.death.hung
    # Short of a crash, only the watchdog writes a stack, and it clears that once the hang is over.
    return not is_fatal(report.stack)


def is_fatal(dump: str) -> bool:
    """Whether a dump was written at a crash, rather than of a process that was still running."""
    return _FATAL.search(dump) is not None


def _fatal_error(dump: str) -> str:
    """The name of the crash, such as "Segmentation fault"."""
    match = _FATAL.search(dump)
    return match[1] if match else "cause unknown"


def _crashed_thread(dump: str) -> int | None:
    """The id of the thread that crashed, if it was a crash in a thread of Python's."""
    fatal = _FATAL.search(dump)
    for match in _THREAD.finditer(dump, fatal.end()) if fatal else ():
        if match[1] == "Current thread":
            return int(match[2], 16)
    return None


def _frames_of(dump: str, thread: int) -> list[tuple[str, int, str]]:
    """The file, line and function of each frame of a thread's latest stack, outermost first.

    For thread 0 they are those of all threads.
    """
    latest = {int(match[2], 16): match[3] for match in _THREAD.finditer(dump)}
    text = latest.get(thread, "") if thread else "".join(latest.values())
    found = [(_unescape(file), int(line), name) for file, line, name in _FRAME.findall(text)]
    return found[::-1]


def _unescape(path: str) -> str:
    """`faulthandler` writes only ASCII, and spells other characters as Python does."""
    return path.encode().decode("unicode_escape", errors="replace")
