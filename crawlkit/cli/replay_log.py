"""`crawlkit replay --verify`, `--rebuild` and `--until`: the tables, from the log alone."""

from argparse import Namespace

import attrs

from crawlkit.cli.stages import progress_bar
from crawlkit.cli.viewing import View, view
from crawlkit.model import schema
from crawlkit.model.errors import StorageError, UsageError
from crawlkit.store.disk import DiskReader
from crawlkit.store.rebuilding import Rebuilt, rebuild, verify
from crawlkit.store.scanning import row_batches
from crawlkit.store.scratch import open_scratch
from crawlkit.text.formatting import plural
from crawlkit.views.hosts import waiting_hosts
from crawlkit.views.printer import local_time, ranked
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
    counted = f"{plural(verdict.rows, 'row')} from {plural(verdict.events, 'event')}"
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
        counted = f"{plural(verdict.rows, 'row')} from {plural(verdict.events, 'event')}"
        view.screen.print([f"Rebuilt the tables: {counted}."])
    return 0


async def _show_until(view: View) -> int:
    store, until = view.store, view.options.until
    if not 1 <= until <= view.job.seq:
        raise UsageError(
            f"There is no event {until}. This job's are numbered up to {view.job.seq}:"
            f" see {view.command('log')}"
        )
    with open_scratch(store.scratch_dir) as scratch:
        rebuilt = Rebuilt(store, scratch)
        with progress_bar() as progress:
            await rebuilt.reach_whole(until, progress("Reading"))
        tables, state = rebuilt.txn, rebuilt.txn.state
        sizes = {name: sum(map(len, row_batches(scratch, name))) for name in schema.TABLE_NAMES}
        pending = [
            queued.current.url for _, queued in tables.scan(schema.FRONTIER, limit=_PENDING_SHOWN)
        ]
        waiting = waiting_hosts(tables, state.at)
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
