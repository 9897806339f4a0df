"""A request as it is stored.

These are stored as arrays: add fields only at the end, with a default.
"""

from hashlib import blake2b

import msgspec

from crawlkit.web.record import Record
from crawlkit.web.urls import Url, split_url

Headers = tuple[tuple[str, str], ...]

NO_CALLBACK = "-"
SITEMAP_CALLBACK = "parse_sitemap"
MAX_PRIORITY = 2**63 - 1


class RequestSpec(Record, frozen=True):
    """What a spider asked for: the plain data behind a `Request`."""

    url: str
    method: str = "GET"
    headers: Headers = ()
    body: bytes = b""
    callback: str = "parse"
    meta: bytes = b""
    priority: int = 0
    dont_filter: bool = False
    once: bool = False
    published: str = ""
    proxy: str = ""
    sid: str = ""
    referer: str = ""
    # Set-Cookie values, to go into the session's jar as if this URL had sent them.
    cookies: tuple[str, ...] = ()
    cb_kwargs: bytes = b""  # Packed, as `meta` is.
    errback: str = ""  # The name of a method of the spider.
    # Found by `follow_all`: drop it at its headers if it is a video, image or archive.
    skip_binary: bool = False


def fingerprint(spec: RequestSpec, url: Url | None = None) -> bytes:
    """The URL's key, then a hash of whatever else sets the request apart from a plain GET.

    So all the requests for one URL are neighbours in the seen-set.
    """
    key = (url or split_url(spec.url)).key
    if spec.method == "GET" and not spec.body and not spec.sid:
        return key
    rest = msgspec.msgpack.encode((spec.method, spec.sid, spec.body))
    return key + blake2b(rest, digest_size=16).digest()
