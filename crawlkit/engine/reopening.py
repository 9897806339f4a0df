"""Puts requests that have ended back into the frontier, a batch to a commit."""

from collections.abc import Callable
from functools import partial

from crawlkit.model.rows import Failure, JobState
from crawlkit.model.verdicts import Doubt
from crawlkit.rules import runs
from crawlkit.rules.audit import doubts
from crawlkit.rules.transaction import Transaction
from crawlkit.store.interfaces import JobWriter


async def reopen(store: JobWriter, wanted: Callable[[Failure | Doubt], bool]) -> None:
    """Requeue the wanted failures and doubtful pages, believed ones too, as `retry` does."""
    await _in_batches(store, partial(doubts.reopen_doubts, wanted=wanted))
    await _in_batches(store, partial(runs.reopen_failures, wanted=wanted))


async def carry_over(store: JobWriter, job: JobState) -> None:
    """Requeue what an incremental job's earlier runs left failed or doubtful.

    This comes before any start request, so that a link to one of them finds it pending.
    """
    if not job.incremental or job.seeded:
        return
    carried_failure = partial(runs.is_carried, run=job.run)
    await _in_batches(store, partial(runs.reopen_failures, wanted=carried_failure))
    carried_doubt = partial(doubts.is_carried, run=job.run)
    await _in_batches(store, partial(doubts.reopen_doubts, wanted=carried_doubt))


async def _in_batches(store: JobWriter, rule: Callable[[Transaction, bytes], bytes]) -> None:
    """Commit a rule that takes a key to start from, until it returns no key to go on from."""

    def step(start: bytes, txn: Transaction) -> bytes:
        return rule(txn, start)

    start = b""
    while start := await store.commit(partial(step, start)):
        pass
