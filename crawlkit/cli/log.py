"""`crawlkit log`."""

import sys
from argparse import Namespace
from urllib.parse import unquote

from crawlkit.cli.viewing import View, view
from crawlkit.core.events import (
    Attempted,
    Event,
    ItemDropped,
    ItemEvent,
    RequestEvent,
    Requeued,
    RunStarted,
    SpiderStarted,
)
from crawlkit.views.events import event_fields, event_line, kinds_named, stream, urls_in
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
    needed = [*kinds, SpiderStarted, RunStarted] if kinds else []
    by_url = _UrlFilter(options.url) if options.url else None
    if by_url and kinds:
        needed.append(RequestEvent)
    async for batch in stream(view.store, after, until, needed, sys.stdout.flush):
        for event in batch:
            if isinstance(event, SpiderStarted):
                screen.learn(event.invocation.arguments)
            elif isinstance(event, RunStarted) and options.run not in (None, event.run):
                return
            if (by_url and not by_url.passes(event)) or not isinstance(event, kinds or Event):
                continue
            if options.json:
                screen.print_json(event_fields(event, screen))
            else:
                print(event_line(event, screen))


class _UrlFilter:
    """An item's event has no URL, so it goes by its request's."""

    def __init__(self, text: str) -> None:
        self._text = unquote(text.partition("#")[0] or text)
        self._open: set[int] = set()

    def passes(self, event: Event) -> bool:
        if isinstance(event, ItemEvent | ItemDropped):
            return event.request in self._open
        if not any(self._text in unquote(url) for url in urls_in(event)):
            return False
        if isinstance(event, RequestEvent):
            waits = isinstance(event, Requeued) or not isinstance(event, Attempted)
            (self._open.add if waits else self._open.discard)(event.task.id)
        return True
