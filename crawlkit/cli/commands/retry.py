"""`crawlkit retry`: reopen the last run with its failed requests and doubtful pages."""

import json
from collections import Counter
from functools import partial

from crawlkit.cli.finding import SpiderSpec
from crawlkit.cli.open_job import OpenJob, with_job
from crawlkit.cli.options import RetryOptions
from crawlkit.launch.summary import run_fields
from crawlkit.model.errors import CrawlkitError
from crawlkit.rules.runs import StartMode
from crawlkit.supervision.supervisor import current_supervision
from crawlkit.text.formatting import plural, ranked
from crawlkit.views.failures import doubts, failures


def main(options: RetryOptions) -> int:
    spec = with_job(options, partial(_prepare, options))
    if spec is None:
        return 0
    from crawlkit.cli.crawling import crawl

    return crawl(
        spec, options, StartMode.RETRY, retried=lambda result: _selects(options, result.status)
    )


def _selects(options: RetryOptions, status: int) -> bool:
    return not options.statuses or status in options.statuses


async def _prepare(options: RetryOptions, job: OpenJob) -> SpiderSpec | None:
    """Say what will be retried, and return the spider to do it with.

    Returns None if there is nothing to do, so that the job is not touched and no hook runs.
    """
    state = job.state
    if not state.run:
        raise CrawlkitError("This job has not run yet, so there is nothing to retry.")
    failed: Counter[int] = Counter()  # By status, as are the doubtful.
    async for failure in failures(job.store):
        failed[failure.status] += 1
    doubtful: Counter[int] = Counter()
    async for doubt in doubts(job.store):
        doubtful[doubt.status] += 1
    selected = []
    for noun, statuses in (("failed request", failed), ("doubtful page", doubtful)):
        count = sum(count for status, count in statuses.items() if _selects(options, status))
        if count:
            selected.append(plural(count, noun))
    supervision = current_supervision()
    is_restart = supervision is not None and supervision.restarted  # After a callback's crash.
    if not (options.quiet or is_restart):
        job.note(_announcement(options, job, selected, failed + doubtful))
    # A held run is judged again, since a setting such as max_drop may have been changed.
    has_work = selected or state.is_held or not state.finished
    if has_work or options.outputs or options.overwritten:
        return job.last_spider(settings=options.settings, plugins=options.plugins)
    if options.json:
        print(json.dumps(run_fields(state)))
    return None


def _announcement(
    options: RetryOptions, job: OpenJob, selected: list[str], statuses: Counter[int]
) -> str:
    if selected:
        text = f"Retrying {' and '.join(selected)}."
    elif statuses:
        wanted = " or ".join(map(str, options.statuses))
        had = ranked({f"had {status or 'no answer'}": count for status, count in statuses.items()})
        text = f"Nothing to retry: no failure had the status {wanted} ({had})."
    else:
        text = "Nothing to retry: no request has failed."
    if not job.state.finished:
        text += f" Run {job.state.run} is not finished, so it goes on."
    return text
