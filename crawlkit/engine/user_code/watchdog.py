"""Runs the user's code for a page, and stops it at `callback_timeout`, in a worker too.

Time is counted by sampling. A tick is charged to the callback that is running or, if none is, to
each that is not waiting for a host. So a page that spins cannot make the pages beside it fail.

There are four ways to stop a callback, since each is the only one that works in some case:

    a cancel scope   It awaits. None of its code is running, so nothing can be raised in it.
    a thread         It runs or blocks, so its event loop cannot cancel it. A timer's signal
                     would not do: only the main thread gets one, and `time.sleep` uses no CPU.
    a CPU timer      It holds the GIL, as a regular expression does, so that thread cannot run.
                     The parent could send the same signal, but a script has no parent of ours.
    the parent       It is in C code that ignores signals, so its process must be killed: see
                     `supervision/hangs.py`.
"""

import ctypes
import faulthandler
import signal
import threading
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from types import FrameType
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

import trio

from crawlkit.concurrency import Signal
from crawlkit.engine.user_code.blame import is_fatal, timeout_cause
from crawlkit.engine.user_code.caller import UserLoop
from crawlkit.engine.user_code.calls import (
    PageId,
    WatchedCall,
    current_call,
    watch_trio_child_tasks,
)
from crawlkit.engine.user_code.errors import original_error
from crawlkit.model.settings import Settings
from crawlkit.spider.tracebacks import CallbackAborted, user_stack
from crawlkit.supervision.activity import ActivityFile
from crawlkit.supervision.hangs import WATCHDOG_SIGNAL, check_interval

if TYPE_CHECKING:
    import asyncio

T = TypeVar("T")
UserFunction = Callable[..., Coroutine[Any, Any, T]]

_TIMER = signal.ITIMER_VIRTUAL  # It counts CPU time, and sends WATCHDOG_SIGNAL.


class CallbackInterrupted(BaseException):
    """Raised inside a callback that has run past `callback_timeout`."""


@asynccontextmanager
async def open_watchdog(
    settings: Settings,
    activity: ActivityFile,
    callers_loop: "asyncio.AbstractEventLoop | None" = None,
) -> AsyncIterator["Watchdog"]:
    """A watchdog, with the loop that `event_loop` asks for: for asyncio, the caller's if any."""
    async with trio.open_nursery() as nursery, AsyncExitStack() as stack:
        if settings.event_loop == "trio":
            watch_trio_child_tasks()
            loop = UserLoop()
        else:
            from crawlkit.engine.user_code.asyncio_loop import AsyncioUserLoop

            loop = AsyncioUserLoop(callers_loop, nursery)
            stack.callback(loop.close)
        watchdog = Watchdog(activity, loop)
        if settings.callback_timeout is not None:
            stack.enter_context(watchdog.watching(nursery))
        yield watchdog
        nursery.cancel_scope.cancel()


class Watchdog:
    # A process has one timer, but may run several crawls.
    _using_timer: ClassVar["Watchdog | None"] = None

    def __init__(self, activity: ActivityFile, loop: UserLoop) -> None:
        self.activity = activity
        self.loop = loop
        self._timeout = activity.timeout or 0.0
        self._tick = check_interval(self._timeout)
        # A call's first tick may come just after it began, and it must never be stopped early.
        self._limit = self._timeout + self._tick
        self._calls: set[WatchedCall] = set()  # Those that have begun on the user's loop.
        self._awaited = 0  # How many calls of `run` are under way.
        self._added = Signal()
        self._running: dict[WatchedCall, float] = {}  # At the last tick, with their steps' starts.
        self._closed = threading.Event()
        self._handles_signal = False

    async def run(self, page: PageId, function: UserFunction[T], *arguments: Any) -> T:
        """Raises what the function raises, or CallbackAborted if it ran out of time."""
        call = WatchedCall(page, self.activity)
        self._awaited += 1
        self._added.fire()
        try:
            with call.scope:
                return await self.loop.call(self._run_on_loop, call, function, arguments)
        except BaseException as error:
            if not isinstance(original_error(error), CallbackInterrupted):
                raise
        finally:
            self._awaited -= 1
            # Held any longer, the traceback would keep the page alive in a reference cycle.
            last_error, call.error = call.error, None
        stack = user_stack(original_error(last_error)) if last_error else ""
        raise CallbackAborted(timeout_cause(self._timeout), stack)

    async def _run_on_loop(
        self, call: WatchedCall, function: UserFunction[T], arguments: tuple[Any, ...]
    ) -> T:
        call.begin()
        self._calls.add(call)
        token = current_call.set(call)
        try:
            return await call.note_steps(function(*arguments))
        except BaseException as error:
            call.error = error  # A cancellation's traceback shows where the callback was waiting.
            raise
        finally:
            current_call.reset(token)
            self._calls.discard(call)
            call.end()

    @contextmanager
    def watching(self, nursery: trio.Nursery) -> Iterator[None]:
        """Enforce the time limit inside the block."""
        nursery.start_soon(self._watch_awaiting)
        thread = threading.Thread(target=self._watch_running, name="crawlkit-watchdog", daemon=True)
        self._claim_timer()
        thread.start()
        try:
            yield
        finally:
            self._closed.set()
            thread.join()
            if Watchdog._using_timer is self:
                self.release_timer()

    async def _watch_awaiting(self) -> None:
        """The trio task. On trio's clock, a simulated crawl times out without really waiting."""
        while True:
            # It sleeps even if the call that woke it has ended. Most end without awaiting, and
            # each would otherwise cost a task switch.
            if not self._awaited:
                await self._added.wait()
            await trio.sleep(self._tick)
            for call in self._calls.copy():
                if not (self._running or call.state.waits):
                    call.charged += self._tick
                # On asyncio's thread a call may be blocking now, where no cancellation reaches it.
                if call.charged > self._limit and call.step_seconds() < self._tick:
                    call.mark_expired()
                    call.scope.cancel()

    def _watch_running(self) -> None:
        """The thread."""
        while (seconds := self._wait_for_tick()) is not None:
            self.activity.note_heartbeat()
            calls, before = self._calls.copy(), self._running
            self._running = {call: began for call in calls if (began := call.step_began)}
            self._keep_stack(calls)
            for call, began in self._running.items():
                call.charged += seconds
                # In a short step, the exception could arrive too late, and hit the event loop.
                is_blocking = before.get(call) == began
                if call.charged > self._limit and is_blocking:
                    self._interrupt(call)

    def _wait_for_tick(self) -> float | None:
        """Return the seconds that the tick stands for, or None once the watch is over."""
        if Watchdog._using_timer is self:
            # Put off at each tick, so it fires only if this thread cannot run.
            signal.setitimer(_TIMER, self._limit, self._timeout)
        wall, cpu = time.monotonic(), time.process_time()
        if self._closed.wait(self._tick):
            return None
        # A late tick counts in full if something held the GIL, but not if Ctrl-Z stopped us.
        return min(time.monotonic() - wall, time.process_time() - cpu + 2 * self._tick)

    def _keep_stack(self, calls: set[WatchedCall]) -> None:
        """While a call is being stopped, keep its stack in the file, in case of a kill."""
        stack = self.activity.stack()
        if stack and not is_fatal(stack):
            self.activity.clear_stack()
        if any(call.expired for call in calls):
            faulthandler.dump_traceback(self.activity.descriptor)

    def _interrupt(self, call: WatchedCall) -> None:
        call.mark_expired()
        if self._handles_signal and call.thread == threading.main_thread().ident:
            signal.pthread_kill(call.thread, WATCHDOG_SIGNAL)  # This also ends a blocking call.
        else:
            ctypes.pythonapi.PyThreadState_SetAsyncExc(
                ctypes.c_ulong(call.thread), ctypes.py_object(CallbackInterrupted)
            )

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        for call in self._calls.copy():
            is_here = call.step_began and call.thread == threading.get_ident()
            if is_here and (call.expired or call.step_seconds() > self._timeout):
                call.mark_expired()
                raise CallbackInterrupted

    def _claim_timer(self) -> None:
        if Watchdog._using_timer or signal.getsignal(WATCHDOG_SIGNAL) is not signal.SIG_DFL:
            return
        Watchdog._using_timer = self
        # Only the main thread may set a handler. Without one the signal still leaves a stack.
        self._handles_signal = threading.current_thread() is threading.main_thread()
        if self._handles_signal:
            signal.signal(WATCHDOG_SIGNAL, self._on_signal)
        faulthandler.register(WATCHDOG_SIGNAL, self.activity.descriptor, chain=self._handles_signal)

    @classmethod
    def release_timer(cls) -> None:
        """Undo `_claim_timer`: when a crawl ends, and in a worker that has inherited the claim."""
        if cls._using_timer is None:
            return
        signal.setitimer(_TIMER, 0)
        faulthandler.unregister(WATCHDOG_SIGNAL)
        if cls._using_timer._handles_signal:
            signal.signal(WATCHDOG_SIGNAL, signal.SIG_DFL)
        cls._using_timer = None
