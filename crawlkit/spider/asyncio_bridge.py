"""Calls between trio and an asyncio loop on another thread, with cancellation both ways.

Context variables travel with each call.
"""

import asyncio
import contextvars
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import Any, Generic, TypeVar

import trio

from crawlkit.model.errors import CrawlkitError
from crawlkit.spider.tracebacks import LoopShutDown

T = TypeVar("T")

_CLOSING_SECONDS = 5.0


class AsyncioBridge:
    """Runs asyncio code for trio: on the given loop, or on a new one with its own thread."""

    def __init__(self, loop: asyncio.AbstractEventLoop | None = None) -> None:
        self.loop = loop or asyncio.new_event_loop()
        self._owns_loop = loop is None
        # A task that only waits. `asyncio.run` cancels every task when it ends, so this one tells
        # that from a callback whose own task is cancelled by some library.
        self._sentinel: asyncio.Task[Any] | None = None
        if self._owns_loop:
            threading.Thread(target=self._run_loop, name="crawlkit-asyncio", daemon=True).start()

    async def run(
        self, function: Callable[..., Awaitable[T]], *arguments: Any, cleanup_seconds: float = 0
    ) -> T:
        """From trio, await `function(*arguments)` on the asyncio loop.

        Cancelling this cancels that, and waits up to `cleanup_seconds` for it to end.
        """
        call = _AsyncioCall(function, arguments)
        self.loop.call_soon_threadsafe(self._start, call)
        try:
            await call.ended.wait()
        except BaseException:
            with suppress(RuntimeError):  # The loop has been closed.
                self.loop.call_soon_threadsafe(call.cancel)
            with trio.move_on_after(cleanup_seconds, shield=True):
                await call.ended.wait()
            raise
        if call.was_cancelled and self._sentinel and self._sentinel.cancelling():
            raise LoopShutDown("the asyncio program cancelled the task")
        return call.result()

    def close(self) -> None:
        """Stop the loop, if it is the bridge's own. Tasks that remain on it are cancelled."""
        with suppress(RuntimeError):  # The program has closed its loop.
            self.loop.call_soon_threadsafe(self._stop)

    def _start(self, call: "_AsyncioCall[Any]") -> None:
        if self._sentinel is None:
            self._sentinel = asyncio.Task(asyncio.Event().wait(), name="crawlkit")
        call.start()

    def _stop(self) -> None:
        if self._sentinel is not None:
            self._sentinel.cancel()
        if self._owns_loop:
            self.loop.stop()

    def _run_until_stopped(self) -> None:
        while True:
            # A task that raises one of these also ends `run_forever`. Whoever awaits that task
            # gets the exception all the same, and the other tasks must go on.
            with suppress(SystemExit, KeyboardInterrupt):
                return self.loop.run_forever()

    def _run_loop(self) -> None:
        asyncio.set_event_loop(self.loop)
        try:
            self._run_until_stopped()
            remaining = asyncio.all_tasks(self.loop)
            for task in remaining:
                task.cancel()
            if remaining:
                self.loop.run_until_complete(asyncio.wait(remaining, timeout=_CLOSING_SECONDS))
            self.loop.run_until_complete(self.loop.shutdown_asyncgens())
        finally:
            self.loop.close()


class _AsyncioCall(Generic[T]):
    """One call from trio. `start` and `cancel` run on the asyncio loop."""

    _task: asyncio.Task[None]
    _value: T

    def __init__(self, function: Callable[..., Awaitable[T]], arguments: tuple[Any, ...]) -> None:
        self.ended = trio.Event()
        self._function = function
        self._arguments = arguments
        self._token = trio.lowlevel.current_trio_token()
        self._error: BaseException | None = None

    def start(self) -> None:
        self._task = asyncio.create_task(self._call())
        self._task.add_done_callback(self._wake_caller)

    def cancel(self) -> None:
        self._task.cancel()

    @property
    def was_cancelled(self) -> bool:
        error = self._error
        return error is not None and isinstance(error.__cause__ or error, asyncio.CancelledError)

    def result(self) -> T:
        if self._error is not None:
            raise self._error
        return self._value

    async def _call(self) -> None:
        try:
            self._value = await self._function(*self._arguments)
        except BaseException as error:  # Left to asyncio, a SystemExit would stop the whole loop.
            self._error = error

    def _wake_caller(self, task: asyncio.Task[None]) -> None:
        if task.cancelled():  # Before it began, so `_call` never ran.
            self._error = asyncio.CancelledError()
        with suppress(trio.RunFinishedError):
            self._token.run_sync_soon(self.ended.set)


class TrioPortal:
    """Runs trio code for asyncio, as tasks of a nursery. Make it in trio."""

    def __init__(self, nursery: trio.Nursery) -> None:
        self._nursery = nursery
        self._token = trio.lowlevel.current_trio_token()
        self._context = contextvars.copy_context()

    async def run(
        self,
        function: Callable[..., Awaitable[T]],
        *arguments: Any,
        context: contextvars.Context | None = None,
    ) -> T:
        """From asyncio, await `function(*arguments)` in trio. Cancelling this cancels that.

        It sees the variables of `context`, or else those of the task that made the portal.
        Raises CrawlkitError if the nursery is cancelled or closed first.
        """
        future: Future[T] = Future()
        scope = trio.CancelScope()

        async def call() -> None:
            # InvalidStateError means that the caller has been cancelled, and wants no answer.
            with scope, suppress(InvalidStateError):
                try:
                    future.set_result(await function(*arguments))
                except Exception as error:
                    future.set_exception(error)
                finally:
                    if not future.done():
                        future.set_exception(_stopped())

        def start() -> None:
            try:
                (context or self._context).copy().run(self._nursery.start_soon, call)
            except RuntimeError:  # The nursery has been closed.
                with suppress(InvalidStateError):
                    future.set_exception(_stopped())

        try:
            self._token.run_sync_soon(start)
        except trio.RunFinishedError:
            raise _stopped() from None
        try:
            return await asyncio.wrap_future(future)
        except asyncio.CancelledError:
            with suppress(trio.RunFinishedError):
                self._token.run_sync_soon(scope.cancel)
            raise


def _stopped() -> CrawlkitError:
    return CrawlkitError("The crawl stopped before this call could finish.")
