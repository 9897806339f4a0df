"""`crawlkit report`."""

import sys
from argparse import Namespace

from crawlkit.cli.viewing import View, view
from crawlkit.model.errors import UsageError
from crawlkit.outputs.disk import Place
from crawlkit.report.figures import gather
from crawlkit.report.page import Page
from crawlkit.views.runs import span_of


def main(options: Namespace) -> int:
    # The file is replaced, so a slip such as `-o items.csv` must not get that far.
    if options.output != "-" and not options.output.lower().endswith((".html", ".htm")):
        raise UsageError(f"The report is a web page. Name an .html file, not {options.output!r}.")
    view(options, _write)
    return 0


async def _write(view: View) -> None:
    target, span = view.options.output, await span_of(view.store, view.job, view.options.run)
    page = Page(await gather(view.store, view.job, span, view.screen), view.screen).render()
    if target == "-":
        sys.stdout.buffer.write(page)
        return
    place = Place(target)
    with place.explaining():
        place.prepare()
        with place.drafting() as file:
            file.write(page)
        place.publish()
    view.tell(f"Wrote the report on run {span.number} to {target}.")
