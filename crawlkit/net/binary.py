"""Telling from its headers that a response is a video, an image, an archive or the like."""

import re

from crawlkit.model.errors import Drop
from crawlkit.web.headers import RawHeaders, header, media_type

BINARY = "binary"

# Documents such as PDF are in neither list, since a callback may well parse them.
_KINDS = (
    "apng avif bmp eps gif heic ico jfif jpeg jpg png psd svg svgz tif tiff webp",
    "aac aiff flac m4a mid mp3 oga ogg opus wav wma",
    "3gp avi flv m4v mkv mov mp4 mpeg mpg ogv swf webm wmv",
    "7z bz2 gz rar tar tgz xz zip zst",
    "apk bin deb dll dmg exe img iso jar msi pkg rpm torrent whl",
    "eot otf ttf woff woff2",
)
MEDIA_AND_ARCHIVE_EXTENSIONS = frozenset(" ".join(_KINDS).split())
# application/octet-stream is not here, since misconfigured servers give it to pages.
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
# The extension of the file that a Content-Disposition header names.
_EXTENSION = re.compile(rb"filename\*?=[^;]{0,1000}\.(\w+)\"?\s*(?:;|$)", re.IGNORECASE)


def refuse_binary(status: int, headers: RawHeaders) -> None:
    """A `Call.check_headers` that drops a successful response if it is media or an archive."""
    kind = media_type(headers)
    if kind == "text/html" or not 200 <= status < 300:
        return
    if _BINARY_TYPE.fullmatch(kind):
        raise Drop(BINARY, kind[:100])
    # A download script often gives every file one vague type, and says the rest in its name.
    named = _EXTENSION.search(header(headers, b"content-disposition") or b"")
    if named and (extension := named[1].decode().lower()) in MEDIA_AND_ARCHIVE_EXTENSIONS:
        raise Drop(BINARY, f"a .{extension} file")
