"""Opens a job and all that its run needs, runs the engine, and sums up the result."""

from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

import attrs
import trio

from crawlkit.concurrency import first_leaf
from crawlkit.engine.actors.seeder import Source
from crawlkit.engine.control import Limits, RunControl
from crawlkit.engine.fetching.client import Client
from crawlkit.engine.fetching.request_headers import RequestHeaders
from crawlkit.engine.lifecycle import Lifecycle, fill_outputs
from crawlkit.engine.user_code.errors import RaisedErrors
from crawlkit.engine.user_code.hooks import Hooks
from crawlkit.engine.wiring import build_actors
from crawlkit.launch.config import RunConfig, RunningCrawl
from crawlkit.launch.invocation import job_location_of
from crawlkit.launch.run_opener import RunOpener, RunPlan, first_mode
from crawlkit.launch.site_notes import site_notes
from crawlkit.launch.spider_checks import check_spider
from crawlkit.launch.starts import secret_hosts_of, starts_of
from crawlkit.launch.summary import RunSummary
from crawlkit.launch.user_code import (
    CLOSING_SECONDS,
    configure_sessions,
    open_hooks,
    open_plugin,
    report_pause,
)
from crawlkit.model.errors import CrawlkitError
from crawlkit.model.request import Fingerprinter
from crawlkit.model.rows import JobState
from crawlkit.outputs.output import Output
from crawlkit.outputs.registry import is_stdout
from crawlkit.outputs.runs import output_states
from crawlkit.outputs.selection import RunOutputs
from crawlkit.outputs.targets import format_suffix
from crawlkit.rules.runs import PauseReason, StartMode
from crawlkit.spider.context import FIRST_RUN
from crawlkit.spider.definition import is_running, job_arguments
from crawlkit.spider.ignored_names import ignored_name_warnings
from crawlkit.spider.log_source import LogSource
from crawlkit.spider.plugin import RunPause, SessionManager
from crawlkit.spider.settings import settings_of
from crawlkit.spider.stats import Stats
from crawlkit.spider.tracebacks import describe
from crawlkit.store.interfaces import JobWriter
from crawlkit.store.lmdb.folder import Folder
from crawlkit.store.opening import JobLocation, is_remote, open_writer
from crawlkit.store.packing import pack_log
from crawlkit.store.reading import state_of
from crawlkit.text.redaction import make_redactor


async def launch(config: RunConfig, store: JobWriter | None = None) -> RunSummary:
    """Crawl in the spider's own job, or in a store that the caller has opened."""
    spider = config.spider
    if is_running(spider):
        raise CrawlkitError("This spider is running already. Make another instance.")
    check_spider(spider)
    location = job_location_of(spider, config.settings or settings_of(spider))
    for warning in ignored_name_warnings(spider):
        config.log.warning(warning)
    if store is None and not _exists(location):
        # Check the start requests now, so that a refusal leaves no empty job behind.
        starts_of(config, JobState(), None, new_run=True)
    try:
        if store is not None:
            return await _crawl_to_an_end(store, location, config)
        target = attrs.evolve(location, warn=config.log.warning, restarted=config.restarted)
        async with open_writer(target) as store:
            summary = await _crawl_to_an_end(store, location, config)
            has_packed = await pack_log(store, config.log.info)
            return attrs.evolve(summary, size=await store.size()) if has_packed else summary
    except BaseExceptionGroup as group:
        error = first_leaf(group)
    raise error


def _exists(location: JobLocation) -> bool:
    return is_remote(location.location) or Folder(Path(location.location)).log.exists()


async def _crawl_to_an_end(
    store: JobWriter, location: JobLocation, config: RunConfig
) -> RunSummary:
    """Crawl until the job's run has finished, or this process pauses."""
    mode = await first_mode(store, location.settings, config)
    while True:
        async with AsyncExitStack() as stack:
            share = _Launch(store, location, attrs.evolve(config, mode=mode), stack)
            if summary := await share.run():
                return summary
        config.log.info("Another worker has moved the job on, so this one joins it again")
        mode = StartMode.JOIN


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
        store, config, settings, stack = self._store, self._config, self._settings, self._stack
        opener = RunOpener(store, settings, config)

        # All that can be refused comes before the run is touched.
        plan = await opener.plan()
        sessions = configure_sessions([*self._plugins, config.spider], settings)
        source = LogSource(store, settings, self._location.name, plan.before, log=config.log)
        outputs = await self._open_outputs(plan, source)
        hooks = await stack.enter_async_context(
            open_hooks(
                config, store, self._location, self._plugins, code_hash=plan.invocation.source
            )
        )
        for plugin in self._plugins:
            await open_plugin(plugin, hooks, stack)

        job, resuming = await opener.open(plan)
        source = attrs.evolve(source, job=job)
        opened = await outputs.for_run(source, stack)
        late = await _late_outputs(store, job, opened)
        try:
            async with self._background_tasks(source):
                if job.finished:
                    await fill_outputs(store, source, opened, self._control)
                else:
                    lifecycle = self._build_engine(job, hooks, sessions, plan.starts.sources)
                    await lifecycle.run(source, opened, resuming=resuming)
        except Exception as error:
            # The job may be unreadable by now, as on a full disk, so the counts are the first ones.
            await self._report_pause(hooks, PauseReason.ERROR, error, Stats.of(job))
            raise

        if suggestion := hooks.monitor.advice.suggestion():
            source.notes.append(suggestion)
        summary = await self._summary(job, outputs.targets, late, source.notes)
        if summary and summary.pause:
            await self._report_pause(hooks, summary.pause, summary.error, summary.stats)
        return summary

    async def _open_outputs(self, plan: RunPlan, source: LogSource) -> RunOutputs:
        config = self._config
        targets = [*plan.outputs, *self._settings.outputs] if config.side_effects else []
        outputs = RunOutputs(
            targets=targets, overwritten=config.overwritten, attached=config.attached
        )
        if plan.rekeyed:
            await outputs.refuse_doubles(source, files_grow=plan.incremental and plan.new_run)
        await outputs.open(source, self._stack, new_run=plan.new_run)
        return outputs

    @asynccontextmanager
    async def _background_tasks(self, source: LogSource) -> AsyncIterator[None]:
        config = self._config
        running = RunningCrawl(
            spider=config.spider,
            settings=self._settings,
            store=self._store,
            control=self._control,
            log=config.log,
            failing_outputs=source.failing,
        )
        async with trio.open_nursery() as nursery:
            for task in config.background_tasks:
                nursery.start_soon(task, running)
            yield
            nursery.cancel_scope.cancel()

    def _build_engine(
        self, job: JobState, hooks: Hooks, sessions: SessionManager, starts: Sequence[Source]
    ) -> Lifecycle:
        store, config, settings = self._store, self._config, self._settings
        secret_hosts = secret_hosts_of(config.spider, job.invocation)
        headers = RequestHeaders(config.spider, settings, secret_hosts)
        client = Client(store, settings, sessions.sessions, headers, hooks.loop, config.network)
        self._stack.push_async_callback(_close_client, client)
        errors = RaisedErrors(config.on_exception)
        actors = build_actors(
            spider=config.spider,
            hooks=hooks,
            settings=settings,
            store=store,
            job=job,
            client=client,
            headers=headers,
            fingerprinter=Fingerprinter(job.ignored_params, _routed_sids(sessions)),
            control=self._control,
            limits=Limits(settings, config.usage, store.now),
            errors=errors,
            log=config.log,
            starts=starts,
            recorded=config.recorded,
        )
        fetches = config.mode is not StartMode.ACCEPT
        return Lifecycle(
            actors=actors,
            spider=config.spider,
            hooks=hooks,
            store=store,
            job=job,
            control=self._control,
            errors=errors,
            plugins=self._plugins,
            side_effects=config.side_effects,
            calls_on_start=fetches,
            calls_on_close=fetches and config.calls_on_close,
        )

    async def _report_pause(
        self, hooks: Hooks, reason: PauseReason, error: Exception | None, stats: Stats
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
        await report_pause(self._plugins, hooks, pause, config.log)

    async def _summary(
        self, joined: JobState, targets: list[str], late: list[str], notes: Sequence[str]
    ) -> RunSummary | None:
        state, control = await state_of(self._store), self._control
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
            late_outputs=[target for target in targets if target in late],
            notes=[*notes, *await self._store.read(site_notes)],
            size=await self._store.size(),
            shared=self._store.coordinator.shared,
        )


async def _late_outputs(store: JobWriter, job: JobState, outputs: Sequence[Output]) -> list[str]:
    """Return the targets that are new to an incremental job, and so lack its earlier items."""
    if not job.incremental or job.run <= max(job.frontier_epoch, 1):
        return []
    # One that an earlier process of this run began is still new: that process may have been killed.
    states = await output_states(store)
    known = {name for name, state in states.items() if state.get(FIRST_RUN) != job.run}
    # A file that takes the place of another of its format is the next in a series of dated files.
    replaced = {format_suffix(name) for name in known - {output.name for output in outputs}}
    return [
        output.target
        for output in outputs
        if output.name not in known
        and format_suffix(output.name) not in replaced
        and not (output.overwrite or is_stdout(output.name))
    ]


def _routed_sids(manager: SessionManager) -> frozenset[str]:
    """Return the names of the sessions in which `#/route` names a page."""
    return frozenset(
        sid for sid, session in manager.sessions.items() if session.has_fragment_routes
    )


async def _close_client(client: Client) -> None:
    with trio.move_on_after(CLOSING_SECONDS, shield=True):
        await client.close()
