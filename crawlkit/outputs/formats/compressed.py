"""`.gz` and `.zst` around any format that can be appended to.

Each append is a gzip member or a zstd frame of its own. Both standards let those follow one
another, so the file is whole after every append, and a torn one can be cut off.
"""

import gzip
import io
from typing import BinaryIO, Protocol, cast

import zstandard

from crawlkit.outputs.formats.base import AppendableFormat, FileFormat, ItemBatches, Layout
from crawlkit.outputs.targets import compression_suffix
from crawlkit.outputs.values import Item


class Compression(Protocol):
    """Streams over a file. Closing one leaves the file open."""

    def writer(self, file: BinaryIO) -> BinaryIO: ...

    def reader(self, file: BinaryIO) -> BinaryIO: ...


class _GzipCodec:
    def writer(self, file: BinaryIO) -> BinaryIO:
        # With no name and no time in the header, equal items give equal bytes.
        return cast(BinaryIO, gzip.GzipFile("", "wb", compresslevel=6, fileobj=file, mtime=0))

    def reader(self, file: BinaryIO) -> BinaryIO:
        return cast(BinaryIO, gzip.GzipFile(mode="rb", fileobj=file))


class _ZstdCodec:
    def writer(self, file: BinaryIO) -> BinaryIO:
        return zstandard.ZstdCompressor(write_checksum=True).stream_writer(file, closefd=False)

    def reader(self, file: BinaryIO) -> BinaryIO:
        decompressor = zstandard.ZstdDecompressor()
        stream = decompressor.stream_reader(file, read_across_frames=True, closefd=False)
        return io.BufferedReader(cast(io.RawIOBase, stream))  # The stream cannot read lines.


_COMPRESSIONS: dict[str, Compression] = {".gz": _GzipCodec(), ".zst": _ZstdCodec()}


class CompressedFormat(AppendableFormat):
    """Compresses the bytes of another format, which has been given its settings."""

    def __init__(self, inner: AppendableFormat, compression: Compression) -> None:
        self.inner = inner
        self._compression = compression
        self.ending = self._compress(inner.ending) if inner.ending else b""

    @property
    def style(self) -> str:
        return self.inner.style

    def summary_notes(self, layout: Layout) -> list[str]:
        return self.inner.summary_notes(layout)

    def encode(self, items: list[Item], layout: Layout, *, first: bool) -> bytes:
        return self._compress(self.inner.encode(items, layout, first=first))

    def write_body(self, file: BinaryIO, source: ItemBatches) -> Layout:
        with self._compression.writer(file) as writer:
            return self.inner.write_body(writer, source)

    def needs_new_header(self, layout: Layout) -> bool:
        return self.inner.needs_new_header(layout)

    def copy_with_new_header(self, old: BinaryIO, new: BinaryIO, layout: Layout) -> Layout:
        with self._compression.reader(old) as reader, self._compression.writer(new) as writer:
            return self.inner.copy_with_new_header(reader, writer, layout)

    def _compress(self, data: bytes) -> bytes:
        buffer = io.BytesIO()
        with self._compression.writer(buffer) as writer:
            writer.write(data)
        return buffer.getvalue()


def with_compression(file_format: FileFormat, target: str) -> FileFormat:
    """Return the format with the compression that the target's suffix names, and no other."""
    if isinstance(file_format, CompressedFormat):
        file_format = file_format.inner
    compression = _COMPRESSIONS.get(compression_suffix(target))
    if compression and isinstance(file_format, AppendableFormat):
        return CompressedFormat(file_format, compression)
    return file_format
