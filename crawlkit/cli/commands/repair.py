"""`crawlkit repair`: propose new selectors after a redesign, and with `--apply` write them."""

import logging
import shlex
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from crawlkit.cli.finding import SpiderSpec
from crawlkit.cli.open_job import OpenJob, progress_bar, with_job
from crawlkit.cli.options import EXIT_FAILURES, RepairOptions
from crawlkit.cli.typed_values import split_source
from crawlkit.induction.repair import summary
from crawlkit.induction.repair.judging import QueryStatus
from crawlkit.induction.repair.repairing import RepairReport, find_repairs
from crawlkit.launch.invocation import resolve_from_job
from crawlkit.launch.spider import Spider
from crawlkit.model.errors import CrawlkitError, UsageError
from crawlkit.replay.crawling import ReplayConfig
from crawlkit.spider.logs import make_log
from crawlkit.store.scratch import open_scratch
from crawlkit.text.formatting import plural


def main(options: RepairOptions) -> int:
    spec = with_job(options, partial(_find_spider, options))
    folder = Path(split_source(spec.source)[0]).parent
    spider = spec.load()
    if spider._adapted_classes:
        raise UsageError(
            "repair follows crawlkit's own selectors, and this spider uses another framework's."
            " Fix them by hand, and check the result with crawlkit replay."
        )
    return with_job(options, partial(_repair, spider, folder, options))


async def _find_spider(options: RepairOptions, job: OpenJob) -> SpiderSpec:
    state = job.state
    spec = job.last_spider(settings=options.settings)
    if spec.is_url:
        raise UsageError("This job was run from a URL, so it has no spider's file to repair.")
    if options.run is None and not state.accepted_run:
        raise CrawlkitError(
            "This job has no accepted run to learn from. Let a run finish, or name one whose"
            " items were right with --run."
        )
    return spec


async def _repair(spider: Spider, spider_folder: Path, options: RepairOptions, job: OpenJob) -> int:
    log = make_log(level=logging.DEBUG if options.verbose else logging.ERROR, hide=job.printer.hide)
    config = ReplayConfig(spider=spider, log=log, job=job.state)
    run = job.state.accepted_run if options.run is None else options.run
    with (
        open_scratch(job.store.local_folder) as rows,
        progress_bar(wanted=not options.verbose) as progress,
    ):
        report = await find_repairs(
            job.store, rows, config, progress, run=run, spider_folder=spider_folder
        )
    if options.json:
        job.printer.print_json({"applied": options.apply, **summary.report_fields(report)})
    else:
        job.printer.print(summary.report_lines(report, job.printer))
        job.printer.print(summary.diff_lines(report.checked))
    if options.apply:
        for file, changes in summary.replacements(report.checked).items():
            file.write(changes)
            job.note(f"Changed {plural(len(changes), 'selector')} in {summary.file_name(file)}.")
    for note in _next_steps(report, options, job):
        job.note(note)
    return EXIT_FAILURES if summary.with_status(report.checked, QueryStatus.LEFT) else 0


def _next_steps(report: RepairReport, options: RepairOptions, job: OpenJob) -> Iterator[str]:
    repaired = summary.with_status(report.checked, QueryStatus.REPAIRED)
    left = summary.with_status(report.checked, QueryStatus.LEFT)
    if left:
        url = left[0].decision.current.attempts[0].case.url
        yield f"To find what was left by hand: crawlkit shell {shlex.quote(url)}"
    if repaired and not options.apply:
        run = [] if options.run is None else [f"--run {options.run}"]
        yield f"To make these changes: {job.command('repair', *run, '--apply')}"
    elif repaired and job.state.is_held and not report.fetched:
        # The held run has every page that was compared, so it probably needs no new crawl.
        yield f"Then correct the held run, offline: {job.command('replay', '--commit')}"
    elif repaired or left:
        yield f"Then crawl with the new selectors: {_run_command(options, job)}"
    elif job.state.is_held and not any(each.decision.is_new_query for each in report.checked):
        yield f"No selector is broken. If the site had a fault that is over: {job.command('retry')}"
    else:
        yield f"No selector is broken. To crawl again: {_run_command(options, job)}"


def _run_command(options: RepairOptions, job: OpenJob) -> str:
    """The command for the job's next crawl. Unlike other commands, it must name the spider."""
    last, folder = job.state.invocation, job.store.local_folder
    words = ["crawlkit", "run", options.spider or resolve_from_job(last.file, folder)]
    if options.job:
        words += ["--job", options.job]
    for name in last.arguments:
        words += ["-a", f"{name}=VALUE"]  # The values may be secret.
    for target in last.outputs:
        words += ["-o", resolve_from_job(target, folder)]
    return shlex.join(words)
