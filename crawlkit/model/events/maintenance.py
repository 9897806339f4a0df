"""Events that `replay --commit`, a migration or a compaction writes."""

from typing import Any

from crawlkit.model.events.base import Event
from crawlkit.model.rows import Invocation, JobState


class Replayed(Event, frozen=True):
    """`replay --commit` began to change the job."""

    invocation: Invocation | None = None  # Of the spider that was replayed.


class JobUpgraded(Event, frozen=True):
    """A migration is complete."""


class Compacted(Event, frozen=True):
    """The tables start again from here. Whatever is left before it is only history."""

    items_after: int  # `--drop-items` may have taken any item up to this event.
    snapshot: JobState | None = None
    state: list[Any] | None = None  # The snapshot as formats 1 and 2 stored it.


class RowsSet(Event, frozen=True):
    """Sets rows directly, where no other event says what they are.

    It takes a sequence number for each row, so that checkpoints are spaced by the work done.
    """

    table: str
    rows: bytes  # A packed list of keys and values; None deletes.
