"""The public names for authors of outputs, sessions and job stores.

The classes to subclass are here, with what every kind of plugin needs. Further helpers for each
kind are in `crawlkit.extend.outputs`, `crawlkit.extend.sessions` and `crawlkit.extend.stores`.
"""

from crawlkit.extras import require
from crawlkit.model.errors import StorageError, UsageError
from crawlkit.net.connect import Connector
from crawlkit.net.http import HttpSession
from crawlkit.net.session import Call, Reply, Session
from crawlkit.outputs.databases.base import DatabaseOutput
from crawlkit.outputs.destinations.paths import sync_folder
from crawlkit.outputs.file import AppendingOutput, FileOutput
from crawlkit.outputs.output import Output
from crawlkit.outputs.values import to_json
from crawlkit.outputs.waiting import Unreachable, retry_until_reachable, until_paused
from crawlkit.spider.asyncio_bridge import AsyncioBridge, TrioPortal
from crawlkit.text.redaction import redact
from crawlkit.web.urls import parse_url

__all__ = [
    "AppendingOutput",
    "AsyncioBridge",
    "Call",
    "Connector",
    "DatabaseOutput",
    "FileOutput",
    "HttpSession",
    "Output",
    "Reply",
    "Session",
    "StorageError",
    "TrioPortal",
    "Unreachable",
    "UsageError",
    "parse_url",
    "redact",
    "require",
    "retry_until_reachable",
    "sync_folder",
    "to_json",
    "until_paused",
]
