"""An object store, such as S3, as a destination.

An object cannot grow, and appears in one step when its upload completes. So a run's file is written
and uploaded only once the run is accepted, and repeating an upload after a crash does no harm.
"""

import shlex
from abc import abstractmethod
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import BinaryIO, TypeVar

import msgspec
import trio
from msgspec.structs import replace

from crawlkit.model.errors import StorageError, UsageError
from crawlkit.model.values import digest
from crawlkit.outputs.destinations.base import (
    Destination,
    ItemReader,
    add_notes,
    temporary_file,
    write_file,
)
from crawlkit.outputs.formats.base import FileFormat
from crawlkit.outputs.runs import (
    has_items,
    has_retractions,
    last_full_delivery,
    last_retraction,
)
from crawlkit.outputs.targets import split_extension
from crawlkit.outputs.waiting import Unreachable, cannot_write, retry_until_reachable, until_paused
from crawlkit.spider.context import Context
from crawlkit.store.runs import run_span

T = TypeVar("T")


class _RunObject(msgspec.Struct, frozen=True, kw_only=True):
    """The object for one run, which is the output's state. It is stored under its field names."""

    run: int
    url: str
    start: int  # It holds the items after this event.
    through: int  # The last event in it, or `start` before its upload.
    uploaded: bool = False
    revision: int = 0  # The job's latest retraction at its upload.
    # Those of earlier accepted runs that a kill or an outage kept from the store, oldest first.
    backlog: tuple["_RunObject", ...] = ()


class ObjectDestination(Destination):
    """A store defines two blocking methods. Each runs in a thread, and may raise Unreachable."""

    @abstractmethod
    def owner_of(self, url: str) -> str | None:
        """Return the `owner` that an object was uploaded with, "" for none, or None if absent."""

    @abstractmethod
    def upload(self, url: str, file: BinaryIO, owner: str) -> None:
        """Replace an object in one step with the file, from its start, labelled with `owner`."""

    @property
    def name(self) -> str:
        # The objects of all runs share one cursor, so that each begins where the last one ended.
        scheme, _, rest = self.template.partition("://")
        return f"{scheme.lower()}://{rest}"

    def refusal(self, cause: str, step: str) -> StorageError:
        """Make the error for a fault that only the user can fix. `step` says how."""
        return cannot_write(self.target, cause, step)

    async def check(self, context: Context, file_format: FileFormat) -> None:
        job = context.job
        next_run = job.run + 1 if job.finished or not job.run else job.run
        url = self._url_for(next_run, incremental=context.settings.incremental)
        # The crawl need not wait for a store that is down.
        with suppress(Unreachable):
            await self._refuse_foreign(context, url, await _in_thread(self.owner_of, url))

    async def follow(self, context: Context, file_format: FileFormat) -> None:
        store = context.source.store
        await context.load()
        with until_paused(context):
            # Saved before any upload, so that an outage cannot make us forget this run.
            await _save(context, await self._plan(context))
            try:
                await self._publish_backlog(context, file_format)
            except Unreachable:
                # If the crawl is still going, the store gets another chance at its end.
                if context.ending:
                    raise
            end = await context.wait_for_end()
            await self._publish_backlog(context, file_format)
            planned = _saved(context)
            if (await run_span(store, planned.run)).accepted:
                await _save(context, await self._publish(context, file_format, planned, end))
            else:
                context.note(f"{planned.url} is written when the run has been accepted.")

    async def replace(self, context: Context, file_format: FileFormat, rows: ItemReader) -> None:
        owner = await self._call(context, self.owner_of, self.target)
        # `replay -o` writes from a throwaway job with no run, so it leaves any job's object alone.
        if owner and (not context.job.run or owner == await _job_label(context)):
            writer = "one of this job's runs" if context.job.run else "a job's run"
            raise UsageError(
                f"{self.target} was written by {writer}, so it is left alone. Choose another name."
            )
        await self._write_and_upload(context, file_format, rows, url=self.target, owner="")

    async def _plan(self, context: Context) -> _RunObject:
        """Return this run's object, with the last run's in its backlog if that was accepted."""
        job = context.job
        backlog: tuple[_RunObject, ...] = ()
        if context.state:
            last = _saved(context)
            if last.run == job.run:
                return last
            # A held or abandoned run has no object, so its items belong to the next one.
            backlog, start = last.backlog, last.through
            last_run = await run_span(context.source.store, last.run)
            if last_run.accepted:
                # In a plain job, an object that would only be replaced need not be uploaded.
                others = [earlier for earlier in backlog if earlier.url != last.url]
                backlog, start = (*others, replace(last, backlog=())), last_run.until + 1
        else:
            start = await _end_of_last_accepted_run(context)

        start = max(start, await last_full_delivery(context)) if job.incremental else job.first_seq
        url = self._url_for(job.run, incremental=job.incremental)
        return _RunObject(run=job.run, url=url, start=start, through=start, backlog=backlog)

    async def _publish_backlog(self, context: Context, file_format: FileFormat) -> None:
        planned = _saved(context)
        for earlier in planned.backlog:
            run = await run_span(context.source.store, earlier.run)
            await self._publish(context, file_format, earlier, run.until)
            planned = replace(planned, backlog=planned.backlog[1:])
            await _save(context, planned)

    def _url_for(self, run: int, *, incremental: bool) -> str:
        """Return the URL of a run's object. In an incremental job, each run needs its own."""
        if not incremental or "{run}" in self.template:
            return self.target
        stem, extension = split_extension(self.target)
        return f"{stem}-{run}{extension}"

    async def _publish(
        self, context: Context, file_format: FileFormat, planned: _RunObject, end: int
    ) -> _RunObject:
        """Upload a run's object with the items up to `end`, unless it has those already."""
        if planned.uploaded and not await _has_changed(context, planned, end):
            return planned
        revision = await last_retraction(context.source.store)
        owner = await self._call(context, self.owner_of, planned.url)
        await self._refuse_foreign(context, planned.url, owner)
        rows = partial(file_format.read_log, context, planned.start, end)
        label = await _job_label(context)
        await self._write_and_upload(context, file_format, rows, url=planned.url, owner=label)
        if planned.url != self.target:
            context.note(f"The items of run {planned.run} are in {planned.url}.")
        return replace(planned, through=end, uploaded=True, revision=revision)

    async def _write_and_upload(
        self, context: Context, file_format: FileFormat, rows: ItemReader, *, url: str, owner: str
    ) -> None:
        with temporary_file() as file:
            layout, _ = await trio.to_thread.run_sync(write_file, file, file_format, rows)
            file.flush()
            await self._call(context, self.upload, url, file, owner)
        add_notes(context, url, file_format, layout)

    async def _refuse_foreign(self, context: Context, url: str, owner: str | None) -> None:
        if owner is None or self.overwrite:
            return
        if context.job.run and owner == await _job_label(context):
            return
        raise StorageError(
            f"{url} was not written by this job, so it is left alone. Move it away,"
            f" choose another name, or overwrite it with -O {shlex.quote(self.template)}."
        )

    async def _call(self, context: Context, step: Callable[..., T], *arguments: object) -> T:
        """Run a blocking step in a thread, and again while the store is unreachable."""
        return await retry_until_reachable(
            context, self.target, partial(_in_thread, step, *arguments)
        )


async def _in_thread(step: Callable[..., T], *arguments: object) -> T:
    # Every step can be repeated, so Ctrl-C need not wait for a server that hangs. The limiter is
    # not trio's default one, which slow DNS look-ups can use up.
    limiter = trio.CapacityLimiter(1)
    return await trio.to_thread.run_sync(step, *arguments, limiter=limiter, abandon_on_cancel=True)


def _saved(context: Context) -> _RunObject:
    return msgspec.convert(context.state, _RunObject)


async def _save(context: Context, state: _RunObject) -> None:
    # Compaction keeps the items past the cursor.
    context.position = min(each.through for each in (state, *state.backlog))
    context.state = msgspec.to_builtins(state)
    await context.save()


async def _has_changed(context: Context, uploaded: _RunObject, end: int) -> bool:
    """Return whether `retry` or `replay --commit` has changed a run's items since its upload."""
    if await has_items(context, uploaded.through, end):
        return True
    return await has_retractions(
        context, revision=uploaded.revision, after=uploaded.start, until=uploaded.through
    )


async def _end_of_last_accepted_run(context: Context) -> int:
    """Return the RunStarted that follows the latest accepted run before this one, or 0."""
    for number in reversed(range(1, context.job.run)):
        run = await run_span(context.source.store, number)
        if run.accepted:
            return run.until + 1
    return 0


async def _job_label(context: Context) -> str:
    """Return the `owner` of this job's objects. A job that is begun again has another."""
    first = await run_span(context.source.store, 1)
    return digest([context.spider_name, first.run.started_at]).hex()
