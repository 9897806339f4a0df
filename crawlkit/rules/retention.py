"""What compaction keeps: of each table's rows, and of the log's events."""

import math
from bisect import bisect_right
from collections.abc import Sequence

import attrs

from crawlkit.model import events, schema
from crawlkit.model.pages import StoredPage
from crawlkit.model.rows import JobState, RequestStatus, SeenEntry

DEFAULT_AGE = 90 * 86_400.0
_ROBOTS_AGE = 86_400.0

# A few a run, and the only record of when runs began and how they were started.
RUN_EVENTS = (
    events.RunStarted,
    events.SpiderStarted,
    events.RunPaused,
    events.RunFinished,
    events.RunReopened,
    events.Replayed,
    events.Compacted,
)

Recency = tuple[int, int]


@attrs.frozen(kw_only=True)
class Policy:
    """What the user asked for. With both limits, a URL is kept if either keeps it."""

    older_than: float | None = None
    keep_last: int | None = None
    drop_pages: bool = False
    drop_items: bool = False

    def horizon(self, now: float) -> float:
        """A URL that was fetched since then is remembered."""
        if self.older_than is not None:
            return now - self.older_than
        return now - DEFAULT_AGE if self.keep_last is None else math.inf


def is_known(known: SeenEntry) -> bool:
    """False for what is left of a URL that has been forgotten."""
    return bool(known.last or known.fetched)


def was_fetched(known: SeenEntry) -> bool:
    """So that refused links do not use up `--keep-last`."""
    return (
        bool(known.first_done_run or known.done or known.fetched)
        or known.status is RequestStatus.MISSING
    )


def recency(known: SeenEntry) -> Recency:
    return known.fetched_at, max(known.done, known.fetched) or known.last


@attrs.frozen(kw_only=True)
class Retention:
    policy: Policy
    state: JobState
    now: float
    run_starts: Sequence[int]
    # The least recent of the `keep_last` URLs.
    last_kept: Recency | None
    # `retry` can reopen the last run, and must not take its pages or items for new ones.
    reopenable: bool
    # How far the slowest has read, of the last run's actors, its outputs, and all outputs ever.
    actors_read: int
    outputs_read: int
    old_outputs_read: int

    @property
    def untouched_after(self) -> int:
        """Every later event stays."""
        state = self.state
        return min(self.actors_read, state.seq if state.finished else state.first_seq - 1)

    @property
    def items_after(self) -> int:
        return min(self.untouched_after, self.outputs_read) if self.policy.drop_items else 0

    def run_of(self, seq: int) -> int:
        return bisect_right(self.run_starts, seq)

    def remembers(self, known: SeenEntry) -> bool:
        state = self.state
        if not is_known(known):
            return False
        if known.fetched_at > self.policy.horizon(self.now):
            return True
        if self.last_kept is not None and recency(known) >= self.last_kept:
            return True
        if not state.finished and max(known.last, known.fetched, known.done) > state.first_seq:
            return True
        # It is still in the frontier, or among the failures.
        waits = known.status is RequestStatus.PENDING and known.run >= state.frontier_epoch
        return waits or bool(known.failed_runs and known.failed_run >= state.frontier_epoch)

    def remnant(self, known: SeenEntry) -> SeenEntry | None:
        """What stays of a forgotten URL. Later runs cannot tell it from nothing."""
        if self.reopenable and known.run == self.state.run:
            return SeenEntry(known.status, known.run, parsed_run=known.parsed_run)
        return None

    def keeps_row(self, table: str, row: bytes) -> bool:
        """For every table but SEEN and RETRACTED."""
        state = self.state
        if table in (schema.ITEMS.name, schema.CONTENT.name) and self.policy.drop_items:
            return self.reopenable and schema.ITEMS.decode(row).run == state.run
        if table == schema.ROBOTS.name and state.finished:
            return schema.ROBOTS.decode(row).at > self.now - _ROBOTS_AGE
        if table == schema.SEEDS.name:
            seed = schema.SEEDS.decode(row)
            return bool(seed.unsettled) or (self.reopenable and seed.run == state.run)
        if table == schema.HOSTS.name and state.finished:
            # A page that worked is how a ban is known, so a host outlasts its URLs.
            host, since = schema.HOSTS.decode(row), min(self.policy.horizon(self.now), self.now)
            busy = host.pending or host.health != type(host.health)()
            return bool(busy) or host.sent_at > min(since, self.now - DEFAULT_AGE)
        return True

    def is_latest(self, event: events.Event, known: SeenEntry) -> bool:
        """Whether `why`, `replay` or revalidation would look for this event under that URL."""
        if not self.remembers(known):
            return False
        if event.seq == known.last:
            return True
        run = self.run_of(event.seq)
        if isinstance(event, events.LinkDropped):
            return False
        if not self.state.incremental and run >= self.state.run - 1:
            return True
        if isinstance(event, events.PageFetched):
            return run == self.run_of(known.fetched)
        return run == (self.run_of(known.done) if known.done else known.first_done_run)

    def keeps_item(self, seq: int, *, retracted: bool) -> bool:
        return seq > self.untouched_after or (seq > self.items_after and not retracted)

    def keeps_retraction(self, seq: int) -> bool:
        """An output that comes back must still learn which of its items to delete."""
        return seq > min(self.untouched_after, max(self.old_outputs_read, self.items_after))


def page_of(event: events.Event) -> StoredPage | None:
    if isinstance(event, events.PageDone | events.RequestFailed | events.PageFetched):
        return event.page
    return None
