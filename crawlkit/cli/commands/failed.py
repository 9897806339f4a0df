"""`crawlkit failed`: list the requests that failed, or the pages that are doubtful, and why."""

from functools import partial

from crawlkit.cli.open_job import OpenJob, with_job
from crawlkit.cli.options import FailedOptions
from crawlkit.text.formatting import plural, ranked
from crawlkit.views.failures import (
    doubt_fields,
    doubt_lines,
    doubts,
    failure_fields,
    failure_lines,
    failures,
)

_MAX_TRACEBACKS = 20


def main(options: FailedOptions) -> int:
    if options.json:
        with_job(options, partial(_print_json, options))
    else:
        with_job(options, _print_doubts if options.doubtful else _print_failures)
    return 0


async def _print_json(options: FailedOptions, job: OpenJob) -> None:
    if options.doubtful:
        async for doubt in doubts(job.store):
            job.printer.print_json(doubt_fields(doubt))
    else:
        async for failure in failures(job.store):
            job.printer.print_json(failure_fields(failure))


async def _print_failures(job: OpenJob) -> None:
    count, printer = 0, job.printer
    # One bug fails many pages, and its traceback is worth reading once.
    shown: set[str] = set()
    async for failure in failures(job.store):
        count += 1
        printer.print(failure_lines(failure))
        if failure.traceback and failure.traceback not in shown and len(shown) < _MAX_TRACEBACKS:
            shown.add(failure.traceback)
            printer.print(printer.lines_of(failure.traceback, indent="    "))
    if count:
        job.note(f"{plural(count, 'request')} failed. To retry: {job.command('retry')}")
    else:
        job.note("No request has failed.")
    doubtful = job.state.counts.get("doubtful")
    if doubtful:
        pages = plural(doubtful, "doubtful page")
        job.note(f"To list the run's {pages}: {job.command('failed', '--doubtful')}")


async def _print_doubts(job: OpenJob) -> None:
    counts = {"doubtful": 0, "believed": 0}
    async for doubt in doubts(job.store):
        counts["believed" if doubt.believed else "doubtful"] += 1
        job.printer.print(doubt_lines(doubt))
    if any(counts.values()):
        job.note(f"Pages: {ranked(counts)}. To fetch them again: {job.command('retry')}")
    else:
        job.note("No page is doubtful.")
