"""Writing a fixed stretch of the log to any output."""

import trio

from crawlkit.model.settings import Settings
from crawlkit.outputs.output import Output
from crawlkit.spider.context import Context, LogSource
from crawlkit.store.interfaces import JobReader


async def export(
    store: JobReader,
    output: Output,
    settings: Settings,
    spider_name: str,
    *,
    after: int,
    until: int,
) -> list[str]:
    """Write the standing items in `after < seq <= until`, and return the output's notes.

    A file is replaced in one step, and exists afterwards even if there are no items.
    """
    job = await store.read(lambda tables: tables.state)
    until = min(until, store.head)
    feed = LogSource(store, settings, spider_name, job, until=until, ending="finished")
    context = Context(feed, f"output:{output.name}")
    context.position = after
    try:
        await output.export(context, until)
    finally:
        with trio.CancelScope(shield=True):
            await output.close()
    return feed.notes
