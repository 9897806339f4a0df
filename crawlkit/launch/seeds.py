"""`--urls`: a list of URLs, one a line, that stands in for a spider's start requests."""

import codecs
import hashlib
import io
import os
import re
import stat
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing

import trio
from structlog.typing import FilteringBoundLogger
from w3lib.encoding import read_bom

from crawlkit.model.errors import StorageError, UsageError
from crawlkit.spider.request import Request
from crawlkit.web.urls import MAX_URL_LENGTH

STDIN = "-"

_CHUNK = 65_536
_LONGEST_LINE = 2 * MAX_URL_LENGTH
_SHOWN_LENGTH = 100
_PADDING = " \t\0\x1a\xa0\u3000\u200b\u200e\u200f\u2060\ufeff"
_QUOTES = ('""', "''", "<>", "“”", "‘’")
_COMMENT = re.compile(r"(?:^|\s)#")
_URL = re.compile(r"https?://", re.IGNORECASE)
# Text that cannot be decoded, or a second URL. One in a query does not follow a separator.
_GARBLED = re.compile(r"\ufffd|[\s,;|]https?://", re.IGNORECASE)
_CSV_CELL = re.compile(r'"(?:[^"]|"")*"|(?:[^,;\t]|;(?=\w+=))+')


class SeedList:
    def __init__(
        self, path: str, log: FilteringBoundLogger, *, must_have_urls: bool = False
    ) -> None:
        self.path = path
        self._log = log
        self._name = "standard input" if path == STDIN else path
        self._must_have_urls = must_have_urls

    def content_hash(self) -> str:
        """Empty for a pipe, which can be read only once."""
        try:
            if self.path == STDIN or _is_stream(self.path):
                return ""
            with open(self.path, "rb") as file:
                if b"\x03\x04" in file.peek(4)[:4] or file.peek(2).startswith(b"\x1f\x8b"):
                    raise UsageError(
                        f"{self.path} is compressed, or a workbook. Give --urls plain text."
                    )
                return hashlib.file_digest(file, "sha256").hexdigest()[:16]
        except OSError as error:
            raise UsageError(self._unreadable(error)) from None

    async def requests(self) -> AsyncGenerator[Request, None]:
        number, found, is_csv = 0, False, self.path.lower().endswith(".csv")
        try:
            async with aclosing(self._lines()) as lines:
                async for line in lines:
                    number += 1
                    if text := url_in(line, is_csv=is_csv):
                        found = True
                        yield self._request(text, number)
        except OSError as error:
            raise StorageError(self._unreadable(error)) from None
        if self._must_have_urls and not found:
            raise StorageError(
                f"This run has not read its whole list of URLs, and {self._name} now has none."
                " Give it the list again, or abandon the run with --fresh."
            )
        if not found:
            self._log.warning(f"There are no URLs in {self._name}.")

    def _request(self, text: str, number: int) -> Request:
        sound = _URL.match(text) and len(text) <= MAX_URL_LENGTH and not _GARBLED.search(text)
        if sound and (request := Request(text))._fingerprint:
            return request
        fault = ", which is not UTF-8" if "\ufffd" in text else ""
        # This is no URL either, so the crawl reports, logs and counts it as a dropped request.
        return Request(f"line {number} of {self._name}{fault}: {text[:_SHOWN_LENGTH]}")

    async def _lines(self) -> AsyncGenerator[str, None]:
        decoder, unfinished = None, ""
        async with aclosing(self._chunks()) as chunks:
            async for chunk in chunks:
                if decoder is None:
                    decode = codecs.getincrementaldecoder(read_bom(chunk)[0] or "utf-8")
                    decoder = io.IncrementalNewlineDecoder(decode("replace"), translate=True)
                *lines, unfinished = (unfinished + decoder.decode(chunk, not chunk)).split("\n")
                unfinished = unfinished[:_LONGEST_LINE]
                for line in lines:
                    yield line
        yield unfinished

    async def _chunks(self) -> AsyncGenerator[bytes, None]:
        """The last is empty. A pipe that stays silent holds up neither the crawl nor Ctrl-C."""
        flags = os.O_RDONLY | os.O_NONBLOCK
        descriptor = os.dup(0) if self.path == STDIN else os.open(self.path, flags)
        try:
            mode = os.fstat(descriptor).st_mode
            can_wait = stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode) or os.isatty(descriptor)
            chunk = b"?"
            while chunk:
                await (trio.lowlevel.wait_readable(descriptor) if can_wait else trio.sleep(0))
                yield (chunk := os.read(descriptor, _CHUNK))
        finally:
            os.close(descriptor)

    def _unreadable(self, error: OSError) -> str:
        return f"Cannot read {self._name}: {error.strerror}. Give --urls a list of URLs, or -."


async def lost_list() -> AsyncIterator[Request]:
    """Raises only if it is read, since another worker may still be reading the real one."""
    raise StorageError(
        "This run has not read its whole list of URLs, which came through a pipe."
        " Give it the list again with --urls, or abandon the run with --fresh."
    )
    yield


def _is_stream(path: str) -> bool:
    mode = os.stat(path).st_mode
    return not (stat.S_ISREG(mode) or stat.S_ISDIR(mode)) or path.startswith("/dev/fd/")


def url_in(line: str, *, is_csv: bool) -> str:
    """What a line holds once its dressing is off. Of a table's row, that is the first URL."""
    line = _COMMENT.split(line.strip(_PADDING), 1)[0]
    # Spreadsheets pad a row with separators, and quote what has any.
    cells = _CSV_CELL.findall(line) if is_csv else line.rstrip(",;" + _PADDING).split("\t")
    texts = [text for cell in cells if (text := _unquoted(cell.strip(_PADDING)))]
    return next(filter(_URL.match, texts), " ".join(texts))


def _unquoted(text: str) -> str:
    return text[1:-1].strip(_PADDING) if len(text) > 1 and text[0] + text[-1] in _QUOTES else text
