"""Log consumers: outputs, plugins' actors and `on_error`. Each reads from its own cursor."""

import enum
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Sequence
from functools import partial

import attrs
import trio

from crawlkit.engine.control import RunControl
from crawlkit.model.errors import CrawlkitError, FetchError
from crawlkit.outputs.output import Output, output_context
from crawlkit.rules.fetching import fetch_policy
from crawlkit.rules.runs import PauseReason
from crawlkit.spider.context import Context
from crawlkit.spider.log_source import LogSource
from crawlkit.spider.plugin import Plugin, defines
from crawlkit.spider.tracebacks import describe, user_traceback, wrap_user_error
from crawlkit.store.interfaces import JobWriter, plugin_cursor

# An actor that raises this often without getting any further pauses the run.
MAX_ACTOR_FAILURES = 5
# How long consumers get to catch up once somebody has asked the crawl to stop.
_GRACE_SECONDS = 5

ConsumerBody = Callable[[Context], Awaitable[None]]


class _Stage(enum.Enum):
    RUNNING = enum.auto()
    WAITING = enum.auto()  # For the leader lock, which another worker may hold.
    DONE = enum.auto()


@attrs.define
class Consumer:
    label: str  # Its name in messages.
    context: Context
    body: ConsumerBody
    is_actor: bool  # As against an output. An actor may submit requests, and is restarted.
    needs_leader: bool = True  # In a cluster, one worker at a time runs it.
    stage: _Stage = _Stage.RUNNING

    @property
    def is_idle_actor(self) -> bool:
        return self.is_actor and self.context.caught_up


def output_consumers(source: LogSource, outputs: Sequence[Output]) -> Iterator[Consumer]:
    for output in outputs:
        label, context = f"The output {output.target}", output_context(source, output)
        yield Consumer(label, context, output.run, is_actor=False, needs_leader=output.shared)


def plugin_consumers(source: LogSource, plugins: Sequence[Plugin]) -> Iterator[Consumer]:
    """Give a consumer for each plugin with an actor. Plugins of one name are numbered from #2."""
    uses: Counter[str] = Counter()
    for plugin in plugins:
        if defines(plugin, Plugin, "run"):
            uses[plugin.name] += 1
            name = plugin.name if uses[plugin.name] == 1 else f"{plugin.name}#{uses[plugin.name]}"
            context = Context(source, plugin_cursor(name))
            context.takes_items_as_they_come = not plugin.waits_for_verdict
            yield Consumer(f"The plugin {name}", context, plugin.run, is_actor=True)


class Consumers:
    """Runs the consumers, restarts actors that raise, and ends them all with the run."""

    def __init__(
        self,
        consumers: Sequence[Consumer],
        *,
        store: JobWriter,
        source: LogSource,
        control: RunControl,
    ) -> None:
        self._all = consumers
        self._store = store
        self._source = source
        self._control = control
        self._scope = trio.CancelScope()
        self._outputs = [consumer for consumer in consumers if not consumer.is_actor]
        source.awaits_outputs = bool(self._outputs)

    async def run(self) -> None:
        with self._scope:
            async with trio.open_nursery() as nursery:
                for consumer in self._all:
                    nursery.start_soon(self._supervise, consumer)

    def actors_caught_up(self) -> bool:
        """Whether no actor of this process has events left that might make it submit requests."""
        actors = [consumer for consumer in self._all if consumer.is_actor]
        if actors:
            self._source.hurried.set()
        return all(actor.stage is not _Stage.RUNNING or actor.is_idle_actor for actor in actors)

    async def finish(self) -> bool:
        """End their loops, and wait for them. Returns whether all came to the end of the run."""
        control = self._control
        finished = control.pause is None
        self._source.end("finished" if finished else "paused")

        def is_at_its_end(consumer: Consumer) -> bool:
            if finished and not (control.error and consumer.is_idle_actor):
                # One that another worker runs is waited for too, since that worker may yet die.
                return consumer.stage is _Stage.DONE
            return consumer.stage is not _Stage.RUNNING or consumer.is_idle_actor

        await self._until(lambda consumer: is_at_its_end(consumer) or control.urgent)
        with trio.move_on_after(_GRACE_SECONDS):
            await self._until(is_at_its_end)
        in_time = all(map(is_at_its_end, self._all))
        if not in_time:
            self._source.end("paused")  # So that an output stops waiting for its database.
        # An actor is cancelled, but an output is left to close its file properly.
        await self._until(
            lambda consumer: consumer.is_actor or consumer.stage is not _Stage.RUNNING
        )
        self._scope.cancel()
        return finished and in_time and not control.error

    async def _until(self, condition: Callable[[Consumer], bool]) -> None:
        while not all(map(condition, self._all)):
            await self._store.frontier.changed.wait()

    def _set_stage(self, consumer: Consumer, stage: _Stage) -> None:
        consumer.stage = stage
        self._store.frontier.changed.fire()

    async def _supervise(self, consumer: Consumer) -> None:
        try:
            if consumer.needs_leader:
                consumer.stage = _Stage.WAITING
                await self._store.coordinator.run_as_leader(
                    consumer.context.name,
                    partial(self._lead, consumer),
                    may_submit=consumer.is_actor,
                )
            else:
                await self._run_output(consumer)
        except Exception as error:
            self._source.failing.add(consumer.context.name)
            if not isinstance(error, CrawlkitError):
                error = wrap_user_error(consumer.label, error)
            self._control.stop(PauseReason.ERROR, error)
        self._set_stage(consumer, _Stage.DONE)
        if not self._control.error and all(one.stage is _Stage.DONE for one in self._outputs):
            self._source.note_outputs_done()

    async def _lead(self, consumer: Consumer) -> None:
        """Run a consumer whose leader lock this worker has got."""
        is_leaving = self._store.coordinator.shared and self._source.ending == "paused"
        if consumer.is_actor and is_leaving:
            await trio.sleep_forever()  # The next worker will get the lock.
        consumer.stage = _Stage.RUNNING
        try:
            if not consumer.is_actor:
                await self._run_output(consumer)
            elif not await self._store.read(lambda tables: tables.state.finished):
                await self._run_actor(consumer)
        finally:
            self._set_stage(consumer, _Stage.WAITING)

    async def _run_output(self, consumer: Consumer) -> None:
        context = consumer.context
        await context.load()
        if self._store.coordinator.shared and not consumer.needs_leader:
            # The cursor of that name may be another worker's, and each gets the whole run.
            context.position = context.job.first_seq
        await consumer.body(context)

    async def _run_actor(self, consumer: Consumer) -> None:
        """Run an actor to its end, restarting it from its cursor whenever it raises."""
        context, label = consumer.context, consumer.label
        failures, stuck_at = 0, -1
        while True:
            await context.load()
            try:
                # A new actor's cursor is saved at once, so that it outlasts a --fresh.
                await context.save()
                await consumer.body(context)
                await context.leave()
                return
            except Exception as error:
                if isinstance(error, CrawlkitError) and not isinstance(error, FetchError):
                    # It names something that the user must fix, which no restart will.
                    raise CrawlkitError(f"{label} stopped. {error}") from None
                failures = failures + 1 if context.position <= stuck_at else 1
                stuck_at = max(stuck_at, context.position)
                if failures >= MAX_ACTOR_FAILURES:
                    raise wrap_user_error(f"{label}, for the {failures}th time,", error) from error
                shown = {"traceback": user_traceback(error)} if failures == 1 else {}
                context.log.warning(f"{label} restarts", cause=describe(error), **shown)
            finally:
                with trio.CancelScope(shield=True):
                    await context.save_finished_work()
            limit = fetch_policy.MAX_PROBE_DELAY
            await trio.sleep(fetch_policy.backoff(context.settings, failures, limit))
