"""How runs begin, resume, reopen and end."""

import enum

from msgspec.structs import replace

from crawlkit.model import events, schema
from crawlkit.model.errors import CrawlkitError
from crawlkit.model.results import NOT_SENT
from crawlkit.model.rows import FORMAT, Bloom, Invocation, JobState
from crawlkit.model.settings import Settings
from crawlkit.model.verdicts import Verdict
from crawlkit.rules.audit import doubts
from crawlkit.rules.transaction import Transaction
from crawlkit.web.urls import DEFAULT_IGNORED_PARAMS

# A nightly command starts a little earlier on some nights, which must not put off a full run.
_EARLY_START = 0.99
_HOSTS_NAMED = 5


class PauseReason(enum.StrEnum):
    MAX_PAGES = "max_pages"
    MAX_TIME = "max_time"
    MAX_ITEMS = "max_items"
    OUTAGE = "outage"
    SIGNAL = "signal"
    ASKED = "pause()"
    CLOSED = "closed"  # The spider wants no more of this run, so the next command begins another.
    ERROR = "error"
    REPLACED = "--fresh"  # Another worker has begun the next run.


class StartMode(enum.Enum):
    """What a process means to do with the job's current run."""

    CONTINUE = enum.auto()  # Resume it if it is unfinished, or else start the next.
    FRESH = enum.auto()  # Start the next, whatever state it is in.
    RETRY = enum.auto()  # Reopen it for its failed and doubtful pages.
    ACCEPT = enum.auto()  # Publish it, though it was held.
    JOIN = enum.auto()  # As CONTINUE, but stay with it if it has finished: others share it.


def is_stale(state: JobState, settings: Settings, now: float) -> bool:
    """Whether an unfinished run began longer ago than `fresh_after`, and so is not resumed."""
    if not state.run or state.finished or settings.fresh_after is None:
        return False
    return now - state.started_at > settings.fresh_after


def starts_new_run(state: JobState, mode: StartMode) -> bool:
    """Whether a process in this mode begins the next run, rather than going on with this one."""
    if mode in (StartMode.RETRY, StartMode.ACCEPT):
        return False
    if mode is StartMode.FRESH or not state.run:
        return True
    if state.paused == PauseReason.CLOSED and mode is StartMode.CONTINUE:
        return True
    # A ban of many nights must not keep a nightly job from looking at its start pages.
    if state.incremental and state.paused == PauseReason.OUTAGE:
        return True
    return state.finished and mode is StartMode.CONTINUE


def drop_closed_queue(txn: Transaction, start: bytes) -> tuple[None, bytes]:
    """Drop some pending requests of a run that its spider has closed.

    An incremental job would carry them into the next run, where they would close that one too.
    """
    if txn.state.paused != PauseReason.CLOSED:
        return None, b""
    rows, next_start = txn.batch(schema.FRONTIER, start)
    for _, queued in rows:
        txn.emit(events.RequestDropped, queued, NOT_SENT, 0, "its run was closed", "")
    return None, next_start


def open_run(
    txn: Transaction,
    invocation: Invocation,
    mode: StartMode,
    *,
    incremental: bool,
    bloom: Bloom | None = None,
    utc_offset: int = 0,
    full: bool = False,
) -> bool:
    """Begin, resume or reopen a run for a process. Returns False if it began a new one."""
    state = txn.state
    if mode is StartMode.ACCEPT:
        _accept(txn, invocation)
        return True
    new_run = starts_new_run(state, mode)
    if new_run:
        txn.emit(events.RunStarted, state.run + 1, incremental, bloom, utc_offset, FORMAT, full)
    elif not state.run:
        raise CrawlkitError("This job has not run yet, so there is nothing to retry.")
    elif state.finished and mode is StartMode.JOIN:
        return True
    txn.emit(events.SpiderStarted, invocation, sole_worker=new_run or not txn.other_workers)
    if state.finished:
        txn.emit(events.RunReopened)
    return not new_run


def check_acceptable(state: JobState) -> None:
    """Raise CrawlkitError unless the current run is one that `accept` can publish."""
    if not state.run:
        raise CrawlkitError("This job has not run yet, so there is nothing to accept.")
    # An `accept` that was interrupted has not brought all its outputs up to date.
    if state.is_accepted and (state.finished or not state.is_overruled):
        raise CrawlkitError(f"Run {state.run} has been accepted already.")
    # After `retry` or a kill, a run that has a verdict can have more to fetch.
    if state.verdict is None or not (state.finished or is_drained(state)):
        raise CrawlkitError(
            f"Run {state.run} is not finished, so it has no verdict yet. Finish it first, with the"
            " command that began it."
        )


def _accept(txn: Transaction, invocation: Invocation) -> None:
    """Overrule a held run's verdict. The run stays open until it has published its items."""
    state = txn.state
    check_acceptable(state)
    verdict, old = state.verdict, state.invocation
    # The pages were parsed by the code of that time, even if the file has been edited since.
    invocation = replace(invocation, source=old.source, scope=old.scope, urls_hash=old.urls_hash)
    txn.emit(events.SpiderStarted, invocation, sole_worker=not txn.other_workers)
    if state.finished:
        txn.emit(events.RunReopened)
    if verdict and not verdict.accepted:
        txn.emit(events.RunJudged, replace(verdict, accepted=True, by_user=True))


def ignored_params(state: JobState, settings: Settings) -> tuple[str, ...]:
    """The URL parameters to leave out of fingerprints.

    A job keeps the list that it began with, since another list would give the pages that it has
    seen other fingerprints.
    """
    if settings.ignore_params is not None:
        return settings.ignore_params
    return state.ignored_params if state.run else DEFAULT_IGNORED_PARAMS


def runs_with_pages(state: JobState) -> set[int]:
    """The runs whose stored pages a plain job keeps: its last two, and the last accepted one."""
    return {state.run, state.run - 1, state.accepted_run} - {0}


def is_full_run_due(state: JobState, settings: Settings, now: float) -> bool:
    """Whether `full_every` has passed since the last run that skipped nothing."""
    if settings.full_every is None or not state.last_full_at:
        return False
    return now - state.last_full_at >= settings.full_every * _EARLY_START


def is_drained(state: JobState) -> bool:
    """Whether the run has nothing left to fetch, second tries aside."""
    return state.seeded and not state.pending


def awaits_conclusion(state: JobState, run: int) -> bool:
    """Whether the run is waiting to be concluded. Another worker may have changed that."""
    # `replay --commit` can leave requests in a finished run, for the next run to carry.
    return state.run == run and not state.concluded and (state.finished or is_drained(state))


def judge(txn: Transaction, audited: JobState, verdict: Verdict, lying_hosts: set[str]) -> bool:
    """Log an audit's verdict, unless the run has moved on since. Returns True if it is accepted."""
    state = txn.state
    has_moved_on = state.counts.get("requests") != audited.counts.get("requests")
    if has_moved_on or not awaits_conclusion(state, audited.run):
        return False
    if state.verdict and state.verdict.accepted:  # A run that was once accepted stays accepted.
        verdict = replace(state.verdict, notes=verdict.notes, is_partial=verdict.is_partial)
    notes = verdict.notes
    if lying_hosts:
        hosts = ", ".join(sorted(lying_hosts)[:_HOSTS_NAMED])
        notes += (
            f"Pages of {hosts} changed although their version or ETag did not, so all were fetched"
            " in full. None is spared until a run finds that those are true again.",
        )
    doubtful, believed = doubts.examples(txn, accepted=verdict.accepted)
    if verdict.by_user:
        doubtful = ()  # Most of them are about to become normal.
    verdict = replace(verdict, notes=notes, doubtful=doubtful, believed=believed)
    if verdict != state.verdict or not verdict.accepted:
        txn.emit(events.RunJudged, verdict)
    return verdict.accepted


def begin_seeding(txn: Transaction, run: int) -> int:
    """Begin a reading of the start requests. Returns its number, or 0 if the run needs none."""
    if txn.state.seeded or txn.state.run != run:
        return 0
    txn.emit(events.SeedingStarted)
    return txn.state.seeding


def close_run(txn: Transaction, run: int, pause: PauseReason | None) -> None:
    """Log that a process has stopped: the run is paused, or finished if it has been concluded."""
    state = txn.state
    if state.finished or state.run != run:
        return
    if pause:
        txn.emit(events.RunPaused, pause.value, sole_worker=not txn.other_workers)
    elif is_drained(state) and state.concluded:
        txn.emit(events.RunFinished, dict(state.counts))
