"""Runs the user's code on asyncio, for `event_loop = "asyncio"`."""

import asyncio
import contextvars
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine
from contextlib import aclosing, suppress
from typing import Any, Generic, TypeVar

import trio

from crawlkit.engine.user_code.caller import UserLoop
from crawlkit.engine.user_code.calls import current_call
from crawlkit.spider.asyncio_bridge import AsyncioBridge, TrioPortal

T = TypeVar("T")

# How long a cancelled callback has for its `finally` blocks, before the crawl goes on without it.
_CLEANUP_SECONDS = 5.0
_READ_AHEAD = 1000


class AsyncioUserLoop(UserLoop):
    """Each call crosses the bridge, unless it is made from the right loop already."""

    def __init__(self, loop: asyncio.AbstractEventLoop | None, nursery: trio.Nursery) -> None:
        """With no loop it starts its own. What asyncio asks of trio runs in the nursery."""
        self._bridge = AsyncioBridge(loop)
        self._portal = TrioPortal(nursery)
        if loop is None:  # A program's own loop is not ours to change.
            self._bridge.loop.set_task_factory(_create_watched_task)

    def call(self, function: Callable[..., Awaitable[T]], *arguments: Any) -> Awaitable[T]:
        if not trio.lowlevel.in_trio_run():
            return function(*arguments)
        return self._bridge.run(function, *arguments, cleanup_seconds=_CLEANUP_SECONDS)

    def call_in_trio(self, function: Callable[..., Awaitable[T]], *arguments: Any) -> Awaitable[T]:
        if trio.lowlevel.in_trio_run():
            return function(*arguments)
        return self._portal.run(function, *arguments, context=contextvars.copy_context())

    async def iterate(self, generator: AsyncGenerator[T, None]) -> AsyncGenerator[T, None]:
        reader = _BatchReader(generator)
        try:
            while batch := await self._bridge.run(reader.next_batch):
                for value in batch:
                    yield value
        finally:
            with trio.move_on_after(_CLEANUP_SECONDS, shield=True):
                await self._bridge.run(reader.close)

    def close(self) -> None:
        self._bridge.close()


class _BatchReader(Generic[T]):
    """Reads a generator in one asyncio task, so that many values cross the bridge at once."""

    def __init__(self, generator: AsyncGenerator[T, None]) -> None:
        self._generator = generator
        self._task: asyncio.Task[None] | None = None
        self._values: list[T] = []
        self._error: BaseException | None = None
        self._changed = asyncio.Event()
        self._taken = asyncio.Event()

    async def next_batch(self) -> list[T]:
        """All that has been yielded since the last call. It is empty only at the end."""
        if self._task is None:
            self._task = asyncio.create_task(self._read())
            self._task.add_done_callback(lambda task: self._changed.set())
        while not (self._values or self._task.done()):
            self._changed.clear()
            await self._changed.wait()
        if not self._values and self._error is not None:
            raise self._error
        batch, self._values = self._values, []
        self._taken.set()
        return batch

    async def close(self) -> None:
        if self._task is not None:
            self._task.cancel()
            with suppress(asyncio.CancelledError):
                await self._task

    async def _read(self) -> None:
        try:
            async with aclosing(self._generator):
                async for value in self._generator:
                    self._values.append(value)
                    self._changed.set()
                    if len(self._values) >= _READ_AHEAD:
                        self._taken.clear()
                        await self._taken.wait()
        except BaseException as error:  # Even a cancellation must not pass for the real end.
            self._error = error


def _create_watched_task(
    loop: asyncio.AbstractEventLoop, coroutine: Any, **options: Any
) -> asyncio.Task[Any]:
    """Make a task. If a callback starts it, as `gather` does, its steps count as the callback's."""
    call = current_call.get()
    if call is None:
        return asyncio.Task(coroutine, loop=loop, **options)

    async def watched(inner: Coroutine[Any, Any, Any]) -> Any:
        return await call.note_steps(inner)

    task = asyncio.Task(watched(coroutine), loop=loop, **options)
    # A task that is cancelled before it begins would leave a "never awaited" warning.
    task.add_done_callback(lambda task: coroutine.close())
    return task
