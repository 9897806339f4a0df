"""Exactly-once files: claiming one, knowing it again, and replacing it in one step.

A file is never touched before the job has recorded what it is about to become, so after a crash it
always matches one of the job's marks.
"""

import os
import shlex
from abc import abstractmethod
from collections.abc import Callable, Iterator
from functools import partial
from typing import BinaryIO, TypeVar

import trio
from msgspec.structs import replace

from crawlkit.model.errors import StorageError
from crawlkit.model.events import ItemEmitted, ItemRetracted
from crawlkit.model.values import digest
from crawlkit.outputs.cells import Item
from crawlkit.outputs.disk import Place
from crawlkit.outputs.marks import Layout, Mark, inheritable, marks_in, recognise, state_of
from crawlkit.outputs.output import Output
from crawlkit.spider.context import Context

T = TypeVar("T")
# Each call reads all the file's items again, so a format can first learn its columns.
Source = Callable[[], Iterator[list[Item]]]

_LOCK_POLL_SECONDS = 0.1
_LEAVING_SECONDS = 1.0


class FileOutput(Output):
    """A file that is written whole when the run finishes or pauses. A format defines `write`."""

    # Workers that share a folder take turns. On another machine the path has another name.
    shared = True
    # The bytes that close the file, and that an append overwrites.
    ending = b""

    context: Context
    mark: Mark

    def __init__(self, target: str, *, overwrite: bool = False) -> None:
        super().__init__(target, overwrite=overwrite)
        self.place = Place(target)

    @abstractmethod
    def write(self, file: BinaryIO, source: Source) -> Layout:
        """Write a whole file, and return what to remember of it. This runs in a thread."""

    @property
    def style(self) -> str:
        """The settings that shape the file. It is written again when they change."""
        return ""

    def remarks(self, layout: Layout) -> list[str]:
        """What the summary should say about the file."""
        return []

    @property
    def name(self) -> str:
        return self.place.name

    async def open(self, context: Context) -> None:
        self.context = context
        await self.on_disk(self.place.prepare)
        # A file that is being written cannot be judged. `run` finds out whose the lock is.
        if await self.on_disk(self.place.lock, "") is None:
            try:
                await context.load()
                await self._recognise()
            finally:
                self.place.unlock()

    async def run(self, context: Context) -> None:
        self.context = context
        try:
            await self._wait_for_lock()
            await context.load()
            await self._take_up(max(context.position, context.job.seq))
            context.position = context.job.first_seq if self.outdated else self.mark.through
            await self.follow()
            await self._finish()
        finally:
            self.place.unlock()

    async def export(self, context: Context, until: int) -> None:
        self.context = context
        await self.on_disk(self.place.prepare)
        try:
            if await self.on_disk(self.place.lock, "export") is not None:
                raise self._busy()
            if not self.overwrite:
                await self._recognise()
            mark = await self._draft(context.position, until)
            await self.on_disk(self.place.publish)
        finally:
            self.place.unlock()
        self._remark(mark)

    @property
    def outdated(self) -> bool:
        """The file shows an earlier run, and stays until this one has something better."""
        job = self.context.job
        return self.mark.start < job.first_seq and (self.overwrite or not job.incremental)

    async def follow(self) -> None:
        """Follow the log until the run ends, and leave its items in the file."""
        arrived = False
        async for _ in self.context.batches(ItemEmitted):
            arrived = True
        await self.verify(self.context.position)
        if arrived:
            await self.rewrite(self.context.position)

    async def verify(self, through: int) -> None:
        """Deal with whatever has been done to the file since our last write."""
        if self.place.stamp() != self.mark.stamp:
            self.context.state = state_of(replace(self.mark, appending=False))
            await self.on_disk(self.place.prepare)
            await self._take_up(through)

    async def rewrite(self, through: int) -> None:
        """Write the file again from the log, up to `through`."""
        if self.outdated:
            await self.swap(await self._draft(self.context.job.first_seq, through))
        else:
            await self._require_history(through)
            await self.swap(await self._draft(self.mark.start, through))

    async def swap(self, drafted: Mark) -> None:
        """Put the draft in the file's place, with the intent recorded first."""
        self.context.state = {**self.context.state, **state_of(None, intent=drafted)}
        await self.context.save()
        await self.record(replace(drafted, stamp=await self.on_disk(self.place.publish)))

    def remember(self, mark: Mark) -> None:
        """Note what the file durably holds. The cursor's next save takes it along."""
        self.mark, self.context.state = mark, state_of(mark)

    async def record(self, mark: Mark) -> None:
        self.remember(mark)
        await self.context.save()

    async def on_disk(self, step: Callable[..., T], *arguments: object) -> T:
        with self.place.explaining():
            return await self.in_thread(step, *arguments)

    def measured(self, mark: Mark) -> Mark:
        """The mark, with the draft's length and checksum."""
        length, checksum = self.place.measure_draft(len(self.ending))
        return replace(mark, length=length, checksum=checksum, stamp=(), appending=False)

    async def _take_up(self, through: int) -> None:
        """Bring the file back to what its mark says, or start it from the run's beginning."""
        job, mark = self.context.job, await self._recognise()
        if mark is None:
            self.context.state = {}
            await self.swap(await self._draft(job.first_seq, through))
            return
        stamp = await self.on_disk(self._mend, mark)
        path = os.fsencode(self.place.path)
        await self.record(replace(mark, path=path, claimed=job.seq, stamp=stamp, appending=False))
        if not self.outdated and (mark.revision, mark.style) != (
            job.last_retraction,
            self.style,
        ):
            await self.rewrite(max(through, mark.through))

    def _mend(self, mark: Mark) -> tuple[int, ...]:
        # The last process may have died between a rename and the sync that makes it last.
        self.place.sync_name()
        if not self.place.ends_with(mark.length, self.ending):
            return self.place.write_from(mark.length, self.ending)
        return self.place.stamp()

    async def _recognise(self) -> Mark | None:
        """The file's mark, or None if it is free to be replaced. Anything else is refused."""
        own = marks_in(self.context.state)
        mark = await self.on_disk(recognise, self.place, own, self.ending)
        if mark or self.place.stamp()[:1] in ((), (0,)):
            return mark
        since = max((mark.claimed for mark in own), default=0)
        others = inheritable(self.place, await self.context.saved_states("output:"), since)
        mark = await self.on_disk(recognise, self.place, others, self.ending)
        if mark or (self.overwrite and not hasattr(self, "mark")):
            return mark
        cause = "was changed since this job wrote it" if own else "was not written by this job"
        raise StorageError(
            f"{self.target} {cause}, so it is left alone."
            f" Move it away, choose another name,"
            f" or overwrite it with -O {shlex.quote(self.target)}."
        )

    async def _finish(self) -> None:
        context = self.context
        if self.outdated and context.ending == "finished" and (await context.stats()).clean:
            await self.rewrite(context.position)
        through = self.mark.through if self.outdated else max(self.mark.through, context.position)
        await self.record(replace(self.mark, through=through, appending=False))
        if not self.outdated:
            self._remark(self.mark)
        elif self.mark.items:
            context.note(f"{self.target} still holds an earlier run's items: this run has none.")

    def _remark(self, mark: Mark) -> None:
        for remark in self.remarks(mark.layout):
            self.context.note(f"{self.target}: {remark}")

    async def _draft(self, start: int, through: int) -> Mark:
        count = 0

        def source() -> Iterator[list[Item]]:
            nonlocal count
            count, batches = 0, self.context.history(start, through, ItemEmitted)

            async def read() -> list[ItemEmitted]:
                return await anext(batches, [])

            while batch := trio.from_thread.run(read):
                count += len(batch)
                yield [event.item for event in batch]

        def draft() -> Mark:
            with self.place.drafting() as file:
                layout = self.write(file, source)
            return self.measured(blank(items=count, layout=layout))

        blank = partial(
            Mark,
            path=os.fsencode(self.place.path),
            claimed=self.context.job.seq,
            start=start,
            through=through,
            revision=self.context.job.last_retraction,
            style=self.style,
        )
        return await self.on_disk(draft)

    async def _require_history(self, through: int) -> None:
        """Refuse to write the file again if it is now the only copy of some of its items."""
        mark, found = self.mark, 0
        if not mark.items:
            return
        async for batch in self.context.history(mark.start, through, ItemEmitted, ItemRetracted):
            for event in batch:
                if isinstance(event, ItemRetracted):
                    found += (
                        mark.start < event.emitted <= mark.through and event.seq > mark.revision
                    )
                else:
                    found += event.seq <= mark.through
        if found < mark.items:
            raise StorageError(
                f"{self.target} must be written again, but `compact --drop-items` has removed"
                f" {mark.items - found:,} of its items from the job. Move the file away to keep"
                " them, and run again: a new one is begun."
            )

    async def _wait_for_lock(self) -> None:
        """Wait for another worker of this run, but for anyone else only while they leave."""
        context, began = self.context, trio.current_time()
        run = digest([context.spider_name, context.job.started_at]).hex()
        while (holder := await self.on_disk(self.place.lock, run)) is not None:
            patience = context.settings.outage_wait if holder in (run, "") else _LEAVING_SECONDS
            if trio.current_time() - began > patience:
                raise self._busy()
            await trio.sleep(_LOCK_POLL_SECONDS)

    def _busy(self) -> StorageError:
        return StorageError(
            f"Another crawlkit process is writing {self.target}. Stop it, or choose another name."
        )
