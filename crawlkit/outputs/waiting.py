"""A target's faults: those that are waited out, and those that the user must fix.

Either way its items are safe in the log.
"""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, TypeVar

import trio

from crawlkit.model.errors import StorageError
from crawlkit.text.redaction import redact

if TYPE_CHECKING:  # It is slow to import, and `crawlkit report` needs only `cannot_write`.
    from crawlkit.spider.context import Context

T = TypeVar("T")

_FIRST_DELAY, _LONGEST_DELAY = 0.1, 2.0


class Unreachable(StorageError):
    """A fault that may pass by itself: the server is down, starting or busy.

    `retry_after` is how many seconds the server asked us to wait.
    """

    def __init__(self, message: str = "", retry_after: float = 0.0) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class _PausedWhileWaiting(Unreachable):
    """The run paused during the wait."""


def cannot_write(target: str, cause: str, step: str) -> StorageError:
    """Make the error for a fault that only the user can fix. `step` says how."""
    return StorageError(
        f"Cannot write {redact(target)}: {redact(cause).rstrip('.')}."
        f" {step}, and run the command again. No item is lost."
    )


async def retry_until_reachable(
    context: "Context", target: str, attempt: Callable[[], Awaitable[T]]
) -> T:
    """Repeat `attempt` while it raises Unreachable, for up to `outage_wait`."""
    wait, delay = context.settings.outage_wait, _FIRST_DELAY
    deadline = trio.current_time() + wait
    while True:
        try:
            answer = await attempt()
            context.source.failing.discard(context.name)
            return answer
        except Unreachable as error:
            context.source.failing.add(context.name)
            fault = redact(f"{target} is not available: {str(error).rstrip('.')}.")
            earliest = trio.current_time() + error.retry_after
        if earliest >= deadline:
            raise Unreachable(
                f"{fault} Gave up after {wait:g} s (outage_wait). Check the address and the server,"
                " and run the command again. No item is lost."
            )
        if delay == _FIRST_DELAY:
            context.log.warning(f"{fault} Waiting for up to {wait:g} s.")
        else:
            # One failure can be a stale connection, so a paused run still tries a second time.
            _leave_if_paused(context, fault)
        await trio.sleep_until(min(trio.current_time() + delay, deadline))
        while trio.current_time() < earliest:
            _leave_if_paused(context, fault)
            await trio.sleep_until(min(trio.current_time() + _FIRST_DELAY, earliest))
        delay = min(2 * delay, _LONGEST_DELAY)


def _leave_if_paused(context: "Context", fault: str) -> None:
    if context.ending == "paused":
        raise _PausedWhileWaiting(f"{fault} It gets its items when the run is resumed.")


@contextmanager
def until_paused(context: "Context") -> Iterator[None]:
    """End the block, with a note, if the run pauses while `retry_until_reachable` waits."""
    try:
        yield
    except _PausedWhileWaiting as error:
        context.note(str(error))
