"""Playwright needs asyncio, so it lives on a thread of its own. These carry calls both ways."""

import asyncio
import math
import threading
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import Any, TypeVar

import trio

T = TypeVar("T")
Work = Callable[[], Awaitable[None]]


class AsyncioThread:
    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._main, name="crawlkit-browser", daemon=True).start()

    def _main(self) -> None:
        # A page that is closed leaves calls unanswered, which is no news.
        self._loop.set_exception_handler(lambda loop, context: None)
        self._loop.run_forever()
        self._loop.close()

    async def run(self, work: Coroutine[Any, Any, T]) -> T:
        """From trio. Cancelling this cancels the work, without waiting for it."""
        token, done = trio.lowlevel.current_trio_token(), trio.Event()

        def wake(_: object) -> None:
            with suppress(trio.RunFinishedError):
                token.run_sync_soon(done.set)

        future = asyncio.run_coroutine_threadsafe(work, self._loop)
        future.add_done_callback(wake)
        try:
            await done.wait()
        finally:
            future.cancel()
        return future.result()

    def stop(self) -> None:
        self._loop.call_soon_threadsafe(self._loop.stop)


class TrioDesk:
    """Does work in trio for the asyncio thread, for as long as `serve` runs."""

    def __init__(self) -> None:
        self._token = trio.lowlevel.current_trio_token()
        self._send, self._receive = trio.open_memory_channel[tuple[Work, Future[None]]](math.inf)

    async def serve(self) -> None:
        async for work, future in self._receive:
            with suppress(InvalidStateError):  # The asker has been cancelled.
                try:
                    await work()
                except Exception as error:
                    future.set_exception(error)
                else:
                    future.set_result(None)

    async def ask(self, work: Work) -> None:
        """From asyncio."""
        future: Future[None] = Future()
        self._token.run_sync_soon(self._send.send_nowait, (work, future))
        await asyncio.wrap_future(future)
