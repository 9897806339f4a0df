"""Decides which page, if any, made a process die.

A **suspect** was in flight at a death. It is run again, alone, and is a **culprit** if the process
dies again. A culprit fails without being run. The decision is a pure function of the dead
process's activity file and of the earlier ones.
"""

import signal
from typing import NamedTuple

from crawlkit.spider.tracebacks import CallbackAborted, format_frames
from crawlkit.supervision import stacks
from crawlkit.supervision.activity import ActivityFile, Death, RunningPage
from crawlkit.text.formatting import format_duration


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
            thread = stacks.crashed_thread(report.stack)
            for page in report.pages:
                if page.step_began and thread in (None, page.thread):
                    return page
        return None

    def _blame(self, page: RunningPage, cause: str, report: DeathReport) -> None:
        thread = stacks.crashed_thread(report.stack) or page.thread
        self._culprits[page.key] = (cause, format_frames(stacks.frames(report.stack, thread)))


def timeout_cause(timeout: float | None) -> str:
    return f"the callback {_ran_past(timeout)}"


def describe_death(report: DeathReport) -> str:
    """What the callback did, as the rest of a sentence that begins with it."""
    if _hung(report):
        return _ran_past(report.timeout)
    if stacks.is_fatal(report.stack) or report.death is None:
        return f"crashed its process ({stacks.fatal_error(report.stack)})"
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
    return not stacks.is_fatal(report.stack)
