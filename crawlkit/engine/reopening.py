"""Puts requests that have ended back into the frontier, a batch to a commit."""

from collections.abc import Callable
from functools import partial

from crawlkit.model.rows import Failure, JobState
from crawlkit.rules.runs import is_carried, reopen_failures
from crawlkit.store.interfaces import JobWriter


async def reopen(store: JobWriter, wanted: Callable[[Failure], bool]) -> None:
    """Requeue the failed requests that are wanted."""
    start = b""
    while start := await store.commit(partial(reopen_failures, start=start, wanted=wanted)):
        pass


async def carry_over(store: JobWriter, job: JobState) -> None:
    """Requeue what an incremental job's earlier runs left undone.

    This comes before any start request, so that a link to one of them finds it pending.
    """
    if job.incremental and not job.seeded:
        await reopen(store, partial(is_carried, run=job.run))
