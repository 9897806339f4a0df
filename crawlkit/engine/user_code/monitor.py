"""Keeps a page that has crashed a process from crashing the next, and runs suspects alone."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import TYPE_CHECKING, Any, TypeVar

from structlog.typing import FilteringBoundLogger

from crawlkit.concurrency import Signal
from crawlkit.engine.user_code.advice import WorkerAdvice
from crawlkit.engine.user_code.blame import CrashHistory, DeathReport, describe_death
from crawlkit.engine.user_code.caller import current_caller
from crawlkit.engine.user_code.calls import PageId, current_call
from crawlkit.engine.user_code.watchdog import UserFunction, Watchdog, open_watchdog
from crawlkit.model.errors import StorageError
from crawlkit.model.settings import Settings
from crawlkit.supervision.activity import ActivityFile, activity_files

if TYPE_CHECKING:
    import asyncio

T = TypeVar("T")

_SHOWN_URLS = 3


class CallbackMonitor:
    """What one process knows of the callbacks that it runs, and of those that killed others."""

    watchdog: Watchdog  # Inside `running`.

    def __init__(
        self,
        settings: Settings,
        log: FilteringBoundLogger,
        *,
        folder: str | None,
        code_hash: str,
        restarted: bool,
    ) -> None:
        """`folder` holds the activity files. With None, nothing outlives this process.

        `restarted` says that the supervisor has started this process in place of a dead one.
        """
        self.advice = WorkerAdvice()
        self._history = CrashHistory()
        self._settings = settings
        self._log = log
        self._folder = folder
        self._code_hash = code_hash
        self._in_flight = 0
        self._suspects_waiting = 0
        self._alone = False  # The one callback that is running is a suspect.
        self._ended = Signal()
        self._dead_files = self._read_dead_files(restarted=restarted)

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
    async def running(self, loop: "asyncio.AbstractEventLoop | None") -> AsyncIterator[None]:
        """Watch the user's code inside the block. `loop` is the asyncio program's, if any."""
        activity = self.create_activity_file()
        try:
            async with open_watchdog(self._settings, activity, loop) as self.watchdog:
                yield
        finally:
            activity.discard()
            # Forget the crashes: a page that failed for one is tried afresh by `retry`.
            for path in self._dead_files:
                with suppress(OSError):  # Another worker on this machine may have removed it.
                    os.unlink(path)

    async def run(self, page: PageId, function: UserFunction[T], *arguments: Any) -> T:
        """Run the user's code for a page. Raises CallbackAborted if it must be given up."""
        await self.enter(page)
        try:
            return await self.watchdog.run(page, function, *arguments)
        finally:
            self.leave()

    async def run_test(self, test: UserFunction[bool]) -> bool:
        """Run a hook that judges the current request's answer, such as `is_blocked`.

        It never waits for a suspect, because that one's own fetch may be waiting for this one.
        """
        queued = current_caller.get().queued
        if queued is None or current_call.get() is not None:
            return await self.watchdog.loop.call(test)
        page = PageId.of(queued)
        self._history.check(page.key)
        return await self.watchdog.run(page, test)

    async def enter(self, page: PageId) -> None:
        """Wait until the page may run: a suspect runs alone. Then call `leave` when it has."""
        self._history.check(page.key)
        if page.key in self._history.suspects:
            await self._enter_alone()
        else:
            while self._suspects_waiting or self._alone:
                await self._ended.wait()
        self._in_flight += 1

    def leave(self) -> None:
        self._in_flight -= 1
        self._alone = False
        self._ended.fire()

    def note_death(self, activity: ActivityFile) -> bool:
        """Learn from a dead worker's file, and return whether a page may be at fault."""
        report = DeathReport.of(activity)
        may_be_a_page = self._history.add(report)
        if may_be_a_page:
            self._warn_of(report)
        return may_be_a_page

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
            if not (was_edited or killed_with_its_command) and self._history.add(report):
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
