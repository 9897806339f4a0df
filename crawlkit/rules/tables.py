"""Typed access to the tables, with the busiest rows kept decoded."""

from collections.abc import Iterator
from typing import TypeVar

from crawlkit.model import schema
from crawlkit.model.rows import Host, JobState, RequestStatus, Robots, SeenEntry
from crawlkit.model.schema import Rows, Table, all_rows, number_key
from crawlkit.rules import bloom

T = TypeVar("T")
STATE_KEY = b"state"


class Tables:
    def __init__(self, rows: Rows) -> None:
        self.rows = rows
        self.state = self.get(schema.STATE, STATE_KEY) or JobState()
        # Hosts whose queue or health has changed, each with the lowest slot that it gained.
        self.touched: dict[str, bytes | None] = {}
        self._hosts: dict[str, Host] = {}
        self._changed_hosts: set[str] = set()
        self._robots: dict[str, Robots | None] = {}

    def flush(self) -> None:
        """Write the decoded rows back, so that the tables are whole."""
        self.put(schema.STATE, STATE_KEY, self.state)
        for name in self._changed_hosts:
            self.put(schema.HOSTS, name.encode(), self._hosts[name])
        self._changed_hosts.clear()
        self._hosts.clear()
        self._robots.clear()

    def get(self, table: Table[T], key: bytes) -> T | None:
        row = self.rows.get(table.name, key)
        return None if row is None else table.decode(row)

    def put(self, table: Table[T], key: bytes, value: T) -> None:
        self.rows.put(table.name, key, table.encode(value))

    def scan(
        self, table: Table[T], prefix: bytes = b"", start: bytes = b"", limit: int = 1
    ) -> list[tuple[bytes, T]]:
        rows = self.rows.scan(table.name, prefix, max(start, prefix), limit)
        return [(key, table.decode(row)) for key, row in rows]

    def each(self, table: Table[T], prefix: bytes = b"") -> Iterator[tuple[bytes, T]]:
        """Call `flush` first to walk through HOSTS."""
        for key, row in all_rows(self.rows, table.name, prefix):
            yield key, table.decode(row)

    def count(self, name: str, by: int = 1) -> None:
        counts = self.state.counts
        counts[name] = counts.get(name, 0) + by

    def seen_entry(self, fingerprint: bytes) -> SeenEntry:
        row = self.rows.get("seen", fingerprint)
        return self._filtered(fingerprint) if row is None else schema.SEEN.decode(row)

    def _filtered(self, fingerprint: bytes) -> SeenEntry:
        """What the Bloom filters say of a fingerprint that has no row."""
        state, rows = self.state, self.rows
        recent, lasting = state.run_filter, state.cross_run_filter if state.incremental else None
        if lasting and not bloom.has(rows, schema.CROSS_RUN_FILTER.name, lasting, fingerprint):
            return SeenEntry()
        now = recent and bloom.has(rows, schema.RUN_FILTER.name, recent, fingerprint)
        if not (now or lasting):
            return SeenEntry()
        # Of the earlier runs, the latest is the safe guess: `seen()` then stops no crawl too soon.
        run = state.run if now else state.run - 1
        return SeenEntry(RequestStatus.DONE, run, first_done_run=run, parsed_run=run)

    def is_duplicate(self, known: SeenEntry) -> bool:
        """Whether this run has the request already, so that another is a duplicate."""
        if known.status is RequestStatus.PENDING:
            return known.run >= self.state.frontier_epoch
        return known.run == self.state.run and known.status not in (
            RequestStatus.REDIRECT_TARGET,
            RequestStatus.FILTERED,
        )

    def host(self, name: str) -> Host:
        host = self._hosts.get(name)
        if host is None:
            host = self._hosts[name] = self.get(schema.HOSTS, name.encode()) or Host()
            if host.frontier_epoch != self.state.frontier_epoch:
                host.frontier_epoch, host.start_scheme = self.state.frontier_epoch, ""
                host.pending = host.due = host.held = 0
        return host

    def host_to_change(self, name: str) -> Host:
        self._changed_hosts.add(name)
        self.touched.setdefault(name, None)
        return self.host(name)

    def unhealthy_hosts(self, now: float, limit: int) -> list[str]:
        """Up to `limit` that are down or in doubt, and as many that are still paused."""
        still_paused = schema.PAUSED + number_key(int(now))
        ailing = self.scan(schema.TROUBLED, schema.UNHEALTHY, limit=limit)
        paused = self.scan(schema.TROUBLED, schema.PAUSED, still_paused, limit=limit)
        return [name for _, name in ailing + paused]

    def robots(self, origin: str) -> Robots | None:
        if origin not in self._robots:
            self._robots[origin] = self.get(schema.ROBOTS, origin.encode())
        return self._robots[origin]

    def set_robots(self, origin: str, robots: Robots) -> None:
        self._robots[origin] = robots
        self.put(schema.ROBOTS, origin.encode(), robots)

    def retracted(self, seq: int) -> bool:
        return bool(self.get(schema.RETRACTED, number_key(seq)))
