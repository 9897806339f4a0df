"""The class that users subclass: a spider's definition, and the ways to run it."""

from collections.abc import AsyncIterator
from contextvars import ContextVar
from typing import Any

import attrs
import trio

from crawlkit.core.errors import CrawlkitError
from crawlkit.core.hiding import hider
from crawlkit.core.masking import printable
from crawlkit.core.runs import Intent
from crawlkit.launch.launcher import launch
from crawlkit.launch.plan import Plan, arguments_of
from crawlkit.launch.progress import show_progress
from crawlkit.launch.result import CrawlResult, result_of
from crawlkit.launch.signals import Signals
from crawlkit.launch.streaming import stream_items
from crawlkit.spider.definition import SpiderDefinition
from crawlkit.spider.logs import make_log, say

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
            _plan(self, fresh), companions=[Signals(owns_process=False).watch, show_progress]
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


def _plan(spider: Spider, fresh: bool) -> Plan:
    if loading.get():
        raise Loaded
    log = make_log(hide=hider(arguments_of(spider)))
    return Plan(spider=spider, log=log, intent=Intent.FRESH if fresh else Intent.CONTINUE)


async def _run(plan: Plan) -> CrawlResult:
    report = await launch(plan)
    hide = hider(arguments_of(plan.spider))
    say("\n".join(printable(hide(line)) for line in report.summary()))
    if report.error:
        raise report.error
    return result_of(report)


def _require_trio(method: str) -> None:
    if not trio.lowlevel.in_trio_run():
        raise CrawlkitError(
            f"{method}() needs trio, as in trio.run(main). Elsewhere, a notebook too, use start()."
        )
