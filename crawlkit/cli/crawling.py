"""What `run` and `retry` share: the log, signals, the closing summary and the exit code."""

import json
import logging
import shlex
import signal
from argparse import Namespace
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, TextIO

import trio

from crawlkit.cli.finding import command_for
from crawlkit.launch.config import RunConfig
from crawlkit.launch.launcher import launch
from crawlkit.launch.progress import show_progress
from crawlkit.launch.signals import Signals
from crawlkit.launch.spider import Spider
from crawlkit.launch.summary import RunSummary
from crawlkit.model.errors import StorageError
from crawlkit.rules.runs import PauseReason
from crawlkit.spider.context import has_failure
from crawlkit.spider.definition import job_arguments
from crawlkit.spider.logs import make_log, print_stderr
from crawlkit.text.redaction import MASK, escape_controls, redact
from crawlkit.text.secrets import make_redactor


def crawl(spider: Spider, options: Namespace, **planned: Any) -> int:
    signals, hide = Signals(owns_process=True), make_redactor(job_arguments(spider))
    level = logging.DEBUG if options.verbose else logging.WARNING if options.quiet else logging.INFO
    with _log_file(options.log_file) as file:
        log = make_log(level=level, file=file, hide=hide)
        plan = RunConfig(
            spider=spider,
            log=log,
            outputs=options.outputs,
            overwritten=options.overwritten,
            background_tasks=[
                signals.watch,
                partial(show_progress, outputs=[*options.outputs, *options.overwritten]),
            ],
            **planned,
        )
        report = trio.run(launch, plan)
        figures = {**report.stats.to_dict(), "completed": report.completed}
        log.info("finished" if report.completed else "paused", file_only=True, **figures)

    code = _exit_code(report, signals.received)
    if code or not options.quiet:
        lines = [*report.summary(), *_next_steps(report, options)]
        print_stderr("\n".join(escape_controls(hide(line)) for line in lines))
    if options.json:
        print(json.dumps(figures))
    if report.error:
        raise report.error
    return code


def _log_file(path: str | None) -> AbstractContextManager[TextIO | None]:
    if path is None:
        return nullcontext()
    try:
        return open(path, "a", encoding="utf-8")
    except OSError as error:
        raise StorageError(f"Cannot write {path}: {error.strerror}. Name another file.") from None


def _exit_code(report: RunSummary, received: int | None) -> int:
    if report.error:
        return 1
    if report.completed:
        return 0 if report.stats.clean and not has_failure(report.notes) else 3
    if received or report.pause is PauseReason.SIGNAL:
        return 128 + (received or signal.SIGINT)
    return 4 if report.pause is PauseReason.OUTAGE else 0


def _next_steps(report: RunSummary, options: Namespace) -> list[str]:
    command = partial(command_for, options, report.address)
    if not report.completed:
        when = " once the site is back" if report.pause is PauseReason.OUTAGE else ""
        fresh = options.command == "run" and options.fresh
        again = "it without --fresh" if fresh else "the same command"
        return [f"To continue{when}, run {again}{_spelt_out(options, _kept(options))}"]
    if report.stats.failed_requests_count:
        return [f"To list the failures: {command('failed')}", f"To retry them: {command('retry')}"]
    if not report.stats.clean:
        return [f"To see why: {command('why', 'URL')}"]
    if report.stats.items_scraped and not report.outputs:
        return [f"To save the items: {command('export', '-o', 'items.jsonl')}"]
    if options.command != "run":
        return []
    what = "what is new" if report.address.settings.incremental else "again"
    fresh = ["--fresh"] if report.shared else []
    how = " with --fresh" if fresh else ""
    return [
        f"To crawl {what}, run the same command{how}{_spelt_out(options, _kept(options) + fresh)}"
    ]


def _spelt_out(options: Namespace, kept: list[str]) -> str:
    """A command with a masked part would do something else if it were pasted, so it is left out."""
    words = [options.spider] if options.spider else []
    words += ["--job", options.job] if options.job else []
    line = shlex.join(["crawlkit", options.command, *words, *kept])
    return "." if options.arguments or MASK in redact(line) else f": {line}"


def _kept(options: Namespace) -> list[str]:
    """The options worth typing again."""
    words = [word for out in (*options.outputs, *options.overwritten) for word in ("-o", out)]
    words += [word for plugin in options.plugins for word in ("--plugin", plugin)]
    for name, value in options.settings:
        words += ["-s", f"{name}={MASK if name in ('headers', 'proxies') else value}"]
    words += ["--incremental"] if getattr(options, "incremental", False) else []
    words += ["--urls", options.urls] if getattr(options, "urls", None) else []
    return words
