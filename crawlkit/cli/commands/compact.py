"""`crawlkit compact`: forget old URLs and pages, and give disk space back."""

from collections.abc import Iterator

import attrs

from crawlkit.cli.open_job import OpenJob, progress_bar, with_job
from crawlkit.cli.options import CompactOptions
from crawlkit.cli.typed_values import typed_age
from crawlkit.model.errors import UsageError
from crawlkit.rules.retention import Policy
from crawlkit.store.compaction import Compaction, compact
from crawlkit.text.formatting import format_bytes

_LABELS = {"bytes": "size", "urls": "URLs"}


def main(options: CompactOptions) -> int:
    policy = _policy(options)

    async def run(job: OpenJob) -> None:
        with progress_bar() as progress:
            result = await compact(job.store, policy, progress, dry_run=options.dry_run)
        before, after = attrs.asdict(result.before), attrs.asdict(result.after)
        if options.json:
            job.printer.print_json({"dry_run": options.dry_run, "before": before, "after": after})
        else:
            verb = "Compacting would do this to" if options.dry_run else "Compacted"
            job.printer.print([f"{verb} {job.location.location}:", *_table(before, after)])
        job.note(*_notes(result, dry_run=options.dry_run))

    with_job(options, run, write=not options.dry_run)
    return 0


def _policy(options: CompactOptions) -> Policy:
    if options.keep_last is not None and options.keep_last < 0:
        raise UsageError("--keep-last takes a number of URLs, 0 or more.")
    older_than = None
    if options.older_than is not None:
        older_than = typed_age(options.older_than, "--older-than")
    return Policy(
        older_than=older_than,
        keep_last=options.keep_last,
        drop_pages=options.drop_pages,
        drop_items=options.drop_items,
    )


def _table(before: dict[str, int | None], after: dict[str, int | None]) -> Iterator[str]:
    """Lay out the job's sizes before and after, one measure a line."""
    yield f"  {'':6} {'before':>12} {'after':>12}"
    for name in before:
        label = _LABELS.get(name, name)
        yield f"  {label:6} {_cell(name, before[name]):>12} {_cell(name, after[name]):>12}"


def _cell(name: str, value: int | None) -> str:
    if value is None:  # Not every store can count its pages.
        return "?"
    return format_bytes(value) if name == "bytes" else f"{value:,}"


def _notes(result: Compaction, *, dry_run: bool) -> Iterator[str]:
    """Explain what was kept against the options, and what forgetting means for later runs."""
    policy, state = result.rules.policy, result.rules.state
    if not state.finished:
        exception = " but its pages" if policy.drop_pages else ""
        yield f"Run {state.run} is not finished, so nothing is taken from it{exception}."
    if policy.drop_items and result.after.items and state.finished:
        yield "The items that an output or a plugin's actor has not read yet are kept."
    if result.after.urls < result.before.urls and state.incremental:
        repeated = ", and their items delivered again" if policy.drop_items else ""
        yield f"Forgotten URLs may be fetched again{repeated}."
    if dry_run:
        yield "Nothing was changed. The size afterwards is an estimate."
