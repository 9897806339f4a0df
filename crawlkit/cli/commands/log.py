"""`crawlkit log`: print the job's events."""

import sys
from functools import partial

from crawlkit.cli.open_job import OpenJob, with_job
from crawlkit.cli.options import LogOptions
from crawlkit.model.events import Event, RunStarted, SpiderStarted
from crawlkit.store.runs import span_of
from crawlkit.views.event_filters import UrlFilter, kinds_named, stream
from crawlkit.views.events import event_fields, event_line


def main(options: LogOptions) -> int:
    with_job(options, partial(_show, options))
    return 0


async def _show(options: LogOptions, job: OpenJob) -> None:
    printer = job.printer
    shown_kinds = tuple(kinds_named(options.kinds))
    url_filter = UrlFilter(job.store, options.url) if options.url else None
    after, until = await _range(options, job)
    read_kinds: list[type[Event]] = []  # Empty means all.
    if shown_kinds:
        # The loop below and the URL filter need some events that are not shown.
        read_kinds += [*shown_kinds, SpiderStarted, RunStarted]
        if url_filter:
            read_kinds += UrlFilter.NEEDED_KINDS
    async for batch in stream(job.store, after, until, read_kinds, on_idle=sys.stdout.flush):
        for event in batch:
            if isinstance(event, SpiderStarted):
                printer.learn(event.invocation.arguments)
            elif isinstance(event, RunStarted) and options.run not in (None, event.run):
                return  # With --follow and --run: the next run has begun.
            if url_filter and not await url_filter.passes(event):
                continue
            if shown_kinds and not isinstance(event, shown_kinds):
                continue
            if options.json:
                printer.print_json(event_fields(event, printer))
            else:
                print(event_line(event, printer))


async def _range(options: LogOptions, job: OpenJob) -> tuple[int, int | None]:
    """Find the events to read, as `after < seq <= until`. With --follow there may be no end."""
    end_of_log = None if options.follow else job.state.seq
    if options.run is None:
        return 0, end_of_log
    span = await span_of(job.store, job.state, options.run)
    if span.number == job.state.run:
        return span.after, end_of_log
    return span.after, span.until
