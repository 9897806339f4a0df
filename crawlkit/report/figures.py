"""What the report says of a run, gathered in one pass."""

import re
from collections import Counter

import attrs

from crawlkit.model import events
from crawlkit.model.events import ItemEmitted, RequestFailed
from crawlkit.model.rows import JobState
from crawlkit.report.timeline import Timeline, outcome_of
from crawlkit.rules.items import is_empty
from crawlkit.store.interfaces import JobReader
from crawlkit.store.reading import read_batches
from crawlkit.text.redaction import MASK, is_secret_name
from crawlkit.views.printer import SafePrinter, one_line
from crawlkit.views.runs import Span, span_of

MAX_FIELDS = 300
OTHERS = ""  # Stands for the hosts, or the causes, that are not named.

_MAX_HOSTS, _MAX_CAUSES, _MAX_EXAMPLES, _RUNS_BACK = 20_000, 200, 3, 100
_EXAMPLE_LENGTH = 120
_URL = re.compile(r"https?://\S+")
_FRAME = re.compile(r'^ +File ".*$', re.MULTILINE)


@attrs.define
class Cause:
    text: str
    count: int = 0
    varies: bool = False
    urls: dict[int, str] = attrs.Factory(dict)  # A few, by their failure's sequence number.


@attrs.define
class Fields:
    """How many of a run's items have something in each field."""

    run: int
    items: int = 0
    filled: Counter[str] = attrs.Factory(Counter)
    examples: dict[str, str] = attrs.Factory(dict)
    overflowed: bool = False

    def add(self, event: ItemEmitted, printer: SafePrinter) -> None:
        self.items += 1
        for key, value in event.item.items():
            name = str(key)
            if name not in self.filled and len(self.filled) == MAX_FIELDS:
                self.overflowed = True
                continue
            empty = is_empty(value)
            self.filled[name] += not empty
            if not empty and name not in self.examples:
                shown = MASK if is_secret_name(name) else printer.value(value)
                text = " ".join(shown.split()) if isinstance(shown, str) else one_line(shown)
                self.examples[name] = printer.text(text, _EXAMPLE_LENGTH)

    def rate(self, name: str) -> float:
        return self.filled[name] / self.items


@attrs.define
class Figures:
    job: JobState
    span: Span
    running: bool
    fields: Fields
    previous: Span | None = None  # The latest earlier run that had items.
    previous_fields: Fields | None = None
    timeline: Timeline = attrs.Factory(Timeline)
    hosts: dict[str, Counter[str]] = attrs.Factory(dict)
    causes: dict[str, Cause] = attrs.Factory(dict)

    def count_for_host(self, event: events.Attempted) -> None:
        if len(self.hosts) > _MAX_HOSTS:
            self.hosts = busiest(self.hosts, _MAX_HOSTS // 2)
        name = event.queued.url.host
        if (counts := self.hosts.get(name)) is None:
            counts = self.hosts[name] = Counter()
        counts["requests"] += bool(event.sent)
        counts["unanswered"] += bool(event.sent and not event.status)
        if outcome := outcome_of(event):
            counts[outcome] += 1
        if isinstance(event, events.PageDone):
            counts["bytes"] += event.page.size

    def add_failure(self, event: RequestFailed) -> None:
        key = _kind_of_cause(event)
        if key not in self.causes and len(self.causes) >= _MAX_CAUSES:
            key = OTHERS
        cause = self.causes.setdefault(key, Cause(event.cause if key else "Other causes"))
        cause.count += 1
        cause.varies |= bool(key) and event.cause != cause.text
        if len(cause.urls) < _MAX_EXAMPLES:
            cause.urls[event.seq] = event.queued.spec.url

    def withdraw_failure(self, event: RequestFailed) -> None:
        """It was retried within the run."""
        if cause := self.causes.get(_kind_of_cause(event)) or self.causes.get(OTHERS):
            cause.count -= 1
            cause.urls.pop(event.seq, None)
        host = event.queued.url.host
        self.hosts.get(host, self.hosts.get(OTHERS, Counter()))["failed"] -= 1


def busiest(hosts: dict[str, Counter[str]], most: int) -> dict[str, Counter[str]]:
    """That many hosts, in order, then the sum of the rest."""
    named = sorted(hosts.keys() - {OTHERS}, key=lambda name: (-hosts[name]["requests"], name))
    rest = Counter(hosts.get(OTHERS, {}))
    for name in named[most:]:
        rest.update(hosts[name])
    return {name: hosts[name] for name in named[:most]} | ({OTHERS: rest} if rest else {})


def _kind_of_cause(event: RequestFailed) -> str:
    """One line of code raises many messages, and a message may name its page."""
    if frames := _FRAME.findall(event.traceback):
        return f"{event.cause.partition(':')[0]} {frames[-1]}"
    return _URL.sub("", event.cause[:300]) or "?"


async def gather(store: JobReader, job: JobState, span: Span, printer: SafePrinter) -> Figures:
    figures = Figures(job, span, bool(await store.workers()), Fields(span.number))
    async for batch in read_batches(store, span.after, span.until):
        for event in batch:
            figures.timeline.add(event)
            if isinstance(event, ItemEmitted):
                figures.fields.add(event, printer)
            elif isinstance(event, events.Attempted):
                figures.count_for_host(event)
                if isinstance(event, RequestFailed):
                    figures.add_failure(event)
            elif isinstance(event, events.RequestReopened) and event.failure > span.after:
                if isinstance(failure := await store.event(event.failure), RequestFailed):
                    figures.withdraw_failure(failure)
            elif isinstance(event, events.SpiderStarted):
                printer.learn(event.invocation.arguments)
    figures.timeline.finish()
    figures.previous = await _previous(store, job, span.number)
    if previous := figures.previous:
        fields = figures.previous_fields = Fields(previous.number)
        async for batch in read_batches(store, previous.after, previous.until, [ItemEmitted]):
            for event in batch:
                if isinstance(event, ItemEmitted):
                    fields.add(event, printer)
    return figures


async def _previous(store: JobReader, job: JobState, number: int) -> Span | None:
    for earlier in range(number - 1, max(number - _RUNS_BACK, 0), -1):
        span = await span_of(store, job, earlier)
        if span.run.counts.get("items"):
            return span
    return None
