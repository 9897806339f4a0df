"""What actors send one another, and the two ways in which they use their channels."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import attrs
import trio

from crawlkit.model.leases import Lease
from crawlkit.model.results import CookieChanges, Outcome, WalkPlan
from crawlkit.rules.transaction import Transaction
from crawlkit.spider.request import Request
from crawlkit.spider.response import Response

T = TypeVar("T")


@attrs.frozen
class Fetched:
    """From a fetcher to a parser."""

    lease: Lease
    response: Response
    sent: float
    cookies: CookieChanges
    public: bool
    unchanged: bool


@attrs.frozen
class Harvest:
    """From a parser to dedup: a page's outcome, and the requests that are still to be screened."""

    outcome: Outcome
    requests: Sequence[Request]


@attrs.frozen
class Submission:
    """Requests that come from no page: start requests, or a plugin actor's."""

    requests: Sequence[Request]
    walks: Sequence[WalkPlan]
    start: bool
    # False once another worker has taken over from whoever submitted them.
    stands: Callable[[Transaction], bool] = lambda tables: not tables.state.finished
    committed: trio.Event = attrs.Factory(trio.Event)


@attrs.frozen
class Entry:
    """A rule for the journal to commit with the outcomes that have gathered."""

    rule: Callable[[Transaction], Any]
    body: tuple[bytes, bytes] | None = None
    committed: trio.Event = attrs.Factory(trio.Event)


async def put(channel: trio.MemorySendChannel[T], message: T) -> None:
    """Waits only if the channel is full, which saves a trip through trio's scheduler."""
    try:
        channel.send_nowait(message)
    except trio.WouldBlock:
        await channel.send(message)


async def receive_batch(channel: trio.MemoryReceiveChannel[T]) -> list[T]:
    """The next message, and all that are waiting behind it."""
    batch = [await channel.receive()]
    for _ in range(channel.statistics().current_buffer_used):
        batch.append(channel.receive_nowait())
    return batch
