"""Streams a run's results through the audit, and puts the pages that it chooses back in the queue.

A result names its request by an event, so a request is read from the log only if it is needed.
"""

from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from functools import partial

from crawlkit.model import schema
from crawlkit.model.events import Event, RequestEvent
from crawlkit.model.page_results import PageResult
from crawlkit.model.queued import QueuedRequest
from crawlkit.model.rows import JobState
from crawlkit.model.settings import Settings
from crawlkit.rules import reopening
from crawlkit.rules.audit import doubts, removals
from crawlkit.rules.audit.collapse import Collapses
from crawlkit.rules.audit.totals import RunTotals
from crawlkit.rules.transaction import Transaction
from crawlkit.store.interfaces import JobReader, JobWriter
from crawlkit.store.reading import events_at, in_batches, rows_of, table_batches, wait_for_event


async def audit_run(store: JobWriter, state: JobState, settings: Settings) -> RunTotals:
    """Read the run's results twice, and log the doubts that only the whole run can show."""
    await wait_for_event(store, state.seq)
    baseline = await store.read(lambda tables: tables.baseline())
    soft_404s = {each async for walk in rows_of(store, schema.WALKS) for each in walk.soft_404s}
    collapses = Collapses(baseline, settings.max_drop, soft_404s)
    async for batch in result_batches(store, state.run):
        for result in batch:
            collapses.count(result)

    totals = RunTotals(state, baseline, collapses, settings)
    async for batch in result_batches(store, state.run):
        doubted = [result for result in batch if totals.add(result)]
        if doubted:
            requests = await requests_at(store, [result.record.request for result in doubted])
            await store.commit(partial(doubts.note_late, doubted=doubted, requests=requests))
    if state.spared_links_run == state.run:
        count = partial(removals.found_behind_spared, cache=removals.RouteCache())
        async for found in in_batches(store.read, count):
            totals.found += found
    async for events in events_at(store, totals.wanted_events(), Event):
        for event in events:
            totals.note_event(event)
    return totals


async def result_batches(store: JobReader, run: int | None) -> AsyncIterator[list[PageResult]]:
    """Yield the results of one run or, with None, all that the job has, less pending ones."""
    async for rows in table_batches(store, schema.RESULTS.name):
        results = [schema.RESULTS.decode(row) for _, row in rows]
        yield [one for one in results if run in (one.record.run, None) and not one.is_pending]


async def requests_at(store: JobReader, ids: Sequence[int]) -> dict[int, QueuedRequest]:
    """Return the requests with these ids, less any that compaction has dropped."""
    batches = events_at(store, sorted(set(ids)), RequestEvent)
    return {event.seq: event.queued async for batch in batches for event in batch}


async def reopen_results(
    store: JobWriter,
    run: int | None,
    wanted: Callable[[PageResult], bool],
    rule: Callable[[Transaction, QueuedRequest, PageResult], None],
) -> None:
    """Give the wanted results, each with its request, to a rule that may requeue them."""

    def reopen(
        chosen: Sequence[PageResult], requests: Mapping[int, QueuedRequest], txn: Transaction
    ) -> None:
        for result in chosen:
            if queued := requests.get(result.record.request):
                rule(txn, queued, result)

    async for batch in result_batches(store, run):
        if chosen := list(filter(wanted, batch)):
            requests = await requests_at(store, [result.record.request for result in chosen])
            await store.commit(partial(reopen, chosen, requests))


async def reopen(store: JobWriter, wanted: reopening.Wanted, *, unlinked: bool = False) -> None:
    """Requeue the wanted failures and doubtful pages, believed ones too."""
    for rule in (reopening.reopen_doubts, reopening.reopen_failures):
        await commit_batches(store, partial(rule, wanted=wanted, unlinked=unlinked))


async def carry_failures(store: JobWriter, job: JobState) -> None:
    """Requeue those of an incremental job's earlier requests that cannot wait for a link.

    This comes before any start request, so that a repeat of one of them finds it pending.
    """
    if job.incremental and not job.seeded:
        is_carried = partial(reopening.is_carried_first, run=job.run)
        await commit_batches(store, partial(reopening.reopen_failures, wanted=is_carried))
        was_empty = partial(reopening.was_empty_before_audit, run=job.run)
        await reopen_results(store, None, was_empty, reopening.reopen_result)


async def carry_unlinked(store: JobWriter, job: JobState, settings: Settings) -> None:
    """Requeue what earlier runs left failed, doubtful or unpublished, and no link has led to.

    This comes last, since an old request may hold old values in its `cb_kwargs` or its version.
    """
    await reopen(store, partial(reopening.is_carried, run=job.run), unlinked=True)
    is_unpublished = partial(reopening.is_unpublished, run=job.run)
    carry = partial(reopening.carry_unless_met, settings=settings)
    await reopen_results(store, None, is_unpublished, carry)


async def commit_batches(
    store: JobWriter, step: Callable[[Transaction, bytes], tuple[None, bytes]]
) -> None:
    """Commit a rule that goes through a table, once for each batch of rows."""
    async for _ in in_batches(store.commit, step):
        pass
