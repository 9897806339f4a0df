"""`crawlkit replay`: the crawl again, from stored pages."""

import logging
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import AsyncExitStack, redirect_stdout
from functools import partial

from crawlkit.cli.finding import Recalled, recall
from crawlkit.cli.loading import make_spider
from crawlkit.cli.stages import progress_bar
from crawlkit.cli.viewing import View, view
from crawlkit.launch.spider import Spider
from crawlkit.model.errors import CrawlkitError, UsageError
from crawlkit.model.values import unpack
from crawlkit.outputs.owned import output_to_replace
from crawlkit.replay.crawling import ReplayConfig
from crawlkit.replay.findings import Findings
from crawlkit.replay.outputs import own_outputs
from crawlkit.replay.replaying import Outcome, Replay
from crawlkit.replay.summary import summary_fields, summary_lines
from crawlkit.spider.context import has_failure
from crawlkit.spider.logs import make_log
from crawlkit.store.interfaces import JobWriter
from crawlkit.store.opening import is_remote
from crawlkit.store.scratch import open_scratch
from crawlkit.text.formatting import plural
from crawlkit.views.printer import one_line
from crawlkit.views.runs import span_of


def replay_pages(options: Namespace) -> int:
    recalled = view(options, _recall)
    spider = make_spider(
        recalled.where, recalled.arguments, recalled.overrides, recalled.plugins, recalled.job
    )
    ending = view(options, partial(_replay, spider), write=options.commit)
    if isinstance(ending, int):
        return ending
    import pdb

    # Outside trio, and with the job closed, so that the prompt holds nothing up.
    pdb.post_mortem(ending.__traceback__)
    return 3


async def _recall(view: View) -> Recalled:
    options, job = view.options, view.job
    span = await span_of(view.store, job, options.run)
    if options.commit and options.run is not None and (job.incremental or span.number < job.run):
        raise UsageError(
            "--commit mends the last run, or every run of an incremental job. Leave out --run,"
            " or write that run's items to a file with -o."
        )
    if options.commit and is_remote(view.address.location) and await view.store.workers():
        raise CrawlkitError("Workers are running this job. Let them stop, and commit again.")
    return recall(options, view.address, job.invocation)


async def _replay(spider: Spider, view: View) -> int | BaseException:
    """Returns the exit code, or for `--pdb` what a callback raised."""
    store, options = view.store, view.options
    named = [await output_to_replace(store, target) for target in options.outputs]
    outputs = list({output.name: output for output in named}.values())
    notes: list[str] = []
    async with AsyncExitStack() as stack:
        if options.commit:
            assert isinstance(store, JobWriter)
            catch_up = await stack.enter_async_context(
                own_outputs(store, view.job, spider.settings)
            )
        rows = stack.enter_context(open_scratch(store.scratch_dir))
        # A bar would be in the way of a line for each request, and of a `breakpoint()`.
        with progress_bar(wanted=not (options.verbose or options.pdb or options.url)) as progress:
            replay = Replay(store, rows, _rehearsal(spider, view), progress)
            await replay.crawl(options.run, options.url)
            if replay.raised:
                return replay.raised
            _require_pages(replay, options)
            yields = list(replay.items()) if options.url else None
            if outputs:
                items = replay.items() if yields is None else iter(yields)
                written, notes = await replay.write(items, outputs)
            outcome = await replay.compare(commit=options.commit)
        # Standard output is the items' if they go there.
        with redirect_stdout(sys.stderr if any(o.name == "-" for o in outputs) else sys.stdout):
            _show(view, replay, outcome, [unpack(item.data) for _, item in yields or ()])
        if files := [output.target for output in outputs if output.name != "-"]:
            view.tell(f"Wrote {plural(written, 'item')} to {', '.join(files)}.")
        for note in notes:
            view.tell(note)
        if options.commit:
            targets, more_notes = await catch_up()
            for note in (*_committed(view, outcome, replay.findings, targets), *more_notes):
                view.tell(note)
            notes += more_notes
        elif outcome.differences or outcome.recovered:
            view.tell("The job is unchanged. To make these its items, add --commit.")
    return 3 if replay.findings.raised.count or has_failure(notes) else 0


def _rehearsal(spider: Spider, view: View) -> ReplayConfig:
    options = view.options
    level = logging.DEBUG if options.verbose else logging.WARNING
    return ReplayConfig(
        spider=spider,
        log=make_log(level=level, hide=view.screen.hide),
        job=view.job,
        typed=frozenset(name for name, _ in options.settings),
        stops_at_error=options.pdb,
    )


def _require_pages(replay: Replay, options: Namespace) -> None:
    """Replacing a file with nothing would look like a spider that yields nothing."""
    findings = replay.findings
    if findings.results.first() or findings.raised.count:
        return
    url, cause = next(iter(findings.not_stored.first), (options.url, "its body was not kept"))
    why = f"{url} is not stored ({cause})" if url else "no start request has a stored page"
    raise CrawlkitError(
        f"There is nothing to replay: {why}. Pages are stored while keep_pages is on, until"
        " `compact` deletes them or, in a job that is not incremental, for two runs."
        " Crawl again to store them."
    )


def _show(view: View, replay: Replay, outcome: Outcome, items: list[object]) -> None:
    screen, findings, runs = view.screen, replay.findings, replay.runs
    shown = [screen.value(item) for item in items]
    if view.options.json:
        links = [
            dict(zip(("url", "callback", "dropped"), one, strict=True))
            for one in findings.links or ()
        ]
        yields = {"items": shown, "requests": links} if view.options.url else {}
        fields = summary_fields(outcome, findings, screen)
        screen.print_json({"committed": view.options.commit, **fields, **yields})
        return
    if view.options.url:
        screen.print(f"item     {one_line(item)}" for item in shown)
        screen.print(f"dropped  an item ({reason})" for reason in findings.dropped_items)
        for url, callback, reason in findings.links or ():
            screen.print(
                [f"dropped  {url} ({reason})" if reason else f"request  {url} → {callback}"]
            )
    which = f"run {runs[0]}" if len(runs) == 1 else f"runs {runs[0]} to {runs[-1]}"
    pages = plural(outcome.pages + outcome.left_alone.count, "page")
    early = ", until the crawl was paused" if replay.paused else ""
    screen.print([f"Replayed {pages} of {which}{early}."])
    screen.print(summary_lines(outcome, findings, screen))


def _committed(
    view: View, outcome: Outcome, findings: Findings, targets: list[str]
) -> Iterator[str]:
    changed = outcome.differences or outcome.recovered or outcome.queued
    yield "Committed." if changed else "There was nothing to commit."
    others = (findings.raised, findings.not_stored, outcome.unreached, outcome.left_alone)
    if any(examples.count for examples in others):
        yield "The other pages that are listed keep the items that they had."
    if targets:
        yield f"Up to date: {', '.join(targets)}"
    elif changed:
        yield f"To save the items: {view.command('export', '-o items.jsonl')}"
    if outcome.queued:
        yield f"Queued {plural(outcome.queued, 'new link')}, which the next crawlkit run fetches."
