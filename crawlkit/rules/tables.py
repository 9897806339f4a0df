"""Typed access to the tables, with the busiest rows kept decoded."""

from bisect import bisect_right
from collections.abc import Iterator
from typing import TypeVar

from crawlkit.model import schema
from crawlkit.model.page_results import PageRecord, PageResult
from crawlkit.model.queued import QueuedRequest
from crawlkit.model.rows import (
    Bloom,
    Host,
    JobState,
    RequestStatus,
    Robots,
    Run,
    SeedCounts,
    SeenEntry,
)
from crawlkit.model.schema import Rows, Table, all_rows, number_key
from crawlkit.model.verdicts import Baseline, Profile
from crawlkit.rules import bloom
from crawlkit.rules.fetching.scope import OFFSITE, ROBOTS

T = TypeVar("T")

STATE_KEY = b"job"
# The keys in BASELINES. The next one takes over when a new run begins.
CURRENT_BASELINE, NEXT_BASELINE = b"current", b"next"
MAX_COUNTERS = 200
BATCH_ROWS = 2000
_NO_PROFILE = Profile()


class Tables:
    """The rows as objects. The state and hosts are written back only by `flush`."""

    def __init__(self, rows: Rows) -> None:
        self.rows = rows
        self.state = self.get(schema.STATE, STATE_KEY) or JobState()
        # Hosts whose queue or health has changed, each with the lowest frontier key that it gained.
        self.touched: dict[str, bytes | None] = {}
        self._hosts: dict[str, Host] = {}
        self._changed_hosts: set[str] = set()
        self._baseline: Baseline | None = None
        self._robots: dict[str, Robots | None] = {}

    def flush(self) -> None:
        """Write the decoded rows back, so that the tables are whole."""
        self.put(schema.STATE, STATE_KEY, self.state)
        for name in self._changed_hosts:
            self.put(schema.HOSTS, name.encode(), self._hosts[name])
        self._changed_hosts.clear()
        self._hosts.clear()
        self._robots.clear()
        self._baseline = None

    # Any table

    def get(self, table: Table[T], key: bytes) -> T | None:
        row = self.rows.get(table.name, key)
        return None if row is None else table.decode(row)

    def put(self, table: Table[T], key: bytes, value: T) -> None:
        self.rows.put(table.name, key, table.encode(value))

    def scan(
        self, table: Table[T], prefix: bytes = b"", start: bytes = b"", limit: int = 1
    ) -> list[tuple[bytes, T]]:
        """The first rows with that prefix whose keys are at least `start`, in order."""
        rows = self.rows.scan(table.name, prefix, max(start, prefix), limit)
        return [(key, table.decode(row)) for key, row in rows]

    def batch(self, table: Table[T], start: bytes) -> tuple[list[tuple[bytes, T]], bytes]:
        """Rows for one commit to handle, and the key to go on from, or b"" at the end."""
        rows = self.scan(table, start=start, limit=BATCH_ROWS)
        return rows, rows[-1][0] + b"\0" if len(rows) == BATCH_ROWS else b""

    def each(self, table: Table[T], prefix: bytes = b"") -> Iterator[tuple[bytes, T]]:
        """Every row with that prefix. For HOSTS, call `flush` first."""
        for key, row in all_rows(self.rows, table.name, prefix):
            yield key, table.decode(row)

    # Runs

    def run_row(self, number: int) -> Run | None:
        return self.get(schema.RUNS, number_key(number))

    def run_at(self, seq: int) -> int:
        """The number of the run that wrote an event."""

        def first_seq(number: int) -> int:
            run = self.run_row(number)
            return run.first_seq if run else 0

        return bisect_right(range(1, self.state.run + 1), seq, key=first_seq)

    def count(self, name: str, by: int = 1) -> None:
        """Add to a counter. One that is at zero is left out."""
        counts = self.state.counts
        total = counts[name] = counts.get(name, 0) + by
        if not total:
            del counts[name]

    def count_drop(self, kind: str, reason: str) -> None:
        """Count a drop by its reason. Past a limit, new reasons share one counter.

        A spider whose reasons name their page would otherwise give every page a counter.
        """
        counts = self.state.counts
        is_full = f"{kind}:{reason}" not in counts and len(counts) >= MAX_COUNTERS
        has_own_stat = reason in (OFFSITE, ROBOTS)
        if is_full and not has_own_stat:
            reason = "other reasons"
        self.count(f"{kind}:{reason}")

    # The seen-set

    def seen_entry(self, fingerprint: bytes) -> SeenEntry:
        """What the job remembers of a fingerprint. The entry is blank if that is nothing."""
        row = self.rows.get("seen", fingerprint)
        if row is not None:
            return schema.SEEN.decode(row)
        if self.state.run_filter or self.state.cross_run_filter:
            return self._entry_from_filters(fingerprint)
        return SeenEntry()

    def _entry_from_filters(self, fingerprint: bytes) -> SeenEntry:
        """What the Bloom filters say of a fingerprint that has no row."""
        state = self.state
        answers = {
            table: bloom.has(self.rows, table, shape, fingerprint)
            for table, shape in self.filters().items()
        }
        # A done page is in every filter that is in use, so one "no" from the job's is final.
        if not answers.get(schema.CROSS_RUN_FILTER.name, any(answers.values())):
            return SeenEntry()
        # Of the earlier runs, the latest is the safe guess: `seen()` then stops no crawl too soon.
        run = state.run if answers.get(schema.RUN_FILTER.name) else state.run - 1
        return SeenEntry(
            RequestStatus.DONE, run, first_done_run=run, parsed_run=run, requested_run=run
        )

    def filters(self) -> dict[str, Bloom]:
        """The Bloom filters that the current run uses, by the name of their table."""
        state, filters = self.state, {}
        if state.run_filter:
            filters[schema.RUN_FILTER.name] = state.run_filter
        if state.cross_run_filter and state.incremental:
            filters[schema.CROSS_RUN_FILTER.name] = state.cross_run_filter
        return filters

    def move_to_filters(self, fingerprint: bytes) -> None:
        """Give up a done page's row, and remember the page in the Bloom filters."""
        self.rows.delete(schema.SEEN.name, fingerprint)
        for table, shape in self.filters().items():
            bloom.add(self.rows, table, shape, fingerprint)

    def is_duplicate(self, known: SeenEntry) -> bool:
        """Whether this run has the request already, so that another is a duplicate."""
        if known.status is RequestStatus.PENDING:
            return known.run >= self.state.frontier_epoch
        never_queued = known.status in (RequestStatus.REDIRECT_TARGET, RequestStatus.FILTERED)
        return known.run == self.state.run and not never_queued

    def is_pending(self, known: SeenEntry) -> bool:
        """Whether the request is in the frontier. A plain run empties that as it begins."""
        return known.status is RequestStatus.PENDING and self.is_duplicate(known)

    def was_carried(self, queued: QueuedRequest) -> bool:
        """Whether an earlier run issued the request, so that nothing may link to it any more."""
        return queued.id < self.state.first_seq

    def is_left_over(self, queued: QueuedRequest, *, is_missing: bool) -> bool:
        """Whether a request was only carried here: no link has led to it, or its page is gone.

        After a held night, every product that has sold since is asked for, and is rightly a 404.
        """
        return queued.is_unlinked or (is_missing and self.was_carried(queued))

    def seed_counts(self, fingerprint: bytes) -> SeedCounts:
        """An unfiltered start request's counts, for this run and this reading of the seeds."""
        state = self.state
        seed = self.get(schema.SEEDS, fingerprint) or SeedCounts()
        if seed.run != state.run:
            seed.run, seed.issued = state.run, seed.unsettled
        if seed.seeding != state.seeding:
            seed.seeding, seed.times_read = state.seeding, 0
        return seed

    # Hosts

    def host(self, name: str) -> Host:
        host = self._hosts.get(name)
        if host is None:
            host = self._hosts[name] = self.get(schema.HOSTS, name.encode()) or Host()
            # A plain run empties the frontier without visiting every host's row.
            if host.frontier_epoch != self.state.frontier_epoch:
                host.frontier_epoch, host.start_scheme = self.state.frontier_epoch, ""
                host.pending = host.due = host.parked = 0
        return host

    def host_to_change(self, name: str) -> Host:
        """The host's row, which will be saved, and of which the scheduler will be told."""
        self._changed_hosts.add(name)
        self.touched.setdefault(name, None)
        return self.host(name)

    def unhealthy_hosts(self, now: float, limit: int) -> list[str]:
        """Up to `limit` hosts that are down or failing, and as many that are still paused."""
        still_paused = schema.PAUSED + number_key(int(now))
        unhealthy = self.scan(schema.WAITING_HOSTS, schema.UNHEALTHY, limit=limit)
        paused = self.scan(schema.WAITING_HOSTS, schema.PAUSED, still_paused, limit=limit)
        return [name for _, name in unhealthy + paused]

    def robots(self, origin: str) -> Robots | None:
        if origin not in self._robots:
            self._robots[origin] = self.get(schema.ROBOTS, origin.encode())
        return self._robots[origin]

    def set_robots(self, origin: str, robots: Robots) -> None:
        self._robots[origin] = robots
        self.put(schema.ROBOTS, origin.encode(), robots)

    # Pages and items

    def baseline(self) -> Baseline:
        """What the current run is compared with."""
        if self._baseline is None:
            self._baseline = self.get(schema.BASELINES, CURRENT_BASELINE) or Baseline()
        return self._baseline

    def profile(self, callback: str) -> Profile:
        return self.baseline().profiles.get(callback, _NO_PROFILE)

    def is_edited(self) -> bool:
        """Whether the baseline was made by another spider than the current run's."""
        state = self.state
        return state.baseline_run > 0 and self.baseline().edition != state.invocation.edition

    def was_held_for_values(self, run: int, callback: str) -> bool:
        """Whether a run's verdict found fault with the items that a callback gave."""
        row = self.run_row(run)
        problems = row.verdict.problems if row and row.verdict else ()
        return any(problem.callback == callback and problem.field for problem in problems)

    def unlinked_since(self, page: PageRecord) -> int:
        """The first of the complete runs in a row, up to this one, that found a page unlinked."""
        recent = (*self.baseline().complete_runs[-1:], self.state.run)
        return page.unlinked_since if page.checked_run in recent else self.state.run

    def result_of(self, queued: QueuedRequest) -> PageResult | None:
        """The request's result in the current run, if it has had one."""
        result = self.result_with_id(queued.id)
        return result if result and result.record.run == self.state.run else None

    def result_with_id(self, request: int) -> PageResult | None:
        return self.get(schema.RESULTS, number_key(request))

    def retracted(self, seq: int) -> bool:
        """Whether the ItemEmitted with this number has been taken back."""
        return bool(self.get(schema.RETRACTED, number_key(seq)))
