"""Brings a job's own outputs up to date with its log, with no crawl."""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial

from crawlkit.model.rows import JobState
from crawlkit.model.settings import Settings
from crawlkit.outputs.output import Output, output_context
from crawlkit.outputs.registry import is_stdout
from crawlkit.outputs.selection import RunOutputs
from crawlkit.spider.context import Context
from crawlkit.spider.log_source import LogSource
from crawlkit.store.interfaces import JobWriter
from crawlkit.store.reading import state_of

# Does the writing, and returns the outputs' targets and their notes for the summary.
CatchUp = Callable[[], Awaitable[tuple[list[str], list[str]]]]


@asynccontextmanager
async def own_outputs(
    store: JobWriter, job: JobState, settings: Settings, targets: Sequence[str]
) -> AsyncIterator[CatchUp]:
    """Open the last run's `targets` and the spider's outputs, and give a function to update them.

    An output that cannot be written is refused on entry, before the caller has changed the job.
    """
    source = LogSource(store, settings, job.invocation.name, job)
    # What went to standard output cannot be taken back.
    wanted = [target for target in (*targets, *settings.outputs) if not is_stdout(target)]
    outputs = RunOutputs(targets=wanted)

    async def catch_up() -> tuple[list[str], list[str]]:
        source.job = await state_of(store)
        source.end("finished" if source.job.finished else "paused")
        for output in await outputs.for_run(source, stack):
            context = output_context(source, output)
            write = partial(_write, output, context)
            if output.shared:
                await store.coordinator.run_as_leader(context.name, write)
            else:
                await write()
        return outputs.targets, source.notes

    async with AsyncExitStack() as stack:
        await outputs.open(source, stack, new_run=False)
        yield catch_up


async def _write(output: Output, context: Context) -> None:
    await context.load()
    await output.run(context)
