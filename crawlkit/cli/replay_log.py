"""`crawlkit replay --verify`, `--rebuild` and `--until`: the tables, from the log alone."""

from argparse import Namespace

import attrs

from crawlkit.cli.stages import progress_bar
from crawlkit.cli.viewing import View, view
from crawlkit.core import tables
from crawlkit.core.errors import StorageError, UsageError
from crawlkit.job.disk import DiskReader
from crawlkit.job.rebuilding import Rebuilt, rebuild, verify
from crawlkit.job.scanning import row_batches
from crawlkit.job.scratch import open_scratch
from crawlkit.launch.report import several
from crawlkit.views.hosts import waiting_hosts
from crawlkit.views.screen import local_time, ranked
from crawlkit.views.status import Status

_PENDING_SHOWN = 10


def replay_log(options: Namespace) -> int:
    if options.rebuild:
        return view(options, _rebuild, write=True)
    return view(options, _verify if options.verify else _show_until)


async def _verify(view: View) -> int:
    if isinstance(view.store, DiskReader) and view.store.skips_damaged_tables:
        raise StorageError(
            f"{view.store.folder.tables} is cut short or overwritten."
            f" To make it anew from the log: {view.command('replay', '--rebuild')}"
        )
    with progress_bar() as progress:
        verdict = await verify(view.store, progress)
    counted = f"{several(verdict.rows, 'row')} from {several(verdict.events, 'event')}"
    if view.options.json:
        view.screen.print_json({"ok": not verdict.faults, **attrs.asdict(verdict, recurse=False)})
    elif verdict.faults:
        faults = (f"  {table}: {ranked(rows)}" for table, rows in verdict.faults.items())
        view.screen.print([f"The tables differ from the log ({counted}), in these rows:", *faults])
    else:
        view.screen.print([f"The tables match the log: {counted}."])
    if verdict.faults:
        view.tell(f"To make them anew: {view.command('replay', '--rebuild')}")
    return 1 if verdict.faults else 0


async def _rebuild(view: View) -> int:
    with progress_bar() as progress:
        verdict = await rebuild(view.store, progress)
    if view.options.json:
        view.screen.print_json({"events": verdict.events, "rows": verdict.rows})
    else:
        counted = f"{several(verdict.rows, 'row')} from {several(verdict.events, 'event')}"
        view.screen.print([f"Rebuilt the tables: {counted}."])
    return 0


async def _show_until(view: View) -> int:
    store, until = view.store, view.options.until
    if not 1 <= until <= view.job.seq:
        raise UsageError(
            f"There is no event {until}. This job's are numbered up to {view.job.seq}:"
            f" see {view.command('log')}"
        )
    with open_scratch(store.workplace) as scratch:
        rebuilt = Rebuilt(store, scratch)
        with progress_bar() as progress:
            await rebuilt.reach_whole(until, progress("Reading"))
        ledger, state = rebuilt.ledger, rebuilt.ledger.state
        sizes = {name: sum(map(len, row_batches(scratch, name))) for name in tables.TABLE_NAMES}
        pending = [
            task.current.url for _, task in ledger.scan(tables.FRONTIER, limit=_PENDING_SHOWN)
        ]
        waiting = waiting_hosts(ledger, state.at)
    status = Status(store.location, await store.size(), state, [], waiting, 0)
    phase = "running" if status.phase == "interrupted" else status.phase
    if view.options.json:
        past = {k: v for k, v in status.fields().items() if k not in ("size", "workers")}
        view.screen.print_json({**past, "state": phase, "tables": sizes, "frontier": pending})
        return 0
    rows = [line for line in list(status.lines())[1:] if not line.startswith("  job ")]
    head = f"As of event {until} ({local_time(state.at)}), run {state.run} was {phase}."
    queue = ["Some pending requests:", *(f"  {url}" for url in pending)] if pending else []
    view.screen.print([head, *rows, f"Rows: {ranked(sizes, len(sizes))}", *queue])
    return 0
