"""The class that users subclass: a spider's definition, and the ways to run it."""

from collections.abc import AsyncIterator
from contextvars import ContextVar
from typing import Any

import attrs
import trio

from crawlkit.launch.config import RunConfig
from crawlkit.launch.invocation import default_job_folder
from crawlkit.launch.launcher import launch
from crawlkit.launch.progress import show_progress
from crawlkit.launch.result import CrawlResult, result_of
from crawlkit.launch.signals import Signals
from crawlkit.launch.streaming import stream_items
from crawlkit.model.errors import CrawlkitError
from crawlkit.rules.runs import StartMode
from crawlkit.spider.definition import (
    SpiderDefinition,
    job_arguments,
    keep_common_names_as_arguments,
    name_of,
)
from crawlkit.spider.logs import make_log, print_stderr
from crawlkit.text.redaction import escape_controls, make_redactor

# Set while a command reads a spider's file, which may be a script that starts its own crawl.
loading = ContextVar("loading", default=False)


class Loaded(BaseException):
    """Ends the reading of a script at its crawl, by which point its spider is defined."""


class Spider(SpiderDefinition):
    """Subclass this, and write `parse`. Settings are class attributes. See docs/spiders.md."""

    def start(self, *, fresh: bool = False, full: bool = False) -> CrawlResult:
        """Resume the job's unfinished run, or begin the next. `fresh` always begins the next.

        With `full`, an incremental job skips no page that it has done before.
        """
        if trio.lowlevel.in_trio_run():
            raise CrawlkitError("Inside trio, use `await spider.run()` in place of start().")
        background_tasks = [Signals(owns_process=False).watch, show_progress]
        config = _config_for(self, fresh=fresh, full=full)
        return trio.run(_crawl, attrs.evolve(config, background_tasks=background_tasks))

    async def run(self, *, fresh: bool = False, full: bool = False) -> CrawlResult:
        """`start()`, inside asyncio or trio. Cancelling it pauses the crawl.

        It leaves signals to the program.
        """
        config = _config_for(self, fresh=fresh, full=full)
        if trio.lowlevel.in_trio_run():
            return await _crawl(config)
        from crawlkit.launch.from_asyncio import run_from_asyncio

        return await run_from_asyncio(_crawl, config)

    def stream(self, *, fresh: bool = False, full: bool = False) -> AsyncIterator[dict[str, Any]]:
        """Crawl, and give each item once it is committed. Leaving the loop stops the crawl."""
        config = _config_for(self, fresh=fresh, full=full)
        if trio.lowlevel.in_trio_run():
            return stream_items(config)
        from crawlkit.launch.from_asyncio import stream_from_asyncio

        return stream_from_asyncio(config)


def _config_for(spider: Spider, *, fresh: bool, full: bool) -> RunConfig:
    if loading.get():
        raise Loaded
    # `Shop(max_items=5)` gives a setting, unless there is a job that it has named as an argument.
    arguments = job_arguments(spider, with_common_names=True)
    if default_job_folder(name_of(spider), arguments).exists():
        keep_common_names_as_arguments(spider)
    return RunConfig(
        spider=spider,
        log=make_log(hide=make_redactor(job_arguments(spider))),
        mode=StartMode.FRESH if fresh else StartMode.CONTINUE,
        full=full,
    )


async def _crawl(config: RunConfig) -> CrawlResult:
    """Crawl, print the summary, and raise the error that paused the run, if one did."""
    summary = await launch(config)
    hide = make_redactor(job_arguments(config.spider))
    print_stderr("\n".join(escape_controls(hide(line)) for line in summary.summary()))
    if summary.error:
        raise summary.error
    return result_of(summary)
