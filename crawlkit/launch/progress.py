"""How a crawl is getting on: redrawn in a terminal, and elsewhere a plain line now and then."""

import logging
import os
import stat
import sys
import threading
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import attrs
import trio

from crawlkit.launch.config import RunningCrawl
from crawlkit.model import schema
from crawlkit.model.settings import Settings
from crawlkit.rules.tables import Tables
from crawlkit.spider.definition import job_arguments
from crawlkit.spider.stats import Stats
from crawlkit.text.formatting import format_duration
from crawlkit.text.redaction import escape_controls
from crawlkit.text.secrets import make_redactor
from crawlkit.web.robots import rules_for

_REDRAW_SECONDS = 0.25
_FIRST_LINE_SECONDS, _LINE_SECONDS = 5, 60  # The gap doubles from one to the other.
_RATE_SECONDS = 10
_HOSTS_SHOWN, _HOSTS_LOOKED_AT = 4, 20


class Figure(NamedTuple):
    number: str
    unit: str
    style: str = "bold"


@attrs.frozen
class ProgressSnapshot:
    figures: Sequence[Figure]
    waiting: Sequence[tuple[str, str]]  # Hosts, each with the reason.
    more_waiting: bool

    def __str__(self) -> str:
        counts = ", ".join(f"{figure.number} {figure.unit}" for figure in self.figures)
        hosts = "".join(f"; {host} {why}" for host, why in self.waiting)
        return counts + hosts + ("; more hosts are waiting" if self.more_waiting else "")


async def show_progress(crawl: RunningCrawl, *, outputs: Sequence[str] = ()) -> None:
    """A companion for a `Plan`. `outputs` are those that were given beside the spider's own."""
    if not crawl.log.is_enabled_for(logging.INFO):
        return
    meter = _Meter(crawl)
    await meter.glance()
    if _can_redraw(items_to_stdout="-" in (*outputs, *crawl.settings.outputs)):
        from crawlkit.launch.display import live_display

        with suppress(OSError), live_display() as draw:
            while True:
                await trio.sleep(_REDRAW_SECONDS)
                draw(await meter.glance())
        return
    gap = _FIRST_LINE_SECONDS
    while True:
        await trio.sleep(gap)
        crawl.log.info(str(await meter.glance()))
        gap = min(2 * gap, _LINE_SECONDS)


def _can_redraw(*, items_to_stdout: bool) -> bool:
    if sys.stderr is not sys.__stderr__ or not os.isatty(2):
        return False
    if (
        os.environ.get("TERM") == "dumb"
        or threading.current_thread() is not threading.main_thread()
    ):
        return False
    with suppress(OSError):
        if os.tcgetpgrp(2) != os.getpgrp():
            return False  # A background job would draw over the prompt.
    # What goes down a pipe is likely to come out on this same terminal.
    return not items_to_stdout or stat.S_ISREG(os.fstat(1).st_mode)


class _Meter:
    def __init__(self, crawl: RunningCrawl) -> None:
        self._crawl = crawl
        self._hide = make_redactor(job_arguments(crawl.spider))
        self._samples: deque[tuple[float, int]] = deque()

    async def glance(self) -> ProgressSnapshot:
        store, now = self._crawl.store, self._crawl.store.now()
        stats = await store.read(lambda tables: Stats.of(tables.state))
        waiting = await store.read(partial(_waiting, settings=self._crawl.settings, now=now))
        failed = stats.failed_requests_count
        figures = [
            Figure(f"{stats.pages_count:,}", "pages"),
            Figure(f"{stats.items_scraped:,}", "items", "bold green"),
            self._rate(now, stats.pages_count),
            Figure(f"{stats.pending:,}", "pending"),
            Figure(f"{failed:,}", "failed", "bold red" if failed else "bold"),
        ]
        shown = [(host, escape_controls(self._hide(why))) for host, why in waiting[:_HOSTS_SHOWN]]
        return ProgressSnapshot(figures, shown, len(waiting) > _HOSTS_SHOWN)

    def _rate(self, now: float, pages: int) -> Figure:
        samples = self._samples
        samples.append((now, pages))
        while len(samples) > 2 and samples[1][0] <= now - _RATE_SECONDS:
            samples.popleft()
        rate = (pages - samples[0][1]) / max(now - samples[0][0], 1e-3)
        return Figure(f"{rate:,.0f}" if rate >= 100 else f"{rate:.1f}", "pages/s")


def _waiting(tables: Tables, settings: Settings, now: float) -> list[tuple[str, str]]:
    """A few of the hosts that are in trouble, and the first in the frontier if it is slowed."""
    reasons = {}
    for name in tables.unhealthy_hosts(now, _HOSTS_LOOKED_AT):
        host = tables.host(name)
        health = host.health
        if not host.pending:
            continue
        if health.paused_until > now:
            reasons[name] = f"asked us to wait, {format_duration(health.paused_until - now)} more"
        elif health.down:
            reasons[name] = (
                f"has been down for {format_duration(now - health.since)}: {health.cause}"
            )
        elif health.consecutive_failures or health.robots_failures:
            reasons[name] = f"is being retried after {health.cause}"
    for _, queued in tables.scan(schema.FRONTIER) if settings.robots_txt_obey else ():
        robots = tables.robots(queued.url.origin)
        if robots and (delay := rules_for(robots.text, settings.user_agent).delay) >= 1:
            reasons.setdefault(queued.url.host, f"allows a request every {delay:g} s (robots.txt)")
    return list(reasons.items())
