"""`crawlkit report`: write one HTML page about a run."""

import sys
from functools import partial

from crawlkit.cli.open_job import OpenJob, with_job
from crawlkit.cli.options import ReportOptions
from crawlkit.model.errors import UsageError
from crawlkit.outputs.destinations.paths import OutputPath
from crawlkit.report.figures import gather
from crawlkit.report.page import render
from crawlkit.store.runs import span_of


def main(options: ReportOptions) -> int:
    # The file is replaced, so a slip such as `-o items.csv` must not get that far.
    if options.output != "-" and not options.output.lower().endswith((".html", ".htm")):
        raise UsageError(f"The report is a web page. Name an .html file, not {options.output!r}.")
    with_job(options, partial(_write, options))
    return 0


async def _write(options: ReportOptions, job: OpenJob) -> None:
    span = await span_of(job.store, job.state, options.run)
    figures = await gather(job.store, job.state, span, job.printer)
    page = render(figures, job.printer)
    if options.output == "-":
        sys.stdout.buffer.write(page)
        return
    place = OutputPath(options.output)
    with place.translate_errors():
        place.prepare()
        with place.drafting() as file:
            file.write(page)
        place.publish()
    job.note(f"Wrote the report on run {span.number} to {options.output}.")
