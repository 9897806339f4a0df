"""A replay from end to end: index the job, crawl, compare, and perhaps commit."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple, Self

import attrs

from crawlkit.engine.conclusion import conclude, publish_at_pause
from crawlkit.launch.config import RunConfig
from crawlkit.launch.invocation import invocation_of
from crawlkit.model.errors import CrawlkitError
from crawlkit.model.events import ItemEmitted
from crawlkit.model.rows import JobState, PreparedItem
from crawlkit.model.schema import Rows
from crawlkit.outputs.export import export
from crawlkit.outputs.output import Output
from crawlkit.replay.archive import Archive, PageVersion
from crawlkit.replay.committing import commit_changes
from crawlkit.replay.crawling import ReplayConfig, ReplayCrawl, run_replay
from crawlkit.replay.differences import Differences
from crawlkit.replay.findings import ReplayStatus
from crawlkit.replay.item_index import ItemIndex
from crawlkit.replay.patching import BATCH_BYTES, BATCH_EVENTS, Patcher, ReplayReport
from crawlkit.replay.redesigns import set_old_designs_apart
from crawlkit.replay.scratch_tables import ThrowawayStore
from crawlkit.rules.tables import Tables
from crawlkit.rules.transaction import Transaction
from crawlkit.store.interfaces import JobReader, JobWriter
from crawlkit.store.reading import Advance, Progress
from crawlkit.store.runs import span_of
from crawlkit.views.lookup import possible_urls
from crawlkit.web.urls import url_key


@attrs.frozen(kw_only=True)
class LogSelection:
    """The part of a job's log that a replay reads."""

    runs: range  # Those whose pages are replayed.
    pages: range  # The events that hold those pages.
    items: range  # The events that may hold their items.
    incremental: bool
    is_latest: bool  # It ends with the job's current run.

    @classmethod
    async def of(cls, store: JobReader, job: JobState, run: int | None) -> Self:
        """Select one run or, with None, the last run and all those that it adds to."""
        last = first = await span_of(store, job, run)
        until = last.until
        if last.run.incremental and last.number >= job.frontier_epoch:
            # Its pages' items may be earlier runs', or have been replaced by a later commit.
            first, until = await span_of(store, job, max(job.frontier_epoch, 1)), job.seq
        items = range(first.after + 1, until + 1)
        return cls(
            runs=range(first.number if run is None else run, last.number + 1),
            pages=items if run is None else range(last.after + 1, last.until + 1),
            items=items,
            incremental=last.run.incremental,
            is_latest=last.number == job.run,
        )

    async def index(self, store: JobReader, rows: Rows, advance: Advance) -> Archive:
        archive = Archive(rows, incremental=self.incremental)
        await archive.read(store, self.items, self.pages, advance)
        return archive


class ReplayedItem(NamedTuple):
    version: PageVersion
    item: PreparedItem


@attrs.frozen(kw_only=True)
class Replay:
    """A replay whose crawl has ended."""

    crawl: ReplayCrawl
    selection: LogSelection
    _store: JobReader
    _rows: Rows
    _config: ReplayConfig
    _archive: Archive
    _progress: Progress

    @classmethod
    async def run(
        cls,
        store: JobReader,
        rows: Rows,
        config: ReplayConfig,
        progress: Progress,
        *,
        run: int | None,
        url: str | None,
    ) -> Self:
        """Index the job, and run the spider over its pages, or over those at one URL."""
        selection = await LogSelection.of(store, config.job, run)
        archive = await selection.index(store, rows, progress("Reading"))
        only = _pages_at(archive, url, config.job) if url else ()
        config = attrs.evolve(config, only=only, incremental=selection.incremental)
        crawl = await run_replay(config, store, archive, rows, progress("Replaying"))
        if selection.incremental:
            set_old_designs_apart(archive, crawl.findings)
        return cls(
            crawl=crawl,
            selection=selection,
            store=store,
            rows=rows,
            config=config,
            archive=archive,
            progress=progress,
        )

    def items(self) -> Iterator[ReplayedItem]:
        """Yield the replayed pages' items, less repeats. It can be called once."""
        index = ItemIndex(self._rows, "replayed", incremental=self.selection.incremental)
        for version in self._archive.versions.values():
            result = self.crawl.findings.results.get(version.seq)
            if result is None or result.status is not ReplayStatus.DONE:
                continue
            had_repeats = self._archive.items.had_repeats(version.queued)
            for item in result.items:
                may_be_repeat = self.selection.incremental or item.key or item.content
                if (
                    not may_be_repeat
                    or index.admit(item, version.run, page_had_repeats=had_repeats).is_published
                ):
                    yield ReplayedItem(version, item)

    async def write(
        self, items: Iterator[ReplayedItem], outputs: Sequence[Output]
    ) -> tuple[int, list[str]]:
        """Write items to outputs. Returns how many there were, and the outputs' notes."""
        log = ThrowawayStore(self._rows, "written")
        while await log.commit(partial(_emit_some, items)):
            pass
        notes, name = [], self._config.job.invocation.name
        settings = self._config.spider.settings
        for output in outputs:
            notes += await export(log, output, settings, name, after=0, until=log.head)
        return log.head, notes

    async def compare(self, commit_to: JobWriter | None = None) -> ReplayReport:
        """Compare the replayed items with the job's. With a writer, make them the job's own."""
        config, settings = self._config, self._config.spider.settings
        patcher = Patcher(
            store=self._store,
            rows=self._rows,
            archive=self._archive,
            findings=self.crawl.findings,
            job=config.job,
            settings=settings,
            report=ReplayReport(
                Differences(settings.volatile_fields), not_compared=self.crawl.findings.old_design
            ),
            incremental=self.selection.incremental,
            is_latest=self.selection.is_latest,
            is_partial=bool(config.only),
        )
        invocation = invocation_of(
            RunConfig(spider=config.spider, log=config.log), settings, None, ()
        )
        commit = partial(commit_changes, invocation=invocation, settings=settings)
        head = config.job.seq
        async for batch in patcher.batches(self._progress("Comparing")):
            if commit_to:
                head, queued = await commit_to.commit(partial(commit, patches=batch, head=head))
                patcher.report.queued += queued
        # This also completes a commit that was killed before its verdict.
        awaits_verdict = await self._store.read(_awaits_verdict)
        if commit_to and awaits_verdict:
            await conclude(commit_to, settings, config.job.run)
        elif commit_to and not config.job.finished:
            await publish_at_pause(commit_to, settings, config.job.run)
        return patcher.report


def _awaits_verdict(tables: Tables) -> bool:
    return tables.state.finished and not tables.state.concluded


def _pages_at(archive: Archive, typed: str, job: JobState) -> list[PageVersion]:
    """The stored pages that a URL, as a person typed it, may mean."""
    urls = possible_urls(typed)
    keys = {url.key for url in urls} | {url_key(url, job.ignored_params) for url in urls}
    keys |= {url_key(url, job.ignored_params, with_route=True) for url in urls}
    found = {version.seq: version for key in keys for version in archive.pages_at(key)}
    if not found:
        raise CrawlkitError(
            f"The job has no page for {typed}. `crawlkit why` says what became of that URL."
        )
    return [found[seq] for seq in sorted(found)]


def _emit_some(items: Iterator[ReplayedItem], txn: Transaction) -> bool:
    """Emit one commit's worth of items. Returns whether there may be more."""
    size = 0
    for version, item in items:
        txn.emit(ItemEmitted, item.data, version.queued.id, item.key, item.digest, item.content)
        size += len(item.data)
        if len(txn.emitted) >= BATCH_EVENTS or size >= BATCH_BYTES:
            return True
    return False
