"""Joins the actors, and takes them through one process's share of a run.

            leases             pages              harvests          outcomes
scheduler ─────────▶ fetchers ───────▶ parsers ───────────▶ dedup ───────────▶ journal ──▶ LOG
    ▲                                          seeder ──────▶┘                             │
    └─────────────────────── frontier (a table derived from the log) ◀─────────────────────┤
                                        outputs, plugin actors ◀──── each its own cursor ──┘
"""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial

import trio

from crawlkit.engine.actors.consumers import Consumers
from crawlkit.engine.actors.dedup import Dedup
from crawlkit.engine.actors.fetcher import fetcher
from crawlkit.engine.actors.journal import journal
from crawlkit.engine.actors.parser import parser
from crawlkit.engine.actors.scheduler import Scheduler
from crawlkit.engine.actors.seeder import Source, ToDedup, carry_failures, seeder
from crawlkit.engine.crawl import Crawl, starting
from crawlkit.engine.direct_fetch import DirectFetch
from crawlkit.engine.messages import Entry, Fetched, Harvest, Submission
from crawlkit.model.leases import Lease
from crawlkit.rules.runs import PauseReason, close_run
from crawlkit.spider.context import LogSource
from crawlkit.spider.request import Request, check_owner


async def run_actors(
    crawl: Crawl, feed: LogSource, followers: Consumers, starts: Sequence[Source], *, resuming: bool
) -> None:
    # Each lease gives one message at each stage, so `credits` is all the room that a channel needs.
    credits = crawl.settings.credits
    to_fetchers, leases = trio.open_memory_channel[Lease](credits)
    to_parsers, pages = trio.open_memory_channel[Fetched](credits)
    to_dedup, harvests = trio.open_memory_channel[Harvest | Submission](credits)
    dedup, scheduler = Dedup(crawl), Scheduler(crawl, to_fetchers)
    crawl.client.admit = partial(DirectFetch.admit, crawl)
    feed.submit = partial(_submit, crawl, to_dedup)

    async with trio.open_nursery() as nursery:
        for _ in range(crawl.settings.concurrent_requests):
            nursery.start_soon(fetcher, crawl, leases, to_parsers)
            nursery.start_soon(parser, crawl, pages, to_dedup)
        nursery.start_soon(dedup.run, harvests)
        nursery.start_soon(journal, crawl, dedup.remember)

        started = starting.set(True)
        await _until_hurried(crawl, partial(_hook, crawl, "on_start", resuming))
        starting.reset(started)
        await carry_failures(crawl)
        nursery.start_soon(followers.run)
        async with trio.open_nursery() as seeding:
            if not crawl.pause:
                seeding.start_soon(seeder, crawl, starts, to_dedup)
            await scheduler.run(followers.actors_caught_up)
            seeding.cancel_scope.cancel()

        if await followers.finish():
            crawl.pause = None
        pause = crawl.pause
        await _hook(crawl, "on_close")
        await crawl.write(Entry(partial(close_run, run=crawl.job.run, pause=pause)))
        nursery.cancel_scope.cancel()


async def fill_outputs(followers: Consumers) -> None:
    """All that is left to do for a worker that finds the run finished."""
    async with trio.open_nursery() as nursery:
        nursery.start_soon(followers.run)
        await followers.finish()


async def _submit(crawl: Crawl, dedup: ToDedup, requests: Sequence[Request]) -> None:
    for request in requests:
        if not isinstance(request, Request):
            raise TypeError(f"submit() takes requests, not a {type(request).__name__}.")
        check_owner(request, crawl.spider)
    submission = Submission(requests, (), start=False)
    await dedup.send(submission)
    await submission.committed.wait()


async def _hook(crawl: Crawl, name: str, *arguments: object) -> None:
    try:
        await getattr(crawl.spider, name)(*arguments)
    except Exception as error:
        crawl.hook_raised(name, error)


async def _until_hurried(crawl: Crawl, work: Callable[[], Awaitable[None]]) -> None:
    """A login that is waiting for a host must not keep Ctrl-C waiting too."""

    async def watch(scope: trio.CancelScope) -> None:
        while crawl.pause is not PauseReason.SIGNAL:
            await crawl.store.frontier.changed.wait()
        scope.cancel()

    async with trio.open_nursery() as nursery:
        nursery.start_soon(watch, nursery.cancel_scope)
        await work()
        nursery.cancel_scope.cancel()
