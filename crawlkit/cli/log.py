"""`crawlkit log`."""

import sys
from argparse import Namespace

from crawlkit.cli.viewing import View, view
from crawlkit.model.events import (
    Event,
    Replayed,
    RequestEvent,
    RunStarted,
    SpiderStarted,
)
from crawlkit.views.events import UrlFilter, event_fields, event_line, kinds_named, stream
from crawlkit.views.runs import span_of


def main(options: Namespace) -> int:
    view(options, _show)
    return 0


async def _show(view: View) -> None:
    options, screen = view.options, view.screen
    kinds = tuple(kinds_named(options.kinds))
    after, until = 0, None if options.follow else view.job.seq
    if options.run is not None:
        span = await span_of(view.store, view.job, options.run)
        after, until = span.after, until if span.number == view.job.run else span.until
    needed: list[type[Event]] = [*kinds, SpiderStarted, RunStarted] if kinds else []
    by_url = UrlFilter(view.store, options.url) if options.url else None
    if by_url and kinds:
        needed += [RequestEvent, Replayed]
    async for batch in stream(view.store, after, until, needed, sys.stdout.flush):
        for event in batch:
            if isinstance(event, SpiderStarted):
                screen.learn(event.invocation.arguments)
            elif isinstance(event, RunStarted) and options.run not in (None, event.run):
                return
            if (by_url and not await by_url.passes(event)) or not isinstance(event, kinds or Event):
                continue
            if options.json:
                screen.print_json(event_fields(event, screen))
            else:
                print(event_line(event, screen))
