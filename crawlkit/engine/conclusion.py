"""Concludes a run that has nothing left to fetch: audit, verdict, publication and removals.

Each step is a series of small commits that can be repeated. So a kill at any point loses nothing,
and in a cluster any number of workers may do this at once.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from crawlkit.engine.auditing import (
    audit_run,
    carry_unlinked,
    commit_batches,
    reopen_results,
    requests_at,
    result_batches,
)
from crawlkit.model.events import ItemData, ItemEmitted, RunAccepted
from crawlkit.model.page_results import PageResult
from crawlkit.model.queued import QueuedRequest
from crawlkit.model.settings import Settings
from crawlkit.model.verdicts import Baseline
from crawlkit.rules import reopening, runs
from crawlkit.rules.audit import doubts, removals
from crawlkit.rules.audit.baselines import next_baseline
from crawlkit.rules.audit.removals import AbsentItem
from crawlkit.rules.audit.totals import RunTotals
from crawlkit.rules.audit.verdict import problems_of_values, verdict_of
from crawlkit.rules.fetching.sparing import note_lying_hosts
from crawlkit.rules.items.staging import publish_missed_entries, publish_page
from crawlkit.rules.transaction import Transaction
from crawlkit.store.interfaces import JobWriter
from crawlkit.store.reading import events_at, in_batches, state_of, wait_for_event


async def conclude(store: JobWriter, settings: Settings, run: int) -> None:
    """Take a drained run as far as it can go.

    Afterwards either `state.concluded` is set, or the run has requests again.
    """
    state = await state_of(store)
    if not runs.awaits_conclusion(state, run):
        return
    if state.incremental and state.verdict is None:
        await carry_unlinked(store, state, settings)
        if (await state_of(store)).pending:
            return
    totals = await audit_run(store, state, settings)
    lying_hosts = await store.commit(partial(note_lying_hosts, rechecks=totals.rechecks))
    # A run that has a verdict is only being corrected, by `retry` or `replay --commit`.
    if state.verdict is None and totals.rechecks.plan(lying_hosts):
        try_again = partial(reopening.reopen_result, delay=settings.retry_delay)
        await reopen_results(store, run, totals.rechecks.takes, try_again)
        if (await state_of(store)).pending:
            return
    judge = partial(runs.judge, audited=state, verdict=verdict_of(totals), lying_hosts=lying_hosts)
    if await store.commit(judge):
        await _accept(store, settings, run, totals)


async def _accept(store: JobWriter, settings: Settings, run: int, totals: RunTotals) -> None:
    learnt = next_baseline(totals)

    def confirm(txn: Transaction, start: bytes) -> tuple[None, bytes]:
        return doubts.confirm(txn, start, learnt) if txn.state.run == run else (None, b"")

    # Pages are believed first, since that releases their blank items and exposes removals.
    await commit_batches(store, confirm)
    if totals.state.incremental and totals.state.baseline_run < run - 1:
        await _publish(store, run, partial(_is_earlier_listing, run=run), publish_missed_entries)
    if totals.has_waiting_items:
        publish = partial(publish_page, settings=settings)
        await _publish(store, run, lambda result: result.record.run == run, publish)
    if removals.can_remove(await state_of(store)):
        await _remove_items(store, settings, run)
    await store.commit(
        partial(_complete, run=run, learnt=learnt if totals.has_all_results else None)
    )


def _is_earlier_listing(result: PageResult, run: int) -> bool:
    return result.record.run < run and result.record.items > 1


async def publish_at_pause(store: JobWriter, settings: Settings, run: int) -> None:
    """Publish what a later run has so far, less doubtful pages, unless its values would hold it."""
    state = await state_of(store)
    if (
        state.run != run
        or state.is_held
        or not (state.baseline_run and state.counts.get("withheld"))
    ):
        return
    totals = await audit_run(store, state, settings)
    if state.verdict or not problems_of_values(totals):
        is_normal = partial(_is_normal, totals=totals)
        await _publish(store, run, is_normal, partial(publish_page, settings=settings))


def _is_normal(result: PageResult, totals: RunTotals) -> bool:
    is_suspected = result.doubt_kind or totals.collapses.may_become_placeholder(result)
    return result.record.run == totals.state.run and not is_suspected


async def _publish(
    store: JobWriter,
    run: int,
    wanted: Callable[[PageResult], bool],
    rule: Callable[[Transaction, PageResult, Mapping[int, ItemData]], None],
) -> None:
    """Give the wanted pages' staged items to a rule. No page is split between two commits."""

    def publish(pages: Sequence[PageResult], items: dict[int, ItemData], txn: Transaction) -> None:
        for page in pages:
            # Another worker may have published the page, or have fetched it again.
            current = txn.result_with_id(page.record.request)
            if txn.state.run == run and current and current == page:
                rule(txn, current, items)

    async for batch in result_batches(store, None):
        pages = [page for page in batch if page.is_waiting and wanted(page)]
        pages.sort(key=lambda page: max(page.waiting_events))
        seqs = sorted({seq for page in pages for seq in page.waiting_events})
        await wait_for_event(store, max(seqs, default=0))
        items: dict[int, ItemData] = {}
        async for events in events_at(store, seqs, ItemData):
            # Items can be large, so a page is published as soon as all of its own have been read.
            items.update((event.seq, event) for event in events)
            whole = [page for page in pages if max(page.waiting_events) <= events[-1].seq]
            await store.commit(partial(publish, whole, items))
            pages = pages[len(whole) :]
            needed = {seq for page in pages for seq in page.waiting_events}
            items = {seq: item for seq, item in items.items() if seq in needed}
        if pages:  # Compaction has dropped the last items that they replace.
            await store.commit(partial(publish, pages, items))


async def _remove_items(store: JobWriter, settings: Settings, run: int) -> None:
    """Log the items that the run shows to be gone, and queue the requests that may show it."""

    def remove(
        found: Sequence[tuple[AbsentItem, ItemEmitted, QueuedRequest | None]], txn: Transaction
    ) -> None:
        if txn.state.run == run and not txn.state.concluded:
            for one, item, request in found:
                removals.remove_or_check(txn, one, item, request, settings)

    find_absent = partial(removals.find_absent, cache=removals.RouteCache())
    async for absent in in_batches(store.read, find_absent):
        requests = await requests_at(store, [one.request for one in absent if one.request])
        by_event = {one.emitted: one for one in absent}
        async for items in events_at(store, sorted(by_event), ItemEmitted):
            pairs = [(by_event[item.seq], item) for item in items]
            found = [(one, item, requests.get(one.request)) for one, item in pairs]
            await store.commit(partial(remove, found))


def _complete(txn: Transaction, run: int, learnt: Baseline | None) -> None:
    state = txn.state
    if runs.awaits_conclusion(state, run):
        changes = state.changes
        txn.emit(RunAccepted, run, changes.added, changes.changed, changes.removed, learnt)
