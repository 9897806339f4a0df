"""Opens a job, begins or resumes its run, and sets the actors going."""

import copy
import os
from collections.abc import Sequence
from contextlib import AsyncExitStack
from pathlib import Path

import attrs
import trio
from msgspec.structs import replace

from crawlkit.concurrency import first_leaf
from crawlkit.engine.actors.consumers import Consumers, output_context
from crawlkit.engine.actors.seeder import reopen
from crawlkit.engine.client import Client
from crawlkit.engine.crawl import Crawl
from crawlkit.engine.runtime import SpiderRuntime
from crawlkit.engine.wiring import fill_outputs, run_actors
from crawlkit.launch.config import (
    RunConfig,
    check_spider,
    invocation_of,
    job_location_of,
    resolve_from_job,
)
from crawlkit.launch.starts import starts_of
from crawlkit.launch.summary import RunSummary
from crawlkit.model import schema
from crawlkit.model.errors import CrawlkitError, UsageError
from crawlkit.model.events import SeedingStarted
from crawlkit.model.request import NO_CALLBACK
from crawlkit.model.rows import Invocation, JobState
from crawlkit.model.settings import Settings
from crawlkit.outputs.database import DatabaseOutput
from crawlkit.outputs.file import FileOutput
from crawlkit.outputs.output import Output
from crawlkit.outputs.registry import output_for
from crawlkit.rules.bloom import sized_for
from crawlkit.rules.runs import PauseReason, StartMode, open_run, starts_new_run
from crawlkit.rules.transaction import Transaction
from crawlkit.spider.context import LogSource
from crawlkit.spider.definition import SpiderDefinition
from crawlkit.spider.plugin import Plugin
from crawlkit.spider.sessions import SessionManager
from crawlkit.spider.settings import near_misses, settings_of
from crawlkit.spider.stats import Stats
from crawlkit.spider.tracebacks import wrap_user_error
from crawlkit.store.disk import DiskStore
from crawlkit.store.folder import Folder
from crawlkit.store.interfaces import JobWriter
from crawlkit.store.opening import JobLocation, is_remote, open_writer
from crawlkit.text.formatting import plural
from crawlkit.text.redaction import is_secret_name
from crawlkit.web.urls import parse_url

_CLOSING_SECONDS = 30


async def launch(plan: RunConfig, store: JobWriter | None = None) -> RunSummary:
    """Crawl in the spider's own job, or in a store that the caller has opened."""
    spider = plan.spider
    if spider._running:
        raise CrawlkitError("This spider is running already. Make another instance.")
    check_spider(spider)
    settings = plan.settings or settings_of(spider)
    for name, nearest in near_misses(spider):
        plan.log.warning(f"{name} is not a setting, so it has no effect. Did you mean {nearest}?")
    if hasattr(spider, "custom_settings"):
        plan.log.warning(
            "custom_settings has no effect. Write each setting on the class: download_delay = 2"
        )
    address = job_location_of(spider, settings)
    if not (store or is_remote(address.location) or Folder(Path(address.location)).log.exists()):
        starts_of(
            plan, JobState(), None, new_run=True
        )  # A refusal should leave no empty job behind.
    try:
        async with AsyncExitStack() as job:
            opening = open_writer(attrs.evolve(address, warn=plan.log.warning))
            store = store or await job.enter_async_context(opening)
            if store.coordinator.shared and plan.intent is StartMode.CONTINUE:
                plan = attrs.evolve(plan, intent=StartMode.JOIN)
            while True:
                async with AsyncExitStack() as stack:
                    if report := await _crawl_in(store, address, plan, stack):
                        return report
                plan.log.info("Another worker has moved the job on, so this one joins it again")
                plan = attrs.evolve(plan, intent=StartMode.JOIN)
    except BaseExceptionGroup as group:
        error = first_leaf(group)
    raise error


def anchor_of(store: JobWriter) -> Path | None:
    return store.folder.path if isinstance(store, DiskStore) else None


async def _snapshot(store: JobWriter) -> JobState:
    return await store.read(lambda tables: copy.deepcopy(tables.state))


async def _crawl_in(
    store: JobWriter, address: JobLocation, plan: RunConfig, stack: AsyncExitStack
) -> RunSummary | None:
    """None if there is more to do, because another worker has begun or reopened a run."""
    spider, settings, before = plan.spider, address.settings, await _snapshot(store)
    new_run, anchor = starts_new_run(before, plan.intent), anchor_of(store)
    given = [*plan.outputs, *plan.overwritten]
    if not given and not new_run:
        given = [resolve_from_job(target, anchor) for target in before.invocation.outputs]
    starts = starts_of(plan, before, anchor, new_run=new_run)
    invocation = replace(
        invocation_of(plan, anchor, given), urls=starts.urls, urls_hash=starts.urls_hash
    )
    _check_job(before, invocation, plan, new_run=new_run)
    if new_run and before.incremental and "incremental" not in dir(spider):
        raise UsageError(
            "This job's last run was incremental, and a plain one would replace the files that it"
            " has grown. Add --incremental, or say that you mean it with -s incremental=False."
        )

    # All that can be refused comes before the run is touched.
    sessions = _sessions(plan)
    feed = LogSource(store, settings, address.name, before, log=plan.log)
    targets = [*given, *settings.outputs] if plan.side_effects else []
    outputs = _distinct([output_for(t, overwrite=t in plan.overwritten) for t in targets])
    incremental = settings.incremental
    if await _is_rekeyed(store, before, invocation):
        # Earlier items cannot be matched, so this run takes the place of a plain one before it.
        incremental = incremental and before.incremental
        await _refuse_doubles(feed, outputs, files_grow=incremental and new_run)
    await open_outputs([*outputs, *plan.attached], feed, stack)
    for plugin in spider.plugins:
        await _open_plugin(plugin, plan, stack)

    if starts.read_again and (plan.intent is StartMode.RETRY or not before.finished):
        await store.commit(lambda txn: txn.emit(SeedingStarted))
    resuming = await _begin(store, plan, invocation, settings, before.run, incremental)
    feed.job = await _snapshot(store)
    _announce(plan, before, feed.job, resuming=resuming)
    client = Client(store, settings, sessions.sessions, plan.network)
    stack.push_async_callback(_close, client)
    if isinstance(spider.start_urls, Sequence):
        client.trust(url for text in spider.start_urls if (url := parse_url(str(text))))
    crawl = Crawl(spider, settings, spider.plugins, store, feed.job, client, plan.log)
    acting = plan.side_effects and not feed.job.finished
    followers = Consumers(crawl, feed, [*outputs, *plan.attached], actors=acting)
    spider._running = SpiderRuntime(crawl)
    stack.callback(setattr, spider, "_running", None)
    async with trio.open_nursery() as nursery:
        for companion in plan.background_tasks:
            nursery.start_soon(companion, crawl)
        if feed.job.finished:
            await fill_outputs(followers)
        else:
            await run_actors(crawl, feed, followers, starts.sources, resuming=resuming)
        nursery.cancel_scope.cancel()

    state = await _snapshot(store)
    if crawl.pause in (None, PauseReason.REPLACED) and not (
        state.finished and state.run == feed.job.run
    ):
        return None
    return RunSummary(
        address=address,
        state=state,
        stats=Stats.of(state),
        pause=None if state.finished else crawl.pause,
        error=crawl.error,
        outputs=[output.target for output in outputs],
        notes=feed.notes,
        size=await store.size(),
        shared=store.coordinator.shared,
    )


async def _begin(
    store: JobWriter,
    plan: RunConfig,
    invocation: Invocation,
    settings: Settings,
    last_run: int,
    incremental: bool,
) -> bool:
    bloom = None
    if settings.seen_filter == "bloom":
        bloom = sized_for(settings.bloom_capacity, settings.bloom_error_rate)

    def begin(txn: Transaction) -> bool:
        intent = plan.intent
        if txn.state.run != last_run:
            # A worker that started with this one has begun the run already.
            intent = StartMode.JOIN
            _check_job(txn.state, invocation, attrs.evolve(plan, intent=intent), new_run=False)
        return open_run(txn, invocation, intent, incremental=incremental, bloom=bloom)

    resuming = await store.commit(begin)
    if plan.intent is StartMode.RETRY:
        await reopen(store, plan.retried)
    run = await store.read(lambda tables: tables.state.run)
    if run > 2 and not settings.incremental:
        await store.forget_pages(before_run=run - 1)
    return resuming


def _check_job(before: JobState, invocation: Invocation, plan: RunConfig, *, new_run: bool) -> None:
    last = before.invocation
    if not before.run or (plan.intent is StartMode.FRESH and not plan.spider.settings.incremental):
        return
    if not new_run and _identity(last) != _identity(invocation):
        other = f"the spider {last.name}" if last.name != invocation.name else "other arguments"
        raise CrawlkitError(
            f"This job holds a run that was begun with {other}."
            " Continue it as it was begun, name another job with --job, or abandon it with --fresh."
        )
    for name, pending in before.callbacks.items():
        if name != NO_CALLBACK and not callable(getattr(plan.spider, name, None)):
            way_out = "" if before.incremental else ", or abandon the run with --fresh"
            raise CrawlkitError(
                f"{pending:,} pending requests have the callback {name}(), which the spider no"
                f" longer has. Put it back (`{name} = its_new_name` will do){way_out}."
            )


async def _is_rekeyed(store: JobWriter, before: JobState, invocation: Invocation) -> bool:
    changed = before.invocation.item_key != invocation.item_key
    return changed and bool(await store.read(lambda tables: tables.scan(schema.ITEMS, limit=1)))


async def _refuse_doubles(feed: LogSource, outputs: Sequence[Output], *, files_grow: bool) -> None:
    cursors = await feed.store.cursors()
    for output in outputs:
        keeps = isinstance(output, DatabaseOutput) or (
            files_grow and isinstance(output, FileOutput)
        )
        is_there = "://" in output.target or os.path.exists(os.path.expanduser(output.target))
        if (
            keeps
            and is_there
            and not output.overwrite
            and output_context(feed, output).name in cursors
        ):
            raise CrawlkitError(
                f"item_key has changed, so {output.target} would get a second copy of the items"
                " that it has. Move it away, name another output, or, once its items may go,"
                " give it to -O."
            )


def _identity(invocation: Invocation) -> tuple[str, dict[str, str]]:
    """A token may be renewed in mid-run, when --job names the job."""
    arguments = invocation.arguments.items()
    return invocation.name, {name: text for name, text in arguments if not is_secret_name(name)}


def _announce(plan: RunConfig, before: JobState, job: JobState, *, resuming: bool) -> None:
    name, stats = job.invocation.name, Stats.of(job)
    if not resuming:
        carried = f", with {job.pending:,} requests carried over" if job.pending else ""
        plan.log.info(f"Starting run {job.run} of {name}{carried}")
        return
    if job.finished:
        plan.log.info(f"Run {job.run} of {name} has finished already. --fresh begins the next")
        return
    verb = "Resuming" if job.opened_at > max(before.opened_at, job.started_at) else "Joining"
    plan.log.info(
        f"{verb} run {job.run} of {name}: {plural(stats.pages_count, 'page')} done,"
        f" {plural(stats.items_scraped, 'item')}, {plural(stats.pending, 'request')} pending"
    )
    continues = plan.intent in (StartMode.CONTINUE, StartMode.JOIN)
    if before.invocation.source != job.invocation.source and before.run == job.run and continues:
        plan.log.warning(
            "The spider's file has changed since the run paused. Pages that are done keep their"
            " items; use --fresh to start the run again."
        )


def _sessions(plan: RunConfig) -> SessionManager:
    manager = SessionManager()
    owners: list[Plugin | SpiderDefinition] = [*plan.spider.plugins, plan.spider]
    for owner in owners:
        try:
            owner.configure_sessions(manager)
        except CrawlkitError:
            raise
        except Exception as error:
            raise wrap_user_error(f"{type(owner).__name__}.configure_sessions", error) from error
    return manager


def _distinct(outputs: Sequence[Output]) -> list[Output]:
    by_name: dict[str, Output] = {}
    for output in outputs:
        by_name.setdefault(output.name, output).overwrite |= output.overwrite
    return list(by_name.values())


async def open_outputs(outputs: Sequence[Output], feed: LogSource, stack: AsyncExitStack) -> None:
    for output in outputs:
        stack.push_async_callback(_close, output)
        context = output_context(feed, output)
        await context.load()
        await output.open(context)


async def _open_plugin(plugin: Plugin, plan: RunConfig, stack: AsyncExitStack) -> None:
    async def close() -> None:
        try:
            await _close(plugin)
        except Exception as error:
            raise wrap_user_error(f"{plugin.name}.close", error) from error

    try:
        await plugin.open(plan.spider)
    except CrawlkitError:
        raise
    except Exception as error:
        raise wrap_user_error(f"{plugin.name}.open", error) from error
    stack.push_async_callback(close)


async def _close(resource: Output | Plugin | Client) -> None:
    with trio.move_on_after(_CLOSING_SECONDS, shield=True):
        await resource.close()
