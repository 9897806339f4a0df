"""The class that users subclass: a spider's definition, and the ways to run it."""

from collections.abc import AsyncIterator
from contextvars import ContextVar
from typing import Any

import attrs
import trio

from crawlkit.launch.config import RunConfig
from crawlkit.launch.launcher import launch
from crawlkit.launch.progress import show_progress
from crawlkit.launch.result import CrawlResult, result_of
from crawlkit.launch.signals import Signals
from crawlkit.launch.streaming import stream_items
from crawlkit.model.errors import CrawlkitError
from crawlkit.rules.runs import StartMode
from crawlkit.spider.definition import SpiderDefinition, job_arguments
from crawlkit.spider.logs import make_log, print_stderr
from crawlkit.text.redaction import escape_controls
from crawlkit.text.secrets import make_redactor

# Set while a command reads a spider's file, which may be a script that starts its own crawl.
loading = ContextVar("loading", default=False)


class Loaded(BaseException):
    """Ends the reading of a script at its crawl, by which point its spider is defined."""


class Spider(SpiderDefinition):
    def start(self, *, fresh: bool = False) -> CrawlResult:
        """Resume the job's unfinished run, or begin the next. `fresh` always begins the next."""
        if trio.lowlevel.in_trio_run():
            raise CrawlkitError("Inside trio, use `await spider.run()` in place of start().")
        plan = attrs.evolve(
            _plan(self, fresh), background_tasks=[Signals(owns_process=False).watch, show_progress]
        )
        return trio.run(_run, plan)

    async def run(self, *, fresh: bool = False) -> CrawlResult:
        """`start()`, inside trio. It leaves signals to the program."""
        _require_trio("run")
        return await _run(_plan(self, fresh))

    def stream(self, *, fresh: bool = False) -> AsyncIterator[dict[str, Any]]:
        """Crawl, and give each item once it is committed. Leaving the loop stops the crawl."""
        _require_trio("stream")
        return stream_items(_plan(self, fresh))


def _plan(spider: Spider, fresh: bool) -> RunConfig:
    if loading.get():
        raise Loaded
    log = make_log(hide=make_redactor(job_arguments(spider)))
    return RunConfig(
        spider=spider, log=log, intent=StartMode.FRESH if fresh else StartMode.CONTINUE
    )


async def _run(plan: RunConfig) -> CrawlResult:
    report = await launch(plan)
    hide = make_redactor(job_arguments(plan.spider))
    print_stderr("\n".join(escape_controls(hide(line)) for line in report.summary()))
    if report.error:
        raise report.error
    return result_of(report)


def _require_trio(method: str) -> None:
    if not trio.lowlevel.in_trio_run():
        raise CrawlkitError(
            f"{method}() needs trio, as in trio.run(main). Elsewhere, a notebook too, use start()."
        )
