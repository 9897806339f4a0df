"""Concludes a run that has nothing left to fetch: second tries, the verdict, and publication.

Each step is a series of small commits that can be repeated. So a kill at any point loses nothing,
and in a cluster any number of workers may do this at once.
"""

from collections.abc import Callable
from functools import partial

import trio

from crawlkit.model.events import ItemEmitted, RunAccepted, RunJudged
from crawlkit.model.rows import JobState
from crawlkit.model.settings import Settings
from crawlkit.rules import provisional, second_tries
from crawlkit.rules.audit import doubts, removals, verdicts
from crawlkit.rules.runs import is_drained
from crawlkit.rules.transaction import Transaction
from crawlkit.store.interfaces import JobWriter
from crawlkit.store.reading import events_at

# Handles a batch of rows from a key. Returns the key to go on from, or b"" after the last.
BatchRule = Callable[[Transaction, bytes], bytes]


async def conclude(store: JobWriter, settings: Settings, run: int) -> None:
    """Take a drained run as far as it can go.

    Afterwards either `state.concluded` is set, or the run has requests again.
    """
    accepted = await store.commit(partial(_judge, run=run, settings=settings))
    if not accepted:
        return
    # Pages are believed first, since that releases their blank items and exposes removals.
    steps: list[BatchRule] = [doubts.confirm, partial(provisional.release, settings=settings)]
    for step in steps:
        if not await _repeat(store, run, step):
            return
    if await _remove_items(store, run):
        await store.commit(partial(_complete, run=run))


def _is_due(state: JobState, run: int) -> bool:
    """Whether the run is waiting to be concluded. Another worker may have changed that."""
    # `replay --commit` can leave requests in a finished run, for the next run to carry.
    return state.run == run and not state.concluded and (state.finished or is_drained(state))


def _judge(txn: Transaction, run: int, settings: Settings) -> bool:
    """Queue second tries if any are due, or else give the verdict. Returns True if accepted."""
    state = txn.state
    if _is_due(state, run) and state.verdict is None:
        second_tries.queue(txn, settings)
    if not _is_due(state, run):
        return False
    verdict = verdicts.judge(txn, settings)
    if verdict != state.verdict or not verdict.accepted:
        txn.emit(RunJudged, verdict)
    return verdict.accepted


async def _repeat(store: JobWriter, run: int, step: BatchRule) -> bool:
    """Commit a step until it has been through its table. Returns False if the run is not due."""

    def take_step(start: bytes, txn: Transaction) -> bytes | None:
        return step(txn, start) if _is_due(txn.state, run) else None

    start: bytes | None = await store.commit(partial(take_step, b""))
    while start:
        start = await store.commit(partial(take_step, start))
    return start is not None


async def _remove_items(store: JobWriter, run: int) -> bool:
    """Log the items that the run shows to be gone. Returns False if it is no longer due."""

    def find(start: bytes, txn: Transaction) -> tuple[list[int], bytes]:
        return removals.find_removed(txn, start) if removals.can_remove(txn.state) else ([], b"")

    def remove(versions: list[ItemEmitted], txn: Transaction) -> bool:
        if not _is_due(txn.state, run):
            return False
        removals.remove(txn, versions)
        return True

    start = b""
    while True:
        seqs, start = await store.read(partial(find, start))
        async for versions in events_at(store, sorted(seqs), ItemEmitted):
            if not await store.commit(partial(remove, versions)):
                return False
        if not start:
            return True
        await trio.lowlevel.checkpoint()


def _complete(txn: Transaction, run: int) -> None:
    if _is_due(txn.state, run):
        changes = txn.state.changes
        txn.emit(RunAccepted, run, changes.added, changes.changed, changes.removed)
