"""What every output is: a follower of the log that writes items somewhere."""

from abc import ABC, abstractmethod

from crawlkit.spider.context import Context


class Output(ABC):
    """`target` is what the user gave to `-o`; `overwrite` says that it was `-O`."""

    # Whether all the workers of a cluster write to the same place, and so take turns.
    shared = False

    def __init__(self, target: str, *, overwrite: bool = False) -> None:
        self.target = target
        self.overwrite = overwrite

    @property
    def name(self) -> str:
        """The same for every spelling of one target. Its cursor is kept under this name."""
        return self.target

    async def open(self, context: Context) -> None:  # noqa: B027
        """Claim the target before anything is fetched, or raise CrawlkitError."""

    @abstractmethod
    async def run(self, context: Context) -> None:
        """Write the items. The loop over `context` ends when the run finishes or pauses."""

    async def close(self) -> None:  # noqa: B027
        """Called however the crawl ends."""
