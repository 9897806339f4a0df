"""What the commands that crawl share: the log, signals, the closing summary and the exit code."""

import json
import logging
import shlex
import signal
import sys
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import TextIO

import attrs
import trio

from crawlkit.cli.finding import SpiderSpec, command_for, last_invocation
from crawlkit.cli.loading import apply_overrides
from crawlkit.cli.options import EXIT_FAILURES, EXIT_HELD, EXIT_OUTAGE, CrawlOptions
from crawlkit.launch.config import RunConfig, RunningCrawl
from crawlkit.launch.invocation import job_location_of
from crawlkit.launch.launcher import launch
from crawlkit.launch.metrics import MetricsFile
from crawlkit.launch.progress import show_progress
from crawlkit.launch.signals import Signals
from crawlkit.launch.spider import Spider
from crawlkit.launch.summary import RunSummary, run_fields
from crawlkit.model.errors import CrawlkitError, StorageError
from crawlkit.model.rows import Failure
from crawlkit.model.verdicts import Doubt, ProblemKind, Verdict
from crawlkit.rules.runs import PauseReason, StartMode
from crawlkit.spider.log_source import has_failure
from crawlkit.spider.logs import make_log, print_stderr
from crawlkit.store.lmdb.folder import Folder
from crawlkit.store.opening import is_remote
from crawlkit.supervision.supervisor import current_supervision
from crawlkit.text.redaction import MASK, escape_controls, make_redactor, redact
from crawlkit.views.printer import SECRET_SETTINGS

# The settings behind `--include`, `--exclude` and `--browser`, which a site's job remembers.
_SITE_OPTIONS = ("include_url_regex", "exclude_url_regex", "render_in_browser")


def crawl(
    spec: SpiderSpec,
    options: CrawlOptions,
    mode: StartMode,
    *,
    urls: str = "",
    full: bool = False,
    retried: Callable[[Failure | Doubt], bool] = lambda result: True,
) -> int:
    """Load the spider, crawl, print the summary, and return the exit code."""
    hide = make_redactor(spec.arguments)
    signals = Signals(owns_process=True)
    progress = partial(show_progress, outputs=[*options.outputs, *options.overwritten])
    background_tasks: list[Callable[[RunningCrawl], Awaitable[None]]] = [signals.watch, progress]
    if options.metrics:
        background_tasks.append(MetricsFile(options.metrics).keep_current)
    with _open_log_file(options.log_file) as file:
        log = make_log(level=_log_level(options), file=file, hide=hide)
        spider = spec.load(log)
        overrides = {**_restore_site_options(spider, spec.overrides), **spec.overrides}
        config = RunConfig(
            spider=spider,
            log=log,
            mode=mode,
            retried=retried,
            outputs=options.outputs,
            overwritten=options.overwritten,
            urls=urls,
            full=full,
            background_tasks=background_tasks,
            overrides=overrides,
            plugin_names=spec.plugins,
            start_url=spec.source if spec.is_url else "",
        )
        supervision = current_supervision()
        if supervision is not None:
            config = attrs.evolve(config, usage=supervision.usage, restarted=supervision.restarted)
        summary = trio.run(launch, config)
        fields = run_fields(summary.state)
        log.info("finished" if summary.completed else "paused", file_only=True, **fields)

    code = _exit_code(summary, mode, signals.received)
    if code or not options.quiet:
        command = partial(_next_command, summary, options)
        lines = [*summary.summary(command), *_next_steps(summary, options, mode)]
        print_stderr("\n".join(escape_controls(hide(line)) for line in lines))
    if options.json:
        print(json.dumps(fields))
    if summary.error:
        raise summary.error
    return code


def _restore_site_options(spider: Spider, typed: Mapping[str, str]) -> dict[str, str]:
    """Give a SiteSpider its last run's options, unless typed again. Returns them as `-s` would."""
    module = sys.modules.get("crawlkit.site_spider")  # It is not loaded for other spiders.
    if module is None or not isinstance(spider, module.SiteSpider):
        return {}
    location = job_location_of(spider, spider.settings)
    if not is_remote(location.location) and not Folder(Path(location.location)).log.exists():
        return {}
    try:
        last = last_invocation(location).overrides
    except CrawlkitError:
        return {}  # A server has no such job yet, or else the crawl will report what is wrong.
    kept = {name: last[name] for name in _SITE_OPTIONS if name in last and name not in typed}
    apply_overrides(spider, kept)
    return kept


def _log_level(options: CrawlOptions) -> int:
    if options.verbose:
        return logging.DEBUG
    return logging.WARNING if options.quiet else logging.INFO


def _open_log_file(path: str | None) -> AbstractContextManager[TextIO | None]:
    if path is None:
        return nullcontext()
    try:
        return open(path, "a", encoding="utf-8")
    except OSError as error:
        raise StorageError(f"Cannot write {path}: {error.strerror}. Name another file.") from None


def _exit_code(summary: RunSummary, mode: StartMode, received_signal: int | None) -> int:
    if summary.error:
        return 1
    if not summary.completed:
        if received_signal or summary.pause is PauseReason.SIGNAL:
            return 128 + (received_signal or signal.SIGINT)
        # A limit such as max_pages, or the spider's own pause(), is what the user asked for.
        return EXIT_OUTAGE if summary.pause is PauseReason.OUTAGE else 0
    if mode is StartMode.ACCEPT:
        # It fetched nothing, and the user has accepted the run with the failures that it had.
        return EXIT_FAILURES if has_failure(summary.notes) else 0
    if summary.stats.failed_requests_count:
        return EXIT_FAILURES
    verdict = summary.state.verdict or Verdict(accepted=True)
    if not verdict.accepted and verdict.problems[0].kind is not ProblemKind.NO_START:
        return EXIT_HELD
    is_clean = summary.stats.clean and not verdict.is_partial and not has_failure(summary.notes)
    return 0 if is_clean else EXIT_FAILURES


def _next_command(summary: RunSummary, options: CrawlOptions, name: str, *words: str) -> str:
    """Spell another command for this job. A cluster's job remembers no worker's outputs."""
    if summary.shared and name in ("retry", "accept"):
        for target in (*options.outputs, *options.overwritten):
            words += ("-o", target)
    return command_for(options, summary.address, name, *words)


def _next_steps(summary: RunSummary, options: CrawlOptions, mode: StartMode) -> list[str]:
    """Suggest the command that the user is most likely to want now."""
    command = partial(_next_command, summary, options)
    stats, state = summary.stats, summary.state
    if not summary.completed and summary.pause is not PauseReason.CLOSED:
        when = " once the site is back" if summary.pause is PauseReason.OUTAGE else ""
        again = "it without --fresh" if mode is StartMode.FRESH else "the same command"
        return [f"To continue{when}, run {again}{_same_command(options)}"]
    if stats.failed_requests_count:
        return [f"To list the failures: {command('failed')}", f"To retry them: {command('retry')}"]
    if state.is_held and state.has_crawled:  # The summary has listed the next commands already.
        return []
    if not stats.clean:
        return [f"To see why: {command('why', 'URL')}"]
    if stats.items_scraped and not summary.outputs:
        return [f"To save the items: {command('export', '-o', 'items.jsonl')}"]
    steps = []
    if state.counts.get("doubtful"):
        steps.append(f"To list the doubtful pages: {command('failed', '--doubtful')}")
    if summary.has_changes:
        steps.append(f"To see what changed: {command('changes')}")
    if options.command == "run":
        what = "what is new" if summary.address.settings.incremental else "again"
        if summary.shared:  # Within join_window, the same command would only join this run.
            steps.append(f"To crawl {what} now, add --fresh{_same_command(options, '--fresh')}")
        else:
            steps.append(f"To crawl {what}, run the same command{_same_command(options)}")
    return steps


def _same_command(options: CrawlOptions, *more: str) -> str:
    """End a sentence with the command that was typed, or with a full stop if that has secrets."""
    line = shlex.join(["crawlkit", options.command, *_words_to_repeat(options), *more])
    # With a part masked, the command would do something else if it were pasted.
    return "." if options.arguments or MASK in redact(line) else f": {line}"


def _words_to_repeat(options: CrawlOptions) -> Iterator[str]:
    """Spell the options that would run the same crawl again. Secret settings are masked."""
    for field, argument in options.declared().items():
        given = getattr(options, field)
        if not (given and argument.repeat):
            continue
        # A file that was given to -O is the job's own by now.
        flag = ["-o"] if field == "overwritten" else argument.flags[:1]
        if given is True:
            yield from flag
            continue
        if isinstance(given, dict):
            given = [
                f"{name}={MASK if name in SECRET_SETTINGS else value}"
                for name, value in given.items()
            ]
        for value in given if isinstance(given, list) else [given]:
            yield from (*flag, str(value))
