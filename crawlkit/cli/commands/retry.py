"""`crawlkit retry`: reopen the last run with its failed requests."""

import json
from collections import Counter
from functools import partial

import attrs

from crawlkit.cli.crawl_options import CrawlOptions
from crawlkit.cli.finding import SpiderSpec, remembered_spider
from crawlkit.cli.open_job import OpenJob, with_job
from crawlkit.model.errors import CrawlkitError
from crawlkit.rules.runs import StartMode
from crawlkit.spider.stats import Stats
from crawlkit.text.formatting import plural
from crawlkit.views.failures import failures
from crawlkit.views.printer import ranked


@attrs.frozen(kw_only=True)
class Options(CrawlOptions):
    command = "retry"
    statuses: list[int]

    def selects(self, status: int) -> bool:
        return not self.statuses or status in self.statuses


def main(options: Options) -> int:
    spec = with_job(options, partial(_prepare, options))
    if spec is None:
        return 0
    from crawlkit.cli.crawling import crawl

    return crawl(
        spec.load(),
        options,
        intent=StartMode.RETRY,
        retried=lambda failure: options.selects(failure.status),
        overrides=spec.overrides,
        plugin_names=spec.plugins,
    )


async def _prepare(options: Options, job: OpenJob) -> SpiderSpec | None:
    """Say what will be retried, and return the spider to do it with.

    Returns None if there is nothing to do, so that the job is not touched and no hook runs.
    """
    state = job.state
    if not state.run:
        raise CrawlkitError("This job has not run yet, so there is nothing to retry.")
    statuses: Counter[int] = Counter()
    async for failure in failures(job.store):
        statuses[failure.status] += 1
    selected = sum(count for status, count in statuses.items() if options.selects(status))
    if not options.quiet:
        unfinished = "" if state.finished else f" Run {state.run} is not finished, so it goes on."
        job.note(_announcement(options, selected, statuses) + unfinished)
    if selected or not state.finished or options.outputs or options.overwritten:
        return remembered_spider(
            options,
            job.location,
            state.invocation,
            settings=dict(options.settings),
            plugins=options.plugins,
        )
    if options.json:
        print(json.dumps({**Stats.of(state).to_dict(), "completed": True}))
    return None


def _announcement(options: Options, selected: int, statuses: Counter[int]) -> str:
    if selected:
        return f"Retrying {plural(selected, 'failed request')}."
    if not statuses:
        return "Nothing to retry: no request has failed."
    wanted = " or ".join(map(str, options.statuses))
    had = ranked({f"had {status or 'no answer'}": count for status, count in statuses.items()})
    return f"Nothing to retry: no failure had the status {wanted} ({had})."
