"""Downloads the files that items name. See docs/files.md."""

from crawlkit_files.plugin import Files
from crawlkit_files.saved_file import path_for

__all__ = ["Files", "path_for"]
