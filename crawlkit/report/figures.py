"""Gathers what the report says of a run, in one pass over its events and in bounded memory."""

import re
from collections import Counter

import attrs

from crawlkit.engine.auditing import result_batches
from crawlkit.model import events
from crawlkit.model.events import ItemEmitted, RequestFailed
from crawlkit.model.rows import JobState
from crawlkit.report.timeline import Timeline, outcome_of
from crawlkit.rules.items.prepare import is_empty
from crawlkit.store.interfaces import JobReader
from crawlkit.store.reading import events_at, read_batches
from crawlkit.store.runs import RunSpan, span_of
from crawlkit.views.printer import SafePrinter, one_line

# The key under which the hosts, or the causes, that are not named are added up.
OTHERS = ""
MAX_FIELDS = 300

_MAX_HOSTS = 20_000
_MAX_CAUSES = 200
_MAX_EXAMPLES = 3
_EXAMPLE_LENGTH = 120
_RUNS_IN_TREND = 14
_RUNS_SEARCHED = 100  # For an earlier run to compare with.
_URL = re.compile(r"https?://\S+")
_TRACEBACK_FRAME = re.compile(r'^ +File ".*$', re.MULTILINE)


@attrs.define
class FillRates:
    """How many of a run's items have a value in each field, with an example of each."""

    run: int
    items: int = 0
    filled: Counter[str] = attrs.Factory(Counter)
    examples: dict[str, str] = attrs.Factory(dict)
    overflowed: bool = False  # There were more than `MAX_FIELDS` fields.

    def add(self, item: dict[str, object], printer: SafePrinter) -> None:
        self.items += 1
        for key, value in item.items():
            name = str(key)
            if name not in self.filled and len(self.filled) == MAX_FIELDS:
                self.overflowed = True
            elif is_empty(value):
                self.filled.setdefault(name, 0)  # A field that is never filled is listed too.
            else:
                self.filled[name] += 1
                if name not in self.examples:
                    self.examples[name] = _example(name, value, printer)

    def rate(self, name: str) -> float:
        return self.filled[name] / self.items


def _example(name: str, value: object, printer: SafePrinter) -> str:
    shown = printer.field(name, value)
    text = " ".join(shown.split()) if isinstance(shown, str) else one_line(shown)
    return printer.text(text, _EXAMPLE_LENGTH)


@attrs.define
class FailureGroup:
    """The failures that have one cause."""

    text: str  # The first one's message.
    count: int = 0
    varies: bool = False  # Their messages differ.
    urls: dict[int, str] = attrs.Factory(dict)  # A few, by their failure's sequence number.


@attrs.define
class Figures:
    """All the data of one report."""

    job: JobState
    span: RunSpan
    running: bool
    fields: FillRates
    recent: list[RunSpan]  # This run and those just before it, oldest first.
    previous: RunSpan | None = None  # The latest earlier run that had items and was not held.
    previous_fields: FillRates | None = None
    timeline: Timeline = attrs.Factory(Timeline)
    hosts: dict[str, Counter[str]] = attrs.Factory(dict)
    causes: dict[str, FailureGroup] = attrs.Factory(dict)

    def count_for_host(self, event: events.Attempted) -> None:
        if len(self.hosts) > _MAX_HOSTS:
            self.hosts = busiest(self.hosts, _MAX_HOSTS // 2)
        name = event.queued.url.host
        if name not in self.hosts:
            self.hosts[name] = Counter()
        counts = self.hosts[name]
        if event.sent:
            counts["requests"] += 1
            if not event.status:
                counts["unanswered"] += 1
        outcome = outcome_of(event)
        if outcome:
            counts[outcome] += 1
        if isinstance(event, events.PageDone):
            counts["bytes"] += event.page.size

    def add_failure(self, event: RequestFailed) -> None:
        key = _group_key(event)
        if key in self.causes or len(self.causes) < _MAX_CAUSES:
            group = self.causes.setdefault(key, FailureGroup(event.cause))
            if event.cause != group.text:
                group.varies = True
        else:
            group = self.causes.setdefault(OTHERS, FailureGroup("Other causes"))
        group.count += 1
        if len(group.urls) < _MAX_EXAMPLES:
            group.urls[event.seq] = event.queued.spec.url

    def withdraw_failure(self, event: RequestFailed) -> None:
        """Stop counting a failure that `retry` reopened within the same run."""
        group = self.causes.get(_group_key(event)) or self.causes.get(OTHERS)
        if group:
            group.count -= 1
            group.urls.pop(event.seq, None)
        counts = self.hosts.get(event.queued.url.host) or self.hosts.get(OTHERS)
        if counts:
            counts["failed"] -= 1


def busiest(hosts: dict[str, Counter[str]], most: int) -> dict[str, Counter[str]]:
    """Keep the `most` busiest hosts, in order, and add up the rest under `OTHERS`."""
    names = sorted(hosts.keys() - {OTHERS}, key=lambda name: (-hosts[name]["requests"], name))
    kept = {name: hosts[name] for name in names[:most]}
    rest = Counter(hosts.get(OTHERS, {}))
    for name in names[most:]:
        rest.update(hosts[name])
    if rest:
        kept[OTHERS] = rest
    return kept


def _group_key(event: RequestFailed) -> str:
    """Group exceptions by type and line, and other failures by their message without its URLs."""
    frames = _TRACEBACK_FRAME.findall(event.traceback)
    if frames:
        exception_type = event.cause.partition(":")[0]
        return f"{exception_type} {frames[-1]}"
    return _URL.sub("", event.cause[:300]) or "?"


async def gather(store: JobReader, job: JobState, span: RunSpan, printer: SafePrinter) -> Figures:
    """Read a run's events, and the items of the run that it is compared with."""
    figures = Figures(
        job=job,
        span=span,
        running=bool(await store.workers()),
        fields=FillRates(span.number),
        recent=await _runs_up_to(store, job, span.number, _RUNS_IN_TREND),
    )
    async for batch in read_batches(store, span.after, span.until):
        for event in batch:
            figures.timeline.add(event)
            await _count(event, figures, store, printer)
    figures.timeline.finish()
    if span.number == job.run and not job.is_accepted:
        # In a held run, the withheld items are the ones that show which field has broken.
        async for results in result_batches(store, job.run):
            staged = sorted(seq for result in results for seq in result.staged)
            async for items in events_at(store, staged, events.ItemStaged):
                for item in items:
                    figures.fields.add(item.item, printer)
    figures.previous = await _run_to_compare(store, job, span.number)
    if figures.previous:
        figures.previous_fields = await _fill_rates(store, figures.previous, printer)
    return figures


async def _count(
    event: events.Event, figures: Figures, store: JobReader, printer: SafePrinter
) -> None:
    if isinstance(event, ItemEmitted):
        figures.fields.add(event.item, printer)
    elif isinstance(event, events.Attempted):
        figures.count_for_host(event)
        if isinstance(event, RequestFailed):
            figures.add_failure(event)
    elif isinstance(event, events.RequestReopened) and event.failure > figures.span.after:
        failure = await store.event(event.failure)
        if isinstance(failure, RequestFailed):
            figures.withdraw_failure(failure)
    elif isinstance(event, events.SpiderStarted):
        printer.learn(event.invocation.arguments)


async def _runs_up_to(store: JobReader, job: JobState, last: int, count: int) -> list[RunSpan]:
    """List up to `count` runs that end with the run `last`, oldest first."""
    numbers = range(max(last - count + 1, 1), last + 1)
    kept = await store.read(lambda tables: [n for n in numbers if tables.run_row(n)])
    return [await span_of(store, job, number) for number in kept]


async def _run_to_compare(store: JobReader, job: JobState, number: int) -> RunSpan | None:
    for span in reversed(await _runs_up_to(store, job, number - 1, _RUNS_SEARCHED)):
        was_held = span.run.verdict and not span.run.verdict.accepted
        if span.run.counts.get("items") and not was_held:
            return span
    return None


async def _fill_rates(store: JobReader, span: RunSpan, printer: SafePrinter) -> FillRates:
    rates = FillRates(span.number)
    async for batch in read_batches(store, span.after, span.until, [ItemEmitted]):
        for event in batch:
            if isinstance(event, ItemEmitted):
                rates.add(event.item, printer)
    return rates
