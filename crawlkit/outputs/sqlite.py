"""`.sqlite`: a table named after the spider, with a row for each identity and a column a field."""

import datetime
import shlex
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from decimal import Decimal
from typing import Any

from crawlkit.model.errors import StorageError
from crawlkit.model.events import ItemEmitted
from crawlkit.outputs.cells import Item, add_fields, free_name, to_text
from crawlkit.outputs.database import DatabaseOutput
from crawlkit.outputs.disk import Place
from crawlkit.outputs.waiting import Unreachable
from crawlkit.spider.context import Context

MAX_FIELDS = 1999  # SQLite's limit on columns, less `_id`.

# Which column holds which field. It also tells our tables from other people's.
_COLUMNS = "_crawlkit_columns"
_BUSY_SECONDS = 1.0


class SqliteOutput(DatabaseOutput):
    def __init__(self, target: str, *, overwrite: bool = False) -> None:
        super().__init__(target, overwrite=overwrite)
        self._place = Place(target)
        self._exporting: sqlite3.Connection | None = None

    @property
    def name(self) -> str:
        return self._place.name

    async def begin(self) -> None:
        await super().begin()
        context = self.context
        replacing = self.overwrite and context.state.get("replaced") != context.job.run
        if replacing:
            # Until the job knows that the table was emptied, a resumed run must fill it again.
            context.position = context.state["start"] = context.job.first_seq
            context.state["filled"] = False
            await context.save()
            await self.call(self._drop)
            context.state["replaced"] = context.job.run
            await context.save()
        await self.call(self.upsert, [])

    async def export(self, context: Context, until: int) -> None:
        self.context = context
        await self.call(self.check)
        transaction = ExitStack()
        # One transaction, so that the table is replaced in one step.
        with transaction:
            self._exporting = await self.call(lambda: transaction.enter_context(self._writing()))
            try:
                if self.overwrite:
                    await self.call(self._drop)
                await self.call(self.upsert, [])
                await super().export(context, until)
                await self.call(self._commit, self._exporting)
            finally:
                self._exporting = None

    def check(self) -> None:
        if self._exporting:
            return
        with self._place.explaining():
            self._place.prepare()
            if self._is_database():
                with self._connected() as db:
                    if not self.overwrite:
                        self._columns(db)
            elif self._place.stamp()[:1] > (0,) and not self.overwrite:
                raise self._foreign(f"{self.target} is not an SQLite database")

    def is_empty(self) -> bool:
        if not self._place.stamp():
            return True
        with self._connected() as db:
            return not (
                _table_columns(db, self._table)
                and db.execute(f"SELECT 1 FROM {_quoted(self._table)} LIMIT 1").fetchone()
            )

    def upsert(self, events: Sequence[ItemEmitted]) -> Mapping[int, str]:
        items = [{str(field): value for field, value in event.item.items()} for event in events]
        with self._writing() as db:
            columns = self._make_room(db, items)
            names = ["_id", *map(_quoted, columns.values())]
            db.executemany(
                f"INSERT INTO {_quoted(self._table)} ({', '.join(names)})"
                f" VALUES ({', '.join('?' * len(names))}) ON CONFLICT (_id) DO UPDATE"
                f" SET {', '.join(f'{name} = excluded.{name}' for name in names[1:] or names)}",
                (
                    [event.identity, *(_stored(item.get(field)) for field in columns)]
                    for event, item in zip(events, items, strict=True)
                ),
            )
        return {}

    def delete(self, identities: Sequence[str]) -> None:
        with self._writing() as db:
            self._make_room(db, [])
            db.executemany(f"DELETE FROM {_quoted(self._table)} WHERE _id = ?", zip(identities))

    @property
    def _table(self) -> str:
        name = self.context.spider_name
        return f"_{name}" if name.lower().startswith(("sqlite_", _COLUMNS)) else name

    def _is_database(self) -> bool:
        # Asked of SQLite: closing a handle of our own would drop the process's locks on the file.
        if not self._place.stamp():
            return False
        try:
            with self._connected():
                return True
        except StorageError as error:
            if getattr(error.__cause__, "sqlite_errorcode", 0) == sqlite3.SQLITE_NOTADB:
                return False
            raise

    def _drop(self) -> None:
        with self._writing() as db:
            db.execute(f"DROP TABLE IF EXISTS {_quoted(self._table)}")

    def _columns(self, db: sqlite3.Connection) -> dict[str, str]:
        """Our table's columns, by field. Someone else's table is refused."""
        present = _table_columns(db, self._table)
        if not present:
            return {}
        query = f"SELECT field, name FROM {_COLUMNS} WHERE owner = ? ORDER BY rowid"
        known = db.execute(query, [self._table]).fetchall() if _table_columns(db, _COLUMNS) else []
        if "_id" not in present or (None, "_id") not in known:
            raise self._foreign(
                f"{self.target} has a table {self._table!r} that crawlkit did not make"
            )
        return {field: name for field, name in known if field is not None and name in present}

    def _make_room(self, db: sqlite3.Connection, items: list[Item]) -> dict[str, str]:
        """Create the table and the columns that the items need."""
        table, insert = self._table, f"INSERT INTO {_COLUMNS} VALUES (?, ?, ?)"
        if not _table_columns(db, table):
            db.execute(f"CREATE TABLE IF NOT EXISTS {_COLUMNS} (owner COLLATE NOCASE, field, name)")
            db.execute(f"DELETE FROM {_COLUMNS} WHERE owner = ?", [table])
            db.execute(f"CREATE TABLE {_quoted(table)} (_id TEXT PRIMARY KEY)")
            db.execute(insert, [table, None, "_id"])
        columns: dict[str, Any] = self._columns(db)
        add_fields(columns, items, MAX_FIELDS, self.target)
        taken = {name.lower() for name in _table_columns(db, table)}
        for field in [field for field, name in columns.items() if name is None]:
            name = columns[field] = free_name(field.replace("\0", "") or "_", taken)
            # With no declared type, SQLite keeps "007" as text and 7 as a number.
            db.execute(f"ALTER TABLE {_quoted(table)} ADD COLUMN {_quoted(name)}")
            db.execute(f"DELETE FROM {_COLUMNS} WHERE owner = ? AND name = ?", [table, name])
            db.execute(insert, [table, field, name])
        return columns

    @contextmanager
    def _writing(self) -> Iterator[sqlite3.Connection]:
        if self._exporting:
            with self._explaining():
                yield self._exporting
            return
        with self._place.explaining():
            if not self._place.stamp():
                self._place.prepare()
            elif self.overwrite and not self._is_database():
                self._place.path.unlink()
        with self._connected() as db:
            db.execute("BEGIN IMMEDIATE")
            yield db
            db.commit()

    def _commit(self, db: sqlite3.Connection) -> None:
        with self._explaining():
            db.commit()

    @contextmanager
    def _connected(self) -> Iterator[sqlite3.Connection]:
        """A connection for one step: one that was kept would go on writing to a deleted file."""
        with self._explaining():
            db = sqlite3.connect(
                self._place.path, _BUSY_SECONDS, isolation_level=None, check_same_thread=False
            )
            with closing(db):
                # Below EXTRA, a power cut can undo a commit that the cursor has passed.
                db.execute("PRAGMA synchronous = EXTRA")
                yield db

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            if code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED):
                raise Unreachable("another program has locked it") from error
            full = code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR)
            step = "See that the disk has room" if full else "Mend that or choose another path"
            raise StorageError(
                f"Cannot write {self.target}: {error}."
                f" {step}, and run the command again. No item is lost."
            ) from error

    def _foreign(self, cause: str) -> StorageError:
        return StorageError(
            f"{cause}, so it is left alone."
            f" Choose another file, or overwrite it with -O {shlex.quote(self.target)}."
        )


def _table_columns(db: sqlite3.Connection, table: str) -> list[str]:
    return [name for (name,) in db.execute("SELECT name FROM pragma_table_info(?)", [table])]


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _stored(value: object) -> object:
    if isinstance(value, int):
        return value if -(2**63) <= value < 2**63 else str(value)
    return to_text(value) if isinstance(value, list | dict | datetime.date | Decimal) else value
