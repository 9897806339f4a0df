"""Notes each step of a callback in the activity file, so that a crash or a hang names its page."""

import types
from collections.abc import Coroutine, Generator
from contextvars import ContextVar
from threading import get_ident
from typing import Any, TypeVar

import trio

from crawlkit.engine.user_code.watchdog import Watchdog

T = TypeVar("T")


class Slot:
    """One callback's place in the activity file, from its beginning until `release`."""

    __slots__ = ("_activity", "_offset", "_watchdog")

    def __init__(self, watchdog: Watchdog, key: bytes, url: str) -> None:
        self._watchdog = watchdog
        self._activity = watchdog.activity
        self._offset = self._activity.begin(key, url)

    def release(self) -> None:
        """Give the place up. A task that outlives its callback is no longer noted."""
        if self._offset is not None:
            self._activity.end(self._offset)
            self._offset = None

    def mark_expired(self) -> None:
        if self._offset is not None:
            self._activity.mark_expired(self._offset)

    def begin_step(self) -> float:
        """Returns the time, for `end_step`."""
        if self._offset is None:
            return 0.0
        self._watchdog.receive_crash_stacks()
        return self._activity.begin_step(self._offset, get_ident())

    def end_step(self, began: float) -> None:
        if self._offset is not None:
            self._activity.end_step(self._offset, began)

    @types.coroutine
    def note_steps(self, coroutine: Coroutine[Any, Any, T]) -> Generator[Any, Any, T]:
        """Await a coroutine, on any event loop, and note each stretch between its awaits."""
        resume: Any = coroutine.send
        message: Any = None
        while True:
            began = self.begin_step()
            try:
                to_event_loop = resume(message)
            except StopIteration as stop:
                result: T = stop.value
                return result
            finally:
                self.end_step(began)
            try:
                message = yield to_event_loop
                resume = coroutine.send
            except BaseException as error:
                message = error
                resume = coroutine.throw


# The slot of the callback that is running. The tasks that it starts inherit this.
current_slot: ContextVar[Slot | None] = ContextVar("slot", default=None)


def watch_trio_child_tasks() -> None:
    """Have the steps of the trio tasks that callbacks start counted as those callbacks' own."""
    trio.lowlevel.add_instrument(_SPAWNS)


class _ChildSpawns(trio.abc.Instrument):
    """Adds `_ChildSteps` only once it is needed, since trio calls that at every task switch."""

    def task_spawned(self, task: trio.lowlevel.Task) -> None:
        slot = task.context.get(current_slot)
        if slot is not None:
            steps = _child_steps.get()
            if steps is None:
                steps = _ChildSteps()
                _child_steps.set(steps)
                trio.lowlevel.add_instrument(steps)
            steps.slots[task] = slot


class _ChildSteps(trio.abc.Instrument):
    """Notes each step of a task in the slot of the callback that started it."""

    def __init__(self) -> None:
        self.slots: dict[trio.lowlevel.Task, Slot] = {}
        self._running: Slot | None = None
        self._began = 0.0

    def before_task_step(self, task: trio.lowlevel.Task) -> None:
        self._running = self.slots.get(task)
        if self._running is not None:
            self._began = self._running.begin_step()

    def after_task_step(self, task: trio.lowlevel.Task) -> None:
        if self._running is not None:
            self._running.end_step(self._began)

    def task_exited(self, task: trio.lowlevel.Task) -> None:
        self.slots.pop(task, None)


_SPAWNS = _ChildSpawns()
_child_steps: trio.lowlevel.RunVar[_ChildSteps | None] = trio.lowlevel.RunVar("child_steps", None)
