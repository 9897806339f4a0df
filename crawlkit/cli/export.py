"""`crawlkit export`."""

from argparse import Namespace
from types import SimpleNamespace

from crawlkit.cli.viewing import View, view
from crawlkit.model.errors import CrawlkitError, UsageError
from crawlkit.model.events import ItemEmitted
from crawlkit.outputs.export import export
from crawlkit.outputs.owned import output_to_replace
from crawlkit.spider.context import has_failure
from crawlkit.spider.settings import settings_of, value_from_text
from crawlkit.store.reading import read_batches
from crawlkit.text.formatting import plural
from crawlkit.views.runs import Span, span_of


def main(options: Namespace) -> int:
    if not options.outputs:
        raise UsageError("Say where the items go: -o items.csv, or -o - for standard output.")
    return view(options, _export)


async def _export(view: View) -> int:
    store, job, options = view.store, view.job, view.options
    given = {name: value_from_text(name, text) for name, text in options.settings}
    settings = settings_of(SimpleNamespace(**{"csv_raw": job.invocation.csv_raw, **given}))
    first = last = await span_of(store, job, options.run)
    if options.run is None and job.incremental:
        # Each run before the last plain one delivered everything, so its items would be doubled.
        first = await span_of(store, job, max(job.frontier_epoch, 1))
    outputs = [await output_to_replace(store, target) for target in options.outputs]
    count = 0
    async for batch in read_batches(store, first.after, last.until, [ItemEmitted]):
        count += len(batch)
    runs = f"run {last.number}" if first == last else f"runs {first.number} to {last.number}"
    delivered = await _delivered(view, first, last)
    if delivered and not count:
        raise CrawlkitError(
            f"The items of {runs} are no longer in the job: `compact --drop-items` or"
            " `replay --commit` took them. Nothing was written."
        )
    failed = False
    for output in {output.name: output for output in outputs}.values():
        notes = await export(
            store, output, settings, job.invocation.name, after=first.after, until=last.until
        )
        if output.name != "-":
            view.tell(f"Wrote {plural(count, 'item')} of {runs} to {output.target}.")
        for note in notes:
            view.tell(note)
        failed |= has_failure(notes)
    if count < delivered and not job.last_retraction:
        view.tell(f"`compact --drop-items` has taken {delivered - count:,} others from the job.")
    if last.number == job.run and not job.finished:
        view.tell(f"Run {job.run} is not finished, so these are its items so far.")
    if not count and options.run is None and first.number > 1:
        view.tell(f"For the run before, add --run {first.number - 1}.")
    return 3 if failed else 0


async def _delivered(view: View, first: Span, last: Span) -> int:
    """How many items those runs had at the time."""
    total = 0
    for number in range(first.number, last.number + 1):
        total += (await span_of(view.store, view.job, number)).run.counts.get("items", 0)
    return total
