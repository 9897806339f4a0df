"""Opens a job, begins or resumes its run, and starts the engine."""

import copy
import time
from collections.abc import Sequence
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path

import attrs
import trio
from msgspec.structs import replace

from crawlkit.concurrency import first_leaf
from crawlkit.engine.client import Client
from crawlkit.engine.control import RunControl
from crawlkit.engine.hooks import Hooks
from crawlkit.engine.limits import Limits
from crawlkit.engine.raised_errors import RaisedErrors
from crawlkit.engine.reopening import reopen
from crawlkit.engine.request_headers import RequestHeaders
from crawlkit.engine.wiring import Engine, fill_outputs
from crawlkit.launch import announce, job_checks
from crawlkit.launch.config import RunConfig, RunningCrawl
from crawlkit.launch.invocation import invocation_of, job_location_of, resolve_from_job
from crawlkit.launch.plugins import CLOSING_SECONDS, configure_sessions, open_plugin, report_pause
from crawlkit.launch.spider_checks import check_spider
from crawlkit.launch.starts import Starts, secret_hosts_of, seed_host_of, starts_of
from crawlkit.launch.summary import RunSummary
from crawlkit.launch.user_code import open_hooks
from crawlkit.model import schema
from crawlkit.model.errors import CrawlkitError
from crawlkit.model.events import SeedingStarted
from crawlkit.model.request import Fingerprinter
from crawlkit.model.rows import Invocation, JobState
from crawlkit.outputs.output import Output
from crawlkit.outputs.selection import RunOutputs
from crawlkit.rules.bloom import sized_for
from crawlkit.rules.retries import correct_for_clock
from crawlkit.rules.runs import (
    PauseReason,
    StartMode,
    check_acceptable,
    ignored_params,
    is_stale,
    open_run,
    starts_new_run,
)
from crawlkit.rules.transaction import Transaction
from crawlkit.spider.context import LogSource
from crawlkit.spider.definition import job_arguments
from crawlkit.spider.ignored_names import ignored_name_warnings
from crawlkit.spider.plugin import RunPause
from crawlkit.spider.sessions import SessionManager
from crawlkit.spider.settings import settings_of
from crawlkit.spider.stats import Stats
from crawlkit.spider.tracebacks import describe
from crawlkit.store.folder import Folder
from crawlkit.store.interfaces import JobWriter
from crawlkit.store.opening import JobLocation, is_remote, open_writer
from crawlkit.store.pages import forget_old_pages
from crawlkit.text.secrets import make_redactor


async def launch(config: RunConfig, store: JobWriter | None = None) -> RunSummary:
    """Crawl in the spider's own job, or in a store that the caller has opened."""
    spider = config.spider
    if spider._running:
        raise CrawlkitError("This spider is running already. Make another instance.")
    check_spider(spider)
    location = job_location_of(spider, config.settings or settings_of(spider))
    for warning in ignored_name_warnings(spider):
        config.log.warning(warning)
    if store is None and not _exists(location):
        # Check the start requests now, so that a refusal leaves no empty job behind.
        starts_of(config, JobState(), None, new_run=True)
    try:
        async with AsyncExitStack() as stack:
            if store is None:
                opening = open_writer(attrs.evolve(location, warn=config.log.warning))
                store = await stack.enter_async_context(opening)
            return await _crawl_to_an_end(store, location, config)
    except BaseExceptionGroup as group:
        error = first_leaf(group)
    raise error


def _exists(location: JobLocation) -> bool:
    return is_remote(location.location) or Folder(Path(location.location)).log.exists()


async def _crawl_to_an_end(
    store: JobWriter, location: JobLocation, config: RunConfig
) -> RunSummary:
    """Crawl until the job's run has finished, or this process pauses."""
    config = attrs.evolve(
        config, intent=await store.read(partial(_first_mode, store, location, config))
    )
    while True:
        async with AsyncExitStack() as stack:
            if summary := await _Launch(store, location, config, stack).run():
                return summary
        config.log.info("Another worker has moved the job on, so this one joins it again")
        config = attrs.evolve(config, intent=StartMode.JOIN)


def _first_mode(
    store: JobWriter, location: JobLocation, config: RunConfig, txn: Transaction
) -> StartMode:
    """Return what this process is to do with the job's run, given what the user asked for."""
    if config.restarted and config.intent is not StartMode.ACCEPT:
        return StartMode.JOIN  # It must not repeat a --fresh or a retry.
    mode = config.intent
    if mode is StartMode.CONTINUE and is_stale(txn.state, location.settings, store.now()):
        mode = StartMode.FRESH
    return store.coordinator.start_mode(txn, mode, location.settings, _started_at(store, config))


def _started_at(store: JobWriter, config: RunConfig) -> float:
    """Return the time at which the command began, on the job's clock."""
    return store.now() - (time.monotonic() - config.started)


class _Launch:
    """One process's share of one run. What it opens is closed with `stack`."""

    def __init__(
        self, store: JobWriter, location: JobLocation, config: RunConfig, stack: AsyncExitStack
    ) -> None:
        self._store = store
        self._location = location
        self._settings = location.settings
        self._config = config
        self._stack = stack
        self._control = RunControl(store.frontier.changed, config.log)
        self._plugins = config.spider.plugins if config.plugins is None else config.plugins

    async def run(self) -> RunSummary | None:
        """Return None if there is more to do: another worker has begun or reopened a run."""
        store, config, settings = self._store, self._config, self._settings
        before, job_folder = await self._snapshot(), store.scratch_dir
        new_run = starts_new_run(before, config.intent)
        given = [*config.outputs, *config.overwritten]
        if not given and not new_run:
            given = [resolve_from_job(target, job_folder) for target in before.invocation.outputs]
        starts = starts_of(config, before, job_folder, new_run=new_run)
        invocation = replace(
            invocation_of(config, settings, job_folder, given),
            ignore_params=ignored_params(before, settings),
            urls=starts.urls,
            urls_hash=starts.urls_hash,
            seed_host=await seed_host_of(starts, config.spider, settings),
        )

        # All that can be refused comes before the run is touched.
        self._check_job(before, invocation, new_run=new_run)
        sessions = configure_sessions([*self._plugins, config.spider])
        source = LogSource(store, settings, self._location.name, before, log=config.log)
        targets = [*given, *settings.outputs] if config.side_effects else []
        outputs = RunOutputs(
            targets=targets, overwritten=config.overwritten, attached=config.attached
        )
        incremental = settings.incremental
        if await _is_rekeyed(store, before, invocation):
            # Earlier items cannot be matched, so this run takes the place of a plain one before it.
            incremental = incremental and before.incremental
            await outputs.refuse_doubles(source, files_grow=incremental and new_run)
        await outputs.open(source, self._stack, new_run=new_run)
        opening = open_hooks(
            config, store, self._location, self._plugins, code_hash=invocation.source
        )
        self._hooks: Hooks = await self._stack.enter_async_context(opening)
        for plugin in self._plugins:
            await open_plugin(plugin, self._hooks, self._stack)

        if starts.read_again and (config.intent is StartMode.RETRY or not before.finished):
            await store.commit(lambda txn: txn.emit(SeedingStarted))
        resuming = await self._open_run(before, invocation, incremental=incremental)
        job = await self._snapshot()
        self._announce(before, job, resuming=resuming)
        source = attrs.evolve(source, job=job)
        opened = await outputs.for_run(source, self._stack)
        try:
            await self._work(source, opened, sessions, starts, resuming=resuming)
        except Exception as error:
            # The job may be unreadable by now, as on a full disk, so the counts are the first ones.
            await self._report_pause(PauseReason.ERROR, error, Stats.of(job))
            raise
        if suggestion := self._hooks.monitor.suggestion():
            source.notes.append(suggestion)
        summary = await self._summary(job, outputs.targets, source.notes)
        if summary and summary.pause:
            await self._report_pause(summary.pause, summary.error, summary.stats)
        return summary

    async def _report_pause(
        self, reason: PauseReason, error: Exception | None, stats: Stats
    ) -> None:
        config = self._config
        if not config.side_effects:
            return
        redact = make_redactor(job_arguments(config.spider))
        pause = RunPause(
            reason=reason.value,
            message=redact(describe(error)) if error else "",
            stats=stats,
            spider_name=self._location.name,
            at=self._store.now(),
        )
        await report_pause(self._plugins, self._hooks, pause, config.log)

    async def _snapshot(self) -> JobState:
        return await self._store.read(lambda tables: copy.deepcopy(tables.state))

    def _check_job(self, job: JobState, invocation: Invocation, *, new_run: bool) -> None:
        if self._config.intent is StartMode.ACCEPT:
            check_acceptable(job)
        if not job.run:
            return
        spider = self._config.spider
        if job_folder := self._store.scratch_dir:
            job_checks.check_not_a_copy(job, spider, job_folder)
        if new_run:
            job_checks.check_stays_incremental(job, spider)
        else:
            job_checks.check_same_spider(job, invocation)
        # Only an incremental job carries its pending requests into a new run.
        if not new_run or self._settings.incremental:
            job_checks.check_callbacks(job, spider)

    async def _open_run(
        self, before: JobState, invocation: Invocation, *, incremental: bool
    ) -> bool:
        """Begin or resume the run, and return whether it was resumed."""
        store, config, settings = self._store, self._config, self._settings
        bloom = None
        if settings.seen_filter == "bloom":
            bloom = sized_for(settings.bloom_capacity, settings.bloom_error_rate)

        started_at, utc_offset = _started_at(store, config), time.localtime().tm_gmtoff

        def begin(txn: Transaction) -> bool:
            mode = store.coordinator.start_mode(txn, config.intent, settings, started_at)
            if txn.state.run != before.run:
                # A worker that started with this one has begun the run already.
                mode = StartMode.JOIN
                self._check_job(txn.state, invocation, new_run=False)
            correct_for_clock(txn)
            return open_run(
                txn, invocation, mode, incremental=incremental, bloom=bloom, utc_offset=utc_offset
            )

        resuming = await store.commit(begin)
        if config.intent is StartMode.RETRY:
            await reopen(store, config.retried)
        await forget_old_pages(store)
        return resuming

    def _announce(self, before: JobState, job: JobState, *, resuming: bool) -> None:
        log, now = self._config.log, self._store.now()
        if self._config.intent is StartMode.ACCEPT:
            return
        if not resuming:
            if is_stale(before, self._settings, now):
                announce.announce_stale(log, before, now)
            announce.announce_start(log, job)
        elif job.finished:
            announce.announce_finished(log, job, self._settings, now)
        else:
            announce.announce_resume(log, before, job, now)
            if self._config.intent in (StartMode.CONTINUE, StartMode.JOIN):
                announce.warn_if_edited(log, before, job)

    async def _work(
        self,
        source: LogSource,
        outputs: Sequence[Output],
        sessions: SessionManager,
        starts: Starts,
        *,
        resuming: bool,
    ) -> None:
        """Run the engine, with the background tasks beside it."""
        store, config, settings, job = self._store, self._config, self._settings, source.job
        running = RunningCrawl(
            spider=config.spider,
            settings=settings,
            store=store,
            control=self._control,
            log=config.log,
        )
        async with trio.open_nursery() as nursery:
            for task in config.background_tasks:
                nursery.start_soon(task, running)
            if job.finished:
                await fill_outputs(store, source, outputs, self._control)
            else:
                engine = self._engine(job, sessions, starts)
                accepting = config.intent is StartMode.ACCEPT  # That fetches nothing.
                await engine.crawl(
                    source,
                    outputs,
                    resuming=resuming,
                    calls_on_start=not accepting,
                    calls_on_close=config.calls_on_close and not accepting,
                    plugins=self._plugins if config.side_effects else None,
                )
            nursery.cancel_scope.cancel()

    def _engine(self, job: JobState, sessions: SessionManager, starts: Starts) -> Engine:
        store, config, settings = self._store, self._config, self._settings
        secret_hosts = secret_hosts_of(config.spider, job.invocation)
        headers = RequestHeaders(config.spider, settings, secret_hosts)
        client = Client(store, settings, sessions.sessions, headers, config.network)
        self._stack.push_async_callback(_close_client, client)
        return Engine(
            spider=config.spider,
            hooks=self._hooks,
            settings=settings,
            store=store,
            job=job,
            client=client,
            headers=headers,
            fingerprinter=Fingerprinter(job.ignored_params, _routed_sids(sessions)),
            control=self._control,
            limits=Limits(settings, config.usage, store.now),
            errors=RaisedErrors(config.on_exception),
            log=config.log,
            starts=starts.sources,
            recorded=config.recorded,
        )

    async def _summary(
        self, joined: JobState, targets: list[str], notes: Sequence[str]
    ) -> RunSummary | None:
        state, control = await self._snapshot(), self._control
        is_finished = state.finished and state.run == joined.run
        if control.pause in (None, PauseReason.REPLACED) and not is_finished:
            return None
        return RunSummary(
            address=self._location,
            state=state,
            stats=Stats.of(state),
            pause=None if state.finished else control.pause,
            error=control.error,
            outputs=targets,
            notes=notes,
            size=await self._store.size(),
            shared=self._store.coordinator.shared,
        )


async def _is_rekeyed(store: JobWriter, before: JobState, invocation: Invocation) -> bool:
    changed = before.invocation.item_key != invocation.item_key
    return changed and bool(await store.read(lambda tables: tables.scan(schema.ITEMS, limit=1)))


def _routed_sids(manager: SessionManager) -> frozenset[str]:
    """Return the names of the sessions in which `#/route` names a page."""
    return frozenset(
        sid for sid, session in manager.sessions.items() if session.has_fragment_routes
    )


async def _close_client(client: Client) -> None:
    with trio.move_on_after(CLOSING_SECONDS, shield=True):
        await client.close()
