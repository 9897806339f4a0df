"""A run's counts, across all its restarts."""

from collections.abc import Mapping
from typing import Any, Self

import attrs

from crawlkit.model.rows import JobState
from crawlkit.rules.fetching.scope import OFFSITE, ROBOTS, SEEN


@attrs.frozen
class Stats:
    """What `--json` prints. docs/spiders.md says what each figure counts."""

    run: int
    items_scraped: int
    items_updated: int
    requests_count: int
    pages_count: int
    unchanged_pages_count: int
    missing_count: int
    failed_requests_count: int
    retries_count: int
    redirects_count: int
    duplicate_requests_count: int
    offsite_requests_count: int
    robots_disallowed_count: int
    skipped_requests_count: int
    response_bytes: int
    pending: int
    elapsed_seconds: float
    dropped_requests: dict[str, int]
    dropped_items: dict[str, int]
    statuses: dict[str, int]
    clean: bool  # Nothing has failed, and a start request was crawled.

    @classmethod
    def of(cls, state: JobState) -> Self:
        """The figures of the job's current run."""
        counts = state.counts
        dropped = _under("dropped:", counts)
        return cls(
            run=state.run,
            items_scraped=counts.get("items", 0),
            items_updated=counts.get("updates", 0),
            requests_count=counts.get("requests", 0),
            pages_count=counts.get("pages", 0),
            unchanged_pages_count=counts.get("unchanged", 0),
            missing_count=counts.get("missing", 0),
            failed_requests_count=counts.get("failed", 0),
            retries_count=counts.get("retries", 0),
            redirects_count=counts.get("redirects", 0),
            duplicate_requests_count=counts.get("duplicates", 0),
            offsite_requests_count=dropped.get(OFFSITE, 0),
            robots_disallowed_count=dropped.get(ROBOTS, 0),
            skipped_requests_count=dropped.get(SEEN, 0),
            response_bytes=counts.get("bytes", 0),
            pending=state.pending,
            elapsed_seconds=round(state.elapsed, 6),
            dropped_requests=dropped,
            dropped_items=_under("item dropped:", counts),
            statuses=_under("status:", counts),
            clean=state.clean,
        )

    def to_dict(self) -> dict[str, Any]:
        return attrs.asdict(self)


def _under(prefix: str, counts: Mapping[str, int]) -> dict[str, int]:
    """The counts whose names have this prefix, without it."""
    return {name.removeprefix(prefix): n for name, n in counts.items() if name.startswith(prefix)}
