"""Gathers the facts about one job that limit what compaction may forget."""

import copy

from crawlkit.model import schema
from crawlkit.model.errors import CrawlkitError
from crawlkit.model.rows import JobState
from crawlkit.model.schema import number_key
from crawlkit.model.values import unpack
from crawlkit.rules.retention import Policy, Recency, Retention, recency, was_fetched
from crawlkit.rules.transaction import Transaction
from crawlkit.store.interfaces import JobReader, output_name
from crawlkit.store.reading import row_batches, rows_of
from crawlkit.store.scratch import Scratch

_RANKS = "ranks"  # A scratch table whose keys sort the URLs, most recently fetched first.
_LARGEST = 2**64 - 1


async def retention_for(store: JobReader, policy: Policy, scratch: Scratch) -> Retention:
    """Return the policy as it applies to this job now."""
    state, run_starts, reopenable = await store.read(_read_runs)
    if not state.run:
        raise CrawlkitError("This job has not run yet, so there is nothing to compact.")

    output_positions: list[int] = []
    actor_positions: list[int] = []
    for name, cursor in (await store.cursors()).items():
        positions = actor_positions if output_name(name) is None else output_positions
        positions.append(unpack(cursor)[0])

    # A run finishes only when its consumers have caught up, so one that is further behind is not
    # the last run's. While a run is unfinished, any consumer may be its own.
    last_run_began = state.first_seq if state.finished else 0

    def slowest(positions: list[int], *, since: int) -> int:
        return min((position for position in positions if position >= since), default=state.seq)

    last_kept = None
    if policy.keep_last:
        last_kept = await _nth_most_recent(store, policy.keep_last, scratch)
    return Retention(
        policy=policy,
        state=state,
        now=store.now(),
        run_starts=run_starts,
        last_kept=last_kept,
        reopenable=reopenable,
        actors_read=slowest(actor_positions, since=last_run_began),
        outputs_read=slowest(output_positions, since=last_run_began),
        old_outputs_read=slowest(output_positions, since=0),
    )


def _read_runs(txn: Transaction) -> tuple[JobState, list[int], bool]:
    """Return the state, each run's first event, and whether the last run can be continued."""
    state = txn.state
    run_starts = [run.first_seq for _, run in txn.each(schema.RUNS)]
    can_retry = bool(txn.scan(schema.FAILED) or txn.scan(schema.DOUBTS))
    reopenable = not state.finished or state.pending > 0 or state.is_held or can_retry
    return copy.deepcopy(state), run_starts, reopenable


async def _nth_most_recent(store: JobReader, count: int, scratch: Scratch) -> Recency:
    """Return the recency of the last of the `count` most recent URLs, sorting them on disk."""
    async for entry in rows_of(store, schema.SEEN):
        if was_fetched(entry):
            fetched_at, seq = recency(entry)
            scratch.put(_RANKS, number_key(_LARGEST - fetched_at) + number_key(_LARGEST - seq))
    for ranks in row_batches(scratch, _RANKS):
        if count <= len(ranks):
            key, _ = ranks[count - 1]
            return _LARGEST - int.from_bytes(key[:8]), _LARGEST - int.from_bytes(key[8:])
        count -= len(ranks)
    return 0, 0  # There are fewer URLs than that, so all are kept.
