"""Bounds the memory that is held by pages and results which are not yet committed.

Leases bound the number of pages in flight, but one page can be large, or give thousands of results.
"""

from crawlkit.concurrency import Signal
from crawlkit.model.results import LeaseResult, Parsed

MAX_RESULTS = 10_000
MAX_ITEM_BYTES = 32 * 2**20
MAX_BODY_BYTES = 64 * 2**20


class Backlog:
    def __init__(self) -> None:
        self._results = 0
        self._item_bytes = 0
        self._body_bytes = 0
        self._shrank = Signal()

    @property
    def has_room_for_pages(self) -> bool:
        return self._body_bytes <= MAX_BODY_BYTES

    def add_body(self, size: int) -> None:
        self._body_bytes += size

    def remove_body(self, size: int) -> None:
        self._body_bytes -= size

    async def wait_for_room_for_results(self) -> None:
        while self._results > MAX_RESULTS or self._item_bytes > MAX_ITEM_BYTES:
            await self._shrank.wait()

    def add_results(self, result: LeaseResult) -> None:
        count, size = _measure(result)
        self._results += count
        self._item_bytes += size

    def remove_links(self, count: int) -> None:
        """Note that dedup has discarded some of a page's links."""
        self._results -= count

    def remove_results(self, result: LeaseResult) -> None:
        count, size = _measure(result)
        self._results -= count
        self._item_bytes -= size
        self._shrank.fire()


def _measure(result: LeaseResult) -> tuple[int, int]:
    """Return the number of a page's requests and items, and the bytes of its items."""
    if not isinstance(result, Parsed):
        return 0, 0
    return len(result.links) + len(result.items), sum(len(item.data) for item in result.items)
