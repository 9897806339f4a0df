"""`.sqlite`: a table named after the spider, with a row for each identity and a column a field."""

import shlex
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager

from crawlkit.model.errors import StorageError
from crawlkit.model.events import ItemEmitted, ItemRemoved
from crawlkit.outputs.databases.base import DatabaseOutput, RowRefused
from crawlkit.outputs.databases.sqlite_table import SqliteTable
from crawlkit.outputs.destinations.paths import OutputPath
from crawlkit.outputs.waiting import Unreachable, cannot_write
from crawlkit.spider.context import Context

_BUSY_SECONDS = 1.0


class SqliteOutput(DatabaseOutput):
    """The file, its connections and their errors. `SqliteTable` has the SQL."""

    # Set during an export, which is one transaction so that it replaces the table in one step.
    _export_connection: sqlite3.Connection | None = None

    @property
    def name(self) -> str:
        return self._file.name

    async def begin(self) -> None:
        await super().begin()
        context = self.context
        is_export = self._export_connection is not None
        if self.overwrite and not is_export and context.state.get("replaced") != context.job.run:
            # Until the job knows that the table was emptied, a resumed run must fill it again.
            context.position = context.state["start"] = context.job.first_seq
            context.state["filled"] = False
            await context.save()
            await self.call(self._drop)
            context.state["replaced"] = context.job.run
            await context.save()
        await self.call(self._create)

    async def export(self, context: Context, until: int) -> None:
        self.context = context
        await self.call(self.check)
        with ExitStack() as transaction:
            db = await self.call(lambda: transaction.enter_context(self._transaction()))
            self._export_connection = db
            try:
                await self.call(self._drop)
                await super().export(context, until)
                await self.call(self._commit, db)
            finally:
                self._export_connection = None

    def check(self) -> None:
        if self._export_connection:
            return
        file = self._file
        with file.translate_errors():
            file.prepare()
            is_database = self._is_database()
            if self.overwrite:
                return
            if is_database:
                with self._connection() as db:
                    self._own_table(db)
            elif file.has_content():
                raise self._foreign_error(f"{self.target} is not an SQLite database")

    def is_empty(self) -> bool:
        if not self._file.stat():
            return True
        with self._connection() as db:
            return SqliteTable(db, self.context.spider_name).is_empty()

    def upsert(self, events: Sequence[ItemEmitted]) -> Mapping[int, str]:
        with self._writable_table() as table:
            table.upsert(events)
        return {}

    def delete(self, identities: Sequence[str]) -> None:
        with self._writable_table() as table:
            table.delete(identities)

    def mark_removed(self, events: Sequence[ItemRemoved]) -> None:
        with self._writable_table() as table:
            table.mark_removed(events)

    @property
    def _file(self) -> OutputPath:
        return OutputPath(self.target)

    def _is_database(self) -> bool:
        # SQLite is asked, because closing a handle of our own would drop the process's locks on it.
        if not self._file.stat():
            return False
        try:
            with self._connection():
                return True
        except StorageError as error:
            if getattr(error.__cause__, "sqlite_errorcode", 0) == sqlite3.SQLITE_NOTADB:
                return False
            raise

    def _create(self) -> None:
        with self._transaction() as db:
            self._own_table(db).prepare()

    def _drop(self) -> None:
        with self._transaction() as db:
            SqliteTable(db, self.context.spider_name).drop()

    def _commit(self, db: sqlite3.Connection) -> None:
        with self._translate_errors():
            db.commit()

    def _own_table(self, db: sqlite3.Connection) -> SqliteTable:
        """Return the spider's table. Somebody else's table of that name is refused."""
        table = SqliteTable(db, self.context.spider_name)
        if table.is_foreign():
            cause = f"{self.target} has a table {table.name!r} that crawlkit did not make"
            raise self._foreign_error(cause)
        return table

    @contextmanager
    def _writable_table(self) -> Iterator[SqliteTable]:
        """Give the spider's table in a transaction, and create it if it has been deleted."""
        with self._transaction() as db:
            table = self._own_table(db)
            table.prepare()
            yield table

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        if self._export_connection:
            with self._translate_errors():
                yield self._export_connection
            return
        file = self._file
        with file.translate_errors():
            if not file.stat():
                file.prepare()
            elif self.overwrite and not self._is_database():
                file.path.unlink()
        with self._connection() as db:
            db.execute("BEGIN IMMEDIATE")
            yield db
            db.commit()

    @contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        """Connect for one step. A kept connection would go on writing to a deleted file."""
        with self._translate_errors():
            db = sqlite3.connect(
                self._file.path,
                timeout=_BUSY_SECONDS,
                isolation_level=None,
                check_same_thread=False,
            )
            with closing(db):
                # Below EXTRA, a power cut can undo a commit that the cursor has passed.
                db.execute("PRAGMA synchronous = EXTRA")
                yield db

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF  # Without the extended code.
            if code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED):
                raise Unreachable("another program has locked it") from error
            # A unique index or trigger of the user's, or a value of over 1 GB.
            if code in (sqlite3.SQLITE_CONSTRAINT, sqlite3.SQLITE_TOOBIG):
                raise RowRefused(str(error)) from error
            is_full = code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR)
            step = "See that the disk has room" if is_full else "Fix that or choose another path"
            raise cannot_write(self.target, str(error), step) from error

    def _foreign_error(self, cause: str) -> StorageError:
        return StorageError(
            f"{cause}, so it is left alone."
            f" Choose another file, or overwrite it with -O {shlex.quote(self.target)}."
        )
