"""`crawlkit replay`: derive the job's tables from its log, or hand over to `replay_pages`."""

from functools import partial

import attrs

from crawlkit.cli.main import import_command
from crawlkit.cli.open_job import OpenJob, progress_bar, with_job
from crawlkit.cli.options import ReplayOptions
from crawlkit.launch.waiting_hosts import waiting_hosts
from crawlkit.model import schema
from crawlkit.model.errors import StorageError, UsageError
from crawlkit.store.lmdb.job import DiskReader
from crawlkit.store.reading import row_batches
from crawlkit.store.rebuilding import Rebuilt, rebuild, verify
from crawlkit.store.scratch import open_scratch
from crawlkit.text.formatting import local_time, plural, ranked
from crawlkit.views.status import JobStatus

_PENDING_SHOWN = 10


def main(options: ReplayOptions) -> int:
    if not (options.verify or options.rebuild or options.until is not None):
        # It is imported only now, since the tables need none of the crawler.
        code: int = import_command("replay_pages").replay_pages(options)
        return code
    _refuse_page_options(options)
    if options.rebuild:
        return with_job(options, partial(_rebuild, options), write=True)
    if options.until is not None:
        return with_job(options, partial(_show_until, options.until, options))
    return with_job(options, partial(_verify, options))


def _refuse_page_options(options: ReplayOptions) -> None:
    is_given = {
        "-o": bool(options.outputs),
        "-s": bool(options.settings),
        "--url": bool(options.url),
        "--pdb": options.pdb,
        "--run": options.run is not None,
    }
    for flag in filter(is_given.get, is_given):
        raise UsageError(
            f"{flag} is for replaying pages. --verify, --rebuild and --until run no spider."
        )


async def _verify(options: ReplayOptions, job: OpenJob) -> int:
    """Compare every row of the tables with what the log gives."""
    if isinstance(job.store, DiskReader) and job.store.skips_damaged_tables:
        raise StorageError(
            f"{job.store.folder.tables} is cut short or overwritten."
            f" To rebuild it from the log: {job.command('replay', '--rebuild')}"
        )
    with progress_bar() as progress:
        result = await verify(job.store, progress)
    counted = f"{plural(result.rows, 'row')} from {plural(result.events, 'event')}"
    if options.json:
        job.printer.print_json({"ok": not result.faults, **attrs.asdict(result, recurse=False)})
    elif result.faults:
        faults = (f"  {table}: {ranked(rows)}" for table, rows in result.faults.items())
        job.printer.print([f"The tables differ from the log ({counted}), in these rows:", *faults])
    else:
        job.printer.print([f"The tables match the log: {counted}."])
    if result.faults:
        job.note(f"To rebuild them: {job.command('replay', '--rebuild')}")
    return 1 if result.faults else 0


async def _rebuild(options: ReplayOptions, job: OpenJob) -> int:
    with progress_bar() as progress:
        result = await rebuild(job.store, progress)
    if options.json:
        job.printer.print_json({"events": result.events, "rows": result.rows})
    else:
        counted = f"{plural(result.rows, 'row')} from {plural(result.events, 'event')}"
        job.printer.print([f"Rebuilt the tables: {counted}."])
    return 0


async def _show_until(until: int, options: ReplayOptions, job: OpenJob) -> int:
    """Show the job's status and tables as they were after one event."""
    store = job.store
    if not 1 <= until <= job.state.seq:
        raise UsageError(
            f"There is no event {until}. This job's are numbered up to {job.state.seq}:"
            f" see {job.command('log')}"
        )
    with open_scratch(store.local_folder) as scratch:
        rebuilt = Rebuilt(store, scratch)
        with progress_bar() as progress:
            await rebuilt.reach_whole(until, progress("Reading"))
        tables, state = rebuilt.txn, rebuilt.txn.state
        sizes = {name: sum(map(len, row_batches(scratch, name))) for name in schema.TABLE_NAMES}
        pending = [
            queued.current.url for _, queued in tables.scan(schema.FRONTIER, limit=_PENDING_SHOWN)
        ]
        waiting = waiting_hosts(tables, state.at)
    status = JobStatus(store.location, await store.size(), state, [], waiting, 0)
    # With no worker listed, a run that was under way at that event would read as interrupted.
    phase = "running" if status.phase == "interrupted" else status.phase
    if options.json:
        past = {k: v for k, v in status.fields().items() if k not in ("size", "workers")}
        job.printer.print_json({**past, "state": phase, "tables": sizes, "frontier": pending})
        return 0
    rows = [line for line in list(status.lines())[1:] if not line.startswith("  job ")]
    head = f"As of event {until} ({local_time(state.at)}), run {state.run} was {phase}."
    queue = ["Some pending requests:", *(f"  {url}" for url in pending)] if pending else []
    job.printer.print([head, *rows, f"Rows: {ranked(sizes, len(sizes))}", *queue])
    return 0
