"""Applies the events about runs, their verdicts, and the job's maintenance."""

import copy

from msgspec import msgpack
from msgspec.structs import replace

from crawlkit.model import events, schema
from crawlkit.model.rows import Run
from crawlkit.model.schema import number_key
from crawlkit.model.verdicts import RunProfile
from crawlkit.rules.apply.handlers import Handlers
from crawlkit.rules.audit import baselines
from crawlkit.rules.tables import Tables

handlers = Handlers()

# Tables that describe one run.
_PER_RUN = (
    schema.RUN_FILTER,
    schema.SECOND_TRIES,
    schema.EARLY_EMPTIES,
    schema.WITHHELD,
    schema.LARGE_VALUES,
    *(schema.PASSAGES, schema.FAMILIES, schema.SHAPES, schema.TRAPS),
)
# Tables that an incremental run takes over from the run before it, and a plain run does not.
_CARRIED = (
    schema.FRONTIER,
    schema.FAILED,
    schema.LANDINGS,
    schema.SEEDS,
    schema.WALKS,
    schema.ERRBACK_ITEMS,
    schema.SOLE_ITEMS,
)


@handlers.add
def _run_started(tables: Tables, event: events.RunStarted) -> None:
    state = tables.state
    _update_run(tables, counts=state.counts, changes=state.changes)
    baselines.end_run(tables)
    run = Run(event.seq, event.at, event.incremental, baseline_run=state.baseline.run)
    tables.put(schema.RUNS, number_key(event.run), run)

    state.run, state.incremental, state.first_seq = event.run, event.incremental, event.seq
    state.started_at = state.opened_at = event.at
    state.utc_offset = event.utc_offset
    if event.run == 1:
        state.upgraded = event.format > 1
    state.earlier_seconds, state.counts = 0.0, {}
    state.finished = state.seeded = state.concluded = False
    state.profile, state.second_tries, state.verdict = RunProfile(), {}, None
    for table in _PER_RUN:
        tables.rows.clear(table.name)

    state.run_filter = copy.copy(event.bloom)
    if event.incremental:
        state.cross_run_filter = state.cross_run_filter or copy.copy(event.bloom)
        return
    for carried in _CARRIED:
        tables.rows.clear(carried.name)
    state.frontier_epoch, state.pending, state.busy_hosts, state.callbacks = event.run, 0, 0, {}
    state.has_provisional_items = False
    # Hosts that are already decoded must be read again, to have their queue lengths reset.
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
    if has_pages and not state.is_held and baselines.differs(state.invocation, event.invocation):
        state.profile.mixed = True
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
    if not verdict.accepted:
        problems = (*state.open_problems, *verdict.problems)
        state.open_problems = tuple({problem.subject: problem for problem in problems}.values())
    _update_run(tables, verdict=verdict)


@handlers.add
def _run_accepted(tables: Tables, event: events.RunAccepted) -> None:
    state = tables.state
    state.accepted_run, state.accepted_seq, state.accepted_at = event.run, event.seq, event.at
    state.concluded = True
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
def _upgrade_started(tables: Tables, event: events.UpgradeStarted) -> None:
    tables.state.in_maintenance = True


@handlers.add
def _job_upgraded(tables: Tables, event: events.JobUpgraded) -> None:
    state = tables.state
    state.baseline, state.profile = event.baseline, copy.copy(event.profile)
    state.accepted_run, state.accepted_seq = event.accepted_run, event.accepted_seq
    state.accepted_at = event.accepted_at
    state.changes = copy.copy(event.changes)
    state.upgraded = True
    run = tables.run_row(state.run)
    if run and state.is_accepted:
        state.verdict, state.concluded = run.verdict, state.finished
    # The counter's name in format 1, which a compacted log has kept in its state.
    tables.count("expected_skips", state.counts.pop("excused", 0))


@handlers.add
def _compacted(tables: Tables, event: events.Compacted) -> None:
    tables.flush()
    for name in schema.TABLE_NAMES:
        tables.rows.clear(name)
    tables.state = copy.deepcopy(event.state)
    tables.state.in_maintenance = True


@handlers.add
def _rows_set(tables: Tables, event: events.RowsSet) -> None:
    tables.flush_profiles()  # A decoded row would otherwise be written over one that is set here.
    for key, value in msgpack.decode(event.rows):
        if value is None:
            tables.rows.delete(event.table, key)
        else:
            tables.rows.put(event.table, key, value)
