"""The public names for authors of outputs, sessions and job stores."""

from crawlkit.concurrency import Signal
from crawlkit.frontier.pacing import HostThrottle, Wait, fresh_rules, next_step, take_slot
from crawlkit.model.errors import ProxyError, StorageError, UsageError
from crawlkit.model.events import Event, RunFinished, RunPaused, SpiderStarted
from crawlkit.model.leases import Lease, LeaseBatch, LeaseKind
from crawlkit.model.request import NO_CALLBACK, RequestSpec
from crawlkit.model.schema import FRONTIER, TABLE_NAMES, Pair, Table
from crawlkit.model.settings import Settings
from crawlkit.net.addresses import is_public
from crawlkit.net.connect import Connector
from crawlkit.net.decompress import Decompressor
from crawlkit.net.errors import too_large
from crawlkit.net.http import HttpSession
from crawlkit.net.proxies import parse_proxy
from crawlkit.net.relay import Relay
from crawlkit.net.session import Call, Reply, Session
from crawlkit.outputs.databases.base import DatabaseOutput
from crawlkit.outputs.destinations.paths import sync_folder
from crawlkit.outputs.extras import require
from crawlkit.outputs.file import AppendingOutput, FileOutput
from crawlkit.outputs.output import Output
from crawlkit.outputs.values import to_json, to_text
from crawlkit.outputs.waiting import Unreachable, retry_until_reachable, until_paused
from crawlkit.rules.transaction import Transaction
from crawlkit.store.codec import FORMAT, Codec, check_format
from crawlkit.store.interfaces import (
    Coordinator,
    Frontier,
    JobReader,
    JobWriter,
    Kinds,
    Maintenance,
    StagedJob,
    Worker,
)
from crawlkit.store.opening import JobLocation
from crawlkit.store.overlay import Overlay
from crawlkit.text.redaction import redact
from crawlkit.web.cookies import Cookie, Jar, site_of
from crawlkit.web.headers import RawHeaders, header
from crawlkit.web.urls import Url, parse_url

__all__ = [
    "FORMAT",
    "FRONTIER",
    "NO_CALLBACK",
    "TABLE_NAMES",
    "AppendingOutput",
    "Call",
    "Codec",
    "Connector",
    "Cookie",
    "Coordinator",
    "DatabaseOutput",
    "Decompressor",
    "Event",
    "FileOutput",
    "Frontier",
    "HostThrottle",
    "HttpSession",
    "Jar",
    "JobLocation",
    "JobReader",
    "JobWriter",
    "Kinds",
    "Lease",
    "LeaseBatch",
    "LeaseKind",
    "Maintenance",
    "Output",
    "Overlay",
    "Pair",
    "ProxyError",
    "RawHeaders",
    "Relay",
    "Reply",
    "RequestSpec",
    "RunFinished",
    "RunPaused",
    "Session",
    "Settings",
    "Signal",
    "SpiderStarted",
    "StagedJob",
    "StorageError",
    "Table",
    "Transaction",
    "Unreachable",
    "Url",
    "UsageError",
    "Wait",
    "Worker",
    "check_format",
    "fresh_rules",
    "header",
    "is_public",
    "next_step",
    "parse_proxy",
    "parse_url",
    "redact",
    "require",
    "retry_until_reachable",
    "site_of",
    "sync_folder",
    "take_slot",
    "to_json",
    "to_text",
    "too_large",
    "until_paused",
]
