"""Events about a run as a whole: its start and end, its verdict and its start requests."""

from crawlkit.model.events.base import Event
from crawlkit.model.history import ChangeCounts
from crawlkit.model.rows import (
    Bloom,
    Invocation,
)
from crawlkit.model.verdicts import Baseline, Verdict


class RunStarted(Event, frozen=True):
    """A new run began."""

    run: int
    incremental: bool
    bloom: Bloom | None = None  # With `seen_filter = "bloom"`.
    utc_offset: int = 0  # Of local time, in seconds.
    format: int = 1  # The job's format at the time.
    full: bool = False  # It skips no GET as seen or unchanged.


class SpiderStarted(Event, frozen=True):
    """A process began work on the current run."""

    invocation: Invocation
    sole_worker: bool = True  # No other worker was crawling.


class RunPaused(Event, frozen=True):
    """A process stopped before the run was finished."""

    reason: str
    sole_worker: bool = True  # Otherwise only this worker has left, and the run goes on.


class RunJudged(Event, frozen=True):
    """The run had nothing left to fetch, and was compared with its baseline."""

    verdict: Verdict


class RunAccepted(Event, frozen=True):
    """An accepted run has published all that waited for its verdict."""

    run: int
    added: int
    changed: int
    removed: int
    baseline: Baseline | None = None  # What the next run is to be compared with.

    @property
    def changes(self) -> ChangeCounts:
        return ChangeCounts(self.added, self.changed, self.removed)


class RunFinished(Event, frozen=True):
    """The run ended, and its outputs have all its items."""

    counts: dict[str, int]


class RunReopened(Event, frozen=True):
    """A finished run has more to do, because of `retry`, `accept` or `replay --commit`."""


class SeedingStarted(Event, frozen=True):
    """`start_requests` is being read from its beginning."""


class SeedRepeated(Event, frozen=True):
    """`start_requests` gave a `dont_filter` request that an earlier reading of it had issued."""

    fingerprint: bytes


class SeedingFinished(Event, frozen=True):
    """`start_requests` was read to its end."""

    skipped: bool = False  # `seen()` or `too_old()` said yes to it.
