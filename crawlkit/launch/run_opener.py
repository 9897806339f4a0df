"""Decides which run a process works on, checks that it may, and records its start."""

import time
from collections.abc import Sequence
from functools import partial

import attrs
from msgspec.structs import replace

from crawlkit.engine.auditing import commit_batches, reopen
from crawlkit.launch import announce, job_checks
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
from crawlkit.store.bodies import forget_old_pages
from crawlkit.store.interfaces import JobWriter
from crawlkit.store.reading import state_of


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
        self._announce(plan.before, job, resuming=resuming)
        if config.mode is not StartMode.ACCEPT and not job.finished:
            now = store.now()
            announce.warn_of_pauses(config.log, await store.read(partial(paused_hosts, now=now)))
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

    def _announce(self, before: JobState, job: JobState, *, resuming: bool) -> None:
        log, now = self._config.log, self._store.now()
        if self._config.mode is StartMode.ACCEPT:
            return
        if not resuming:
            if is_stale(before, self._settings, now):
                announce.announce_stale(log, before, now)
            announce.announce_start(log, job)
        elif job.finished:
            announce.announce_finished(log, job, self._settings, now)
        else:
            announce.announce_resume(log, before, job, now)
            if self._config.full and job.incremental and not job.full:
                log.warning("This run was begun without --full, so add --fresh to begin a full one")
            if self._config.mode in (StartMode.CONTINUE, StartMode.JOIN):
                announce.warn_if_edited(log, before, job)


def _started_at(store: JobWriter, config: RunConfig) -> float:
    """Return the time at which the command began, on the job's clock."""
    return store.now() - (time.monotonic() - config.started)


async def _is_rekeyed(store: JobWriter, before: JobState, invocation: Invocation) -> bool:
    changed = before.invocation.item_key != invocation.item_key
    return changed and bool(await store.read(lambda tables: tables.scan(schema.ITEMS, limit=1)))
