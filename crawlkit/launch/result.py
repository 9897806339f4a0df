"""What `Spider.start()` returns."""

import os
from bisect import bisect_right
from collections.abc import Awaitable, Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing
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

T = TypeVar("T")
Item = dict[str, Any]
Path = str | os.PathLike[str]

_CHUNK_BYTES = 4 * 2**20


class Items(Sequence[Item]):
    """All of a run's items, read from its job a chunk at a time."""

    def __init__(self, address: JobLocation, after: int, until: int, count: int) -> None:
        self._address = absolute(address)
        self._until = until
        self._count = count
        # Where the chunks that have been met begin: at which index, and after which event.
        self._starts = [(0, after)]
        self._chunk: tuple[int, list[bytes]] = (0, [])

    def __len__(self) -> int:
        return self._count

    @overload
    def __getitem__(self, index: int) -> Item: ...
    @overload
    def __getitem__(self, index: slice) -> list[Item]: ...
    def __getitem__(self, index: int | slice) -> Item | list[Item]:
        if isinstance(index, slice):
            return [self[n] for n in range(self._count)[index]]
        index = range(self._count)[index]
        while not 0 <= index - self._chunk[0] < len(self._chunk[1]):
            self._load(bisect_right(self._starts, index, key=lambda start: start[0]) - 1)
        item: Item = unpack(self._chunk[1][index - self._chunk[0]])
        return item

    def __iter__(self) -> Iterator[Item]:
        return (self[index] for index in range(self._count))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Sequence):
            return NotImplemented
        return len(self) == len(other) and all(a == b for a, b in zip(self, other, strict=True))

    def __repr__(self) -> str:
        return f"<{self._count:,} items>"

    def to_json(self, path: Path, indent: bool = False) -> None:
        from crawlkit.outputs.formats.json import JsonFormat

        self._write(path, JsonFormat(indent=indent))

    def to_jsonl(self, path: Path) -> None:
        from crawlkit.outputs.formats.jsonl import JsonLinesFormat

        self._write(path, JsonLinesFormat())

    def to_csv(self, path: Path) -> None:
        from crawlkit.outputs.formats.csv import CsvFormat

        self._write(path, CsvFormat())

    def _write(self, path: Path, file_format: FileFormat) -> None:
        output = FormattedOutput(os.fspath(path), file_format, overwrite=True)
        address, after, until = self._address, self._starts[0][1], self._until
        self._with_store(
            lambda store: export(
                store, output, address.settings, address.name, after=after, until=until
            )
        )

    def _load(self, number: int) -> None:
        first, after = self._starts[number]

        async def read(store: JobReader) -> tuple[list[bytes], int]:
            chunk: list[bytes] = []
            size, last = 0, after
            async with aclosing(read_batches(store, after, self._until, [ItemEmitted])) as batches:
                async for batch in batches:
                    data = [event.data for event in batch if isinstance(event, ItemEmitted)]
                    chunk += data
                    size, last = size + sum(map(len, data)), batch[-1].seq
                    if size >= _CHUNK_BYTES:
                        break
            return chunk, last

        chunk, last = self._with_store(read)
        if not chunk:
            raise CrawlkitError(f"The job {self._address.location} no longer holds these items.")
        self._chunk = (first, chunk)
        if number == len(self._starts) - 1:
            self._starts.append((first + len(chunk), last))

    def _with_store(self, use: Callable[[JobReader], Awaitable[T]]) -> T:
        async def main() -> T:
            async with open_reader(self._address) as store:
                return await use(store)

        # On a thread of its own, this works inside trio as well as outside it.
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(trio.run, main).result()


@attrs.frozen
class CrawlResult:
    items: Items
    stats: Stats
    completed: bool

    @property
    def paused(self) -> bool:
        return not self.completed


def result_of(report: RunSummary) -> CrawlResult:
    state, stats = report.state, report.stats
    items = Items(report.address, state.first_seq, state.seq, stats.items_scraped)
    return CrawlResult(items, stats, report.completed)
