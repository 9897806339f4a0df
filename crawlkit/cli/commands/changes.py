"""`crawlkit changes`: show the items that accepted runs added, changed and removed."""

from collections import Counter
from collections.abc import AsyncIterator
from functools import partial
from typing import Any

from crawlkit.cli.open_job import OpenJob, with_job
from crawlkit.cli.options import EXIT_FAILURES, ChangesOptions
from crawlkit.cli.typed_values import typed_age
from crawlkit.model.errors import CrawlkitError
from crawlkit.model.history import ChangeKind
from crawlkit.model.rows import Run
from crawlkit.model.settings import Settings
from crawlkit.outputs.export import export_rows, outputs_to_replace
from crawlkit.spider.log_source import has_failure
from crawlkit.store.changes import ItemChange, accepted_runs, key_history, run_changes
from crawlkit.store.runs import span_of
from crawlkit.text.formatting import local_time, plural
from crawlkit.views.changes import change_lines, change_row, possible_key_hashes


def main(options: ChangesOptions) -> int:
    return with_job(options, partial(_run, options))


async def _run(options: ChangesOptions, job: OpenJob) -> int:
    state = job.state
    if state.run and not state.invocation.item_key:
        raise CrawlkitError(
            "This job has no item_key, so it cannot tell a changed item from a new one."
            ' Name the field that identifies an item, as in item_key = "url", and run it again.'
        )
    runs = await _selected_runs(options, job)
    targets = [*options.outputs, "-"] if options.json else options.outputs
    code = 0
    if targets:
        code = await _write(options, job, runs, targets)
    else:
        await _print(options, job, runs)
    if options.run is None and state.run > state.accepted_run > 0:
        why = "is held" if state.is_held else "is not finished"
        job.note(f"Run {state.run} {why}, so its changes are not among these.")
    return code


async def _selected_runs(options: ChangesOptions, job: OpenJob) -> dict[int, Run]:
    """Choose the accepted runs to show, oldest first."""
    accepted = dict(await job.store.read(accepted_runs))
    if options.run is not None:
        await span_of(job.store, job.state, options.run)  # This refuses a run that does not exist.
        if options.run not in accepted:
            raise CrawlkitError(
                f"Run {options.run} has not been accepted, so it has no changes of its own."
                " What it delivered counts among those of the next accepted run."
            )
        return {options.run: accepted[options.run]}
    if options.since is not None:
        earliest = job.store.now() - typed_age(options.since, "--since")
        return {number: run for number, run in accepted.items() if run.accepted_at >= earliest}
    if options.keys or not accepted:
        return accepted
    return {max(accepted): accepted[max(accepted)]}


async def _changes(
    options: ChangesOptions, job: OpenJob, runs: dict[int, Run]
) -> AsyncIterator[ItemChange]:
    if not options.keys:
        for number in runs:
            async for change in run_changes(job.store, number):
                yield change
        return
    for key_hash in possible_key_hashes(options.keys, job.state.invocation.item_key):
        async for change in key_history(job.store, key_hash):
            if change.run in runs:
                yield change


async def _print(options: ChangesOptions, job: OpenJob, runs: dict[int, Run]) -> None:
    """Print the changes for a person, under a heading for each run, and then count them."""
    counts: Counter[str] = Counter()
    shown_run = 0
    async for change in _changes(options, job, runs):
        if change.run != shown_run:
            shown_run = change.run
            job.printer.print([f"Run {shown_run}, {local_time(runs[shown_run].accepted_at)}"])
        job.printer.print(change_lines(change, job.state.invocation.item_key, job.printer))
        counts[change.change] += 1
    if not runs:
        since = f" in the last {options.since}" if options.since else " yet"
        job.note(f"No run has been accepted{since}.")
    elif counts:
        totals = ", ".join(f"{counts[kind]:,} {kind}" for kind in ChangeKind)
        job.note(f"{totals} in {_name_runs(runs)}.")
    elif options.keys:
        job.note(f"No item with that key was added, changed or removed in {_name_runs(runs)}.")
    elif not _recorded_total(runs):
        job.note(f"Nothing was added, changed or removed in {_name_runs(runs)}.")
    _note_dropped(options, job, runs, found=counts.total())


def _note_dropped(
    options: ChangesOptions, job: OpenJob, runs: dict[int, Run], *, found: int
) -> None:
    """Say so if the runs counted more changes than were found."""
    missing = _recorded_total(runs) - found
    if missing > 0 and not options.keys:
        job.note(
            f"{plural(missing, 'change')} in {_name_runs(runs)} cannot be shown. Either"
            " volatile_fields has been edited, or `compact --drop-items` has taken the items."
        )


async def _write(
    options: ChangesOptions, job: OpenJob, runs: dict[int, Run], targets: list[str]
) -> int:
    """Write the changes to each target, and return the exit code."""
    invocation = job.state.invocation
    settings = Settings(csv_raw=invocation.csv_raw)
    outputs = await outputs_to_replace(job.store, targets, run=options.run)
    count, code = 0, 0

    async def rows() -> AsyncIterator[dict[str, Any]]:
        nonlocal count
        count = 0
        async for change in _changes(options, job, runs):
            count += 1
            yield change_row(change)

    for output in outputs:
        notes = await export_rows(job.store, output, settings, invocation.name, rows())
        if output.name != "-":
            job.note(f"Wrote {plural(count, 'change')} to {output.target}.")
        job.note(*notes)
        if has_failure(notes):
            code = EXIT_FAILURES
    _note_dropped(options, job, runs, found=count)
    return code


def _recorded_total(runs: dict[int, Run]) -> int:
    """Count the changes that these runs had when they were accepted."""
    return sum(
        run.changes.added + run.changes.changed + run.changes.removed for run in runs.values()
    )


def _name_runs(runs: dict[int, Run]) -> str:
    first, last = min(runs), max(runs)
    return f"run {first}" if first == last else f"runs {first} to {last}"
