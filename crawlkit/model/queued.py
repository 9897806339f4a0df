"""A request in the frontier.

These are stored as arrays: add fields only at the end, with a default.
"""

import struct
from hashlib import blake2b
from typing import Self

from msgspec import msgpack
from msgspec.structs import replace

from crawlkit.model import large_values
from crawlkit.model.pages import StoredPage
from crawlkit.model.request import (
    MAX_PRIORITY,
    NO_CALLBACK,
    SITEMAP_CALLBACK,
    RequestSpec,
    fingerprint,
)
from crawlkit.web.record import Record
from crawlkit.web.urls import Url, split_url

# A host's queue has three sub-queues: requests with a due time (retries and redirects), new
# requests, and failures that are parked until we know whether the host is down.
DUE, NEW, PARKED = b"\0d", b"\0n", b"\0h"
# The due time that puts a request at the head of its host's queue, before any retry.
DUE_FIRST = 0.0
# Follows the fingerprint of a request that only checks whether its page is gone.
CHECK_SUFFIX = b"?"
_TWO_NUMBERS = struct.Struct(">QQ")


class Ending(Record, frozen=True):
    """How a request will end, once its errback has run."""

    cause: str
    status: int
    missing: bool = False  # It ends as a missing page, not as a failure.
    traceback: str = ""
    error_type: str = ""
    error_message: str = ""


class QueuedRequest(Record, frozen=True):
    """A RequestSpec, with where it came from and how far it has got."""

    id: int  # The sequence number of its RequestIssued.
    spec: RequestSpec
    fingerprint: bytes

    # Where it came from.
    as_of: int  # `seen()` in its callback answers as it would have when this run began.
    parent: int = 0  # The id of the request whose page linked to it.
    depth: int = 0
    start: bool = False  # It is one of the start requests.
    public: bool = False  # It descends from a page at a public address.
    lifo: bool = False  # It goes before older requests of its priority.
    walk: bytes = b""  # The key of the id walk that issued it.
    walk_id: int = 0

    # Where it stands.
    previous: int = 0  # The sequence number of the latest event about it.
    due: float | None = None  # The earliest time for a retry or redirect. None if it is new.
    pending_failure: str = ""  # Set while it is parked: why it fails if its host proves to be up.

    # Its redirects so far.
    redirect_target: RequestSpec | None = None
    redirect_count: int = 0
    temporary: bool = False  # At least one of them was not a 301 or a 308.

    # Its failed attempts so far.
    retries_used: int = 0  # Those that count against `retries`.
    total_failures: int = 0  # Also those that were a proxy's fault, or came before an outage.
    tried_at: float = 0.0  # When the latest one was recorded.
    status: int = 0  # The latest one's HTTP status, or 0 if it got no answer.
    extra_retry_used: bool = False  # See `fetch_policy.after_host_is_up`.
    callback_retries: int = 0  # How often its callback has yielded it again.
    failed_after_redirect: bool = False  # The latest one failed at a redirect's target.

    redirected_at: float = 0.0  # When the first request of its current redirects was sent.
    parent_page: bytes = b""  # The fingerprint of `parent`.

    # Only for a request with an errback.
    error_page: StoredPage | None = None  # The answer to its latest failed attempt.
    ending: Ending | None = None  # If set, all that is left is to run the errback.

    in_full: bool = False  # It is sent with no validator.
    is_check: bool = False  # It only asks whether the page is gone, and runs no callback.
    is_unlinked: bool = False  # It was carried into a run in which no link had led to it.

    @property
    def current(self) -> RequestSpec:
        """What to send next: the request itself, or the redirect that it has reached."""
        return self.redirect_target or self.spec

    @property
    def url(self) -> Url:
        return split_url((self.redirect_target or self.spec).url)

    @property
    def child_depth(self) -> int:
        """The depth of its page's links. The pages in a sitemap are as deep as the sitemap."""
        if self.spec.callback == SITEMAP_CALLBACK:
            return self.depth
        return self.depth + 1

    @property
    def frontier_key(self) -> bytes:
        """Its key in the frontier, which sorts by host, then sub-queue, then order of sending."""
        host = self.url.host.encode()
        if self.pending_failure:
            return host + PARKED + _TWO_NUMBERS.pack(int(self.tried_at * 1e6), self.id)
        if self.due is not None:
            return host + DUE + _TWO_NUMBERS.pack(int(self.due * 1e6), self.id)
        order = MAX_PRIORITY - self.id if self.lifo else self.id
        return host + NEW + _TWO_NUMBERS.pack(MAX_PRIORITY - self.spec.priority, order)

    @property
    def page_id(self) -> bytes:
        """What identifies its page from run to run. It begins with the fingerprint."""
        spec = self.spec
        if not spec.dont_filter:
            return self.fingerprint
        # Unfiltered requests can bring one URL to several callbacks, or with different meta.
        variant = msgpack.encode((spec.callback, large_values.identities(spec)))
        return self.fingerprint + blake2b(variant, digest_size=8).digest()

    @property
    def failure_key(self) -> bytes:
        """Its key in FAILED. Equal unfiltered requests fail one by one."""
        if self.spec.dont_filter:
            return self.fingerprint + self.id.to_bytes(8)
        return self.fingerprint

    def without_redirects(self) -> Self:
        """The request, starting again from its own URL."""
        return replace(
            self, redirect_target=None, redirect_count=0, temporary=False, redirected_at=0.0
        )

    def for_new_attempt(self) -> Self:
        """The request as it was first queued, with all its retries."""
        return replace(
            self.without_redirects(),
            due=None,
            pending_failure="",
            retries_used=0,
            total_failures=0,
            callback_retries=0,
            extra_retry_used=False,
            failed_after_redirect=False,
            error_page=None,
            ending=None,
        )


def priority_of(frontier_key: bytes) -> int:
    """The priority of a request in the sub-queue of new requests."""
    return MAX_PRIORITY - int.from_bytes(frontier_key[-16:-8], "big")


def final_fingerprint(queued: QueuedRequest) -> bytes:
    """The fingerprint of the other page that redirects led a GET to, or b"" if there is none."""
    if queued.redirect_target is None or queued.spec.method != "GET":
        return b""
    # With no callback nothing is parsed, so the other page is still to be done.
    if queued.spec.callback == NO_CALLBACK:
        return b""
    key = fingerprint(queued.redirect_target)
    return b"" if key == queued.fingerprint else key
