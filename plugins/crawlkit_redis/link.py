"""A connection that outlasts outages, and Redis's clock."""

import math
import time
from collections.abc import Callable
from hashlib import sha1
from typing import Any

import trio

from crawlkit.extend import StorageError, Unreachable
from crawlkit_redis.connection import Server

Argument = bytes | str | int | float

_FIRST_DELAY, _LONGEST_DELAY = 0.02, 0.5
# A connection that was merely dropped is not worth a warning.
_QUIET_SECONDS = 1.0


class Clock:
    """Redis's time, told without asking, so that workers' own clocks need not agree."""

    def __init__(self) -> None:
        self._offset = -math.inf

    def now(self) -> float:
        return time.monotonic() + self._offset

    def correct(self, told: float, asked_at: float) -> None:
        """Redis read its clock at some moment between `asked_at` and now."""
        self._offset = min(max(self._offset, told - time.monotonic()), told - asked_at)


class Link:
    """It sends a command again if the reply is lost, so every command must bear repeating."""

    def __init__(
        self,
        server: Server,
        nursery: trio.Nursery,
        *,
        patience: float,
        timeout: float,
        warn: Callable[[str], object] = lambda text: None,
    ) -> None:
        self.server = server
        self.steady_since = -math.inf  # When the last outage ended.
        self._nursery = nursery
        self.patience, self._timeout, self.warn = patience, timeout, warn
        self._client: Any = None
        self._scope = trio.CancelScope()
        self._connecting = trio.Lock()
        self._warned = False
        self._fault: Exception | None = None

    async def call(self, name: bytes, *arguments: Argument) -> Any:
        began, delay, timeout = None, _FIRST_DELAY, self._timeout
        while True:
            try:
                reply = await self._send(name, arguments, timeout)
                break
            except Unreachable as error:
                if self._fault:
                    raise self._fault from None
                began = began or trio.current_time()
                self._bear(error, trio.current_time() - began)
            await trio.sleep(delay)
            # The command may be one that just takes that long.
            delay, timeout = min(2 * delay, _LONGEST_DELAY), min(2 * timeout, 8 * self._timeout)
        if began:
            self.steady_since = trio.current_time()
        if self._warned:
            self._warned = False
            self.warn(f"{self.server.name} is back.")
        return reply

    async def run(self, script: bytes, keys: list[bytes], arguments: list[Argument]) -> Any:
        try:
            name = sha1(script, usedforsecurity=False).hexdigest()
            return await self.call(b"EVALSHA", name, len(keys), *keys, *arguments)
        except StorageError as error:
            if type(error.__cause__).__name__ != "NoScriptError":
                raise
        return await self.call(b"EVAL", script, len(keys), *keys, *arguments)

    async def facts(self) -> dict[str, str]:
        lines = (await self.call(b"INFO")).decode(errors="replace").splitlines()
        return {name: value for name, _, value in (line.partition(":") for line in lines)}

    def close(self, fault: Exception | None = None) -> None:
        """With a fault, later commands raise it. Without, they connect again."""
        self._client, self._fault = None, self._fault or fault
        self._scope.cancel()

    def _bear(self, error: Unreachable, waited: float) -> None:
        fault = f"{self.server.name} is not available: {error}."
        if waited >= self.patience:
            raise Unreachable(
                f"{fault} Gave up after {self.patience:g} s. Check the address and the server,"
                " and run the command again. Nothing is lost."
            ) from None
        if waited >= _QUIET_SECONDS and not self._warned:
            self._warned = True
            self.warn(f"{fault} Waiting for up to {self.patience:g} s (outage_wait).")

    async def _send(self, name: bytes, arguments: tuple[Argument, ...], timeout: float) -> Any:
        client = self._client or await self._connect()
        with self.server.explaining(), trio.move_on_after(timeout):
            return await client.create_request(name, *arguments, callback=_as_it_is)
        # The pool would go on using a connection that has fallen silent.
        if client is self._client:
            self.close()
        raise Unreachable(f"no answer within {timeout:g} s")

    async def _connect(self) -> Any:
        async with self._connecting:
            if self._fault:
                raise self._fault
            if self._client is None:
                self._scope = trio.CancelScope(shield=True)
                await self._nursery.start(self._keep_open, self._scope)
        return self._client

    async def _keep_open(self, scope: trio.CancelScope, task_status: trio.TaskStatus[None]) -> None:
        """Shielded, since a crawl that is being cancelled still has cursors to save."""
        with scope:
            async with self.server.client(stream_timeout=None) as self._client:
                task_status.started()
                await trio.sleep_forever()


def _as_it_is(reply: Any) -> Any:
    return reply
