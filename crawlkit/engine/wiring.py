"""Builds the actors, joins them, and takes them through one process's share of a run.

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

from crawlkit.engine.actors.consumers import (
    Consumer,
    Consumers,
    output_consumers,
    plugin_consumers,
)
from crawlkit.engine.actors.dedup import Dedup
from crawlkit.engine.actors.fetcher import Fetcher
from crawlkit.engine.actors.journal import Journal
from crawlkit.engine.actors.parser import Parser, ParserInput
from crawlkit.engine.actors.scheduler import Scheduler
from crawlkit.engine.actors.seeder import Seeder, Source
from crawlkit.engine.answers import AnswerChecker
from crawlkit.engine.backlog import Backlog
from crawlkit.engine.callbacks.collector import candidate_from
from crawlkit.engine.caller import Caller, calling_as
from crawlkit.engine.client import Client
from crawlkit.engine.commit_queue import CommitQueue
from crawlkit.engine.control import RunControl
from crawlkit.engine.direct_fetch import DirectFetcher
from crawlkit.engine.error_reporter import report_failures
from crawlkit.engine.event_logger import EventLogger
from crawlkit.engine.hooks import Hooks
from crawlkit.engine.large_values import LargeValues
from crawlkit.engine.limits import Limits
from crawlkit.engine.login import Login
from crawlkit.engine.messages import Command, EnqueueRequests
from crawlkit.engine.page_fetch import PageFetcher
from crawlkit.engine.page_packer import PagePacker
from crawlkit.engine.raised_errors import RaisedErrors
from crawlkit.engine.recorded_fetch import RecordedFetcher
from crawlkit.engine.recorded_web import RecordedWeb
from crawlkit.engine.reopening import carry_over
from crawlkit.engine.request_headers import RequestHeaders
from crawlkit.engine.revalidation import Revalidator
from crawlkit.engine.runtime import SpiderRuntime
from crawlkit.engine.side_requests import SideRequests
from crawlkit.model.leases import Lease
from crawlkit.model.request import Fingerprinter
from crawlkit.model.results import Outcome
from crawlkit.model.rows import JobState
from crawlkit.model.settings import Settings
from crawlkit.outputs.output import Output
from crawlkit.rules.runs import close_run
from crawlkit.spider.context import Context, LogSource
from crawlkit.spider.definition import SpiderDefinition, has_login
from crawlkit.spider.plugin import Plugin, defines
from crawlkit.spider.request import Request, check_owner
from crawlkit.store.interfaces import JobWriter


class Engine:
    """Owns the actors. Each is given only the parts that it uses, and none is given this."""

    def __init__(
        self,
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
    ) -> None:
        """`job` is the job's state as it was when this process joined the run."""
        self._spider = spider
        self._hooks = hooks
        self._store = store
        self._job = job
        self._control = control
        self._errors = errors
        in_order = recorded is not None and recorded.in_order
        self._concurrency = 1 if in_order else settings.concurrent_requests
        self._parser_tasks = 1 if in_order else settings.parsers

        # Each lease gives one message at each stage, so no channel needs more room than that.
        credits = settings.credits
        to_fetchers, self._leases = trio.open_memory_channel[Lease](credits)
        to_parsers, self._pages = trio.open_memory_channel[ParserInput](credits)
        self._to_dedup, self._unchecked = trio.open_memory_channel[Outcome | EnqueueRequests](
            credits
        )
        to_journal, self._uncommitted = trio.open_memory_channel[Outcome | Command](2 * credits)
        self._commits = journal = CommitQueue(to_journal)

        backlog = Backlog()
        self._large_values = large_values = LargeValues(store)
        packer = PagePacker(settings, job, store_keeps_pages=store.keeps_pages)
        self._login = login = Login(
            store=store, hooks=hooks, journal=journal, control=control, log=log
        )
        answers = AnswerChecker(
            store=store, settings=settings, client=client, hooks=hooks, journal=journal
        )
        side_requests = SideRequests(
            store=store,
            settings=settings,
            client=client,
            hooks=hooks,
            answers=answers,
            login=login,
            journal=journal,
        )
        direct_fetcher: DirectFetcher | RecordedFetcher
        page_fetcher: PageFetcher | RecordedFetcher
        if recorded:
            direct_fetcher = page_fetcher = RecordedFetcher(
                web=recorded, hooks=hooks, answers=answers, packer=packer, large_values=large_values
            )
        else:
            direct_fetcher = DirectFetcher(
                store=store,
                settings=settings,
                client=client,
                hooks=hooks,
                answers=answers,
                side_requests=side_requests,
                login=login,
                packer=packer,
                journal=journal,
                control=control,
                log=log,
            )
            page_fetcher = PageFetcher(
                settings=settings,
                client=client,
                hooks=hooks,
                answers=answers,
                side_requests=side_requests,
                login=login,
                revalidator=Revalidator(store) if job.incremental else None,
                fingerprinter=fingerprinter,
                packer=packer,
                large_values=large_values,
            )
        self._runtime = SpiderRuntime(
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
        self._scheduler = Scheduler(
            store=store,
            settings=settings,
            run=job.run,
            control=control,
            limits=limits,
            backlog=backlog,
            fetchers=to_fetchers,
        )
        self._fetcher = Fetcher(
            store=store,
            client=client,
            pages=page_fetcher,
            large_values=large_values,
            side_requests=side_requests,
            errors=errors,
            scheduler=self._scheduler,
            backlog=backlog,
            parsers=to_parsers,
            journal=journal,
        )
        self._parser = Parser(
            settings=settings,
            spider=spider,
            hooks=hooks,
            store=store,
            log=log,
            errors=errors,
            backlog=backlog,
            control=control,
            dedup=self._to_dedup,
        )
        self._dedup = Dedup(
            settings=settings,
            fingerprinter=fingerprinter,
            now=store.now,
            backlog=backlog,
            journal=journal,
        )
        self._journal = Journal(
            store=store,
            settings=settings,
            run=job.run,
            control=control,
            scheduler=self._scheduler,
            dedup=self._dedup,
            logger=EventLogger(log),
            recorded=recorded,
        )
        self._seeder = Seeder(
            store=store,
            run=job.run,
            sources=starts,
            control=control,
            scheduler=self._scheduler,
            dedup=self._to_dedup,
            journal=journal,
        )

    async def crawl(
        self,
        source: LogSource,
        outputs: Sequence[Output],
        *,
        resuming: bool,
        plugins: Sequence[Plugin] | None,
        calls_on_start: bool,
        calls_on_close: bool,
    ) -> None:
        """Crawl until the run finishes or pauses. With None for `plugins`, no actor runs."""
        source = attrs.evolve(source, submit=self._submit)
        actors = [] if plugins is None else self._actors(source, plugins)
        consumers = Consumers(
            [*actors, *output_consumers(source, outputs)],
            store=self._store,
            source=source,
            control=self._control,
        )
        with self._spider._attached(self._runtime):
            async with trio.open_nursery() as nursery:
                for _ in range(self._concurrency):
                    nursery.start_soon(self._fetcher.run, self._leases)
                nursery.start_soon(self._parser.run, self._pages, self._parser_tasks)
                nursery.start_soon(self._dedup.run, self._unchecked)
                nursery.start_soon(self._journal.run, self._uncommitted)

                if calls_on_start:
                    await self._unless_signalled(partial(self._start, resuming))
                await carry_over(self._store, self._job)
                nursery.start_soon(consumers.run)
                await self._schedule(consumers)
                await self._close(consumers, calls_on_close=calls_on_close)
                nursery.cancel_scope.cancel()

    def _actors(self, source: LogSource, plugins: Sequence[Plugin]) -> list[Consumer]:
        actors = list(plugin_consumers(source, plugins))
        if defines(self._spider, SpiderDefinition, "on_error"):
            body = partial(report_failures, self._hooks, self._errors, self._store)
            actors.append(Consumer("on_error", Context(source, "on_error"), body, is_actor=True))
        return actors

    async def _start(self, resuming: bool) -> None:
        with calling_as(Caller(starting=True)):
            await self._call_hook("on_start", resuming)
        if has_login(self._spider) and not self._control.pause:
            await self._login.start()

    async def _schedule(self, consumers: Consumers) -> None:
        async with trio.open_nursery() as seeding:
            if not (self._control.pause or self._job.seeded):
                seeding.start_soon(self._seeder.run)
            await self._scheduler.run(consumers.actors_caught_up)
            seeding.cancel_scope.cancel()

    async def _close(self, consumers: Consumers, *, calls_on_close: bool) -> None:
        """Let the consumers catch up, then record that the run has finished or paused."""
        if await consumers.finish():
            self._control.withdraw_pause()
        pause = self._control.pause
        if calls_on_close:
            await self._call_hook("on_close")
        await self._commits.commit(partial(close_run, run=self._job.run, pause=pause))

    async def _submit(self, requests: Sequence[Request]) -> None:
        """Enqueue requests for a plugin's actor, and wait until they are durable."""
        for request in requests:
            if not isinstance(request, Request):
                raise TypeError(f"submit() takes requests, not a {type(request).__name__}.")
            check_owner(request, self._spider)
        message = EnqueueRequests(
            requests=[candidate_from(request) for request in requests],
            walks=(),
            start=False,
            is_current=lambda tables: not tables.state.finished,
        )
        await self._to_dedup.send(message)
        await message.committed.wait()

    async def _call_hook(self, name: str, *arguments: object) -> None:
        try:
            await getattr(self._hooks, name)(*arguments)
        except Exception as error:
            self._control.hook_raised(name, error)

    async def _unless_signalled(self, work: Callable[[], Awaitable[None]]) -> None:
        """Do the work, but cancel it on Ctrl-C: a login may be waiting for a host that is down."""

        async def cancel_on_signal(scope: trio.CancelScope) -> None:
            await self._control.wait_for_signal()
            scope.cancel()

        async with trio.open_nursery() as nursery:
            nursery.start_soon(cancel_on_signal, nursery.cancel_scope)
            await work()
            nursery.cancel_scope.cancel()


async def fill_outputs(
    store: JobWriter, source: LogSource, outputs: Sequence[Output], control: RunControl
) -> None:
    """Bring the outputs up to date with a run that has finished already."""
    consumers = Consumers(
        list(output_consumers(source, outputs)), store=store, source=source, control=control
    )
    async with trio.open_nursery() as nursery:
        nursery.start_soon(consumers.run)
        await consumers.finish()
