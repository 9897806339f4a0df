"""Runs the spider against the archive."""

from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import aclosing
from typing import Any

import attrs
import trio
from structlog.typing import FilteringBoundLogger

from crawlkit.engine.actors.seeder import Source
from crawlkit.launch.config import RunConfig, RunningCrawl
from crawlkit.launch.launcher import launch
from crawlkit.launch.starts import starts_of
from crawlkit.model.rows import JobState
from crawlkit.model.schema import Rows
from crawlkit.model.settings import Settings
from crawlkit.replay.archive import Archive, Copy
from crawlkit.replay.findings import Findings
from crawlkit.replay.network import NOT_STORED, AsAsked, StoredPages
from crawlkit.replay.replay_store import ReplayStore
from crawlkit.replay.scratch_tables import ScratchTable, key_of
from crawlkit.rules.runs import PauseReason
from crawlkit.spider.definition import SpiderDefinition
from crawlkit.spider.request import Request, request_of
from crawlkit.store.interfaces import JobReader
from crawlkit.store.scanning import Advance

# `start_requests` may never end. If the job did not read it to its end, a replay stops reading
# this many unknown requests past those that are pending.
_UNKNOWN_STARTS = 1000


@attrs.frozen(kw_only=True)
class ReplayConfig:
    """All that decides a replay's crawl."""

    spider: SpiderDefinition
    log: FilteringBoundLogger
    job: JobState
    # Only these pages, with their recorded requests. No link is followed.
    only: Sequence[Copy] = ()
    # Whether pages that no link reaches go to their recorded callbacks.
    every_page: bool = False
    # Settings that were typed for this replay, and so are left as they are.
    typed: frozenset[str] = frozenset()
    stops_at_error: bool = False


@attrs.frozen
class Ending:
    findings: Findings
    paused: bool
    raised: BaseException | None  # The first that a callback raised, if asked to stop there.


async def run_replay(
    rehearsal: ReplayConfig, store: JobReader, archive: Archive, rows: Rows, advance: Advance
) -> Ending:
    spider, settings = rehearsal.spider, _offline(rehearsal)
    network = StoredPages(store, archive, rows, settings)
    network.follows_links = not rehearsal.only
    findings = Findings(rows, network, lists_links=bool(rehearsal.only))
    stage = ReplayStore(rows, archive, network, findings, _leftovers(rehearsal, archive, rows))
    total = sum(1 for _ in archive.copies.values()) or 1
    raised: list[BaseException] = []

    def note_exception(error: BaseException) -> None:
        if rehearsal.stops_at_error and NOT_STORED not in str(error):
            raised.append(error)

    async def watch(crawl: RunningCrawl) -> None:
        while rehearsal.stops_at_error and not crawl.control.pause:
            await stage.frontier.changed.wait()
            if raised:
                crawl.control.stop(PauseReason.ASKED)
        while True:
            advance(stage.txn.state.counts.get("pages", 0) / total)
            await trio.sleep(0.1)

    plan = RunConfig(
        spider=spider,
        log=rehearsal.log,
        settings=settings,
        side_effects=False,
        # What was blocked was never stored, and there is no other answer to wait for.
        inspects_answers=False,
        network=network,
        first_plugins=[AsAsked()],
        on_exception=note_exception,
        background_tasks=[watch],
    )
    report = await launch(attrs.evolve(plan, starts=_starts(rehearsal, plan, archive)), stage)
    if report.error:
        raise report.error
    return Ending(findings, not report.completed, next(iter(raised), None))


def _offline(rehearsal: ReplayConfig) -> Settings:
    settings = rehearsal.spider.settings
    # One page at a time makes two replays agree, and there is no network to wait for.
    defaults: dict[str, Any] = {"concurrent_requests": 1, "max_pages": None, "max_age": None}
    return attrs.evolve(
        settings,
        **{name: value for name, value in defaults.items() if name not in rehearsal.typed},
        incremental=False,
        robots_txt_obey=False,
        retries=0,
        retry_delay=0.0,
        keep_pages=False,
    )


def _leftovers(rehearsal: ReplayConfig, archive: Archive, rows: Rows) -> Iterator[Copy]:
    """Parents first, so that their links take today's callbacks and meta to the others."""
    if rehearsal.only:
        yield from rehearsal.only
        return
    by_depth = ScratchTable(rows, "by depth", int)
    for copy in archive.copies.values():
        queued = copy.queued
        # What a plugin's actor submitted can be reached in no other way, since actors are off.
        if rehearsal.every_page or not (queued.parent or queued.start):
            by_depth[key_of(queued.depth, copy.seq)] = copy.seq
    yield from (archive.copies[seq] for seq in by_depth.values())


def _starts(rehearsal: ReplayConfig, plan: RunConfig, archive: Archive) -> Source | None:
    job, spider = rehearsal.job, rehearsal.spider

    async def recorded() -> AsyncIterator[Request]:
        for copy in () if rehearsal.only else archive.copies.values():
            if copy.queued.start:
                yield request_of(copy.queued.spec, copy.queued.fingerprint, spider)

    async def as_far_as_stored() -> AsyncIterator[Any]:
        patience = job.pending + _UNKNOWN_STARTS
        for source in sources:
            generator: Any = source()
            async with aclosing(generator):
                async for seed in generator:
                    if isinstance(seed, Request) and seed.fingerprint not in archive.routes:
                        patience -= 1
                    if patience < 0:
                        return
                    yield seed

    if rehearsal.only or job.invocation.urls:
        return recorded
    sources = starts_of(plan, JobState(), None, new_run=True).sources
    return None if job.seeded else as_far_as_stored
