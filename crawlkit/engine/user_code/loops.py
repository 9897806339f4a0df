"""The event loop that the user's code runs on. The engine itself is always on trio."""

from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any, TypeVar

import trio

from crawlkit.engine.user_code.steps import watch_trio_child_tasks
from crawlkit.model.settings import Settings

if TYPE_CHECKING:
    import asyncio

T = TypeVar("T")


class UserLoop:
    """With `event_loop = "trio"` there is only one loop, so these are plain calls.

    `AsyncioUserLoop` overrides them all. Either side may call `call` and `call_in_trio`.
    """

    def call(self, function: Callable[..., Awaitable[T]], *arguments: Any) -> Awaitable[T]:
        """Run an async function on the user's loop."""
        return function(*arguments)

    def call_in_trio(self, function: Callable[..., Awaitable[T]], *arguments: Any) -> Awaitable[T]:
        """Run an async function on the engine's loop."""
        return function(*arguments)

    def iterate(self, generator: AsyncGenerator[T, None]) -> AsyncGenerator[T, None]:
        """From trio, read a generator that runs on the user's loop."""
        return generator


@asynccontextmanager
async def open_user_loop(
    settings: Settings, callers_loop: "asyncio.AbstractEventLoop | None" = None
) -> AsyncIterator[UserLoop]:
    """The loop that `event_loop` asks for. For asyncio that is the caller's, or else a new one."""
    if settings.event_loop == "trio":
        watch_trio_child_tasks()
        yield UserLoop()
        return

    from crawlkit.engine.user_code.asyncio_loop import AsyncioUserLoop

    async with trio.open_nursery() as nursery:
        loop = AsyncioUserLoop(callers_loop, nursery)
        try:
            yield loop
        finally:
            loop.close()
        nursery.cancel_scope.cancel()
