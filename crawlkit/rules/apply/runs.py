"""Applies the events about runs, their verdicts, and the job's maintenance."""

import copy

from msgspec import msgpack
from msgspec.structs import replace

from crawlkit.model import events, schema
from crawlkit.model.history import ChangeCounts
from crawlkit.model.rows import FORMAT, Run
from crawlkit.model.schema import number_key
from crawlkit.rules.apply.handlers import Handlers
from crawlkit.rules.tables import CURRENT_BASELINE, NEXT_BASELINE, Tables

handlers = Handlers()

# Tables that describe one run.
_PER_RUN = (
    schema.RUN_FILTER,
    schema.LARGE_VALUES,
    *(schema.PASSAGES, schema.FAMILIES, schema.TRAPS),
)
# Tables that outlast a run only if it is incremental, and was not accepted.
_UNPUBLISHED = (schema.RESULTS, schema.ANNOUNCED)
# Tables that an incremental run takes over from the run before it, and a plain run does not.
_CARRIED = (
    schema.FRONTIER,
    schema.FAILED,
    schema.LANDINGS,
    schema.SEEDS,
    schema.WALKS,
    *_UNPUBLISHED,
)


@handlers.add
def _run_started(tables: Tables, event: events.RunStarted) -> None:
    state = tables.state
    state.format = event.format
    _update_run(tables, counts=state.counts, changes=state.changes)
    if state.is_accepted:
        _make_baseline(tables, ended=event.seq)
    run = Run(event.seq, event.at, event.incremental, baseline_run=state.baseline_run)
    tables.put(schema.RUNS, number_key(event.run), run)

    state.run, state.incremental, state.first_seq = event.run, event.incremental, event.seq
    state.started_at = state.opened_at = event.at
    state.utc_offset = event.utc_offset
    state.earlier_seconds, state.counts = 0.0, {}
    state.finished = state.seeded = state.concluded = False
    state.full, state.complete, state.verdict, state.announced = event.full, True, None, 0
    state.was_edited = state.has_spared_links = False
    state.spared_repeats_since = 0
    for table in _PER_RUN:
        tables.rows.clear(table.name)

    state.run_filter = copy.copy(event.bloom)
    if event.incremental:
        state.cross_run_filter = state.cross_run_filter or copy.copy(event.bloom)
        return
    for carried in _CARRIED:
        tables.rows.clear(carried.name)
    state.frontier_epoch, state.pending, state.busy_hosts, state.callbacks = event.run, 0, 0, {}
    # Hosts that are already decoded must be read again, to have their queue lengths reset.
    tables.flush()


def _make_baseline(tables: Tables, ended: int) -> None:
    """Make the current run, which was accepted, the one that later runs are compared with."""
    state = tables.state
    state.baseline_run, state.baseline_end = state.run, ended
    state.baseline_item_key, state.changes = state.invocation.item_key, ChangeCounts()
    if learnt := tables.get(schema.BASELINES, NEXT_BASELINE):
        tables.put(schema.BASELINES, CURRENT_BASELINE, learnt)
    if state.concluded:  # Otherwise a `retry` was killed before it could publish.
        for table in _UNPUBLISHED:
            tables.rows.clear(table.name)
    tables.flush()


def _update_run(tables: Tables, **fields: object) -> None:
    """Change the current run's row in RUNS, if there is a run."""
    key = number_key(tables.state.run)
    run = tables.get(schema.RUNS, key)
    if run:
        tables.put(schema.RUNS, key, replace(run, **fields))


@handlers.add
def _spider_started(tables: Tables, event: events.SpiderStarted) -> None:
    state = tables.state
    if event.sole_worker:
        state.earlier_seconds, state.opened_at = state.elapsed, event.at
    # An edit to a held run is a fix of the whole run, which is then judged again.
    has_pages = state.counts.get("pages")
    if has_pages and not state.is_held and state.invocation.edition != event.invocation.edition:
        state.was_edited = True
    state.invocation, state.paused, state.in_maintenance = event.invocation, "", False


@handlers.add
def _run_paused(tables: Tables, event: events.RunPaused) -> None:
    if event.sole_worker:
        tables.state.paused = event.reason


@handlers.add
def _run_judged(tables: Tables, event: events.RunJudged) -> None:
    state, verdict = tables.state, event.verdict
    state.verdict = verdict
    # An accepted run has still to publish what waited for its verdict.
    state.concluded = not verdict.accepted
    _update_run(tables, verdict=verdict)


@handlers.add
def _run_accepted(tables: Tables, event: events.RunAccepted) -> None:
    state = tables.state
    state.accepted_run, state.accepted_seq, state.accepted_at = event.run, event.seq, event.at
    state.concluded = True
    if state.full or not (state.incremental and state.last_full_at):
        state.last_full_at = state.started_at
    if event.baseline:
        tables.put(schema.BASELINES, NEXT_BASELINE, event.baseline)
    _update_run(tables, accepted_at=event.at, changes=event.changes)


@handlers.add
def _run_finished(tables: Tables, event: events.RunFinished) -> None:
    tables.state.finished, tables.state.finished_at = True, event.at
    _update_run(tables, finished_at=event.at, counts=event.counts)


@handlers.add
def _run_reopened(tables: Tables, event: events.RunReopened) -> None:
    tables.state.finished = tables.state.concluded = False


@handlers.add
def _login_started(tables: Tables, event: events.LoginStarted) -> None:
    tables.state.login_started_at = event.at


@handlers.add
def _login_finished(tables: Tables, event: events.LoginFinished) -> None:
    tables.state.login_finished_at, tables.state.login_headers = event.at, event.headers


@handlers.add
def _replayed(tables: Tables, event: events.Replayed) -> None:
    state = tables.state
    state.in_maintenance, state.concluded = True, False
    # A held run is judged again as the edited spider's. An accepted run stays the old spider's,
    # so that the next crawl is known to follow an edit.
    if event.invocation and state.is_held:
        edited = event.invocation
        state.invocation = replace(state.invocation, source=edited.source, scope=edited.scope)


@handlers.add
def _job_upgraded(tables: Tables, event: events.JobUpgraded) -> None:
    tables.state.is_migrating = False


@handlers.add
def _compacted(tables: Tables, event: events.Compacted) -> None:
    if event.snapshot is None:
        tables.state.format = FORMAT - 1
        return
    tables.flush()
    for name in schema.TABLE_NAMES:
        tables.rows.clear(name)
    tables.state = copy.deepcopy(event.snapshot)
    tables.state.in_maintenance = True


@handlers.add
def _rows_set(tables: Tables, event: events.RowsSet) -> None:
    for key, value in msgpack.decode(event.rows):
        if value is None:
            tables.rows.delete(event.table, key)
        else:
            tables.rows.put(event.table, key, value)
