"""A target's scheme, suffixes and placeholders, and the classes that packages register for them."""

import datetime
import os
import re
from typing import TYPE_CHECKING, Any

import attrs

from crawlkit.model.errors import CrawlkitError

if TYPE_CHECKING:
    from importlib.metadata import EntryPoints

# An entry point's name is a suffix such as ".urls", or a URL scheme with no "://".
OUTPUTS = "crawlkit.outputs"
DESTINATIONS = "crawlkit.destinations"

_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*)://")
_COMPRESSION_SUFFIXES = (".gz", ".zst")
_SUFFIX_SYNONYMS = {".ndjson": ".jsonl", ".jl": ".jsonl", ".sqlite3": ".sqlite", ".db": ".sqlite"}
_PLACEHOLDER = re.compile(r"\{(name|run|date|time)\}")


def scheme_of(target: str) -> str:
    """Return a URL's scheme in lower case, or "" for a path."""
    match = _SCHEME.match(target)
    return match[1].lower() if match else ""


def compression_suffix(target: str) -> str:
    """Return ".gz", ".zst" or ""."""
    suffix = os.path.splitext(target)[1].lower()
    return suffix if suffix in _COMPRESSION_SUFFIXES else ""


def split_extension(target: str) -> tuple[str, str]:
    """Split "a/items.csv.gz" into "a/items" and ".csv.gz"."""
    uncompressed = target[: len(target) - len(compression_suffix(target))]
    stem = os.path.splitext(uncompressed)[0]
    return stem, target[len(stem) :]


def format_suffix(target: str) -> str:
    """Return the suffix that names a file's format, in one spelling: ".jsonl" for "a.NDJSON.gz"."""
    suffix = split_extension(target)[1].lower().removesuffix(compression_suffix(target))
    return _SUFFIX_SYNONYMS.get(suffix, suffix)


def installed(group: str) -> "EntryPoints":
    """Return a group's entry points. It reads every package's metadata, which is slow."""
    from importlib.metadata import entry_points

    return entry_points(group=group)


def load_entry_point(group: str, name: str) -> Any:
    """Return the class that is registered under a name, or None."""
    entries = installed(group)
    if name not in entries.names:
        return None
    try:
        return entries[name].load()
    except ImportError as error:
        raise CrawlkitError(
            f"The output for {name} ({entries[name].value}) cannot be imported: {error}."
            " Install what it lacks."
        ) from error


def unknown_placeholders(target: str) -> list[str]:
    """Return the words in braces that are not placeholders, such as a mistyped {day}."""
    return [word for word in re.findall(r"\{\w+\}", target) if not _PLACEHOLDER.fullmatch(word)]


@attrs.frozen(kw_only=True)
class Placeholders:
    """The values of {name}, {run}, {date} and {time} for one run."""

    spider_name: str
    run: int
    started_at: float
    utc_offset: int  # In seconds, where and when the run began.

    def expand(self, target: str) -> str:
        """Fill in a target's placeholders. Any other text in braces stays as it is."""
        zone = datetime.timezone(datetime.timedelta(seconds=self.utc_offset))
        start = datetime.datetime.fromtimestamp(self.started_at, zone)
        values = {
            # A name must not lead to another folder, or change the parts of a URL.
            "name": re.sub(r"[^\w.-]+", "_", self.spider_name).lstrip(".") or "_",
            "run": str(self.run),
            "date": f"{start:%Y-%m-%d}",
            "time": f"{start:%H%M%S}",
        }
        return _PLACEHOLDER.sub(lambda match: values[match[1]], target)
