"""The public names for authors of outputs, sessions and job stores."""

from crawlkit.core.cookies import Cookie, Jar, site_of
from crawlkit.core.errors import ProxyError, StorageError, UsageError
from crawlkit.core.masking import mask
from crawlkit.core.settings import Settings
from crawlkit.core.tasks import NO_CALLBACK, Ask, RawHeaders, header
from crawlkit.core.urls import Url, parse_url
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
    "NO_CALLBACK",
    "AppendingOutput",
    "Ask",
    "Call",
    "Connector",
    "Cookie",
    "DatabaseOutput",
    "Decompressor",
    "FileOutput",
    "HttpSession",
    "Jar",
    "Output",
    "ProxyError",
    "RawHeaders",
    "Relay",
    "Reply",
    "Session",
    "Settings",
    "StorageError",
    "Unreachable",
    "Url",
    "UsageError",
    "free_name",
    "header",
    "is_public",
    "mask",
    "parse_proxy",
    "parse_url",
    "patiently",
    "require",
    "site_of",
    "sync_folder",
    "to_json",
    "to_text",
    "too_large",
    "until_paused",
]
