"""Reaching a Redis server: its URL, a client for it, and its errors in our words."""

import ssl
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any, Self
from urllib.parse import parse_qsl, unquote, urlsplit

import attrs

from crawlkit.extend import StorageError, Unreachable, UsageError, redact, require

require("coredis", extra="redis", purpose="Redis")

import coredis  # noqa: E402
from coredis import exceptions  # noqa: E402
from coredis.retry import NoRetryPolicy  # noqa: E402

CONNECT_SECONDS = 10
REPLY_SECONDS = 60

_TLS_OPTIONS = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile")
_FORM = "redis://[[USER]:PASSWORD@]HOST[:PORT][/N], or rediss:// for TLS"
# The first words of replies from a server that is starting, busy or failing over.
_PASSING = ("LOADING", "BUSY", "MASTERDOWN", "TRYAGAIN")


@attrs.frozen
class Server:
    host: str
    port: int
    db: int
    username: str | None
    password: str | None = attrs.field(repr=False)
    tls: ssl.SSLContext | None
    options: dict[str, str]  # The URL's other parameters.

    @classmethod
    def at(cls, url: str, *, options: tuple[str, ...] = ()) -> Self:
        """`options` are the query parameters that the caller understands."""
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
            tls=_tls_context(query) if secure else None,
            options={name: query[name] for name in options if name in query},
        )

    @property
    def name(self) -> str:
        """The URL in one spelling, with no secret in it."""
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{'rediss' if self.tls else 'redis'}://{host}:{self.port}/{self.db}"

    @asynccontextmanager
    async def client(self, **options: Any) -> AsyncIterator["coredis.Redis[bytes]"]:
        """A pool that connects on first use, and never sends a command twice by itself."""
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
    def explaining(self) -> Iterator[None]:
        """Raise Unreachable for a fault that may pass, and StorageError for any other."""
        try:
            yield
        except (exceptions.RedisError, OSError) as error:
            raise self._explained(error) from error

    def _explained(self, error: BaseException) -> StorageError:
        causes = [error]
        while cause := causes[-1].__cause__:
            causes.append(cause)
        for cause in causes:
            if isinstance(cause, exceptions.AuthenticationError | exceptions.AuthorizationError):
                return StorageError(
                    f"{self.name} refused the login: {redact(str(cause)).rstrip('.')}."
                    " Give the user and password as redis://USER:PASSWORD@HOST/N."
                )
            if isinstance(cause, ssl.SSLCertVerificationError):
                return StorageError(
                    f"The certificate of {self.name} is not trusted: {cause.verify_message}."
                    " For a private authority, add ?ssl_ca_certs=FILE to the URL."
                )
        text = redact(str(causes[-1]) or str(error) or type(error).__name__).rstrip(".")
        answered = any(isinstance(cause, exceptions.ResponseError) for cause in causes)
        if not answered or text.startswith(_PASSING):
            return Unreachable(text)
        return StorageError(f"{self.name} answered: {text}. Mend that, and run the command again.")


def _tls_context(query: dict[str, str]) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=query.get("ssl_ca_certs"))
        if "ssl_certfile" in query:
            context.load_cert_chain(query["ssl_certfile"], query.get("ssl_keyfile"))
    except OSError as error:
        raise UsageError(f"Cannot load a certificate that the Redis URL names: {error}") from None
    return context
