"""Reads the list of URLs that `--urls` names, from a file or a pipe, as the crawl needs it."""

import codecs
import hashlib
import io
import os
import stat
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing

import trio
from structlog.typing import FilteringBoundLogger
from w3lib.encoding import read_bom

from crawlkit.launch.seed_formats import SAMPLE_LINES, SeedLine, SeedParser, is_clean_url
from crawlkit.model.errors import StorageError, UsageError
from crawlkit.model.request import RequestSpec
from crawlkit.model.results import CandidateRequest, DropReason
from crawlkit.rules.fetching.scope import UNFETCHABLE
from crawlkit.spider.request import Request, key_of
from crawlkit.supervision.piped_input import STDIN, PipedInput, is_stream
from crawlkit.supervision.supervisor import current_supervision
from crawlkit.web.urls import Url, parse_url

_CHUNK_BYTES = 65_536
# The rest of a longer line is ignored. `csv` refuses cells that are much longer.
_MAX_LINE_LENGTH = 120_000
_SHOWN_LENGTH = 100
# How gzip files, zip files (.xlsx and .ods) and old Excel workbooks begin.
_BINARY_SIGNATURES = (b"\x1f\x8b", b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


class SeedList:
    """A list of URLs that replaces a spider's start requests.

    `must_have_urls` makes an empty list an error, for a run that has not read all of its list.
    """

    def __init__(
        self, path: str, log: FilteringBoundLogger, *, must_have_urls: bool = False
    ) -> None:
        self.path = path
        self._log = log
        self._name = "standard input" if path == STDIN else path
        self._must_have_urls = must_have_urls
        supervision = current_supervision()
        # The supervisor's copy of a pipe outlives this process, so a restart loses none of it.
        self._supervised_pipe = supervision.piped_urls if supervision else None
        self._own_pipe: PipedInput | None = None

    def content_hash(self) -> str:
        """Hash the file, to notice if it changes. A pipe has no hash, so it gives ""."""
        try:
            if self._is_pipe():
                return ""
            with open(self.path, "rb") as file:
                if file.peek(4).startswith(_BINARY_SIGNATURES):
                    raise UsageError(
                        f"{self.path} is compressed, or a workbook. Give --urls plain text or CSV."
                    )
                return hashlib.file_digest(file, "sha256").hexdigest()[:16]
        except OSError as error:
            raise UsageError(self._unreadable(error)) from None

    async def sole_origin(self) -> Url | None:
        """Return the first URL if all the URLs have one host. It may read the whole list."""
        first = None
        async with aclosing(self._seed_lines()) as lines:
            async for line in lines:
                url = parse_url(line.text) if is_clean_url(line.text) else None
                first = first or url
                if first and url and url.host != first.host:
                    return None
        return first

    async def requests(self) -> AsyncGenerator[Request | CandidateRequest, None]:
        """Give a request for each line that should hold a URL."""
        is_empty = True
        try:
            async with aclosing(self._seed_lines()) as lines:
                async for line in lines:
                    is_empty = False
                    yield self._request(line)
        finally:
            if self._own_pipe:
                self._own_pipe.close()
                self._own_pipe = None
        if is_empty and self._must_have_urls:
            raise StorageError(
                f"This run has not read its whole list of URLs, and {self._name} now has none."
                " Give it the list again, or abandon the run with --fresh."
            )
        if is_empty:
            self._log.warning(f"There are no URLs in {self._name}.")

    def _request(self, line: SeedLine) -> Request | CandidateRequest:
        """Make a line's request, or one that the crawl will log and count as dropped."""
        if is_clean_url(line.text):
            request = Request(line.text)
            if key_of(request):
                return request
        detail = f"line {line.number} of {self._name}"
        if "\ufffd" in line.text:
            detail += ", which is not UTF-8"
        text = line.text[:_SHOWN_LENGTH]
        key = hashlib.blake2b(f"{detail}: {text}".encode(errors="replace"), digest_size=15).digest()
        return CandidateRequest(RequestSpec(text), key, DropReason(UNFETCHABLE, detail))

    async def _seed_lines(self) -> AsyncGenerator[SeedLine, None]:
        """Decode and parse a list, whose first lines decide its format."""
        is_csv = self.path.lower().endswith((".csv", ".tsv"))
        try:
            is_pipe = self._is_pipe()
            chunks = self._pipe_chunks() if is_pipe else self._file_chunks()
            async with aclosing(chunks), aclosing(_decode_lines(chunks)) as batches:
                lines: list[str] = await anext(batches, [])
                # A pipe is crawled as it comes, so its format is chosen from what has come so far.
                if len(lines) < SAMPLE_LINES and not is_pipe:
                    lines += await anext(batches, [])
                parser = SeedParser(lines, is_csv=is_csv)
                while lines:
                    for line in lines:
                        for seed_line in parser.feed(line):
                            yield seed_line
                    lines = await anext(batches, [])
        except OSError as error:
            raise StorageError(self._unreadable(error)) from None
        for seed_line in parser.flush():
            yield seed_line

    async def _file_chunks(self) -> AsyncGenerator[bytes, None]:
        with open(self.path, "rb") as file:
            while chunk := file.read(_CHUNK_BYTES):
                yield chunk
                await trio.lowlevel.checkpoint()

    async def _pipe_chunks(self) -> AsyncGenerator[bytes, None]:
        """Read a pipe from its start. While it is silent, neither the crawl nor Ctrl-C waits."""
        pipe = self._supervised_pipe or self._own_pipe
        if pipe is None:
            pipe = self._own_pipe = PipedInput.open(self.path)
        if pipe is None:
            raise StorageError(f"Cannot open {self._name}. Give --urls a list of URLs.")
        # Standard input may be a redirected file or /dev/null, which cannot be waited for.
        mode = os.fstat(pipe.descriptor).st_mode
        can_block = stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode) or os.isatty(pipe.descriptor)
        position = 0
        while True:
            if can_block and not pipe.has_copy_of(position):
                await trio.lowlevel.wait_readable(pipe.descriptor)
            else:
                await trio.lowlevel.checkpoint()
            chunk = pipe.read(position, _CHUNK_BYTES)
            if not chunk:
                return
            position += len(chunk)
            yield chunk

    def _is_pipe(self) -> bool:
        return self.path == STDIN or is_stream(self.path)

    def _unreadable(self, error: OSError) -> str:
        return f"Cannot read {self._name}: {error.strerror}. Give --urls a list of URLs, or -."


async def _decode_lines(chunks: AsyncIterator[bytes]) -> AsyncGenerator[list[str], None]:
    """Give the lines that each chunk completes. The text is UTF-8, unless a BOM says otherwise."""
    decoder, unfinished = None, ""
    async for chunk in chunks:
        if decoder is None:
            encoding = read_bom(chunk)[0] or "utf-8"
            characters = codecs.getincrementaldecoder(encoding)("replace")
            decoder = io.IncrementalNewlineDecoder(characters, translate=True)
        *lines, unfinished = (unfinished + decoder.decode(chunk)).split("\n")
        unfinished = unfinished[:_MAX_LINE_LENGTH]
        if lines:
            yield [line[:_MAX_LINE_LENGTH] for line in lines]
    if decoder:
        yield (unfinished + decoder.decode(b"", final=True)).split("\n")


async def lost_list() -> AsyncIterator[Request]:
    """Replace a piped list that a resumed run was not given again.

    It raises only when it is read, since another worker may still be reading the real list.
    """
    raise StorageError(
        "This run has not read its whole list of URLs, which came through a pipe."
        " Give it the list again with --urls, or abandon the run with --fresh."
    )
    yield  # This makes it a generator.
