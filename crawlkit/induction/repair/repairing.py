"""A repair from end to end: record the old queries, get today's pages, and check each query."""

from collections import defaultdict
from pathlib import Path

import attrs

from crawlkit.induction.repair.checking import CheckedQuery, Checker
from crawlkit.induction.repair.recording import QueryRecorder
from crawlkit.induction.repair.sampling import sample_pages
from crawlkit.induction.repair.source import SourceIndex
from crawlkit.induction.repair.todays_pages import Responses, fetch_copies, stored_copies
from crawlkit.model.errors import CrawlkitError
from crawlkit.model.schema import Rows
from crawlkit.replay.archive import Archive
from crawlkit.replay.crawling import ReplayConfig, run_replay
from crawlkit.replay.findings import Examples, Findings
from crawlkit.replay.replaying import LogSelection
from crawlkit.replay.scratch_tables import PrefixedRows
from crawlkit.spider.response import Response
from crawlkit.store.interfaces import JobReader
from crawlkit.store.reading import Progress


@attrs.frozen(kw_only=True)
class RepairReport:
    """What a repair found."""

    run: int  # The run that it learnt from.
    checked: list[CheckedQuery]
    pages: int  # The old pages that were compared with today's copies.
    stored: int  # Today's copies that a later run had stored.
    fetched: int
    unavailable: Examples  # The pages of which there is no copy today.
    raised: Examples  # The old pages on which the spider fails now.


async def find_repairs(
    store: JobReader,
    rows: Rows,
    config: ReplayConfig,
    progress: Progress,
    *,
    run: int,
    spider_folder: Path,
) -> RepairReport:
    """Check the spider's queries, learning from one run. Neither the job nor the source changes."""
    selection = await LogSelection.of(store, config.job, run)
    recorder = QueryRecorder(SourceIndex(spider_folder))
    findings = await _record(
        recorder, selection, store, PrefixedRows(rows, "old:"), config, progress
    )
    queries = recorder.finish()
    uses = [use for query in queries for use in query.uses.values()]
    old_pages = list(dict.fromkeys(use.scope.response for use in uses))
    if not old_pages:
        raise CrawlkitError(_why_nothing_was_recorded(run, findings))
    requests = {page.request.fingerprint: page.request for page in old_pages}

    later_rows = PrefixedRows(rows, "later:")
    later = Archive(later_rows, incremental=False)
    later_events = range(selection.pages.stop, config.job.seq + 1)
    await later.read(store, later_events, later_events, progress("Reading"))
    stored = await stored_copies(requests, config, store, later, later_rows, progress("Reading"))
    missing = {key: request for key, request in requests.items() if key not in stored}
    unavailable, fetched = Examples(), Responses()
    if missing:
        fetched = await fetch_copies(missing, config, store, unavailable, progress("Fetching"))
    pairs = _pair_pages(old_pages, stored | fetched, unavailable)
    if not pairs:
        causes = "".join(f"\n  {url}  {cause}" for url, cause in unavailable.first)
        raise CrawlkitError(
            f"None of the pages of run {run} can be had today, so there is nothing to compare."
            f" Try again when the site is up, or check the spider's start URLs.{causes}"
        )

    checker = Checker(followed={link.spec.url for link in findings.links})
    return RepairReport(
        run=run,
        checked=checker.check_all(queries, pairs, progress("Checking")),
        pages=len(pairs),
        stored=len(stored),
        fetched=len(fetched),
        unavailable=unavailable,
        raised=findings.raised,
    )


async def _record(
    recorder: QueryRecorder,
    selection: LogSelection,
    store: JobReader,
    rows: Rows,
    config: ReplayConfig,
    progress: Progress,
) -> Findings:
    """Replay a sample of the old pages, while the recorder watches."""
    # An incremental run may have fetched few pages, so those of the runs before it count too.
    pages = range(selection.items.start, selection.pages.stop)
    archive = await attrs.evolve(selection, pages=pages).index(store, rows, progress("Reading"))
    sample = sample_pages(archive)
    if not sample:
        return Findings(rows)
    config = attrs.evolve(config, only=sample, observers=[recorder])
    crawl = await run_replay(config, store, archive, rows, progress("Replaying"))
    return crawl.findings


def _why_nothing_was_recorded(run: int, findings: Findings) -> str:
    for url, cause in findings.raised.first[:1]:
        return f"The spider fails on the pages of run {run}. Fix that first: {cause}, at {url}"
    if findings.replayed:
        return (
            f"The spider makes no css, xpath or follow_all query of the HTML pages of run {run},"
            " so there is nothing to repair."
        )
    return (
        f"Run {run} has no stored pages to learn from. Pages are stored while keep_pages is on,"
        " until `compact` deletes them. Find the new selectors with `crawlkit shell`."
    )


def _pair_pages(
    old_pages: list[Response], today: Responses, unavailable: Examples
) -> list[tuple[Response, Response]]:
    """Pair each old page with today's copy, unless it now redirects to where other pages do."""
    pairs = [(old, today[key]) for old in old_pages if (key := old.request.fingerprint) in today]
    sources = defaultdict(set)
    for old, new in pairs:
        sources[new.url].add(old.url)
    kept = []
    for old, new in pairs:
        if old.url == new.url or len(sources[new.url]) == 1:
            kept.append((old, new))
        else:
            unavailable.add(old.url, f"redirects to {new.url}")
    return kept
