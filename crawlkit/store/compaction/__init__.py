"""Compaction, for any store: a new log of the events that stay, then a snapshot of the tables.

`rules/retention.py` says what may be forgotten. `selection` applies that to one job's log, and
`copying` writes what stays. Events keep their sequence numbers, so cursors and the numbers that
rows hold stay good.
"""

import attrs

from crawlkit.model.errors import CrawlkitError
from crawlkit.rules.retention import Policy, Retention
from crawlkit.store.compaction.copying import Compactor, JobSize, SizeEstimate
from crawlkit.store.compaction.limits import retention_for
from crawlkit.store.compaction.selection import Selection
from crawlkit.store.interfaces import JobReader
from crawlkit.store.reading import Progress
from crawlkit.store.rebuilding import maintenance_of, verify
from crawlkit.store.scratch import Scratch, open_scratch

__all__ = ["Compaction", "JobSize", "compact"]


@attrs.frozen
class Compaction:
    """What a compaction did, or would do."""

    before: JobSize
    after: JobSize
    rules: Retention


async def compact(
    store: JobReader, policy: Policy, progress: Progress, *, dry_run: bool
) -> Compaction:
    """Write the job anew without what the policy forgets. A dry run only estimates the result."""
    if not dry_run and (await verify(store, progress)).faults:
        raise CrawlkitError(
            "The job's tables differ from its log, and compacting would make that final."
            " Nothing was changed. Fix them first with: crawlkit replay --rebuild"
        )
    size, pages = await store.size(), await store.count_pages()
    with open_scratch(store.local_folder) as scratch:
        retention = await retention_for(store, policy, scratch)
        selection = Selection(store, retention, scratch)
        await selection.choose(progress("Choosing"))
        compactor = Compactor(store, retention, selection, progress)
        if dry_run:
            estimate = SizeEstimate(store, scratch)
            before, after = await compactor.write(estimate)
            after.bytes = estimate.size
        else:
            await _require_room(store, compactor, scratch, size)
            async with maintenance_of(store).stage(with_log=True) as staged:
                before, after = await compactor.write(staged)
                await staged.publish()
            after.bytes = await store.size()
    return Compaction(attrs.evolve(before, bytes=size, pages=pages), after, retention)


async def _require_room(
    store: JobReader, compactor: Compactor, scratch: Scratch, size: int
) -> None:
    """Refuse to begin a copy that would fill the disk."""
    free = await maintenance_of(store).free_space()
    if free is None or free > 2 * size:
        return
    estimate = SizeEstimate(store, scratch)
    await compactor.write(estimate)
    needed = estimate.size + estimate.size // 10
    if free < needed:
        raise CrawlkitError(
            f"Compacting writes a new copy of the job, which needs about {needed / 2**20:,.1f} MiB,"
            f" and {free / 2**20:,.1f} MiB is free. Nothing was changed."
            " Free some space, or keep less: see --older-than and --drop-pages."
        )
