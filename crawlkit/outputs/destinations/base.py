"""The interface of a destination, and the bridge from the log to a format's thread."""

import tempfile
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from typing import BinaryIO

import trio

from crawlkit.outputs.formats.base import FileFormat, Layout
from crawlkit.outputs.values import Item
from crawlkit.outputs.waiting import cannot_write
from crawlkit.spider.context import Context

# Each call reads a file's rows from their beginning, in batches.
ItemReader = Callable[[], AsyncIterator[list[Item]]]


class Destination(ABC):
    """A place for the files of any format.

    `template` is the target with its placeholders, and `overwrite` says that it was given to `-O`.
    """

    def __init__(self, target: str, *, template: str, overwrite: bool) -> None:
        self.target = target
        self.template = template
        self.overwrite = overwrite

    @property
    @abstractmethod
    def name(self) -> str:
        """The name of its cursor, which is the same for every spelling of one target."""

    @abstractmethod
    async def check(self, context: Context, file_format: FileFormat) -> None:
        """Raise CrawlkitError if the target cannot be written. A new run has not begun yet."""

    @abstractmethod
    async def follow(self, context: Context, file_format: FileFormat) -> None:
        """Deliver the run's items exactly once, until the run finishes or pauses."""

    @abstractmethod
    async def replace(self, context: Context, file_format: FileFormat, rows: ItemReader) -> None:
        """Replace the target with a file of these rows, in one step. No cursor is kept."""


def write_file(file: BinaryIO, file_format: FileFormat, rows: ItemReader) -> tuple[Layout, int]:
    """Write a whole file, and return its layout and the number of rows.

    Call it in a thread that trio started: it goes back to the event loop for each batch.
    """
    count = 0

    def source() -> Iterator[list[Item]]:
        nonlocal count
        count = 0
        batches = rows()

        async def next_batch() -> list[Item]:
            return await anext(batches, [])

        while batch := trio.from_thread.run(next_batch):
            count += len(batch)
            yield batch

    layout = file_format.write(file, source)
    return layout, count


@contextmanager
def temporary_file() -> Iterator[BinaryIO]:
    """Open a file in TMPDIR, and turn the system's errors into one that says what to do."""
    try:
        with tempfile.TemporaryFile(prefix="crawlkit-") as file:
            yield file
    except OSError as error:
        cause, step = error.strerror or str(error), "Free some space there or set TMPDIR"
        raise cannot_write("in the temporary folder", cause, step) from error


def add_notes(context: Context, target: str, file_format: FileFormat, layout: Layout) -> None:
    """Add the format's notes on a file to the closing summary."""
    for note in file_format.summary_notes(layout):
        context.note(f"{target}: {note}")
