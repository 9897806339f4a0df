"""Bounds the memory that is held by bodies which are still arriving."""

from crawlkit.concurrency import Signal
from crawlkit.engine.deadline import Deadline

MAX_DOWNLOADING_BYTES = 128 * 2**20
# A download never waits below this size, so that large files hold up no ordinary page.
_SMALL_DOWNLOAD = 2**20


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
