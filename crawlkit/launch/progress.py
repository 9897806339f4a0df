"""Shows a crawl's progress: redrawn in a terminal, and elsewhere as a plain line now and then."""

import logging
import os
import stat
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import attrs
import trio

from crawlkit.launch.config import RunningCrawl
from crawlkit.launch.waiting_hosts import waiting_hosts
from crawlkit.spider.definition import job_arguments
from crawlkit.spider.stats import Stats
from crawlkit.text.redaction import escape_controls, make_redactor

if TYPE_CHECKING:
    from rich.console import Group

_GAP = "   "
_REDRAW_SECONDS = 0.25
# The gap between plain lines doubles from the first of these to the second.
_FIRST_GAP_SECONDS = 5
_LONGEST_GAP_SECONDS = 60
_RATE_WINDOW_SECONDS = 10
_HOSTS_SHOWN = 4
_HOSTS_CHECKED = 20


class Figure(NamedTuple):
    """One number on the progress line."""

    number: str
    unit: str
    style: str = "bold"  # As rich spells it.


@attrs.frozen
class ProgressSnapshot:
    """What the progress display shows at one moment."""

    figures: Sequence[Figure]
    waiting: Sequence[tuple[str, str]]  # Hosts, each with the reason why it waits.
    more_waiting: bool

    def __str__(self) -> str:
        parts = [", ".join(f"{figure.number} {figure.unit}" for figure in self.figures)]
        parts += [f"{host} {reason}" for host, reason in self.waiting]
        if self.more_waiting:
            parts.append("more hosts are waiting")
        return "; ".join(parts)


async def show_progress(crawl: RunningCrawl, *, outputs: Sequence[str] = ()) -> None:
    """Show progress until cancelled. `outputs` are those given in addition to the spider's own."""
    if not crawl.log.is_enabled_for(logging.INFO):
        return
    meter = _Meter(crawl)
    await meter.snapshot()  # The rate is measured from here.
    if _can_redraw(items_to_stdout="-" in (*outputs, *crawl.settings.outputs)):
        # rich is slow to import, and a crawl that ends this soon needs no display.
        await trio.sleep(_REDRAW_SECONDS)
        # The terminal may go away in mid-crawl, as when an SSH session drops.
        with suppress(OSError), _live_display() as draw:
            while True:
                draw(await meter.snapshot())
                await trio.sleep(_REDRAW_SECONDS)
        return
    gap = _FIRST_GAP_SECONDS
    while True:
        await trio.sleep(gap)
        crawl.log.info(str(await meter.snapshot()))
        gap = min(2 * gap, _LONGEST_GAP_SECONDS)


def _can_redraw(*, items_to_stdout: bool) -> bool:
    """Check that stderr is a terminal on which nothing else is being written."""
    if sys.stderr is not sys.__stderr__ or not os.isatty(2) or os.environ.get("TERM") == "dumb":
        return False
    if threading.current_thread() is not threading.main_thread():
        return False  # The program's main thread may be using the terminal.
    with suppress(OSError):
        if os.tcgetpgrp(2) != os.getpgrp():
            return False  # A background job would draw over the prompt.
    # Items that go down a pipe are likely to come out on this same terminal.
    return not items_to_stdout or stat.S_ISREG(os.fstat(1).st_mode)


@contextmanager
def _live_display() -> Iterator[Callable[[ProgressSnapshot], None]]:
    """Give a function that draws a snapshot in place of the last. The end removes the display."""
    from rich.console import Console
    from rich.live import Live

    # Soft wrapping leaves a message's long URL in one piece, to be clicked or copied.
    console = Console(file=sys.stderr, soft_wrap=True, markup=False, emoji=False, highlight=False)
    # What a spider prints to the same terminal must scroll by above the display too.
    shares_terminal = (
        sys.stdout is sys.__stdout__ and sys.stdout is not None and sys.stdout.isatty()
    )
    with Live(
        console=console, auto_refresh=False, transient=True, redirect_stdout=shares_terminal
    ) as live:
        console.show_cursor()  # rich hides it, and after kill -9 it would stay hidden.
        yield lambda snapshot: live.update(_lay_out(snapshot, console.width), refresh=True)


def _lay_out(snapshot: ProgressSnapshot, width: int) -> "Group":
    """Arrange a snapshot in lines that fit the terminal, since a wrapped line is not erased."""
    from rich.console import Group
    from rich.text import Text

    lines: list[Text] = []
    for number, unit, style in snapshot.figures:
        figure = Text.assemble((number, style), f" {unit}")
        if lines and len(lines[-1]) + len(_GAP) + len(figure) < width:
            lines[-1] += Text(_GAP) + figure
        else:
            lines.append(figure)
    for host, reason in snapshot.waiting:
        line = Text.assemble((host, "yellow"), f" {reason}")
        if line.cell_len < width:
            lines.append(line)
        else:
            lines += [Text(host, "yellow"), Text(f"  {reason}")]
    if snapshot.more_waiting:
        lines.append(Text("More hosts are waiting: see crawlkit status.", "dim"))
    for line in lines:
        line.truncate(width - 1, overflow="ellipsis")
    # The cursor rests on a line of its own, where "^C" or the shell's "Killed" can go.
    return Group(*lines, Text())


class _Meter:
    """Reads the job's counts, and works out the recent rate of pages."""

    def __init__(self, crawl: RunningCrawl) -> None:
        self._store = crawl.store
        self._hide = make_redactor(job_arguments(crawl.spider))
        self._samples: deque[tuple[float, int]] = deque()  # Times, each with the pages done.

    async def snapshot(self) -> ProgressSnapshot:
        now = self._store.now()
        stats, announced = await self._store.read(
            lambda tables: (Stats.of(tables.state), tables.state.announced)
        )
        waiting = await self._store.read(
            partial(waiting_hosts, now=now, max_unhealthy=_HOSTS_CHECKED, max_slowed=1)
        )
        failed = stats.failed_requests_count
        figures = [
            Figure(f"{stats.pages_count:,}", "pages"),
            Figure(f"{stats.items_scraped + announced:,}", "items", "bold green"),
            self._rate(now, stats.pages_count),
            Figure(f"{stats.pending:,}", "pending"),
            Figure(f"{failed:,}", "failed", "bold red" if failed else "bold"),
        ]
        shown = [
            (wait.host, escape_controls(self._hide(wait.reason))) for wait in waiting[:_HOSTS_SHOWN]
        ]
        return ProgressSnapshot(figures, shown, more_waiting=len(waiting) > _HOSTS_SHOWN)

    def _rate(self, now: float, pages: int) -> Figure:
        samples = self._samples
        samples.append((now, pages))
        # Keep one sample from before the window, so that the rate covers all of it.
        while len(samples) > 2 and samples[1][0] <= now - _RATE_WINDOW_SECONDS:
            samples.popleft()
        earlier_time, earlier_pages = samples[0]
        rate = (pages - earlier_pages) / max(now - earlier_time, 1e-3)
        return Figure(f"{rate:,.0f}" if rate >= 100 else f"{rate:.1f}", "pages/s")
