"""Interrupts a callback that blocks for too long, and keeps the stack of one that crashes.

A thread looks for such a callback. One that holds the GIL, as a regular expression does, stops
that thread too, so a timer signal backs it up. What neither can interrupt is killed by the
process's parent, if that is crawlkit's.
"""

import ctypes
import faulthandler
import signal
import sys
import threading
from contextlib import suppress
from types import FrameType
from typing import ClassVar

from crawlkit.supervision.activity import ActivityFile, RunningPage
from crawlkit.supervision.hangs import WATCHDOG_SIGNAL, HangDetector, check_interval
from crawlkit.supervision.stacks import is_fatal

_TIMER = signal.ITIMER_VIRTUAL  # It counts CPU time, and sends WATCHDOG_SIGNAL.


class CallbackInterrupted(BaseException):
    """Raised inside a callback that has run past `callback_timeout`."""


class Watchdog:
    """Watches the callbacks of one activity file, from its making until `close`."""

    # A process has one fault handler and one timer, but may run several crawls.
    _receiving_crashes: ClassVar["Watchdog | None"] = None
    _using_timer: ClassVar["Watchdog | None"] = None

    def __init__(self, activity: ActivityFile) -> None:
        self.activity = activity
        self._closed = threading.Event()
        self._had_fault_handler = False
        self._handles_signal = False
        self._thread: threading.Thread | None = None
        if activity.timeout is not None:
            self._claim_timer()
            self._thread = threading.Thread(
                target=self._watch, args=(activity.timeout,), name="crawlkit-watchdog", daemon=True
            )
            self._thread.start()

    @classmethod
    def forget_parents(cls) -> None:
        """In a forked worker, undo what the parent's watchdog had set up."""
        if cls._using_timer is not None:
            faulthandler.unregister(WATCHDOG_SIGNAL)
            signal.signal(WATCHDOG_SIGNAL, signal.SIG_DFL)
        cls._receiving_crashes = cls._using_timer = None

    def receive_crash_stacks(self) -> None:
        """Have a segfault's stack written to this activity file."""
        previous = Watchdog._receiving_crashes
        if previous is not self:
            self._had_fault_handler = (
                previous._had_fault_handler if previous else faulthandler.is_enabled()
            )
            Watchdog._receiving_crashes = self
            faulthandler.enable(self.activity.descriptor)

    def close(self) -> None:
        self._closed.set()
        if self._thread is not None:
            self._thread.join()
        if Watchdog._using_timer is self:
            signal.setitimer(_TIMER, 0)
            faulthandler.unregister(WATCHDOG_SIGNAL)
            if self._handles_signal:
                signal.signal(WATCHDOG_SIGNAL, signal.SIG_DFL)
            Watchdog._using_timer = None
        if Watchdog._receiving_crashes is self:
            Watchdog._receiving_crashes = None
            faulthandler.disable()
            if self._had_fault_handler and sys.__stderr__:
                with suppress(OSError, ValueError):
                    faulthandler.enable(sys.__stderr__)

    def _claim_timer(self) -> None:
        if Watchdog._using_timer or signal.getsignal(WATCHDOG_SIGNAL) is not signal.SIG_DFL:
            return
        Watchdog._using_timer = self
        # Only the main thread may set a handler. Without one the signal still leaves a stack.
        self._handles_signal = threading.current_thread() is threading.main_thread()
        if self._handles_signal:
            signal.signal(WATCHDOG_SIGNAL, self._on_signal)
        faulthandler.register(WATCHDOG_SIGNAL, self.activity.descriptor, chain=self._handles_signal)

    def _watch(self, timeout: float) -> None:
        hangs, interval = HangDetector(self.activity), check_interval(timeout)
        while True:
            if Watchdog._using_timer is self:
                # Put off at each round, so it fires only if this thread cannot run.
                signal.setitimer(_TIMER, timeout + interval, timeout)
            if self._closed.wait(interval):
                return
            stack = self.activity.stack()
            if stack and not is_fatal(stack):
                self.activity.clear_stack()
            overdue = hangs.overdue_steps()
            if overdue or any(page.expired for page in self.activity.pages()):
                # For the next process to report, if this one has to be killed.
                faulthandler.dump_traceback(self.activity.descriptor)
            for page in overdue:
                self._interrupt(page)

    def _interrupt(self, page: RunningPage) -> None:
        self.activity.mark_expired(page.slot)
        if self._handles_signal and page.thread == threading.main_thread().ident:
            signal.pthread_kill(page.thread, WATCHDOG_SIGNAL)  # This also ends a blocking call.
        else:
            ctypes.pythonapi.PyThreadState_SetAsyncExc(
                ctypes.c_ulong(page.thread), ctypes.py_object(CallbackInterrupted)
            )

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        for page in self.activity.pages():
            is_here = page.thread == threading.get_ident()
            if is_here and page.step_seconds() > (self.activity.timeout or 0):
                self.activity.mark_expired(page.slot)
                raise CallbackInterrupted
