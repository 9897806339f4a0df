"""Finds the stored pages that are from before a redesign, which today's code cannot read.

An incremental job replays the pages of many runs. Once its selectors have been fixed for a new
design, they find nothing in the older pages, and committing that would blank good items. The sign
is a field that today's code fills only from some run onwards.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator

from msgspec.structs import replace

from crawlkit.model.values import digest, unpack
from crawlkit.model.verdicts import MAX_FIELDS
from crawlkit.replay.archive import Archive, PageVersion
from crawlkit.replay.findings import Findings, ReplayedPage, ReplayStatus
from crawlkit.rules.items.prepare import is_empty

# By callback and field.
_FirstRuns = dict[str, dict[str, int]]


def set_old_designs_apart(archive: Archive, findings: Findings) -> None:
    """Mark those pages in the findings, so that they keep the items that they have."""
    first_runs = _first_runs(archive, findings)
    for version, result in _replayed_pages(archive, findings):
        fields = first_runs[version.queued.spec.callback]
        late = {name for name, run in fields.items() if run > version.run} - _filled(result)
        if late and _would_lose_values(archive, version, result, late):
            findings.results[version.seq] = replace(result, status=ReplayStatus.OLD_DESIGN)
            cause = f"it is from before a redesign: only later pages give {min(late)!r}"
            findings.old_design.add(version.url, cause)


def _replayed_pages(
    archive: Archive, findings: Findings
) -> Iterator[tuple[PageVersion, ReplayedPage]]:
    """The pages that today's code has read, less those that it has dropped on purpose."""
    for version in archive.versions.values():
        result = findings.results.get(version.seq)
        if not (version.page and result and result.status is ReplayStatus.DONE):
            continue
        if result.items or not (result.gave_reason or result.dropped_items):
            yield version, result


def _first_runs(archive: Archive, findings: Findings) -> _FirstRuns:
    """The first run in which today's code fills each field half as often as in its best run.

    A new selector may match a few of the old pages by accident, so one match is not enough.
    """
    pages: Counter[tuple[str, int]] = Counter()
    filled: dict[str, dict[str, Counter[int]]] = defaultdict(dict)
    for version, result in _replayed_pages(archive, findings):
        callback = version.queued.spec.callback
        pages[callback, version.run] += 1
        for name in _filled(result):
            if name in filled[callback] or len(filled[callback]) < MAX_FIELDS:
                filled[callback].setdefault(name, Counter())[version.run] += 1

    first_runs: _FirstRuns = defaultdict(dict)
    for callback, fields in filled.items():
        for name, counts in fields.items():
            # One page is added, so that a night with one story does not set the best share at 100%.
            shares = {run: count / (pages[callback, run] + 1) for run, count in counts.items()}
            threshold = max(shares.values()) / 2
            first_runs[callback][name] = min(run for run in shares if shares[run] >= threshold)
    return first_runs


def _would_lose_values(
    archive: Archive, version: PageVersion, result: ReplayedPage, late: set[str]
) -> bool:
    """Whether the page's items had one of the `late` fields, under its name or an older one."""
    items, queued = archive.items, version.queued
    old_items = [
        unpack(item.data)
        for item in (*items.emitted_by(queued, version.run), *items.repeated_by(queued))
    ]
    still_filled = _filled(result)
    lost = {
        (str(name), digest(value))
        for item in old_items
        for name, value in item.items()
        if str(name) not in still_filled and not is_empty(value)
    }
    if any(name in late for name, _ in lost):
        return True
    if late <= {str(name) for item in old_items for name in item}:
        return False
    # A late field is new, so it may be a lost one renamed, unless that value is in another field.
    kept = {digest(value) for item in result.items for value in unpack(item.data).values()}
    return any(value not in kept for _, value in lost)


def _filled(result: ReplayedPage) -> set[str]:
    return {name for item in result.items for name in item.filled}
