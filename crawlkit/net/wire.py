"""HTTP/1.1 as bytes, with no I/O.

Responses are read as leniently as Chromium reads them. h11 refuses many that real servers send,
such as those with a stray header line, a bad Content-Length or junk before the status line.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

from crawlkit.model.errors import FetchError
from crawlkit.net.errors import BodyCutOff
from crawlkit.web.headers import RawHeaders

MAX_HEAD_SIZE = 256 * 1024  # Interim responses count towards it. Trailers have as much again.
MAX_CHUNK_LINE = 16 * 1024

_TOKEN = rb"[!#$%&'*+.^_`|~0-9A-Za-z-]+"
_REQUEST_HEAD = re.compile(
    rb"%s [!-~]+ HTTP/1\.1\r\n(?:%s: [^\0\r\n]*\r\n)*\r\n" % (_TOKEN, _TOKEN)
)
# Chromium allows four bytes of junk before the status line.
_START = re.compile(rb".{0,4}?http", re.IGNORECASE | re.DOTALL)
_START_SIZE = 8
_STATUS_LINE = re.compile(rb"(?:/(\d\.\d))?[^ \r\n]* *(\d*)[ \t]*([^\r\n]*)")
_END_OF_HEAD = re.compile(rb"\n\r?\n")
_FOLDED_LINE = re.compile(rb"\r?\n[ \t]+")
_FIELD = re.compile(rb"[\r\n](%s)[ \t]*:[ \t]*([^\r\n]*)" % _TOKEN)
_CHUNK_SIZE = re.compile(rb"([0-9a-fA-F]+)[ \t]*(?:;|\r?$)")
_FRAMING = frozenset((b"content-length", b"transfer-encoding", b"connection", b"proxy-connection"))
# What a step of the parser returns when it cannot go on without more bytes.
_NEEDS_MORE = -1


class ResponseHead(NamedTuple):
    """A response's status line and headers."""

    status: int
    headers: RawHeaders  # Names in lower case.
    http_version: str
    reason: str


def request_head(method: str, target: bytes, headers: RawHeaders) -> bytes:
    """The request line and headers. Refuses any that could smuggle in another header."""
    fields = b"".join([b"%s: %s\r\n" % header for header in headers])
    head = b"%s %s HTTP/1.1\r\n%s\r\n" % (method.encode(), target, fields)
    if head.count(b"\n") != len(headers) + 2 or not _REQUEST_HEAD.fullmatch(head):
        raise FetchError(
            "the request's method or one of its headers holds a character that HTTP forbids",
            retryable=False,
        )
    return head


def has_body(method: str, status: int) -> bool:
    """Whether a response can have a body, whatever its headers say."""
    return method != "HEAD" and status not in (204, 205, 304)


def declared_length(value: bytes) -> int | None:
    """A Content-Length, or None for one that browsers ignore."""
    return int(value) if value.isdigit() and len(value) < 20 else None


class ResponseParser:
    """Reads one response. `head` is None until all of it has come. Raises only FetchError."""

    def __init__(self, method: str) -> None:
        self.head: ResponseHead | None = None
        self.done = False
        self.reusable = False  # Once done: the connection can carry another request.
        self.surplus = False  # Bytes followed the response.
        self._method = method
        # Each step reads from a position, and returns the next position or _NEEDS_MORE.
        self._step: Callable[[ResponseParser, bytes, int], int] = ResponseParser._head
        self._unread = b""
        self._searched = 0  # How much of the head is known not to hold its end.
        self._head_room = MAX_HEAD_SIZE
        self._remaining = 0  # Of the body, or of the current chunk.
        self._chunked = False
        self._pieces: list[bytes] = []

    def feed(self, data: bytes) -> bytes:
        """Takes what was received, or nothing at the end of the stream. Returns body bytes."""
        if not data:
            self._end_of_stream()
            return b""
        data, self._unread = self._unread + data, b""
        position = 0
        while position < len(data) and not self.done:
            following = self._step(self, data, position)
            if following == _NEEDS_MORE:
                self._unread = data[position:]
                break
            position = following
        if self.done and position < len(data):
            self.surplus, self.reusable = True, False
        body = b"".join(self._pieces)
        self._pieces.clear()
        return body

    def _end_of_stream(self) -> None:
        self.reusable = False
        # Browsers do not wait for the blank line that should follow the last chunk.
        if self._step in (ResponseParser._until_close, ResponseParser._trailer):
            self.done = True
        elif self.head is None:
            when = "in the middle of the headers" if self._unread else "without an answer"
            raise FetchError(f"the connection closed {when}")
        elif not self.done:
            raise BodyCutOff("the connection closed before the end of the body")

    def _head(self, data: bytes, position: int) -> int:
        """Reads one head, which may be an interim one such as `100 Continue`."""
        start = _START.match(data, position)
        if not start:
            if len(data) - position < _START_SIZE:
                return _NEEDS_MORE
            raise FetchError("the answer is not HTTP")
        # Go back two bytes, since the blank line may straddle two reads.
        end = _END_OF_HEAD.search(data, max(start.end(), position + self._searched - 2))
        size = (end.end() if end else len(data)) - position
        if size > self._head_room:
            raise FetchError(
                f"the response's headers exceed the limit of {MAX_HEAD_SIZE // 1024} KiB",
                retryable=False,
            )
        if not end:
            self._searched = size
            return _NEEDS_MORE
        self._searched = 0
        self._head_room -= size
        self._read_head(data[start.end() : end.start()])
        return end.end()

    def _read_head(self, head: bytes) -> None:
        line = _STATUS_LINE.match(head)
        assert line  # Every part of it is optional.
        version, code, reason = line.groups(b"")
        status = int(code[:4] or 200)  # Chromium takes a missing code for 200.
        if not 100 <= status <= 999 or status == 101:
            raise FetchError("the answer has no usable HTTP status")
        if status < 200:
            return
        if b"\n " in head or b"\n\t" in head:
            head = _FOLDED_LINE.sub(b" ", head)
        headers = [(name.lower(), value.rstrip()) for name, value in _FIELD.findall(head)]
        is_http11 = version >= b"1.1"
        self._choose_framing(status, headers, is_http11)
        http_version = "HTTP/1.1" if is_http11 else "HTTP/1.0"
        self.head = ResponseHead(status, headers, http_version, reason.rstrip().decode("latin-1"))

    def _choose_framing(self, status: int, headers: RawHeaders, is_http11: bool) -> None:
        """Decides how the end of the body will be known, and whether the connection outlasts it."""
        lengths = set()
        options = []
        for name, value in headers:
            if name in _FRAMING:
                words = list(map(bytes.strip, value.lower().split(b",")))
                if name == b"content-length":
                    lengths.update(words)
                elif name == b"transfer-encoding":
                    self._chunked |= is_http11 and b"chunked" in words
                else:
                    options += words
        self.reusable = b"close" not in options and (is_http11 or b"keep-alive" in options)
        if self._method == "CONNECT" or not has_body(self._method, status):
            self.done = True
        elif self._chunked:
            self._step = ResponseParser._chunk_size
        elif len(lengths) > 1:
            raise FetchError("the response has Content-Length headers that disagree")
        else:
            length = declared_length(lengths.pop()) if lengths else None
            if length is None:
                self._step = ResponseParser._until_close
            else:
                self._step = ResponseParser._counted
                self._remaining = length
                self.done = length == 0

    def _until_close(self, data: bytes, position: int) -> int:
        self._pieces.append(data[position:])
        return len(data)

    def _counted(self, data: bytes, position: int) -> int:
        """Reads a body of known length, or one chunk."""
        piece = data[position : position + self._remaining]
        self._pieces.append(piece)
        self._remaining -= len(piece)
        if not self._remaining:
            if self._chunked:
                self._step = ResponseParser._chunk_end
            else:
                self.done = True
        return position + len(piece)

    def _chunk_size(self, data: bytes, position: int) -> int:
        end = _line_end(data, position)
        if end == _NEEDS_MORE:
            return _NEEDS_MORE
        size = _CHUNK_SIZE.match(data, position, end - 1)
        if not size:
            raise _bad_chunk()
        self._remaining = int(size[1], 16)
        self._step = ResponseParser._counted if self._remaining else ResponseParser._trailer
        self._head_room = MAX_HEAD_SIZE
        return end

    def _chunk_end(self, data: bytes, position: int) -> int:
        end = _line_end(data, position)
        if end != _NEEDS_MORE:
            if data[position:end] not in (b"\r\n", b"\n"):
                raise _bad_chunk()
            self._step = ResponseParser._chunk_size
        return end

    def _trailer(self, data: bytes, position: int) -> int:
        """Skips one line of the headers that may follow the last chunk."""
        end = _line_end(data, position)
        if end != _NEEDS_MORE:
            self._head_room -= end - position
            if self._head_room < 0:
                raise _bad_chunk()
            self.done = data[position:end] in (b"\r\n", b"\n")
        return end


def _line_end(data: bytes, position: int) -> int:
    """The position after the next line break, or _NEEDS_MORE."""
    newline = data.find(b"\n", position, position + MAX_CHUNK_LINE)
    if newline >= 0:
        return newline + 1
    if len(data) - position >= MAX_CHUNK_LINE:
        raise _bad_chunk()
    return _NEEDS_MORE


def _bad_chunk() -> FetchError:
    return FetchError("the body's chunked encoding is broken")
