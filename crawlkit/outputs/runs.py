"""What outputs look up in the job: its runs, its retractions and other outputs' cursors."""

from collections.abc import AsyncIterator
from typing import Any

from crawlkit.model.events import ItemEmitted, ItemRetracted
from crawlkit.model.values import unpack
from crawlkit.spider.context import Context
from crawlkit.store.interfaces import JobReader, output_name
from crawlkit.store.runs import RunSpan, run_span


async def last_accepted_run(store: JobReader) -> RunSpan | None:
    number = await store.read(lambda tables: tables.state.accepted_run)
    return await run_span(store, number) if number else None


async def last_full_delivery(context: Context) -> int:
    """Return where the last run that delivered every item began: a plain run, or the first.

    An output needs nothing from before it.
    """
    span = await run_span(context.source.store, max(context.job.frontier_epoch, 1))
    return span.run.first_seq


async def has_items(context: Context, after: int, until: int) -> bool:
    """Return whether any item was published in `after < seq <= until`."""
    return await anext(context.history(after, until, ItemEmitted), None) is not None


async def last_retraction(store: JobReader) -> int:
    """Return the event up to which the log has retractions. One can come in mid-run."""
    latest = await store.read(lambda tables: tables.state.last_retraction)
    # While a commit is being written, the tables are ahead of the log. A retraction that cannot be
    # read yet must not be taken as dealt with.
    return min(latest, store.head)


async def retractions_since(context: Context, revision: int) -> AsyncIterator[ItemRetracted]:
    """Yield the retractions that came after the one numbered `revision`."""
    latest = await last_retraction(context.source.store)
    async for batch in context.history(revision, latest, ItemRetracted):
        for event in batch:
            yield event


async def has_retractions(context: Context, *, revision: int, after: int, until: int) -> bool:
    """Return whether an item of `after < seq <= until` has been retracted since `revision`."""
    async for event in retractions_since(context, revision):
        if after < event.emitted <= until:
            return True
    return False


async def output_states(store: JobReader) -> dict[str, dict[str, Any]]:
    """Return the saved state of every output that the job has ever had, by the output's name."""
    states = {}
    for cursor_name, cursor in (await store.cursors()).items():
        name = output_name(cursor_name)
        if name is not None:
            _, states[name] = unpack(cursor)
    return states
