"""Gets today's copies of old pages: from a later run that stored them, or else from the site."""

from collections.abc import Mapping
from functools import partial

import attrs
import trio

from crawlkit.engine.user_code.caller import current_caller
from crawlkit.launch.config import RunConfig
from crawlkit.launch.fetching import fetch_page, run_with_fetch
from crawlkit.model import schema
from crawlkit.model.errors import Drop
from crawlkit.model.results import CookieChanges
from crawlkit.model.schema import Rows
from crawlkit.replay.archive import Archive
from crawlkit.replay.crawling import ReplayConfig, run_replay
from crawlkit.replay.findings import Examples
from crawlkit.rules.pages.outcomes import keep_cookies
from crawlkit.rules.tables import Tables
from crawlkit.spider.plugin import Plugin
from crawlkit.spider.request import Request
from crawlkit.spider.response import Response
from crawlkit.store.interfaces import JobReader
from crawlkit.store.memory import MemoryJob, MemoryStore
from crawlkit.store.reading import Advance
from crawlkit.web.cookies import site_of
from crawlkit.web.urls import split_url

_MOST_FETCHES_AT_ONCE = 8
# If this many fetches fail before any works, the site is down and the rest are not tried.
_MOST_FAILURES = 8

# Requests and responses, by the request's fingerprint.
Requests = Mapping[bytes, Request]
Responses = dict[bytes, Response]


class _PageCollector(Plugin):
    """Keeps each page as its callback would get it, and then drops it."""

    def __init__(self) -> None:
        self.responses: Responses = {}

    async def on_response(self, response: Response) -> Response:
        if current_caller.get().queued is None:
            return response  # A login's own fetch.
        self.responses[response.request.fingerprint] = response
        raise Drop


async def stored_copies(
    requests: Requests,
    config: ReplayConfig,
    store: JobReader,
    later: Archive,
    rows: Rows,
    advance: Advance,
) -> Responses:
    """The pages that later runs stored for these requests, after the plugins' steps."""
    versions = {key: version for key in requests if (version := later.page_for(key))}
    if not versions:
        return {}
    collector = _PageCollector()
    distinct = list({version.seq: version for version in versions.values()}.values())
    config = attrs.evolve(config, only=distinct, observers=[collector])
    await run_replay(config, store, later, rows, advance)
    found = {
        key: collector.responses.get(each.queued.fingerprint) for key, each in versions.items()
    }
    return {key: response for key, response in found.items() if response}


async def fetch_copies(
    requests: Requests, config: ReplayConfig, store: JobReader, failures: Examples, advance: Advance
) -> Responses:
    """Fetch pages with `self.fetch`, so by the crawl's own rules, in a throwaway job."""
    responses: Responses = {}
    waiting = iter(requests.items())

    async def fetch_some() -> None:
        for key, request in waiting:
            if failures.count >= _MOST_FAILURES and not responses:
                return
            page = await fetch_page(config.spider, request)
            if isinstance(page, Response):
                responses[key] = page
            else:
                failures.add(request.url, page)
            advance((len(responses) + failures.count) / len(requests))

    async def fetch_all() -> Responses:
        async with trio.open_nursery() as nursery:
            for _ in range(min(config.spider.settings.concurrent_requests, _MOST_FETCHES_AT_ONCE)):
                nursery.start_soon(fetch_some)
        return responses

    cookies = await store.read(partial(_cookies_for, requests))
    job = MemoryJob()
    await MemoryStore(job).commit(partial(keep_cookies, cookies=cookies))
    return await run_with_fetch(fetch_all, RunConfig(spider=config.spider, log=config.log), job)


def _cookies_for(requests: Requests, tables: Tables) -> CookieChanges:
    """The job's cookies for these sites. One may choose the language or the currency."""
    sites = {site_of(split_url(request.url).hostname) for request in requests.values()}
    jars = ((key.decode(), jar) for key, jar in tables.each(schema.COOKIES))
    return [(name, jar) for name, jar in jars if name.partition("\0")[2] in sites]
