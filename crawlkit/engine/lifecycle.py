"""Takes the actors through one process's share of a run, from `on_start` to `on_close`."""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial

import attrs
import trio

from crawlkit.engine.actors.consumers import (
    Consumer,
    Consumers,
    output_consumers,
    plugin_consumers,
)
from crawlkit.engine.auditing import carry_failures
from crawlkit.engine.conclusion import publish_at_pause
from crawlkit.engine.control import RunControl
from crawlkit.engine.messages import EnqueueRequests
from crawlkit.engine.user_code.caller import Caller, calling_as
from crawlkit.engine.user_code.collector import candidate_from
from crawlkit.engine.user_code.errors import RaisedErrors
from crawlkit.engine.user_code.hooks import Hooks
from crawlkit.engine.wiring import Actors
from crawlkit.model.events import RequestFailed
from crawlkit.model.rows import JobState
from crawlkit.outputs.output import Output
from crawlkit.rules.runs import PauseReason, close_run
from crawlkit.spider.context import Context
from crawlkit.spider.definition import SpiderDefinition, attach, has_login
from crawlkit.spider.log_source import LogSource
from crawlkit.spider.plugin import Plugin, defines
from crawlkit.spider.request import Request, check_owner
from crawlkit.spider.tracebacks import is_interruption, user_traceback
from crawlkit.store.interfaces import ON_ERROR_CURSOR, JobWriter
from crawlkit.store.reading import LargeValues


@attrs.frozen(kw_only=True)
class Lifecycle:
    _actors: Actors
    _spider: SpiderDefinition
    _hooks: Hooks
    _store: JobWriter
    _job: JobState
    _control: RunControl
    _errors: RaisedErrors
    _plugins: Sequence[Plugin]
    _side_effects: bool  # Whether plugins' actors and `on_error` run.
    _calls_on_start: bool  # And `authenticate`.
    _calls_on_close: bool

    async def run(self, source: LogSource, outputs: Sequence[Output], *, resuming: bool) -> None:
        """Crawl until the run finishes or pauses."""
        consumers = self._consumers(attrs.evolve(source, submit=self._submit), outputs)
        with attach(self._spider, self._actors.runtime):
            async with trio.open_nursery() as nursery:
                for loop in self._actors.loops:
                    nursery.start_soon(loop)
                if self._calls_on_start:
                    await self._unless_signalled(partial(self._start, resuming))
                await carry_failures(self._store, self._job)
                nursery.start_soon(consumers.run)
                await self._schedule(consumers)
                if self._control.pause:
                    await publish_at_pause(self._store, source.settings, self._job.run)
                await self._close(consumers)
                nursery.cancel_scope.cancel()

    def _consumers(self, source: LogSource, outputs: Sequence[Output]) -> Consumers:
        consumers: list[Consumer] = []
        if self._side_effects:
            consumers += plugin_consumers(source, self._plugins)
        if self._side_effects and defines(self._spider, SpiderDefinition, "on_error"):
            context = Context(source, ON_ERROR_CURSOR)
            consumers.append(Consumer("on_error", context, self._report_failures, is_actor=True))
        consumers += output_consumers(source, outputs)
        return Consumers(consumers, store=self._store, source=source, control=self._control)

    async def _report_failures(self, context: Context) -> None:
        """The log consumer that calls `on_error` for each failure of this run."""
        context.position = max(context.position, context.job.first_seq)
        large_values = LargeValues(self._store)
        async for event in context.events(RequestFailed):
            spec = await large_values.expand(event.queued.spec)
            try:
                await self._hooks.on_error(spec, self._errors.exception_for(event))
            except BaseException as error:
                if is_interruption(error):
                    raise
                traceback = user_traceback(error)
                context.log.warning("on_error raised", url=event.url, traceback=traceback)

    async def _start(self, resuming: bool) -> None:
        with calling_as(Caller(starting=True)):
            await self._call_hook("on_start", resuming)
        if has_login(self._spider) and not self._control.pause:
            await self._actors.login.start()

    async def _schedule(self, consumers: Consumers) -> None:
        async with trio.open_nursery() as seeding:
            if not (self._control.pause or self._job.seeded):
                seeding.start_soon(self._actors.seeder.run)
            await self._actors.scheduler.run(consumers.actors_caught_up)
            seeding.cancel_scope.cancel()

    async def _close(self, consumers: Consumers) -> None:
        """Let the consumers catch up, then record that the run has finished or paused."""
        if await consumers.finish():
            self._control.withdraw_pause()
        pause = self._control.pause
        if self._calls_on_close:
            await self._call_hook("on_close")
        if pause is PauseReason.ASKED and self._spider._is_closed:
            pause = self._control.pause = PauseReason.CLOSED
        await self._actors.journal.commit(partial(close_run, run=self._job.run, pause=pause))

    async def _submit(self, requests: Sequence[Request]) -> None:
        """Enqueue requests for a plugin's actor, and wait until they are durable."""
        for request in requests:
            if not isinstance(request, Request):
                raise TypeError(f"submit() takes requests, not a {type(request).__name__}.")
            check_owner(request, self._spider)
        message = EnqueueRequests(
            requests=[candidate_from(request) for request in requests],
            walks=(),
            start=False,
            is_current=lambda tables: not tables.state.finished,
        )
        await self._actors.dedup.send(message)
        await message.committed.wait()

    async def _call_hook(self, name: str, *arguments: object) -> None:
        try:
            await getattr(self._hooks, name)(*arguments)
        except Exception as error:
            self._control.hook_raised(name, error)

    async def _unless_signalled(self, work: Callable[[], Awaitable[None]]) -> None:
        """Do the work, but cancel it on Ctrl-C: a login may be waiting for a host that is down."""

        async def cancel_on_signal(scope: trio.CancelScope) -> None:
            await self._control.wait_for_signal()
            scope.cancel()

        async with trio.open_nursery() as nursery:
            nursery.start_soon(cancel_on_signal, nursery.cancel_scope)
            await work()
            nursery.cancel_scope.cancel()


async def fill_outputs(
    store: JobWriter, source: LogSource, outputs: Sequence[Output], control: RunControl
) -> None:
    """Bring the outputs up to date with a run that has finished already."""
    consumers = Consumers(
        list(output_consumers(source, outputs)), store=store, source=source, control=control
    )
    async with trio.open_nursery() as nursery:
        nursery.start_soon(consumers.run)
        await consumers.finish()
