"""`postgresql://HOST/DB`: upserts into a table named after the spider."""

import os
import re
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
from psycopg.conninfo import conninfo_to_dict  # noqa: E402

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
    # What is read after a wait for a lock must be what the lock's last holder left.
    "SET TRANSACTION ISOLATION LEVEL READ COMMITTED;"
    # ALTER TABLE waits for readers, and later readers wait for it. So it gives up, and is retried.
    " SET LOCAL lock_timeout = '2s';"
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
_NO_PERMISSION, _TIMED_OUT = "42501", "57014"

# A failed connection has no SQLSTATE. These are the texts that waiting cannot cure, with what to
# do about each. Any other is waited for: poolers and proxies each have their own words for "busy".
_CHECK_LOGIN = "Check the user, the password and the database"
_CONNECTION_FAULTS = {
    "SSL was required": "Turn on TLS at the server, or change ?sslmode=",
    "certificate": "For a private authority, add ?sslrootcert=FILE",
    "invalid .*(value|option)|must be an integer|could not match|of service|service file": (
        "Check the URL"
    ),
    "(startup|configuration) parameter|command-line argument": "Check ?options= in the URL",
    "password|authentication (failed|method)|pg_hba|does not exist|no such (user|database)"
    "|[Pp]ermission denied|not permitted|channel binding": _CHECK_LOGIN,
}
# A host or a database may be named anything, such as "password-service".
_QUOTED_NAME = re.compile(r"([\"']).*?\1")
# In libpq's `options`, a backslash escapes a space.
_SEARCH_PATH = re.compile(r"(?<!\S)(?:-c\s*|--)(?i:search[_-]path)=((?:\\.|\S)*)")


class PostgresOutput(ServerOutput):
    """The connection and its errors. `PostgresTable` has the SQL."""

    _connection: psycopg.Connection[Any] | None = None
    _search_path = ""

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
            if not table.exists() and not table.may_create():
                raise self.refusal("the user may not create a table", "Grant CREATE on the schema")

    async def begin(self) -> None:
        await super().begin()
        await self.call(self._create)

    def is_empty(self) -> bool:
        with self._table() as table:
            return table.is_empty()

    def upsert(self, events: Sequence[ItemEmitted]) -> Mapping[int, str]:
        with self._table(create=True, rows=len(events)) as table:
            return table.upsert(events)

    def delete(self, identities: Sequence[str]) -> None:
        with self._table(create=True, rows=len(identities)) as table:
            table.delete(identities)

    def mark_removed(self, events: Sequence[ItemRemoved]) -> None:
        with self._table(create=True, rows=len(events)) as table:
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
    def _table(self, *, create: bool = False, rows: int = 0) -> Iterator[PostgresTable]:
        """Give the spider's table within one transaction, and translate the server's errors.

        `rows` is how many the transaction is to write.
        """
        connection = self._connection = self._connection or self._connect()
        try:
            with connection.transaction(), psycopg.RawCursor(connection) as cursor:
                cursor.execute(_TRANSACTION_SETTINGS)
                if self._search_path:
                    query = "SELECT set_config('search_path', $1, true)"
                    cursor.execute(query, [self._search_path])
                table = PostgresTable(cursor, self.context.spider_name)
                if create and not table.exists():
                    table.create()
                if table.is_foreign():
                    raise StorageError(
                        f"{self.name} has a table {table.name!r} that crawlkit did not make, so it"
                        " is left alone. Rename it or the spider, or use another schema. If another"
                        " user's crawl made it, grant this user SELECT on _crawlkit_columns."
                    )
                yield table
        except psycopg.Error as error:
            code, cause = error.sqlstate or "", _first_line(error)
            if code == _TIMED_OUT and rows > 1:
                raise RowRefused(cause) from None  # Half as many may fit in `statement_timeout`.
            if connection.closed or code.startswith(_TRANSIENT):
                self.disconnect()  # After a failover, the same address leads to another server.
                raise Unreachable(cause) from None
            if code.startswith(_ROW_FAULTS):
                raise RowRefused(cause) from None
            step = "Grant the user that right" if code == _NO_PERMISSION else "Fix that"
            raise self.refusal(cause, step) from None

    def _connect(self) -> psycopg.Connection[Any]:
        """Connect, and tell a server that is away from one that refuses us."""
        parameters: dict[str, Any] = {**_CONNECTION_DEFAULTS, **self._parameters()}
        options = parameters.get("options", os.environ.get("PGOPTIONS", ""))
        if paths := _SEARCH_PATH.findall(options):
            # PgBouncer refuses `options`, so the schema is chosen in each transaction instead.
            self._search_path = re.sub(r"\\(.)", r"\1", paths[-1])
            parameters["options"] = _SEARCH_PATH.sub("", options).strip()
        parameters["client_encoding"] = "UTF8"
        try:
            # Prepared statements would not survive a pooler, nor a column's change of type.
            return psycopg.connect(autocommit=True, prepare_threshold=None, **parameters)
        except psycopg.ProgrammingError as error:
            raise self.refusal(_first_line(error), "Check the URL") from None
        except psycopg.Error as error:
            raise self._connection_error(error) from None

    def _connection_error(self, error: psycopg.Error) -> StorageError:
        """Return what to do if any of the URL's hosts refused us, and otherwise Unreachable."""
        # Each attempt has a line that ends with its cause. Indented lines are libpq's hints.
        lines = [line for line in str(error).splitlines() if not line.startswith("\t")]
        causes = [line.rpartition("failed: ")[2].removeprefix("FATAL:").strip() for line in lines]
        user = error.pgconn.user.decode(errors="replace") if error.pgconn else ""
        for cause in causes:
            for pattern, step in _CONNECTION_FAULTS.items():
                if re.search(pattern, _QUOTED_NAME.sub("", cause)):
                    return self.refusal(cause, step)
            if _is_translated_refusal(cause, user):
                return self.refusal(cause, _CHECK_LOGIN)
        return Unreachable(causes[0])


def _is_translated_refusal(cause: str, user: str) -> bool:
    """Return whether a message in another language names the user, as a failed login does."""
    is_english = cause.isascii()
    return not is_english and bool(re.search(rf'["«»„“]\s?{re.escape(user)}\s?["«»“”]', cause))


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
