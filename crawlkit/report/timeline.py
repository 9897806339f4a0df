"""A run's pages, restarts and outages, on a clock that stops while no process runs."""

from collections import Counter

import attrs

from crawlkit.model import events
from crawlkit.model.events import Event

OUTCOMES: dict[type[Event], str] = {
    events.PageDone: "done",
    events.PageMissing: "missing",
    events.RequestRetried: "retried",
    events.RequestFailed: "failed",
}

_MAX_MARKS = 200  # For restarts, and again for outages.
_MAX_BARS = 96
# Each is a multiple of the one before, so that bars can be merged. Later ones double.
_BAR_SECONDS = (0.01, 0.05, 0.1, 0.5, 1, 5, 10, 30, 60, 300, 600, 1800, 3600, 10_800, 21_600)


@attrs.frozen
class Restart:
    """A process that took up the run after all others had stopped."""

    offset: float  # Seconds of work since the run began.
    at: float
    idle: float  # How long no process had run.
    after: str  # Why the process before it had ended, if it said.


@attrs.define
class Outage:
    """A time in which a host was down, or had asked us to wait."""

    host: str
    cause: str
    at: float
    offset: float  # Seconds of work since the run began.
    end: float | None = None  # As an offset, or None while it lasts.


class Timeline:
    """Counts outcomes in bars of equal length, which are merged as the run grows longer."""

    def __init__(self) -> None:
        self.seconds = 0.0
        self.bar_seconds: float = _BAR_SECONDS[0]
        self.bars: list[Counter[str]] = []
        self.restarts: list[Restart] = []
        self.outages: list[Outage] = []
        self.last_at = 0.0
        self._begun = False
        self._in_maintenance = False  # The events come from `compact` or `replay`.
        self._ending = ""  # Why the latest process stopped, if it said.
        # Both by host: its outage while it is down, and its latest pause.
        self._open: dict[str, Outage] = {}
        self._pauses: dict[str, Outage] = {}

    def add(self, event: Event) -> None:
        """Take the run's next event."""
        if isinstance(event, events.Compacted | events.Replayed | events.SpiderStarted):
            self._in_maintenance = not isinstance(event, events.SpiderStarted)
        if self._in_maintenance:
            return
        gap = max(event.at - self.last_at, 0.0) if self.last_at else 0.0
        self.last_at = max(event.at, self.last_at)
        if isinstance(event, events.SpiderStarted) and event.sole_worker:
            self._started(event, gap)
            return
        self.seconds += gap
        outcome = outcome_of(event)
        if outcome:
            self._bar()[outcome] += 1
        elif isinstance(event, events.HostChanged):
            self._host_changed(event)
        elif isinstance(event, events.RunPaused) and event.sole_worker:
            self._ending = event.reason
        elif isinstance(event, events.RunFinished):
            self._ending = "finished"

    def finish(self) -> None:
        """Add empty bars for any time after the last page."""
        self._bar()

    def end_of(self, outage: Outage) -> float:
        """Give the offset at which an outage ended, or the run did."""
        return self.seconds if outage.end is None else min(outage.end, self.seconds)

    def _started(self, event: Event, idle: float) -> None:
        if self._begun and len(self.restarts) < _MAX_MARKS:
            self.restarts.append(Restart(self.seconds, event.at, idle, self._ending))
        self._begun, self._ending = True, ""

    def _host_changed(self, event: events.HostChanged) -> None:
        health, host = event.health, event.host
        if health.down and host not in self._open:
            self._record(Outage(host, f"down: {health.cause}", event.at, self.seconds), self._open)
        elif not health.down and host in self._open:
            self._open.pop(host).end = self.seconds
        if health.paused_until > event.at and not health.down:
            end = self.seconds + health.paused_until - event.at
            pause = self._pauses.get(host)
            if pause and (pause.end or 0.0) >= self.seconds:
                pause.end = end  # A second Retry-After extends a pause that is not over.
            else:
                pause = Outage(host, "paused by its Retry-After", event.at, self.seconds, end)
                self._record(pause, self._pauses)

    def _record(self, outage: Outage, latest: dict[str, Outage]) -> None:
        if len(self.outages) < _MAX_MARKS:
            self.outages.append(outage)
            latest[outage.host] = outage

    def _bar(self) -> Counter[str]:
        """Return the bar for the present time, widening the bars if there would be too many."""
        while self.seconds / self.bar_seconds >= _MAX_BARS:
            wider = next((s for s in _BAR_SECONDS if s > self.bar_seconds), 2 * self.bar_seconds)
            bars, step = self.bars, round(wider / self.bar_seconds)
            self.bars = [sum(bars[n : n + step], Counter()) for n in range(0, len(bars), step)]
            self.bar_seconds = wider
        index = int(self.seconds / self.bar_seconds)
        while len(self.bars) <= index:
            self.bars.append(Counter())
        return self.bars[index]


def outcome_of(event: Event) -> str | None:
    """Name the outcome that an event counts as in the charts, if any."""
    # A request that was only put back in its queue has had no attempt.
    if type(event) is events.RequestRetried and not event.sent:
        return None
    return OUTCOMES.get(type(event))
