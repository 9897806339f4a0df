"""What every output is: a follower of the log that writes items somewhere."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TypeVar

import trio

from crawlkit.spider.context import Context

T = TypeVar("T")


class Output(ABC):
    """`target` is what the user gave to `-o`; `overwrite` says that it was `-O`."""

    # Whether all the workers of a cluster write to the same place, and so take turns.
    shared = False

    def __init__(self, target: str, *, overwrite: bool = False) -> None:
        self.target = target
        self.overwrite = overwrite
        # Not trio's default limiter, which slow DNS look-ups can use up.
        self.limiter = trio.CapacityLimiter(1)

    @property
    def name(self) -> str:
        """The same for every spelling of one target. Its cursor is kept under this name."""
        return self.target

    async def open(self, context: Context) -> None:  # noqa: B027
        """Raise CrawlkitError if the target cannot be ours. No new run has been begun yet."""

    @abstractmethod
    async def run(self, context: Context) -> None:
        """Write the items. The loop over `context` ends when the run finishes or pauses."""

    async def export(self, context: Context, until: int) -> None:
        """Write the items from `context.position` to `until`, once. No cursor is kept."""
        await self.open(context)
        await self.run(context)

    async def close(self) -> None:  # noqa: B027
        """Called however the crawl ends."""

    async def in_thread(self, step: Callable[..., T], *arguments: object) -> T:
        """Run blocking work. It is not interrupted, so give it a time limit of its own."""
        return await trio.to_thread.run_sync(step, *arguments, limiter=self.limiter)
