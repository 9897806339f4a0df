"""Undoing Content-Encoding in small steps, so that a bomb is stopped before it fills memory.

Labels are often wrong, so one says only that the body may be compressed. Its first bytes say how.
"""

import re
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import Any

import zstandard

from crawlkit.model.errors import FetchError
from crawlkit.web.headers import RawHeaders

ACCEPT_ENCODING = b"gzip, deflate, br, zstd"
MAX_LAYERS = 4
MAX_ZSTD_WINDOW = 8 * 2**20  # RFC 9659.

_STEP = 256 * 1024
_ZSTD_BITE = 128  # zstandard cannot cap its output, but four bytes make at most 128 KiB.
_SAMPLE = 512
_MEMBERS = 10_000
_PADDING = b" \t\r\n\0"
_LABELS = frozenset((b"gzip", b"deflate", b"br", b"zstd"))
_BINARY = re.compile(rb"[\0-\x08\x0b\x0e-\x1a\x1c-\x1f]")


def too_large(limit: float) -> FetchError:
    return FetchError(
        f"the body is larger than `max_body_size` ({limit:,.0f} bytes)", retryable=False
    )


def _corrupt() -> FetchError:
    return FetchError("the compressed body is corrupt")


class _Codec(ABC):
    """Decodes one stream. Once that has `ended`, `rest` is what followed it in the last feed."""

    # If there are any, another stream that starts with one may follow the first.
    magics: tuple[bytes, ...] = ()
    ended = False
    rest = b""

    @abstractmethod
    def feed(self, data: bytes) -> Iterator[bytes]: ...


class _Plain(_Codec):
    def feed(self, data: bytes) -> Iterator[bytes]:
        yield data


class _Zlib(_Codec):
    window_bits = zlib.MAX_WBITS

    def __init__(self) -> None:
        self._inflater = zlib.decompressobj(self.window_bits)

    def feed(self, data: bytes) -> Iterator[bytes]:
        while not self.ended:
            try:
                piece = self._inflater.decompress(data, _STEP)
            except zlib.error:
                raise _corrupt() from None
            data = self._inflater.unconsumed_tail
            self.ended, self.rest = self._inflater.eof, self._inflater.unused_data
            yield piece
            if not data and len(piece) < _STEP:
                return


class _RawDeflate(_Zlib):
    window_bits = -zlib.MAX_WBITS


class _Gzip(_Zlib):
    window_bits = 16 + zlib.MAX_WBITS
    magics = (b"\x1f\x8b",)


class _Zstd(_Codec):
    magics = (b"\x28\xb5\x2f\xfd", *(bytes([0x50 + n]) + b"\x2a\x4d\x18" for n in range(16)))

    def __init__(self) -> None:
        self._frame = zstandard.ZstdDecompressor(max_window_size=MAX_ZSTD_WINDOW).decompressobj()

    def feed(self, data: bytes) -> Iterator[bytes]:
        for end in range(_ZSTD_BITE, len(data) + _ZSTD_BITE, _ZSTD_BITE):
            try:
                piece = self._frame.decompress(data[end - _ZSTD_BITE : end])
            except zstandard.ZstdError:
                raise _corrupt() from None
            yield piece
            if self._frame.eof:
                self.ended, self.rest = True, self._frame.unused_data + data[end:]
                return


class _Brotli(_Codec):
    def __init__(self) -> None:
        import brotli

        self._error: type[Exception] = brotli.error
        self._decoder: Any = brotli.Decompressor()

    def feed(self, data: bytes) -> Iterator[bytes]:
        # The library fails if it is given a byte too many, so what may be padding goes in singly.
        solid = data.rstrip(_PADDING)
        yield from self._process(solid)
        for position in range(len(solid), len(data)):
            if self.ended:
                return
            yield from self._process(data[position : position + 1])

    def _process(self, data: bytes) -> Iterator[bytes]:
        while not self.ended:
            try:
                piece = self._decoder.process(data, output_buffer_limit=_STEP)
            except self._error:
                raise _corrupt() from None
            data, self.ended = b"", self._decoder.is_finished()
            if not piece and self._decoder.can_accept_more_data():
                return
            yield piece


def _recognise(label: bytes, sample: bytes) -> _Codec:
    for marked in (_Gzip, _Zstd):
        if sample.startswith(marked.magics):
            return marked()
    is_text = not _BINARY.search(sample) and (
        len(sample) >= _SAMPLE // 4 or "\ufffd" not in sample.decode(errors="replace")
    )
    # These have no mark, so they are tried. Raw deflate has no check either, and needs its label.
    for unmarked in (_Zlib, _RawDeflate, _Brotli) if label == b"deflate" else (_Zlib, _Brotli):
        trial = unmarked()
        try:
            size = 0
            for piece in trial.feed(sample):
                if (size := size + len(piece)) >= _STEP:
                    break
        except FetchError:
            continue
        if not is_text or (size and trial.ended and not trial.rest):
            return unmarked()
    if is_text:
        return _Plain()
    raise _corrupt()


class _Layer:
    """Undoes one encoding."""

    def __init__(self, label: bytes, limit: float) -> None:
        self._label = label
        self._limit = limit
        self._size = 0
        self._codec: _Codec | None = None
        self._held = b""
        self._members = 1
        self._in_junk = False

    def decode(self, pieces: Iterable[bytes], last: bool) -> Iterator[bytes]:
        for data in pieces:
            yield from self._feed(data, _SAMPLE)
        if last:
            if self._codec is None:
                yield from self._feed(b"", 1)
            codec = self._codec
            if codec and not isinstance(codec, _Plain) and (not codec.ended or self._held.strip()):
                raise FetchError("the compressed body is cut off")

    def _feed(self, data: bytes, enough: int) -> Iterator[bytes]:
        data, self._held = self._held + data, b""
        if self._codec is None:
            if len(data) < enough:
                self._held = data
                return
            self._codec = _recognise(self._label, data[:_SAMPLE])
        while data and not self._in_junk:
            if self._codec.ended:
                if not data.startswith(self._codec.magics):
                    self._after_the_end(self._codec, data)
                    return
                self._codec = type(self._codec)()
                self._members += 1
                if self._members > max(_MEMBERS, self._size // 64):  # They cost time, even empty.
                    raise _corrupt()
            for piece in self._codec.feed(data):
                self._size += len(piece)
                if self._size > self._limit:
                    raise too_large(self._limit)
                if piece:
                    yield piece
            data = self._codec.rest

    def _after_the_end(self, codec: _Codec, data: bytes) -> None:
        if any(magic.startswith(data) for magic in codec.magics):
            self._held = data
        elif not isinstance(codec, _Brotli):
            self._in_junk = True
        elif data.strip(_PADDING):  # As it would be, had it come in one piece with the stream.
            raise _corrupt()


class Decompressor:
    """Decodes one body. Raises FetchError if it is corrupt, cut off or past the limit."""

    def __init__(self, headers: RawHeaders, limit: float) -> None:
        labels = [
            label
            for name, value in headers
            if name == b"content-encoding"
            for word in value.lower().split(b",")
            # Others ("identity", "none", "utf-8") are no compression.
            if (label := word.strip().removeprefix(b"x-")) in _LABELS
        ]
        if len(labels) > MAX_LAYERS:
            raise FetchError(f"the body has over {MAX_LAYERS} encodings", retryable=False)
        self._layers = [_Layer(label, limit) for label in reversed(labels)]
        self._limit = limit
        self._size = 0

    def decode(self, data: bytes, last: bool = False) -> Iterable[bytes]:
        """The pieces that these bytes complete. Take them all before the next call."""
        pieces: Iterable[bytes] = (data,) if data else ()
        for layer in self._layers:
            pieces = layer.decode(pieces, last)
        if not self._layers:
            self._size += len(data)
            if self._size > self._limit:
                raise too_large(self._limit)
        return pieces
