"""Items as they commit, for `async for`."""

import contextvars
from collections.abc import AsyncIterator
from typing import Any

import attrs
import trio

from crawlkit.launch.config import RunConfig
from crawlkit.launch.launcher import launch
from crawlkit.model.events import ItemEmitted
from crawlkit.outputs.output import Output
from crawlkit.spider.context import Context

Item = dict[str, Any]


class _Stream(Output):
    def __init__(self, items: trio.MemorySendChannel[Item]) -> None:
        super().__init__("stream()")
        self._items = items

    async def run(self, context: Context) -> None:
        if not context.job.incremental:
            context.position = max(context.position, context.job.first_seq)
        try:
            async for event in context.events(ItemEmitted):
                await self._items.send(event.item)
        finally:
            with trio.CancelScope(shield=True):
                await context.save_finished_work()


async def stream_items(plan: RunConfig) -> AsyncIterator[Item]:
    """A generator may not yield inside a nursery, so the crawl runs as a task of trio's own."""
    send, receive = trio.open_memory_channel[Item](0)
    scope, stopped = trio.CancelScope(), trio.Event()
    errors: list[BaseException] = []

    async def crawl() -> None:
        try:
            with scope, send:
                report = await launch(attrs.evolve(plan, attached=[_Stream(send)]))
                errors.extend([report.error] if report.error else [])
        except (Exception, KeyboardInterrupt, SystemExit) as error:
            errors.append(error)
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
