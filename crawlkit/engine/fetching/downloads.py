"""Bounds the time that an exchange takes, and the memory of bodies that are still arriving."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import trio

from crawlkit.concurrency import Signal

MAX_DOWNLOADING_BYTES = 128 * 2**20
# A download never waits below this size, so that large files hold up no ordinary page.
_SMALL_DOWNLOAD = 2**20


class Deadline:
    """Cancels `scope` after some seconds, not counting the time for which it was suspended."""

    def __init__(self, seconds: float) -> None:
        self.scope = trio.CancelScope(deadline=trio.current_time() + seconds)
        self._remaining = seconds
        self._suspensions = 0  # A session may count the bytes of several streams at once.

    @contextmanager
    def suspended(self) -> Iterator[None]:
        if not self._suspensions:
            self._remaining = self.scope.deadline - trio.current_time()
            self.scope.deadline = math.inf
        self._suspensions += 1
        try:
            yield
        finally:
            self._suspensions -= 1
            if not self._suspensions:
                self.scope.deadline = trio.current_time() + self._remaining


class Downloads:
    """While they hold too much, of the large downloads only the oldest goes on."""

    def __init__(self) -> None:
        self._bytes = 0
        self._large: dict[Download, None] = {}  # In the order in which they became large.
        self._shrank = Signal()

    def grew(self, download: "Download", size: int) -> None:
        self._bytes += size
        if download.size > _SMALL_DOWNLOAD:
            self._large.setdefault(download)

    def must_wait(self, download: "Download") -> bool:
        if self._bytes <= MAX_DOWNLOADING_BYTES or download not in self._large:
            return False
        return next(iter(self._large)) is not download

    async def wait_for_room(self, download: "Download") -> None:
        while self.must_wait(download):
            await self._shrank.wait()

    def ended(self, download: "Download") -> None:
        self._bytes -= download.size
        self._large.pop(download, None)
        self._shrank.fire()


class Download:
    """Counts one body as it arrives. Its deadline is suspended while it waits for room."""

    __slots__ = ("_deadline", "_downloads", "size")

    def __init__(self, downloads: Downloads, deadline: Deadline) -> None:
        self._downloads = downloads
        self._deadline = deadline
        self.size = 0

    async def count(self, size: int) -> None:
        self.size += size
        self._downloads.grew(self, size)
        if self._downloads.must_wait(self):
            with self._deadline.suspended():
                await self._downloads.wait_for_room(self)
