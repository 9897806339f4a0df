"""Where a process's start requests come from: the spider, or a list that its run was given."""

from collections.abc import AsyncIterator, Sequence
from functools import partial
from pathlib import Path

import attrs

from crawlkit.engine.actors.seeder import Source
from crawlkit.launch.config import RunConfig, check_start, relative_to_job, resolve_from_job
from crawlkit.launch.seeds import STDIN, SeedList, lost_list
from crawlkit.model.errors import CrawlkitError
from crawlkit.model.request import SITEMAP_CALLBACK
from crawlkit.model.rows import JobState
from crawlkit.spider.definition import SpiderDefinition
from crawlkit.spider.request import Request


@attrs.frozen
class Starts:
    sources: Sequence[Source]
    # For the job to remember: the list's path, or "-" if it cannot be read again, and its hash.
    urls: str = ""
    urls_hash: str = ""
    read_again: bool = False  # Though the run has read its start requests to their end.


def starts_of(plan: RunConfig, before: JobState, anchor: Path | None, *, new_run: bool) -> Starts:
    last = before.invocation
    if plan.starts:
        return Starts([plan.starts])
    if not plan.urls and (new_run or not last.urls):
        check_start(plan.spider)
        # Sitemaps come first, since `start_requests` may never end.
        return Starts([partial(_sitemaps, plan.spider), plan.spider.start_requests])
    if not plan.urls:
        seeds = SeedList(resolve_from_job(last.urls, anchor), plan.log, must_have_urls=True)
        source: Source = lost_list if last.urls == STDIN else seeds.requests
        return Starts([source], last.urls, last.urls_hash)
    if not new_run and not last.urls:
        raise CrawlkitError(
            "This job holds a run that was begun without --urls."
            " Continue it as it was begun, or abandon it with --fresh."
        )
    check_start(plan.spider, from_a_list=True)
    seeds = SeedList(plan.urls, plan.log, must_have_urls=not (new_run or before.seeded))
    content = seeds.content_hash()
    if not new_run and content and last.urls_hash not in ("", content):
        plan.log.warning(
            f"{plan.urls} is not the list that the run had. Its new URLs are added, and those that"
            " are queued stay; use --fresh to start the run again."
        )
    # What the run has already is dropped as a duplicate, so a list that may differ is read whole.
    may_differ = not content or content != last.urls_hash
    urls = relative_to_job(plan.urls, anchor) if content else STDIN
    return Starts([seeds.requests], urls, content, not new_run and before.seeded and may_differ)


async def _sitemaps(spider: SpiderDefinition) -> AsyncIterator[Request]:
    for url in spider.sitemap_urls:
        request = url if isinstance(url, Request) else Request(url)
        yield request.replace(callback=SITEMAP_CALLBACK)
