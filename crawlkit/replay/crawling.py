"""Runs the real engine against the archive."""

from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import aclosing
from itertools import groupby, islice
from typing import Any

import attrs
import trio
from structlog.typing import FilteringBoundLogger

from crawlkit.engine.actors.seeder import Source
from crawlkit.launch.config import RunConfig, RunningCrawl
from crawlkit.launch.invocation import code_hash
from crawlkit.launch.launcher import launch
from crawlkit.launch.starts import starts_of
from crawlkit.model import schema
from crawlkit.model.rows import JobState
from crawlkit.model.schema import Rows
from crawlkit.model.settings import INVOCATION_LIMITS, Settings
from crawlkit.replay.archive import Archive, PageVersion
from crawlkit.replay.findings import Findings
from crawlkit.replay.replay_store import ReplayStore
from crawlkit.replay.scratch_tables import ScratchTable, key_of
from crawlkit.replay.stored_web import NotStored, StoredPageReader, StoredWeb
from crawlkit.rules.runs import PauseReason
from crawlkit.spider.definition import SpiderDefinition
from crawlkit.spider.plugin import Plugin
from crawlkit.spider.request import Request, request_of
from crawlkit.store.interfaces import JobReader
from crawlkit.store.reading import Advance, table_batches
from crawlkit.supervision.supervisor import current_supervision

# `start_requests` may never end. If the job did not read it to its end, a replay stops reading
# this many unknown requests past those that are pending.
_UNKNOWN_STARTS = 1000
# How many requests are leased ahead, and so committed together.
_BATCH = 64
_PROGRESS_SECONDS = 0.1


@attrs.frozen(kw_only=True)
class ReplayConfig:
    """All that decides a replay's crawl."""

    spider: SpiderDefinition
    log: FilteringBoundLogger
    job: JobState
    # Only these pages, with their recorded requests. No link is followed.
    only: Sequence[PageVersion] = ()
    # Whether pages that no link reaches go to their recorded callbacks.
    incremental: bool = False
    # Settings that were typed for this replay, and so are left as they are.
    typed: frozenset[str] = frozenset()
    stops_at_error: bool = False
    # Plugins that watch the spider from this process. Their steps come after all others.
    observers: Sequence[Plugin] = ()


@attrs.frozen
class ReplayCrawl:
    """How a replay's crawl ended."""

    findings: Findings
    paused: bool
    raised: BaseException | None  # The first that a callback raised, if asked to stop there.


async def run_replay(
    config: ReplayConfig, store: JobReader, archive: Archive, rows: Rows, advance: Advance
) -> ReplayCrawl:
    """Run the spider over the archive's pages, in a throwaway job."""
    settings, findings = _offline_settings(config), Findings(rows)
    originals = ScratchTable(rows, "originals", bytes)
    async for batch in table_batches(store, schema.ORIGINALS.name):
        for text, row in batch:
            originals[text] = schema.ORIGINALS.decode(row).page
    web = StoredWeb(
        loader=StoredPageReader(store, settings),
        archive=archive,
        findings=findings,
        originals=originals,
        repeats=ScratchTable(rows, "repeats", int),
        settings=settings,
        in_order=settings.callback_workers == 1 and "concurrent_requests" not in config.typed,
        follows_links=not config.only,
        is_incremental=config.incremental,
        runs_crashed_pages=_runs_crashed_pages(config, settings),
    )
    unlinked = _unlinked(config, archive, rows)
    replay_store = ReplayStore(rows=rows, job=store, archive=archive, web=web, unlinked=unlinked)
    raised: list[BaseException] = []
    has_raised = trio.Event()

    def note_exception(error: BaseException) -> None:
        if config.stops_at_error and not _is_lack_of_a_page(error):
            raised.append(error)
            has_raised.set()

    async def stop_at_error(crawl: RunningCrawl) -> None:
        await has_raised.wait()
        crawl.control.stop(PauseReason.ASKED)

    async def show_progress(crawl: RunningCrawl) -> None:
        while True:
            advance(findings.replayed / max(archive.page_count, 1))
            await trio.sleep(_PROGRESS_SECONDS)

    run_config = RunConfig(
        spider=config.spider,
        log=config.log,
        settings=settings,
        side_effects=False,
        recorded=web,
        plugins=[*config.spider.plugins, *config.observers] if config.observers else None,
        on_exception=note_exception,
        background_tasks=[stop_at_error, show_progress],
    )
    run_config = attrs.evolve(run_config, starts=_starts(config, run_config, archive))
    summary = await launch(run_config, replay_store)
    if summary.error:
        raise summary.error
    return ReplayCrawl(findings, paused=not summary.completed, raised=next(iter(raised), None))


def _runs_crashed_pages(config: ReplayConfig, settings: Settings) -> bool:
    """Whether to try the pages whose callbacks crashed or hung the real crawl."""
    if config.only or settings.callback_workers > 1:
        return True
    # Another crash would end this process, so risk it only if an edit may have fixed the cause.
    was_edited = code_hash(config.spider) != config.job.invocation.source
    return was_edited and current_supervision() is not None


def _is_lack_of_a_page(error: BaseException | None) -> bool:
    """Whether an exception is the replay's doing, and no fault of the spider."""
    while error is not None and not isinstance(error, NotStored):
        error = error.__cause__
    return error is not None


def _offline_settings(config: ReplayConfig) -> Settings:
    """The spider's settings, with nothing seen or too old, and no limit that stops the replay."""
    defaults: dict[str, Any] = dict.fromkeys((*INVOCATION_LIMITS, "max_age"))
    defaults["concurrent_requests"] = _BATCH
    changes = {name: value for name, value in defaults.items() if name not in config.typed}
    if config.stops_at_error or config.observers:
        changes["callback_workers"] = 1  # A debugger or an observer must be in the same process.
    if config.stops_at_error:
        changes["concurrent_requests"] = 1
    return attrs.evolve(
        config.spider.settings,
        **changes,
        incremental=False,
        keep_pages=False,
        seen_filter="exact",
        # The stored pages are found by the fingerprints that the job gave them.
        ignore_params=config.job.ignored_params,
    )


def _unlinked(config: ReplayConfig, archive: Archive, rows: Rows) -> Iterator[list[PageVersion]]:
    """Batches of the versions that go to their recorded callbacks if no link reaches them.

    Parents come first, so that their links take today's callbacks and meta to the others.
    """
    if config.only:
        yield list(config.only)
        return
    by_depth = ScratchTable(rows, "by depth", int)
    for version in archive.versions.values():
        queued = version.queued
        # Plugins' actors are off, so what one of them submitted can be reached in no other way.
        was_submitted = not queued.parent and not queued.start
        if (config.incremental or was_submitted) and (version.page or queued.spec.errback):
            by_depth[key_of(queued.depth, version.seq)] = version.seq
    in_order = (archive.versions[seq] for seq in by_depth.values())
    for _, equally_deep in groupby(in_order, key=lambda version: version.queued.depth):
        while batch := list(islice(equally_deep, _BATCH)):
            yield batch


def _starts(config: ReplayConfig, run_config: RunConfig, archive: Archive) -> Source | None:
    """What stands in for the spider's start requests, or None if those will do."""
    job, spider = config.job, config.spider

    async def recorded() -> AsyncIterator[Request]:
        for version in () if config.only else archive.versions.values():
            queued = version.queued
            if queued.start:
                yield request_of(archive.expand(queued.spec), queued.fingerprint, spider)

    if config.only or job.invocation.urls:
        return recorded
    if job.seeded:
        return None
    sources = starts_of(run_config, JobState(), None, new_run=True).sources

    async def as_far_as_stored() -> AsyncIterator[Any]:
        unknown_left = job.pending + _UNKNOWN_STARTS
        for source in sources:
            generator: Any = source()
            async with aclosing(generator):
                async for seed in generator:
                    if isinstance(seed, Request) and not archive.knows(seed.fingerprint):
                        unknown_left -= 1
                    if unknown_left < 0:
                        return
                    yield seed

    return as_far_as_stored
