"""The base of databases that are reached over a connection."""

from abc import abstractmethod
from collections.abc import Callable
from typing import TypeVar

import trio

from crawlkit.model.errors import StorageError
from crawlkit.outputs.databases.base import DatabaseOutput
from crawlkit.text.redaction import redact

T = TypeVar("T")

_DISCONNECT_SECONDS = 1.0


class ServerOutput(DatabaseOutput):
    """A database whose server may hang. It also defines `disconnect`."""

    @abstractmethod
    def disconnect(self) -> None:
        """Close the connection, if there is one. A later step opens another."""

    async def in_thread(self, step: Callable[..., T], *arguments: object) -> T:
        # Every step can be repeated, so Ctrl-C need not wait for a server that hangs.
        return await trio.to_thread.run_sync(
            step, *arguments, limiter=self.limiter, abandon_on_cancel=True
        )

    async def close(self) -> None:
        # The limiter keeps this from closing a connection that an abandoned step still uses.
        with trio.move_on_after(_DISCONNECT_SECONDS):
            await self.in_thread(self.disconnect)

    def refusal(self, cause: str, step: str) -> StorageError:
        """Make the error for a fault that only the user can fix. `step` says how."""
        return StorageError(
            f"Cannot write to {self.name}: {redact(cause).rstrip('.')}."
            f" {step}, and run the command again. No item is lost."
        )
