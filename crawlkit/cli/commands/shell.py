"""`crawlkit shell`: a Python prompt with a page loaded, for trying out selectors."""

import logging
from functools import partial
from typing import Any

import attrs
import trio

from crawlkit.cli.finding import find_job, last_invocation, remembered_spider
from crawlkit.cli.loading import apply_overrides, make_spider
from crawlkit.cli.options import ShellOptions
from crawlkit.cli.prompt import run_prompt
from crawlkit.cli.typed_values import typed_url
from crawlkit.launch.config import RunConfig
from crawlkit.launch.fetching import run_with_fetch
from crawlkit.launch.spider import Spider
from crawlkit.model import events
from crawlkit.model.errors import CrawlkitError, FetchError
from crawlkit.model.pages import StoredPage
from crawlkit.net.session import CapturedResponse
from crawlkit.rules.runs import StartMode
from crawlkit.spider.definition import job_arguments
from crawlkit.spider.logs import make_log, print_stderr
from crawlkit.spider.request import Request, request_of
from crawlkit.spider.response import Response
from crawlkit.store.bodies import Bodies
from crawlkit.store.interfaces import JobReader
from crawlkit.store.memory import MemoryJob
from crawlkit.store.opening import JobLocation, open_reader
from crawlkit.store.reading import LargeValues
from crawlkit.text.redaction import escape_controls, make_redactor
from crawlkit.views.lookup import requests_for
from crawlkit.web.urls import Url

_BANNER = """  response      the page: try response.css("title::text").get()
  fetch(url)    loads another, or a request such as response.submit("form", {...})
Ctrl-D leaves."""
_ERROR_STATUSES = range(400, 1000)


def main(options: ShellOptions) -> int:
    url = typed_url(options.url)
    if options.stored or options.job:
        location = find_job(options)
        shell = _Shell(_spider_of_job(options, location))
        shell.show(trio.run(_stored_response, location, url, shell.spider), " from the job")
    else:
        shell = _Shell(_spider(options))
        shell.fetch(url.text)
    return run_prompt(shell.names, _BANNER)


def _spider(options: ShellOptions) -> Spider:
    if options.spider:
        return make_spider(options.spider, options.arguments, options.settings)
    spider = Spider()
    apply_overrides(spider, options.settings)
    return spider


def _spider_of_job(options: ShellOptions, location: JobLocation) -> Spider:
    last = last_invocation(location)
    if not (options.spider or last.file):  # The job was run from a notebook or a prompt.
        return _spider(options)
    return remembered_spider(options, location, last, settings=options.settings).load()


async def _stored_response(location: JobLocation, url: Url, spider: Spider) -> Response:
    """Find the job's latest stored copy of a URL."""
    async with open_reader(location) as store:
        # The plain GET comes first, then the same URL's POSTs and other sessions.
        for seen in await store.read(partial(requests_for, [url], url.text)):
            for seq in sorted(filter(None, (seen.entry.done, seen.entry.fetched)), reverse=True):
                event = await store.event(seq)
                page: StoredPage | None = getattr(event, "page", None)
                body = await Bodies(store).read(page.body) if page else None
                if page is None or body is None:
                    continue
                request = Request(url.text)
                if isinstance(event, events.RequestEvent):
                    spec = await LargeValues(store).expand(event.queued.spec)
                    request = request_of(spec, event.queued.fingerprint, spider)
                return Response(
                    request,
                    page.url,
                    page.status,
                    page.headers,
                    body,
                    spider.settings.encoding,
                    truncated=page.truncated,
                    captured=[await _captured(store, answer) for answer in page.captured],
                )
    raise CrawlkitError(
        f"The job has no stored copy of {url.bare}. crawlkit why says what became of it,"
        " and without --stored and --job it is fetched."
    )


async def _captured(store: JobReader, answer: StoredPage) -> CapturedResponse:
    body = await Bodies(store).read(answer.body) or b""
    return CapturedResponse(answer.url, answer.method, answer.status, answer.headers, body)


class _Shell:
    """The prompt's names. Each fetch is a tiny crawl, in a job in memory that keeps the cookies."""

    def __init__(self, spider: Spider) -> None:
        self.spider = spider
        self.names: dict[str, Any] = {"fetch": self.fetch, "spider": spider, "Request": Request}
        self._job = MemoryJob()
        self._hide = make_redactor(job_arguments(spider))

    def fetch(self, request: Request | str) -> None:
        """Load a URL, a link of the present page or a request into `response`."""
        if isinstance(request, str):
            page = self.names.get("response")
            request = page.follow(request) if page else Request(request)
        task = partial(self.spider.fetch, request)
        try:
            self.show(trio.run(run_with_fetch, task, self._config(), self._job))
        except FetchError as error:
            raise CrawlkitError(f"{error}. Check the URL, or change a setting with -s.") from None

    def show(self, response: Response, source: str = "") -> None:
        """Make a response the present one, and print a line about it."""
        self.names.update(response=response, request=response.request)
        kind = response.headers.get("content-type", "no type")
        line = f"{response.status} {response.url} ({kind}, {len(response.body):,} bytes){source}"
        print_stderr(escape_controls(self._hide(line)))

    def _config(self) -> RunConfig:
        """Adapt the crawl to a person who is waiting for one page, of any status."""
        settings = self.spider.settings
        statuses = settings.handle_statuses.union(_ERROR_STATUSES)
        retries = min(settings.retries, 1)
        return RunConfig(
            spider=self.spider,
            log=make_log(level=logging.WARNING, hide=self._hide),
            mode=StartMode.FRESH,
            settings=attrs.evolve(settings, handle_statuses=statuses, retries=retries),
            # An error page or a challenge is often what the user has come to look at.
            inspects_answers=False,
            calls_on_close=False,
        )
