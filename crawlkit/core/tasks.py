"""A request as it is stored and queued.

These are stored as arrays: add fields only at the end, with a default.
"""

import struct
from hashlib import blake2b

import msgspec

from crawlkit.core.urls import Url, split_url

Headers = tuple[tuple[str, str], ...]
RawHeaders = list[tuple[bytes, bytes]]

NO_CALLBACK = "-"
SITEMAP_CALLBACK = "parse_sitemap"
MAX_PRIORITY = 2**63 - 1

# A host's queue has three lanes: requests with a due time (retries and redirects), new requests,
# and failures that are held until we know whether the host is down.
DUE, NEW, HELD = b"\0d", b"\0n", b"\0h"
_TWO_NUMBERS = struct.Struct(">QQ")


class Record(msgspec.Struct, frozen=True, array_like=True, gc=False):
    pass


class Ask(Record, frozen=True):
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


def fingerprint(ask: Ask, url: Url | None = None) -> bytes:
    """The URL's key, then a hash of whatever else sets the request apart from a plain GET.

    So all the requests for one URL are neighbours in the seen-set.
    """
    key = (url or split_url(ask.url)).key
    if ask.method == "GET" and not ask.body and not ask.sid:
        return key
    rest = msgspec.msgpack.encode((ask.method, ask.sid, ask.body))
    return key + blake2b(rest, digest_size=16).digest()


class Task(Record, frozen=True):
    """An ask, with where it came from and how far it has got."""

    id: int  # The sequence number of its RequestIssued.
    ask: Ask
    fingerprint: bytes
    as_of: int  # The run whose view of `seen()` it keeps.
    parent: int = 0  # The id of the task whose page linked to it.
    depth: int = 0
    start: bool = False
    public: bool = False  # It descends from a page at a public address.
    lifo: bool = False
    walk: bytes = b""
    walk_id: int = 0
    previous: int = 0  # The sequence number of the latest event about it.
    due: float | None = None
    held: str = ""  # Why it will fail, if its host proves to be up.
    hop: Ask | None = None  # Where redirects have led it.
    hops: int = 0
    temporary: bool = False  # One of those redirects was temporary.
    attempts: int = 0  # Failed attempts that count against `retries`.
    tries: int = 0  # All failed attempts.
    tried_at: float = 0.0
    status: int = 0
    reprieved: bool = False
    asked_again: int = 0

    @property
    def current(self) -> Ask:
        return self.hop or self.ask

    @property
    def url(self) -> Url:
        return split_url((self.hop or self.ask).url)

    @property
    def child_depth(self) -> int:
        """A sitemap is no step: the pages that it lists are as near as it is."""
        return self.depth + (self.ask.callback != SITEMAP_CALLBACK)

    @property
    def slot(self) -> bytes:
        """Its key in the frontier, which sorts by host, lane and turn."""
        host = self.url.host.encode()
        if self.held:
            return host + HELD + _TWO_NUMBERS.pack(int(self.tried_at * 1e6), self.id)
        if self.due is not None:
            return host + DUE + _TWO_NUMBERS.pack(int(self.due * 1e6), self.id)
        turn = MAX_PRIORITY - self.id if self.lifo else self.id
        return host + NEW + _TWO_NUMBERS.pack(MAX_PRIORITY - self.ask.priority, turn)


def priority_of(slot: bytes) -> int:
    """For a slot in the lane of new requests."""
    return MAX_PRIORITY - int.from_bytes(slot[-16:-8], "big")


def landing(task: Task) -> bytes:
    """The fingerprint of the other page that redirects led a GET to, or nothing."""
    # With no callback nothing is parsed, so the other page is still to be done.
    if task.hop is None or task.ask.method != "GET" or task.ask.callback == NO_CALLBACK:
        return b""
    key = fingerprint(task.hop)
    return b"" if key == task.fingerprint else key


class StoredPage(Record, frozen=True):
    """A response. Its body is kept apart, under `body`, which is empty if it was not kept."""

    url: str
    status: int
    headers: RawHeaders
    body: bytes
    size: int


def header(headers: RawHeaders, name: bytes) -> bytes | None:
    """The first value under a name. Raw headers' names are in lower case."""
    for key, value in headers:
        if key == name:
            return value
    return None
