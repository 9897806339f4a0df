"""The real engine, with its job and its web in memory."""

import copy
import itertools
import logging
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from typing import Any, Self

import attrs

from crawlkit.launch.config import RunConfig
from crawlkit.launch.launcher import launch
from crawlkit.launch.spider import Spider
from crawlkit.model.errors import UsageError
from crawlkit.model.events import Event, ItemEmitted, RequestFailed
from crawlkit.model.values import unpack
from crawlkit.rules.runs import StartMode
from crawlkit.spider.logs import make_log
from crawlkit.spider.plugin import Plugin
from crawlkit.spider.request import Request
from crawlkit.spider.response import Response
from crawlkit.spider.stats import Stats
from crawlkit.store.memory import MemoryJob, MemoryStore
from crawlkit.store.reading import read_batches
from crawlkit.testing.killable import KillableStore
from crawlkit.testing.web import Pages, Web

_PLUGIN = "plugin:"


@attrs.frozen
class Result:
    """What the job holds of its latest run, across kills."""

    items: list[dict[str, Any]]
    requests: list[Request] = attrs.field(repr=False)  # As they were sent, less robots.txt.
    failures: dict[str, str]  # Each failed request's URL, and the cause.
    states: dict[str, dict[str, Any]]  # Each actor's saved `context.state`, by plugin name.
    events: list[Event] = attrs.field(repr=False)
    stats: Stats = attrs.field(repr=False)
    completed: bool
    killed: bool

    @property
    def urls(self) -> list[str]:
        return [request.url for request in self.requests]


class Simulation:
    """One job. Each `run` is a process, with a new spider from `make_spider`, such as its class.

    `plugins` are added to the spider's own, and `settings` override its settings and arguments.
    The spider's `outputs` stay off.
    """

    def __init__(
        self,
        make_spider: Callable[[], Spider],
        pages: Pages,
        *,
        plugins: Sequence[Plugin] = (),
        **settings: Any,
    ) -> None:
        if not callable(make_spider):
            raise UsageError(
                "Give Simulation the spider's class, or a function that makes a spider:"
                " each restart needs a new one."
            )
        self.pages = dict(pages)
        self.settings = settings
        self._make_spider = make_spider
        self._plugins = plugins
        self._job = MemoryJob()
        self._sent: dict[int, list[Request]] = {}

    @classmethod
    def of_items(
        cls, items: Iterable[Mapping[str, Any]], *, plugins: Sequence[Plugin], **settings: Any
    ) -> Self:
        """For testing a plugin alone: a crawl that gives these items in order, one from a page."""
        by_url = {f"https://items.example/{n}": item for n, item in enumerate(items)}

        class Items(Spider):
            start_urls = list(by_url)
            concurrent_requests = 1

            async def parse(self, response: Response) -> AsyncIterator[Any]:
                yield by_url[response.url]

        return cls(Items, dict.fromkeys(by_url, ""), plugins=plugins, **settings)

    async def run(
        self,
        *,
        kill_after_requests: int | None = None,
        kill_after_items: int | None = None,
        kill_after_commits: int | None = None,
        kill_at_step: int | None = None,
        fresh: bool = False,
    ) -> Result:
        """Resume the unfinished run, or begin the next. The counts are this process's own.

        It raises the CrawlkitError for which the command would exit with 1.
        """
        limits = {
            "requests": kill_after_requests,
            "items": kill_after_items,
            "commits": kill_after_commits,
            "steps": kill_at_step,
        }
        store = KillableStore(self._job, limits)

        def asked(request: Request) -> None:
            self._sent.setdefault(store.txn.state.run, []).append(request)
            store.count("requests")
            store.count("steps")

        plan = RunConfig(
            spider=self._spider(),
            log=make_log(level=logging.WARNING),
            intent=StartMode.FRESH if fresh else StartMode.CONTINUE,
            network=Web(self.pages, asked),
        )
        with store.life:
            report = await launch(plan, store)
            if report.error and not store.life.cancel_called:
                raise report.error
        return await self._result(killed=store.life.cancel_called)

    async def every_kill(self) -> AsyncIterator[Result]:
        """For each step in turn: crawl in a new job, be killed at that step, and resume."""
        for step in itertools.count(1):
            twin = self._twin()
            result = await twin.run(kill_at_step=step)
            if not result.killed:
                yield result
                return
            yield result if result.completed else await twin.run()

    async def check_kills(self) -> Result:
        """Assert that no kill changes the items or the failures. Returns an unbroken crawl's."""
        expected = await self._twin().run()
        steps = itertools.count(1)
        async for result in self.every_kill():
            where = f"After a kill at step {next(steps)}"
            lost, extra = _beyond(expected, result), _beyond(result, expected)
            if lost or extra:
                raise AssertionError(f"{where}, the items lack {lost[:5]} and gain {extra[:5]}.")
            if result.failures.keys() != expected.failures.keys():
                raise AssertionError(f"{where}, {result.failures} failed, not {expected.failures}.")
        return expected

    def _twin(self) -> Self:
        twin = copy.copy(self)
        twin._job, twin._sent = MemoryJob(), {}
        return twin

    def _spider(self) -> Spider:
        spider = self._make_spider()
        for name, value in {**self.settings, "outputs": ()}.items():
            setattr(spider, name, value)
        if self._plugins:
            spider.plugins = [*spider.plugins, *self._plugins]
        return spider

    async def _result(self, *, killed: bool) -> Result:
        store = MemoryStore(self._job)
        state = store.txn.state
        batches = read_batches(store, max(state.first_seq - 1, 0), state.seq)
        events = [event async for batch in batches for event in batch]
        return Result(
            items=[event.item for event in events if isinstance(event, ItemEmitted)],
            requests=list(self._sent.get(state.run, ())),
            failures={e.url: e.cause for e in events if isinstance(e, RequestFailed)},
            states={
                name.removeprefix(_PLUGIN): unpack(cursor)[1]
                for name, cursor in self._job.cursors.items()
                if name.startswith(_PLUGIN)
            },
            events=events,
            stats=Stats.of(state),
            completed=state.finished,
            killed=killed,
        )


def _beyond(result: Result, other: Result) -> list[dict[str, Any]]:
    """The items that the first has and the second lacks, volatile fields aside."""
    theirs = Counter(e.digest for e in other.events if isinstance(e, ItemEmitted))
    surplus = []
    for event in result.events:
        if isinstance(event, ItemEmitted):
            theirs[event.digest] -= 1
            if theirs[event.digest] < 0:
                surplus.append(event.item)
    return surplus
