"""`crawlkit why`."""

from argparse import Namespace
from functools import partial
from pathlib import Path

from crawlkit.cli.viewing import View, view
from crawlkit.model.errors import UsageError
from crawlkit.rules.tables import Tables
from crawlkit.text.formatting import plural
from crawlkit.views.lookup import MOST_VARIANTS, Met, look_up, nearby, readings
from crawlkit.views.why import Teller

_IN_A_FILTER = (
    "  Done, says the Bloom filter, which keeps no more about it and is now and then wrong.",
    "  `crawlkit log --url URL` shows whether it was fetched.",
)


def main(options: Namespace) -> int:
    typed = options.url.strip()
    if not typed or (typed.endswith(".py") and Path(typed).is_file()):
        raise UsageError("Give the URL last: crawlkit why [SPIDER.py] https://example.com/page")
    view(options, _show)
    return 0


async def _show(view: View) -> None:
    typed = view.options.url.strip()
    found = await look_up(view.store, typed, view.screen)
    if not found and await view.store.read(partial(_is_in_a_filter, typed)):
        view.screen.print([typed, *_IN_A_FILTER])
        return
    if not found:
        near = await nearby(view.store, typed)
        if near.refused_redirect is None:
            view.screen.print(_never_linked(view, typed, near.urls))
            return
        queued = near.refused_redirect.queued
        known = await view.store.read(lambda tables: tables.seen_entry(queued.fingerprint))
        view.screen.print([typed, "  Not fetched: the redirect to it was not followed.", ""])
        found = [Met(queued.spec.url, queued.fingerprint, known)]
    teller = Teller(view.store, view.job, view.screen)
    for n, met in enumerate(found[:MOST_VARIANTS]):
        parting = ["", "Another request for this URL:"] if n else []
        view.screen.print([*parting, *await teller.story(met)])
    if len(found) > MOST_VARIANTS:
        view.tell(f"There are more requests for it. To see all: {view.command('log', '--url URL')}")


def _is_in_a_filter(typed: str, tables: Tables) -> bool:
    return any(tables.seen_entry(url.key).run for url in readings(typed))


def _never_linked(view: View, typed: str, near: list[str]) -> list[str]:
    job = view.job
    lines = [typed, "  Never linked: no start request, callback or redirect has asked for it."]
    if job.pending:
        lines.append(f"  It may yet be, with {plural(job.pending, 'request')} pending.")
    if failed := job.counts.get("failed"):
        lines.append(f"  Its link may be on a page that failed: this run has {failed:,}.")
    if job.run > 1:
        lines.append("  If the job was compacted, it may have been fetched and forgotten.")
    if near:
        lines += ["", "Similar URLs that the job knows", *(f"  {url}" for url in near)]
    return lines
