"""The keys under which bodies are stored."""

from hashlib import sha256

from crawlkit.core.records import State

# Kept until compaction, whichever run stored it.
LASTING = 0


def page_key(compressed: bytes, state: State) -> bytes:
    """A content hash. The run comes first, so that an old run's pages go in one sweep."""
    return (
        run_prefix(LASTING if state.incremental else state.run) + sha256(compressed).digest()[:20]
    )


def run_prefix(run: int) -> bytes:
    return run.to_bytes(4, "big")
