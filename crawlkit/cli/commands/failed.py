"""`crawlkit failed`: list the requests that failed, and why."""

import attrs

from crawlkit.cli.finding import JobOptions
from crawlkit.cli.open_job import OpenJob, with_job
from crawlkit.text.formatting import plural
from crawlkit.views.failures import failure_fields, failure_lines, failures

_MAX_TRACEBACKS = 20


@attrs.frozen(kw_only=True)
class Options(JobOptions):
    json: bool


def main(options: Options) -> int:
    with_job(options, _print_json if options.json else _print_text)
    return 0


async def _print_json(job: OpenJob) -> None:
    async for failure in failures(job.store):
        job.printer.print_json(failure_fields(failure))


async def _print_text(job: OpenJob) -> None:
    count, printer = 0, job.printer
    # One bug fails many pages, and its traceback is worth reading once.
    shown: set[str] = set()
    async for failure in failures(job.store):
        count += 1
        printer.print(failure_lines(failure))
        if failure.traceback and failure.traceback not in shown and len(shown) < _MAX_TRACEBACKS:
            shown.add(failure.traceback)
            printer.print(f"    {line}" for line in printer.lines_of(failure.traceback))
    if count:
        job.note(f"{plural(count, 'request')} failed. To retry: {job.command('retry')}")
    else:
        job.note("No request has failed.")
