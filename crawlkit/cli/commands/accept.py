"""`crawlkit accept`: publish a held run, and make it the baseline for later ones."""

import json
from functools import partial

from crawlkit.cli.finding import SpiderSpec
from crawlkit.cli.open_job import OpenJob, with_job
from crawlkit.cli.options import AcceptOptions
from crawlkit.launch.summary import run_fields
from crawlkit.rules.runs import StartMode, check_acceptable


def main(options: AcceptOptions) -> int:
    spec = with_job(options, partial(_prepare, options))
    if spec is None:
        return 0
    from crawlkit.cli.crawling import crawl

    # Nothing is fetched. It takes the spider to know the outputs and plugins that must be told.
    return crawl(spec, options, StartMode.ACCEPT)


async def _prepare(options: AcceptOptions, job: OpenJob) -> SpiderSpec | None:
    """Return the spider of the held run, or None if the last run is accepted already."""
    state = job.state
    if state.finished and state.is_accepted:
        job.note(f"Run {state.run} is accepted already.")
        if options.json:
            print(json.dumps(run_fields(state)))
        return None
    check_acceptable(state)
    return job.last_spider(settings=options.settings, plugins=options.plugins)
