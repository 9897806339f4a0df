"""Telling from its headers that a response is a video, an image, an archive or the like."""

import re

from crawlkit.model.errors import Drop
from crawlkit.web.headers import RawHeaders, media_type

BINARY = "binary"

# Documents such as PDF are not here, since a callback may well parse them. Nor is
# application/octet-stream, which misconfigured servers give to pages.
_BINARY_TYPE = re.compile(
    r"(?:video|audio|image|font)/.+"
    r"|application/(?:x-)?(?:"
    r"ogg|mp4|shockwave-flash|font-.+"
    r"|g?zip|zip-compressed|g?tar|bzip2?|xz|lzma|zstd|compress(?:ed)?|7z-compressed"
    r"|(?:vnd\.)?rar(?:-compressed)?|java-archive|iso9660-image|apple-diskimage|rpm"
    r"|msdownload|msdos-program|msi|debian-package"
    r"|vnd\.(?:debian\.binary-package|android\.package-archive|microsoft\.portable-executable)"
    r")"
)


def refuse_binary(status: int, headers: RawHeaders) -> None:
    """A `Call.check_headers` that drops a successful response if it is media or an archive."""
    if 200 <= status < 300:
        kind = media_type(headers)
        if kind != "text/html" and _BINARY_TYPE.fullmatch(kind):
            raise Drop(BINARY, kind[:100])
