"""How runs begin, resume, reopen and end."""

import enum
from collections.abc import Callable

from msgspec.structs import replace

from crawlkit.model import schema
from crawlkit.model.errors import CrawlkitError
from crawlkit.model.events import (
    RequestReopened,
    RunFinished,
    RunPaused,
    RunReopened,
    RunStarted,
    SeedingStarted,
    SpiderStarted,
)
from crawlkit.model.rows import Bloom, Failure, Invocation, JobState
from crawlkit.rules.admission import MAX_FAILED_RUNS
from crawlkit.rules.transaction import Transaction

_REOPEN_STEP = 2000


class PauseReason(enum.StrEnum):
    MAX_PAGES = "max_pages"
    MAX_TIME = "max_time"
    MAX_ITEMS = "max_items"
    OUTAGE = "outage"
    SIGNAL = "signal"
    ASKED = "pause()"
    ERROR = "error"
    REPLACED = "--fresh"  # Another worker has begun the next run.


class StartMode(enum.Enum):
    CONTINUE = enum.auto()  # Resume an unfinished run, or start the next.
    FRESH = enum.auto()
    RETRY = enum.auto()
    ACCEPT = enum.auto()  # Publish the held run.
    JOIN = enum.auto()  # As CONTINUE, but a finished run stays finished, since others share it.


def starts_new_run(state: JobState, intent: StartMode) -> bool:
    if intent is StartMode.RETRY:
        return False
    # A ban of many nights must not keep a nightly job from looking at its start pages.
    left_by_outage = state.incremental and state.paused == PauseReason.OUTAGE
    is_over = state.finished and intent is StartMode.CONTINUE
    return intent is StartMode.FRESH or not state.run or is_over or left_by_outage


def open_run(
    txn: Transaction,
    invocation: Invocation,
    intent: StartMode,
    *,
    incremental: bool,
    bloom: Bloom | None = None,
) -> bool:
    """Returns whether it resumes."""
    state = txn.state
    new_run = starts_new_run(state, intent)
    if new_run:
        txn.emit(RunStarted, state.run + 1, incremental, bloom)
    elif not state.run:
        raise CrawlkitError("This job has not run yet, so there is nothing to retry.")
    elif state.finished and intent is StartMode.JOIN:
        return True
    txn.emit(SpiderStarted, invocation, sole_worker=new_run or not txn.other_workers)
    if state.finished:
        txn.emit(RunReopened)
    return not new_run


def is_carried(failure: Failure, run: int) -> bool:
    return failure.run < run and failure.runs < MAX_FAILED_RUNS


def reopen_failures(txn: Transaction, start: bytes, wanted: Callable[[Failure], bool]) -> bytes:
    """Requeue some. Returns where to go on from, or nothing once all have been looked at."""
    failures = txn.scan(schema.FAILED, start=start, limit=_REOPEN_STEP)
    for _, failure in failures:
        if wanted(failure):
            if txn.state.finished:  # By a worker that came between two of these steps.
                txn.emit(RunReopened)
            old = failure.queued
            queued = replace(
                old,
                due=None,
                pending_failure="",
                redirect_target=None,
                redirect_count=0,
                temporary=False,
            )
            queued = replace(
                queued, retries_used=0, total_failures=0, callback_retries=0, extra_retry_used=False
            )
            previous = txn.seen_entry(old.fingerprint).last
            seq, at = txn.stamp()
            txn.append(RequestReopened(seq, at, replace(queued, previous=seq), previous))
    return failures[-1][0] + b"\0" if len(failures) == _REOPEN_STEP else b""


def is_drained(state: JobState) -> bool:
    return state.seeded and not state.pending


def begin_seeding(txn: Transaction, run: int) -> int:
    """The number of this reading of the start requests, or 0 if the run needs none."""
    if txn.state.seeded or txn.state.run != run:
        return 0
    txn.emit(SeedingStarted)
    return txn.state.seeding


def close_run(txn: Transaction, run: int, pause: PauseReason | None) -> None:
    state = txn.state
    if state.finished or state.run != run:
        return
    if pause:
        txn.emit(RunPaused, pause.value, sole_worker=not txn.other_workers)
    elif is_drained(state):
        txn.emit(RunFinished, dict(state.counts))
