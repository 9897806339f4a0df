"""The public names for authors of sessions, and of other plugins that use the network."""

from crawlkit.model.request import NO_CALLBACK, RequestSpec
from crawlkit.model.settings import Settings
from crawlkit.net.addresses import is_public
from crawlkit.net.connect import Connector, proxy_timeout
from crawlkit.net.errors import BodyCutOff, certificate_refused, describe, too_large
from crawlkit.net.http import HttpSession
from crawlkit.net.proxies import ProxyPool
from crawlkit.net.routes import OpenStream, Route, route_to
from crawlkit.net.session import Call, CapturedResponse, Reply, Session
from crawlkit.net.streams import Stream
from crawlkit.net.tls import TlsClient, UnknownIssuer, ca_file_context, tls_context
from crawlkit.net.transport import METHODS_WITH_BODY, NEVER_FORWARDED, IncomingResponse, Transport
from crawlkit.net.tunnels import proxy_fault, proxy_headers, refused_password, wants_password
from crawlkit.net.wire import ResponseHead, ResponseParser, has_body
from crawlkit.rules.fetching.statuses import retry_after
from crawlkit.spider.asyncio_bridge import AsyncioBridge, TrioPortal
from crawlkit.web.cache import BoundedCache
from crawlkit.web.cookies import Cookie, Jar, site_of
from crawlkit.web.headers import RawHeaders, basic_authorization, header, is_redirect, media_type
from crawlkit.web.urls import Url, parse_url, without_credentials

__all__ = [
    "METHODS_WITH_BODY",
    "NEVER_FORWARDED",
    "NO_CALLBACK",
    "AsyncioBridge",
    "BodyCutOff",
    "BoundedCache",
    "Call",
    "CapturedResponse",
    "Connector",
    "Cookie",
    "HttpSession",
    "IncomingResponse",
    "Jar",
    "OpenStream",
    "ProxyPool",
    "RawHeaders",
    "Reply",
    "RequestSpec",
    "ResponseHead",
    "ResponseParser",
    "Route",
    "Session",
    "Settings",
    "Stream",
    "TlsClient",
    "Transport",
    "TrioPortal",
    "UnknownIssuer",
    "Url",
    "basic_authorization",
    "ca_file_context",
    "certificate_refused",
    "describe",
    "has_body",
    "header",
    "is_public",
    "is_redirect",
    "media_type",
    "parse_url",
    "proxy_fault",
    "proxy_headers",
    "proxy_timeout",
    "refused_password",
    "retry_after",
    "route_to",
    "site_of",
    "tls_context",
    "too_large",
    "wants_password",
    "without_credentials",
]
