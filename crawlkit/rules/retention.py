"""What compaction keeps: of each table's rows, and of the log's events."""

import math
from bisect import bisect_right
from collections.abc import Sequence

import attrs

from crawlkit.model import events, schema
from crawlkit.model.page_results import PageRecord
from crawlkit.model.pages import StoredPage
from crawlkit.model.rows import Health, JobState, RequestStatus, SeenEntry
from crawlkit.model.signatures import PageText
from crawlkit.rules.tables import Tables

DEFAULT_AGE = 90 * 86_400.0
_ROBOTS_AGE = 86_400.0

# These always stay. There are a few a run, and nothing else says how runs began and ended.
RUN_EVENTS = (
    events.RunStarted,
    events.SpiderStarted,
    events.RunPaused,
    events.RunJudged,
    events.RunAccepted,
    events.RunFinished,
    events.RunReopened,
    events.Replayed,
    events.JobUpgraded,
    events.Compacted,
)

# When a URL was last fetched, then the number of that event. Later ones sort higher.
Recency = tuple[int, int]


@attrs.frozen(kw_only=True)
class Policy:
    """What the user asked for. With both limits, a URL is kept if either keeps it."""

    older_than: float | None = None
    keep_last: int | None = None
    drop_pages: bool = False
    drop_items: bool = False

    def horizon(self, now: float) -> float:
        """The time such that every URL that was fetched after it is remembered."""
        if self.older_than is not None:
            return now - self.older_than
        if self.keep_last is not None:
            return math.inf
        return now - DEFAULT_AGE


def is_known(known: SeenEntry) -> bool:
    """Whether an entry describes a URL, and is not just the remnant of a forgotten one."""
    return bool(known.last or known.fetched)


def was_fetched(known: SeenEntry) -> bool:
    """Whether the URL ever got an answer. Links that were dropped do not use up `--keep-last`."""
    had_a_page = known.first_done_run or known.done or known.fetched
    return bool(had_a_page) or known.status is RequestStatus.MISSING


def recency(known: SeenEntry) -> Recency:
    return known.fetched_at, max(known.done, known.fetched) or known.last


@attrs.frozen(kw_only=True)
class Retention:
    """A policy, together with the facts about one job that limit what may be forgotten."""

    policy: Policy
    state: JobState
    now: float
    run_starts: Sequence[int]  # Each run's first event.
    last_kept: Recency | None  # The least recent of the `keep_last` URLs.
    # `retry` or `accept` can reopen the last run, which must then still know its pages and items.
    reopenable: bool
    # How far the slowest has read, of the last run's actors, its outputs, and all outputs ever.
    actors_read: int
    outputs_read: int
    old_outputs_read: int

    @property
    def untouched_after(self) -> int:
        """The event after which every one stays: it is unread, or of an unfinished run."""
        state = self.state
        last_finished = state.seq if state.finished else state.first_seq - 1
        return min(self.actors_read, last_finished)

    @property
    def items_after(self) -> int:
        """The event after which items stay. Those of a held run belong to the next accepted one."""
        if not self.policy.drop_items:
            return 0
        state = self.state
        last_accepted = state.seq if state.is_accepted else state.accepted_seq
        return min(self.untouched_after, self.outputs_read, last_accepted)

    def run_of(self, seq: int) -> int:
        return bisect_right(self.run_starts, seq)

    def remembers(self, known: SeenEntry) -> bool:
        """Whether a URL keeps its entry in the seen-set, and its latest page."""
        state = self.state
        if not is_known(known):
            return False
        if known.fetched_at > self.policy.horizon(self.now):
            return True
        if self.last_kept is not None and recency(known) >= self.last_kept:
            return True
        # A held run is not over: `accept` and `replay --commit` go by its pages.
        is_open = not state.finished or state.is_held
        if is_open and max(known.last, known.fetched, known.done) > state.first_seq:
            return True
        is_pending = known.status is RequestStatus.PENDING and known.run >= state.frontier_epoch
        is_failed = known.failed_runs > 0 and known.failed_run >= state.frontier_epoch
        return is_pending or is_failed

    def remnant(self, known: SeenEntry) -> SeenEntry | None:
        """What stays of a forgotten URL, so that a reopened run does not fetch it twice."""
        if self.reopenable and known.run == self.state.run:
            return SeenEntry(known.status, known.run, parsed_run=known.parsed_run)
        return None

    def keeps_row(self, table: str, row: bytes) -> bool:
        """Whether a row stays. SEEN, PAGES, RETRACTED and LANDINGS are not decided here."""
        state = self.state
        if self.policy.drop_items and not self._keeps_item_row(table, row):
            return False
        match table:
            case schema.ROBOTS.name if state.finished:
                return schema.ROBOTS.decode(row).at > self.now - _ROBOTS_AGE
            case schema.SEEDS.name:
                seed = schema.SEEDS.decode(row)
                return bool(seed.unsettled) or (self.reopenable and seed.run == state.run)
            case schema.HOSTS.name if state.finished:
                # A ban is recognised by a page that once worked, so a host outlasts its URLs.
                host = schema.HOSTS.decode(row)
                horizon = min(self.policy.horizon(self.now), self.now - DEFAULT_AGE)
                return bool(host.pending) or host.health != Health() or host.sent_at > horizon
            case schema.DOUBTS.name:
                doubt = schema.DOUBTS.decode(row)
                is_settled = doubt.believed and doubt.run < state.run and not doubt.requeued_run
                return not is_settled or doubt.at > self.policy.horizon(self.now)
            case schema.PASSAGES.name | schema.FAMILIES.name | schema.TRAPS.name:
                return not state.finished
            case schema.RESULTS.name:
                return self.reopenable
            case schema.LARGE_VALUES.name:
                return False  # Their events may go. A value that is met again is stored again.
        return True

    def _keeps_item_row(self, table: str, row: bytes) -> bool:
        """Whether a row survives `--drop-items`."""
        match table:
            case schema.ITEMS.name:
                record = schema.ITEMS.decode(row)
                return record.emitted > self.items_after or self._needs_run(record.run)
            case schema.CONTENT.name:
                return self._needs_run(schema.CONTENT.decode(row).run)
            case schema.CHANGES.name:
                return schema.CHANGES.decode(row).event > self.items_after
        return True

    def keeps_page(self, page: PageRecord, known: SeenEntry) -> bool:
        """Whether a page's record stays. A removal needs its route long after it was fetched."""
        if self.policy.drop_items:
            return self._needs_run(page.run)
        is_on_a_route = bool(self.state.invocation.item_key) and not page.once
        return is_on_a_route or bool(page.digest or page.errback_items) or self.remembers(known)

    def keeps_comparison(self, tables: Tables, table: str, key: bytes) -> bool:
        """Whether a row of the trap or copy rule stays: it describes a page as that now is."""
        if table == schema.VISITS.name:
            visit = tables.get(schema.VISITS, key)
            return self._is_current(visit.run if visit else 0, tables.seen_entry(key))
        if table == schema.PAGE_TEXTS.name:
            record = tables.get(schema.PAGE_TEXTS, key) or PageText()
            return record.run >= self.state.accepted_run or self.keeps_comparison(
                tables, schema.ORIGINALS.name, record.own_text
            )
        original = tables.get(schema.ORIGINALS, key) if key else None
        page = original and tables.get(schema.PAGE_TEXTS, original.page)
        if not (original and page and page.own_text == key):
            return False  # The page has been edited since.
        return self._is_current(original.run, tables.seen_entry(original.fingerprint))

    def _is_current(self, run: int, known: SeenEntry) -> bool:
        return run >= self.state.accepted_run or self.remembers(known)

    def _needs_run(self, run: int) -> bool:
        return run > self.state.accepted_run or (self.reopenable and run == self.state.run)

    def is_latest(self, event: events.Event, known: SeenEntry) -> bool:
        """Whether `why`, `replay`, `repair` or revalidation would look for this event of a URL."""
        state, run = self.state, self.run_of(event.seq)
        is_link = isinstance(event, events.LinkDropped)
        # Until another run is accepted, these are the pages by which `repair` knows what is right.
        if run == state.accepted_run and not state.is_accepted and not is_link:
            return True
        if not self.remembers(known):
            return False
        if event.seq == known.last:
            return True
        if is_link:
            return False
        if not state.incremental and run >= state.run - 1:
            return True
        if isinstance(event, events.PageFetched):
            return run == self.run_of(known.fetched)
        return run == (self.run_of(known.done) if known.done else known.first_done_run)

    def keeps_event(self, event: events.Event) -> bool:
        """Whether an event stays that belongs to no request and no published item."""
        if isinstance(event, events.ItemRemoved):
            return event.seq > self.items_after
        if isinstance(event, events.ItemStaged):
            return event.seq > self.state.first_seq and not self.state.is_accepted
        return isinstance(event, RUN_EVENTS)

    def keeps_retraction(self, seq: int) -> bool:
        """Whether an ItemRetracted stays. An output that comes back must learn what to delete."""
        return seq > min(self.untouched_after, max(self.old_outputs_read, self.items_after))


def page_of(event: events.Event) -> StoredPage | None:
    """The answer that an event has stored, for a callback or for an errback."""
    if isinstance(event, events.PageDone | events.PageFetched):
        return event.page
    if isinstance(event, events.RequestFailed) and event.page:
        return event.page
    if isinstance(event, events.RequestFailed | events.PageMissing):
        return event.queued.error_page
    return None
