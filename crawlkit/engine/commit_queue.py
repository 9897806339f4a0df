"""The journal's inbox, as the rest of the engine uses it."""

from collections.abc import Sequence

import trio

from crawlkit.engine.messages import Command, put
from crawlkit.model.results import Outcome, StoredBody
from crawlkit.rules.transaction import Rule


class CommitQueue:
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
