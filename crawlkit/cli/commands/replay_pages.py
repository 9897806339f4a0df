"""`crawlkit replay`: the crawl again, from stored pages."""

import logging
import sys
from collections.abc import Iterator
from contextlib import AsyncExitStack, redirect_stdout
from functools import partial

from crawlkit.cli.commands.replay import Options
from crawlkit.cli.finding import SpiderSpec, remembered_spider
from crawlkit.cli.open_job import OpenJob, with_job
from crawlkit.cli.progress_bar import progress_bar
from crawlkit.launch.invocation import resolve_from_job
from crawlkit.launch.spider import Spider
from crawlkit.model.errors import CrawlkitError, UsageError
from crawlkit.model.values import unpack
from crawlkit.outputs.catch_up import own_outputs
from crawlkit.outputs.export import output_to_replace
from crawlkit.replay.crawling import ReplayConfig
from crawlkit.replay.findings import Findings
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


def replay_pages(options: Options) -> int:
    spider = with_job(options, partial(_find_spider, options)).load()
    ending = with_job(options, partial(_replay, spider, options), write=options.commit)
    if isinstance(ending, int):
        return ending
    import pdb

    # Outside trio, and with the job closed, so that the prompt holds nothing up.
    pdb.post_mortem(ending.__traceback__)
    return 3


async def _find_spider(options: Options, job: OpenJob) -> SpiderSpec:
    state = job.state
    span = await span_of(job.store, state, options.run)
    if (
        options.commit
        and options.run is not None
        and (state.incremental or span.number < state.run)
    ):
        raise UsageError(
            "--commit corrects the last run, or every run of an incremental job. Leave out --run,"
            " or write that run's items to a file with -o."
        )
    if options.commit and is_remote(job.location.location) and await job.store.workers():
        raise CrawlkitError("Workers are running this job. Let them stop, and commit again.")
    return remembered_spider(options, job.location, state.invocation, settings=options.settings)


async def _replay(spider: Spider, options: Options, job: OpenJob) -> int | BaseException:
    """Returns the exit code, or for `--pdb` what a callback raised."""
    store = job.store
    named = [await output_to_replace(store, target) for target in options.outputs]
    outputs = list({output.name: output for output in named}.values())
    notes: list[str] = []
    async with AsyncExitStack() as stack:
        if options.commit:
            assert isinstance(store, JobWriter)
            given = job.state.invocation.outputs
            targets = [resolve_from_job(target, store.scratch_dir) for target in given]
            catch_up = await stack.enter_async_context(
                own_outputs(store, job.state, spider.settings, targets)
            )
        rows = stack.enter_context(open_scratch(store.scratch_dir))
        # A bar would be in the way of a line for each request, and of a `breakpoint()`.
        with progress_bar(wanted=not (options.verbose or options.pdb or options.url)) as progress:
            replay = Replay(store, rows, _config(spider, options, job), progress)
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
            _show(options, job, replay, outcome, [unpack(item.data) for _, item in yields or ()])
        if files := [output.target for output in outputs if output.name != "-"]:
            job.note(f"Wrote {plural(written, 'item')} to {', '.join(files)}.")
        for note in notes:
            job.note(note)
        if options.commit:
            targets, more_notes = await catch_up()
            for note in (*_committed(job, outcome, replay.findings, targets), *more_notes):
                job.note(note)
            notes += more_notes
        elif outcome.differences or outcome.recovered:
            job.note("The job is unchanged. To make these its items, add --commit.")
    return 3 if replay.findings.raised.count or has_failure(notes) else 0


def _config(spider: Spider, options: Options, job: OpenJob) -> ReplayConfig:
    level = logging.DEBUG if options.verbose else logging.WARNING
    return ReplayConfig(
        spider=spider,
        log=make_log(level=level, hide=job.printer.hide),
        job=job.state,
        typed=frozenset(options.settings),
        stops_at_error=options.pdb,
    )


def _require_pages(replay: Replay, options: Options) -> None:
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


def _show(
    options: Options, job: OpenJob, replay: Replay, outcome: Outcome, items: list[object]
) -> None:
    printer, findings, runs = job.printer, replay.findings, replay.runs
    shown = [printer.value(item) for item in items]
    if options.json:
        links = [
            dict(zip(("url", "callback", "dropped"), one, strict=True))
            for one in findings.links or ()
        ]
        yields = {"items": shown, "requests": links} if options.url else {}
        fields = summary_fields(outcome, findings, printer)
        printer.print_json({"committed": options.commit, **fields, **yields})
        return
    if options.url:
        printer.print(f"item     {one_line(item)}" for item in shown)
        printer.print(f"dropped  an item ({reason})" for reason in findings.dropped_items)
        for url, callback, reason in findings.links or ():
            printer.print(
                [f"dropped  {url} ({reason})" if reason else f"request  {url} → {callback}"]
            )
    which = f"run {runs[0]}" if len(runs) == 1 else f"runs {runs[0]} to {runs[-1]}"
    pages = plural(outcome.pages + outcome.left_alone.count, "page")
    early = ", until the crawl was paused" if replay.paused else ""
    printer.print([f"Replayed {pages} of {which}{early}."])
    printer.print(summary_lines(outcome, findings, printer))


def _committed(
    job: OpenJob, outcome: Outcome, findings: Findings, targets: list[str]
) -> Iterator[str]:
    changed = outcome.differences or outcome.recovered or outcome.queued
    yield "Committed." if changed else "There was nothing to commit."
    others = (findings.raised, findings.not_stored, outcome.unreached, outcome.left_alone)
    if any(examples.count for examples in others):
        yield "The other pages that are listed keep the items that they had."
    if targets:
        yield f"Up to date: {', '.join(targets)}"
    elif changed:
        yield f"To save the items: {job.command('export', '-o items.jsonl')}"
    if outcome.queued:
        yield f"Queued {plural(outcome.queued, 'new link')}, which the next crawlkit run fetches."
