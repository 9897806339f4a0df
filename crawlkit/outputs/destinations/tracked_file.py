"""One exactly-once file: the operations that keep it and its checkpoint in step.

A replacement is recorded in the job before it is renamed into place, and an append is synced
before the checkpoint moves. So after a crash the file always matches one of its checkpoints.
"""

import os
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

import trio
from msgspec.structs import replace

from crawlkit.model.errors import StorageError
from crawlkit.model.events import ItemEmitted, ItemEvent, ItemRetracted
from crawlkit.outputs.destinations.base import write_file
from crawlkit.outputs.destinations.checkpoints import CheckpointKeys, FileCheckpoint, find_match
from crawlkit.outputs.destinations.paths import FileStat, OutputPath
from crawlkit.outputs.formats.base import AppendableFormat, FileFormat
from crawlkit.outputs.runs import has_retractions, last_retraction
from crawlkit.rules.tables import Tables
from crawlkit.spider.context import Context
from crawlkit.store.reading import wait_for_event

T = TypeVar("T")

# A new header means copying the file. Past this size that waits until the file has doubled, or
# the run has ended, so that all the copies together cost no more than twice the file.
_SMALL_FILE = 2**20


class TrackedFile:
    """A file whose checkpoints are kept under `keys` in the state of `context`.

    The caller holds the file's lock. It has a `checkpoint` after `create` or `resume`.
    """

    checkpoint: FileCheckpoint

    def __init__(
        self,
        path: OutputPath,
        file_format: FileFormat,
        context: Context,
        keys: CheckpointKeys,
        *,
        template: bytes = b"",
    ) -> None:
        self.path = path
        self.format = file_format
        self._context = context
        self._keys = keys
        self._template = template
        # Not trio's default limiter, which slow DNS look-ups can use up.
        self._limiter = trio.CapacityLimiter(1)

    async def on_disk(self, step: Callable[..., T], *arguments: object) -> T:
        """Run a blocking step in a thread, with the system's errors translated."""
        with self.path.translate_errors():
            return await trio.to_thread.run_sync(step, *arguments, limiter=self._limiter)

    def saved_checkpoints(self) -> list[FileCheckpoint]:
        return self._keys.read(self._context.state)

    async def match(self, checkpoints: Sequence[FileCheckpoint]) -> FileCheckpoint | None:
        """Return the first of the checkpoints that describes the file as it is now."""
        return await self.on_disk(find_match, self.path, checkpoints, self.format.ending)

    def was_touched(self) -> bool:
        """Return whether somebody else has changed, moved or deleted it since our last write."""
        return self.path.stat() != self.checkpoint.stamp

    async def create(self, *, start: int, through: int, created_in: int) -> None:
        """Replace the file with the items in `start < seq <= through`."""
        revision = await last_retraction(self._context.source.store)
        rows = partial(self.format.read_log, self._context, start, through)

        def write_draft() -> FileCheckpoint:
            with self.path.drafting() as file:
                layout, count = write_file(file, self.format, rows)
            checkpoint = FileCheckpoint(
                path=os.fsencode(self.path.path),
                claimed=self._context.job.seq,
                start=start,
                through=through,
                revision=revision,
                style=self.format.style,
                items=count,
                layout=layout,
                template=self._template,
                created_in=created_in,
            )
            return self._measure_draft(checkpoint)

        await self._publish(await self.on_disk(write_draft))

    async def resume(self, checkpoint: FileCheckpoint) -> None:
        """Become the writer of a file that matches the checkpoint, and cut off any torn tail."""
        checkpoint = replace(
            checkpoint,
            path=os.fsencode(self.path.path),
            claimed=self._context.job.seq,
            template=self._template,
        )
        await self.repair(checkpoint)

    async def repair(self, checkpoint: FileCheckpoint) -> None:
        """Cut off any torn tail of a file that matches the checkpoint."""

        def cut_tail() -> FileStat:
            # The last process may have died between a rename and the sync that makes it last.
            self.path.sync_name()
            if self.path.ends_with(checkpoint.length, self.format.ending):
                return self.path.stat()
            return self.path.write_from(checkpoint.length, self.format.ending)

        stat = await self.on_disk(cut_tail)
        await self.save(replace(checkpoint, stamp=stat, appending=False))

    async def rewrite(self, through: int) -> None:
        """Write the file again from the log, with the items up to `through`."""
        await self._require_history()
        old = self.checkpoint
        await self.create(start=old.start, through=through, created_in=old.created_in)

    async def rewrite_if_stale(self, through: int) -> None:
        """Write the file again if some of its items were retracted, or its settings changed."""
        old = self.checkpoint
        revision = await last_retraction(self._context.source.store)
        is_stale = old.style != self.format.style or await has_retractions(
            self._context, revision=old.revision, after=old.start, until=old.through
        )
        if is_stale:
            await self.rewrite(through)
        else:
            self.remember(replace(old, revision=revision))

    async def append(self, events: Sequence[ItemEmitted]) -> None:
        """Durably add items. The new checkpoint is saved with the cursor's next save."""
        await self.expect_appends()
        self.remember(await self.on_disk(self._append, events))

    async def expect_appends(self) -> None:
        """Record that from now on, bytes past the checkpoint are ours and may be cut off."""
        if not self.checkpoint.appending:
            await self.save(replace(self.checkpoint, appending=True))

    async def renew_header(self, *, may_wait: bool) -> None:
        """Copy the file under a new header, if appended items have outgrown the old one.

        It copies the file and not the log, which may no longer hold the file's oldest items.
        """
        old, file_format = self.checkpoint, self.format
        if not isinstance(file_format, AppendableFormat):
            return
        if not file_format.needs_new_header(old.layout):
            return
        if may_wait and _SMALL_FILE <= old.length <= 2 * old.drafted_length:
            return

        def write_draft() -> FileCheckpoint:
            with self.path.path.open("rb") as file, self.path.drafting() as draft:
                layout = file_format.copy_with_new_header(file, draft, old.layout)
            return self._measure_draft(replace(old, layout=layout))

        await self._publish(await self.on_disk(write_draft))

    async def replace_with(self, other: "TrackedFile") -> None:
        """Rename another file of the same folder into this one's place."""
        checkpoint = replace(other.checkpoint, path=os.fsencode(self.path.path), appending=False)
        await self._publish(checkpoint, other.path.path)

    async def discard(self) -> None:
        """Delete the file and its checkpoints, if it has any."""
        if self.saved_checkpoints():
            await self.on_disk(self.path.delete)
            self._keys.clear(self._context.state)
            await self._context.save()

    def remember(self, checkpoint: FileCheckpoint) -> None:
        """Note what the file durably holds. The cursor's next save takes it along."""
        self.checkpoint = checkpoint
        self._keys.set_current(self._context.state, checkpoint)

    async def save(self, checkpoint: FileCheckpoint) -> None:
        self.remember(checkpoint)
        await self._context.save()

    async def _publish(self, checkpoint: FileCheckpoint, replacement: Path | None = None) -> None:
        """Record the intent, rename the draft or the `replacement` into place, and record that."""
        self._keys.set_intent(self._context.state, checkpoint)
        await self._context.save()
        stat = await self.on_disk(self.path.publish, replacement)
        await self.save(replace(checkpoint, stamp=stat))

    def _measure_draft(self, checkpoint: FileCheckpoint) -> FileCheckpoint:
        length, checksum = self.path.measure_draft(self.format.ending)
        return replace(
            checkpoint,
            length=length,
            drafted_length=length,
            checksum=checksum,
            stamp=(),
            appending=False,
        )

    def _append(self, events: Sequence[ItemEmitted]) -> FileCheckpoint:
        assert isinstance(self.format, AppendableFormat)
        old, ending = self.checkpoint, self.format.ending
        layout = dict(old.layout)
        data = self.format.encode([event.item for event in events], layout, first=False)
        try:
            stat = self.path.write_from(old.length, data + ending)
        except OSError:
            # A full disk should leave a file that can be read.
            with suppress(OSError):
                self.path.write_from(old.length, ending)
            raise
        return replace(
            old,
            through=events[-1].seq,
            items=old.items + len(events),
            length=old.length + len(data),
            checksum=zlib.crc32(data, old.checksum),
            stamp=stat,
            layout=layout,
        )

    async def _require_history(self) -> None:
        """Refuse to write the file again if it is now the only copy of some of its items."""
        old, store = self.checkpoint, self._context.source.store
        counted_at = None
        # An item that is retracted during the count, as `retry` may do, would seem to be lost.
        while counted_at != (revision := await store.read(_last_retraction_in_tables)):
            await wait_for_event(store, revision)
            lost = await self._count_lost_rows(revision) if old.items else 0
            if lost <= 0:
                return
            counted_at = revision
        raise StorageError(
            f"{self.path.target} must be written again, but `compact --drop-items` has removed"
            f" {lost:,} of its items from the job. Move the file away to keep them, and run again:"
            " a new one is begun."
        )

    async def _count_lost_rows(self, revision: int) -> int:
        """Count the rows for which the log has neither an item, nor a retraction to `revision`."""
        old = self.checkpoint

        def accounts_for_a_row(event: ItemEvent) -> bool:
            if not isinstance(event, ItemRetracted):
                return event.seq <= old.through
            # A row that has been retracted since the file was written is meant to go.
            return old.start < event.emitted <= old.through and event.seq > old.revision

        found = 0
        until = max(old.through, revision)
        async for batch in self._context.history(old.start, until, ItemEmitted, ItemRetracted):
            found += len([event for event in batch if accounts_for_a_row(event)])
        return old.items - found


def _last_retraction_in_tables(tables: Tables) -> int:
    return tables.state.last_retraction
