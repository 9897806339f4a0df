"""What rules work on: the tables, the time, and the events that they have added."""

from collections.abc import Callable, Collection
from typing import Concatenate, ParamSpec

from crawlkit.model.events import Event
from crawlkit.model.schema import Rows
from crawlkit.rules.apply import apply
from crawlkit.rules.tables import Tables

P = ParamSpec("P")


class Transaction(Tables):
    def __init__(self, rows: Rows, now: float = 0.0) -> None:
        super().__init__(rows)
        self.begin(now)

    def begin(
        self, now: float, lost_leases: Collection[int] = (), *, other_workers: bool = False
    ) -> None:
        """Make ready for a rule."""
        self.now = now
        self.lost_leases = lost_leases  # The tasks that another worker has taken over.
        self.other_workers = other_workers  # Another worker is crawling.
        self.emitted: list[Event] = []
        # Fingerprints that will be duplicates for the rest of the run, once this is committed.
        self.settled: list[bytes] = []

    @property
    def next_seq(self) -> int:
        """The sequence number that the next event will have."""
        return self.state.seq + 1

    def stamp(self) -> tuple[int, float]:
        """The `seq` and `at` of the next event."""
        return self.state.seq + 1, self.now

    def emit(
        self, kind: Callable[Concatenate[int, float, P], Event], *args: P.args, **kwargs: P.kwargs
    ) -> None:
        """Add an event of this kind, with the next sequence number and the current time."""
        self.append(kind(self.state.seq + 1, self.now, *args, **kwargs))

    def append(self, event: Event) -> None:
        """Add a complete event. It is applied at once, so that the next decision sees it."""
        apply(self, event)
        self.emitted.append(event)
