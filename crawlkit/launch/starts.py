"""Where a process's start requests come from: the spider, or a list that its run was given."""

from collections.abc import AsyncIterator, Sequence
from functools import partial
from pathlib import Path

import attrs

from crawlkit.engine.actors.seeder import Source
from crawlkit.engine.fetching.request_headers import SecretHosts
from crawlkit.launch.config import RunConfig
from crawlkit.launch.invocation import relative_to_job, resolve_from_job, start_urls_in
from crawlkit.launch.seeds import SeedList, lost_list
from crawlkit.launch.spider_checks import check_start
from crawlkit.model.errors import CrawlkitError
from crawlkit.model.request import SITEMAP_CALLBACK
from crawlkit.model.rows import Invocation, JobState
from crawlkit.model.settings import Settings
from crawlkit.spider.definition import SpiderDefinition, has_login
from crawlkit.spider.plugin import defines
from crawlkit.spider.request import Request
from crawlkit.spider.start_requests import start_requests_of
from crawlkit.supervision.piped_input import STDIN
from crawlkit.text.redaction import is_secret_name
from crawlkit.web.urls import Url, parse_url


@attrs.frozen
class Starts:
    sources: Sequence[Source]
    # For the job to remember: the list's path, or "-" if it cannot be read again, and its hash.
    urls: str = ""
    urls_hash: str = ""
    seed_list: SeedList | None = None  # If this process was given the list.
    seed_host: str = ""  # Otherwise, what an earlier process found to be its only origin.
    read_again: bool = False  # Though the run has read its start requests to their end.


def starts_of(
    config: RunConfig, before: JobState, job_folder: Path | None, *, new_run: bool
) -> Starts:
    last = before.invocation
    if config.starts:
        return Starts([config.starts])
    if not config.urls and (new_run or not last.urls):
        check_start(config.spider)
        # Sitemaps come first, since `start_requests` may never end.
        return Starts(
            [partial(_sitemaps, config.spider), partial(start_requests_of, config.spider)]
        )
    if not config.urls:
        seeds = SeedList(resolve_from_job(last.urls, job_folder), config.log, must_have_urls=True)
        source: Source = lost_list if last.urls == STDIN else seeds.requests
        return Starts([source], last.urls, last.urls_hash, seed_host=last.seed_host)
    if not new_run and not last.urls:
        raise CrawlkitError(
            "This job holds a run that was begun without --urls."
            " Continue it as it was begun, or abandon it with --fresh."
        )
    check_start(config.spider, from_a_list=True)
    seeds = SeedList(config.urls, config.log, must_have_urls=not (new_run or before.seeded))
    content = seeds.content_hash()
    if not new_run and content and last.urls_hash not in ("", content):
        config.log.warning(
            f"{config.urls} is not the list that the run had. Its new URLs are added, and those"
            " that are queued stay; use --fresh to start the run again."
        )
    # What the run has already is dropped as a duplicate, so a list that may differ is read whole.
    may_differ = not content or content != last.urls_hash
    urls = relative_to_job(config.urls, job_folder) if content else STDIN
    read_again = not new_run and before.seeded and may_differ
    return Starts([seeds.requests], urls, content, seed_list=seeds, read_again=read_again)


async def seed_host_of(starts: Starts, spider: SpiderDefinition, settings: Settings) -> str:
    """Return the origin of a seed list with one host, if the spider has secrets and names no host.

    Those secrets can then be meant only for that host. Finding it may read the whole list.
    """
    if starts.seed_list is None:
        return starts.seed_host
    if spider.start_urls or spider.sitemap_urls or settings.allowed_domains:
        return ""
    has_secrets = settings.http_auth is not None or any(map(is_secret_name, settings.headers))
    may_set_secrets = has_login(spider) or defines(spider, SpiderDefinition, "on_start")
    if not (has_secrets or may_set_secrets):
        return ""
    url = await starts.seed_list.sole_origin()
    return url.origin if url else ""


def secret_hosts_of(spider: SpiderDefinition, invocation: Invocation) -> SecretHosts:
    """Return the hosts that get the spider's secret headers, beside its `allowed_domains`."""
    named = _urls_in(spider.start_urls)
    if invocation.urls:
        # A seed list often comes from elsewhere, so its hosts are not trusted as the spider's are.
        named += _urls_in(spider.sitemap_urls) + _urls_in([invocation.seed_host])
    # With no `start_urls`, the hosts that a login fetches stand in for the start requests' hosts,
    # which are not known yet.
    return SecretHosts(
        named, start_requests=not invocation.urls, early_fetches=not spider.start_urls
    )


def _urls_in(starts: object) -> list[Url]:
    return [url for url in map(parse_url, start_urls_in(starts)) if url]


async def _sitemaps(spider: SpiderDefinition) -> AsyncIterator[Request]:
    for url in spider.sitemap_urls:
        request = url if isinstance(url, Request) else Request(url)
        yield request.replace(callback=SITEMAP_CALLBACK)
