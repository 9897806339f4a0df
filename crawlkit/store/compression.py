"""Compresses bytes alone, or against similar bytes that their reader has already."""

import zstandard

from crawlkit.model.errors import StorageError
from crawlkit.web.gzip import GZIP_MAGIC, gunzip


class Compressor:
    """Holds zstd's contexts, which are costly to make and cannot be shared by threads."""

    def __init__(self) -> None:
        self.compress = zstandard.ZstdCompressor(level=1, write_checksum=True).compress
        self._decompress = zstandard.ZstdDecompressor().decompress

    def decompress(self, stored: bytes) -> bytes:
        """Decompress zstd, or a body that was stored in the gzip that it came in."""
        try:
            return gunzip(stored) if stored.startswith(GZIP_MAGIC) else self._decompress(stored)
        except (ValueError, zstandard.ZstdError) as error:
            raise damaged_log(error) from None


def compress_against(known: bytes, data: bytes, *, checksum: bool) -> bytes:
    """Compress data for a reader that has `known`, so that what they share costs little."""
    # At its own sizes for this level, zstd finds no match in most of a long dictionary.
    window_log = max((len(known) + len(data)).bit_length(), zstandard.WINDOWLOG_MIN)
    parameters = zstandard.ZstdCompressionParameters.from_level(
        1,
        source_size=len(data),
        dict_size=len(known),
        window_log=window_log,
        hash_log=max(window_log - 3, 10),
        write_checksum=checksum,
    )
    compressor = zstandard.ZstdCompressor(
        dict_data=_dictionary(known), compression_params=parameters
    )
    return compressor.compress(data)


def decompress_against(known: bytes, compressed: bytes) -> bytes:
    try:
        return zstandard.ZstdDecompressor(dict_data=_dictionary(known)).decompress(compressed)
    except zstandard.ZstdError as error:
        raise damaged_log(error) from None


def _dictionary(known: bytes) -> zstandard.ZstdCompressionDict:
    return zstandard.ZstdCompressionDict(known, dict_type=zstandard.DICT_TYPE_RAWCONTENT)


def damaged_log(cause: object, name: str = "The job's log") -> StorageError:
    return StorageError(
        f"{name} is damaged ({cause}). Restore the job from a backup: its log is all that it needs."
        " To crawl meanwhile, name a new job with --job."
    )
