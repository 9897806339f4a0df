"""Reaching a Redis server: its URL, a client for it, and its errors in our words."""

import re
import ssl
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any, Self
from urllib.parse import parse_qsl, unquote, urlsplit

import attrs

from crawlkit.extend import StorageError, Unreachable, UsageError, redact, require
from crawlkit.extend.sessions import tls_context

require("coredis", extra="redis", purpose="Redis")

import coredis  # noqa: E402
from coredis import exceptions  # noqa: E402
from coredis.retry import NoRetryPolicy  # noqa: E402

CONNECT_SECONDS = 10
REPLY_SECONDS = 60

_TLS_OPTIONS = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile")
_FORM = "redis://[[USER]:PASSWORD@]HOST[:PORT][/N], or rediss:// for TLS"
_TRANSIENT_ERRORS = (exceptions.ReadOnlyError, exceptions.TryAgainError, exceptions.UnblockedError)
# Redis 6.2 puts its own words before the code of an error that a script has met.
_TRANSIENT_CODES = re.compile(r"(^| -)(LOADING|BUSY|MASTERDOWN|NOREPLICAS|READONLY) ")


class CommandRefused(StorageError):
    """The server knows this user, and answered a command with an error that will not pass."""


class ScriptNotLoaded(StorageError):
    """The server does not have the script that EVALSHA named."""


@attrs.frozen
class Server:
    """A Redis database, as a URL names it."""

    host: str
    port: int
    db: int
    username: str | None
    password: str | None = attrs.field(repr=False)
    tls: ssl.SSLContext | None
    options: dict[str, str]  # The URL's other parameters.

    @classmethod
    def at(cls, url: str, *, options: tuple[str, ...] = (), ca_file: str | None = None) -> Self:
        """Parse a URL. `options` are the query parameters that the caller understands."""
        try:
            parts = urlsplit(url)
            port, db = parts.port or 6379, int(parts.path.strip("/") or 0)
            if not parts.hostname or db < 0 or parts.fragment:
                raise ValueError
        except ValueError:
            raise UsageError(
                f"Cannot read {redact(url)}. Write {_FORM}, and percent-encode the password."
            ) from None
        query, secure = dict(parse_qsl(parts.query)), parts.scheme == "rediss"
        known = (*options, *(_TLS_OPTIONS if secure else ()))
        if unknown := query.keys() - set(known):
            raise UsageError(
                f"{redact(url)} has the unknown parameter {min(unknown)!r}."
                f" It takes: {', '.join(known) or 'none'}."
            )
        return cls(
            host=parts.hostname,
            port=port,
            db=db,
            username=unquote(parts.username or "") or None,
            password=unquote(parts.password or "") or None,
            tls=_tls_context(query, ca_file) if secure else None,
            options={name: query[name] for name in options if name in query},
        )

    @property
    def name(self) -> str:
        """The URL in one spelling, with no secret in it."""
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{'rediss' if self.tls else 'redis'}://{host}:{self.port}/{self.db}"

    @asynccontextmanager
    async def client(self, **options: Any) -> AsyncIterator["coredis.Redis[bytes]"]:
        """Open a pool that connects on first use, and never sends a command twice by itself."""
        defaults = {"connect_timeout": CONNECT_SECONDS, "stream_timeout": REPLY_SECONDS}
        client = coredis.Redis(
            self.host,
            self.port,
            self.db,
            username=self.username,
            password=self.password,
            ssl_context=self.tls,
            retry_policy=NoRetryPolicy(),
            **{**defaults, **options},
        )
        try:
            async with client:
                yield client
        except BaseExceptionGroup as group:
            # The pool's task group wraps whatever the block raised.
            if len(group.exceptions) > 1:
                raise
            error = group.exceptions[0]
        else:
            return
        raise error

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        """Raise Unreachable for a fault that may pass, and StorageError for any other."""
        try:
            yield
        except (exceptions.RedisError, OSError) as error:
            raise self._translate(error) from error

    def _translate(self, error: BaseException) -> StorageError:
        causes = [error]
        while cause := causes[-1].__cause__:
            causes.append(cause)
        for cause in causes:
            detail = redact(str(cause)).rstrip(".")
            if isinstance(cause, exceptions.NoScriptError):
                return ScriptNotLoaded(detail)
            if isinstance(cause, exceptions.AuthenticationError):
                return StorageError(
                    f"{self.name} refused the login: {detail}."
                    " Give the user and password as redis://USER:PASSWORD@HOST/N."
                )
            if isinstance(cause, exceptions.AuthorizationError):
                return CommandRefused(
                    f"{self.name} refused a command: {detail}. Give this user permission, for"
                    " example with the rules: ~* +@all -@dangerous"
                )
            if isinstance(cause, ssl.SSLCertVerificationError):
                return StorageError(
                    f"The certificate of {self.name} is not trusted: {cause.verify_message}."
                    " For a private authority, add ?ssl_ca_certs=FILE to the URL."
                )
        detail = redact(str(causes[-1]) or str(error) or type(error).__name__).rstrip(".")
        replies = [cause for cause in causes if isinstance(cause, exceptions.ResponseError)]
        if not replies or any(map(_will_pass, replies)):
            return Unreachable(detail)
        return CommandRefused(
            f"{self.name} answered: {detail}. Fix that, and run the command again."
        )


def _will_pass(reply: Exception) -> bool:
    """Return whether an error is from a server that is starting, busy or failing over."""
    # coredis takes the code off the errors that it has a class for.
    return isinstance(reply, _TRANSIENT_ERRORS) or bool(_TRANSIENT_CODES.search(str(reply)))


def _tls_context(query: dict[str, str], ca_file: str | None) -> ssl.SSLContext:
    """Return a context that trusts what the crawl trusts, and the authority that the URL names."""
    context = tls_context(ca_file)
    try:
        if "ssl_ca_certs" in query:
            context.load_verify_locations(query["ssl_ca_certs"])
        if "ssl_certfile" in query:
            context.load_cert_chain(query["ssl_certfile"], query.get("ssl_keyfile"))
    except OSError as error:
        raise UsageError(f"Cannot load a certificate that the Redis URL names: {error}") from None
    return context
