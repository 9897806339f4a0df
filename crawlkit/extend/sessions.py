"""The public names for authors of sessions, and of other plugins that use the network."""

from crawlkit.model.errors import ProxyError
from crawlkit.model.request import NO_CALLBACK, RequestSpec
from crawlkit.model.settings import Settings
from crawlkit.net.addresses import is_public
from crawlkit.net.connect import Connector
from crawlkit.net.errors import too_large
from crawlkit.net.http import HttpSession
from crawlkit.net.proxies import parse_proxy
from crawlkit.net.session import Call, Reply, Session
from crawlkit.net.tls import tls_context
from crawlkit.web.cookies import Cookie, Jar, site_of
from crawlkit.web.headers import RawHeaders, header
from crawlkit.web.urls import Url, parse_url

__all__ = [
    "NO_CALLBACK",
    "Call",
    "Connector",
    "Cookie",
    "HttpSession",
    "Jar",
    "ProxyError",
    "RawHeaders",
    "Reply",
    "RequestSpec",
    "Session",
    "Settings",
    "Url",
    "header",
    "is_public",
    "parse_proxy",
    "parse_url",
    "site_of",
    "tls_context",
    "too_large",
]
