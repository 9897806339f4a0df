"""The rows that a worker has read, all as of one commit.

Rules are synchronous and Redis is far away. So a rule runs on what is here, a row that is not reads
as absent and is noted, and the rule runs again once all that it missed have been fetched.
"""

from bisect import bisect_left, bisect_right, insort
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from crawlkit.extend.stores import Pair

# Past every key with the same prefix.
_LAST = b"\xff" * 64
_FEWEST_ROWS_PER_SCAN = 32
_MOST_READ_AHEAD = 1024
_ALL_ROWS = 2**31
_ROW_OVERHEAD = 200


class KeyRange(NamedTuple):
    """The keys in `start <= key < end`."""

    table: str
    start: bytes
    end: bytes

    @property
    def is_one_key(self) -> bool:
        return self.end == self.start + b"\0"


class _CachedTable:
    """What is known of one table. A row of None is known to be absent."""

    def __init__(self) -> None:
        self.rows: dict[bytes, bytes | None] = {}
        # The starts and ends, in turn, of the ranges in which every row is known.
        self.bounds: list[bytes] = []
        self.ordered: list[bytes] = []  # The keys of the rows in those ranges.

    def known_until(self, key: bytes) -> bytes | None:
        """Return the end of the fully known range that holds the key, if there is one."""
        index = bisect_right(self.bounds, key)
        return self.bounds[index] if _is_inside(index) else None

    def fill(self, start: bytes, end: bytes, rows: Sequence[Pair]) -> None:
        """Record that these are all the rows in a range, and merge it with its neighbours."""
        self.rows.update(rows)
        first, last = bisect_left(self.ordered, start), bisect_left(self.ordered, end)
        self.ordered[first:last] = [key for key, _ in rows]
        first, last = bisect_left(self.bounds, start), bisect_right(self.bounds, end)
        new_bounds = []
        if not _is_inside(first):
            new_bounds.append(start)
        if not _is_inside(last):
            new_bounds.append(end)
        self.bounds[first:last] = new_bounds


def _is_inside(index: int) -> bool:
    """Return whether an index into `bounds` comes after a range's start and before its end."""
    return index % 2 == 1


class RowCache:
    """Implements `ReadableRows`, and notes in `missed` what it could not answer."""

    def __init__(self, small_tables: Collection[str] = ()) -> None:
        """The `small_tables` are fetched whole at their first miss."""
        self._small_tables = small_tables
        self._tables: dict[str, _CachedTable] = defaultdict(_CachedTable)
        self.size = 0  # In bytes, roughly.
        self.missed: dict[KeyRange, int] = {}  # With how many rows to fetch.

    def clear(self) -> None:
        self._tables.clear()
        self.size = 0

    def get(self, table: str, key: bytes) -> bytes | None:
        cached = self._tables[table]
        if key not in cached.rows and not cached.known_until(key):
            self._miss(KeyRange(table, key, key + b"\0"), 1)
        return cached.rows.get(key)

    def scan(self, table: str, prefix: bytes, start: bytes, limit: int) -> list[Pair]:
        cached, start, end = self._tables[table], max(start, prefix), prefix + _LAST
        known = min(cached.known_until(start) or start, end)
        first = bisect_left(cached.ordered, start)
        keys = cached.ordered[first : min(first + limit, bisect_left(cached.ordered, known))]
        if len(keys) < limit and known < end:
            self._miss(KeyRange(table, known, end), max(limit, _FEWEST_ROWS_PER_SCAN))
        return [(key, cached.rows[key] or b"") for key in keys]

    def may_differ(self, table: str, key: bytes, value: bytes | None) -> bool:
        """Return False only if the row is known to have this value already."""
        cached = self._tables[table]
        unknown = key not in cached.rows and not cached.known_until(key)
        return unknown or cached.rows.get(key) != value

    def add(self, key_range: KeyRange, limit: int, rows: Sequence[Pair]) -> None:
        """Take in the rows that were fetched for a miss: the first `limit` of its range."""
        cached = self._tables[key_range.table]
        if key_range.is_one_key:
            cached.rows[key_range.start] = rows[0][1] if rows else None
        else:
            end = rows[-1][0] + b"\0" if len(rows) == limit else key_range.end
            cached.fill(key_range.start, end, rows)
        self.size += _ROW_OVERHEAD + sum(_ROW_OVERHEAD + len(value) for _, value in rows)

    def apply(
        self, cleared: Collection[str], changes: Mapping[str, Mapping[bytes, bytes | None]]
    ) -> None:
        """Apply a commit's changes. None in place of a row deletes it."""
        for table in cleared:
            self._tables[table] = _CachedTable()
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
                if old is None:
                    self.size += _ROW_OVERHEAD + len(value or b"")

    def _miss(self, key_range: KeyRange, limit: int) -> None:
        if key_range.table in self._small_tables:
            key_range, limit = KeyRange(key_range.table, b"", _LAST), _ALL_ROWS
        self.missed[key_range] = max(limit, self.missed.get(key_range, 0))


class ReadAhead:
    """Doubles the rows that are fetched each time a scan goes on, so its query is run few times."""

    def __init__(self) -> None:
        self._rounds: Counter[tuple[str, bytes]] = Counter()

    def limits(self, missed: Mapping[KeyRange, int]) -> dict[KeyRange, int]:
        """Return how many rows to fetch from each range that was missed."""
        limits = {}
        for key_range, limit in missed.items():
            scan = key_range.table, key_range.end
            factor = min(2 ** self._rounds[scan], _MOST_READ_AHEAD)
            limits[key_range] = min(limit * factor, _ALL_ROWS)
            if not key_range.is_one_key:
                self._rounds[scan] += 1
        return limits
