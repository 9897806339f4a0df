"""Typed working tables on disk, and a store that keeps a throwaway job in them."""

from collections.abc import Iterator, Mapping
from typing import Generic, NamedTuple, TypeVar

import msgspec
import trio

from crawlkit.model import schema
from crawlkit.model.schema import Pair, Rows, all_rows, number_key
from crawlkit.rules.transaction import Transaction
from crawlkit.store.codec import Records
from crawlkit.store.local import LocalWriter

T = TypeVar("T")
_REPEAT_TABLES = frozenset({schema.ITEMS.name, schema.CONTENT.name})
# A row may hold megabytes of items, so few are read at once.
_ROWS_PER_READ = 4
_encode = msgspec.msgpack.Encoder().encode


def key_of(*parts: int | bytes) -> bytes:
    """Join parts into one key, in which numbers sort as numbers."""
    return b"".join([number_key(part) if isinstance(part, int) else part for part in parts])


def _key(key: int | bytes) -> bytes:
    return number_key(key) if isinstance(key, int) else key


class ScratchRow(NamedTuple, Generic[T]):
    key: bytes
    value: T


class ScratchTable(Generic[T]):
    """A sorted mapping. Keys are bytes or numbers; see `key_of` for several."""

    def __init__(self, rows: Rows, name: str, kind: type[T]) -> None:
        self._rows, self._name = rows, name
        self._decode = msgspec.msgpack.Decoder(kind).decode

    def get(self, key: int | bytes) -> T | None:
        row = self._rows.get(self._name, _key(key))
        return None if row is None else self._decode(row)

    def __getitem__(self, key: int | bytes) -> T:
        value = self.get(key)
        if value is None:
            raise KeyError(key)
        return value

    def __setitem__(self, key: int | bytes, value: T) -> None:
        self._rows.put(self._name, _key(key), _encode(value))

    def __contains__(self, key: int | bytes) -> bool:
        return self._rows.get(self._name, _key(key)) is not None

    def discard(self, key: int | bytes) -> bool:
        """Delete a row. Returns whether there was one."""
        return self._rows.delete(self._name, _key(key))

    def first(self, prefix: int | bytes = b"", start: bytes = b"") -> ScratchRow[T] | None:
        """The first row whose key has this prefix, and is not before `start`."""
        prefix = _key(prefix)
        rows = self._rows.scan(self._name, prefix, max(prefix, start), 1)
        return ScratchRow(rows[0][0], self._decode(rows[0][1])) if rows else None

    def first_key(self, start: bytes) -> bytes | None:
        """The first key that is not before `start`."""
        rows = self._rows.scan(self._name, b"", start, 1)
        return rows[0][0] if rows else None

    def pop_first(self, prefix: int | bytes = b"") -> T | None:
        """Delete the first row whose key has this prefix, and return its value."""
        row = self.first(prefix)
        if row is None:
            return None
        self.discard(row.key)
        return row.value

    def values(self, prefix: int | bytes = b"") -> Iterator[T]:
        rows = all_rows(self._rows, self._name, _key(prefix), step=_ROWS_PER_READ)
        return (self._decode(row) for _, row in rows)


class PrefixedRows:
    """One owner's tables, among others in the same file. Writes to `ignored` ones are discarded."""

    def __init__(self, rows: Rows, owner: str, ignored: frozenset[str] = frozenset()) -> None:
        self._rows, self._owner, self._ignored = rows, owner, ignored

    def get(self, table: str, key: bytes) -> bytes | None:
        return self._rows.get(self._owner + table, key)

    def put(self, table: str, key: bytes, value: bytes) -> None:
        if table not in self._ignored:
            self._rows.put(self._owner + table, key, value)

    def delete(self, table: str, key: bytes) -> bool:
        return self._rows.delete(self._owner + table, key)

    def clear(self, table: str) -> None:
        self._rows.clear(self._owner + table)

    def scan(self, table: str, prefix: bytes, start: bytes, limit: int) -> list[Pair]:
        return self._rows.scan(self._owner + table, prefix, start, limit)


class ThrowawayStore(LocalWriter):
    """A job in working tables. It keeps no page or cursor, and takes no item for a repeat."""

    keeps_pages = False

    def __init__(self, rows: Rows, name: str) -> None:
        super().__init__(name)
        self._rows = PrefixedRows(rows, f"{name}:", _REPEAT_TABLES)
        self.txn = Transaction(self._rows)

    def records(self, after: int, limit: int = 64) -> Records:
        found = self._rows.scan("log", b"", number_key(after + 1), min(limit, _ROWS_PER_READ))
        return [(int.from_bytes(key), record) for key, record in found]

    async def _append(self, records: Records, pages: Mapping[bytes, bytes], head: int) -> None:
        for last, record in records:
            self._rows.put("log", number_key(last), record)
        self.head = head
        await trio.lowlevel.checkpoint()

    async def page(self, key: bytes) -> bytes | None:
        return None

    async def cursors(self) -> dict[str, bytes]:
        return {}

    async def save_cursor(self, name: str, cursor: bytes) -> None:
        """Nothing will resume it."""

    async def size(self) -> int:
        return 0
