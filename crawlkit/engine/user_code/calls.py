"""Notes each step of a callback, so that a crash or a hang names its page.

A **step** is a stretch of a callback between two awaits, during which it blocks its thread.
"""

import time
import types
from collections.abc import Coroutine, Generator
from contextvars import ContextVar
from threading import get_ident
from typing import Any, NamedTuple, TypeVar

import trio

from crawlkit.engine.user_code.caller import current_caller
from crawlkit.model.queued import QueuedRequest
from crawlkit.supervision.activity import ActivityFile

T = TypeVar("T")


class PageId(NamedTuple):
    """Names a page in the activity file. The key is the same after a restart, in the same run."""

    key: bytes
    url: str

    @classmethod
    def of(cls, queued: QueuedRequest) -> "PageId":
        return cls(queued.id.to_bytes(8) + queued.fingerprint, queued.spec.url)


class WatchedCall:
    """One run of the user's code for a page, on behalf of the current caller."""

    def __init__(self, page: PageId, activity: ActivityFile) -> None:
        self.scope = trio.CancelScope()
        self.state = current_caller.get().callback
        self.error: BaseException | None = None  # What ended it, even if that was a cancellation.
        self.charged = 0.0  # The seconds that the watchdog has counted against its limit.
        self.expired = False
        self.step_began = 0.0  # On the monotonic clock. 0 while it is awaiting something.
        self.thread = 0
        self._page = page
        self._activity = activity
        self._slot: int | None = None
        self._earlier_steps = 0.0

    def begin(self) -> None:
        self._slot = self._activity.begin(*self._page)

    def end(self) -> None:
        """Give up its slot in the activity file. A task that outlives it is no longer noted."""
        slot, self._slot = self._slot, None
        if slot is not None:
            self._activity.end(slot)

    def mark_expired(self) -> None:
        """Note, from any thread, that it is being stopped. Its clock starts again."""
        self.expired, self.charged = True, 0.0
        if (slot := self._slot) is not None:
            self._activity.mark_expired(slot)

    def step_seconds(self) -> float:
        """How long its current step has run, or 0 if it is awaiting something."""
        began = self.step_began
        return time.monotonic() - began if began else 0.0

    def busy_seconds(self) -> float:
        """The time in all its steps so far."""
        return self._earlier_steps + self.step_seconds()

    def begin_step(self) -> None:
        self.thread, self.step_began = get_ident(), time.monotonic()
        if self._slot is not None:
            self._activity.note_step(self._slot, self.step_began, self.thread)

    def end_step(self) -> None:
        self._earlier_steps += self.step_seconds()
        self.step_began = 0.0
        if self._slot is not None:
            self._activity.note_step(self._slot, 0.0, 0)

    @types.coroutine
    def note_steps(self, coroutine: Coroutine[Any, Any, T]) -> Generator[Any, Any, T]:
        """Await a coroutine, on any event loop, and note each stretch between its awaits."""
        resume: Any = coroutine.send
        message: Any = None
        while True:
            self.begin_step()
            try:
                to_event_loop = resume(message)
            except StopIteration as stop:
                result: T = stop.value
                return result
            finally:
                self.end_step()
            try:
                message = yield to_event_loop
                resume = coroutine.send
            except BaseException as error:
                message = error
                resume = coroutine.throw


# The callback that is running. The tasks that it starts inherit this.
current_call: ContextVar[WatchedCall | None] = ContextVar("call", default=None)


def watch_trio_child_tasks() -> None:
    """Have the steps of the trio tasks that callbacks start counted as those callbacks' own."""
    trio.lowlevel.add_instrument(_SPAWNS)


class _ChildSpawns(trio.abc.Instrument):
    """Adds `_ChildSteps` only once it is needed, since trio calls that at every task switch."""

    def task_spawned(self, task: trio.lowlevel.Task) -> None:
        call = task.context.get(current_call)
        if call is not None:
            steps = _child_steps.get()
            if steps is None:
                steps = _ChildSteps()
                _child_steps.set(steps)
                trio.lowlevel.add_instrument(steps)
            steps.calls[task] = call


class _ChildSteps(trio.abc.Instrument):
    """Notes each step of a task as one of the callback that started it."""

    def __init__(self) -> None:
        self.calls: dict[trio.lowlevel.Task, WatchedCall] = {}
        self._running: WatchedCall | None = None

    def before_task_step(self, task: trio.lowlevel.Task) -> None:
        self._running = self.calls.get(task)
        if self._running is not None:
            self._running.begin_step()

    def after_task_step(self, task: trio.lowlevel.Task) -> None:
        if self._running is not None:
            self._running.end_step()

    def task_exited(self, task: trio.lowlevel.Task) -> None:
        self.calls.pop(task, None)


_SPAWNS = _ChildSpawns()
_child_steps: trio.lowlevel.RunVar[_ChildSteps | None] = trio.lowlevel.RunVar("child_steps", None)
