"""Stored responses, and the keys under which their bodies are kept."""

from hashlib import sha256
from typing import Protocol

from crawlkit.web.headers import RawHeaders
from crawlkit.web.record import Record

# The run number of bodies that are kept until compaction, whichever run stored them.
CROSS_RUN = 0


class StoredPage(Record, frozen=True):
    """A response. Its body is kept apart, under the key `body`, which is empty if it was not."""

    url: str
    status: int
    headers: RawHeaders
    body: bytes
    size: int
    truncated: bool = False  # The body is shorter than the server said.
    captured: tuple["StoredPage", ...] = ()  # Answers that the page's scripts fetched.
    # The rest of the exchange, for a WARC record. Format 1 kept none of it.
    method: str = "GET"
    request_headers: RawHeaders = []  # Without credentials and cookies.
    http_version: str = ""
    reason: str = ""
    address: str = ""  # The server's IP address.

    @property
    def body_keys(self) -> list[bytes]:
        """The keys of all the stored bodies that belong to this page."""
        return [page.body for page in (self, *self.captured) if page.body]


class CurrentRun(Protocol):
    """The part of a job's state that decides how long a body is kept."""

    run: int
    incremental: bool


def page_key(compressed: bytes, state: CurrentRun) -> bytes:
    """The key for a body: its run, so that an old run's bodies go in one sweep, then its hash."""
    run = CROSS_RUN if state.incremental else state.run
    return run_prefix(run) + sha256(compressed).digest()[:20]


def run_prefix(run: int) -> bytes:
    return run.to_bytes(4, "big")
