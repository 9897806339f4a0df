"""A request as it is stored.

These are stored as arrays: add fields only at the end, with a default.
"""

from hashlib import blake2b

import attrs
import msgspec
from msgspec.structs import replace

from crawlkit.web.record import Record
from crawlkit.web.urls import Url, split_url, url_key

Headers = tuple[tuple[str, str], ...]

NO_CALLBACK = "-"
SITEMAP_CALLBACK = "parse_sitemap"
MAX_PRIORITY = 2**63 - 1
ANY_STATUS = 0
NO_COOKIES = "-"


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
    # `Fingerprinter` sets these two, and only where they change this URL's fingerprint. They are
    # stored here so that the log gives the same fingerprints after the job's list has changed.
    ignored_params: tuple[str, ...] = ()
    with_route: bool = False
    # The large entries of `meta` and `cb_kwargs`, each packed alone. See `large_values`.
    large_meta: tuple[bytes, ...] = ()
    large_cb_kwargs: tuple[bytes, ...] = ()
    # The URLs that have redirected to this one, in order, each with the status that it gave.
    redirects: tuple[tuple[str, int], ...] = ()

    # The rest is for adapters, whose spiders follow another framework's rules.
    handle_statuses: tuple[int, ...] = ()  # Added to the setting. ANY_STATUS stands for all.
    cookie_jar: str = ""  # In place of its session's. With NO_COOKIES, none are sent or kept.
    variant: str = ""  # Requests that differ in this are not duplicates.
    any_domain: bool = False  # `allowed_domains` does not apply to it, or to its redirects.
    depth: int | None = None  # What `max_depth` is compared with, in place of our own count.

    version: bytes = b""  # Packed. It changes when the page does.

    def handles(self, status: int, setting: frozenset[int]) -> bool:
        """Whether this status goes to the callback as it is. `setting` is `handle_statuses`."""
        own = self.handle_statuses
        return status in setting or status in own or ANY_STATUS in own


def fingerprint(spec: RequestSpec, url: Url | None = None) -> bytes:
    """The key that duplicate requests share. Pass `url` if `spec.url` has been split already.

    It is the URL's key, then a hash of whatever else sets the request apart from a plain GET.
    So all the requests for one URL are neighbours in the seen-set.
    """
    url = url or split_url(spec.url)
    if spec.ignored_params or spec.with_route:
        key = url_key(url, spec.ignored_params, with_route=spec.with_route)
    else:
        key = url.key
    if spec.method == "GET" and not spec.body and not spec.sid and not spec.variant:
        return key
    rest = msgspec.msgpack.encode((spec.method, spec.sid, spec.body)) + spec.variant.encode()
    return key + blake2b(rest, digest_size=16).digest()


@attrs.frozen
class Fingerprinter:
    """Applies one job's rules on which parts of a URL name its page.

    A `Request` knows no job, so this is applied as requests enter the crawl.
    """

    ignored_params: tuple[str, ...] = ()
    # The sessions in which `#/route` names a page, as it does in a browser.
    routed_sids: frozenset[str] = frozenset()

    def apply(self, spec: RequestSpec, key: bytes) -> tuple[RequestSpec, bytes]:
        """The spec and its fingerprint under these rules. `key` is its fingerprint so far.

        An empty key, which marks a URL that cannot be fetched, stays empty.
        """
        text = spec.url
        may_have_params = self.ignored_params and ("?" in text or ";" in text)
        may_have_route = self.routed_sids and "#" in text
        was_marked = spec.ignored_params or spec.with_route
        if not key or not (may_have_params or may_have_route or was_marked):
            return spec, key

        url = split_url(text)
        has_ignored = url_key(url, self.ignored_params) != url.key
        marked = replace(
            spec,
            ignored_params=self.ignored_params if has_ignored else (),
            with_route=spec.sid in self.routed_sids and bool(url.route),
        )
        return marked, fingerprint(marked, url)

    def mark(self, spec: RequestSpec) -> RequestSpec:
        """The spec, such that `fingerprint` follows these rules. Its URL must be fetchable."""
        return self.apply(spec, fingerprint(spec))[0]
