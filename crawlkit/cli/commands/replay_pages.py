"""`crawlkit replay`: the crawl again, from stored pages."""

import logging
import sys
from collections.abc import Iterator
from contextlib import AsyncExitStack, redirect_stdout
from functools import partial

from crawlkit.cli.finding import SpiderSpec
from crawlkit.cli.open_job import OpenJob, progress_bar, with_job
from crawlkit.cli.options import EXIT_FAILURES, EXIT_HELD, ReplayOptions
from crawlkit.launch.invocation import resolve_from_job
from crawlkit.launch.job_checks import check_not_a_copy
from crawlkit.launch.spider import Spider
from crawlkit.launch.summary import held_advice, verdict_lines
from crawlkit.model.errors import CrawlkitError, UsageError
from crawlkit.model.rows import JobState
from crawlkit.model.values import unpack
from crawlkit.outputs.export import outputs_to_replace
from crawlkit.outputs.selection import CatchUp, own_outputs
from crawlkit.replay.crawling import ReplayConfig
from crawlkit.replay.findings import Findings
from crawlkit.replay.patching import ReplayReport
from crawlkit.replay.replaying import Replay
from crawlkit.replay.summary import page_groups, summary_fields, summary_lines
from crawlkit.spider.log_source import has_failure
from crawlkit.spider.logs import make_log
from crawlkit.store.interfaces import JobWriter
from crawlkit.store.opening import is_remote
from crawlkit.store.reading import state_of
from crawlkit.store.runs import span_of
from crawlkit.store.scratch import open_scratch
from crawlkit.text.formatting import plural
from crawlkit.views.printer import one_line


def replay_pages(options: ReplayOptions) -> int:
    # The spider is loaded between two openings of the job, since its file may do anything.
    spider = with_job(options, partial(_find_spider, options)).load()
    ending = with_job(options, partial(_replay, spider, options), write=options.commit)
    if isinstance(ending, int):
        return ending
    import pdb

    # Outside trio, and with the job closed, so that the prompt holds nothing up.
    pdb.post_mortem(ending.__traceback__)
    return EXIT_FAILURES


async def _find_spider(options: ReplayOptions, job: OpenJob) -> SpiderSpec:
    """Check that the job can be replayed as asked, and describe its spider."""
    state = job.state
    span = await span_of(job.store, state, options.run)
    is_whole_job = not state.incremental and span.number == state.run
    if options.commit and options.run is not None and not is_whole_job:
        raise UsageError(
            "--commit corrects the last run, or every run of an incremental job. Leave out --run,"
            " or write that run's items to a file with -o."
        )
    if options.commit and is_remote(job.location.location) and await job.store.workers():
        raise CrawlkitError("Workers are running this job. Let them stop, and commit again.")
    return job.last_spider(settings=options.settings)


async def _replay(spider: Spider, options: ReplayOptions, job: OpenJob) -> int | BaseException:
    """Replay and report. Returns the exit code, or for `--pdb` what a callback raised."""
    store = job.store
    writer = store if options.commit and isinstance(store, JobWriter) else None
    if writer:
        check_not_a_copy(job.state, spider, writer)
    outputs = await outputs_to_replace(store, options.outputs)
    async with AsyncExitStack() as stack:
        # An output that cannot be written is refused here, before the job has been changed.
        catch_up = await _open_own_outputs(writer, spider, job, stack) if writer else None
        rows = stack.enter_context(open_scratch(store.local_folder))
        # A bar would be in the way of a line for each request, and of a `breakpoint()`.
        with progress_bar(wanted=not (options.verbose or options.pdb or options.url)) as progress:
            config = _config(spider, options, job)
            replay = await Replay.run(
                store, rows, config, progress, run=options.run, url=options.url
            )
            if replay.crawl.raised:
                return replay.crawl.raised
            findings = replay.crawl.findings
            _require_pages(findings)
            # One page's items are shown as well as written, and they can be read only once.
            shown = list(replay.items()) if options.url else []
            written, notes = 0, list[str]()
            if outputs:
                items = iter(shown) if options.url else replay.items()
                written, notes = await replay.write(items, outputs)
            report = await replay.compare(commit_to=writer)
        state = await state_of(store) if writer else job.state
        # Standard output is the items' if they go there.
        has_stdout = any(output.name == "-" for output in outputs)
        with redirect_stdout(sys.stderr if has_stdout else sys.stdout):
            _show(options, job, replay, report, state, [unpack(each.item.data) for each in shown])
        if files := [output.target for output in outputs if output.name != "-"]:
            job.note(f"Wrote {plural(written, 'item')} to {', '.join(files)}.")
        job.note(*notes)
        if catch_up:
            targets, own_notes = await catch_up()
            job.note(*_commit_notes(job, report, findings, state, targets), *own_notes)
            job.note(*_verdict_notes(job, report, state))
            notes += own_notes
        elif report.differences or report.recovered:
            job.note("The job is unchanged. To make these its items, add --commit.")
    if findings.raised.count or has_failure(notes):
        return EXIT_FAILURES
    return EXIT_HELD if options.commit and state.is_held else 0


async def _open_own_outputs(
    writer: JobWriter, spider: Spider, job: OpenJob, stack: AsyncExitStack
) -> CatchUp:
    given = job.state.invocation.outputs
    targets = [resolve_from_job(target, writer.local_folder) for target in given]
    return await stack.enter_async_context(own_outputs(writer, job.state, spider.settings, targets))


def _config(spider: Spider, options: ReplayOptions, job: OpenJob) -> ReplayConfig:
    level = logging.DEBUG if options.verbose else logging.WARNING
    return ReplayConfig(
        spider=spider,
        log=make_log(level=level, hide=job.printer.hide),
        job=job.state,
        typed=frozenset(options.settings),
        stops_at_error=options.pdb,
    )


def _require_pages(findings: Findings) -> None:
    """Refuse a replay of nothing, which would look like a spider that yields nothing."""
    if findings.replayed or findings.raised.count:
        return
    why = "no start request has a stored page"
    for url, cause in findings.not_stored.first[:1]:
        why = f"{url} is not stored ({cause})"
    raise CrawlkitError(
        f"There is nothing to replay: {why}. Pages are stored while keep_pages is on, until"
        " `compact` deletes them or, in a job that is not incremental, for two runs."
        " Crawl again to store them."
    )


def _show(
    options: ReplayOptions,
    job: OpenJob,
    replay: Replay,
    report: ReplayReport,
    state: JobState,
    items: list[object],
) -> None:
    """Print the summary and, with `--url`, all that the page yielded."""
    printer, findings, runs = job.printer, replay.crawl.findings, replay.selection.runs
    shown = [printer.value(item) for item in items]
    links = [
        {
            "url": link.spec.url,
            "callback": "" if link.drop_reason else link.spec.callback,
            "dropped": link.drop_reason.reason if link.drop_reason else "",
        }
        for link in findings.links
    ]
    if options.json:
        yields = {"items": shown, "requests": links} if options.url else {}
        fields = summary_fields(report, findings, printer)
        problems = state.reasons_held
        verdict = {"accepted": state.is_accepted, "problems": problems}
        printer.print_json({"committed": options.commit, **verdict, **fields, **yields})
        return
    if options.url:
        printer.print(f"item     {one_line(item)}" for item in shown)
        for result in findings.results.values():
            printer.print(f"dropped  an item ({reason})" for reason in result.dropped_items)
        for link in links:
            form = (
                "dropped  {url} ({dropped})" if link["dropped"] else "request  {url} → {callback}"
            )
            printer.print([form.format_map(link)])
    which = f"run {runs[0]}" if len(runs) == 1 else f"runs {runs[0]} to {runs[-1]}"
    pages = plural(report.pages + report.not_compared.count, "page")
    early = ", until the crawl was paused" if replay.crawl.paused else ""
    printer.print([f"Replayed {pages} of {which}{early}."])
    printer.print(summary_lines(report, findings, printer))


def _commit_notes(
    job: OpenJob, report: ReplayReport, findings: Findings, state: JobState, targets: list[str]
) -> Iterator[str]:
    is_released = job.state.is_held and not state.is_held
    changed = report.differences or report.recovered or report.queued or is_released
    yield "Committed." if changed else "There was nothing to commit."
    if any(examples.count for examples in page_groups(report, findings).values()):
        yield "The other pages that are listed keep the items that they had."
    if targets:
        yield f"Up to date: {', '.join(targets)}"
    elif changed:
        yield f"To save the items: {job.command('export', '-o items.jsonl')}"
    if report.queued:
        yield f"Queued {plural(report.queued, 'new link')}, which the next crawlkit run fetches."


def _verdict_notes(job: OpenJob, report: ReplayReport, state: JobState) -> Iterator[str]:
    """Say what became of a run that was held before the commit."""
    if state.is_held and report.queued:
        yield f"Run {state.run} stays held, since it lacks those pages."
    elif state.is_held and state.verdict:
        yield f"Run {state.run} is still held."
        yield from verdict_lines(state.verdict)
        yield from held_advice(state, job.command)
    elif job.state.is_held and state.is_accepted:
        yield f"Run {state.run} is now accepted."
