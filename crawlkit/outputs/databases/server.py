"""The base of databases that are reached over a connection."""

from abc import abstractmethod
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

import trio

from crawlkit.model.errors import StorageError
from crawlkit.outputs.databases.base import DatabaseOutput
from crawlkit.outputs.waiting import Unreachable, cannot_write

T = TypeVar("T")

# A frozen server keeps its connections open, so only its silence shows that it is away.
_SILENCE_SECONDS = 10.0
_DISCONNECT_SECONDS = 1.0


class ServerOutput(DatabaseOutput):
    """A database whose server may hang. It also defines `disconnect`."""

    @abstractmethod
    def disconnect(self) -> None:
        """Close the connection, if there is one. A later step opens another."""

    async def in_thread(self, step: Callable[..., T], *arguments: object) -> T:
        """Run a step, but stop waiting for it if the server is silent. The thread goes on."""
        with trio.move_on_after(_SILENCE_SECONDS):
            return await self._in_abandonable_thread(step, *arguments)
        raise Unreachable(f"it has not answered for {_SILENCE_SECONDS:g} s")

    async def call(self, step: Callable[..., T], *arguments: object) -> T:
        # The server may only be slow, as when it widens a column of a large table. So the next
        # attempt, which the limiter holds back until the last has ended, takes that one's answer.
        answer: Future[T] = Future()

        def run_unless_answered() -> T:
            if not answer.done():
                try:
                    answer.set_result(step(*arguments))
                except Unreachable:
                    raise
                except Exception as error:
                    answer.set_exception(error)
            return answer.result()

        return await super().call(run_unless_answered)

    async def close(self) -> None:
        # The limiter keeps this from closing a connection that an abandoned step still uses.
        with trio.move_on_after(_DISCONNECT_SECONDS):
            await self._in_abandonable_thread(self.disconnect)

    async def _in_abandonable_thread(self, step: Callable[..., T], *arguments: object) -> T:
        return await trio.to_thread.run_sync(
            step, *arguments, limiter=self.limiter, abandon_on_cancel=True
        )

    def refusal(self, cause: str, step: str) -> StorageError:
        """Make the error for a fault that only the user can fix. `step` says how."""
        return cannot_write(f"to {self.name}", cause, step)
