"""Finds the part of the log that each run wrote."""

import attrs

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
    accepted: bool

    @property
    def after(self) -> int:
        return self.run.first_seq - 1


async def run_span(store: JobReader, number: int) -> RunSpan:
    """Find a run that has begun, as the job has it now."""

    def read(tables: Tables) -> RunSpan:
        state, run, following = tables.state, tables.run_row(number), tables.run_row(number + 1)
        if run is None:
            raise CrawlkitError(f"Run {number} has been compacted away. Name a later one.")
        until = following.first_seq - 1 if following else state.seq
        return RunSpan(number, run, until, bool(run.accepted_at) or number == state.accepted_run)

    return await store.read(read)


async def span_of(store: JobReader, state: JobState, number: int | None) -> RunSpan:
    """Find the run that a command names, or the latest, as of `state`."""
    if not state.run:
        raise CrawlkitError("This job has not run yet. Start it with crawlkit run.")
    wanted = state.run if number is None else number
    if not 1 <= wanted <= state.run:
        runs = "only run 1" if state.run == 1 else f"runs 1 to {state.run}"
        raise UsageError(f"There is no run {wanted}. This job has {runs}.")
    span = await run_span(store, wanted)
    if wanted < state.run:
        return span
    span.run.counts = state.counts  # The row gets its counts only when the run ends.
    return attrs.evolve(span, until=min(span.until, state.seq))
