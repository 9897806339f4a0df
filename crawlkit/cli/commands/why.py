"""`crawlkit why`: explain how a URL was reached, and what became of it."""

from functools import partial
from pathlib import Path

from crawlkit.cli.open_job import OpenJob, with_job
from crawlkit.cli.options import WhyOptions
from crawlkit.model.errors import UsageError
from crawlkit.model.rows import JobState
from crawlkit.rules.tables import Tables
from crawlkit.spider.links import BINARY_EXTENSIONS
from crawlkit.text.formatting import plural
from crawlkit.views.lookup import (
    MAX_VARIANTS,
    SeenUrl,
    look_up,
    nearby,
    possible_keys,
    possible_urls,
)
from crawlkit.views.why import RequestHistory

_IN_BLOOM_FILTER = (
    "  Done, according to the Bloom filter, which keeps no details and is sometimes wrong.",
    "  `crawlkit log --url URL` shows whether it was fetched.",
)


def main(options: WhyOptions) -> int:
    typed = options.url.strip()
    if not typed or (typed.endswith(".py") and Path(typed).is_file()):
        raise UsageError("Give the URL last: crawlkit why [SPIDER.py] https://example.com/page")
    with_job(options, partial(_show, typed))
    return 0


async def _show(typed: str, job: OpenJob) -> None:
    store, printer = job.store, job.printer
    found = await look_up(store, typed, printer)
    if not found and await store.read(partial(_is_in_bloom_filter, typed)):
        printer.print([typed, *_IN_BLOOM_FILTER])
        return
    if not found:
        near = await nearby(store, typed)
        if near.refused_redirect is None:
            printer.print(_never_linked(job.state, typed, near.urls))
            return
        queued = near.refused_redirect.queued
        entry = await store.read(lambda tables: tables.seen_entry(queued.fingerprint))
        printer.print([typed, "  Not fetched: the redirect to it was not followed.", ""])
        found = [SeenUrl(queued.spec.url, queued.fingerprint, entry)]
    history = RequestHistory(store, job.state, printer)
    for index, seen in enumerate(found[:MAX_VARIANTS]):
        if index:
            printer.print(["", "Another request for this URL:"])
        printer.print(await history.describe(seen))
    if len(found) > MAX_VARIANTS:
        job.note(f"There are more requests for it. To see all: {job.command('log', '--url URL')}")


def _is_in_bloom_filter(typed: str, tables: Tables) -> bool:
    """Check a URL that has no row: `seen_entry` then answers from the Bloom filters."""
    keys = [key for url in possible_urls(typed) for key in possible_keys(tables, url)]
    return any(tables.seen_entry(key).run for key in keys)


def _never_linked(state: JobState, typed: str, similar: list[str]) -> list[str]:
    """Say that the job does not know a URL, and list the possible reasons."""
    lines = [typed, "  Never linked: no start request, callback or redirect has asked for it."]
    extension = typed.partition("?")[0].rpartition(".")[2].lower()
    if extension in BINARY_EXTENSIONS:
        lines[1] = f"  Never asked for. follow_all skips .{extension} links, unless binary=True."
    if state.pending:
        lines.append(f"  It may yet be, with {plural(state.pending, 'request')} pending.")
    failed = state.counts.get("failed")
    if failed:
        lines.append(f"  Its link may be on a page that failed: this run has {failed:,}.")
    if state.run > 1:
        lines.append("  If the job was compacted, it may have been fetched and forgotten.")
    if similar:
        lines += ["", "Similar URLs that the job knows", *(f"  {url}" for url in similar)]
    return lines
