"""A Redis client that waits out outages."""

import math
from collections.abc import Callable
from hashlib import sha1
from typing import Any

import trio

from crawlkit.extend import Unreachable
from crawlkit_redis.connection import CommandRefused, ScriptNotLoaded, Server

Argument = bytes | str | int | float

_FIRST_DELAY, _LONGEST_DELAY = 0.02, 0.5
_LONGEST_TIMEOUT_FACTOR = 8
# A connection that was merely dropped is not worth a warning.
_QUIET_SECONDS = 1.0


class ReconnectingClient:
    """Sends a command again if the reply is lost, so every command must be safe to repeat."""

    def __init__(
        self,
        server: Server,
        nursery: trio.Nursery,
        *,
        outage_wait: float,
        timeout: float,
        warn: Callable[[str], object] | None = None,
    ) -> None:
        self.server = server
        self.recovered_at = -math.inf  # When the last outage ended, by trio's clock.
        self._nursery = nursery
        self._outage_wait = outage_wait
        self._timeout = timeout
        self._warn = warn
        self._pool: Any = None
        self._pool_is_unwanted = trio.Event()
        self._connecting = trio.Lock()
        self._has_warned = False
        self._fault: Exception | None = None

    def warn(self, message: str) -> None:
        if self._warn:
            self._warn(message)

    async def call(self, name: bytes, *arguments: Argument) -> Any:
        """Send a command until it is answered, for up to `outage_wait`, and return the reply."""
        outage_began: float | None = None
        delay, timeout = _FIRST_DELAY, self._timeout
        while True:
            try:
                reply = await self._send(name, arguments, timeout)
                break
            except Unreachable as error:
                if self._fault:
                    raise self._fault from None
                if outage_began is None:
                    outage_began = trio.current_time()
                self._report_outage(error, waited=trio.current_time() - outage_began)
            await trio.sleep(delay)
            delay = min(2 * delay, _LONGEST_DELAY)
            # The command may be one that just takes that long, such as a very large commit.
            timeout = min(2 * timeout, _LONGEST_TIMEOUT_FACTOR * self._timeout)
        if outage_began is not None:
            self.recovered_at = trio.current_time()
            if self._has_warned:
                self._has_warned = False
                self.warn(f"{self.server.name} is back.")
        return reply

    async def run_script(self, script: bytes, keys: list[bytes], arguments: list[Argument]) -> Any:
        """Run a Lua script, and send its text only if the server does not have it yet."""
        script_id = sha1(script, usedforsecurity=False).hexdigest()
        try:
            return await self.call(b"EVALSHA", script_id, len(keys), *keys, *arguments)
        except ScriptNotLoaded:
            return await self.call(b"EVAL", script, len(keys), *keys, *arguments)

    async def call_if_allowed(self, name: bytes, *arguments: Argument) -> Any:
        """Like `call`, but return None if the server refuses the command.

        Hosted servers and access lists often forbid INFO, CONFIG and MEMORY.
        """
        try:
            return await self.call(name, *arguments)
        except CommandRefused:
            return None

    async def info(self) -> dict[str, str] | None:
        """Return the fields of INFO, or None if this user may not run it."""
        reply = await self.call_if_allowed(b"INFO")
        if reply is None:
            return None
        lines = reply.decode(errors="replace").splitlines()
        return {name: value for name, _, value in (line.partition(":") for line in lines)}

    def close(self, fault: Exception | None = None) -> None:
        """Drop the connections. With a fault, later commands raise it. Without, they reconnect."""
        self._pool = None
        self._fault = self._fault or fault
        self._pool_is_unwanted.set()

    def _report_outage(self, error: Unreachable, waited: float) -> None:
        """Warn once that the server is away, and raise when the wait has lasted too long."""
        fault = f"{self.server.name} is not available: {error}."
        if waited >= self._outage_wait:
            raise Unreachable(
                f"{fault} Gave up after {self._outage_wait:g} s. Check the address and the server,"
                " and run the command again. Nothing is lost."
            ) from None
        if waited >= _QUIET_SECONDS and not self._has_warned:
            self._has_warned = True
            self.warn(f"{fault} Waiting for up to {self._outage_wait:g} s (outage_wait).")

    async def _send(self, name: bytes, arguments: tuple[Argument, ...], timeout: float) -> Any:
        pool = self._pool or await self._connect()
        try:
            with self.server.translate_errors(), trio.move_on_after(timeout):
                return await pool.create_request(name, *arguments, callback=_unparsed)
            raise Unreachable(f"no answer within {timeout:g} s")
        except Unreachable:
            # The pool would go on using a connection that has fallen silent, or that leads to a
            # demoted primary while the address now leads to the new one.
            if pool is self._pool:
                self.close()
            raise
        except RuntimeError:
            # coredis raises this if another command has closed the pool under this one.
            if pool is self._pool:
                raise
            raise Unreachable("the connection was closed") from None

    async def _connect(self) -> Any:
        async with self._connecting:
            if self._fault:
                raise self._fault
            if self._pool is None:
                self._pool_is_unwanted = trio.Event()
                self._pool = await self._nursery.start(self._keep_pool_open, self._pool_is_unwanted)
            return self._pool

    async def _keep_pool_open(
        self, is_unwanted: trio.Event, task_status: trio.TaskStatus[Any]
    ) -> None:
        # Shielded, since a crawl that is being cancelled still has cursors to save.
        with trio.CancelScope(shield=True) as scope:
            async with self.server.client(stream_timeout=None) as pool:
                task_status.started(pool)
                await is_unwanted.wait()
                scope.cancel()  # Commands that are under way are not waited for.


def _unparsed(reply: Any) -> Any:
    return reply
