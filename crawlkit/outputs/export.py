"""One-off writes, for `export`, `replay -o` and `changes -o`. They keep no cursor."""

import os
from collections.abc import AsyncIterable, AsyncIterator, Iterable
from pathlib import Path
from typing import BinaryIO

import attrs
import trio

from crawlkit.model.errors import UsageError
from crawlkit.model.rows import JobState
from crawlkit.model.settings import Settings
from crawlkit.model.values import pack, unpack
from crawlkit.outputs.databases.base import DatabaseOutput
from crawlkit.outputs.destinations.base import temporary_file
from crawlkit.outputs.destinations.paths import OutputPath, split_name
from crawlkit.outputs.destinations.stdout import StdoutOutput
from crawlkit.outputs.file import FormattedOutput
from crawlkit.outputs.output import Output, output_context
from crawlkit.outputs.runs import output_states
from crawlkit.outputs.selection import make_output, placeholders_of
from crawlkit.outputs.targets import scheme_of
from crawlkit.outputs.values import Item
from crawlkit.spider.context import MAX_BATCH_BYTES, Context
from crawlkit.spider.log_source import LogSource
from crawlkit.store.interfaces import JobReader
from crawlkit.store.reading import state_of
from crawlkit.store.runs import run_span
from crawlkit.text.redaction import redact

_ROWS_PER_BATCH = 1000
_LENGTH_BYTES = 8


async def outputs_to_replace(
    store: JobReader, targets: Iterable[str], *, run: int | None = None
) -> list[Output]:
    """Return the outputs for a command that replaces its targets. The job's own are refused.

    The targets' placeholders are those of `run`, or of the current run.
    """
    job = await state_of(store)
    placeholders = placeholders_of(job.invocation.name, job)
    if run is not None:
        started_at = (await run_span(store, run)).run.started_at
        placeholders = attrs.evolve(placeholders, run=run, started_at=started_at)
    outputs = [make_output(target, placeholders, overwrite=True) for target in targets]
    for output in outputs:
        if await _is_own_output(store, job, output):
            raise UsageError(
                f"{redact(output.target)} is one of this job's own outputs, which its runs keep up"
                " to date, so it is left alone. Choose another name."
            )
    return list({output.name: output for output in outputs}.values())


async def export(
    store: JobReader,
    output: Output,
    settings: Settings,
    spider_name: str,
    *,
    after: int,
    until: int,
) -> list[str]:
    """Write the items in `after < seq <= until`, and return the output's notes.

    A file is replaced in one step, and exists afterwards even if there are no items.
    """
    until = min(until, store.head)
    context = await _one_off_context(store, output, settings, spider_name, until=until)
    context.position = after
    try:
        await output.export(context, until)
    finally:
        with trio.CancelScope(shield=True):
            await output.close()
    return context.source.notes


async def export_rows(
    store: JobReader,
    output: Output,
    settings: Settings,
    spider_name: str,
    rows: AsyncIterable[Item],
) -> list[str]:
    """Write rows that are not the job's items to a file output, and return its notes."""
    context = await _one_off_context(store, output, settings, spider_name, until=store.head)
    if not (isinstance(output, (FormattedOutput, StdoutOutput)) and output.holds_items):
        raise UsageError(
            f"{redact(output.target)} cannot take these rows."
            " Name a file such as .jsonl, .json, .csv, .parquet or .xlsx."
        )
    # Some formats read their rows twice, so the rows wait in a file.
    with temporary_file() as spool:
        async for row in rows:
            packed = pack(row, "row")
            spool.write(len(packed).to_bytes(_LENGTH_BYTES) + packed)
        await output.export_rows(context, lambda: _read_spool(spool))
    return context.source.notes


async def _read_spool(spool: BinaryIO) -> AsyncIterator[list[Item]]:
    spool.seek(0)
    batch, size = [], 0
    while header := spool.read(_LENGTH_BYTES):
        packed = spool.read(int.from_bytes(header))
        batch.append(unpack(packed))
        size += len(packed)
        if len(batch) == _ROWS_PER_BATCH or size >= MAX_BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


async def _one_off_context(
    store: JobReader, output: Output, settings: Settings, spider_name: str, *, until: int
) -> Context:
    job = await state_of(store)
    source = LogSource(store, settings, spider_name, job, until=until, ending="finished")
    return output_context(source, output)


async def _is_own_output(store: JobReader, job: JobState, output: Output) -> bool:
    """Return whether the job's runs write to the output's target."""
    names = await output_states(store)
    if isinstance(output, StdoutOutput):
        return False
    if scheme_of(output.target):
        # Upserts cannot double a row, so `export` is how a lost table is filled again.
        return output.name in names and not isinstance(output, DatabaseOutput)
    # The last run's targets are relative to the job, so they also hold in a copy of the project.
    folder = os.path.abspath(store.location)
    placeholders = placeholders_of(job.invocation.name, job)
    paths = [
        os.path.normpath(os.path.join(folder, placeholders.expand(target)))
        for target in job.invocation.outputs
    ]
    paths += [split_name(name)[1] for name in names if not scheme_of(name)]
    file = OutputPath(output.target).path
    return file.exists() and any(_leads_to(file, path) for path in paths if path)


def _leads_to(file: Path, path: str) -> bool:
    """Return whether the path leads to the file, or did before its project was moved."""
    return file.samefile(path) if os.path.exists(path) else os.path.basename(path) == file.name
