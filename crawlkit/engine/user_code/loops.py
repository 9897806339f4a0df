"""The event loop that the user's code runs on. The engine itself is always on trio."""

from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import Any, TypeVar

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
