"""Reads spiders, URLs and ages as people type them on a command line."""

import re
from pathlib import Path

from crawlkit.model.errors import UsageError
from crawlkit.web.urls import Url, parse_url

# In "localhost:8000", what comes before the colon is no scheme.
_HAS_SCHEME = re.compile(r"[a-z][a-z0-9+.-]*:(?!\d)", re.IGNORECASE)
_LOCAL_HOST = re.compile(r"(?:localhost|[\d.]+|\[[^\]]*\])(?:[:/]|$)", re.IGNORECASE)


def is_url(source: str) -> bool:
    """Check whether a command was given a URL in place of a spider's file."""
    return "://" in source


def split_source(source: str) -> tuple[str, str]:
    """Split FILE:Name into the file and the spider's name, which is empty if none is given."""
    file, colon, name = source.rpartition(":")
    if not colon or Path(source).exists():  # A file's own name may hold a colon.
        return source, ""
    return file, name


def typed_url(typed: str) -> Url:
    """Parse a URL. With no scheme it is https, or http for localhost and IP addresses."""
    text = typed.strip()
    if not _HAS_SCHEME.match(text) and not text.startswith(("/", ".")):
        scheme = "http" if _LOCAL_HOST.match(text) else "https"
        text = f"{scheme}://{text}"
    url = parse_url(text)
    if url is None:
        raise UsageError(f"{typed!r} is not a web address. Write one such as https://example.com/.")
    return url


def typed_age(text: str, option: str) -> float:
    """Parse the age that was given to an option, into seconds."""
    from crawlkit.spider.settings import duration

    try:
        seconds = duration(text)
    except ValueError:
        raise UsageError(f"{option} takes an age such as 12h or 30d, not {text!r}.") from None
    # Someone who types 30 means days, and `compact --older-than 30` would forget everything.
    if seconds and not text.strip()[-1].isalpha():
        raise UsageError(f"{option} needs a unit. Write {text}d for days, or {text}s.")
    return seconds
