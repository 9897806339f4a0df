"""A cache of bounded size, for values that `functools.lru_cache` cannot compute by itself."""

from collections import OrderedDict
from typing import Generic, TypeVar

K = TypeVar("K")
V = TypeVar("V")


class BoundedCache(Generic[K, V]):
    """Forgets the least recently used entries once their weights add up to more than `limit`."""

    __slots__ = ("_entries", "_limit", "_weight")

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._weight = 0
        self._entries: OrderedDict[K, tuple[V, int]] = OrderedDict()

    def __len__(self) -> int:
        return len(self._entries)

    def get(self, key: K) -> V | None:
        """The key's value, if it is still here. This counts as a use."""
        entry = self._entries.get(key)
        if entry is None:
            return None
        self._entries.move_to_end(key)
        return entry[0]

    def put(self, key: K, value: V, *, weight: int = 1) -> None:
        """Adds or replaces an entry."""
        self.pop(key)
        self._entries[key] = (value, weight)
        self._weight += weight
        while self._weight > self._limit:
            self.pop(next(iter(self._entries)))

    def pop(self, key: K) -> V | None:
        """Removes an entry, and returns its value if it was here."""
        entry = self._entries.pop(key, None)
        if entry is None:
            return None
        value, weight = entry
        self._weight -= weight
        return value
