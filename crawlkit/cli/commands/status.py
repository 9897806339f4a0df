"""`crawlkit status`: show how far a job has got, or list every job."""

import sys
from functools import partial
from pathlib import Path

import trio

from crawlkit.cli.finding import jobs_under
from crawlkit.cli.open_job import OpenJob, with_job
from crawlkit.cli.options import StatusOptions
from crawlkit.launch.summary import held_advice
from crawlkit.model.errors import CrawlkitError, UsageError
from crawlkit.store.opening import JobLocation, is_remote, open_reader
from crawlkit.text.formatting import aligned_columns
from crawlkit.views.printer import SafePrinter
from crawlkit.views.status import TABLE_COLUMNS, JobStatus, read_status


def main(options: StatusOptions) -> int:
    if options.all:
        return _show_all(options)
    with_job(options, partial(_show_one, options))
    return 0


async def _show_one(options: StatusOptions, job: OpenJob) -> None:
    status = await read_status(job.store, job.location)
    if options.json:
        job.printer.print_json(status.fields())
        return
    job.printer.print(status.lines())
    if status.phase in ("paused", "interrupted"):
        job.note("To continue, run the spider again, without --fresh.")
    if status.phase == "finished" and status.job.is_held:
        job.note(*held_advice(status.job, job.command))
    if status.job.counts.get("failed") or status.earlier_failures:
        job.note(f"To list the failures: {job.command('failed')}")


def _show_all(options: StatusOptions) -> int:
    """List each job on a line. One that cannot be read is reported, and hides no other."""
    if options.spider or options.arguments or is_remote(options.job or ""):
        raise UsageError("--all lists the jobs under this folder, or under the one given to --job.")
    folder = Path(options.job or ".").expanduser()
    printer = SafePrinter({})
    rows, code = [], 0
    for path in jobs_under(folder):
        try:
            status = trio.run(_read, path)
        except CrawlkitError as error:
            print(printer.text(f"error: {path}: {error}"), file=sys.stderr)
            code = 1
            continue
        if options.json:
            SafePrinter(status.job.invocation.arguments).print_json(status.fields())
        rows.append(status.table_row())
    if not rows and not code:
        print(printer.text(f"There are no jobs under {folder.absolute()}."), file=sys.stderr)
    if rows and not options.json:
        printer.print(aligned_columns(TABLE_COLUMNS, rows))
    return code


async def _read(path: Path) -> JobStatus:
    location = JobLocation(str(path))
    async with open_reader(location) as store:
        return await read_status(store, location)
