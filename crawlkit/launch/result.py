"""What `Spider.start()` returns."""

import os
import pathlib
import tempfile
import threading
import weakref
from array import array
from collections.abc import Awaitable, Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing
from functools import partial
from typing import Any, TypeVar, overload

import attrs
import trio

from crawlkit.launch.summary import RunSummary
from crawlkit.model.errors import CrawlkitError
from crawlkit.model.events import ItemEmitted
from crawlkit.model.values import unpack
from crawlkit.outputs.export import export
from crawlkit.outputs.file import FormattedOutput
from crawlkit.outputs.formats.base import FileFormat
from crawlkit.spider.stats import Stats
from crawlkit.store.interfaces import JobReader
from crawlkit.store.opening import JobLocation, absolute, open_reader
from crawlkit.store.reading import read_batches
from crawlkit.store.scratch import writable_folder

T = TypeVar("T")
Item = dict[str, Any]
PathName = str | os.PathLike[str]

_CHUNK_BYTES = 4 * 2**20


class _ItemFile:
    """Packed items in a file with no name, each of which can be read with one system call."""

    def __init__(self, folder: pathlib.Path | None) -> None:
        self._file = tempfile.TemporaryFile(dir=writable_folder(folder))  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._offsets = array("Q", [0])  # Where each item begins, and where the last one ends.

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def __getitem__(self, index: int) -> bytes:
        start, end = self._offsets[index], self._offsets[index + 1]
        return os.pread(self._file.fileno(), end - start, start)

    def extend(self, items: Sequence[bytes]) -> None:
        self._file.seek(self._offsets[-1])
        self._file.writelines(items)
        self._file.flush()
        for item in items:
            self._offsets.append(self._offsets[-1] + len(item))


class Items(Sequence[Item]):
    """All of a run's items, read from its job, so that they need not fit in memory.

    Iteration reads a chunk at a time. Indexing copies the items up to that index to a temporary
    file, once, and then costs one read.
    """

    def __init__(self, address: JobLocation, after: int, until: int, count: int) -> None:
        """The items are those of the events in `after < seq <= until`."""
        self._address = absolute(address)
        self._after = after
        self._until = until
        self._count = count
        self._copies: _ItemFile | None = None
        self._copied_until = after
        self._copying = threading.Lock()

    def __reduce__(self) -> tuple[type["Items"], tuple[JobLocation, int, int, int]]:
        # A result may be returned from another process, and the file and lock cannot go with it.
        return Items, (self._address, self._after, self._until, self._count)

    def __len__(self) -> int:
        return self._count

    @overload
    def __getitem__(self, index: int) -> Item: ...
    @overload
    def __getitem__(self, index: slice) -> list[Item]: ...
    def __getitem__(self, index: int | slice) -> Item | list[Item]:
        # A range resolves negative indexes and slices, and raises IndexError.
        if isinstance(index, slice):
            return [self[position] for position in range(self._count)[index]]
        position = range(self._count)[index]
        with self._copying:
            if self._copies is None or position >= len(self._copies):
                self._copies = self._with_store(partial(self._copy_through, position))
            item: Item = unpack(self._copies[position])
        return item

    def __iter__(self) -> Iterator[Item]:
        after, remaining = self._after, self._count
        while remaining > 0:
            chunk, after = self._with_store(partial(self._read_chunk, after))
            yield from map(unpack, chunk[:remaining])
            remaining -= len(chunk)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Sequence):
            return NotImplemented
        return len(self) == len(other) and all(a == b for a, b in zip(self, other, strict=True))

    def __repr__(self) -> str:
        return f"<{self._count:,} items>"

    def to_json(self, path: PathName, indent: bool = False) -> None:
        from crawlkit.outputs.formats.json import JsonFormat

        self._write(path, JsonFormat(indent=indent))

    def to_jsonl(self, path: PathName) -> None:
        from crawlkit.outputs.formats.json import JsonLinesFormat

        self._write(path, JsonLinesFormat())

    def to_csv(self, path: PathName) -> None:
        from crawlkit.outputs.formats.csv import CsvFormat

        self._write(path, CsvFormat())

    def _write(self, path: PathName, file_format: FileFormat) -> None:
        output = FormattedOutput(os.fspath(path), file_format, overwrite=True)
        address, after, until = self._address, self._after, self._until
        self._with_store(
            lambda store: export(
                store, output, address.settings, address.name, after=after, until=until
            )
        )

    async def _copy_through(self, position: int, store: JobReader) -> _ItemFile:
        """Copy items to the temporary file until it holds that position."""
        if self._copies is None:
            self._copies = _ItemFile(store.local_folder)
        while position >= len(self._copies):
            chunk, last = await self._read_chunk(self._copied_until, store)
            self._copies.extend(chunk)
            self._copied_until = last
        return self._copies

    async def _read_chunk(self, after: int, store: JobReader) -> tuple[list[bytes], int]:
        """Return the next packed items after an event, and the last event that gave one."""
        chunk: list[bytes] = []
        size, last = 0, after
        async with aclosing(read_batches(store, after, self._until, [ItemEmitted])) as batches:
            async for batch in batches:
                items = [event.data for event in batch if isinstance(event, ItemEmitted)]
                chunk += items
                size += sum(map(len, items))
                last = batch[-1].seq
                if size >= _CHUNK_BYTES:
                    break
        if not chunk:
            raise CrawlkitError(f"The job {self._address.location} no longer holds these items.")
        return chunk, last

    def _with_store(self, use: Callable[[JobReader], Awaitable[T]]) -> T:
        """Open the job for one piece of work, since a result has no moment to close it at."""

        async def main() -> T:
            async with open_reader(self._address) as store:
                return await use(store)

        # On a thread of its own, this works inside trio as well as outside it.
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(trio.run, main).result()


@attrs.frozen
class CrawlResult:
    """How a crawl ended, with the items of its run."""

    items: Items
    stats: Stats
    completed: bool
    accepted: bool = False  # False for a run that is held or paused.
    problems: list[str] = attrs.Factory(list)  # Why it is held, a sentence each.

    @property
    def paused(self) -> bool:
        return not self.completed


def result_of(summary: RunSummary) -> CrawlResult:
    state, stats = summary.state, summary.stats
    return CrawlResult(
        items=Items(summary.address, state.first_seq, state.seq, stats.items_scraped),
        stats=stats,
        completed=summary.completed,
        accepted=state.is_accepted,
        problems=state.reasons_held,
    )
