"""A job's state, and the stretch of the log that each run wrote."""

import copy
from bisect import bisect_right

import attrs

from crawlkit.model import schema
from crawlkit.model.errors import CrawlkitError, UsageError
from crawlkit.model.rows import JobState, Run
from crawlkit.rules.tables import Tables
from crawlkit.store.interfaces import JobReader


@attrs.frozen
class Span:
    """A run's events are those in `after < seq <= until`."""

    number: int
    run: Run
    until: int

    @property
    def after(self) -> int:
        return self.run.first_seq - 1


async def state_of(store: JobReader) -> JobState:
    state = await store.read(lambda tables: copy.deepcopy(tables.state))
    if state.seq > store.head:
        await store.refresh()
    return state


async def span_of(store: JobReader, state: JobState, number: int | None) -> Span:
    """None means the latest run."""
    if not state.run:
        raise CrawlkitError("This job has not run yet. Start it with crawlkit run.")
    wanted = state.run if number is None else number
    if not 1 <= wanted <= state.run:
        runs = "only run 1" if state.run == 1 else f"runs 1 to {state.run}"
        raise UsageError(f"There is no run {wanted}. This job has {runs}.")
    run, following = await store.read(lambda tables: [_run(tables, wanted + n) for n in (0, 1)])
    if run is None:
        raise CrawlkitError(f"Run {wanted} has been compacted away. Name a later one.")
    if wanted == state.run:
        run.counts = state.counts
    return Span(wanted, run, following.first_seq - 1 if following else state.seq)


def run_at(tables: Tables, seq: int) -> int:
    """The number of the run that wrote an event."""

    def first_seq(number: int) -> int:
        run = _run(tables, number)
        return run.first_seq if run else 0

    return bisect_right(range(1, tables.state.run + 1), seq, key=first_seq)


def _run(tables: Tables, number: int) -> Run | None:
    return tables.get(schema.RUNS, schema.number_key(number))
