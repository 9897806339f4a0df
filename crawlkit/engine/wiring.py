"""Builds the actors, and joins them by bounded channels.

            leases             pages              outcomes          outcomes
scheduler ─────────▶ fetchers ───────▶ parsers ───────────▶ dedup ───────────▶ journal ──▶ LOG
    ▲                                          seeder ──────▶┘                             │
    └─────────────────────── frontier (a table derived from the log) ◀─────────────────────┤
                                        outputs, plugin actors ◀──── each its own cursor ──┘
"""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial

import attrs
import trio
from structlog.typing import FilteringBoundLogger

from crawlkit.engine.actors.dedup import Dedup
from crawlkit.engine.actors.fetcher import Fetcher, PageSource
from crawlkit.engine.actors.journal import Journal
from crawlkit.engine.actors.parser import Parser, ParserInput
from crawlkit.engine.actors.scheduler import Scheduler
from crawlkit.engine.actors.seeder import Seeder, Source
from crawlkit.engine.backlog import Backlog
from crawlkit.engine.control import Limits, RunControl
from crawlkit.engine.event_logger import EventLogger
from crawlkit.engine.fetching.answers import AnswerChecker, FetchServices
from crawlkit.engine.fetching.client import Client
from crawlkit.engine.fetching.direct_fetch import DirectFetcher
from crawlkit.engine.fetching.login import Login
from crawlkit.engine.fetching.page_fetch import PageFetcher
from crawlkit.engine.fetching.page_packer import PagePacker
from crawlkit.engine.fetching.recorded_fetch import RecordedFetcher, RecordedWeb
from crawlkit.engine.fetching.request_headers import RequestHeaders
from crawlkit.engine.fetching.revalidation import Revalidator
from crawlkit.engine.fetching.side_requests import SideRequests
from crawlkit.engine.messages import Command, CommitQueue, EagerReceiver, EnqueueRequests
from crawlkit.engine.runtime import ResponseSource, SpiderRuntime
from crawlkit.engine.user_code.errors import RaisedErrors
from crawlkit.engine.user_code.hooks import Hooks
from crawlkit.model.leases import Lease
from crawlkit.model.request import Fingerprinter
from crawlkit.model.results import Outcome
from crawlkit.model.rows import JobState
from crawlkit.model.settings import Settings
from crawlkit.spider.definition import SpiderDefinition
from crawlkit.spider.ignored_names import MetaKeyWarner
from crawlkit.store.interfaces import JobWriter
from crawlkit.store.reading import LargeValues


@attrs.frozen(kw_only=True)
class Actors:
    """What `Lifecycle` needs in order to start, drive and stop a crawl."""

    # The fetchers, the parser, dedup and the journal, which serve their channels until cancelled.
    loops: Sequence[Callable[[], Awaitable[None]]]
    scheduler: Scheduler
    seeder: Seeder
    login: Login
    runtime: SpiderRuntime
    dedup: trio.MemorySendChannel[Outcome | EnqueueRequests]
    journal: CommitQueue


def build_actors(
    *,
    spider: SpiderDefinition,
    hooks: Hooks,
    settings: Settings,
    store: JobWriter,
    job: JobState,
    client: Client,
    headers: RequestHeaders,
    fingerprinter: Fingerprinter,
    control: RunControl,
    limits: Limits,
    errors: RaisedErrors,
    log: FilteringBoundLogger,
    starts: Sequence[Source],
    recorded: RecordedWeb | None = None,
) -> Actors:
    """Build the actors, each with only the parts that it uses.

    `job` is the job's state as it was when this process joined the run.
    """
    # Each lease gives one message at each stage, so no channel needs more room than that.
    credits = settings.credits
    to_fetchers, leases = trio.open_memory_channel[Lease](credits)
    to_parsers, pages = trio.open_memory_channel[ParserInput](credits)
    to_dedup, unchecked = trio.open_memory_channel[Outcome | EnqueueRequests](credits)
    to_journal, uncommitted = trio.open_memory_channel[Outcome | Command](2 * credits)
    journal = CommitQueue(to_journal)

    backlog = Backlog()
    login = Login(
        store=store, hooks=hooks, headers=headers, journal=journal, control=control, log=log
    )
    services = FetchServices(
        store=store,
        settings=settings,
        client=client,
        hooks=hooks,
        login=login,
        journal=journal,
        packer=PagePacker(settings, job, store),
        large_values=LargeValues(store),
    )
    answers = AnswerChecker(services)
    side_requests = SideRequests(services, answers)
    direct_fetcher: ResponseSource
    page_fetcher: PageSource
    if recorded:
        direct_fetcher = page_fetcher = RecordedFetcher(services, recorded, answers, backlog)
    else:
        direct_fetcher = DirectFetcher(services, answers, side_requests, control, log)
        revalidator = Revalidator(store) if job.incremental else None
        page_fetcher = PageFetcher(services, answers, side_requests, revalidator, fingerprinter)
    runtime = SpiderRuntime(
        log=log,
        store=store,
        job=job,
        settings=settings,
        fetcher=direct_fetcher,
        headers=headers,
        control=control,
        loop=hooks.loop,
        fingerprinter=fingerprinter,
    )
    scheduler = Scheduler(
        store=store,
        settings=settings,
        run=job.run,
        control=control,
        limits=limits,
        backlog=backlog,
        fetchers=to_fetchers,
    )
    fetcher = Fetcher(
        services=services,
        pages=page_fetcher,
        side_requests=side_requests,
        errors=errors,
        scheduler=scheduler,
        backlog=backlog,
        parsers=to_parsers,
    )
    parser = Parser(
        settings=settings,
        spider=spider,
        hooks=hooks,
        store=store,
        errors=errors,
        backlog=backlog,
        control=control,
        dedup=to_dedup,
    )
    dedup = Dedup(
        settings=settings,
        fingerprinter=fingerprinter,
        now=store.now,
        backlog=backlog,
        journal=journal,
        meta_keys=MetaKeyWarner(log.warning),
    )
    committer = Journal(
        store=store,
        settings=settings,
        run=job.run,
        control=control,
        scheduler=scheduler,
        dedup=dedup,
        logger=EventLogger(log),
        recorded=recorded,
    )
    seeder = Seeder(
        store=store,
        run=job.run,
        sources=starts,
        control=control,
        scheduler=scheduler,
        dedup=to_dedup,
        journal=journal,
    )

    # A replay that must be repeatable has one fetcher and one parser, so pages keep their order.
    in_order = recorded is not None and recorded.in_order
    fetchers = 1 if in_order else settings.concurrent_requests
    parsers = 1 if in_order else settings.parsers
    loops = [
        *[partial(fetcher.run, EagerReceiver(leases) if in_order else leases)] * fetchers,
        partial(parser.run, EagerReceiver(pages) if in_order else pages, parsers),
        partial(dedup.run, unchecked),
        partial(committer.run, uncommitted),
    ]
    return Actors(
        loops=loops,
        scheduler=scheduler,
        seeder=seeder,
        login=login,
        runtime=runtime,
        dedup=to_dedup,
        journal=journal,
    )
