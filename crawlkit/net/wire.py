"""HTTP/1.1 as bytes, with no I/O. Responses are read as leniently as Chromium reads them."""

import re
from collections.abc import Callable

from crawlkit.model.errors import FetchError
from crawlkit.web.headers import RawHeaders

MAX_HEAD_SIZE = 256 * 1024  # Interim responses count towards it. Trailers have as much again.
MAX_CHUNK_LINE = 16 * 1024

_TOKEN = rb"[!#$%&'*+.^_`|~0-9A-Za-z-]+"
_REQUEST_HEAD = re.compile(
    rb"%s [!-~]+ HTTP/1\.1\r\n(?:%s: [^\0\r\n]*\r\n)*\r\n" % (_TOKEN, _TOKEN)
)
_START = re.compile(rb".{0,4}?http", re.IGNORECASE | re.DOTALL)
_START_SIZE = 8
_STATUS_LINE = re.compile(rb"(?:/(\d)\.(\d))?[^ \r\n]* *(\d*)")
_END_OF_HEAD = re.compile(rb"\n\r?\n")
_FOLD = re.compile(rb"\r?\n[ \t]+")
_FIELD = re.compile(rb"[\r\n](%s)[ \t]*:[ \t]*([^\r\n]*)" % _TOKEN)
_CHUNK_SIZE = re.compile(rb"([0-9a-fA-F]+)[ \t]*(?:;|\r?$)")
_FRAMING = frozenset((b"content-length", b"transfer-encoding", b"connection", b"proxy-connection"))


def request_head(method: str, target: bytes, headers: RawHeaders) -> bytes:
    fields = b"".join([b"%s: %s\r\n" % header for header in headers])
    head = b"%s %s HTTP/1.1\r\n%s\r\n" % (method.encode(), target, fields)
    if head.count(b"\n") != len(headers) + 2 or not _REQUEST_HEAD.fullmatch(head):
        raise FetchError(
            "the request's method or one of its headers holds a character that HTTP forbids",
            retryable=False,
        )
    return head


def has_body(method: str, status: int) -> bool:
    return method != "HEAD" and status not in (204, 205, 304)


def declared_length(value: bytes) -> int | None:
    """A Content-Length, or None for one that browsers ignore."""
    return int(value) if value.isdigit() and len(value) < 20 else None


class ResponseParser:
    """Reads one response. `status` is 0 until its head is whole. Raises only FetchError."""

    def __init__(self, method: str) -> None:
        self.status = 0
        self.headers: RawHeaders = []
        self.done = False
        self.reusable = False  # Once done: the connection can carry another request.
        self.surplus = False  # Bytes followed the response.
        self._method = method
        # Each step reads from a position, and returns the next one, or -1 if it needs more.
        self._step: Callable[[ResponseParser, bytes, int], int] = ResponseParser._head
        self._unread = b""
        self._searched = 0
        self._head_room = MAX_HEAD_SIZE
        self._remaining = 0
        self._chunked = False
        self._pieces: list[bytes] = []

    def feed(self, data: bytes) -> bytes:
        """Takes what was received, or nothing at the end of the stream. Returns body bytes."""
        if not data:
            self._end_of_stream()
            return b""
        data, self._unread, position = self._unread + data, b"", 0
        while position < len(data) and not self.done:
            following = self._step(self, data, position)
            if following < 0:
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
        if self._step in (ResponseParser._until_close, ResponseParser._trailer):
            self.done = True
        elif not self.status:
            when = "in the middle of the headers" if self._unread else "without an answer"
            raise FetchError(f"the connection closed {when}")
        elif not self.done:
            raise FetchError("the connection closed before the end of the body")

    def _head(self, data: bytes, position: int) -> int:
        start = _START.match(data, position)
        if not start:
            if len(data) - position < _START_SIZE:
                return -1
            raise FetchError("the answer is not HTTP")
        end = _END_OF_HEAD.search(data, max(start.end(), position + self._searched - 2))
        size = (end.end() if end else len(data)) - position
        if size > self._head_room:
            raise FetchError(
                f"the response's headers exceed the limit of {MAX_HEAD_SIZE // 1024} KiB",
                retryable=False,
            )
        if not end:
            self._searched = size
            return -1
        self._searched = 0
        self._head_room -= size
        self._read_head(data[start.end() : end.start()])
        return end.end()

    def _read_head(self, head: bytes) -> None:
        line = _STATUS_LINE.match(head)
        assert line  # Every part of it is optional.
        major, minor, code = line.groups(b"")
        status = int(code[:4] or 200)
        if not 100 <= status <= 999 or status == 101:
            raise FetchError("the answer has no usable HTTP status")
        if status < 200:
            return
        if b"\n " in head or b"\n\t" in head:
            head = _FOLD.sub(b" ", head)
        self.headers = [(name.lower(), value.rstrip()) for name, value in _FIELD.findall(head)]
        self._choose_framing(status, modern=major + minor >= b"11")
        self.status = status

    def _choose_framing(self, status: int, modern: bool) -> None:
        lengths = set()
        options = []
        for name, value in self.headers:
            if name in _FRAMING:
                words = list(map(bytes.strip, value.lower().split(b",")))
                if name == b"content-length":
                    lengths.update(words)
                elif name == b"transfer-encoding":
                    self._chunked |= modern and b"chunked" in words
                else:
                    options += words
        self.reusable = b"close" not in options and (modern or b"keep-alive" in options)
        if self._method == "CONNECT" or not has_body(self._method, status):
            self.done = True
        elif self._chunked:
            self._step = ResponseParser._chunk_size
        elif len(lengths) > 1:
            raise FetchError("the response has Content-Length headers that disagree")
        elif (length := declared_length(lengths.pop() if lengths else b"")) is None:
            self._step = ResponseParser._until_close
        else:
            self._step, self._remaining, self.done = ResponseParser._counted, length, length == 0

    def _until_close(self, data: bytes, position: int) -> int:
        self._pieces.append(data[position:])
        return len(data)

    def _counted(self, data: bytes, position: int) -> int:
        piece = data[position : position + self._remaining]
        self._pieces.append(piece)
        self._remaining -= len(piece)
        if not self._remaining:
            self._step, self.done = ResponseParser._chunk_end, not self._chunked
        return position + len(piece)

    def _chunk_size(self, data: bytes, position: int) -> int:
        end = _line_end(data, position)
        if end < 0:
            return -1
        size = _CHUNK_SIZE.match(data, position, end - 1)
        if not size:
            raise _bad_chunk()
        self._remaining = int(size[1], 16)
        self._step = ResponseParser._counted if self._remaining else ResponseParser._trailer
        self._head_room = MAX_HEAD_SIZE
        return end

    def _chunk_end(self, data: bytes, position: int) -> int:
        end = _line_end(data, position)
        if end >= 0:
            if data[position:end] not in (b"\r\n", b"\n"):
                raise _bad_chunk()
            self._step = ResponseParser._chunk_size
        return end

    def _trailer(self, data: bytes, position: int) -> int:
        end = _line_end(data, position)
        if end >= 0:
            self._head_room -= end - position
            if self._head_room < 0:
                raise _bad_chunk()
            self.done = data[position:end] in (b"\r\n", b"\n")
        return end


def _line_end(data: bytes, position: int) -> int:
    newline = data.find(b"\n", position, position + MAX_CHUNK_LINE)
    if newline >= 0:
        return newline + 1
    if len(data) - position >= MAX_CHUNK_LINE:
        raise _bad_chunk()
    return -1


def _bad_chunk() -> FetchError:
    return FetchError("the body's chunked encoding is broken")
