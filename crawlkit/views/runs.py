"""Finds the part of the log that each run wrote."""

import attrs

from crawlkit.model.errors import CrawlkitError, UsageError
from crawlkit.model.rows import JobState, Run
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


async def span_of(store: JobReader, state: JobState, number: int | None) -> RunSpan:
    """Find the run with this number, or the latest run if it is None."""
    if not state.run:
        raise CrawlkitError("This job has not run yet. Start it with crawlkit run.")
    wanted = state.run if number is None else number
    if not 1 <= wanted <= state.run:
        runs = "only run 1" if state.run == 1 else f"runs 1 to {state.run}"
        raise UsageError(f"There is no run {wanted}. This job has {runs}.")
    run, following = await store.read(
        lambda tables: (tables.run_row(wanted), tables.run_row(wanted + 1))
    )
    if run is None:
        raise CrawlkitError(f"Run {wanted} has been compacted away. Name a later one.")
    if wanted == state.run:
        run.counts = state.counts  # The row gets its counts only when the run ends.
    until = following.first_seq - 1 if following else state.seq
    return RunSpan(wanted, run, until)
