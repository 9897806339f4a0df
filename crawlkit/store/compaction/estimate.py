"""Estimates the size of a compacted job without writing it."""

import math
from collections.abc import Sequence

from crawlkit.model.events import Event
from crawlkit.model.schema import Pair
from crawlkit.store.codec import Codec
from crawlkit.store.interfaces import JobReader, StagedJob

# LMDB's overheads, in bytes.
_PAGE = 4096
_PAGE_HEADER = 16
_ROW_HEADER = 12
_EMPTY_JOB = 48 * 1024


class SizeEstimate(StagedJob):
    """A staged job that only adds up what it is given."""

    def __init__(self, store: JobReader) -> None:
        self.size = _EMPTY_JOB
        self._store = store
        self._codec = Codec()

    async def add_events(self, events: Sequence[Event]) -> None:
        for _, record in self._codec.records(events):
            self._add(len(record))

    async def keep_pages(self, keys: Sequence[bytes]) -> int:
        kept = 0
        for key in keys:
            body = await self._store.page(key)
            if body is not None:
                self._add(len(key) + len(body))
                kept += 1
        return kept

    async def add_rows(self, table: str, rows: Sequence[Pair]) -> None:
        for key, row in rows:
            self._add(len(key) + len(row))

    async def publish(self) -> None:
        """Do nothing, since nothing was written."""

    def _add(self, size: int) -> None:
        if size > _PAGE // 2:
            # A large value gets whole pages of its own.
            self.size += math.ceil((size + _PAGE_HEADER) / _PAGE) * _PAGE
        else:
            # Small ones share pages, which are not quite full.
            self.size += (size + _ROW_HEADER) * 9 // 8
