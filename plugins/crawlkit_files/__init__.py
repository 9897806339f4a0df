"""Downloads the files that items name. See docs/files.md."""

from crawlkit_files.names import path_for
from crawlkit_files.plugin import Files

__all__ = ["Files", "path_for"]
