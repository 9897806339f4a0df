"""A request in the frontier.

It is stored as an array: add fields only at the end, with a default.
"""

import struct

from crawlkit.model.request import (
    MAX_PRIORITY,
    NO_CALLBACK,
    SITEMAP_CALLBACK,
    RequestSpec,
    fingerprint,
)
from crawlkit.web.record import Record
from crawlkit.web.urls import Url, split_url

# A host's queue has three lanes: requests with a due time (retries and redirects), new requests,
# and failures that are held until we know whether the host is down.
DUE, NEW, HELD = b"\0d", b"\0n", b"\0h"
_TWO_NUMBERS = struct.Struct(">QQ")


class QueuedRequest(Record, frozen=True):
    """An ask, with where it came from and how far it has got."""

    id: int  # The sequence number of its RequestIssued.
    spec: RequestSpec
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
    pending_failure: str = ""  # Why it will fail, if its host proves to be up.
    redirect_target: RequestSpec | None = None  # Where redirects have led it.
    redirect_count: int = 0
    temporary: bool = False  # One of those redirects was temporary.
    retries_used: int = 0  # Failed attempts that count against `retries`.
    total_failures: int = 0  # All failed attempts.
    tried_at: float = 0.0
    status: int = 0
    extra_retry_used: bool = False
    callback_retries: int = 0

    @property
    def current(self) -> RequestSpec:
        return self.redirect_target or self.spec

    @property
    def url(self) -> Url:
        return split_url((self.redirect_target or self.spec).url)

    @property
    def child_depth(self) -> int:
        """A sitemap is no step: the pages that it lists are as near as it is."""
        return self.depth + (self.spec.callback != SITEMAP_CALLBACK)

    @property
    def frontier_key(self) -> bytes:
        """Its key in the frontier, which sorts by host, lane and turn."""
        host = self.url.host.encode()
        if self.pending_failure:
            return host + HELD + _TWO_NUMBERS.pack(int(self.tried_at * 1e6), self.id)
        if self.due is not None:
            return host + DUE + _TWO_NUMBERS.pack(int(self.due * 1e6), self.id)
        turn = MAX_PRIORITY - self.id if self.lifo else self.id
        return host + NEW + _TWO_NUMBERS.pack(MAX_PRIORITY - self.spec.priority, turn)


def priority_of(frontier_key: bytes) -> int:
    """For a slot in the lane of new requests."""
    return MAX_PRIORITY - int.from_bytes(frontier_key[-16:-8], "big")


def final_fingerprint(queued: QueuedRequest) -> bytes:
    """The fingerprint of the other page that redirects led a GET to, or nothing."""
    # With no callback nothing is parsed, so the other page is still to be done.
    if (
        queued.redirect_target is None
        or queued.spec.method != "GET"
        or queued.spec.callback == NO_CALLBACK
    ):
        return b""
    key = fingerprint(queued.redirect_target)
    return b"" if key == queued.fingerprint else key
