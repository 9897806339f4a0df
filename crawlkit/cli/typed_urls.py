"""A URL as people type one on a command line."""

import re

from crawlkit.model.errors import UsageError
from crawlkit.web.urls import Url, parse_url

_HAS_SCHEME = re.compile(r"[a-z][a-z0-9+.-]*:(?!\d)", re.IGNORECASE)
_LOCAL_HOST = re.compile(r"(?:localhost|[\d.]+|\[[^\]]*\])(?:[:/]|$)", re.IGNORECASE)


def typed_url(typed: str) -> Url:
    """Without a scheme it is https, but for localhost and addresses, as in a browser's bar."""
    text = typed.strip()
    if not _HAS_SCHEME.match(text) and not text.startswith(("/", ".")):
        text = f"{'http' if _LOCAL_HOST.match(text) else 'https'}://{text}"
    if url := parse_url(text):
        return url
    raise UsageError(f"{typed!r} is not a web address. Write one such as https://example.com/.")
