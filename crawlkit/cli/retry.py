"""`crawlkit retry`."""

import json
from argparse import Namespace
from collections import Counter

from crawlkit.cli.finding import Recalled, recall
from crawlkit.cli.viewing import View, view
from crawlkit.model.errors import CrawlkitError
from crawlkit.rules.runs import StartMode
from crawlkit.spider.stats import Stats
from crawlkit.text.formatting import plural
from crawlkit.views.failures import failures
from crawlkit.views.printer import ranked


def main(options: Namespace) -> int:
    recalled = view(options, _prepare)
    if recalled is None:
        return 0
    from crawlkit.cli.crawling import crawl
    from crawlkit.cli.loading import make_spider

    spider = make_spider(
        recalled.where, recalled.arguments, recalled.overrides, recalled.plugins, recalled.job
    )
    return crawl(
        spider,
        options,
        intent=StartMode.RETRY,
        retried=lambda failure: not options.status or failure.status in options.status,
        overrides=recalled.overrides,
        plugin_names=recalled.plugins,
    )


async def _prepare(view: View) -> Recalled | None:
    """None if there is nothing to do, so that the job is not touched and no hook runs."""
    options, job = view.options, view.job
    if not job.run:
        raise CrawlkitError("This job has not run yet, so there is nothing to retry.")
    statuses: Counter[int] = Counter()
    async for failure in failures(view.store):
        statuses[failure.status] += 1
    count = sum(n for status, n in statuses.items() if status in (options.status or [status]))
    if not options.quiet:
        view.tell(_intention(view, count, statuses))
    if count or not job.finished or options.outputs or options.overwritten:
        return recall(options, view.address, job.invocation)
    if options.json:
        print(json.dumps({**Stats.of(job).to_dict(), "completed": True}))
    return None


def _intention(view: View, count: int, statuses: Counter[int]) -> str:
    rest = "" if view.job.finished else f" Run {view.job.run} is not finished, so it goes on."
    if count:
        return f"Retrying {plural(count, 'failed request')}.{rest}"
    if not statuses:
        return f"Nothing to retry: no request has failed.{rest}"
    wanted = " or ".join(map(str, view.options.status))
    had = ranked({f"had {status or 'no answer'}": n for status, n in statuses.items()})
    return f"Nothing to retry: no failure had the status {wanted} ({had}).{rest}"
