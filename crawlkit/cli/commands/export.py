"""`crawlkit export`: write items, or stored pages, from the job's log to any output."""

from collections.abc import Iterator
from functools import partial
from types import SimpleNamespace

from crawlkit.cli.open_job import OpenJob, with_job
from crawlkit.cli.options import EXIT_FAILURES, ExportOptions
from crawlkit.model.errors import CrawlkitError, UsageError
from crawlkit.model.events import ItemEmitted
from crawlkit.model.rows import JobState
from crawlkit.model.settings import Settings
from crawlkit.outputs.export import export, outputs_to_replace
from crawlkit.spider.log_source import has_failure
from crawlkit.spider.settings import settings_of, value_from_text
from crawlkit.store.reading import read_batches
from crawlkit.store.runs import RunSpan, span_of
from crawlkit.text.formatting import plural


def main(options: ExportOptions) -> int:
    if not options.outputs:
        raise UsageError("Say where the items go: -o items.csv, or -o - for standard output.")
    return with_job(options, partial(_export, options))


async def _export(options: ExportOptions, job: OpenJob) -> int:
    store, state = job.store, job.state
    settings = _settings(options, job)
    first = last = await span_of(store, state, options.run)
    if options.run is None and state.incremental:
        # Each run before the last plain one delivered everything, so its items would be doubled.
        first = await span_of(store, state, max(state.frontier_epoch, 1))
    runs = f"run {last.number}" if first == last else f"runs {first.number} to {last.number}"
    outputs = await outputs_to_replace(store, options.outputs, run=options.run)

    count = 0
    remarks: list[str] = []
    if any(output.holds_items for output in outputs):
        batches = read_batches(store, first.after, last.until, [ItemEmitted])
        count = sum([len(batch) async for batch in batches])
        delivered = await _count_delivered(job, first, last)
        if delivered and not count:
            raise CrawlkitError(
                f"The items of {runs} are no longer in the job: `compact --drop-items` or"
                " `replay --commit` took them. Nothing was written."
            )
        remarks = list(_remarks(options, state, last, count=count, delivered=delivered))

    code = 0
    for output in outputs:
        notes = await export(
            store, output, settings, state.invocation.name, after=first.after, until=last.until
        )
        if output.name != "-" and output.holds_items:  # A WARC file counts its pages in a note.
            job.note(f"Wrote {plural(count, 'item')} of {runs} to {output.target}.")
        job.note(*notes)
        if has_failure(notes):
            code = EXIT_FAILURES
    job.note(*remarks)
    return code


def _remarks(
    options: ExportOptions, state: JobState, last: RunSpan, *, count: int, delivered: int
) -> Iterator[str]:
    """Explain why the export may hold fewer items than the user expects."""
    if count < delivered and not state.last_retraction:
        yield f"`compact --drop-items` has taken {delivered - count:,} others from the job."
    verdict = last.run.verdict
    if last.number == state.run and not state.finished:
        yield f"Run {state.run} is not finished, so these are the items that it has published."
    elif verdict and not verdict.accepted:
        yield f"Run {last.number} is held, so the items that it withholds are left out."
    if options.run is not None or state.incremental:
        return
    if state.accepted_run not in (0, state.run):
        yield f"For the last accepted run, add --run {state.accepted_run}."
    elif not count and state.run > 1:
        yield f"For the run before, add --run {state.run - 1}."


def _settings(options: ExportOptions, job: OpenJob) -> Settings:
    """Build the outputs' settings from the job and from -s, so that no spider need be loaded."""
    values: dict[str, object] = {"csv_raw": job.state.invocation.csv_raw}
    for name, text in options.settings.items():
        values[name] = value_from_text(name, text)
    return settings_of(SimpleNamespace(**values))


async def _count_delivered(job: OpenJob, first: RunSpan, last: RunSpan) -> int:
    """Count the items that these runs delivered at the time, which the log may no longer hold."""
    total = 0
    for number in range(first.number, last.number + 1):
        span = await span_of(job.store, job.state, number)
        total += span.run.counts.get("items", 0)
    return total
