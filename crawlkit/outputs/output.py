"""The base class of every output."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Self, TypeVar

import trio

from crawlkit.spider.context import Context
from crawlkit.spider.log_source import LogSource
from crawlkit.store.interfaces import output_cursor

T = TypeVar("T")


class Output(ABC):
    """A log consumer that writes items somewhere.

    `target` is what the user gave to `-o`, and `overwrite` says that it was `-O`.
    """

    # Whether all the workers of a cluster write to the same place, and so take turns.
    shared = False
    # False for an output of something else, such as the pages in a WARC file.
    holds_items = True

    def __init__(self, target: str, *, overwrite: bool = False) -> None:
        self.target = target
        # The target as the user wrote it, with any placeholders such as {date}.
        self.target_template = target
        self.overwrite = overwrite
        # Not trio's default limiter, which slow DNS look-ups can use up.
        self.limiter = trio.CapacityLimiter(1)

    @property
    def name(self) -> str:
        """The name of its cursor, which is the same for every spelling of one target."""
        return self.target

    def with_target(self, target: str) -> Self:
        """Return a shallow copy that writes to `target`. It is made before `open`."""
        other = copy.copy(self)
        other.target = target
        return other

    async def open(self, context: Context) -> None:  # noqa: B027
        """Raise CrawlkitError if the target cannot be written. A new run has not begun yet."""

    @abstractmethod
    async def run(self, context: Context) -> None:
        """Write the items. The loop over `context` ends when the run finishes or pauses."""

    async def export(self, context: Context, until: int) -> None:
        """Write the items from `context.position` to `until`, once. No cursor is kept."""
        await self.open(context)
        await self.run(context)

    async def close(self) -> None:  # noqa: B027
        """Release what it holds. It is called however the crawl ends, short of a kill."""

    async def in_thread(self, step: Callable[..., T], *arguments: object) -> T:
        """Run blocking work. It is not interrupted, so give it a time limit of its own."""
        return await trio.to_thread.run_sync(step, *arguments, limiter=self.limiter)


def output_context(source: LogSource, output: Output) -> Context:
    """Make the context through which an output reads the log."""
    return Context(source, output_cursor(output.name), ends_on_pause=True)
