"""Where a URL's file goes. That depends on the URL alone, so an item can name it in advance."""

import re
import unicodedata
from urllib.parse import unquote

from crawlkit.extend.sessions import parse_url

_SUFFIX = re.compile(r"(\.tar)?\.[a-z0-9]{1,8}\Z", re.IGNORECASE | re.ASCII)
_MAX_STEM_BYTES = 100
_HASH_DIGITS = 24


def path_for(url: str) -> str | None:
    """HOST/NAME-HASH.SUFFIX, relative to the folder. None if the URL cannot be fetched."""
    parts = parse_url(url)
    if parts is None:
        return None
    name = unquote(parts.path.rpartition("/")[2])
    found = _SUFFIX.search(name)
    suffix = found[0] if found else ""
    stem = _safe_name(name.removesuffix(suffix)) or "file"
    # The hash keeps URLs apart, even on a file system that ignores case.
    url_hash = parts.key.hex()[:_HASH_DIGITS]
    return f"{_safe_name(parts.hostname) or 'host'}/{stem}-{url_hash}{suffix.lower()}"


def _safe_name(text: str) -> str:
    """The text with "_" for all but dots, hyphens, and letters and digits of any script."""
    kept = "".join(
        c if c in ".-" or unicodedata.category(c)[0] in "LMN" else "_"
        for c in unicodedata.normalize("NFC", text)
    )
    return kept.encode()[:_MAX_STEM_BYTES].decode(errors="ignore").strip("._-")
