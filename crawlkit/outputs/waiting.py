"""Waiting for a server that cannot be reached. Meanwhile its items are safe in the log."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import trio

from crawlkit.model.errors import StorageError
from crawlkit.spider.context import Context
from crawlkit.text.redaction import redact

T = TypeVar("T")

_FIRST_DELAY, _LONGEST_DELAY = 0.1, 2.0


class Unreachable(StorageError):
    """A fault that may pass by itself: the server is down, starting or busy."""


class _PausedWhileWaiting(Unreachable):
    """The run paused during the wait."""


async def retry_until_reachable(
    context: Context, target: str, attempt: Callable[[], Awaitable[T]]
) -> T:
    """Repeat `attempt` while it raises Unreachable, for up to `outage_wait`."""
    wait, delay = context.settings.outage_wait, _FIRST_DELAY
    deadline = trio.current_time() + wait
    while True:
        try:
            return await attempt()
        except Unreachable as error:
            fault = redact(f"{target} is not available: {str(error).rstrip('.')}.")
        if trio.current_time() >= deadline:
            raise Unreachable(
                f"{fault} Gave up after {wait:g} s (outage_wait). Check the address and the server,"
                " and run the command again. No item is lost."
            )
        if delay == _FIRST_DELAY:
            context.log.warning(f"{fault} Waiting for up to {wait:g} s.")
        elif context.ending == "paused":
            raise _PausedWhileWaiting(f"{fault} It gets its items when the run is resumed.")
        await trio.sleep_until(min(trio.current_time() + delay, deadline))
        delay = min(2 * delay, _LONGEST_DELAY)


@contextmanager
def until_paused(context: Context) -> Iterator[None]:
    """End the block, with a note, if the run pauses while `retry_until_reachable` waits."""
    try:
        yield
    except _PausedWhileWaiting as error:
        context.note(str(error))
