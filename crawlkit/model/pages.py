"""Stored responses, and the keys under which their bodies are kept."""

from hashlib import sha256

from crawlkit.model.rows import JobState
from crawlkit.web.headers import RawHeaders
from crawlkit.web.record import Record

# Kept until compaction, whichever run stored it.
CROSS_RUN = 0


class StoredPage(Record, frozen=True):
    """A response. Its body is kept apart, under `body`, which is empty if it was not kept."""

    url: str
    status: int
    headers: RawHeaders
    body: bytes
    size: int


def page_key(compressed: bytes, state: JobState) -> bytes:
    """A content hash. The run comes first, so that an old run's pages go in one sweep."""
    return (
        run_prefix(CROSS_RUN if state.incremental else state.run) + sha256(compressed).digest()[:20]
    )


def run_prefix(run: int) -> bytes:
    return run.to_bytes(4, "big")
