"""What rules work on: the tables, the time, and the events that they have added."""

from collections.abc import Collection

from crawlkit.core.apply import apply
from crawlkit.core.books import Books
from crawlkit.core.events import Event
from crawlkit.core.tables import Rows


class Ledger(Books):
    def __init__(self, rows: Rows, now: float = 0.0) -> None:
        super().__init__(rows)
        self.begin(now)

    def begin(self, now: float, stale: Collection[int] = (), *, company: bool = False) -> None:
        """Make ready for a rule."""
        self.now = now
        self.stale = stale  # The tasks that another worker has taken over.
        self.company = company  # Another worker is crawling.
        self.emitted: list[Event] = []
        # Fingerprints that will be duplicates for the rest of the run, once this is committed.
        self.settled: list[bytes] = []

    def stamp(self) -> tuple[int, float]:
        """The `seq` and `at` of the next event."""
        return self.state.seq + 1, self.now

    def emit(self, event: Event) -> None:
        """Applied at once, so that the next decision sees it."""
        apply(self, event)
        self.emitted.append(event)
