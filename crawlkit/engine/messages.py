"""What actors send one another, beside the `Lease` and the `Outcome` of the model."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import attrs
import msgspec
import trio

from crawlkit.model.leases import Lease
from crawlkit.model.pages import StoredPage
from crawlkit.model.results import CandidateRequest, CookieChanges, Outcome, StoredBody, WalkPlan
from crawlkit.rules.transaction import Rule, Transaction
from crawlkit.spider.response import Response

T = TypeVar("T")


class PackedPage(msgspec.Struct, frozen=True):
    """An answer as the job stores it."""

    page: StoredPage
    bodies: Sequence[StoredBody]  # Its own and its captured answers', if they are kept.


class FetchedPage(msgspec.Struct, frozen=True):
    """From a fetcher to a parser: a response that is ready for its callback."""

    lease: Lease
    response: Response
    packed: PackedPage
    sent: float
    cookies: CookieChanges
    public: bool  # It came from a public address.
    unchanged: bool  # The server answered 304, so this is the stored copy.


@attrs.frozen
class EnqueueRequests:
    """To dedup: requests that come from no page, but from the seeder or a plugin's actor."""

    requests: Sequence[CandidateRequest]
    walks: Sequence[WalkPlan]
    start: bool
    # False once the run is over, or another worker has taken over from whoever sent this.
    is_current: Callable[[Transaction], bool]
    committed: trio.Event = attrs.Factory(trio.Event)


@attrs.frozen
class Command:
    """To the journal: a rule to commit together with the outcomes that have gathered."""

    rule: Rule
    bodies: Sequence[StoredBody] = ()
    committed: trio.Event = attrs.Factory(trio.Event)


async def put(channel: trio.MemorySendChannel[T], message: T) -> None:
    """Send a message. It waits only if the channel is full, which saves a task switch."""
    try:
        channel.send_nowait(message)
    except trio.WouldBlock:
        await channel.send(message)


class EagerReceiver(trio.abc.ReceiveChannel[T]):
    """Takes a waiting message with no task switch, so that one task works through a whole batch.

    The leases that are out bound how long it can keep the other tasks waiting.
    """

    def __init__(self, channel: trio.MemoryReceiveChannel[T]) -> None:
        self._channel = channel

    async def receive(self) -> T:
        try:
            return self._channel.receive_nowait()
        except trio.WouldBlock:
            return await self._channel.receive()

    async def aclose(self) -> None:
        await self._channel.aclose()


async def receive_batch(channel: trio.MemoryReceiveChannel[T]) -> list[T]:
    """Wait for the next message, and return it with all that are waiting behind it."""
    batch = [await channel.receive()]
    for _ in range(channel.statistics().current_buffer_used):
        batch.append(channel.receive_nowait())
    return batch


class CommitQueue:
    """The journal's inbox, as the rest of the engine uses it."""

    def __init__(self, channel: trio.MemorySendChannel[Outcome | Command]) -> None:
        self._channel = channel

    async def send(self, message: Outcome | Command) -> None:
        """Hand over a message, without waiting for its commit."""
        await put(self._channel, message)

    async def commit(self, rule: Rule, bodies: Sequence[StoredBody] = ()) -> None:
        """Have a rule committed, and wait until its events are durable."""
        command = Command(rule, bodies)
        await put(self._channel, command)
        await command.committed.wait()
