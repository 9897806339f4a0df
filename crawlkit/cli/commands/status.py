"""`crawlkit status`: show how far the job has got."""

from functools import partial

import attrs

from crawlkit.cli.finding import JobOptions
from crawlkit.cli.open_job import OpenJob, with_job
from crawlkit.views.status import read_status


@attrs.frozen(kw_only=True)
class Options(JobOptions):
    json: bool


def main(options: Options) -> int:
    with_job(options, partial(_show, options))
    return 0


async def _show(options: Options, job: OpenJob) -> None:
    status = await read_status(job.store)
    if options.json:
        job.printer.print_json(status.fields())
        return
    job.printer.print(status.lines())
    if status.phase in ("paused", "interrupted"):
        job.note("To continue, run the spider again, without --fresh.")
    if status.job.counts.get("failed") or status.earlier_failures:
        job.note(f"To list the failures: {job.command('failed')}")
