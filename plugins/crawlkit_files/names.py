"""Where a URL's file goes. That depends on the URL alone, so an item can name it in advance."""

import re
import unicodedata
from urllib.parse import unquote

from crawlkit.extend import parse_url

_SUFFIX = re.compile(r"(\.tar)?\.[a-z0-9]{1,8}\Z", re.IGNORECASE | re.ASCII)
_MAX_STEM_BYTES = 100
_HASH_DIGITS = 24


def path_for(url: str) -> str | None:
    """HOST/NAME-HASH.SUFFIX, relative to the folder. None if the URL cannot be fetched."""
    parts = parse_url(url)
    if parts is None:
        return None
    name = unquote(parts.path.rpartition("/")[2])
    suffix = found[0] if (found := _SUFFIX.search(name)) else ""
    stem = _plain(name.removesuffix(suffix)) or "file"
    # The hash keeps URLs apart, even on a file system that ignores case.
    mark = parts.key.hex()[:_HASH_DIGITS]
    return f"{_plain(parts.hostname) or 'host'}/{stem}-{mark}{suffix.lower()}"


def _plain(text: str) -> str:
    """Letters and digits of any script, joined by marks that no shell or file system minds."""
    kept = "".join(
        c if c in ".-" or unicodedata.category(c)[0] in "LMN" else "_"
        for c in unicodedata.normalize("NFC", text)
    )
    return kept.encode()[:_MAX_STEM_BYTES].decode(errors="ignore").strip("._-")
