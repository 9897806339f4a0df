"""Undoing Content-Encoding in small steps, so that a bomb is stopped before it fills memory.

Labels are often wrong, so one says only that the body may be compressed. Its first bytes say how.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import Any

import zstandard
from isal import isal_zlib

from crawlkit.model.errors import FetchError
from crawlkit.net.errors import BodyCutOff, too_large
from crawlkit.web.gzip import GZIP_MAGIC, GZIP_WINDOW_BITS, InflateError
from crawlkit.web.headers import RawHeaders

ACCEPT_ENCODING = b"gzip, deflate, br, zstd"
MAX_LAYERS = 4
MAX_ZSTD_WINDOW = 8 * 2**20  # RFC 9659.

# The most output that one step may make.
_STEP = 256 * 1024
# zstandard cannot cap its output, so its input is capped: four bytes make at most 128 KiB.
_ZSTD_INPUT_STEP = 128
# How many of a body's first bytes are used to recognise its compression.
_SAMPLE_SIZE = 512
# A body may be several compressed streams in a row. Each costs time, even if it is empty.
_MAX_STREAMS = 10_000
_MIN_BYTES_PER_FURTHER_STREAM = 64
_PADDING = b" \t\r\n\0"
_LABELS = frozenset((b"gzip", b"deflate", b"br", b"zstd"))
_CONTROL_BYTE = re.compile(rb"[\0-\x08\x0b\x0e-\x1a\x1c-\x1f]")


def _corrupt() -> FetchError:
    return FetchError("the compressed body is corrupt")


class _Decoder(ABC):
    """Decodes one stream. Once that has `ended`, `rest` is what followed it in the last feed."""

    # If there are any, another stream that starts with one may follow the first.
    magics: tuple[bytes, ...] = ()
    ended = False
    rest = b""

    @abstractmethod
    def feed(self, data: bytes) -> Iterator[bytes]:
        """The output that these bytes complete, in pieces of bounded size."""


class _Plain(_Decoder):
    """For a body that is labelled as compressed, and is not."""

    def feed(self, data: bytes) -> Iterator[bytes]:
        yield data


class _Zlib(_Decoder):
    """Deflate in zlib's wrapper, by ISA-L, which is over twice as fast as the standard library."""

    window_bits = isal_zlib.MAX_WBITS

    def __init__(self) -> None:
        self._inflater = isal_zlib.decompressobj(self.window_bits)

    def feed(self, data: bytes) -> Iterator[bytes]:
        while not self.ended:
            try:
                piece = self._inflater.decompress(data, _STEP)
            except InflateError:
                raise _corrupt() from None
            data = self._inflater.unconsumed_tail
            self.ended, self.rest = self._inflater.eof, self._inflater.unused_data
            yield piece
            if not data and len(piece) < _STEP:
                return


class _RawDeflate(_Zlib):
    """Deflate with no wrapper, which some servers send under the label `deflate`."""

    window_bits = -isal_zlib.MAX_WBITS


class _Gzip(_Zlib):
    window_bits = GZIP_WINDOW_BITS
    magics = (GZIP_MAGIC,)


class _Zstd(_Decoder):
    # A data frame, or one of the sixteen kinds of frame that are to be skipped.
    magics = (b"\x28\xb5\x2f\xfd", *(bytes([0x50 + n]) + b"\x2a\x4d\x18" for n in range(16)))

    def __init__(self) -> None:
        self._frame = zstandard.ZstdDecompressor(max_window_size=MAX_ZSTD_WINDOW).decompressobj()

    def feed(self, data: bytes) -> Iterator[bytes]:
        for end in range(_ZSTD_INPUT_STEP, len(data) + _ZSTD_INPUT_STEP, _ZSTD_INPUT_STEP):
            try:
                piece = self._frame.decompress(data[end - _ZSTD_INPUT_STEP : end])
            except zstandard.ZstdError:
                raise _corrupt() from None
            yield piece
            if self._frame.eof:
                self.ended, self.rest = True, self._frame.unused_data + data[end:]
                return


class _Brotli(_Decoder):
    def __init__(self) -> None:
        import brotli

        self._error: type[Exception] = brotli.error
        self._decoder: Any = brotli.Decompressor()

    def feed(self, data: bytes) -> Iterator[bytes]:
        # The library fails on any byte past the end, so possible padding goes in byte by byte.
        unpadded = data.rstrip(_PADDING)
        yield from self._process(unpadded)
        for position in range(len(unpadded), len(data)):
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


def _recognise(label: bytes, sample: bytes) -> _Decoder:
    """A decoder for the body that begins with this sample."""
    for marked in (_Gzip, _Zstd):
        if sample.startswith(marked.magics):
            return marked()
    is_text = _looks_like_text(sample)
    # These have no magic number, so they are tried. Raw deflate has no checksum either, so it is
    # tried only under its own label.
    candidates = (_Zlib, _RawDeflate, _Brotli) if label == b"deflate" else (_Zlib, _Brotli)
    for unmarked in candidates:
        trial = unmarked()
        try:
            made_output = _try_decoding(trial, sample)
        except FetchError:
            continue
        # Text can pass for the start of a stream, but hardly for exactly one whole stream.
        is_whole_stream = made_output and trial.ended and not trial.rest
        if is_whole_stream or not is_text:
            return unmarked()
    if is_text:
        return _Plain()
    raise _corrupt()


def _looks_like_text(sample: bytes) -> bool:
    if _CONTROL_BYTE.search(sample):
        return False
    # A few compressed bytes may hold no control byte by chance, so a short sample must be UTF-8.
    return len(sample) >= _SAMPLE_SIZE // 4 or "\ufffd" not in sample.decode(errors="replace")


def _try_decoding(decoder: _Decoder, sample: bytes) -> bool:
    """Decodes one step at most, and returns whether that made any output."""
    size = 0
    for piece in decoder.feed(sample):
        size += len(piece)
        if size >= _STEP:
            break
    return size > 0


class _Layer:
    """Undoes one encoding."""

    def __init__(self, label: bytes, limit: float) -> None:
        self._label = label
        self._limit = limit
        self._size = 0
        self._decoder: _Decoder | None = None
        self._held = b""  # Too few bytes to tell what they begin.
        self._streams = 1
        self._in_junk = False  # Such as a timing comment that a script added after the stream.

    def decode(self, pieces: Iterable[bytes], last: bool) -> Iterator[bytes]:
        """The output that these pieces complete. With `last`, checks that the stream has ended."""
        for data in pieces:
            yield from self._feed(data, enough=_SAMPLE_SIZE)
        if not last:
            return
        if self._decoder is None:  # The whole body is shorter than a sample.
            yield from self._feed(b"", enough=1)
        if self._decoder is None or isinstance(self._decoder, _Plain):
            return
        if not self._decoder.ended or self._held.strip():
            raise BodyCutOff("the compressed body is cut off")

    def was_one_gzip_stream(self) -> bool:
        """Whether the input was one whole gzip stream, and nothing else."""
        is_whole_gzip = isinstance(self._decoder, _Gzip) and self._decoder.ended
        return is_whole_gzip and self._streams == 1 and not self._in_junk and not self._held

    def _feed(self, data: bytes, *, enough: int) -> Iterator[bytes]:
        """Decodes the data, once there are `enough` bytes to recognise the compression by."""
        data, self._held = self._held + data, b""
        if self._decoder is None:
            if len(data) < enough:
                self._held = data
                return
            self._decoder = _recognise(self._label, data[:_SAMPLE_SIZE])
        while data and not self._in_junk:
            if self._decoder.ended:
                if not data.startswith(self._decoder.magics):
                    self._after_the_end(self._decoder, data)
                    return
                self._decoder = type(self._decoder)()
                self._streams += 1
                if self._streams > max(_MAX_STREAMS, self._size // _MIN_BYTES_PER_FURTHER_STREAM):
                    raise _corrupt()
            for piece in self._decoder.feed(data):
                self._size += len(piece)
                if self._size > self._limit:
                    raise too_large(self._limit)
                if piece:
                    yield piece
            data = self._decoder.rest

    def _after_the_end(self, decoder: _Decoder, data: bytes) -> None:
        """Handles bytes that follow a stream, and do not plainly begin another."""
        if any(magic.startswith(data) for magic in decoder.magics):
            self._held = data
        elif not isinstance(decoder, _Brotli):
            self._in_junk = True
        elif data.strip(_PADDING):
            # Brotli refuses junk that comes in one read with the stream, so be consistent.
            raise _corrupt()


class Decompressor:
    """Decodes one body. Raises FetchError if it is corrupt, cut off or past the limit."""

    def __init__(self, headers: RawHeaders, limit: float) -> None:
        labels = _compression_labels(headers)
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

    def was_one_gzip_stream(self) -> bool:
        """Whether the body was one whole gzip stream, and nothing else."""
        return len(self._layers) == 1 and self._layers[0].was_one_gzip_stream()


def _compression_labels(headers: RawHeaders) -> list[bytes]:
    """The Content-Encoding labels, without those that name no compression, such as "utf-8"."""
    labels = []
    for name, value in headers:
        if name == b"content-encoding":
            words = (word.strip().removeprefix(b"x-") for word in value.lower().split(b","))
            labels += [word for word in words if word in _LABELS]
    return labels
