"""The public names for authors of outputs, sessions and job stores."""

from crawlkit.core.errors import StorageError, UsageError
from crawlkit.core.masking import mask
from crawlkit.outputs.appending import AppendingOutput
from crawlkit.outputs.cells import free_name, to_json, to_text
from crawlkit.outputs.database import DatabaseOutput
from crawlkit.outputs.file import FileOutput
from crawlkit.outputs.output import Output
from crawlkit.outputs.registry import require
from crawlkit.outputs.waiting import Unreachable, patiently, until_paused

__all__ = [
    "AppendingOutput",
    "DatabaseOutput",
    "FileOutput",
    "Output",
    "StorageError",
    "Unreachable",
    "UsageError",
    "free_name",
    "mask",
    "patiently",
    "require",
    "to_json",
    "to_text",
    "until_paused",
]
