"""`run()` and `stream()` inside an asyncio program. The engine gets a thread of its own."""

import asyncio
import contextvars
import threading
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any, Generic, TypeVar

import attrs
import trio

from crawlkit.concurrency import first_leaf
from crawlkit.launch.config import RunConfig, RunningCrawl
from crawlkit.launch.streaming import Item, crawl_delivering
from crawlkit.rules.runs import PauseReason

T = TypeVar("T")

# How long the requests in flight have to finish, once `run()` is cancelled.
_PAUSE_SECONDS = 5.0

# The crawls that have been told to stop, and may still hold their jobs.
_stopping: set["_CrawlThread[Any]"] = set()


async def run_from_asyncio(crawl: Callable[[RunConfig], Awaitable[T]], config: RunConfig) -> T:
    """Await a trio function that crawls. If this is cancelled, the crawl has paused by its end."""
    await _wait_for_stopping_crawls()
    thread = _CrawlThread(crawl, config)
    try:
        await thread.ended.wait()
    finally:
        await thread.stop(grace_seconds=_PAUSE_SECONDS)
    return thread.result()


async def stream_from_asyncio(config: RunConfig) -> AsyncIterator[Item]:
    """Give a crawl's items to an asyncio program."""
    await _wait_for_stopping_crawls()
    handover = _Handover()
    thread = _CrawlThread(partial(crawl_delivering, handover.deliver), config, handover.close)
    try:
        while (item := await handover.take()) is not None:
            yield item
    finally:
        # Nobody takes items any more, so a pause could never see its outputs catch up.
        await thread.stop(grace_seconds=0)
    thread.result()


async def _wait_for_stopping_crawls() -> None:
    """After `break`, asyncio closes a stream in a task of its own. Let that release its job."""
    await asyncio.sleep(0)  # The task is made,
    await asyncio.sleep(0)  # and then it begins.
    for thread in list(_stopping):
        if thread.loop is asyncio.get_running_loop():
            await thread.ended.wait()


class _CrawlThread(Generic[T]):
    """A crawl in a trio run on a new thread. Make it, and call its methods, from asyncio."""

    _value: T

    def __init__(
        self,
        crawl: Callable[[RunConfig], Awaitable[T]],
        config: RunConfig,
        on_end: Callable[[], None] = lambda: None,
    ) -> None:
        self.loop = asyncio.get_running_loop()
        self.ended = asyncio.Event()
        self._crawl = crawl
        self._config = attrs.evolve(
            config, asyncio_loop=self.loop, background_tasks=[self._pause_when_asked]
        )
        self._on_end = on_end
        self._error: BaseException | None = None
        self._pause_asked = _Flag()
        self._abort_asked = _Flag()
        context = contextvars.copy_context()
        threading.Thread(
            target=context.run, args=(self._run,), name="crawlkit", daemon=True
        ).start()

    def result(self) -> T:
        if self._error is not None:
            raise self._error
        return self._value

    async def stop(self, *, grace_seconds: float) -> None:
        """Pause the crawl, and cancel it if that takes too long. Either is safe to resume from.

        It returns only once the job is closed, however often it is cancelled meanwhile.
        """
        if self.ended.is_set():
            return
        _stopping.add(self)
        if grace_seconds:
            self._pause_asked.set()
        timer = self.loop.call_later(grace_seconds, self._abort_asked.set)
        cancelled = None
        while not self.ended.is_set():
            try:
                await self.ended.wait()
            except asyncio.CancelledError as error:
                cancelled = error
                self._abort_asked.set()
        timer.cancel()
        _stopping.discard(self)
        if cancelled is not None:
            raise cancelled

    def _run(self) -> None:
        try:
            trio.run(self._main)
        except BaseException as error:
            self._error = first_leaf(error)
        with suppress(RuntimeError):  # The program has closed its loop without waiting for us.
            self.loop.call_soon_threadsafe(self.ended.set)
            self.loop.call_soon_threadsafe(self._on_end)

    async def _main(self) -> None:
        async def abort_when_asked() -> None:
            await self._abort_asked.wait()
            nursery.cancel_scope.cancel()

        async with trio.open_nursery() as nursery:
            nursery.start_soon(abort_when_asked)
            self._value = await self._crawl(self._config)
            nursery.cancel_scope.cancel()

    async def _pause_when_asked(self, crawl: RunningCrawl) -> None:
        await self._pause_asked.wait()
        crawl.control.stop(PauseReason.ASKED)


class _Flag:
    """An event that asyncio sets and trio waits for. It may be set before trio has started."""

    def __init__(self) -> None:
        self._future: Future[None] = Future()

    def set(self) -> None:
        if not self._future.done():
            self._future.set_result(None)

    def is_set(self) -> bool:
        return self._future.done()

    async def wait(self) -> None:
        event, token = trio.Event(), trio.lowlevel.current_trio_token()

        def wake(future: Future[None]) -> None:
            with suppress(trio.RunFinishedError):
                token.run_sync_soon(event.set)

        self._future.add_done_callback(wake)
        await event.wait()


class _Handover:
    """Passes items from trio to asyncio one at a time, so that none is lost in between."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._offers: asyncio.Queue[tuple[Item, _Flag] | None] = asyncio.Queue()

    async def deliver(self, item: Item) -> None:
        """From trio: return once the program has taken the item."""
        taken = _Flag()
        self._loop.call_soon_threadsafe(self._offers.put_nowait, (item, taken))
        try:
            await taken.wait()
        except trio.Cancelled:
            # The program may leave its loop the moment that it has the item. The cursor must pass
            # that item all the same, and trio raises again at the next await.
            if not taken.is_set():
                raise

    async def take(self) -> Item | None:
        """From asyncio: the next item, or None once the crawl has ended."""
        offer = await self._offers.get()
        if offer is None:
            return None
        item, taken = offer
        taken.set()
        return item

    def close(self) -> None:
        self._offers.put_nowait(None)
