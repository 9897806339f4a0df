"""How runs begin, resume, reopen and end."""

import enum
from collections.abc import Callable

from msgspec.structs import replace

from crawlkit.core import tables
from crawlkit.core.admission import MAX_FAILED_RUNS
from crawlkit.core.errors import CrawlkitError
from crawlkit.core.events import (
    RequestReopened,
    RunFinished,
    RunPaused,
    RunReopened,
    RunStarted,
    SeedingStarted,
    SpiderStarted,
)
from crawlkit.core.ledger import Ledger
from crawlkit.core.records import Bloom, Failure, Invocation, State

_REOPEN_STEP = 2000


class Pause(enum.StrEnum):
    MAX_PAGES = "max_pages"
    OUTAGE = "outage"
    SIGNAL = "signal"
    ASKED = "pause()"
    ERROR = "error"
    REPLACED = "--fresh"  # Another worker has begun the next run.


class Intent(enum.Enum):
    CONTINUE = enum.auto()  # Resume an unfinished run, or start the next.
    FRESH = enum.auto()
    RETRY = enum.auto()
    JOIN = enum.auto()  # As CONTINUE, but a finished run stays finished, since others share it.


def starts_anew(state: State, intent: Intent) -> bool:
    if intent is Intent.RETRY:
        return False
    # A ban of many nights must not keep a nightly job from looking at its start pages.
    left_by_outage = state.incremental and state.paused == Pause.OUTAGE
    is_over = state.finished and intent is Intent.CONTINUE
    return intent is Intent.FRESH or not state.run or is_over or left_by_outage


def open_run(
    ledger: Ledger,
    invocation: Invocation,
    intent: Intent,
    *,
    incremental: bool,
    bloom: Bloom | None = None,
) -> bool:
    """Returns whether it resumes."""
    state = ledger.state
    anew = starts_anew(state, intent)
    if anew:
        ledger.emit(RunStarted(*ledger.stamp(), state.run + 1, incremental, bloom))
    elif not state.run:
        raise CrawlkitError("This job has not run yet, so there is nothing to retry.")
    elif state.finished and intent is Intent.JOIN:
        return True
    ledger.emit(SpiderStarted(*ledger.stamp(), invocation, alone=anew or not ledger.company))
    if state.finished:
        ledger.emit(RunReopened(*ledger.stamp()))
    return not anew


def is_carried(failure: Failure, run: int) -> bool:
    return failure.run < run and failure.runs < MAX_FAILED_RUNS


def reopen_failures(ledger: Ledger, start: bytes, wanted: Callable[[Failure], bool]) -> bytes:
    """Requeue some. Returns where to go on from, or nothing once all have been looked at."""
    failures = ledger.scan(tables.FAILED, start=start, limit=_REOPEN_STEP)
    for _, failure in failures:
        if wanted(failure):
            if ledger.state.finished:  # By a worker that came between two of these steps.
                ledger.emit(RunReopened(*ledger.stamp()))
            old = failure.task
            task = replace(old, due=None, held="", hop=None, hops=0, temporary=False)
            task = replace(task, attempts=0, tries=0, asked_again=0, reprieved=False)
            previous = ledger.known(old.fingerprint).last
            seq, at = ledger.stamp()
            ledger.emit(RequestReopened(seq, at, replace(task, previous=seq), previous))
    return failures[-1][0] + b"\0" if len(failures) == _REOPEN_STEP else b""


def is_drained(state: State) -> bool:
    return state.seeded and not state.pending


def begin_seeding(ledger: Ledger, run: int) -> int:
    """The number of this reading of the start requests, or 0 if the run needs none."""
    if ledger.state.seeded or ledger.state.run != run:
        return 0
    ledger.emit(SeedingStarted(*ledger.stamp()))
    return ledger.state.seeding


def close_run(ledger: Ledger, run: int, pause: Pause | None) -> None:
    state = ledger.state
    if state.finished or state.run != run:
        return
    if pause:
        ledger.emit(RunPaused(*ledger.stamp(), pause.value, alone=not ledger.company))
    elif is_drained(state):
        ledger.emit(RunFinished(*ledger.stamp(), dict(state.counts)))
