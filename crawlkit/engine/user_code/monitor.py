"""Runs the user's code for a page under its time limit, and keeps poison pages from running."""

import os
import time
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar

import trio
from structlog.typing import FilteringBoundLogger

from crawlkit.concurrency import Signal
from crawlkit.engine.user_code.blame import CrashHistory, DeathReport, describe_death
from crawlkit.engine.user_code.caller import current_caller
from crawlkit.engine.user_code.deadlines import CallbackDeadline, DeadlineTimer
from crawlkit.engine.user_code.loops import UserLoop
from crawlkit.engine.user_code.steps import current_slot
from crawlkit.engine.user_code.watchdog import Watchdog
from crawlkit.engine.user_code.watched_call import PageId, WatchedCall
from crawlkit.model.errors import StorageError
from crawlkit.model.settings import Settings
from crawlkit.supervision.activity import ActivityFile, activity_files

T = TypeVar("T")

_SHOWN_URLS = 3
# Callbacks keep a core busy if they block the loop for this share of at least this long.
_BUSY_SHARE = 0.6
_BUSY_SECONDS = 1.5


class CallbackMonitor:
    """What one process knows of the callbacks that it runs, and of those that killed others."""

    def __init__(
        self,
        settings: Settings,
        loop: UserLoop,
        log: FilteringBoundLogger,
        *,
        folder: str | None,
        code_hash: str,
        restarted: bool,
    ) -> None:
        """`folder` holds the activity files. With None, nothing outlives this process.

        `restarted` says that the supervisor has started this process in place of a dead one.
        """
        self.history = CrashHistory()
        self.timer = DeadlineTimer(settings.callback_timeout)
        self._settings = settings
        self._loop = loop
        self._log = log
        self._folder = folder
        self._code_hash = code_hash
        self._in_flight = 0
        self._suspects_waiting = 0
        self._alone = False  # The one callback that is running is a suspect.
        self._ended = Signal()
        self._first_began: float | None = None
        self._last_ended = 0.0
        self._dead_files = self._read_dead_files(restarted=restarted)
        self.activity = self.create_activity_file()
        self._watchdog = Watchdog(self.activity)

    def create_activity_file(self) -> ActivityFile:
        """A file for this process, or for a worker that it is about to fork."""
        settings = self._settings
        # Every parser may be in a callback, while every fetcher is in `is_blocked`.
        slots = settings.parsers + settings.concurrent_requests
        try:
            return ActivityFile.create(
                self._folder,
                slots=slots,
                timeout=settings.callback_timeout,
                code_hash=self._code_hash,
            )
        except OSError as error:
            raise StorageError(
                f"Cannot write in {self._folder or 'the temporary folder'}: {error.strerror}."
                " Free some space or fix its permissions, and run the same command."
            ) from None

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Run the timer inside the block, and close the monitor after it."""
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self.timer.run)
                yield
                nursery.cancel_scope.cancel()
        finally:
            self._close()

    def _close(self) -> None:
        """Forget the crashes: a page that failed for one is tried afresh by `retry`."""
        self._watchdog.close()
        self.activity.remove()
        self.activity.close()
        for path in self._dead_files:
            with suppress(OSError):  # Another worker on this machine may have removed it.
                os.unlink(path)

    async def run(
        self, page: PageId, function: Callable[..., Coroutine[Any, Any, T]], *arguments: Any
    ) -> T:
        """Run the user's code for a page. Raises CallbackAborted if it must be given up."""
        await self.enter(page)
        call = WatchedCall(page, self._watchdog, self._loop)
        deadline = self.start_deadline(self.activity, page, call.expire)
        try:
            return await call.run(function, *arguments)
        finally:
            self.timer.discard(deadline)
            self.leave()

    async def run_test(self, test: Callable[[], Coroutine[Any, Any, bool]]) -> bool:
        """Run a hook that judges the current request's answer, such as `is_blocked`.

        It never waits for a suspect, because that one's own fetch may be waiting for this one.
        """
        queued = current_caller.get().queued
        if queued is None or current_slot.get() is not None:
            return await self._loop.call(test)
        page = PageId.of(queued)
        self.history.check(page.key)
        return await WatchedCall(page, self._watchdog, self._loop).run(test)

    async def enter(self, page: PageId) -> None:
        """Wait until the page may run: a suspect runs alone. Then call `leave` when it has."""
        self.history.check(page.key)
        if page.key in self.history.suspects:
            await self._enter_alone()
        else:
            while self._suspects_waiting or self._alone:
                await self._ended.wait()
        self._in_flight += 1
        if self._first_began is None:
            self._first_began = time.monotonic()

    def leave(self) -> None:
        self._in_flight -= 1
        self._alone = False
        self._last_ended = time.monotonic()
        self._ended.fire()

    def start_deadline(
        self, activity: ActivityFile, page: PageId, expire: Callable[[], None]
    ) -> CallbackDeadline:
        """Start the clock of the current caller. Stop it with `timer.discard`."""
        deadline = CallbackDeadline(activity, page.key, expire)
        current_caller.get().callback.deadline = deadline
        self.timer.add(deadline)
        return deadline

    def note_death(self, activity: ActivityFile) -> bool:
        """Learn from a dead worker's file, and return whether a page may be at fault."""
        report = DeathReport.of(activity)
        may_be_a_page = self.history.add(report)
        if may_be_a_page:
            self._warn_of(report)
        return may_be_a_page

    def suggestion(self) -> str | None:
        """A line for the summary, if more processes would have made this crawl faster."""
        if self._first_began is None or self._settings.callback_workers > 1:
            return None
        seconds = self._last_ended - self._first_began
        if seconds < _BUSY_SECONDS or (os.cpu_count() or 1) < 2:
            return None
        share = self.activity.busy_seconds / seconds
        if share < _BUSY_SHARE:
            return None
        return (
            f"Callbacks kept one core busy for {min(share, 1):.0%} of the time."
            ' To use every core, set callback_workers = "auto".'
        )

    async def _enter_alone(self) -> None:
        self._suspects_waiting += 1
        try:
            while self._in_flight:
                await self._ended.wait()
            self._alone = True
        finally:
            self._suspects_waiting -= 1

    def _read_dead_files(self, *, restarted: bool) -> list[str]:
        """Learn from the files that dead processes left, and return those that are still needed."""
        needed, latest = [], None
        for file in activity_files(self._folder) if self._folder else ():
            if file.is_in_use():
                continue
            report = DeathReport.of(file)
            # Once the spider has been edited, the page deserves another try.
            was_edited = file.code_hash != self._code_hash
            # A user who kills a command's processes one by one may begin with the child.
            killed_with_its_command = report.was_killed and not restarted
            if not (was_edited or killed_with_its_command) and self.history.add(report):
                needed.append(file.path)
                latest = report
            else:
                file.remove()
        if latest is not None:  # Earlier processes have warned of the others.
            self._warn_of(latest)
        return needed

    def _warn_of(self, report: DeathReport) -> None:
        urls = " ".join(page.url for page in report.pages[:_SHOWN_URLS])
        self._log.warning(f"A callback {describe_death(report)}. The crawl goes on", pages=urls)
