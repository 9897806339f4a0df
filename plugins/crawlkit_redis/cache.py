"""The rows that a worker has read, all as of one commit.

Rules are synchronous and Redis is far away. So a rule runs on what is here, a row that is not reads
as absent and is noted, and the rule runs again once all that it missed have been fetched.
"""

from bisect import bisect_left, bisect_right, insort
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from crawlkit.extend import Pair

# Past every key with the same prefix.
_LAST = b"\xff" * 64
_READ_AHEAD = 32
_ROW_OVERHEAD = 200


class Span(NamedTuple):
    """The keys in `start <= key < end`."""

    table: str
    start: bytes
    end: bytes

    @property
    def is_one_key(self) -> bool:
        return self.end == self.start + b"\0"


class _Table:
    def __init__(self) -> None:
        self.rows: dict[bytes, bytes | None] = {}
        # The starts and ends, in turn, of the spans in which every row is known, and their keys.
        self.bounds: list[bytes] = []
        self.ordered: list[bytes] = []

    def known_until(self, key: bytes) -> bytes | None:
        place = bisect_right(self.bounds, key)
        return self.bounds[place] if place % 2 else None

    def fill(self, start: bytes, end: bytes, rows: Sequence[Pair]) -> None:
        self.rows.update(rows)
        first, last = bisect_left(self.ordered, start), bisect_left(self.ordered, end)
        self.ordered[first:last] = [key for key, _ in rows]
        first, last = bisect_left(self.bounds, start), bisect_right(self.bounds, end)
        self.bounds[first:last] = [start] * (1 - first % 2) + [end] * (1 - last % 2)


class Cache:
    def __init__(self, small_tables: Collection[str] = ()) -> None:
        """Those tables are fetched whole."""
        self._small_tables = small_tables
        self._tables: dict[str, _Table] = defaultdict(_Table)
        self.size = 0  # In bytes, roughly.
        self.missed: dict[Span, int] = {}  # With how many rows to fetch.

    def forget(self) -> None:
        self._tables.clear()
        self.size = 0

    def get(self, table: str, key: bytes) -> bytes | None:
        cached = self._tables[table]
        if key not in cached.rows and not cached.known_until(key):
            self._miss(Span(table, key, key + b"\0"), 1)
        return cached.rows.get(key)

    def scan(self, table: str, prefix: bytes, start: bytes, limit: int) -> list[Pair]:
        cached, start, end = self._tables[table], max(start, prefix), prefix + _LAST
        known = min(cached.known_until(start) or start, end)
        first = bisect_left(cached.ordered, start)
        keys = cached.ordered[first : min(first + limit, bisect_left(cached.ordered, known))]
        if len(keys) < limit and known < end:
            self._miss(Span(table, known, end), max(limit, _READ_AHEAD))
        return [(key, cached.rows[key] or b"") for key in keys]

    def may_differ(self, table: str, key: bytes, value: bytes | None) -> bool:
        cached = self._tables[table]
        unknown = key not in cached.rows and not cached.known_until(key)
        return unknown or cached.rows.get(key) != value

    def learn(self, span: Span, limit: int, rows: Sequence[Pair]) -> None:
        """The answer to a miss."""
        cached = self._tables[span.table]
        if span.is_one_key:
            cached.rows[span.start] = rows[0][1] if rows else None
        else:
            cached.fill(span.start, rows[-1][0] + b"\0" if len(rows) == limit else span.end, rows)
        self.size += _ROW_OVERHEAD + sum(_ROW_OVERHEAD + len(value) for _, value in rows)

    def change(
        self, cleared: Collection[str], changes: Mapping[str, Mapping[bytes, bytes | None]]
    ) -> None:
        """Follow a commit."""
        for table in cleared:
            self._tables[table] = _Table()
            self._tables[table].fill(b"", _LAST, [])
        for table, rows in changes.items():
            cached = self._tables[table]
            for key, value in rows.items():
                old = cached.rows.get(key)
                if cached.known_until(key):
                    if old is None and value is not None:
                        insort(cached.ordered, key)
                    elif old is not None and value is None:
                        del cached.ordered[bisect_left(cached.ordered, key)]
                cached.rows[key] = value
                self.size += _ROW_OVERHEAD + len(value or b"") if old is None else 0

    def _miss(self, span: Span, limit: int) -> None:
        if span.table in self._small_tables:
            span, limit = Span(span.table, b"", _LAST), 2**31
        self.missed[span] = max(limit, self.missed.get(span, 0))
