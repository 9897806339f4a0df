"""A session whose bodies go to files, piece by piece."""

import math
import mimetypes
import re
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TypeVar

import attrs
import trio

from crawlkit import FetchError
from crawlkit.extend import Call, HttpSession, Reply, Session, Settings, StorageError, header
from crawlkit_files.draft import Draft, sweep
from crawlkit_files.names import path_for

T = TypeVar("T")

# The key in a request's meta for the URL that the item gave, which outlasts redirects.
SOURCE = "file_url"

_WRITE_BYTES = 2**20
# A download that gains less than this within `timeout` has stalled.
_PROGRESS_BYTES = 1024
_CLAIM_SECONDS = 0.2
_WEB_PAGE = re.compile(rb"(\xef\xbb\xbf)?\s*<(!doctype html|html)", re.IGNORECASE)
# These would have the job ask whether its own copy, which is empty, is still good.
_VALIDATORS = (b"etag", b"last-modified")


class _Answered(Exception):
    """A probe needs only the first bytes."""


class FileSession(Session):
    timeout = math.inf
    fetches_robots = False

    def __init__(self, folder: Path, max_size: int, cookies_of: str) -> None:
        self.shares_cookies_with = cookies_of
        self._folder = folder
        self._max_size = max_size
        self._http = HttpSession()

    async def open(self, settings: Settings) -> None:
        self._stall_seconds = settings.timeout
        self._threads = trio.CapacityLimiter(8)
        await self._on_disk(sweep, self._folder)
        await self._http.open(settings)

    async def close(self) -> None:
        await self._http.close()

    async def exchange(self, call: Call) -> Reply:
        if call.probe:
            return await self._probe(call)
        target = self._folder / str(path_for(call.meta.get(SOURCE, call.spec.url)))
        draft = Draft(self._folder, target)
        try:
            while not await self._on_disk(draft.claim):
                await trio.sleep(_CLAIM_SECONDS)
            # A kill can come between the rename and the commit.
            if await self._on_disk(target.exists):
                return Reply(200, [], b"", public=True)
            return await self._download(call, draft, target.name)
        finally:
            draft.discard()

    async def _download(self, call: Call, draft: Draft, name: str) -> Reply:
        gathered, start, size = bytearray(), b"", 0

        async def write(piece: bytes) -> None:
            nonlocal start, size
            start, size = start + piece[: 256 - len(start)], size + len(piece)
            if size > self._max_size:
                limit = f"the file is larger than Files' max_size ({self._max_size:,} bytes)"
                raise FetchError(limit, retryable=False)
            gathered.extend(piece)
            if len(gathered) >= _WRITE_BYTES:
                await self._on_disk(draft.write, gathered)
                gathered.clear()

        reply = await self._stream(call, write)
        if 200 <= reply.status < 300:
            _check(reply, name, start)
            await self._on_disk(draft.write, gathered)
            await self._on_disk(draft.publish)
        return attrs.evolve(reply, headers=[h for h in reply.headers if h[0] not in _VALIDATORS])

    async def _probe(self, call: Call) -> Reply:
        async def hang_up(piece: bytes) -> None:
            raise _Answered

        try:
            return await self._stream(call, hang_up)
        except _Answered:
            return Reply(200, [], b"", public=True)

    async def _stream(self, call: Call, write: Callable[[bytes], Awaitable[None]]) -> Reply:
        gained = 0

        async def watch(piece: bytes) -> None:
            nonlocal gained
            deadline, stall.deadline = stall.deadline, math.inf  # A slow disk is no stall.
            await write(piece)
            gained += len(piece)
            if gained >= _PROGRESS_BYTES:
                gained, deadline = 0, trio.current_time() + self._stall_seconds
            stall.deadline = deadline

        if not header(call.headers, b"accept-encoding"):
            call = attrs.evolve(call, headers=[*call.headers, (b"accept-encoding", b"identity")])
        with trio.move_on_after(self._stall_seconds) as stall:
            return await self._http.stream(call, watch)
        raise FetchError(f"timeout: the download stalled for {self._stall_seconds:g} s")

    async def _on_disk(self, step: Callable[..., T], *arguments: object) -> T:
        try:
            return await trio.to_thread.run_sync(step, *arguments, limiter=self._threads)
        except OSError as error:
            raise StorageError(
                f"Files cannot write to {self._folder}: {error.strerror}."
                " Mend that, and run the command again. No file is lost."
            ) from None


def _check(reply: Reply, name: str, start: bytes) -> None:
    """A file on disk is never fetched again, so nothing else may be saved in its place."""
    if reply.status not in (200, 203):
        raise FetchError(f"HTTP {reply.status} is not a whole file", retryable=False)
    expected = mimetypes.guess_type(name)[0] or "text/"
    is_binary = not expected.startswith("text/") and not re.search("html|[/+]xml|httpd", expected)
    labelled = b"html" in (header(reply.headers, b"content-type") or b"").lower()
    if is_binary and labelled and _WEB_PAGE.match(start):
        raise FetchError(
            "a web page came in place of the file: has a login expired?", retryable=False
        )
