"""Decides which run a process works on, checks that it may, and records and announces its start."""

import time
from collections.abc import Sequence
from functools import partial

import attrs
from msgspec.structs import replace

from crawlkit.engine.auditing import commit_batches, reopen
from crawlkit.launch import job_checks
from crawlkit.launch.config import RunConfig
from crawlkit.launch.invocation import invocation_of, resolve_from_job
from crawlkit.launch.starts import Starts, seed_host_of, starts_of
from crawlkit.launch.waiting_hosts import paused_hosts
from crawlkit.model import schema
from crawlkit.model.events import SeedingStarted
from crawlkit.model.rows import Invocation, JobState
from crawlkit.model.settings import Settings
from crawlkit.rules.bloom import sized_for
from crawlkit.rules.fetching.retries import correct_for_clock
from crawlkit.rules.runs import (
    StartMode,
    check_acceptable,
    drop_closed_queue,
    ignored_params,
    is_full_run_due,
    is_stale,
    open_run,
    starts_new_run,
)
from crawlkit.rules.transaction import Transaction
from crawlkit.spider.stats import Stats
from crawlkit.store.bodies import forget_old_pages
from crawlkit.store.interfaces import JobWriter
from crawlkit.store.reading import state_of
from crawlkit.text.formatting import format_duration, plural


@attrs.frozen(kw_only=True)
class RunPlan:
    """What a process is about to do. Nothing has been written to the job yet."""

    before: JobState
    new_run: bool
    incremental: bool
    rekeyed: bool  # `item_key` has changed since the job's items were delivered.
    invocation: Invocation
    starts: Starts
    outputs: Sequence[str]  # Those given to -o and -O, or else those that the run was begun with.


async def first_mode(store: JobWriter, settings: Settings, config: RunConfig) -> StartMode:
    """Return what a process is to do with the job's run, given what the user asked for."""
    if config.restarted and config.mode is not StartMode.ACCEPT:
        return StartMode.JOIN  # It must not repeat a --fresh or a retry.

    def decide(txn: Transaction) -> StartMode:
        mode = config.mode
        if mode is StartMode.CONTINUE and is_stale(txn.state, settings, store.now()):
            mode = StartMode.FRESH
        return store.coordinator.start_mode(txn, mode, settings, _started_at(store, config))

    return await store.read(decide)


class RunOpener:
    def __init__(self, store: JobWriter, settings: Settings, config: RunConfig) -> None:
        self._store = store
        self._settings = settings
        self._config = config

    async def plan(self) -> RunPlan:
        """Decide what to do, or raise CrawlkitError if this spider may not go on with the job."""
        store, config, settings = self._store, self._config, self._settings
        before, job_folder = await state_of(store), store.local_folder
        new_run = starts_new_run(before, config.mode)
        outputs = [*config.outputs, *config.overwritten]
        if not outputs and not new_run:
            outputs = [resolve_from_job(target, job_folder) for target in before.invocation.outputs]
        starts = starts_of(config, before, job_folder, new_run=new_run)
        invocation = replace(
            invocation_of(config, settings, job_folder, outputs),
            ignore_params=ignored_params(before, settings),
            urls=starts.urls,
            urls_hash=starts.urls_hash,
            seed_host=await seed_host_of(starts, config.spider, settings),
        )
        self._check_job(before, invocation, new_run=new_run)
        rekeyed = await _is_rekeyed(store, before, invocation)
        # Items of a plain run cannot be matched under a new key, so this run takes its place.
        incremental = settings.incremental and (before.incremental or not rekeyed)
        return RunPlan(
            before=before,
            new_run=new_run,
            incremental=incremental,
            rekeyed=rekeyed,
            invocation=invocation,
            starts=starts,
            outputs=outputs,
        )

    async def open(self, plan: RunPlan) -> tuple[JobState, bool]:
        """Begin or resume the run. Returns the job's state, and whether the run was resumed."""
        store, config = self._store, self._config
        is_retry = config.mode is StartMode.RETRY
        if plan.starts.read_again and (is_retry or not plan.before.finished):
            await store.commit(lambda txn: txn.emit(SeedingStarted))
        if plan.new_run and plan.incremental:
            await commit_batches(store, drop_closed_queue)
        resuming = await store.commit(partial(self._begin, plan))
        if is_retry:
            await reopen(store, config.retried)
        if not resuming:
            await forget_old_pages(store)
        job = await state_of(store)
        if config.mode is not StartMode.ACCEPT:
            await self._announce(plan.before, job, resuming=resuming)
        return job, resuming

    def _begin(self, plan: RunPlan, txn: Transaction) -> bool:
        store, config, settings = self._store, self._config, self._settings
        mode = store.coordinator.start_mode(txn, config.mode, settings, _started_at(store, config))
        if txn.state.run != plan.before.run:
            # A worker that started with this one has begun the run already.
            mode = StartMode.JOIN
            self._check_job(txn.state, plan.invocation, new_run=False)
        bloom = None
        if settings.seen_filter == "bloom":
            bloom = sized_for(settings.bloom_capacity, settings.bloom_error_rate)
        correct_for_clock(txn)
        return open_run(
            txn,
            plan.invocation,
            mode,
            incremental=plan.incremental,
            bloom=bloom,
            utc_offset=time.localtime().tm_gmtoff,
            full=plan.incremental
            and (config.full or is_full_run_due(txn.state, settings, txn.now)),
        )

    def _check_job(self, job: JobState, invocation: Invocation, *, new_run: bool) -> None:
        if self._config.mode is StartMode.ACCEPT:
            check_acceptable(job)
        if not job.run:
            return
        spider = self._config.spider
        same_scope = invocation.scope == job.invocation.scope
        job_checks.check_not_a_copy(job, spider, self._store, same_scope=same_scope)
        if new_run:
            job_checks.check_stays_incremental(job, spider)
        else:
            job_checks.check_same_spider(job, invocation)
        # Only an incremental job carries its pending requests into a new run.
        if not new_run or self._settings.incremental:
            job_checks.check_callbacks(job, spider)

    async def _announce(self, before: JobState, job: JobState, *, resuming: bool) -> None:
        """Say which run this is. `before` is the job's state before this process joined it."""
        log, now = self._config.log, self._store.now()
        if not resuming:
            self._announce_start(before, job, now)
        elif job.finished:
            self._announce_finished(job, now)
            return
        else:
            self._announce_resume(before, job, now)
        # The run may seem to hang, if an earlier process was told to wait.
        for host in await self._store.read(partial(paused_hosts, now=now)):
            log.warning(f"{host.host} {host.reason}, so its requests wait")

    def _announce_start(self, before: JobState, job: JobState, now: float) -> None:
        log = self._config.log
        if is_stale(before, self._settings, now):
            age = format_duration(now - before.started_at)
            log.info(
                f"Run {before.run} began {age} ago, which is past fresh_after, so it is abandoned"
            )
        carried = f", with {plural(job.pending, 'request')} carried over" if job.pending else ""
        log.info(f"Starting run {job.run} of {job.invocation.name}{carried}")

    def _announce_finished(self, job: JobState, now: float) -> None:
        """Say that a worker has come too late to crawl. It is a warning, so that cron shows it."""
        age = format_duration(max(now - job.finished_at, 0.0))
        window = format_duration(self._settings.join_window)
        self._config.log.warning(
            f"Run {job.run} of {job.invocation.name} finished {age} ago, so this worker only fills"
            f" its outputs. The next run begins {window} after the end (join_window), or now with"
            " --fresh"
        )

    def _announce_resume(self, before: JobState, job: JobState, now: float) -> None:
        config, log, stats = self._config, self._config.log, Stats.of(job)
        # `opened_at` moves only if no other worker was crawling.
        verb = "Resuming" if job.opened_at > max(before.opened_at, job.started_at) else "Joining"
        age = format_duration(max(now - job.started_at, 0.0))
        items = stats.items_scraped + job.announced  # As the progress line counts them.
        log.info(
            f"{verb} run {job.run} of {job.invocation.name}:"
            f" {plural(stats.pages_count, 'page')} done, {plural(items, 'item')},"
            f" {plural(stats.pending, 'request')} pending. It began {age} ago"
        )
        if config.full and job.incremental and not job.full:
            log.warning("This run was begun without --full, so add --fresh to begin a full one")
        was_edited = before.run == job.run and before.invocation.source != job.invocation.source
        if was_edited and config.mode in (StartMode.CONTINUE, StartMode.JOIN):
            log.warning(
                "The spider's file has changed since the run paused. Pages that are done keep their"
                " items; use --fresh to start the run again."
            )


def _started_at(store: JobWriter, config: RunConfig) -> float:
    """Return the time at which the command began, on the job's clock."""
    return store.now() - (time.monotonic() - config.started)


async def _is_rekeyed(store: JobWriter, before: JobState, invocation: Invocation) -> bool:
    changed = before.invocation.item_key != invocation.item_key
    return changed and bool(await store.read(lambda tables: tables.scan(schema.ITEMS, limit=1)))
