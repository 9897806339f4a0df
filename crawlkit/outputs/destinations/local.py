"""A file on this machine as a destination: which file gets a run's items, and when it is replaced.

| The file                             | This run's items                                        |
| ------------------------------------ | ------------------------------------------------------- |
| is new, or was begun in this run     | go into it                                              |
| belongs to an incremental job        | are added to it                                         |
| shows an accepted run                | go into NAME.EXT.partial, which replaces it if accepted |
| shows another run, or `-O` was given | replace it at the first item, or at a clean finish      |
"""

import os
import shlex
from collections.abc import Sequence
from pathlib import Path

import trio
from msgspec.structs import replace

from crawlkit.model.errors import StorageError
from crawlkit.model.events import ItemEmitted
from crawlkit.model.values import digest
from crawlkit.outputs.destinations.base import Destination, ItemReader, add_notes, write_file
from crawlkit.outputs.destinations.checkpoints import (
    MAIN_FILE,
    PARTIAL_FILE,
    FileCheckpoint,
    checkpoints_if_moved,
)
from crawlkit.outputs.destinations.dated_files import start_of_new_file
from crawlkit.outputs.destinations.paths import OutputPath, delete_abandoned, split_name
from crawlkit.outputs.destinations.tracked_file import TrackedFile
from crawlkit.outputs.formats.base import AppendableFormat, FileFormat, Layout
from crawlkit.outputs.runs import has_items, last_accepted_run, output_states
from crawlkit.outputs.targets import scheme_of
from crawlkit.spider.context import Context
from crawlkit.store.reading import state_of
from crawlkit.store.runs import run_span
from crawlkit.text.formatting import plural

_LOCK_POLL_SECONDS = 0.1
# How long another command gets to release the lock, in case it is just exiting.
_EXIT_SECONDS = 1.0
# The lock's owner while a process only looks at the file.
_CHECKING = ""


class LocalDestination(Destination):
    """A path on this machine."""

    @property
    def name(self) -> str:
        return OutputPath(self.target).name

    async def check(self, context: Context, file_format: FileFormat) -> None:
        await _FileWriter(self, context, file_format).check()

    async def follow(self, context: Context, file_format: FileFormat) -> None:
        names = {self.name, *await output_states(context.source.store)}
        folders = {Path(split_name(name)[1]).parent for name in names if not scheme_of(name)}
        for folder in filter(Path.is_absolute, folders):
            await trio.to_thread.run_sync(delete_abandoned, folder)
        await _FileWriter(self, context, file_format).follow()

    async def replace(self, context: Context, file_format: FileFormat, rows: ItemReader) -> None:
        await _FileWriter(self, context, file_format).replace(rows)


class _FileWriter:
    """One use of a local destination, from taking the file's lock to releasing it."""

    def __init__(self, destination: Destination, context: Context, file_format: FileFormat) -> None:
        self._context = context
        self._store = context.source.store
        self._format = file_format
        self._target, self._overwrite = destination.target, destination.overwrite
        self._template = os.fsencode(os.path.abspath(os.path.expanduser(destination.template)))
        self._path = OutputPath(self._target)
        partial_path = OutputPath(self._target, partial=True)
        self._main, self._partial = (
            TrackedFile(path, file_format, context, keys, template=self._template)
            for path, keys in [(self._path, MAIN_FILE), (partial_path, PARTIAL_FILE)]
        )
        # The one of the two that gets this run's items.
        self._active = self._main
        # A file that was created before this event is to be replaced, with the items after it.
        self._replace_from = 0

    async def check(self) -> None:
        await self._main.on_disk(self._path.prepare)
        # A file that another process is writing cannot be judged. `follow` waits for its lock.
        if await self._main.on_disk(self._path.lock, _CHECKING) is None:
            try:
                await self._context.load()
                await self._identify(may_overwrite=self._overwrite)
            finally:
                self._path.unlock()

    async def follow(self) -> None:
        context, job = self._context, self._context.job
        try:
            await self._wait_for_lock()
            await context.load()
            self._replace_from = self._start_of_replacement()
            await self._recover(max(context.position, job.seq), may_overwrite=self._overwrite)
            context.position = job.first_seq if self._is_outdated() else self._through()
            if isinstance(self._format, AppendableFormat):
                await self._append_until_end()
            else:
                await self._write_at_end()
            await self._finish()
        finally:
            self._path.unlock()

    async def replace(self, rows: ItemReader) -> None:
        def write() -> Layout:
            with self._path.drafting() as file:
                layout, _ = write_file(file, self._format, rows)
            self._path.publish()
            return layout

        await self._main.on_disk(self._path.prepare)
        try:
            if await self._main.on_disk(self._path.lock, "export") is not None:
                raise self._busy_error()
            layout = await self._main.on_disk(write)
        finally:
            self._path.unlock()
        add_notes(self._context, self._target, self._format, layout)

    def _through(self) -> int:
        return self._active.checkpoint.through

    def _is_outdated(self) -> bool:
        """Return whether the active file shows an earlier run, which this run is to replace."""
        return self._active.checkpoint.run_start < self._replace_from

    def _start_of_replacement(self) -> int:
        """Return where the items begin that replace an earlier run's file, or 0 if it grows."""
        job = self._context.job
        if self._overwrite or not job.incremental:
            return job.first_seq
        # A plain run may have been held or abandoned just before the job became incremental. It
        # delivered every item again, so adding it to the old file would double them.
        return max((partial.start for partial in self._partial.saved_checkpoints()), default=0)

    async def _identify(self, *, may_overwrite: bool) -> FileCheckpoint | None:
        """Return the file's checkpoint, or None if it is free to be replaced. Refuse any other."""
        own = self._main.saved_checkpoints()
        checkpoint = await self._main.match(own)
        if checkpoint or not self._path.has_content():
            return checkpoint
        last_claim = max((checkpoint.claimed for checkpoint in own), default=0)
        states = await output_states(self._store)
        moved = checkpoints_if_moved(self._path, states.values(), claimed_after=last_claim)
        checkpoint = await self._main.match(moved)
        if checkpoint or may_overwrite:
            return checkpoint
        cause = "was changed since this job wrote it" if own else "was not written by this job"
        raise StorageError(
            f"{self._target} {cause}, so it is left alone."
            f" Move it away, choose another name,"
            f" or overwrite it with -O {shlex.quote(self._target)}."
        )

    async def _recover(self, through: int, *, may_overwrite: bool) -> None:
        """Bring the files back to their checkpoints, and choose the active one.

        A file that has to be written is given the items up to `through`.
        """
        context, job, main = self._context, self._context.job, self._main
        self._active, context.takes_items_as_they_come = main, False
        checkpoint = await self._identify(may_overwrite=may_overwrite)
        if checkpoint is None:
            start = await start_of_new_file(main, context, self._template)
            await main.create(start=start, through=max(start, through), created_in=job.first_seq)
        else:
            await main.resume(checkpoint)

        accepted = await last_accepted_run(self._store)
        shows_accepted_run = accepted and main.checkpoint.run_start <= accepted.run.first_seq
        if self._is_outdated() and shows_accepted_run and not self._overwrite:
            await self._recover_partial(through)
        else:
            await self._partial.discard()
        if not self._is_outdated():
            await self._active.rewrite_if_stale(max(through, self._through()))

    async def _recover_partial(self, through: int) -> None:
        """Resume this run's partial file, or begin it. Any other file of that name is replaced."""
        start, partial = self._replace_from, self._partial
        self._active = partial
        await partial.on_disk(partial.path.prepare)
        checkpoint = await partial.match(partial.saved_checkpoints())
        is_this_runs = checkpoint is not None and checkpoint.run_start == start
        accepted = None if is_this_runs else await last_accepted_run(self._store)
        if checkpoint and accepted and checkpoint.run_start == accepted.run.first_seq:
            # A kill came between that run's verdict and the rename, and a new run has begun since.
            await partial.resume(checkpoint)
            await partial.create(
                start=checkpoint.start, through=accepted.until, created_in=checkpoint.created_in
            )
            await self._main.replace_with(partial)
        self._context.takes_items_as_they_come = True
        if checkpoint and is_this_runs:
            await partial.resume(checkpoint)
        else:
            await self._create_replacement(through)

    async def _create_replacement(self, through: int) -> None:
        """Write the active file anew, with only the items that replace the earlier run's."""
        start = self._replace_from
        await self._active.create(start=start, through=through, created_in=start)

    async def _recover_if_touched(self, through: int) -> None:
        """Refill a file that was deleted or emptied during the run, and refuse an edited one."""
        if self._main.was_touched() or self._active.was_touched():
            # We have not crashed, so bytes past the checkpoint are an edit, and not a torn tail.
            self._active.remember(replace(self._active.checkpoint, appending=False))
            await self._main.on_disk(self._path.prepare)
            await self._recover(through, may_overwrite=False)

    async def _append_until_end(self) -> None:
        context = self._context
        if not self._is_outdated():
            await self._active.expect_appends()
        async for batch in context.batches(ItemEmitted):
            await self._recover_if_touched(context.position)
            await self._append(batch)
        await self._recover_if_touched(context.position)
        await self._active.renew_header(may_wait=False)

    async def _append(self, batch: Sequence[ItemEmitted]) -> None:
        file = self._active
        if self._is_outdated() or not file.checkpoint.items:
            # The first items come by a rename, so a torn tail always follows known bytes.
            await self._write_whole(max(batch[-1].seq, self._through()))
        elif batch[-1].seq > self._through():
            await file.append([event for event in batch if event.seq > self._through()])
            await file.renew_header(may_wait=True)
        await file.expect_appends()

    async def _write_at_end(self) -> None:
        context = self._context
        end = await context.wait_for_end()
        await self._recover_if_touched(end)
        if await has_items(context, max(context.position, self._through()), end):
            await self._write_whole(end)
        context.position = end

    async def _write_whole(self, through: int) -> None:
        if self._is_outdated():
            await self._create_replacement(through)
        else:
            await self._active.rewrite(through)

    async def _finish(self) -> None:
        """Save the last checkpoint, publish an accepted run, and add the summary's notes."""
        context, file = self._context, self._active
        if self._is_outdated() and context.ending == "finished" and (await context.stats()).clean:
            await self._write_whole(context.position)  # The run rightly found no items.
        if self._is_outdated():
            if file.checkpoint.items:
                context.note(
                    f"{self._target} still holds an earlier run's items: this run has none."
                )
            await context.save()
            return

        through = max(self._through(), context.position)
        await file.rewrite_if_stale(through)  # Items may have been retracted during the run.
        await file.save(replace(file.checkpoint, through=through, appending=False))
        run = await run_span(self._store, context.job.run)
        if file is self._partial and run.accepted:
            context.takes_items_as_they_come = False
            state = await state_of(self._store)
            if state.announced or state.last_retraction > state.first_seq or state.incremental:
                # It has items that were not published after all.
                await self._create_replacement(through)
            await self._main.replace_with(file)
            await file.discard()
            file = self._main
        if file is self._partial:
            context.note(
                f"{self._target} still holds the last accepted run."
                f" {file.path.target} has {plural(file.checkpoint.items, 'item')} of this one."
            )
        add_notes(context, file.path.target, self._format, file.checkpoint.layout)

    async def _wait_for_lock(self) -> None:
        """Take the file's lock. Another worker of this run is waited for, up to `outage_wait`."""
        context, began = self._context, trio.current_time()
        this_run = digest([context.spider_name, context.job.started_at]).hex()
        while True:
            holder = await self._main.on_disk(self._path.lock, this_run)
            if holder is None:
                return
            is_worth_waiting = holder in (this_run, _CHECKING)
            limit = context.settings.outage_wait if is_worth_waiting else _EXIT_SECONDS
            if trio.current_time() - began > limit:
                raise self._busy_error()
            await trio.sleep(_LOCK_POLL_SECONDS)

    def _busy_error(self) -> StorageError:
        return StorageError(
            f"Another crawlkit process is writing {self._target}. Stop it, or choose another name."
        )
