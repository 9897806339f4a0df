"""The request that a browser sends after a redirect."""

import re
from urllib.parse import quote_from_bytes

from msgspec.structs import replace

from crawlkit.model.queued import QueuedRequest, final_fingerprint
from crawlkit.model.request import NO_CALLBACK, RequestSpec
from crawlkit.web.headers import REDIRECT_STATUSES, RawHeaders, header
from crawlkit.web.urls import (
    Url,
    inherit_credentials,
    is_same_origin_or_upgrade,
    parse_url,
    referrer,
    split_url,
)

MAX_HOPS = 20
PERMANENT = frozenset({301, 308})

_LOGIN_PATH = re.compile(r"((log|sign)[-_]?[io]n|authori[sz]e)(\.\w+)?/?$", re.IGNORECASE)
_ASCII = bytes(range(0x20, 0x7F))
_BODY_HEADERS = frozenset(
    {"content-type", "content-length", "content-encoding", "content-language", "content-location"}
)
# Any other header may be a secret, so it stays with the origin that it was given for.
_CROSS_ORIGIN_HEADERS = _BODY_HEADERS | {"accept", "accept-language", "range", "user-agent"}


def redirect_location(status: int, headers: RawHeaders) -> bytes | None:
    """Return where an answer redirects to, if it does."""
    return header(headers, b"location") if status in REDIRECT_STATUSES else None


def location_text(location: bytes) -> str:
    """Return a Location header as text. Browsers escape its raw bytes, whatever their encoding."""
    return quote_from_bytes(location, safe=_ASCII)


def login_key(url: Url) -> bytes:
    """Return one key for all of `/login?next=…`, or nothing if the path names no login form."""
    return split_url(url.origin + url.path).key if _LOGIN_PATH.search(url.path) else b""


def landing_of(queued: QueuedRequest) -> str:
    """Return where a temporary redirect has led a GET, or "" if none has led it to another page."""
    is_download = queued.spec.callback == NO_CALLBACK
    if not (queued.temporary and (is_download or final_fingerprint(queued))):
        return ""
    url = queued.url
    # A login form's query names the page to return to, and may hold a new token each time.
    return url.origin + url.path if login_key(url) else url.bare


def next_hop(spec: RequestSpec, status: int, location: bytes) -> RequestSpec | None:
    """Return the request that follows a redirect, or None if its location cannot be fetched.

    A refresh counts as a redirect, with its page's own status.
    """
    source = split_url(spec.url)
    target = parse_url(location_text(location), source.bare)
    if target is None:
        return None
    url, headers = inherit_credentials(target, source).text, spec.headers
    if not is_same_origin_or_upgrade(source, target):
        headers = tuple(pair for pair in headers if pair[0].lower() in _CROSS_ORIGIN_HEADERS)
    referer = referrer(split_url(spec.referer), target) if spec.referer else ""
    redirects = (*spec.redirects, (source.bare, status))
    # The request's own cookies went into the jar with its first hop.
    hop = replace(spec, url=url, headers=headers, referer=referer, cookies=(), redirects=redirects)
    if _becomes_get(spec.method, status):
        headers = tuple(pair for pair in headers if pair[0].lower() not in _BODY_HEADERS)
        return replace(hop, method="GET", body=b"", headers=headers)
    return hop


def _becomes_get(method: str, status: int) -> bool:
    """Whether browsers change the method to GET. A 303 or a refresh changes any but HEAD."""
    if status in (307, 308) or method == "HEAD":
        return False
    return method == "POST" if status in (301, 302) else True
