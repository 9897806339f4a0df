"""`crawlkit export`: write items from the job's log to any output."""

from functools import partial
from types import SimpleNamespace

import attrs

from crawlkit.cli.finding import JobOptions, as_dict
from crawlkit.cli.open_job import OpenJob, with_job
from crawlkit.model.errors import CrawlkitError, UsageError
from crawlkit.model.events import ItemEmitted
from crawlkit.model.settings import Settings
from crawlkit.outputs.export import export, output_to_replace
from crawlkit.spider.context import has_failure
from crawlkit.spider.settings import settings_of, value_from_text
from crawlkit.store.reading import read_batches
from crawlkit.text.formatting import plural
from crawlkit.views.runs import Span, span_of


@attrs.frozen(kw_only=True)
class Options(JobOptions):
    outputs: list[str]
    settings: dict[str, str] = attrs.field(converter=as_dict)
    run: int | None


def main(options: Options) -> int:
    if not options.outputs:
        raise UsageError("Say where the items go: -o items.csv, or -o - for standard output.")
    return with_job(options, partial(_export, options))


async def _export(options: Options, job: OpenJob) -> int:
    store, state = job.store, job.state
    settings = _settings(options, job)
    first = last = await span_of(store, state, options.run)
    if options.run is None and state.incremental:
        # Each run before the last plain one delivered everything, so its items would be doubled.
        first = await span_of(store, state, max(state.frontier_epoch, 1))
    outputs = [await output_to_replace(store, target) for target in options.outputs]
    count = 0
    async for batch in read_batches(store, first.after, last.until, [ItemEmitted]):
        count += len(batch)
    runs = f"run {last.number}" if first == last else f"runs {first.number} to {last.number}"
    delivered = await _count_delivered(job, first, last)
    if delivered and not count:
        raise CrawlkitError(
            f"The items of {runs} are no longer in the job: `compact --drop-items` or"
            " `replay --commit` took them. Nothing was written."
        )
    failed = False
    for output in {output.name: output for output in outputs}.values():
        notes = await export(
            store, output, settings, state.invocation.name, after=first.after, until=last.until
        )
        if output.name != "-":
            job.note(f"Wrote {plural(count, 'item')} of {runs} to {output.target}.")
        for note in notes:
            job.note(note)
        failed |= has_failure(notes)
    if count < delivered and not state.last_retraction:
        job.note(f"`compact --drop-items` has taken {delivered - count:,} others from the job.")
    if last.number == state.run and not state.finished:
        job.note(f"Run {state.run} is not finished, so these are its items so far.")
    if not count and options.run is None and first.number > 1:
        job.note(f"For the run before, add --run {first.number - 1}.")
    return 3 if failed else 0


def _settings(options: Options, job: OpenJob) -> Settings:
    """Build the outputs' settings from the job and from -s, so that no spider need be loaded."""
    values: dict[str, object] = {"csv_raw": job.state.invocation.csv_raw}
    for name, text in options.settings.items():
        values[name] = value_from_text(name, text)
    return settings_of(SimpleNamespace(**values))


async def _count_delivered(job: OpenJob, first: Span, last: Span) -> int:
    """Count the items that these runs delivered at the time, which the log may no longer hold."""
    total = 0
    for number in range(first.number, last.number + 1):
        span = await span_of(job.store, job.state, number)
        total += span.run.counts.get("items", 0)
    return total
