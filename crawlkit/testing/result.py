"""What a simulated job holds of its latest run."""

from collections.abc import Mapping
from typing import Any

import attrs

from crawlkit.model import schema
from crawlkit.model.events import Event, ItemEmitted, ItemRemoved, ItemStaged
from crawlkit.model.values import unpack
from crawlkit.spider.request import Request
from crawlkit.spider.stats import Stats
from crawlkit.store.interfaces import PLUGIN_PREFIX
from crawlkit.store.memory import MemoryJob, MemoryStore
from crawlkit.store.reading import read_batches


@attrs.frozen(kw_only=True)
class Result:
    """The latest run, across its kills."""

    items: list[dict[str, Any]]  # Those that were published.
    withheld: list[dict[str, Any]]  # Those that wait for a verdict, or were kept back by it.
    removed: list[dict[str, Any]]  # Earlier runs' items that have left the site.
    requests: list[Request] = attrs.field(repr=False)  # As they were sent, less robots.txt.
    failures: dict[str, str]  # Each failed request's URL, and the cause.
    doubtful: dict[str, str]  # Each doubtful page's URL, and the cause.
    accepted: bool
    problems: list[str]  # Why the run is held.
    states: dict[str, dict[str, Any]]  # Each actor's saved `context.state`, by plugin name.
    events: list[Event] = attrs.field(repr=False)
    stats: Stats = attrs.field(repr=False)
    completed: bool
    killed: bool

    @property
    def urls(self) -> list[str]:
        return [request.url for request in self.requests]


async def read_result(job: MemoryJob, sent: Mapping[int, list[Request]], *, killed: bool) -> Result:
    """Open the job as a new process would. `sent` has the requests of each run."""
    store = MemoryStore(job)
    tables, state = store.txn, store.txn.state
    batches = read_batches(store, max(state.first_seq - 1, 0), state.seq)
    events = [event async for batch in batches for event in batch]
    failures = [failure for _, failure in tables.each(schema.FAILED) if failure.run == state.run]
    doubts = [doubt for _, doubt in tables.each(schema.DOUBTS) if doubt.is_open_in(state.run)]
    staged = {seq for _, result in tables.each(schema.RESULTS) for seq in result.staged}
    return Result(
        items=[event.item for event in events if isinstance(event, ItemEmitted)],
        withheld=[one.item for one in events if isinstance(one, ItemStaged) and one.seq in staged],
        removed=[event.item for event in events if isinstance(event, ItemRemoved)],
        requests=list(sent.get(state.run, ())),
        failures={failure.queued.current.url: failure.cause for failure in failures},
        doubtful={doubt.queued.spec.url: doubt.cause for doubt in doubts},
        accepted=state.is_accepted,
        problems=state.reasons_held,
        states={
            name.removeprefix(PLUGIN_PREFIX): unpack(cursor)[1]
            for name, cursor in job.cursors.items()
            if name.startswith(PLUGIN_PREFIX)
        },
        events=events,
        stats=Stats.of(state),
        completed=state.finished,
        killed=killed,
    )
