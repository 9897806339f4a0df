"""Further public names for authors of databases and destinations."""

from crawlkit.extras import require
from crawlkit.model.errors import StorageError, UsageError
from crawlkit.model.events import ItemRemoved
from crawlkit.outputs.databases.base import (
    CHANGED_AT,
    FIRST_SEEN,
    ID,
    OWN_COLUMNS,
    REMOVED_AT,
    RowRefused,
    times_of,
    utc,
)
from crawlkit.outputs.databases.server import ServerOutput
from crawlkit.outputs.destinations.objects import ObjectDestination
from crawlkit.outputs.output import Output
from crawlkit.outputs.values import column_name, to_json, to_text, unique_name
from crawlkit.outputs.waiting import Unreachable, retry_until_reachable, until_paused
from crawlkit.text.redaction import redact

__all__ = [
    "CHANGED_AT",
    "FIRST_SEEN",
    "ID",
    "OWN_COLUMNS",
    "REMOVED_AT",
    "ItemRemoved",
    "ObjectDestination",
    "Output",
    "RowRefused",
    "ServerOutput",
    "StorageError",
    "Unreachable",
    "UsageError",
    "column_name",
    "redact",
    "require",
    "retry_until_reachable",
    "times_of",
    "to_json",
    "to_text",
    "unique_name",
    "until_paused",
    "utc",
]
