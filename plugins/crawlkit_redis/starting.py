"""Decides whether a worker that starts begins a new run, or joins the current one."""

from crawlkit.extend.stores import JobState, StartMode, Transaction
from crawlkit_redis.clock import CLOCK_ERROR
from crawlkit_redis.tables import FRESH_START, FreshStart, others_are_crawling

# One cron line on several machines starts its workers within this many seconds.
TOGETHER_SECONDS = 30.0
_ONLY_ROW = b"run"


def start_mode(
    txn: Transaction, me: str, requested: StartMode, join_window: float, command_started_at: float
) -> StartMode:
    """Return JOIN in place of a mode that would begin a second run where one is meant."""
    state = txn.state
    if requested is StartMode.CONTINUE:
        if state.finished and not _finished_lately(txn, join_window, command_started_at):
            return StartMode.CONTINUE
        return StartMode.JOIN
    if requested is StartMode.FRESH:
        if state.run and _started_together(txn, me, command_started_at):
            return StartMode.JOIN
        txn.put(FRESH_START, _ONLY_ROW, FreshStart(state.run + 1))
    return requested


def _finished_lately(txn: Transaction, join_window: float, command_started_at: float) -> bool:
    if _clock_was_ahead(txn.state, txn.now):
        return False
    return command_started_at - txn.state.finished_at < join_window


def _started_together(txn: Transaction, me: str, command_started_at: float) -> bool:
    """Return whether the current run is the new one that this `--fresh` worker asks for."""
    state = txn.state
    if _clock_was_ahead(state, txn.now):
        return False
    if state.started_at >= command_started_at:
        return True
    if txn.get(FRESH_START, _ONLY_ROW) != FreshStart(state.run):
        return False
    # A second `--fresh` that is typed after the first has ended means a second run.
    overlapped = others_are_crawling(txn, me) or state.at >= command_started_at
    return overlapped and command_started_at - state.started_at < TOGETHER_SECONDS


def _clock_was_ahead(state: JobState, now: float) -> bool:
    return max(state.started_at, state.finished_at) > now + CLOCK_ERROR
