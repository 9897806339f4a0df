"""Rows held in memory, alone or as changes laid over other rows."""

from bisect import bisect_left, insort
from collections import defaultdict
from itertools import islice

from crawlkit.model.schema import Pair, ReadableRows, all_rows


class Overlay:
    """`Rows` that record their changes, and leave the base as it is."""

    def __init__(self, base: ReadableRows | None = None) -> None:
        self._base = base
        # None marks a row of the base that has been deleted.
        self.changes: dict[str, dict[bytes, bytes | None]] = defaultdict(dict)
        self.cleared: set[str] = set()
        self._sorted: dict[str, list[bytes]] = defaultdict(list)  # The keys that have rows.

    def get(self, table: str, key: bytes) -> bytes | None:
        changes = self.changes[table]
        if key in changes or self._base is None or table in self.cleared:
            return changes.get(key)
        return self._base.get(table, key)

    def put(self, table: str, key: bytes, value: bytes) -> None:
        if self.changes[table].get(key) is None:
            insort(self._sorted[table], key)
        self.changes[table][key] = value

    def delete(self, table: str, key: bytes) -> bool:
        if self.get(table, key) is None:
            return False
        if self.changes[table].get(key) is not None:
            del self._sorted[table][bisect_left(self._sorted[table], key)]
        self.changes[table][key] = None
        return True

    def clear(self, table: str) -> None:
        self.cleared.add(table)
        self.changes[table].clear()
        self._sorted[table].clear()

    def scan(self, table: str, prefix: bytes, start: bytes, limit: int) -> list[Pair]:
        changes, keys = self.changes[table], self._sorted[table]
        first = bisect_left(keys, start)
        own = [
            (key, value)
            for key in keys[first : first + limit]
            if key.startswith(prefix) and (value := changes[key]) is not None
        ]
        return sorted(own + self._unchanged(table, prefix, start, limit))[:limit]

    def _unchanged(self, table: str, prefix: bytes, start: bytes, limit: int) -> list[Pair]:
        """Return the base's first rows that have been neither changed nor deleted."""
        if self._base is None or table in self.cleared:
            return []
        rows = all_rows(self._base, table, prefix, start, step=limit)
        return list(islice((row for row in rows if row[0] not in self.changes[table]), limit))
