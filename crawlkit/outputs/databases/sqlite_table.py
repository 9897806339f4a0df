"""The SQL for one spider's table in an SQLite database."""

import datetime
import sqlite3
from collections.abc import Sequence
from decimal import Decimal
from functools import lru_cache
from typing import Any

from crawlkit.model.events import ItemEmitted, ItemRemoved
from crawlkit.outputs.databases.base import (
    CHANGED_AT,
    FIRST_SEEN,
    ID,
    OWN_COLUMNS,
    REMOVED_AT,
    times_of,
    utc,
)
from crawlkit.outputs.values import (
    Item,
    add_fields,
    column_name,
    limit_fields,
    to_text,
    unique_name,
)

MAX_FIELDS = 2000 - len(OWN_COLUMNS)  # SQLite's limit on columns, less ours.

# The table that says which column holds which field. Our own columns have NULL for a field. It
# also tells our tables from other people's.
_REGISTRY = "_crawlkit_columns"
_STORED_AS_THEY_ARE = frozenset({str, float, bytes, bool, type(None)})


class SqliteTable:
    """A spider's table, on a connection whose transactions the caller manages."""

    def __init__(self, db: sqlite3.Connection, spider_name: str) -> None:
        self._db = db
        is_reserved = spider_name.lower().startswith(("sqlite_", _REGISTRY))
        self.name = f"_{spider_name}" if is_reserved else spider_name
        self._sql_name = _quoted(self.name)

    def is_foreign(self) -> bool:
        """Return whether a table of this name exists that crawlkit did not make."""
        return bool(self._columns_of(self.name)) and (None, ID) not in self._registered()

    def is_empty(self) -> bool:
        if not self._columns_of(self.name):
            return True
        return self._db.execute(f"SELECT 1 FROM {self._sql_name} LIMIT 1").fetchone() is None

    def drop(self) -> None:
        self._db.execute(f"DROP TABLE IF EXISTS {self._sql_name}")

    def prepare(self) -> None:
        """Create the table, or add our own columns to one that lacks them."""
        db = self._db
        if not self._columns_of(self.name):
            db.execute(
                f"CREATE TABLE IF NOT EXISTS {_REGISTRY} (owner COLLATE NOCASE, field, name)"
            )
            db.execute(f"DELETE FROM {_REGISTRY} WHERE owner = ?", [self.name])
            db.execute(f"CREATE TABLE {self._sql_name} ({ID} TEXT PRIMARY KEY)")
            db.execute(f"INSERT INTO {_REGISTRY} VALUES (?, NULL, ?)", [self.name, ID])
        for column in (FIRST_SEEN, CHANGED_AT, REMOVED_AT):
            if not self._own_column(column):
                self._add_column(None, column, self._taken_names())

    def upsert(self, events: Sequence[ItemEmitted]) -> None:
        items = [{str(field): value for field, value in event.item.items()} for event in events]
        columns = self._columns_for(items)
        first_seen, changed_at, removed_at = map(self._own_column, OWN_COLUMNS[1:])
        names = [_quoted(name) for name in columns.values()]
        updates = [f"{name} = excluded.{name}" for name in names]
        updates += [f"{first_seen} = {_earliest(first_seen)}", f"{removed_at} = NULL"]
        if events[0].key:
            updates.append(f"{changed_at} = excluded.{changed_at}")
        else:
            updates.append(f"{changed_at} = {_earliest(changed_at)}")
        names = [ID, first_seen, changed_at, *names]

        def row_of(event: ItemEmitted, item: Item) -> list[object]:
            times = map(_time_text, times_of(event))
            return [event.identity, *times, *map(_stored, map(item.get, columns))]

        self._db.executemany(
            f"INSERT INTO {self._sql_name} ({', '.join(names)})"
            f" VALUES ({', '.join('?' * len(names))})"
            f" ON CONFLICT ({ID}) DO UPDATE SET {', '.join(updates)}",
            map(row_of, events, items),
        )

    def mark_removed(self, events: Sequence[ItemRemoved]) -> None:
        self._db.executemany(
            f"UPDATE {self._sql_name} SET {self._own_column(REMOVED_AT)} = ? WHERE {ID} = ?",
            [(_time_text(utc(event.at)), event.identity) for event in events],
        )

    def delete(self, identities: Sequence[str]) -> None:
        self._db.executemany(f"DELETE FROM {self._sql_name} WHERE {ID} = ?", zip(identities))

    def _columns_of(self, table: str) -> list[str]:
        found = self._db.execute("SELECT name FROM pragma_table_info(?)", [table])
        return [name for (name,) in found]

    def _registered(self) -> list[tuple[str | None, str]]:
        """Return the field and the name of each column that we made and that still exists."""
        if not self._columns_of(_REGISTRY):
            return []
        present = set(self._columns_of(self.name))
        query = f"SELECT field, name FROM {_REGISTRY} WHERE owner = ? ORDER BY rowid"
        return [row for row in self._db.execute(query, [self.name]) if row[1] in present]

    def _own_column(self, wanted: str) -> str:
        """Return the name of one of our own columns, or "" if the table lacks it.

        It is `_first_seen_2` in a table that already had a `_first_seen` when ours was added.
        """
        names = (name for field, name in self._registered() if field is None)
        return next((name for name in names if name.startswith(wanted)), "")

    def _columns_for(self, items: list[Item]) -> dict[str, str]:
        """Add the columns that the items need, and return all fields' columns."""
        columns: dict[str, Any] = {
            field: name for field, name in self._registered() if field is not None
        }
        add_fields(columns, items)
        limit_fields(len(columns), MAX_FIELDS, holder="an SQLite table")
        taken = self._taken_names()
        return {
            field: name or self._add_column(field, column_name(field), taken)
            for field, name in columns.items()
        }

    def _taken_names(self) -> set[str]:
        return {name.lower() for name in self._columns_of(self.name)}

    def _add_column(self, field: str | None, preferred: str, taken: set[str]) -> str:
        """Add and register a field's column, and return the name that it got."""
        name = unique_name(preferred, taken)
        try:
            # With no declared type, SQLite keeps "007" as text and 7 as a number.
            self._db.execute(f"ALTER TABLE {self._sql_name} ADD COLUMN {_quoted(name)}")
        except sqlite3.OperationalError as error:
            # Newer versions of SQLite refuse to add `rowid`, `oid` or `_rowid_`.
            if "rowid alias" not in str(error):
                raise
            return self._add_column(field, preferred, taken)
        self._db.execute(f"DELETE FROM {_REGISTRY} WHERE owner = ? AND name = ?", [self.name, name])
        self._db.execute(f"INSERT INTO {_REGISTRY} VALUES (?, ?, ?)", [self.name, field, name])
        return name


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _earliest(column: str) -> str:
    """Return SQL for the earlier of a row's time, if it has one, and the upserted time."""
    return f"coalesce(min({column}, excluded.{column}), excluded.{column})"


@lru_cache(maxsize=16)  # The items of one commit share their time.
def _time_text(time: datetime.datetime) -> str:
    # Always of one length, so that text order is time order.
    return time.isoformat(timespec="microseconds")


def _stored(value: object) -> object:
    """Return a value as SQLite can hold it without changing it."""
    if type(value) in _STORED_AS_THEY_ARE:
        return value
    if isinstance(value, int) and -(2**63) <= value < 2**63:
        return value
    # As text, a price would fail every comparison with a number.
    if isinstance(value, Decimal) and not value.is_nan() and Decimal(repr(float(value))) == value:
        return float(value)
    return to_text(value)
