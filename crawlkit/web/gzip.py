"""Reading a body that was stored as the server sent it."""

from isal import isal_zlib

GZIP_MAGIC = b"\x1f\x8b"
# Tells zlib to expect gzip's header and checksum around the deflate stream.
GZIP_WINDOW_BITS = 16 + isal_zlib.MAX_WBITS
# isal's type stubs declare its exception class as an instance.
InflateError: type[Exception] = isal_zlib.error  # type: ignore[assignment]


def gunzip(gzipped_body: bytes) -> bytes:
    """Decompresses a `Reply.gzipped_body`. Raises ValueError if it has been damaged since."""
    try:
        return isal_zlib.decompress(gzipped_body, GZIP_WINDOW_BITS)
    except InflateError as error:
        raise ValueError(f"damaged gzip data: {error}") from None
