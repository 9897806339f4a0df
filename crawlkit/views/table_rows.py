"""Streams a table of any size, without holding up a crawl that is writing it."""

from collections.abc import AsyncGenerator, Callable
from functools import partial
from typing import TypeVar

from crawlkit.model.schema import Table
from crawlkit.rules.tables import Tables
from crawlkit.store.interfaces import JobReader

T = TypeVar("T")


async def rows_of(
    store: JobReader, table: Table[T], wanted: Callable[[Tables, T], bool]
) -> AsyncGenerator[T]:
    """Give the wanted rows of a table, which is read a batch at a time."""

    def read_batch(start: bytes, tables: Tables) -> tuple[list[T], bytes]:
        rows, next_start = tables.batch(table, start)
        return [row for _, row in rows if wanted(tables, row)], next_start

    start = b""
    while True:
        batch, start = await store.read(partial(read_batch, start))
        for row in batch:
            yield row
        if not start:
            return
