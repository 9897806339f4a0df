"""The public names for authors of outputs, sessions and job stores."""

from crawlkit.core.codec import FORMAT, Codec, check_format
from crawlkit.core.cookies import Cookie, Jar, site_of
from crawlkit.core.errors import ProxyError, StorageError, UsageError
from crawlkit.core.events import Event, RunFinished, RunPaused, SpiderStarted
from crawlkit.core.leases import Lease, Offer, Purpose
from crawlkit.core.ledger import Ledger
from crawlkit.core.masking import mask
from crawlkit.core.overlay import Overlay
from crawlkit.core.pacing import Pace, Wait, fresh_rules, next_step, take_turn
from crawlkit.core.settings import Settings
from crawlkit.core.tables import FRONTIER, TABLE_NAMES, Pair, Table
from crawlkit.core.tasks import NO_CALLBACK, Ask, RawHeaders, header
from crawlkit.core.urls import Url, parse_url
from crawlkit.job.opening import Address
from crawlkit.job.store import Draft, Kinds, Signal, Store, Worker
from crawlkit.net.addresses import is_public
from crawlkit.net.connect import Connector
from crawlkit.net.decompress import Decompressor, too_large
from crawlkit.net.http import HttpSession
from crawlkit.net.proxies import parse_proxy
from crawlkit.net.relay import Relay
from crawlkit.net.session import Call, Reply, Session
from crawlkit.outputs.appending import AppendingOutput
from crawlkit.outputs.cells import free_name, to_json, to_text
from crawlkit.outputs.database import DatabaseOutput
from crawlkit.outputs.disk import sync_folder
from crawlkit.outputs.file import FileOutput
from crawlkit.outputs.output import Output
from crawlkit.outputs.registry import require
from crawlkit.outputs.waiting import Unreachable, patiently, until_paused

__all__ = [
    "FORMAT",
    "FRONTIER",
    "NO_CALLBACK",
    "TABLE_NAMES",
    "Address",
    "AppendingOutput",
    "Ask",
    "Call",
    "Codec",
    "Connector",
    "Cookie",
    "DatabaseOutput",
    "Decompressor",
    "Draft",
    "Event",
    "FileOutput",
    "HttpSession",
    "Jar",
    "Kinds",
    "Lease",
    "Ledger",
    "Offer",
    "Output",
    "Overlay",
    "Pace",
    "Pair",
    "ProxyError",
    "Purpose",
    "RawHeaders",
    "Relay",
    "Reply",
    "RunFinished",
    "RunPaused",
    "Session",
    "Settings",
    "Signal",
    "SpiderStarted",
    "StorageError",
    "Store",
    "Table",
    "Unreachable",
    "Url",
    "UsageError",
    "Wait",
    "Worker",
    "check_format",
    "free_name",
    "fresh_rules",
    "header",
    "is_public",
    "mask",
    "next_step",
    "parse_proxy",
    "parse_url",
    "patiently",
    "require",
    "site_of",
    "sync_folder",
    "take_turn",
    "to_json",
    "to_text",
    "too_large",
    "until_paused",
]
