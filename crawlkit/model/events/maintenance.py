"""Events that `replay --commit`, a migration or a compaction writes."""

from crawlkit.model.events.base import Event
from crawlkit.model.history import ChangeCounts
from crawlkit.model.rows import (
    Invocation,
    JobState,
)
from crawlkit.model.verdicts import Baseline, RunProfile


class Replayed(Event, frozen=True):
    """`replay --commit` began to change the job."""

    invocation: Invocation | None = None  # Of the spider that was replayed.


class UpgradeStarted(Event, frozen=True):
    """The rows that follow are those that a job of format 1 lacked."""


class JobUpgraded(Event, frozen=True):
    """A job of format 1 was given a baseline, and its finished runs count as accepted."""

    baseline: Baseline
    profile: RunProfile  # Of the current run so far.
    accepted_run: int
    accepted_seq: int
    accepted_at: float
    changes: ChangeCounts


class Compacted(Event, frozen=True):
    """The tables start again from here. Whatever is left before it is only history."""

    state: JobState
    items_after: int  # `--drop-items` may have taken any item up to this event.


class RowsSet(Event, frozen=True):
    """Sets rows directly, where no other event says what they are.

    It takes a sequence number for each row, so that checkpoints are spaced by the work done.
    """

    table: str
    rows: bytes  # A packed list of keys and values; None deletes.
