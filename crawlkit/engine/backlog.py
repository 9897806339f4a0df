"""Bounds the memory that is held by bodies and results which are not yet committed.

Leases bound the number of pages in flight, but one page can be large, or give thousands of results.
Each limit stops new work while it is exceeded, so the work at hand can always go on.
"""

from crawlkit.concurrency import Signal
from crawlkit.model.results import CallbackResult, Outcome

MAX_RESULTS = 10_000
MAX_RESULT_BYTES = 32 * 2**20  # Items and compressed bodies, on their way to the log.
MAX_WAITING_BYTES = 64 * 2**20  # Bodies that wait for a parser, or are in one.


class Backlog:
    def __init__(self) -> None:
        self._results = 0
        self._result_bytes = 0
        self._waiting_bytes = 0
        self._shrank = Signal()

    @property
    def has_room_for_pages(self) -> bool:
        return self._waiting_bytes <= MAX_WAITING_BYTES

    def add_body(self, size: int) -> None:
        self._waiting_bytes += size

    def remove_body(self, size: int) -> None:
        self._waiting_bytes -= size
        self._shrank.fire()

    async def wait_for_room_for_pages(self) -> None:
        while not self.has_room_for_pages:
            await self._shrank.wait()

    async def wait_for_room_for_results(self) -> None:
        while self._results > MAX_RESULTS or self._result_bytes > MAX_RESULT_BYTES:
            await self._shrank.wait()

    def add_results(self, outcome: Outcome) -> None:
        count, size = _measure(outcome)
        self._results += count
        self._result_bytes += size

    def remove_links(self, count: int) -> None:
        """Note that dedup has discarded some of a page's links."""
        self._results -= count

    def remove_results(self, outcome: Outcome) -> None:
        count, size = _measure(outcome)
        self._results -= count
        self._result_bytes -= size
        self._shrank.fire()


def _measure(outcome: Outcome) -> tuple[int, int]:
    """Return the number of a page's requests and items, and the bytes of its items and bodies."""
    result = outcome.result
    if not isinstance(result, CallbackResult):
        return 0, 0
    size = sum(len(item.data) for item in result.items)
    size += sum(len(stored) for _, stored in outcome.bodies)
    return len(result.links) + len(result.items), size
