"""A replay from end to end: index the job, crawl, compare, and perhaps commit."""

from collections.abc import AsyncIterator, Iterator, Sequence
from functools import partial

import attrs
import trio

from crawlkit.model.errors import CrawlkitError
from crawlkit.model.events import ItemEmitted
from crawlkit.model.results import PreparedItem
from crawlkit.model.schema import Rows
from crawlkit.model.settings import Settings
from crawlkit.outputs.export import export
from crawlkit.outputs.output import Output
from crawlkit.replay.archive import Archive, Copy
from crawlkit.replay.changes import Comparison, Holders
from crawlkit.replay.committing import Mend, is_still_failed, mend
from crawlkit.replay.crawling import ReplayConfig, run_replay
from crawlkit.replay.differences import Differences
from crawlkit.replay.findings import Examples, Findings, Result
from crawlkit.replay.scratch_tables import ThrowawayStore
from crawlkit.rules.transaction import Transaction
from crawlkit.store.interfaces import JobReader, JobWriter
from crawlkit.store.scanning import Progress
from crawlkit.views.lookup import possible_urls
from crawlkit.views.runs import span_of

# Each commit is an fsync, and holds its events in memory.
_BATCH_EVENTS, _BATCH_BYTES = 2000, 8 * 2**20


@attrs.define
class Outcome:
    differences: Differences
    pages: int = 0  # Those that were replayed and compared.
    same: int = 0
    recovered: int = 0  # Pages that had failed in their callback, and no longer do.
    unreached: Examples = attrs.Factory(Examples)
    # Pages that were replayed, but whose items cannot be compared or mended.
    left_alone: Examples = attrs.Factory(Examples)
    queued: int = 0


class Replay:
    findings: Findings
    paused: bool
    raised: BaseException | None

    def __init__(
        self, store: JobReader, rows: Rows, rehearsal: ReplayConfig, progress: Progress
    ) -> None:
        self._store, self._rows, self._progress = store, rows, progress
        self._rehearsal, self._job = rehearsal, rehearsal.job
        self._archive = Archive(rows, incremental=self._job.incremental)
        self._is_latest = True
        self._incremental = self._job.incremental
        self.settings: Settings = rehearsal.spider.settings
        self.runs = range(0)

    async def crawl(self, run: int | None, url: str | None) -> None:
        await self._index(run)
        every_page = self._incremental
        only = self._copies_at(url) if url else ()
        self._rehearsal = attrs.evolve(self._rehearsal, only=only, every_page=every_page)
        ending = await run_replay(
            self._rehearsal, self._store, self._archive, self._rows, self._progress("Replaying")
        )
        self.findings, self.paused, self.raised = ending.findings, ending.paused, ending.raised

    async def _index(self, run: int | None) -> None:
        store, job = self._store, self._job
        span = first = await span_of(store, job, run)
        self._is_latest, self._incremental = span.number == job.run, span.run.incremental
        until = span.until
        if self._incremental and span.number >= job.frontier_epoch:
            # Its pages' items may be earlier runs', or have been mended since.
            first, until = await span_of(store, job, max(job.frontier_epoch, 1)), job.seq
        stretch = range(first.after + 1, until + 1)
        pages = stretch if run is None else range(span.after + 1, span.until + 1)
        self.runs = range(first.number if run is None else run, span.number + 1)
        await self._archive.read(store, stretch, pages, self._progress("Reading"))

    def _copies_at(self, typed: str) -> list[Copy]:
        copies = {c.seq: c for url in possible_urls(typed) for c in self._archive.copies_at(url)}
        if not copies:
            raise CrawlkitError(
                f"The job has no page for {typed}. `crawlkit why` says what became of that URL."
            )
        return [copies[seq] for seq in sorted(copies)]

    def items(self) -> Iterator[tuple[Copy, PreparedItem]]:
        """The replayed pages' items, less repeats. It can be read once."""
        archive, findings = self._archive, self.findings
        holders = Holders(self._rows, "replayed", incremental=self._incremental)
        for copy in archive.copies.values():
            if findings.results.get(copy.seq) is Result.DONE:
                had_repeats = archive.repeated_any(copy)
                for item in findings.items.values(copy.seq):
                    if holders.admit(item, copy.run, had_repeats=had_repeats):
                        yield copy, item

    async def write(
        self, items: Iterator[tuple[Copy, PreparedItem]], outputs: Sequence[Output]
    ) -> tuple[int, list[str]]:
        """Returns how many items there were, and the outputs' notes."""
        log = ThrowawayStore(self._rows, "written", frozenset({"items", "content"}))
        while await log.commit(partial(_emit_some, items)):
            pass
        notes, name = [], self._job.invocation.name
        for output in outputs:
            notes += await export(log, output, self.settings, name, after=0, until=log.head)
        return log.head, notes

    async def compare(self, *, commit: bool) -> Outcome:
        outcome = Outcome(Differences(self.settings.volatile_fields))
        head = self._job.seq
        async for batch in self._mends(outcome):
            if commit:
                rule = partial(mend, mends=batch, settings=self.settings, head=head)
                assert isinstance(self._store, JobWriter)
                head, queued = await self._store.commit(rule)
                outcome.queued += queued
        return outcome

    async def _mends(self, outcome: Outcome) -> AsyncIterator[list[Mend]]:
        comparison = Comparison(
            self._rows, self._archive, self.findings, incremental=self._incremental
        )
        await self._sort_copies(comparison, outcome)
        outcome.same = comparison.same
        advance = self._progress("Comparing")
        batch: list[Mend] = []
        count = size = 0
        for done, change in enumerate(comparison.changes()):
            copy = change.copy
            outcome.differences.note(change)
            outcome.recovered += copy.failed
            fetched_no_more = copy.failed or (self._incremental and copy.queued.spec.once)
            one = Mend(change, self.findings.links_of(copy.seq) if fetched_no_more else ())
            if one.events:
                batch.append(one)
                count += one.events
                size += change.size
            if count >= _BATCH_EVENTS or size >= _BATCH_BYTES:
                yield batch
                batch, count, size = [], 0, 0
            if not done % 100:
                advance(done / outcome.pages)
                await trio.lowlevel.checkpoint()
        if batch:
            yield batch

    async def _sort_copies(self, comparison: Comparison, outcome: Outcome) -> None:
        for copy in self._archive.copies.values():
            result = self.findings.results.get(copy.seq)
            obstacle = await self._obstacle(copy) if result is Result.DONE else ""
            if result is Result.DONE and not obstacle:
                comparison.compare(copy)
                outcome.pages += 1
                continue
            comparison.keep(copy)
            if obstacle:
                outcome.left_alone.add(copy.queued.spec.url, obstacle)
            elif not self._rehearsal.only and self._archive.take_if_unused(copy):
                outcome.unreached.add(copy.queued.spec.url)

    async def _obstacle(self, copy: Copy) -> str:
        if copy.seq <= self._archive.items_after and not copy.failed:
            return "compact --drop-items took the items that it had"
        if copy.failed and self._is_latest:
            if copy.seq in self.findings.walkers:
                return "it begins an IdWalk, so it needs crawlkit retry"
            if not await self._store.read(partial(is_still_failed, copy)):
                return "it failed, and has been queued again since"
        return ""


def _emit_some(items: Iterator[tuple[Copy, PreparedItem]], txn: Transaction) -> bool:
    """Returns whether there may be more."""
    size = 0
    for copy, item in items:
        txn.emit(ItemEmitted, item.data, copy.queued.id, item.key, item.digest, item.content)
        size += len(item.data)
        if len(txn.emitted) >= _BATCH_EVENTS or size >= _BATCH_BYTES:
            return True
    return False
