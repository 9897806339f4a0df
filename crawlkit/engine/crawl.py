"""What the actors of one crawl share."""

from collections import OrderedDict
from collections.abc import Sequence
from contextvars import ContextVar

import attrs
import trio
from structlog.typing import FilteringBoundLogger

from crawlkit.engine.client import Client
from crawlkit.engine.hooks import Hooks
from crawlkit.engine.messages import Entry, put
from crawlkit.model.errors import CrawlkitError, FetchError, HostDown, SpiderError, StorageError
from crawlkit.model.pages import StoredPage, page_key
from crawlkit.model.queued import QueuedRequest
from crawlkit.model.request import RequestSpec
from crawlkit.model.results import Outcome, PermanentFailure
from crawlkit.model.rows import JobState
from crawlkit.model.settings import Settings
from crawlkit.rules.retries import host_worked
from crawlkit.rules.runs import PauseReason
from crawlkit.spider.definition import SpiderDefinition
from crawlkit.spider.plugin import Plugin
from crawlkit.spider.response import Response
from crawlkit.spider.tracebacks import describe, user_traceback, wrap_user_error
from crawlkit.store.codec import Codec
from crawlkit.store.interfaces import JobWriter
from crawlkit.web.urls import split_url

_KEPT_ERRORS = 100
_NOTED_HOSTS = 50_000


@attrs.frozen
class Working:
    """The request that the current trio task is working on, which `self.fetch` descends from."""

    queued: QueuedRequest
    public: bool
    holds_place: bool
    time_limit: trio.CancelScope | None = None  # A callback's.


working: ContextVar[Working | None] = ContextVar("working", default=None)
# Set in `on_start` and `start_requests`.
starting: ContextVar[bool] = ContextVar("starting", default=False)


@attrs.define
class Traffic:
    """Leases are credits: each gives one outcome, and comes back when that is committed."""

    out: int = 0
    fetching: int = 0
    pages: int = 0  # Page leases that are out.
    probing: int = 0  # Those of them that went to a host that is down.
    ended: int = 0  # Pages that have ended in this process, for `max_pages`.
    stalled: bool = False
    results: int = 0  # Requests and items that callbacks have yielded, and are not yet committed.


class Crawl:
    def __init__(
        self,
        spider: SpiderDefinition,
        settings: Settings,
        plugins: Sequence[Plugin],
        store: JobWriter,
        job: JobState,
        client: Client,
        log: FilteringBoundLogger,
    ) -> None:
        self.spider = spider
        self.settings = settings
        self.plugins = plugins
        self.store = store
        self.job = job  # As it was when this process joined the run.
        self.client = client
        self.log = log
        self.steps = Hooks(spider, plugins)
        self.traffic = Traffic()
        self.codec = Codec()
        self.pause: PauseReason | None = None
        self.hurrying = False  # Somebody is waiting for the crawl to stop.
        self.error: CrawlkitError | None = None
        # What callbacks raised, by task, until `on_error` has been told.
        self.raised: OrderedDict[int, BaseException] = OrderedDict()
        self.to_journal, self.journal_inbox = trio.open_memory_channel[Outcome | Entry](
            2 * settings.credits
        )
        # When `self.fetch` found a host down, so that callbacks wait for it only once.
        self.down_since: dict[str, float] = {}
        self._noted_hosts: set[str] = set()
        usual = store.keeps_pages and not job.run_filter
        self._keeps_pages = usual if settings.keep_pages is None else settings.keep_pages

    def stop(self, pause: PauseReason, error: CrawlkitError | None = None) -> None:
        """Send nothing new, and let what is in flight finish."""
        self.pause = pause if self.pause in (None, PauseReason.REPLACED) else self.pause
        self.error = self.error or error
        self.hurrying |= pause not in (PauseReason.MAX_PAGES, PauseReason.OUTAGE)
        self.store.frontier.changed.fire()

    def hook_raised(self, hook: str, error: Exception) -> None:
        if isinstance(error, HostDown):
            self.log.warning(f"{hook} met an outage", cause=str(error))
            self.stop(PauseReason.OUTAGE)
        else:
            self.stop(
                PauseReason.ERROR,
                error if isinstance(error, StorageError) else wrap_user_error(hook, error),
            )

    async def write(self, entry: Entry) -> None:
        await put(self.to_journal, entry)
        await entry.committed.wait()

    async def note_working(self, spec: RequestSpec) -> None:
        """Give the host a probe at once: a ban may begin before its first page is done."""
        if spec.method == "GET" and (name := split_url(spec.url).host) not in self._noted_hosts:
            if len(self._noted_hosts) >= _NOTED_HOSTS:
                self._noted_hosts.clear()
            self._noted_hosts.add(name)
            await put(self.to_journal, Entry(lambda tables: host_worked(tables, name, spec)))

    def to_store(self, response: Response) -> tuple[StoredPage, tuple[bytes, bytes] | None]:
        body = response.body
        compressed = self.codec.compress(body) if self._keeps_pages else b""
        key = page_key(compressed, self.job) if compressed else b""
        page = StoredPage(response.url, response.status, response.raw_headers, key, len(body))
        return page, (key, compressed) if key else None

    def broken(
        self, queued: QueuedRequest, error: Exception, page: StoredPage | None = None
    ) -> PermanentFailure:
        """The outcome of a request for which the user's code raised."""
        raised = error.__cause__ if isinstance(error, SpiderError) and error.__cause__ else error
        self.raised[queued.id] = raised
        if len(self.raised) > _KEPT_ERRORS:
            self.raised.popitem(last=False)
        bare = isinstance(raised, CrawlkitError) and not isinstance(raised, FetchError)
        return PermanentFailure(describe(error), "" if bare else user_traceback(raised), page)
