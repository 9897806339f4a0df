"""The kinds of output and of destination that installed packages add."""

from typing import TYPE_CHECKING, Any

from crawlkit.model.errors import CrawlkitError

if TYPE_CHECKING:
    from importlib.metadata import EntryPoints

# An entry point's name is a suffix such as ".urls", or a URL scheme with no "://".
OUTPUTS = "crawlkit.outputs"
DESTINATIONS = "crawlkit.destinations"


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
