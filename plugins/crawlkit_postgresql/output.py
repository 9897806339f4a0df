"""`postgresql://HOST/DB`: upserts into a table named after the spider."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from crawlkit import ItemEmitted
from crawlkit.extend.outputs import (
    ItemRemoved,
    RowRefused,
    ServerOutput,
    StorageError,
    Unreachable,
    UsageError,
    redact,
    require,
)

require("psycopg", extra="postgresql", purpose="A PostgreSQL output")

import psycopg  # noqa: E402
from psycopg import pq  # noqa: E402
from psycopg.conninfo import conninfo_to_dict, make_conninfo  # noqa: E402

from crawlkit_postgresql.table import PostgresTable  # noqa: E402

# Unless the URL sets them. A thread cannot be cancelled, so a dead server must be noticed.
_CONNECTION_DEFAULTS = {
    "connect_timeout": "10",
    "keepalives_idle": "30",
    "keepalives_interval": "10",
    "keepalives_count": "3",
    "tcp_user_timeout": "60000",
    "fallback_application_name": "crawlkit",
}
# Set for each transaction, so that they also hold behind a connection pooler.
_TRANSACTION_SETTINGS = (
    # ALTER TABLE waits for readers, and later readers wait for it. So it gives up, and is retried.
    "SET LOCAL lock_timeout = '2s';"
    # A column of doubles keeps all its digits when it is widened.
    " SET LOCAL extra_float_digits = 3;"
    # With `off`, the server acknowledges rows that its crash would lose.
    " SELECT set_config('synchronous_commit', 'on', true)"
    " WHERE current_setting('synchronous_commit') = 'off'"
)

# SQLSTATEs, or their classes, for faults that may pass: a lost connection, a standby that is not
# yet promoted, a deadlock, too many connections, a lock, and a server that is stopping.
_TRANSIENT = ("08", "25006", "40", "53300", "55006", "55P03", "57")
# For faults of a row.
_ROW_FAULTS = (
    *("22", "54"),  # Bad data, or too much.
    *("23", "44"),  # A constraint.
    *("09", "27", "2F", "38", "P0"),  # A trigger's error.
    *("0A", "42804", "42883"),  # A view, default or check keeps a column from being widened for it.
)
_NO_PERMISSION = "42501"
_BAD_OPTION = ("for connection option", "must be an integer")
_NO_FREE_CONNECTION = ("too many", "connection slots")


class PostgresOutput(ServerOutput):
    """The connection and its errors. `PostgresTable` has the SQL."""

    _connection: psycopg.Connection[Any] | None = None

    @property
    def name(self) -> str:
        given = self._parameters()

        def part(name: str, variable: str, default: str) -> str:
            return given.get(name) or os.environ.get(variable) or default

        host, port = part("host", "PGHOST", ""), part("port", "PGPORT", "5432")
        database = part("dbname", "PGDATABASE", part("user", "PGUSER", ""))
        # These can choose another server or schema, and so another table.
        choices = "&".join(f"{key}={given[key]}" for key in ("service", "options") if key in given)
        return f"postgresql://{host.lower()}:{port}/{database}?{choices}".removesuffix("?")

    def disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            connection.close()

    def check(self) -> None:
        with self._table() as table:
            if table.is_foreign():
                raise StorageError(
                    f"{self.name} has a table {table.name!r} that crawlkit did not make, so it is"
                    " left alone. Rename it or the spider, or use another database or schema."
                )
            if not table.exists() and not table.may_create():
                raise self.refusal("the user may not create a table", "Grant CREATE on the schema")

    async def begin(self) -> None:
        await super().begin()
        await self.call(self._create)

    def is_empty(self) -> bool:
        with self._table() as table:
            return table.is_empty()

    def upsert(self, events: Sequence[ItemEmitted]) -> Mapping[int, str]:
        with self._table(create=True) as table:
            table.upsert(events)
        return {}

    def delete(self, identities: Sequence[str]) -> None:
        with self._table(create=True) as table:
            table.delete(identities)

    def mark_removed(self, events: Sequence[ItemRemoved]) -> None:
        with self._table(create=True) as table:
            table.mark_removed(events)

    def _create(self) -> None:
        with self._table(create=True):
            pass

    def _parameters(self) -> dict[str, str]:
        scheme, _, rest = self.target.partition("://")
        try:
            given = conninfo_to_dict(f"{scheme.lower()}://{rest}")
        except psycopg.Error:
            given = None
        if given is None or not _is_plausible(given):
            raise UsageError(
                f"Cannot read {redact(self.target)}. Write"
                " postgresql://[USER:PASSWORD@]HOST[:PORT]/DATABASE, with the password"
                " percent-encoded and only libpq's parameters after a ?."
            )
        return {key: str(value) for key, value in given.items()}

    @contextmanager
    def _table(self, *, create: bool = False) -> Iterator[PostgresTable]:
        """Give the spider's table within one transaction, and translate the server's errors."""
        connection = self._connection = self._connection or self._connect()
        try:
            with connection.transaction(), psycopg.RawCursor(connection) as cursor:
                cursor.execute(_TRANSACTION_SETTINGS)
                table = PostgresTable(cursor, self.context.spider_name)
                if create and not table.exists():
                    table.create()
                yield table
        except psycopg.Error as error:
            code, cause = error.sqlstate or "", _first_line(error)
            if connection.closed or code.startswith(_TRANSIENT):
                self.disconnect()  # After a failover, the same address leads to another server.
                raise Unreachable(cause) from None
            if code.startswith(_ROW_FAULTS):
                raise RowRefused(cause) from None
            step = "Grant the user that right" if code == _NO_PERMISSION else "Fix that"
            raise self.refusal(cause, step) from None

    def _connect(self) -> psycopg.Connection[Any]:
        """Connect, and tell a server that is away from one that refuses us.

        A failed connection has no SQLSTATE, and its text is in the server's language. So the server
        is pinged: if it was accepting connections both before and after, it refused this one.
        """
        parameters = {**_CONNECTION_DEFAULTS, **self._parameters(), "client_encoding": "UTF8"}
        info = make_conninfo("", **parameters)
        was_accepting = False
        while True:
            try:
                # Prepared statements would not survive a pooler, nor a column's change of type.
                return psycopg.connect(info, autocommit=True, prepare_threshold=None)
            except psycopg.ProgrammingError as error:
                raise self.refusal(_first_line(error), "Check the URL") from None
            except psycopg.Error as error:
                cause = _first_line(error).rpartition("failed: ")[2].removeprefix("FATAL:").strip()
            # A ping fails in these cases too, as if the server were down.
            if "SSL was required" in cause:
                raise self.refusal(cause, "Turn on TLS at the server, or change ?sslmode=")
            if "certificate" in cause:
                raise self.refusal(cause, "For a private authority, add ?sslrootcert=FILE")
            status = pq.PGconn.ping(info.encode())
            if status == pq.Ping.NO_ATTEMPT or any(words in cause for words in _BAD_OPTION):
                raise self.refusal(cause, "Check the URL")
            if status != pq.Ping.OK or any(words in cause for words in _NO_FREE_CONNECTION):
                raise Unreachable(cause)
            if was_accepting:
                raise self.refusal(cause, "Check the user, the password and the database")
            was_accepting = True


def _is_plausible(parameters: Mapping[str, object]) -> bool:
    """Return False for mistakes that libpq reports as if the server were down.

    One is a port that is no port. Another is an unescaped / or @ in the password, whose remainder
    then becomes the host, the port or the database.
    """
    host, ports, database = (str(parameters.get(key, "")) for key in ("host", "port", "dbname"))
    given_ports = filter(None, ports.split(","))
    has_good_ports = all(port.isdecimal() and 0 < int(port) < 2**16 for port in given_ports)
    return has_good_ports and "@" not in host + database


def _first_line(error: psycopg.Error) -> str:
    return error.diag.message_primary or str(error).partition("\n")[0]
