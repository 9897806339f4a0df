"""On whose behalf, and on which event loop, the user's code is running.

`self.fetch` and `self.seen` must know their caller. A spider gives them no such argument, so it is
kept in a context variable.
"""

from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

import msgspec

from crawlkit.model.queued import QueuedRequest

T = TypeVar("T")


class CallbackState(msgspec.Struct):
    """What changes while a callback, or `start_requests`, runs."""

    skipped: bool = False  # `seen()` or `too_old()` has said yes to it.
    waits: int = 0  # How many of its fetches are waiting for a host or a login.
    # Told each new value of `waits`, if the callback's time is being counted in a worker.
    on_waits: Callable[[int], None] | None = None

    def add_waits(self, change: int) -> None:
        self.waits += change
        if self.on_waits:
            self.on_waits(self.waits)


class Caller(msgspec.Struct, frozen=True):
    """The request or hook that the current task is working for."""

    # The request that is being fetched or parsed. None in a hook such as `on_start`.
    queued: QueuedRequest | None = None
    # It descends from a page at a public address, so it may not reach a private one.
    public: bool = False
    # It runs inside a fetcher, which holds one of its host's slots already.
    holds_slot: bool = False
    callback: CallbackState = msgspec.field(default_factory=CallbackState)
    # It is `on_start`, `authenticate` or `start_requests`.
    starting: bool = False
    # It is `authenticate` or `is_logged_out`, whose own fetches must not wait for a login.
    in_login: bool = False

    def can_wait_in_queue_of(self, host: str) -> bool:
        """Whether its request can go back to the frontier, to wait out this host's outage there."""
        if self.queued is None:
            return False
        return self.holds_slot or self.queued.url.host == host

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """Keep the time spent waiting for a host from counting against the callback's limit."""
        self.callback.add_waits(1)
        try:
            yield
        finally:
            self.callback.add_waits(-1)


current_caller: ContextVar[Caller] = ContextVar("caller", default=Caller())  # noqa: B039


@contextmanager
def calling_as(caller: Caller) -> Iterator[None]:
    """Make this the current caller, inside the block."""
    token = current_caller.set(caller)
    try:
        yield
    finally:
        current_caller.reset(token)


class UserLoop:
    """The event loop that the user's code runs on. The engine itself is always on trio.

    With `event_loop = "trio"` there is only one loop, so these are plain calls. `AsyncioUserLoop`
    overrides them all. Either side may call `call` and `call_in_trio`.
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
