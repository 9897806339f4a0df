"""The SQL for one spider's table in PostgreSQL."""

import zlib
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import attrs
from psycopg import RawCursor, errors, sql

from crawlkit import ItemEmitted
from crawlkit.extend.outputs import (
    CHANGED_AT,
    FIRST_SEEN,
    ID,
    REMOVED_AT,
    ItemRemoved,
    RowRefused,
    column_name,
    times_of,
    to_json,
    unique_name,
    utc,
)
from crawlkit_postgresql import column_types
from crawlkit_postgresql.column_types import BIGINT, DOUBLE, NUMERIC, TEXT

MAX_COLUMNS = 1600

# The table that says which column holds which field. It also tells our tables from other people's.
# A user who may not write to the schema's first one makes `_crawlkit_columns_2`, and so on.
_REGISTRY = "_crawlkit_columns"
# The registries on the search path that we may read. For the table $1, the likeliest comes first,
# since another may still list a table of that name that was dropped.
_REGISTRIES = f"""
    SELECT registry.oid::regclass::text,
        nspname = current_schema() AND has_table_privilege(registry.oid, 'INSERT')
    FROM pg_class registry
    JOIN pg_namespace ON pg_namespace.oid = registry.relnamespace
    LEFT JOIN pg_class ours ON ours.oid = to_regclass($1)
    WHERE registry.relname ~ '^{_REGISTRY}(_[0-9]+)?$' AND nspname = ANY (current_schemas(false))
        AND has_table_privilege(registry.oid, 'SELECT')
    ORDER BY registry.relnamespace = ours.relnamespace DESC, registry.relowner = ours.relowner DESC,
        registry.relname
"""
# Taken while a table is created, since two spiders that start together both create the registry.
_CREATION_LOCK = zlib.crc32(_REGISTRY.encode())
_MAX_NAME_BYTES = 63
_SYSTEM_COLUMNS = ("tableoid", "xmin", "cmin", "xmax", "cmax", "ctid")


@attrs.define
class _Column:
    """A column that holds one of the items' fields."""

    name: str
    type: str
    # The type that we gave it, or None while the field has only been None and the column is text.
    chosen_type: str | None
    refusal: str = ""  # Why it could not be widened, as when a view uses it.

    @property
    def was_altered(self) -> bool:
        """Whether the user has given it another type."""
        return self.type != (self.chosen_type or TEXT)

    def wider_type(self, values: list[Any]) -> str | None:
        """Return the type that the column needs for these values, or None if it stays as it is."""
        wanted = column_types.type_for(values, self.chosen_type)
        return None if self.was_altered or wanted == self.chosen_type else wanted


class PostgresTable:
    """A spider's table, within a transaction that the caller manages.

    The cursor's placeholders are $1, $2 and so on, so a % in a field's name means nothing to it.
    """

    def __init__(self, cursor: RawCursor[Any], spider_name: str) -> None:
        self._cursor = cursor
        is_reserved = spider_name.startswith(("pg_", _REGISTRY))
        self.name = _fit(f"_{spider_name}" if is_reserved else spider_name)
        self._sql_name = self._quoted(self.name)

    def exists(self) -> bool:
        # Not `to_regclass`, whose cache misses a table that was made while we waited in `create`.
        found = self._execute(
            "SELECT FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace"
            " WHERE relname = $1 AND nspname = ANY (current_schemas(false))",
            self.name,
        )
        return found.rowcount > 0

    def is_foreign(self) -> bool:
        """Return whether a table of this name exists that crawlkit did not make."""
        return self.exists() and not (self._registry and ID in self._column_types())

    def may_create(self) -> bool:
        return bool(self._value("SELECT has_schema_privilege(current_schema(), 'CREATE')"))

    def is_empty(self) -> bool:
        return not (self.exists() and self._value(f"SELECT true FROM {self._sql_name} LIMIT 1"))

    def create(self) -> None:
        self._execute("SELECT pg_advisory_xact_lock($1)", _CREATION_LOCK)
        if self.exists():
            return
        registries = self._execute(_REGISTRIES, self._sql_name).fetchall()
        writable = [name for name, is_writable in registries if is_writable]
        registry = writable[0] if writable else self._create_registry()
        self._execute(f"DELETE FROM {registry} WHERE owner = $1", self.name)
        self._execute(f"INSERT INTO {registry} VALUES ($1, NULL, $2, 'text')", self.name, ID)
        self._execute(
            f"CREATE TABLE {self._sql_name} ({ID} text PRIMARY KEY, {FIRST_SEEN} timestamptz,"
            f" {CHANGED_AT} timestamptz, {REMOVED_AT} timestamptz)"
        )

    def upsert(self, events: Sequence[ItemEmitted]) -> dict[int, str]:
        """Write the items. Return the cause, by `seq`, for those that a column cannot take."""
        items = [{str(field): value for field, value in event.item.items()} for event in events]
        columns = self._columns_for(items)
        # That may be every item, and halving the batch would take two transactions for each.
        refused = {
            event.seq: column.refusal
            for field, column in columns.items()
            if column.refusal
            for event, item in zip(events, items, strict=True)
            if column.wider_type([item.get(field)])
        }
        types = [(field, column.type) for field, column in columns.items()]
        rows = [
            [
                event.identity,
                *times_of(event),
                *[column_types.cell(item.get(field), kind) for field, kind in types],
            ]
            for event, item in zip(events, items, strict=True)
            if event.seq not in refused
        ]

        names = [self._quoted(column.name) for column in columns.values()]
        updates = [f"{name} = excluded.{name}" for name in names]
        updates += [_keep_earliest(FIRST_SEEN), f"{REMOVED_AT} = NULL"]
        if events[0].key:
            updates.append(f"{CHANGED_AT} = excluded.{CHANGED_AT}")
        else:
            updates.append(_keep_earliest(CHANGED_AT))
        # The whole batch is one JSON parameter, which is several times as fast as a parameter for
        # each cell. Each cell is text in it, and is cast to its column's type.
        casts = [TEXT, "timestamptz", "timestamptz", *(kind for _, kind in types)]
        cells = [f"(cells ->> {index})::{kind}" for index, kind in enumerate(casts)]
        self._execute(
            f"INSERT INTO {self._sql_name} AS stored"
            f" ({', '.join([ID, FIRST_SEEN, CHANGED_AT, *names])})"
            f" SELECT {', '.join(cells)} FROM jsonb_array_elements($1::jsonb) AS cells"
            f" ON CONFLICT ({ID}) DO UPDATE SET {', '.join(updates)}",
            to_json(rows).decode(),
        )
        return refused

    def mark_removed(self, events: Sequence[ItemRemoved]) -> None:
        self._execute(
            f"UPDATE {self._sql_name} AS stored SET {REMOVED_AT} = removed.time"
            " FROM unnest($1::text[], $2::timestamptz[]) AS removed (identity, time)"
            f" WHERE stored.{ID} = removed.identity",
            [event.identity for event in events],
            [utc(event.at) for event in events],
        )

    def delete(self, identities: Sequence[str]) -> None:
        self._execute(f"DELETE FROM {self._sql_name} WHERE {ID} = ANY($1)", list(identities))

    @cached_property
    def _registry(self) -> str | None:
        """The registry that lists this table, as SQL names it."""
        for name, _ in self._execute(_REGISTRIES, self._sql_name).fetchall():
            if self._value(f"SELECT true FROM {name} WHERE owner = $1 LIMIT 1", self.name):
                return str(name)
        return None

    def _create_registry(self) -> str:
        visible = self._execute("SELECT relname FROM pg_class WHERE pg_table_is_visible(oid)")
        name = unique_name(_REGISTRY, {taken for (taken,) in visible})
        self._execute(
            f"CREATE TABLE {name} (owner text, field text, name text, type text,"
            " PRIMARY KEY (owner, name))"
        )
        # For other users whom the owner lets write to a table. It shows no more than the catalog.
        self._execute(f"GRANT SELECT ON {name} TO PUBLIC")
        return name

    def _columns_for(self, items: list[dict[str, Any]]) -> dict[str, _Column]:
        """Return all fields' columns, fit for the items and locked against others' changes."""
        values: dict[str, list[Any]] = {}
        for item in items:
            for field, value in item.items():
                values.setdefault(field, []).append(value)

        self._execute(f"SAVEPOINT unlocked; LOCK {self._sql_name} IN ROW EXCLUSIVE MODE")
        columns = self._columns()
        has_all = values.keys() <= columns.keys()
        if has_all and not any(columns[field].wider_type(values[field]) for field in values):
            return columns
        # Two jobs that each kept the weaker lock while they waited for this one would deadlock.
        self._execute(f"ROLLBACK TO unlocked; LOCK {self._sql_name} IN ACCESS EXCLUSIVE MODE")
        return self._change_columns(values)

    def _columns(self) -> dict[str, _Column]:
        present = self._column_types()
        query = f"SELECT field, name, type FROM {self._registry} WHERE owner = $1 AND name <> $2"
        return {
            _unescape(field): _Column(name, present[name], chosen_type)
            for field, name, chosen_type in self._execute(query, self.name, ID).fetchall()
            if name in present
        }

    def _change_columns(self, values: dict[str, list[Any]]) -> dict[str, _Column]:
        """Add and widen columns for each field's values. Another job may just have done some."""
        columns, present = self._columns(), self._column_types()
        if len(present) + len(values.keys() - columns.keys()) > MAX_COLUMNS:
            raise RowRefused(f"its fields would take the table past {MAX_COLUMNS:,} columns")

        taken = {name.lower() for name in (*present, *_SYSTEM_COLUMNS)}
        for field, field_values in values.items():
            if field in columns:
                self._widen(columns[field], field_values)
            else:
                columns[field] = self._add_column(field, field_values, taken)
        return columns

    def _add_column(self, field: str, values: list[Any], taken: set[str]) -> _Column:
        name = _fit(column_name(field))
        if name.lower() in taken:
            name = _fit(name, room_for="_9999")
        name = unique_name(name, taken)
        kind = column_types.type_for(values, None)
        column = _Column(name, kind or TEXT, chosen_type=kind)
        self._execute(f"ALTER TABLE {self._sql_name} ADD {self._quoted(name)} {column.type}")
        self._execute(
            f"INSERT INTO {self._registry} VALUES ($1, $2, $3, $4) ON CONFLICT (owner, name)"
            " DO UPDATE SET field = excluded.field, type = excluded.type",
            *(self.name, _escape(field), name, kind),
        )
        return column

    def _widen(self, column: _Column, values: list[Any]) -> None:
        """Change a column's type if it cannot hold the values."""
        wanted = column.wider_type(values)
        if wanted is None:
            return
        name, exact = self._quoted(column.name), column_types.EXACT_IN_DOUBLE
        if column.chosen_type is None and self._has_row(f"{name} IS NOT NULL"):
            wanted = TEXT  # The user has put text of their own in it.
        is_becoming_double = (column.type, wanted) == (BIGINT, DOUBLE)
        if is_becoming_double and self._has_row(f"{name} NOT BETWEEN -{exact} AND {exact}"):
            wanted = NUMERIC
        if wanted != column.type:
            using = column_types.conversion(name, column.type, wanted)
            change = f"ALTER TABLE {self._sql_name} ALTER {name} TYPE {wanted} USING {using}"
            try:
                with self._cursor.connection.transaction():  # A savepoint.
                    self._execute(change)
            except errors.FeatureNotSupported as error:
                column.refusal = f"{name}: {error.diag.message_primary}"
                return
        update = f"UPDATE {self._registry} SET type = $1 WHERE owner = $2 AND name = $3"
        self._execute(update, wanted, self.name, column.name)
        column.type = column.chosen_type = wanted

    def _column_types(self) -> dict[str, str]:
        # Without their lengths: a cast to varchar(10) cuts a value short, where an insert refuses.
        found = self._execute(
            "SELECT attname, format_type(atttypid, -1) FROM pg_attribute"
            " WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped",
            self._sql_name,
        )
        return dict(found.fetchall())

    def _has_row(self, condition: str) -> bool:
        return bool(self._value(f"SELECT true FROM {self._sql_name} WHERE {condition} LIMIT 1"))

    def _quoted(self, name: str) -> str:
        return sql.Identifier(name).as_string(self._cursor)

    def _execute(self, query: str, *parameters: object) -> RawCursor[Any]:
        return self._cursor.execute(query.encode(), parameters)

    def _value(self, query: str, *parameters: object) -> Any:
        """Return the first cell of the answer, or None if it has no row."""
        row = self._execute(query, *parameters).fetchone()
        return row[0] if row else None


def _keep_earliest(column: str) -> str:
    return f"{column} = least(stored.{column}, excluded.{column})"


def _fit(name: str, *, room_for: str = "") -> str:
    """Shorten a name to PostgreSQL's limit. A checksum keeps apart names that begin alike."""
    encoded, limit = name.encode(), _MAX_NAME_BYTES - len(room_for)
    if len(encoded) <= limit:
        return name
    checksum = f"_{zlib.crc32(encoded):08x}"
    return encoded[: limit - len(checksum)].decode(errors="ignore") + checksum


def _escape(field: str) -> str:
    """Spell a field's name for the registry, whose text cannot hold a NUL."""
    return field.replace("%", "%25").replace("\0", "%00")


def _unescape(stored: str) -> str:
    return stored.replace("%00", "\0").replace("%25", "%")
