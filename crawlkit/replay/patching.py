"""Goes through the replayed pages, counts how they differ, and makes the patches to commit."""

from collections import Counter
from collections.abc import AsyncIterator, Sequence
from functools import partial
from typing import TypeVar

import attrs
import trio

from crawlkit.model.events import ItemStaged
from crawlkit.model.page_results import PageResult
from crawlkit.model.rows import JobState
from crawlkit.model.schema import Rows
from crawlkit.model.settings import Settings
from crawlkit.replay.archive import Archive, PageVersion
from crawlkit.replay.archived_items import LiveItem
from crawlkit.replay.committing import PagePatch, assess_replayed, is_still_failed
from crawlkit.replay.comparison import Comparison, PageChange
from crawlkit.replay.differences import Differences
from crawlkit.replay.findings import Examples, Findings, ReplayedPage, ReplayStatus
from crawlkit.rules.items.delivery import Item
from crawlkit.rules.pages.assessment import produces_something
from crawlkit.store.interfaces import JobReader
from crawlkit.store.reading import Advance, events_at

T = TypeVar("T", bound=Item)

# Each commit is an fsync, and holds its events in memory.
BATCH_EVENTS, BATCH_BYTES = 2000, 8 * 2**20
_PAGES_PER_CHECKPOINT = 100
_CRASHED = "its callback crashed or hung; edit the spider, or replay the page with --url"


@attrs.define
class ReplayReport:
    """How the replayed pages compare with the job."""

    differences: Differences
    pages: int = 0  # Those that were replayed and compared.
    unchanged: int = 0  # Items.
    recovered: int = 0  # Pages that had failed in their callback, and no longer do.
    unreached: Examples = attrs.Factory(Examples)
    # Pages whose items cannot be compared or committed.
    not_compared: Examples = attrs.Factory(Examples)
    queued: int = 0


@attrs.frozen(kw_only=True)
class Patcher:
    """Compares one replay's findings with its job, and fills in the report as it goes."""

    report: ReplayReport
    _store: JobReader
    _rows: Rows
    _archive: Archive
    _findings: Findings
    _job: JobState
    _settings: Settings
    _incremental: bool
    _is_latest: bool  # The replayed pages include the job's current run.
    _is_partial: bool  # Only some pages were asked for, so the others are not unreached.

    async def batches(self, advance: Advance) -> AsyncIterator[list[PagePatch]]:
        """Yield the pages' patches, in batches of one commit each."""
        comparison = Comparison(self._rows, self._archive, incremental=self._incremental)
        for version in self._archive.versions.values():
            await self._compare(version, comparison)
        self.report.unchanged = comparison.unchanged
        batch: list[PagePatch] = []
        event_count = size = 0
        for done, change in enumerate(comparison.changes()):
            result = self._findings.results[change.version.seq]
            patch = PagePatch(change, result)
            differs = await self._count_differences(change, result)
            if differs or await self._needs_revision(change.version, patch.result):
                batch.append(patch)
                event_count += patch.event_count
                size += change.size
            if event_count >= BATCH_EVENTS or size >= BATCH_BYTES:
                yield batch
                batch, event_count, size = [], 0, 0
            if done % _PAGES_PER_CHECKPOINT == 0:
                advance(done / max(self.report.pages, 1))
                await trio.lowlevel.checkpoint()
        if batch:
            yield batch

    async def _compare(self, version: PageVersion, comparison: Comparison) -> None:
        """Compare a version if it was replayed, or else keep its items."""
        report, url = self.report, version.queued.spec.url
        result = self._findings.results.get(version.seq)
        if result is None or result.status is not ReplayStatus.DONE:
            comparison.keep(version)
            if version.crashed and result is None and not self._is_partial:
                report.not_compared.add(url, _CRASHED)
            elif version.page and not self._is_partial and self._archive.take_if_unused(version):
                report.unreached.add(url)
        elif obstacle := await self._obstacle(version, result):
            comparison.keep(version)
            report.not_compared.add(url, obstacle)
        else:
            comparison.compare(version, result.items)
            report.pages += 1
            if version.raised:
                report.recovered += 1
            if await self._needs_revision(version, result) or await self._withheld(version):
                comparison.include(version)

    async def _obstacle(self, version: PageVersion, result: ReplayedPage) -> str:
        """Why a replayed version cannot be compared or committed, or "" if it can."""
        if version.raised:
            if self._is_latest and result.begins_walk:
                return "it begins an IdWalk, so it needs crawlkit retry"
            if self._is_latest and not await self._store.read(partial(is_still_failed, version)):
                return "it failed, and has been queued again since"
        elif version.seq <= self._archive.items_after:
            return "compact --drop-items took the items that it had"
        # Publishing a new version of the item would bring it back.
        if self._archive.items.has_removed(version.queued, version.run):
            return "a later run found that its item has been removed"
        if version.run < self._job.run and await self._was_rejected(version, result):
            return "it is from a bad night, and its items were never published"
        return ""

    async def _was_rejected(self, version: PageVersion, result: ReplayedPage) -> bool:
        """Whether a page has no item because its run did not trust it, and that still holds."""
        queued, items = version.queued, self._archive.items
        if queued.id in self._archive.unpublished:
            return True
        if (
            not version.doubtful
            or items.emitted_by(queued, version.run)
            or items.had_repeats(queued)
        ):
            return False
        assess = partial(assess_replayed, version=version, result=result, settings=self._settings)
        return (await self._store.read(assess)).suspicion is not None

    async def _needs_revision(self, version: PageVersion, result: ReplayedPage) -> bool:
        """Whether a page must be committed even if its items are the same."""
        if version.raised or result.new_links:
            return True
        if version.page is None or version.run != self._job.run:
            return False
        # A held run is judged again, and after an edit the same items may no longer be doubtful.
        if self._job.is_held:
            return True
        old = await self._result_of(version) if version.doubtful else None
        return (
            old is not None
            and not old.produced
            and produces_something(result.as_parsed(version.page))
        )

    async def _result_of(self, version: PageVersion) -> PageResult | None:
        return await self._store.read(lambda tables: tables.result_of(version.queued))

    async def _withheld(self, version: PageVersion) -> list[ItemStaged]:
        """The page's items that wait for the current run's verdict."""
        if version.run != self._job.run or version.queued.id not in self._archive.unpublished:
            return []
        result = await self._result_of(version)
        batches = events_at(self._store, result.staged if result else (), ItemStaged)
        return [item async for batch in batches for item in batch]

    async def _count_differences(self, change: PageChange, result: ReplayedPage) -> bool:
        """Add a page's change to the report. Returns whether its items differ at all."""
        new = [each.item for each in change.added]
        if change.version.run == self._job.run:
            new += change.repeated
        # Withheld items are not the job's yet, but a person compares with them all the same.
        withheld = await self._withheld(change.version)
        gained = _without(new, withheld)
        self.report.unchanged += len(new) - len(gained)
        lost: list[LiveItem | ItemStaged] = [*change.removed, *_without(withheld, result.items)]
        self.report.differences.note(change.version.url, lost, gained)
        return bool(lost or gained)


def _without(items: Sequence[T], others: Sequence[Item]) -> list[T]:
    """The items, less one for each of the others with the same digest."""
    to_skip, kept = Counter(other.digest for other in others), []
    for item in items:
        if to_skip[item.digest]:
            to_skip[item.digest] -= 1
        else:
            kept.append(item)
    return kept
