"""The real engine, with its job and its web in memory."""

import copy
import itertools
import logging
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from typing import Any, Self

from crawlkit.launch.config import RunConfig
from crawlkit.launch.launcher import launch
from crawlkit.launch.spider import Spider
from crawlkit.model.errors import UsageError
from crawlkit.model.events import ItemEmitted
from crawlkit.rules.runs import StartMode
from crawlkit.spider.logs import make_log
from crawlkit.spider.plugin import Plugin
from crawlkit.spider.request import Request
from crawlkit.spider.response import Response
from crawlkit.store.memory import MemoryJob
from crawlkit.testing.killable import Count, KillableStore
from crawlkit.testing.result import Result, read_result
from crawlkit.testing.web import Pages, Web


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
        full: bool = False,
    ) -> Result:
        """Resume the unfinished run, or begin the next. The counts are this process's own.

        It raises the CrawlkitError for which the command would exit with 1.
        """
        limits = {
            Count.REQUESTS: kill_after_requests,
            Count.ITEMS: kill_after_items,
            Count.COMMITS: kill_after_commits,
            Count.STEPS: kill_at_step,
        }
        mode = StartMode.FRESH if fresh else StartMode.CONTINUE
        return await self._process(mode, limits, full=full)

    async def retry(self) -> Result:
        """Fetch the failed and doubtful pages again, as `crawlkit retry` does."""
        return await self._process(StartMode.RETRY, {})

    async def accept(self) -> Result:
        """Publish the held run, as `crawlkit accept` does."""
        return await self._process(StartMode.ACCEPT, {})

    async def _process(
        self, mode: StartMode, limits: Mapping[Count, int | None], *, full: bool = False
    ) -> Result:
        """Run one simulated process, which is killed when a count reaches its limit."""
        store = KillableStore(self._job, limits)

        def note_request(request: Request) -> None:
            self._sent.setdefault(store.txn.state.run, []).append(request)
            store.count(Count.REQUESTS)
            store.count(Count.STEPS)

        spider = self._new_spider()
        config = RunConfig(
            spider=spider,
            log=make_log(level=logging.WARNING),
            mode=mode,
            full=full,
            network=Web(self.pages, note_request),
            plugins=[*spider.plugins, *self._plugins] if self._plugins else None,
        )
        with store.life:
            summary = await launch(config, store)
            if summary.error and not store.life.cancel_called:
                raise summary.error
        return await read_result(self._job, self._sent, killed=store.life.cancel_called)

    async def every_kill(self) -> AsyncIterator[Result]:
        """For each step in turn: crawl in a new job, be killed at that step, and resume."""
        for step in itertools.count(1):
            other = self._with_new_job()
            result = await other.run(kill_at_step=step)
            if not result.killed:
                yield result
                return
            yield result if result.completed else await other.run()

    async def check_kills(self) -> Result:
        """Assert that no kill changes the items or the failures. Returns an unbroken crawl's."""
        expected = await self._with_new_job().run()
        steps = itertools.count(1)
        async for result in self.every_kill():
            where = f"After a kill at step {next(steps)}"
            lost, extra = _items_not_in(expected, result), _items_not_in(result, expected)
            if lost or extra:
                raise AssertionError(f"{where}, the items lack {lost[:5]} and gain {extra[:5]}.")
            if result.failures.keys() != expected.failures.keys():
                raise AssertionError(f"{where}, {result.failures} failed, not {expected.failures}.")
        return expected

    def _with_new_job(self) -> Self:
        other = copy.copy(self)
        other._job, other._sent = MemoryJob(), {}
        return other

    def _new_spider(self) -> Spider:
        spider = self._make_spider()
        # Worker processes would share neither the mock clock nor a simulated kill.
        for name, value in {**self.settings, "outputs": (), "callback_workers": 1}.items():
            setattr(spider, name, value)
        return spider


def _items_not_in(result: Result, other: Result) -> list[dict[str, Any]]:
    """The items that the first has and the second lacks, volatile fields aside."""
    theirs = Counter(e.digest for e in other.events if isinstance(e, ItemEmitted))
    surplus = []
    for event in result.events:
        if isinstance(event, ItemEmitted):
            theirs[event.digest] -= 1
            if theirs[event.digest] < 0:
                surplus.append(event.item)
    return surplus
