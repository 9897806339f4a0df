"""The outputs of one run: choosing them, refusing what would do harm, and opening them."""

import os
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial

import trio

from crawlkit.model.errors import CrawlkitError
from crawlkit.model.rows import JobState
from crawlkit.model.settings import Settings
from crawlkit.outputs.databases.base import DatabaseOutput
from crawlkit.outputs.file import FormattedOutput
from crawlkit.outputs.output import Output, output_context
from crawlkit.outputs.registry import is_stdout, output_for
from crawlkit.outputs.targets import Placeholders, scheme_of, unknown_placeholders
from crawlkit.spider.context import Context
from crawlkit.spider.log_source import LogSource
from crawlkit.store.interfaces import JobWriter, output_cursor
from crawlkit.store.reading import state_of
from crawlkit.text.redaction import redact

_CLOSING_SECONDS = 30

# Does the writing, and returns the outputs' targets and their notes for the summary.
CatchUp = Callable[[], Awaitable[tuple[list[str], list[str]]]]


class RunOutputs:
    """Turns the targets of `-o`, `-O` and the `outputs` setting into open outputs.

    That takes two steps. `open` comes before a new run is begun, so that a refusal leaves the job
    as it was. `for_run` comes after, when the run's number and start time are known.

    `overwritten` are the targets that were given to `-O`. `attached` outputs, such as that of
    `stream()`, are used as they are, and are not among the `targets` that the summary lists.
    """

    def __init__(
        self,
        *,
        targets: Sequence[str | Output],
        overwritten: Collection[str] = (),
        attached: Sequence[Output] = (),
    ) -> None:
        self._given = targets
        self._overwritten = overwritten
        self._attached = attached
        self._opened: dict[tuple[str, str], Output] = {}  # By name and target.
        self.targets: list[str] = []  # With their placeholders filled in, by `for_run`.

    async def refuse_doubles(self, source: LogSource, *, files_grow: bool) -> None:
        """After `item_key` has changed, refuse an output that would get its items a second time."""
        cursors = await source.store.cursors()
        for output in self._outputs(placeholders_of(source.spider_name, source.job)):
            if output.overwrite or output_cursor(output.name) not in cursors:
                continue
            if not _keeps_earlier_runs(output, files_grow=files_grow):
                continue
            way_out = "Move it away, name another output, or, once its items may go,"
            if scheme_of(output.target):
                way_out = "Name another output, or delete its rows and"
            raise CrawlkitError(
                f"item_key has changed, so {redact(output.target)} would get a second copy of the"
                f" items that it has. {way_out} give it to -O."
            )

    async def open(self, source: LogSource, stack: AsyncExitStack, *, new_run: bool) -> None:
        """Open the outputs, or raise CrawlkitError. They are closed with the `stack`."""
        if new_run:
            placeholders = Placeholders(
                spider_name=source.spider_name,
                run=source.job.run + 1,
                started_at=source.store.now(),
                utc_offset=time.localtime().tm_gmtoff,
            )
        else:
            placeholders = placeholders_of(source.spider_name, source.job)
        for output in [*self._outputs(placeholders), *self._attached]:
            _warn_of_unknown_placeholders(output, source)
            await self._open_once(output, source, stack)

    async def for_run(self, source: LogSource, stack: AsyncExitStack) -> list[Output]:
        """Return the open outputs of the run that `source.job` shows."""
        # Most are open already. One with {time} may have a new target, if a second has passed.
        chosen = self._outputs(placeholders_of(source.spider_name, source.job))
        self.targets = [output.target for output in chosen]
        outputs = [
            await self._open_once(each, source, stack) for each in (*chosen, *self._attached)
        ]
        source.output_names.update(output.name for output in outputs)
        return outputs

    def _outputs(self, placeholders: Placeholders) -> list[Output]:
        """Make the outputs, with one for all the spellings of a target."""
        by_name: dict[str, Output] = {}
        for given in self._given:
            output = make_output(given, placeholders, overwrite=given in self._overwritten)
            first = by_name.setdefault(output.name, output)
            first.overwrite = first.overwrite or output.overwrite
        return list(by_name.values())

    async def _open_once(self, output: Output, source: LogSource, stack: AsyncExitStack) -> Output:
        key = (output.name, output.target)
        if key not in self._opened:
            self._opened[key] = output
            stack.push_async_callback(_close, output)
            context = output_context(source, output)
            await context.load()
            source.failing.add(context.name)  # It stays there if the output is refused.
            await output.open(context)
            source.failing.discard(context.name)
        return self._opened[key]


@asynccontextmanager
async def own_outputs(
    store: JobWriter, job: JobState, settings: Settings, targets: Sequence[str]
) -> AsyncIterator[CatchUp]:
    """Open the last run's `targets` and the spider's outputs, and give a function to update them.

    An output that cannot be written is refused on entry, before the caller has changed the job.
    """
    source = LogSource(store, settings, job.invocation.name, job)
    # What went to standard output cannot be taken back.
    wanted = [target for target in (*targets, *settings.outputs) if not is_stdout(target)]
    outputs = RunOutputs(targets=wanted)

    async def catch_up() -> tuple[list[str], list[str]]:
        source.job = await state_of(store)
        source.end("finished" if source.job.finished else "paused")
        for output in await outputs.for_run(source, stack):
            context = output_context(source, output)
            write = partial(_write, output, context)
            if output.shared:
                await store.coordinator.run_as_leader(context.name, write)
            else:
                await write()
        return outputs.targets, source.notes

    async with AsyncExitStack() as stack:
        await outputs.open(source, stack, new_run=False)
        yield catch_up


async def _write(output: Output, context: Context) -> None:
    await context.load()
    await output.run(context)


def make_output(given: str | Output, placeholders: Placeholders, *, overwrite: bool) -> Output:
    """Make the output for a target, or take an instance, with the placeholders filled in."""
    if isinstance(given, Output):
        target = placeholders.expand(given.target)
        return given if target == given.target else given.with_target(target)
    output = output_for(placeholders.expand(given), overwrite=overwrite)
    output.target_template = given
    return output


def placeholders_of(spider_name: str, job: JobState) -> Placeholders:
    """Return the placeholders' values for the job's current run."""
    return Placeholders(
        spider_name=spider_name, run=job.run, started_at=job.started_at, utc_offset=job.utc_offset
    )


def _warn_of_unknown_placeholders(output: Output, source: LogSource) -> None:
    if scheme_of(output.target) and not isinstance(output, FormattedOutput):
        return  # The braces may be part of a password.
    for word in unknown_placeholders(output.target):
        source.log.warning(
            f"{word} in an output's name stays as it is."
            " The placeholders are {name}, {run}, {date} and {time}."
        )


def _keeps_earlier_runs(output: Output, *, files_grow: bool) -> bool:
    """Return whether a new run's items would be added to those that the output has."""
    if scheme_of(output.target):
        return isinstance(output, DatabaseOutput)
    exists = os.path.exists(os.path.expanduser(output.target))
    grows = files_grow and isinstance(output, FormattedOutput)
    return exists and (grows or isinstance(output, DatabaseOutput))


async def _close(output: Output) -> None:
    with trio.move_on_after(_CLOSING_SECONDS, shield=True):
        await output.close()
