"""The two kinds of format: those that are written whole, and those that can be appended to."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any, BinaryIO, Self

from crawlkit.model.events import ItemEmitted
from crawlkit.model.settings import Settings
from crawlkit.outputs.values import Item
from crawlkit.spider.context import Context

# Whatever a format must remember about its file, such as a CSV's columns. It is stored in the job.
Layout = dict[str, Any]
# Each call reads all the file's items again, in batches, so a format can first learn its columns.
ItemBatches = Callable[[], Iterator[list[Item]]]


class FileFormat(ABC):
    """A format whose files are written whole. It defines `write`."""

    # The bytes that close the file, and that an append overwrites.
    ending = b""
    # False for a format of something else, which defines `read_log`.
    holds_items = True

    @abstractmethod
    def write(self, file: BinaryIO, source: ItemBatches) -> Layout:
        """Write a whole file, and return what to remember of it. This runs in a thread."""

    def with_settings(self, settings: Settings) -> Self:
        """Return the format as the spider's settings shape it."""
        return self

    @property
    def style(self) -> str:
        """A label for the settings that shape the file. When it changes, the file is rewritten."""
        return ""

    def summary_notes(self, layout: Layout) -> list[str]:
        """Return what the closing summary should say about the file."""
        return []

    async def read_log(self, context: Context, after: int, until: int) -> AsyncIterator[list[Item]]:
        """Yield what a file holds of the events in `after < seq <= until`, in batches."""
        async for batch in context.history(after, until, ItemEmitted):
            yield [event.item for event in batch]


class AppendableFormat(FileFormat):
    """A format whose files can grow. It defines `encode`, and may have an opening and an ending."""

    opening = b""

    @abstractmethod
    def encode(self, items: list[Item], layout: Layout, *, first: bool) -> bytes:
        """Return the bytes for more items. It may set keys of `layout`, and runs in a thread."""

    def write(self, file: BinaryIO, source: ItemBatches) -> Layout:
        layout = self.write_body(file, source)
        file.write(self.ending)
        return layout

    def write_body(self, file: BinaryIO, source: ItemBatches) -> Layout:
        """Write all of a file but its ending."""
        layout: Layout = {}
        file.write(self.opening)
        for number, items in enumerate(source()):
            file.write(self.encode(items, layout, first=number == 0))
        return layout

    def needs_new_header(self, layout: Layout) -> bool:
        """Return whether the appended items have outgrown the file's header."""
        return False

    def copy_with_new_header(self, old: BinaryIO, new: BinaryIO, layout: Layout) -> Layout:
        """Copy a file that `needs_new_header`, and return the copy's layout."""
        raise NotImplementedError
