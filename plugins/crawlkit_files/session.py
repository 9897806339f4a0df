"""A session that writes each body to a file as it arrives."""

import filecmp
import math
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TypeVar

import attrs
import trio

from crawlkit import FetchError
from crawlkit.extend import StorageError
from crawlkit.extend.sessions import Call, HttpSession, RawHeaders, Reply, Session, Settings
from crawlkit_files.partial_file import PartialFile
from crawlkit_files.replacements import Replacements
from crawlkit_files.saved_file import SavedFile, Validators, path_for
from crawlkit_files.web_pages import SAMPLE_SIZE, is_web_page

T = TypeVar("T")

# The key in a request's meta for the URL that the item gave, which outlasts redirects.
SOURCE_URL = "file_url"
# And for the name of the job's `Replacements`, since several jobs may share the folder.
JOB = "file_job"

_WRITE_BYTES = 2**20
# A download that gains less than this within `timeout` has stalled.
_PROGRESS_BYTES = 1024
_CLAIM_RETRY_SECONDS = 0.2
_DISK_THREADS = 8
# The job stores an empty body for a download, and with these it would revalidate that.
_VALIDATOR_HEADERS = (b"etag", b"last-modified")
_WEB_PAGE_CAUSE = (
    "a web page came in place of the file: has a login expired?"
    " (to save web pages, pass allow_html=True to Files)"
)
_NOTHING_TO_DOWNLOAD = Reply(200, [], b"", public=True)


class _BodyNotNeeded(Exception):
    """The headers said all that was wanted, so the connection is closed."""


class _WebPageCame(Exception):
    """A web page came in place of the file, so the download is abandoned."""

    def __init__(self, headers: RawHeaders, start: bytes) -> None:
        # It goes to the crawl with its body, in which `is_logged_out` may recognise a login form.
        self.reply = Reply(200, headers, start, public=True, rejection=_WEB_PAGE_CAUSE)


class FileSession(Session):
    """Saves each 2xx body in the folder, and gives the crawl an empty one."""

    timeout = math.inf  # A download may take any time, so long as it does not stall.
    fetches_robots = False

    def __init__(self, folder: Path, *, max_size: int, allow_html: bool, cookies_of: str) -> None:
        self.shares_cookies_with = cookies_of
        self._folder = folder
        self._max_size = max_size
        self._allow_html = allow_html
        self._http = HttpSession()
        self._threads = trio.CapacityLimiter(_DISK_THREADS)

    async def open(self, settings: Settings) -> None:
        self._stall_seconds = settings.timeout
        await self._http.open(settings)

    async def close(self) -> None:
        await self._http.close()

    async def exchange(self, call: Call) -> Reply:
        try:
            return await (self._probe(call) if call.probe else self._update_file(call))
        except _BodyNotNeeded:
            return _NOTHING_TO_DOWNLOAD
        except _WebPageCame as error:
            return error.reply

    async def _update_file(self, call: Call) -> Reply:
        """Downloads the file, unless the one in the folder is still good."""
        path = str(path_for(call.meta.get(SOURCE_URL, call.spec.url)))
        partial, saved = PartialFile(self._folder, path), SavedFile(self._folder, path)
        # Nothing would publish the waiting file of a request that names no job.
        job = call.meta.get(JOB)
        waiting = Replacements(self._folder, job).file(path) if job else None
        try:
            while not await self.on_disk(partial.claim):
                await trio.sleep(_CLAIM_RETRY_SECONDS)
            # A kill can come between the rename and the commit. But a doubtful download is asked
            # for again so that the real file can replace a placeholder.
            is_settled = await self.on_disk(saved.is_download_settled)
            if is_settled and not await self.on_disk(saved.may_be_placeholder):
                return _NOTHING_TO_DOWNLOAD
            if waiting:
                await self.on_disk(waiting.delete)  # A second try takes the place of the first.
            reply = await self._download(call, partial, await self.on_disk(saved.validators))
            if 200 <= reply.status < 300:
                validators = Validators.of(call.url, reply.headers)
                redirected = path_for(call.spec.url) != path
                await self.on_disk(_save, partial, saved, waiting, validators, redirected)
        finally:
            partial.discard()
        headers = [field for field in reply.headers if field[0] not in _VALIDATOR_HEADERS]
        return attrs.evolve(reply, headers=headers)

    async def _download(self, call: Call, partial: PartialFile, known: Validators) -> Reply:
        """Writes a 2xx body to `partial`. Raises _BodyNotNeeded if it is the `known` version."""
        conditions = known.conditions(call.url)
        response_headers: RawHeaders = []
        unwritten = bytearray()
        size = 0

        def check_headers(status: int, headers: RawHeaders) -> None:
            # Some servers ignore the conditions, and send the same version again.
            same_again = (
                status == 200 and known.source and Validators.of(call.url, headers) == known
            )
            if same_again or (conditions and status == 304):
                raise _BodyNotNeeded
            if 200 <= status < 300 and status not in (200, 203):
                raise FetchError(f"HTTP {status} is not a whole file", retryable=False)
            response_headers.extend(headers)

        async def flush() -> None:
            is_first_write = size == len(unwritten)
            if is_first_write and not self._allow_html:
                sample = bytes(unwritten[:SAMPLE_SIZE])
                if is_web_page(response_headers, sample):
                    raise _WebPageCame(response_headers, bytes(unwritten))
            await self.on_disk(partial.write, unwritten)
            unwritten.clear()

        async def write(piece: bytes) -> None:
            nonlocal size
            size += len(piece)
            if size > self._max_size:
                cause = f"the file is larger than Files' max_size ({self._max_size:,} bytes)"
                raise FetchError(cause, retryable=False)
            unwritten.extend(piece)
            if len(unwritten) >= _WRITE_BYTES:
                await flush()

        call = attrs.evolve(call, headers=call.headers + conditions, check_headers=check_headers)
        reply = await self._stream(call, write)
        if 200 <= reply.status < 300:
            await flush()
        return reply

    async def _probe(self, call: Call) -> Reply:
        """Asks whether the host is up, without downloading the file again."""

        def check_headers(status: int, headers: RawHeaders) -> None:
            if 200 <= status < 300:
                raise _BodyNotNeeded

        async def ignore(piece: bytes) -> None:
            pass

        return await self._stream(attrs.evolve(call, check_headers=check_headers), ignore)

    async def _stream(self, call: Call, write: Callable[[bytes], Awaitable[None]]) -> Reply:
        """Streams a body to `write`, under a deadline that moves on whenever it makes progress."""
        gained = 0

        async def write_and_note_progress(piece: bytes) -> None:
            nonlocal gained
            deadline = stall.deadline
            stall.deadline = math.inf  # A slow disk is not the server's stall.
            await write(piece)
            gained += len(piece)
            if gained >= _PROGRESS_BYTES:
                gained = 0
                deadline = trio.current_time() + self._stall_seconds
            stall.deadline = deadline

        # Most files are compressed already, and a server may mislabel a .gz as gzip-encoded.
        if not call.header(b"accept-encoding"):
            call = attrs.evolve(call, headers=[*call.headers, (b"Accept-Encoding", b"identity")])
        with trio.move_on_after(self._stall_seconds) as stall:
            return await self._http.stream(call, write_and_note_progress)
        raise FetchError(f"timeout: the download stalled for {self._stall_seconds:g} s")

    async def on_disk(self, step: Callable[..., T], *arguments: object) -> T:
        """Runs a blocking step in a thread. A failure stops the crawl: every file would fail."""
        try:
            return await trio.to_thread.run_sync(step, *arguments, limiter=self._threads)
        except OSError as error:
            raise StorageError(
                f"Files cannot write to {self._folder}: {error.strerror}."
                " Fix that, and run the command again. No file is lost."
            ) from None


def _save(
    partial: PartialFile,
    saved: SavedFile,
    waiting: SavedFile | None,
    validators: Validators,
    redirected: bool,
) -> None:
    """Puts a whole download in place, or among the waiting files if it would replace another."""
    partial.sync()
    differs = saved.path.exists() and not filecmp.cmp(saved.path, partial.path, shallow=False)
    place = waiting if waiting and differs else saved
    place.replace_with(partial.path, validators, redirected=redirected)
    partial.release()
