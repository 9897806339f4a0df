"""Items as they commit, for `async for`."""

import contextvars
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

import attrs
import trio

from crawlkit.launch.config import RunConfig
from crawlkit.launch.launcher import launch
from crawlkit.model.events import ItemEmitted
from crawlkit.outputs.output import Output
from crawlkit.spider.context import Context

Item = dict[str, Any]
# Returns once the program has taken the item.
Deliver = Callable[[Item], Awaitable[None]]


class _Stream(Output):
    """An output that hands each item to the program. Its cursor passes only what was taken."""

    def __init__(self, deliver: Deliver) -> None:
        super().__init__("stream()")
        self._deliver = deliver

    async def run(self, context: Context) -> None:
        context.takes_items_as_they_come = True
        if not context.job.incremental:
            context.position = max(context.position, context.job.first_seq)
        try:
            async for event in context.events(ItemEmitted):
                await self._deliver(event.item)
        finally:
            with trio.CancelScope(shield=True):
                await context.save_finished_work()


async def crawl_delivering(deliver: Deliver, config: RunConfig) -> None:
    """Crawl, and deliver each item. Raises the error that paused the run, if one did."""
    summary = await launch(attrs.evolve(config, attached=[_Stream(deliver)]))
    if summary.error:
        raise summary.error


async def stream_items(config: RunConfig) -> AsyncIterator[Item]:
    """Give a crawl's items to a trio program.

    A generator may not yield inside a nursery, so the crawl runs as a system task of trio's.
    """
    send, receive = trio.open_memory_channel[Item](0)
    scope, stopped = trio.CancelScope(), trio.Event()
    errors: list[BaseException] = []

    async def crawl() -> None:
        try:
            with scope, send:
                await crawl_delivering(send.send, config)
        except (Exception, KeyboardInterrupt, SystemExit) as error:
            errors.append(error)  # Left to escape, it would crash the whole trio run.
        finally:
            stopped.set()

    trio.lowlevel.spawn_system_task(crawl, context=contextvars.copy_context())
    try:
        async for item in receive:
            yield item
    finally:
        scope.cancel()
        with trio.CancelScope(shield=True):
            await stopped.wait()
    if errors:
        raise errors[0]
