"""Brings the job's own outputs up to date with its log, with no crawl."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial

from crawlkit.engine.actors.consumers import output_context
from crawlkit.launch.invocation import folder_of, resolve_from_job
from crawlkit.launch.launcher import open_outputs
from crawlkit.model.rows import JobState
from crawlkit.model.settings import Settings
from crawlkit.outputs.output import Output
from crawlkit.outputs.registry import output_for
from crawlkit.spider.context import Context, LogSource
from crawlkit.store.interfaces import JobWriter
from crawlkit.views.runs import state_of

CatchUp = Callable[[], Awaitable[tuple[list[str], list[str]]]]


@asynccontextmanager
async def own_outputs(
    store: JobWriter, job: JobState, settings: Settings
) -> AsyncIterator[CatchUp]:
    """One that cannot be written is refused on entry, before the job has been changed.

    The function that it gives does the writing, and returns the targets and their notes.
    """
    feed = LogSource(store, settings, job.invocation.name, job)
    targets = [resolve_from_job(target, folder_of(store)) for target in job.invocation.outputs]
    named = (output_for(target, overwrite=False) for target in (*targets, *settings.outputs))
    # What went to standard output cannot be taken back.
    outputs = list({output.name: output for output in named if output.name != "-"}.values())

    async def catch_up() -> tuple[list[str], list[str]]:
        feed.job = await state_of(store)
        feed.end("finished" if feed.job.finished else "paused")
        for output in outputs:
            context = output_context(feed, output)
            write = partial(_write, output, context)
            await (
                store.coordinator.run_as_leader(context.name, write) if output.shared else write()
            )
        return [output.target for output in outputs], feed.notes

    async with AsyncExitStack() as stack:
        await open_outputs(outputs, feed, stack)
        yield catch_up


async def _write(output: Output, context: Context) -> None:
    await context.load()
    await output.run(context)
