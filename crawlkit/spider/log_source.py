"""What a run's log consumers share: the log, how the run has ended, and notes for its summary."""

import math
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Literal

import attrs
import trio
from structlog.typing import FilteringBoundLogger

from crawlkit.model.rows import JobState
from crawlkit.model.settings import Settings
from crawlkit.spider.logs import make_log
from crawlkit.spider.request import Request
from crawlkit.store.interfaces import JobReader, JobWriter

RunEnding = Literal["finished", "paused"]


class FailureNote(str):
    """A line of the summary that makes the exit code 3."""


def has_failure(notes: Iterable[str]) -> bool:
    return any(isinstance(note, FailureNote) for note in notes)


@attrs.define
class LogSource:
    """What all the log consumers of one run share."""

    store: JobReader
    settings: Settings
    spider_name: str
    job: JobState  # As it was when this process joined the run.
    submit: Callable[[Sequence[Request]], Awaitable[None]] | None = None
    # Set to read a fixed stretch of the log, as `export` does. No cursor is then kept.
    until: int | None = None
    ending: RunEnding | None = None
    # An output can still pause a run that has ended, so actors' loops go on while this is set.
    awaits_outputs: bool = False
    # Where a worker that pauses stops reading, since others may keep the log growing.
    last: float = math.inf
    # Once it is set, consumers no longer wait for events to gather, because the run is ending.
    hurried: trio.Event = attrs.Factory(trio.Event)
    notes: list[str] = attrs.Factory(list)
    log: FilteringBoundLogger = attrs.Factory(make_log)
    output_names: set[str] = attrs.Factory(set)  # Those of this process's outputs.
    # The cursors' names of the consumers that cannot deliver: for `--metrics`.
    failing: set[str] = attrs.Factory(set)

    @property
    def writer(self) -> JobWriter | None:
        """The job, unless it was opened only for reading, as `export` does."""
        return self.store if isinstance(self.store, JobWriter) else None

    @property
    def in_cluster(self) -> bool:
        return self.writer is not None and self.writer.coordinator.shared

    @property
    def head(self) -> int:
        """The last event that the consumers are to read for now."""
        return int(min(self.store.head, self.last))

    def end(self, ending: RunEnding) -> None:
        """End the consumers' loops, once they have caught up."""
        self.ending = ending
        if ending == "paused" and self.in_cluster:
            self.last = self.store.head
        self.hurried.set()
        self.store.grew.fire()

    def note_outputs_done(self) -> None:
        """Let the actors' loops end too, if the run has finished."""
        self.awaits_outputs = False
        self.store.grew.fire()
