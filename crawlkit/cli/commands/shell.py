"""`crawlkit shell`: a Python prompt with a page loaded, for trying out selectors."""

import logging
from collections.abc import AsyncIterator
from typing import Any

import attrs
import trio

from crawlkit.cli.finding import JobOptions, as_dict, find_job, last_invocation, remembered_spider
from crawlkit.cli.loading import make_spider
from crawlkit.cli.prompt import run_prompt
from crawlkit.cli.typed_values import typed_url
from crawlkit.launch.config import RunConfig
from crawlkit.launch.launcher import launch
from crawlkit.launch.spider import Spider
from crawlkit.model import events
from crawlkit.model.errors import CrawlkitError, FetchError
from crawlkit.model.schema import SEEN
from crawlkit.rules.runs import StartMode
from crawlkit.spider.definition import job_arguments
from crawlkit.spider.logs import make_log, print_stderr
from crawlkit.spider.request import Request, request_of
from crawlkit.spider.response import Response
from crawlkit.spider.settings import value_from_text
from crawlkit.store.codec import Codec
from crawlkit.store.memory import MemoryJob, MemoryStore
from crawlkit.store.opening import JobLocation, open_reader
from crawlkit.text.redaction import escape_controls
from crawlkit.text.secrets import make_redactor
from crawlkit.web.urls import Url

_BANNER = """  response      the page: try response.css("title::text").get()
  fetch(url)    loads another, or a request such as response.submit("form", {...})
Ctrl-D leaves."""
_ERROR_STATUSES = range(400, 1000)


@attrs.frozen(kw_only=True)
class Options(JobOptions):
    url: str
    settings: dict[str, str] = attrs.field(converter=as_dict)
    stored: bool


def main(options: Options) -> int:
    url = typed_url(options.url)
    if options.stored or options.job:
        location = find_job(options)
        shell = _Shell(_spider_of_job(options, location))
        shell.show(trio.run(_stored_page, location, url, shell.spider), " from the job")
    else:
        shell = _Shell(_spider(options))
        shell.fetch(url.text)
    return run_prompt(shell.names, _BANNER)


def _spider(options: Options) -> Spider:
    if options.spider:
        return make_spider(options.spider, options.arguments, options.settings)
    spider = Spider()
    for name, text in options.settings.items():
        setattr(spider, name, value_from_text(name, text))
    return spider


def _spider_of_job(options: Options, location: JobLocation) -> Spider:
    last = last_invocation(location)
    if not (options.spider or last.file):
        return _spider(options)
    return remembered_spider(options, location, last, settings=options.settings).load()


async def _stored_page(location: JobLocation, url: Url, spider: Spider) -> Response:
    async with open_reader(location) as store:
        # The plain GET comes first, then the same URL's POSTs and other sessions.
        for _, known in await store.read(lambda tables: tables.scan(SEEN, url.key, limit=20)):
            for seq in sorted(filter(None, (known.done, known.fetched)), reverse=True):
                event = await store.event(seq)
                page = getattr(event, "page", None)
                if page and page.body and (body := await store.page(page.body)):
                    request = Request(url.text)
                    if isinstance(event, events.RequestEvent):
                        request = request_of(event.queued.spec, event.queued.fingerprint, spider)
                    body, encoding = Codec().body(body), spider.settings.encoding
                    return Response(request, page.url, page.status, page.headers, body, encoding)
    raise CrawlkitError(
        f"The job has no stored copy of {url.bare}. crawlkit why says what became of it,"
        " and without --stored and --job it is fetched."
    )


class _Shell:
    """Each fetch is a crawl of one request, in a job that is kept in memory for its cookies."""

    def __init__(self, spider: Spider) -> None:
        self.spider = spider
        self.names: dict[str, Any] = {"fetch": self.fetch, "spider": spider, "Request": Request}
        self._job = MemoryJob()
        self._hide = make_redactor(job_arguments(spider))
        settings = spider.settings
        # An error page or a challenge is just what one comes here to look at.
        vars(spider).update(
            handle_statuses={*settings.handle_statuses, *_ERROR_STATUSES},
            is_blocked=_never_blocked,
            on_close=_nothing,
            retries=min(settings.retries, 1),
            keep_pages=False,
            incremental=False,
        )

    def fetch(self, request: Request | str) -> None:
        """Load a URL, a link of the present page or a request into `response`."""
        if isinstance(request, str):
            page = self.names.get("response")
            request = page.follow(request) if page else Request(request)
        self.show(trio.run(self._fetch, request))

    def show(self, response: Response, source: str = "") -> None:
        self.names.update(response=response, request=response.request)
        kind = response.headers.get("content-type", "no type")
        line = f"{response.status} {response.url} ({kind}, {len(response.body):,} bytes){source}"
        print_stderr(escape_controls(self._hide(line)))

    async def _fetch(self, request: Request) -> Response:
        answers: list[Response | FetchError] = []

        async def only_fetch() -> AsyncIterator[Request]:
            try:
                answers.append(await self.spider.fetch(request))
            except FetchError as error:
                answers.append(error)
            return
            yield

        log = make_log(level=logging.WARNING, hide=self._hide)
        plan = RunConfig(
            spider=self.spider,
            log=log,
            intent=StartMode.FRESH,
            starts=only_fetch,
            side_effects=False,
        )
        report = await launch(plan, MemoryStore(self._job))
        if report.error or not answers:
            raise report.error or CrawlkitError("The spider paused before the page was fetched.")
        if isinstance(answers[0], FetchError):
            raise CrawlkitError(f"{answers[0]}. Check the URL, or change a setting with -s.")
        return answers[0]


async def _never_blocked(response: Response) -> bool:
    return False


async def _nothing() -> None:
    pass
