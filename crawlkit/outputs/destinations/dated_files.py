"""Where a new file begins.

An incremental job delivers each item once. So tonight's dated file must begin where last night's
ended, even if a kill or `--fresh` made that the middle of a run. Last night's file is called the
new one's predecessor.
"""

import os
import re
from difflib import SequenceMatcher
from pathlib import Path

import attrs

from crawlkit.outputs.destinations.checkpoints import MAIN_FILE, FileCheckpoint
from crawlkit.outputs.destinations.paths import OutputPath, split_name
from crawlkit.outputs.destinations.tracked_file import TrackedFile
from crawlkit.outputs.formats.compressed import with_compression
from crawlkit.outputs.runs import last_full_delivery, output_states
from crawlkit.outputs.targets import format_suffix
from crawlkit.spider.context import Context
from crawlkit.store.interfaces import output_cursor
from crawlkit.store.runs import run_span

_NUMBER = re.compile(r"\d+")
_DATE = re.compile(r"\d{4}[-_./]?\d\d[-_./]?\d\d")


@attrs.frozen
class _EarlierFile:
    """A file that the job has written."""

    name: str  # Its output's name.
    checkpoint: FileCheckpoint
    end: int  # The last event that is known to have reached it.

    @property
    def path(self) -> str:
        return os.fsdecode(self.checkpoint.path)


async def start_of_new_file(file: TrackedFile, context: Context, template: bytes) -> int:
    """Return the event after which a new, empty or deleted file begins.

    If it has a predecessor, that file's torn tail is cut off first.
    """
    job = context.job
    if not job.incremental:
        return job.first_seq
    for checkpoint in file.saved_checkpoints():
        if checkpoint.run_start == job.first_seq:
            return checkpoint.start  # It was created in this run, and has been lost since.

    predecessor = await _find_predecessor(file.path, context, template)
    if predecessor is None:
        return job.first_seq
    if predecessor.path == str(file.path.path):
        # The file was moved away. It gets this run again, and anything that it never had.
        end = min(predecessor.end, job.first_seq)
    else:
        end = await _close(predecessor, file, context)
    return max(end, await last_full_delivery(context))


async def _find_predecessor(
    path: OutputPath, context: Context, template: bytes
) -> _EarlierFile | None:
    """Return the latest file of the same format whose place the new one takes, if any."""
    new_path, suffix = str(path.path), format_suffix(str(path.path))
    other_paths = {split_name(name)[1] for name in context.source.output_names} - {new_path}
    # This run's other files of the format, such as a complete file beside the dated ones.
    siblings = {other for other in other_paths if format_suffix(other) == suffix}
    sibling_names = {os.path.basename(sibling) for sibling in siblings}
    previous = await run_span(context.source.store, max(context.job.run - 1, 1))

    def is_of_series(file: _EarlierFile, varying: re.Pattern[str]) -> bool:
        same_template = file.checkpoint.template == template
        return same_template or varying.sub("#", file.path) == varying.sub("#", new_path)

    def can_precede(file: _EarlierFile) -> bool:
        if format_suffix(file.path) != suffix or file.path in siblings:
            return False
        if context.source.in_cluster:
            # worker1.jsonl and worker2.jsonl are different workers' files. Only a date or a
            # placeholder shows that two files of one machine follow one another.
            same_host = split_name(file.name)[0] == split_name(path.name)[0]
            return same_host and is_of_series(file, _DATE)
        if not siblings or is_of_series(file, _NUMBER):
            return True
        # A file that is added beside others must not take over from one that was given up long
        # ago, nor from one of those others as it was before the project moved.
        is_recent = file.checkpoint.claimed >= previous.run.first_seq
        return is_recent and os.path.basename(file.path) not in sibling_names

    candidates = [file for file in await _earlier_files(context) if can_precede(file)]
    if not candidates:
        return None
    # Of files that were written together, such as a/DATE.csv and b/DATE.csv, take the most alike.
    last_claim = max(file.checkpoint.claimed for file in candidates)
    latest = [file for file in candidates if file.checkpoint.claimed == last_claim]
    return max(latest, key=lambda file: SequenceMatcher(None, file.path, new_path).ratio())


async def _earlier_files(context: Context) -> list[_EarlierFile]:
    files = []
    for name, state in (await output_states(context.source.store)).items():
        checkpoints = MAIN_FILE.read(state)
        if checkpoints:
            last = checkpoints[-1]
            # With an intent alone, the file may never have been created.
            end = last.through if MAIN_FILE.current in state else last.start
            files.append(_EarlierFile(name, last, end))
    return files


async def _close(predecessor: _EarlierFile, new_file: TrackedFile, context: Context) -> int:
    """Leave the predecessor whole, and return the last event that it holds.

    One that has been moved away or edited is left alone, and its checkpoint is trusted.
    """
    path = Path(predecessor.path)
    if not path.exists():
        path = new_file.path.path.parent / path.name  # The project may have moved.
    if not path.is_file() or path == new_file.path.path:
        return predecessor.end
    old_context = Context(context.source, output_cursor(predecessor.name))
    old_format = with_compression(new_file.format, str(path))
    old_file = TrackedFile(OutputPath(str(path)), old_format, old_context, MAIN_FILE)
    end = predecessor.end

    async def repair() -> None:
        nonlocal end
        await old_context.load()
        checkpoint = await old_file.match(old_file.saved_checkpoints())
        if checkpoint:
            await old_file.repair(checkpoint)
            await old_file.renew_header(may_wait=False)
            end = checkpoint.through

    if await old_file.on_disk(old_file.path.lock, "closing") is not None:
        return context.job.first_seq  # It has a writer, so it has not ended.
    try:
        assert context.source.writer
        await context.source.writer.coordinator.run_as_leader(old_context.name, repair)
    finally:
        old_file.path.unlock()
    return end
