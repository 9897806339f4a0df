"""Reads a job's state, and finds the part of the log that each run wrote."""

import copy
from bisect import bisect_right

import attrs

from crawlkit.model import schema
from crawlkit.model.errors import CrawlkitError, UsageError
from crawlkit.model.rows import JobState, Run
from crawlkit.rules.tables import Tables
from crawlkit.store.interfaces import JobReader


@attrs.frozen
class RunSpan:
    """A run, whose events are those in `after < seq <= until`."""

    number: int
    run: Run
    until: int

    @property
    def after(self) -> int:
        return self.run.first_seq - 1


async def state_of(store: JobReader) -> JobState:
    """Copy the job's state, and make sure that the store can read every event up to it."""
    state = await store.read(lambda tables: copy.deepcopy(tables.state))
    if state.seq > store.head:  # A running crawl has committed since the store was opened.
        await store.refresh()
    return state


async def span_of(store: JobReader, state: JobState, number: int | None) -> RunSpan:
    """Find the run with this number, or the latest run if it is None."""
    if not state.run:
        raise CrawlkitError("This job has not run yet. Start it with crawlkit run.")
    wanted = state.run if number is None else number
    if not 1 <= wanted <= state.run:
        runs = "only run 1" if state.run == 1 else f"runs 1 to {state.run}"
        raise UsageError(f"There is no run {wanted}. This job has {runs}.")
    run, following = await store.read(
        lambda tables: (run_row(tables, wanted), run_row(tables, wanted + 1))
    )
    if run is None:
        raise CrawlkitError(f"Run {wanted} has been compacted away. Name a later one.")
    if wanted == state.run:
        run.counts = state.counts  # The row gets its counts only when the run ends.
    until = following.first_seq - 1 if following else state.seq
    return RunSpan(wanted, run, until)


def run_at(tables: Tables, seq: int) -> int:
    """Find the number of the run that wrote an event."""

    def first_seq(number: int) -> int:
        run = run_row(tables, number)
        return run.first_seq if run else 0

    return bisect_right(range(1, tables.state.run + 1), seq, key=first_seq)


def run_row(tables: Tables, number: int) -> Run | None:
    return tables.get(schema.RUNS, schema.number_key(number))
