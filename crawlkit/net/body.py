"""Turning the bytes of a body, as they arrive, into the body of a `Reply`."""

from crawlkit.model.settings import Settings
from crawlkit.net.decompress import Decompressor
from crawlkit.net.errors import BodyCutOff, too_large
from crawlkit.net.wire import declared_length
from crawlkit.web.headers import RawHeaders, header

# Keeping the compressed form of a larger body would cost more memory than it saves time.
_MAX_GZIPPED_SIZE = 4 * 2**20


class BodyCollector:
    """Decompresses one body into memory, within `max_body_size`. Raises only FetchError."""

    __slots__ = ("_allow_truncated", "_decompressor", "_pieces", "_received", "_size", "truncated")

    def __init__(self, headers: RawHeaders, settings: Settings) -> None:
        limit = settings.max_body_size
        # A site that needs `allow_truncated` states lengths that mean nothing.
        if not settings.allow_truncated:
            stated = declared_length(header(headers, b"content-length") or b"")
            if stated and stated > limit:
                raise too_large(limit)
        self.truncated = False
        self._allow_truncated = settings.allow_truncated
        self._decompressor = Decompressor(headers, limit)
        self._pieces: list[bytes] = []
        self._received: list[bytes] = []
        self._size = 0

    def add(self, data: bytes) -> int:
        """Takes bytes from the connection, and returns how many bytes of body they made."""
        self._size += len(data)
        if self._size <= _MAX_GZIPPED_SIZE:
            self._received.append(data)
        pieces = list(self._decompressor.decode(data))
        self._pieces += pieces
        return sum(map(len, pieces))

    def cut_off(self, error: BodyCutOff) -> None:
        """Notes that the body ended early. Raises the error, unless `allow_truncated` is set."""
        if not self._allow_truncated:
            raise error
        self.truncated = True

    def finish(self) -> bytes:
        """The body, once no more of it will come."""
        try:
            for piece in self._decompressor.decode(b"", last=True):
                self._pieces.append(piece)
        except BodyCutOff as error:
            self.cut_off(error)
        return b"".join(self._pieces)

    def gzipped(self) -> bytes:
        """After `finish`: the body as it was sent, if that was one whole gzip stream."""
        if self._size <= _MAX_GZIPPED_SIZE and self._decompressor.was_one_gzip_stream():
            return b"".join(self._received)
        return b""
