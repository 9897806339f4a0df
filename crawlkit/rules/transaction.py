"""What rules work on: the tables, the time, and the events that they have added."""

from collections.abc import Callable, Collection, Mapping
from typing import Concatenate, ParamSpec, TypeVar

from msgspec import msgpack

from crawlkit.model.events import Event, RowsSet
from crawlkit.model.schema import Rows, Table
from crawlkit.rules.apply import apply
from crawlkit.rules.tables import Tables

P = ParamSpec("P")
T = TypeVar("T")


class Transaction(Tables):
    """A rule reads the tables through this, and changes them only by emitting events."""

    def __init__(self, rows: Rows, now: float = 0.0) -> None:
        super().__init__(rows)
        self.begin(now)

    def begin(
        self, now: float, lost_leases: Collection[int] = (), *, other_workers: bool = False
    ) -> None:
        """Start a new commit, with no events yet."""
        self.now = now
        self.lost_leases = lost_leases  # The ids of requests that another worker has taken over.
        self.other_workers = other_workers  # Another worker is crawling.
        self.emitted: list[Event] = []
        # Fingerprints that will be duplicates for the rest of the run, once this is committed.
        self.settled: list[bytes] = []

    @property
    def next_seq(self) -> int:
        """The sequence number that the next event will have."""
        return self.state.seq + 1

    def emit(
        self, kind: Callable[Concatenate[int, float, P], Event], *args: P.args, **kwargs: P.kwargs
    ) -> None:
        """Add an event of this kind, with the next sequence number and the current time."""
        self.append(kind(self.state.seq + 1, self.now, *args, **kwargs))

    def set_rows(self, table: Table[T], rows: Mapping[bytes, T | None]) -> None:
        """Emit a RowsSet that gives those keys those rows. None deletes a row."""
        pairs = [(key, None if row is None else table.encode(row)) for key, row in rows.items()]
        if pairs:
            last_seq = self.state.seq + len(pairs)
            self.append(RowsSet(last_seq, self.now, table.name, msgpack.encode(pairs)))

    def append(self, event: Event) -> None:
        """Add a complete event. It is applied at once, so that the next decision sees it."""
        apply(self, event)
        self.emitted.append(event)


# Reads the tables and emits events. It has no I/O and no clock.
Rule = Callable[[Transaction], object]
